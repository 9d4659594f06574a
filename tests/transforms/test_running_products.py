"""The derivative of a running product, against the product rule written out in float64."""

import numpy as np
import pytest

import tinyfn as fn


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 5, 8, 13, 37])
def test_both_modes_at_zeros_and_odd_lengths(length, reverse):
    x, d = np.random.default_rng(length).uniform(0.5, 1.5, (2, 3, length, 2)).astype(np.float32)
    x[1, length // 2] = x[2, ::4] = 0
    jacobian = np.zeros((length, *x.shape))
    for k in range(length):
        others = np.float64(x)
        others[:, k] = 1
        for end in range(k + 1) if reverse else range(k, length):
            jacobian[k, :, end] = (others[:, end:] if reverse else others[:, : end + 1]).prod(1)

    def both(x, d):
        f = lambda x: fn.lax.cumprod(x, 1, reverse)
        return fn.jvp(f, (x,), (d,))[1], fn.vjp(f, x)[1](d)[0]

    tangent, cotangent = fn.jit(both)(x, d)
    np.testing.assert_allclose(tangent, np.einsum("kaeb,akb->aeb", jacobian, d), rtol=1e-5)
    np.testing.assert_allclose(cotangent, np.einsum("kaeb,aeb->akb", jacobian, d), rtol=1e-5)
