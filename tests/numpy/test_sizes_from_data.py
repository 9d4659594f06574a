"""Functions whose results have a size that the data decides."""

import numpy as np
import pytest
from library.rows import ints

import tinyfn as fn
import tinyfn.numpy as fnp


def test_under_jit_bincount_asks_for_a_length():
    with pytest.raises(fn.errors.ConcretizationTypeError, match=r"bincount.*length="):
        fn.jit(fnp.bincount)(fnp.arange(4))


@pytest.mark.parametrize("p", [[0, 0, 1, -3, 2], [0, 1, -3, 2, 0], [1, 0, 0, 0, -16], [0] * 5])
def test_under_jit_roots_strips_leading_zeros(p):
    found, expected = fn.jit(fnp.roots)(fnp.array(p)), np.roots(p)
    np.testing.assert_allclose(np.sort(np.round(found, 4)), np.sort(np.round(expected, 4)), atol=1e-4)


def test_grad_alone_needs_no_size():
    gradient = fn.grad(lambda x: (fnp.unique(x) ** 2).sum())(fnp.array([3.0, 1.0, 3.0]))
    np.testing.assert_array_equal(gradient, [6, 2, 0])


@pytest.mark.parametrize("name", ["union1d", "intersect1d", "setdiff1d", "setxor1d", "isin"])
@pytest.mark.parametrize("sizes", [(1, 1), (9, 200), (200, 150)])
def test_set_operations_agree_with_numpy(name, sizes):
    a, b = (ints(n, low=-99, high=99, seed=seed) for seed, n in enumerate(sizes))
    np.testing.assert_array_equal(getattr(fnp, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("side", ["left", "right"])
def test_binary_search_is_right_at_every_length(side):
    for n in range(15, 35):
        a, v = np.arange(n) // 2, np.arange(-1, n)
        np.testing.assert_array_equal(fnp.searchsorted(a, v, side), np.searchsorted(a, v, side))
