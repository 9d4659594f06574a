"""Cases that JAX refuses or gets wrong, and inputs that the tables cannot express."""

import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import lax

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2 % 7


@pytest.mark.parametrize(("start", "dtype"), [(-3, np.int8), (250, np.uint8)])
def test_a_narrow_index_does_not_wrap_along_a_long_axis(start, dtype):
    x, index = np.arange(300, dtype=np.float32), fnp.array(start, dtype)
    np.testing.assert_array_equal(lax.dynamic_slice(x, (index,), (2,)), x[start : start + 2])
    written = lax.dynamic_update_slice(np.zeros_like(x), np.ones(2, np.float32), (index,))
    np.testing.assert_array_equal(np.flatnonzero(written), x[start : start + 2])


def test_segment_ids_may_have_several_axes():
    ids = MATRIX.astype(np.int32)
    expected = np.bincount(ids.ravel(), MATRIX.ravel(), 6)
    np.testing.assert_array_equal(tinyfn.ops.segment_sum(MATRIX, ids, 6), expected)


def test_buckets_keep_a_long_segment_sum_accurate():
    data, ids = np.full(100_000, 0.1, np.float32), np.zeros(100_000, np.int32)
    np.testing.assert_allclose(tinyfn.ops.segment_sum(data, ids, 1, bucket_size=300), [10_000], rtol=1e-5)


def test_complex_numbers_are_ordered_as_in_numpy():
    z = np.array([1 + 2j, 1 - 2j, 3j], np.complex64)
    np.testing.assert_array_equal(lax.lt(z[:, None], z[None]), z[:, None] < z)
    np.testing.assert_array_equal(lax.ge(z[:, None], z[None]), z[:, None] >= z)


@pytest.mark.parametrize("computation", [fnp.maximum, lambda a, b: fnp.where(a > b, a, b)])
def test_windows_can_be_reduced_by_any_function(computation):
    windows = np.lib.stride_tricks.sliding_window_view(MATRIX, (2, 3))
    np.testing.assert_array_equal(
        lax.reduce_window(MATRIX, -np.inf, computation, (2, 3)), windows.max((2, 3))
    )


def test_a_reduction_keeps_the_order_of_its_operands():
    def last_nonzero(a, b):
        return fnp.where(b == 0, a, b)

    expected = [row[row != 0][-1] for row in MATRIX]
    np.testing.assert_array_equal(lax.reduce(MATRIX, 0.0, last_nonzero, (1,)), expected)


def test_a_reduction_can_close_over_a_traced_value():
    def total(c):
        return lax.reduce(fnp.array([1.0, 2.0]), 0.0, lambda a, b: a + b + c * a * b, (0,))

    assert tinyfn.jit(tinyfn.value_and_grad(total))(5.0) == (13, 2)


def test_cumlogsumexp_has_a_finite_gradient_after_minus_infinity():
    gradient = tinyfn.grad(lambda x: lax.cumlogsumexp(x)[-1])(fnp.array([-np.inf, -np.inf, 3, 3]))
    np.testing.assert_allclose(gradient, [0, 0, 0.5, 0.5], rtol=1e-6)


def test_a_long_sort_by_several_keys_is_stable():
    keys = np.random.default_rng(0).integers(-3, 3, (3, 70_000)).astype(np.int32)
    *_, order = lax.sort([*keys, np.arange(70_000)], num_keys=3)
    np.testing.assert_array_equal(order, np.lexsort(keys[::-1]))


def test_a_strided_convolution_has_second_derivatives():
    """Half the squared length of a linear map's result has the Hessian J^T J."""
    kernel = MATRIX.reshape(2, 2, 3)

    def convolve(x):
        return lax.conv_general_dilated(x.reshape(1, 2, 5), kernel, (2,), "SAME").ravel()

    columns = np.stack([convolve(e) for e in np.eye(10, dtype=np.float32)])
    hessian = tinyfn.hessian(lambda x: fnp.sum(convolve(x) ** 2) / 2)(fnp.ones(10))
    np.testing.assert_allclose(hessian, columns @ columns.T)


CALLS = {
    "erf": lax.erf,
    "sort": lax.sort,
    "dot": lambda x: lax.dot(x, x.T),
    "convert_element_type": lambda x: lax.convert_element_type(x, "float16"),
    "bitcast_convert_type": lambda x: lax.bitcast_convert_type(x, "uint8"),
    "dynamic_slice": lambda x: lax.dynamic_slice(x, np.array([1, 2]), np.array([2, 2])),
    "resize": lambda x: tinyfn.image.resize(x, np.array([5, 2]), "cubic"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_layout_of_a_numpy_argument_does_not_matter(name):
    backwards = MATRIX[::-1, ::-1].copy()[::-1, ::-1]
    for x in (np.asfortranarray(MATRIX), backwards, MATRIX.astype(">f4"), MATRIX.astype(np.float64)):
        np.testing.assert_array_equal(CALLS[name](x), CALLS[name](fnp.array(MATRIX)))


def test_a_running_extreme_of_an_empty_array_has_a_gradient():
    assert tinyfn.grad(lambda x: lax.cummin(x, 1).sum())(np.zeros((0, 5), np.float32)).shape == (0, 5)
