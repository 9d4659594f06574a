"""The log-softmax of each standardised row of an 8192x4096 matrix."""

import numpy as np

import tinyfn as fn


def step(x):
    return fn.nn.log_softmax(fn.nn.standardize(x))


def build(rng):
    return step, (rng.standard_normal((8192, 4096), np.float32),)
