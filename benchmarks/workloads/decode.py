"""Greedy decoding of 32 tokens for 4 sequences from a 4-layer transformer with a partly filled KV cache."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

LAYERS, WIDTH, HEADS, VOCAB, BATCH, CONTEXT, NEW_TOKENS = 4, 128, 4, 1024, 4, 128, 32


def attend(layer, cache, x, position):
    q, k, v = (part.reshape(BATCH, HEADS, 1, -1) for part in fnp.split(x @ layer["qkv"], 3, axis=-1))
    keys = fn.lax.dynamic_update_slice(cache[0], k, (0, 0, position, 0))
    values = fn.lax.dynamic_update_slice(cache[1], v, (0, 0, position, 0))
    scores = q @ keys.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    weights = fn.nn.softmax(fnp.where(fnp.arange(CONTEXT) <= position, scores, -fnp.inf))
    return (weights @ values).reshape(x.shape) @ layer["out"], (keys, values)


def step(params, caches, tokens, start):
    def next_token(carry, position):
        tokens, caches = carry
        x, updated = params["embed"][tokens] + params["position"][position], []
        for layer, cache in zip(params["layers"], caches):
            attended, cache = attend(layer, cache, fn.nn.standardize(x), position)
            x += attended
            x += fn.nn.relu(fn.nn.standardize(x) @ layer["up"]) @ layer["down"]
            updated.append(cache)
        log_probs = fn.nn.log_softmax(fn.nn.standardize(x) @ params["head"])
        tokens = fnp.argmax(log_probs, axis=-1)
        return (tokens, updated), (tokens, log_probs.max(-1))

    (_, caches), (tokens, scores) = fn.lax.scan(next_token, (tokens, caches), start + fnp.arange(NEW_TOKENS))
    return tokens, scores, caches


def build(rng):
    def normal(*shape, scale=1):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    def layer():
        shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        return {
            name: normal(m * WIDTH, n * WIDTH, scale=(m * WIDTH) ** -0.5) for name, (m, n) in shapes.items()
        }

    params = {
        "embed": normal(VOCAB, WIDTH),
        "position": normal(CONTEXT, WIDTH),
        "layers": [layer() for _ in range(LAYERS)],
        "head": normal(WIDTH, VOCAB, scale=WIDTH**-0.5),
    }
    caches = [tuple(normal(2, BATCH, HEADS, CONTEXT, WIDTH // HEADS)) for _ in range(LAYERS)]
    tokens = rng.integers(VOCAB, size=BATCH, dtype=np.int32)
    return step, (params, caches, tokens, np.array(rng.integers(64, CONTEXT - NEW_TOKENS), np.int32))
