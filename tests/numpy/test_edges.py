"""Cases that JAX refuses or gets wrong, against NumPy or a known value."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinyfn
import tinyfn.numpy as fnp


@pytest.mark.parametrize(("dtype", "limit"), [(np.float16, 14), (np.float32, 126), (np.float64, 1022)])
def test_log2_of_a_power_of_two_is_exact(dtype, limit):
    exponents = np.arange(-limit, limit + 1)
    with tinyfn.enable_x64():
        assert_array_equal(tinyfn.jit(fnp.log2)((2.0**exponents).astype(dtype)), exponents)


def test_i0_and_sinc_are_smooth_at_zero():
    assert_allclose([tinyfn.grad(fnp.i0)(0.0), tinyfn.hessian(fnp.i0)(0.0)], [0, 0.5], atol=1e-6)
    assert_allclose(
        [tinyfn.grad(fnp.sinc)(0.0), tinyfn.hessian(fnp.sinc)(0.0)], [0, -(np.pi**2) / 3], atol=1e-6
    )


def test_a_small_integer_indexes_an_axis_longer_than_its_range():
    index = np.int8([-128, -1, 127])
    assert_array_equal(fnp.arange(300)[index], np.arange(300)[index])


def test_repeated_factors_share_a_gradient_even_when_one_is_zero():
    product = tinyfn.grad(lambda x, v: x.at[np.int32([0, 0, 1])].multiply(v).sum(), (0, 1))
    for_x, for_v = product(np.float32([2, 3, 4]), np.float32([0, 5, 7]))
    assert_array_equal(for_x, [0, 7, 1])
    assert_array_equal(for_v, [10, 0, 3])


def test_booleans_update_as_in_numpy():
    x, index, values = fnp.array([False, True]), np.int32([0, 0, 1]), np.array([True, True, False])
    assert x.at[index].add(values).tolist() == [True, True]
    assert x.at[index].multiply(values).tolist() == [False, False]


def test_splits_count_from_the_end_and_may_overshoot():
    for got, want in zip(fnp.split(fnp.arange(5), [-2, 9]), np.split(np.arange(5), [-2, 9]), strict=True):
        assert_array_equal(got, want)


def test_arrays_that_do_not_broadcast_are_not_equivalent():
    assert not fnp.array_equiv(fnp.ones(2), fnp.ones(3))


def test_array_repr_shows_the_values():
    assert fnp.array_repr(fnp.array([0.25, 1 / 3]), precision=2) == "Array([0.25, 0.33], dtype=float32)"


def test_the_extra_columns_of_a_complete_qr_have_the_derivative_of_finite_differences():
    with tinyfn.enable_x64():
        a = np.random.default_rng(0).normal(size=(2, 5, 2))
        tinyfn.test_util.check_grads(lambda a: fnp.linalg.qr(a, "complete").Q, (a,), 2)


def test_a_list_of_float8_arrays_is_stacked():
    assert fnp.array([fnp.float8_e4m3fn(1.5), fnp.ones(1, fnp.float8_e4m3fn)[0]]).tolist() == [1.5, 1]


def test_an_exponential_that_is_out_of_reach_has_no_derivative():
    slope = tinyfn.grad(lambda a: tinyfn.scipy.linalg.expm(a, max_squarings=2).sum())(-100 * fnp.eye(2))
    assert np.isnan(slope).all()


@pytest.mark.parametrize("name", ["add", "subtract", "logaddexp"])
def test_a_ufuncs_update_out_of_bounds_is_dropped(name):
    x, index = np.float32([0, 1, 2]), np.array([0, 9, -2, -9])
    ours, theirs = (getattr(m, name).at(m.asarray(x), index, 1.0, inplace=False) for m in (fnp, jnp))
    assert_allclose(ours, theirs, rtol=1e-6)
