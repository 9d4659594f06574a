"""A 3x3 convolution from 64 channels to 64 over 16 images of 32x32."""

import numpy as np

import tinyfn as fn


def step(images, kernel):
    return fn.lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def build(rng):
    return step, (
        rng.standard_normal((16, 32, 32, 64), np.float32),
        rng.standard_normal((3, 3, 64, 64), np.float32),
    )
