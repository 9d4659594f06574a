"""The gradient of causal attention over 2 sequences of 4096 tokens, with 8 heads of 64, in bfloat16."""

import ml_dtypes
import numpy as np

import tinyfn as fn

TOLERANCE = 2e-2


def step(q, k, v, cotangent):
    _, pullback = fn.vjp(lambda *xs: fn.nn.dot_product_attention(*xs, is_causal=True), q, k, v)
    return pullback(cotangent)


def build(rng):
    return step, tuple(rng.standard_normal((4, 2, 4096, 8, 64), np.float32).astype(ml_dtypes.bfloat16))
