"""One AdamW step of a 4-layer GPT, 128 wide with tied embeddings, on 4 sequences of 64 tokens."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

LAYERS, WIDTH, HEADS, VOCAB, BATCH, LENGTH = 4, 128, 4, 512, 4, 64


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) * fn.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def attention(layer, x):
    q, k, v = (part.reshape(BATCH, LENGTH, HEADS, -1) for part in fnp.split(x @ layer["qkv"], 3, axis=-1))
    scores = fnp.einsum("bqhd,bkhd->bhqk", q, k) / fnp.sqrt(q.shape[-1])
    causal = fnp.tril(fnp.ones((LENGTH, LENGTH), bool))
    weights = fn.nn.softmax(fnp.where(causal, scores, -fnp.inf))
    return fnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["out"]


def loss(params, tokens):
    x = params["embed"][tokens[:, :-1]] + params["position"]
    for layer in params["layers"]:
        x += attention(layer, layer_norm(x, *layer["norm1"]))
        x += fn.nn.gelu(layer_norm(x, *layer["norm2"]) @ layer["up"]) @ layer["down"]
    log_probs = fn.nn.log_softmax(layer_norm(x, *params["norm"]) @ params["embed"].T)
    return -fnp.take_along_axis(log_probs, tokens[:, 1:, None], axis=-1).mean()


def step(params, mean, variance, count, tokens):
    def adamw(p, m, v):
        direction = m / (1 - 0.9**count) / (fnp.sqrt(v / (1 - 0.99**count)) + 1e-8)
        return p - 1e-3 * (direction + 0.1 * p if p.ndim > 1 else direction)

    value, grads = fn.value_and_grad(loss)(params, tokens)
    mean = fn.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    variance = fn.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, grads)
    return value, fn.tree.map(adamw, params, mean, variance), mean, variance


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def norm():
        return 1 + normal(WIDTH, scale=0.1), normal(WIDTH, scale=0.1)

    def layer():
        shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        weights = {
            name: normal(m * WIDTH, n * WIDTH, scale=(m * WIDTH) ** -0.5) for name, (m, n) in shapes.items()
        }
        return weights | {"norm1": norm(), "norm2": norm()}

    params = {
        "embed": normal(VOCAB, WIDTH, scale=0.1),
        "position": normal(LENGTH, WIDTH, scale=0.1),
        "layers": [layer() for _ in range(LAYERS)],
        "norm": norm(),
    }
    mean = fn.tree.map(lambda p: normal(*p.shape, scale=1e-4), params)
    variance = fn.tree.map(lambda m: 1e-6 + m * m, mean)
    tokens = rng.integers(VOCAB, size=(BATCH, LENGTH + 1), dtype=np.int32)
    return step, (params, mean, variance, np.array(20, np.int32), tokens)
