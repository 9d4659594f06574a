"""A product large enough to fill a GPU's matrix units. On NVIDIA, JAX hands it to cuBLAS."""

import ml_dtypes

TOLERANCE = 1e-2


def step(a, b):
    return a @ b


def build(rng):
    return step, tuple(rng.standard_normal((4096, 4096)).astype(ml_dtypes.bfloat16) for _ in range(2))
