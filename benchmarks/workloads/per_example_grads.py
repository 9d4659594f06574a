"""One DP-SGD step of a 256-128-128-10 classifier: 128 per-example gradients, clipped, summed and noised."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

CLIP, NOISE = 12.0, 0.5


def loss(params, x, label):
    for w, b in params[:-1]:
        x = fnp.tanh(x @ w + b)
    w, b = params[-1]
    return -fn.nn.log_softmax(x @ w + b)[label]


def clipped_grad(params, x, label):
    grads = fn.grad(loss)(params, x, label)
    norm = fnp.sqrt(sum(fnp.sum(fnp.square(g)) for g in fn.tree.leaves(grads)))
    return fn.tree.map(lambda g: g / fnp.maximum(1.0, norm / CLIP), grads), norm


def step(params, xs, labels, seed):
    grads, norms = fn.vmap(clipped_grad, in_axes=(None, 0, 0))(params, xs, labels)
    sums, structure = fn.tree.flatten(fn.tree.map(lambda g: g.sum(0), grads))
    keys = fn.random.split(fn.random.key(seed), len(sums))
    noised = [(g + NOISE * CLIP * fn.random.normal(key, g.shape)) / len(xs) for g, key in zip(sums, keys)]
    grads = fn.tree.unflatten(structure, noised)
    return fn.tree.map(lambda p, g: p - 0.1 * g, params, grads), grads, norms


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    params = [
        (normal(m, n, scale=m**-0.5), normal(n, scale=0.1)) for m, n in [(256, 128), (128, 128), (128, 10)]
    ]
    labels = rng.integers(10, size=128, dtype=np.int32)
    return step, (params, normal(128, 256, scale=1), labels, np.array(rng.integers(2**32), np.uint32))
