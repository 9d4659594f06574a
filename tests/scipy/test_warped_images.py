"""scale_and_translate, against resize, shifts by whole pixels and JAX."""

import jax
import numpy as np
import pytest
from checks import close, rand

import tinyfn as fn
from tinyfn.image import resize, scale_and_translate


@pytest.mark.parametrize("method", ["linear", "lanczos5", "area"])
def test_scaling_alone_is_resizing(method):
    x = rand(0, 12, 2, 5)
    warped = scale_and_translate(x, (4, 2, 10), (0, -1), [1 / 3, 2], [0, 0], method)
    close(warped, resize(x, (4, 2, 10), method))


def test_a_whole_shift_moves_pixels_and_fills_in_zeros():
    close(scale_and_translate(np.arange(1, 7), (6,), (0,), [1], [2], "cubic"), [0, 0, 1, 2, 3, 4])
    close(scale_and_translate(np.arange(1, 7), (6,), (0,), [-1], [6], "linear"), [6, 5, 4, 3, 2, 1])


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_the_derivative_at_no_shift_uses_both_neighbours(method):
    x, weights = rand(0, 8), rand(1, 8)

    def slope(lib):
        def moved(shift):
            return (
                lib.image.scale_and_translate(x, (8,), (0,), np.float32([1]), shift, method, False) @ weights
            )

        return lib.jit(lib.grad(moved))(np.float32([0]))

    close(slope(fn), slope(jax))
