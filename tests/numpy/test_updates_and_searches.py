"""Updates with repeated indices, searches across dtypes, and arrays of many axes, against NumPy."""

import tracemalloc

import numpy as np
import pytest
from checks import close, eager_and_jitted, rand

import tinyfn as fn
import tinyfn.numpy as fnp

ROWS, COLUMNS = np.array([1, 3, 1, -3, 0]), np.array([2, 0, 2, 2, 1])
INDICES = [
    (ROWS,),
    (slice(None, None, -2), COLUMNS),
    (ROWS, slice(1, None), COLUMNS),
    (None, ..., ROWS[:, None] % 3, COLUMNS),
]


@eager_and_jitted
@pytest.mark.parametrize("index", INDICES)
def test_an_element_is_divided_and_changed_once_for_each_time_that_it_is_indexed(run, index):
    x = rand(0, 4, 3, 3)
    divisors = 2 + abs(rand(1, *x[index].shape))
    quotients, sines = x.copy(), x.copy()
    np.divide.at(quotients, index, divisors)
    np.sin.at(sines, index)
    close(run(lambda x, y: fnp.asarray(x).at[index].divide(y), x, divisors), quotients)
    close(run(lambda x: fnp.asarray(x).at[index].apply(fnp.sin), x), sines)


def test_repeated_divisors_out_of_bounds_and_their_gradient():
    x, at, y = fnp.array([8.0, 6, 16]), fnp.array([0, 7, 0, 2]), fnp.array([2.0, 8, 4, 2])
    close(x.at[at].divide(y), [1, 6, 8])
    close(x.at[at].divide(y, mode="clip"), [1, 6, 1])
    close(fn.grad(lambda y: x.at[at].divide(y).sum())(y), [-1 / 2, 0, -1 / 4, -4])


@pytest.mark.parametrize("update", [lambda at: at.divide(2), lambda at: at.apply(fnp.sin)])
def test_a_repeated_update_needs_no_temporary_of_the_whole_array(update):
    compiled = fn.jit(lambda x, i: update(x.at[i])).lower(fnp.ones(100_000), fnp.arange(8)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10_000


def test_the_eager_gradient_of_many_lookups_makes_one_array():
    x, places = fnp.ones(1_000_000), [fnp.asarray(i % 3) for i in range(6)]
    gradient = fn.grad(lambda x: sum(x[i] for i in places))
    gradient(x)
    tracemalloc.start()
    result = gradient(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[:4].tolist() == [2, 2, 2, 0] and peak < 1.5 * x.nbytes


def test_a_few_eager_16_bit_additions_are_rounded_once():
    assert fnp.zeros(100_000, "bfloat16").at[fnp.full(1000, 7)].add(1)[6:9].tolist() == [0, 1000, 0]


def test_an_eager_chain_of_updates_leaves_what_is_read_later_alone():
    def chain(x):
        first = x.at[fnp.asarray(0)].add(x[1])
        view = first[:2]
        second = first.at[fnp.asarray(1)].add(x[2])
        third = second.at[fnp.asarray(2)].add(x[0])
        return view, second, third.at[fnp.asarray(0)].add(third[2])

    x = fnp.array([1.0, 2, 4])
    for results in fn.jvp(chain, (x,), (x,)):
        assert [y.tolist() for y in results] == [[3, 2], [3, 6, 4], [8, 6, 5]]


@eager_and_jitted
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_large_integers_are_compared_with_floats_exactly(run, dtype):
    top = np.iinfo(dtype).max
    integers = np.array([0, *range(2**25 - 3, 2**25 + 70), top - 1, top], dtype)
    floats = np.float32([-np.inf, -1, -0.5, *np.unique(np.float32(integers)), np.inf, np.nan])

    def searches(xp, a, b):
        found = [xp.searchsorted(a, b, side) for side in ("left", "right")]
        return *found, xp.isin(a, b), xp.digitize(b, a[:-2])

    for a, b in (integers, floats), (floats, integers):
        got = run(lambda a, b: searches(fnp, a, b), a, b)
        for each, expected in zip(got, searches(np, np.float64(a), np.float64(b))):
            np.testing.assert_array_equal(each, expected)


@eager_and_jitted
@pytest.mark.parametrize("mode", ["full", "same"])
def test_what_is_not_finite_in_a_kernel_spreads_no_further_than_it_overlaps(run, mode):
    signal, kernel = np.float32([1, 2, 3, 4, 5]), np.float32([np.inf, 1, 2, 3])
    np.testing.assert_array_equal(run(fn.scipy.signal.convolve, signal, kernel), np.convolve(signal, kernel))
    for name in ("convolve", "correlate"):
        for a, b in (signal, kernel), (kernel[::-1], signal):
            got = run(lambda a, b, name=name: getattr(fnp, name)(a, b, mode), a, b)
            np.testing.assert_array_equal(got, getattr(np, name)(a, b, mode))


def test_a_polynomial_with_an_infinite_root_is_still_monic():
    np.testing.assert_array_equal(fnp.poly(fnp.array([np.inf, 2])), [1, -np.inf, np.inf])


def test_eager_operations_take_more_than_32_axes():
    x = rand(0, 2, 4)
    many = fnp.asarray(x).reshape((1,) * 38 + x.shape)
    close(fnp.sort(many).reshape(2, 4), np.sort(x))
    close(fnp.argsort(many).reshape(2, 4), np.argsort(x))
    close(fn.lax.top_k(many, 1)[0].reshape(2), x.max(1))
    close(many.view("complex64").reshape(2, 2), x.view("complex64"))
