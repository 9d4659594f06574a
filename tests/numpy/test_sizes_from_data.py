"""Functions whose results have a size that the data decides."""

import numpy as np
import pytest
from library.rows import ints

import tinyfn as fn
import tinyfn.numpy as fnp

NEED_A_SIZE = {
    "bincount": (fnp.bincount, "length="),
    "roots": (fnp.roots, "outside jit"),
}


@pytest.mark.parametrize("name", NEED_A_SIZE)
def test_under_jit_the_error_says_what_to_do(name):
    function, advice = NEED_A_SIZE[name]
    with pytest.raises(fn.errors.ConcretizationTypeError, match=f"{name}.*{advice}"):
        fn.jit(function)(fnp.arange(4))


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
