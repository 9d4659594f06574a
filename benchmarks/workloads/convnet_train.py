"""One SGD-with-momentum step of a small batch-normalised ResNet on 8 images of 32x32x3."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def conv(x, kernel, stride=1):
    return fn.lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def max_pool(x):
    return fn.lax.reduce_window(x, -fnp.inf, fn.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def loss(params, images, labels):
    statistics = []

    def batch_norm(x, layer):
        mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        statistics.append((mean, variance))
        return (x - mean) * fn.lax.rsqrt(variance + 1e-5) * layer["gain"] + layer["bias"]

    x = fn.nn.silu(batch_norm(max_pool(conv(images, params["stem"]["kernel"])), params["stem"]))
    for first, second, projection in params["blocks"]:
        stride = 1 if projection is None else 2
        y = fn.nn.silu(batch_norm(conv(x, first["kernel"], stride), first))
        y = batch_norm(conv(y, second["kernel"]), second)
        x = fn.nn.silu(y + (x if projection is None else conv(x, projection, stride)))
    log_probs = fn.nn.log_softmax(x.mean((1, 2)) @ params["head"])
    return -log_probs[fnp.arange(len(labels)), labels].mean(), statistics


def step(params, velocity, running, images, labels):
    (value, statistics), grads = fn.value_and_grad(loss, has_aux=True)(params, images, labels)
    velocity = fn.tree.map(lambda v, g, p: 0.9 * v + g + 5e-4 * p, velocity, grads, params)
    params = fn.tree.map(lambda p, v: p - 0.1 * v, params, velocity)
    running = fn.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running, statistics)
    return value, params, velocity, running


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def layer(m, n):
        kernel = normal(3, 3, m, n, scale=(2 / (9 * m)) ** 0.5)
        return {"kernel": kernel, "gain": 1 + normal(n, scale=0.1), "bias": normal(n, scale=0.1)}

    def block(m, n):
        return layer(m, n), layer(n, n), None if m == n else normal(1, 1, m, n, scale=m**-0.5)

    blocks = [block(32, 32), block(32, 64), block(64, 128)]
    params = {"stem": layer(3, 32), "blocks": blocks, "head": normal(128, 10, scale=0.1)}
    velocity = fn.tree.map(lambda p: normal(*p.shape, scale=1e-3), params)
    running = [(normal(n, scale=0.1), 1 + normal(n, scale=0.1)) for n in (32, 32, 32, 64, 64, 128, 128)]
    labels = rng.integers(10, size=8, dtype=np.int32)
    return step, (params, velocity, running, normal(8, 32, 32, 3, scale=1), labels)
