"""The gradient of a Gaussian process's marginal likelihood on 700 points."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3


def loss(scales, x, y):
    z = x * fnp.exp(scales)
    kernel = fnp.exp(-0.5 * ((z[:, None] - z) ** 2).sum(-1)) + 0.3 * fnp.eye(len(x))
    factor = fnp.linalg.cholesky(kernel)
    return 0.5 * y @ fn.scipy.linalg.cho_solve((factor, True), y) + fnp.log(fnp.diag(factor)).sum()


def build(rng):
    return fn.value_and_grad(loss), tuple(
        rng.standard_normal(shape, np.float32) * 0.5 for shape in [6, (700, 6), 700]
    )
