"""One AdamW step of an unrolled 24-layer transformer (width 64) on 2 sequences of 64 tokens: a test of compile time."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

LAYERS, WIDTH, HEADS, VOCAB, LENGTH, BATCH = 24, 64, 4, 512, 64, 2
TOLERANCE = 1e-3


def norm(x, p):
    return (x - x.mean(-1, keepdims=True)) * fn.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * p["gain"] + p[
        "bias"
    ]


def loss(params, tokens):
    x = params["embed"][tokens[:, :-1]] + params["position"]
    for p in params["layers"]:
        q, k, v = fnp.moveaxis((norm(x, p["n1"]) @ p["qkv"]).reshape(BATCH, LENGTH, 3, HEADS, -1), 2, 0)
        x = x + fn.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ p["out"]
        x = x + fn.nn.gelu(norm(x, p["n2"]) @ p["up"]) @ p["down"]
    logs = fn.nn.log_softmax(norm(x, params["norm"]) @ params["embed"].T)
    return -fnp.take_along_axis(logs, tokens[:, 1:, None], -1).mean()


def step(params, m, v, tokens):
    value, grads = fn.value_and_grad(loss)(params, tokens)
    scale = fnp.minimum(1, fn.lax.rsqrt(sum(fnp.sum(g**2) for g in fn.tree.leaves(grads))))
    m = fn.tree.map(lambda m, g: 0.9 * m + 0.1 * scale * g, m, grads)
    v = fn.tree.map(lambda v, g: 0.99 * v + 0.01 * (scale * g) ** 2, v, grads)
    return (
        value,
        fn.tree.map(lambda p, m, v: p - 1e-3 * (m / (fnp.sqrt(v) + 1e-8) + 0.1 * p), params, m, v),
        m,
        v,
    )


def build(rng):
    def normal(*shape, scale=0.05):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def ln():
        return {"gain": 1 + normal(WIDTH), "bias": normal(WIDTH)}

    def layer():
        shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        return {
            "n1": ln(),
            "n2": ln(),
            **{name: normal(a * WIDTH, b * WIDTH) for name, (a, b) in shapes.items()},
        }

    params = {
        "embed": normal(VOCAB, WIDTH),
        "position": normal(LENGTH, WIDTH),
        "norm": ln(),
        "layers": [layer() for _ in range(LAYERS)],
    }
    m = fn.tree.map(lambda p: normal(*p.shape, scale=1e-3), params)
    v = fn.tree.map(lambda p: np.full_like(p, 1e-5), params)
    return step, (params, m, v, rng.integers(VOCAB, size=(BATCH, LENGTH + 1), dtype=np.int32))
