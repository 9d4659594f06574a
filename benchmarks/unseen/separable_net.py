"""The gradient of two depthwise-separable blocks, channels first, on 12 images of 28x28."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def loss(params, x):
    for depthwise, pointwise in params:
        x = fn.lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", feature_group_count=x.shape[1])
        x = fn.nn.gelu(fn.lax.conv(x, pointwise, (1, 1), "VALID"))
    return fnp.mean(x**2)


def build(rng):
    def normal(*shape):
        return 0.2 * rng.standard_normal(shape, np.float32)

    return fn.grad(loss), (
        [(normal(m, 1, 3, 3), normal(n, m, 1, 1)) for m, n in [(24, 48), (48, 40)]],
        normal(12, 24, 28, 28),
    )
