"""Values and gradients at ties, at infinities, and where an intermediate could overflow or cancel."""

import functools

import numpy as np
import pytest
import scipy.signal
import scipy.special
from checks import INF, NAN, close, eager_and_jitted, f32, i32, rand, same, same_with_sign, wide

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import lax

SCALES = f32(1e-30, 1, 1e30)[:, None]


def slopes(f):
    return tinyfn.grad(lambda x: f(x).sum())


# Quantiles


@eager_and_jitted
@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_a_whole_percentile_of_101_values_is_that_element(method, run):
    def three_ways(x):
        levels = [x / 100, fnp.linspace(0, 1, 101), x * 0.01]
        return fnp.stack(
            [fnp.percentile(x, x, method=method), *(fnp.quantile(x, q, method=method) for q in levels)]
        )

    same(run(three_ways, np.arange(101, dtype=np.float32)), [np.arange(101)] * 4)


def test_the_inverted_distribution_steps_at_whole_percentiles():
    x = np.arange(1, 101, dtype=np.float32)
    for weights in (None, np.full(100, 100, np.int8)):
        same(fnp.percentile(x, x, method="inverted_cdf", weights=weights), x)


def test_percentiles_of_a_long_array_pick_the_exact_neighbours():
    x, q = np.arange(1_000_000, dtype=np.float32), np.arange(101)
    same(fnp.percentile(x, q, method="lower"), q * 999_999 // 100)
    same(fnp.percentile(x, q, method="higher"), -(-q * 999_999 // 100))


@eager_and_jitted
def test_quantiles_of_infinite_huge_and_tied_data(run):
    x = f32([4, 5, INF], [-INF, 1, 2], [INF, INF, INF], [-3e38, 3e38, 3e38], [0.1, 0.1, 0.1])
    want = f32(
        [4, 4.5, 5, INF, INF], [-INF, -INF, 1, 1.5, 2], [INF] * 5, [-3e38, 0, 3e38, 3e38, 3e38], [0.1] * 5
    )
    same(run(lambda x: fnp.quantile(x, f32(0, 0.25, 0.5, 0.75, 1), 1).T, x), want)
    same(run(lambda x: fnp.median(x, 1), x), want[:, 2])


def test_gradients_of_a_quantile():
    same(tinyfn.grad(fnp.quantile)(f32(4, INF, 5), 0.5), [0, 0, 1])
    close(slopes(lambda q: fnp.quantile(2 * fnp.arange(5.0), q))(f32(0, 0.3, 0.5)), [8, 8, 8])


# Spacings


@eager_and_jitted
def test_linspace_is_exact_where_it_can_be(run):
    def spaced(zero):
        return [
            fnp.linspace(zero, 99_999, 100_000, dtype=int),
            fnp.linspace(zero + 700, -700, 201, dtype=int),
            fnp.linspace(zero, 1, 11),
            fnp.linspace(zero + 0.1, 0.1, 50),
            fnp.geomspace(zero + 1, 1e6, 7, dtype=int),
        ]

    wanted = [np.arange(100_000), np.arange(700, -701, -7), f32(*np.arange(11) / 10), f32(*[0.1] * 50)]
    for got, want in zip(run(spaced, np.float32(0)), [*wanted, 10 ** np.arange(7)], strict=True):
        same(got, want)


@eager_and_jitted
def test_linspace_never_turns_back_or_overflows(run):
    start, stop = f32(1000, -3e38, 0.3, 1e-30), f32(1000.001, 3e38, 1e30, 2e-30)
    got = wide(run(lambda a, b: fnp.linspace(a, b, 1000), start, stop))
    assert (np.diff(got, axis=0) >= 0).all()
    close(got / stop, np.linspace(wide(start), wide(stop), 1000) / stop, atol=3e-7, rtol=0)
    close(tinyfn.jacobian(fnp.linspace, 1)(0.0, 8.0, 5), [0, 0.25, 0.5, 0.75, 1])


def test_geomspace_meets_its_ends():
    same(fnp.geomspace(-3e-30, -3.4e38, 5)[::4], f32(-3e-30, -3.4e38))


def test_arange_keeps_a_step_that_is_small_beside_its_start():
    close(fnp.arange(1000, 1001, 1e-4), np.arange(1000, 1001, 1e-4), rtol=1e-7)


# Statistics


@eager_and_jitted
def test_std_and_its_gradient_at_any_scale(run):
    x = rand(0, 20) * SCALES
    close(run(lambda x: fnp.std(x, 1), x), wide(x).std(1), atol=0)
    close(run(lambda x: fnp.nanstd(x * (1 + 1j), 1), x), wide(x).std(1) * 2**0.5, atol=0)
    close(run(slopes(lambda x: fnp.std(x, 1)), x), [(x[1] - x[1].mean()) / x[1].std() / 20] * 3)
    same(run(slopes(fnp.std), f32(2, 2, 2)), [0, 0, 0])


@eager_and_jitted
def test_correlation_ignores_scale(run):
    x = rand(0, 3, 20)
    close(run(fnp.corrcoef, x * SCALES), np.corrcoef(x))


@eager_and_jitted
def test_average_ignores_the_scale_of_its_weights(run):
    x, weights = rand(0, 20) * SCALES, abs(rand(1, 20)) * SCALES
    got = run(lambda x, w: fnp.average(x, 1, w, returned=True), x, weights)
    close(got, np.average(wide(x), 1, wide(weights), returned=True), atol=0)


def test_small_integer_weights_do_not_wrap():
    x, w = rand(0, 2, 4), np.int8([100, 90, 3, 120])
    close(fnp.cov(x, fweights=w, aweights=w), np.cov(x, fweights=w, aweights=w))


@eager_and_jitted
def test_nan_never_wins_against_an_infinity(run):
    x = f32([NAN, -INF], [NAN, NAN], [3, 3])
    same(run(lambda x: fnp.stack([fnp.nanargmax(x, 1), fnp.nanargmin(-x, 1)]), x), [[1, -1, 0]] * 2)


def test_a_histogram_of_one_large_value_has_a_width():
    counts, edges = fnp.histogram(f32(1e10, 1e10), 2)
    assert counts.sum() == 2 and edges[0] < edges[1] < edges[2]


@eager_and_jitted
def test_a_long_logaddexp_reduction_does_not_drift(run):
    close(run(fnp.logaddexp.reduce, np.zeros(300_000, np.float32)), np.log(300_000), rtol=1e-6)


def test_polyfit_with_powers_whose_squares_overflow():
    x = np.linspace(-1e7, 1e7, 30, dtype=np.float32)
    y = 2 * (x / 1e7) ** 3 + 1
    close(fnp.polyval(fnp.polyfit(x, y, 3), x), y, atol=1e-4)


def test_a_polynomial_has_its_limits_at_infinity():
    same(fnp.polyval(f32(2, 1, 0, 1), f32(INF, -INF)), [INF, -INF])


# Signals


@eager_and_jitted
@pytest.mark.parametrize(("shape", "axis"), [((2,), 0), ((2, 1), 0), ((3, 1), 1), ((2, 2), -2), ((), 0)])
def test_an_array_of_steps_broadcasts_as_in_numpy(shape, axis, run):
    y, dx = rand(0, 3, 2), rand(1, *shape)
    close(run(lambda y, dx: fnp.trapezoid(y, dx=dx, axis=axis), y, dx), np.trapezoid(y, dx=dx, axis=axis))


@eager_and_jitted
def test_interp_passes_through_every_knot(run):
    x, xp = f32(-INF, 0, 0.5, 1, 2, 3, 3.5, 4, INF), f32(0, 1, 2, 3, 4)
    for fp in (f32(1, INF, 2, 1e8, 1), f32(-3e38, 3e38, 0, INF, INF)):
        want = np.interp(x, xp, fp)
        close(run(fnp.interp, x, xp, fp), want, rtol=1e-7, atol=0)
    same(run(fnp.interp, f32(1), f32(0, 1, 1), f32(5, 6, 7)), [7])
    same(run(fnp.interp, f32(-INF, -5, 5, INF, NAN), f32(-INF, 0, 1, INF), xp[:4]), [0, 1, 2, 3, NAN])
    same(run(fnp.interp, f32(0), f32(-3e38, 3e38), xp[:2]), [0.5])
    same(run(slopes(lambda fp: fnp.interp(f32(-INF, 0.25, INF), xp[:2], fp)), f32(3, 4)), [1.75, 1.25])


@eager_and_jitted
def test_unwrap_neither_drifts_nor_wraps(run):
    phases = (np.arange(20_000) * 2.5 % (2 * np.pi)).astype(np.float32)
    close(run(fnp.unwrap, phases), np.unwrap(wide(phases)), rtol=3e-7)
    same(run(lambda p: fnp.unwrap(p, period=90), np.int8([100, -100])), [100, 80])


@pytest.mark.parametrize("beta", [0, 0.5, 14, 200])
def test_kaiser_window_of_any_sharpness(beta):
    close(fnp.kaiser(11, beta), scipy.signal.windows.kaiser(11, beta), rtol=3e-5, atol=1e-37)
    assert tinyfn.grad(lambda b: fnp.kaiser(11, b).sum())(0.0) == 0


# Elementwise functions


@eager_and_jitted
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 37), (np.float64, 307)])
def test_log10_of_a_power_of_ten_is_exact(dtype, limit, run):
    exponents = np.arange(-limit, limit + 1)
    with tinyfn.enable_x64():
        same(run(fnp.log10, np.array([float(f"1e{n}") for n in exponents], dtype)), exponents)


@eager_and_jitted
def test_sinc_keeps_its_digits_far_from_zero(run):
    x = f32(0.1, 3, -1000, 1000.25, 123456.5, 3e38)
    close(run(fnp.sinc, x), np.where(x % 1, np.sinc(wide(x)), 0), rtol=1e-6, atol=0)
    close(run(slopes(fnp.sinc), x[1:4]), ((np.cos(np.pi * wide(x)) - np.sinc(wide(x))) / x)[1:4], atol=0)


@eager_and_jitted
def test_i0_is_finite_as_far_as_it_can_be(run):
    x = f32(90, -91.5)
    close(run(fnp.i0, x), scipy.special.i0(wide(x)), atol=0)
    close(run(slopes(fnp.i0), x), scipy.special.i1(wide(x)), atol=0)
    same(run(fnp.i0, f32(INF, -INF, 3e38, NAN)), [INF, INF, INF, NAN])


@eager_and_jitted
def test_gradients_whose_squares_leave_the_range(run):
    x = f32(1e22, -3e37, INF)
    close(run(slopes(fnp.arcsinh), x), 1 / abs(wide(x)), atol=0)
    close(run(slopes(fnp.arccosh), abs(x)), 1 / abs(wide(x)), atol=0)
    sides = f32([3e-38, 4e-38], [-2.4e38, 3.2e38], [INF, 1], [0, 0])
    want = [[0.6, 0.8], [-0.6, 0.8], [1, 0], [0, 0]]
    for factor in (1e-20, 1e20):
        close(run(slopes(lambda s, factor=factor: factor * fnp.hypot(*s.T)), sides) / factor, want)
    close(tinyfn.hessian(fnp.hypot)(0.0, 2.0), 0.5)


@eager_and_jitted
def test_large_whole_powers(run):
    x = f32(1.0000001, -0.99999, -1)
    for n in (1_000_000, -100_001, 2**24 + 1):
        close(run(lambda x, n=n: x**n, x), wide(x) ** n, rtol=1e-6, atol=1e-37)
    same(run(fnp.power, f32(-1, -1), i32(2**24 + 1, 2**24 + 2)), [-1, 1])


@eager_and_jitted
def test_rounding_to_any_number_of_decimals(run):
    x = f32(3e38, 123456.79, -1250, 1e-3, INF)
    got = run(lambda x: fnp.stack([fnp.round(x, n) for n in (3, 400, -2, -400)]), x)
    same(got, f32(x, x, [3e38, 123500, -1200, 0, INF], [0, 0, 0, 0, INF]))


@eager_and_jitted
def test_modf_of_infinities_and_whole_numbers(run):
    x = f32(INF, -INF, -2, -0.0, 2.5, -1e-9, NAN)
    for got, want in zip(run(fnp.modf, x), np.modf(x)):
        same_with_sign(got, want)


@eager_and_jitted
def test_large_integers_are_close_only_within_the_tolerance(run):
    a, b = i32(2**24, 2**31 - 1, -(2**31)), i32(2**24 + 1, 2**31 - 1, 2**31 - 1)
    same(run(lambda a, b: fnp.isclose(a, b, 0, 0.5), a, b), [False, True, False])


def test_cumlogsumexp_of_equal_infinities():
    same(lax.cumlogsumexp(f32(-INF, -INF, 0, INF, INF)), [-INF, -INF, 0, INF, INF])


def test_lcm_wraps_and_spacing_points_as_in_numpy():
    a, b = np.int8([16, -12, 0]), np.int8([11, 11, 0])
    same(fnp.lcm(a, b), np.lcm(a, b))
    for dtype in (np.float16, np.float32):
        x = np.array([-5, -1, 0, 1], dtype)
        same(fnp.spacing(x), np.spacing(x), dtype)


def test_complex_extremes_propagate_nan():
    x, y = np.complex64([NAN, 1, 1 + 2j]), np.complex64([1, complex(0, NAN), 1 + 1j])
    same(lax.max(x, y), np.maximum(x, y))
    same(lax.min(x, y), np.minimum(x, y))


def test_products_mix_kinds_of_float8_when_their_dtype_is_given():
    a, b = fnp.full(4, 2, fnp.float8_e4m3fn), fnp.full(4, 3, fnp.float8_e5m2)
    for product in (fnp.dot, fnp.matmul, functools.partial(fnp.einsum, "i,i")):
        same(product(a, b, preferred_element_type="float32"), 24, np.float32)


def test_float0_is_not_a_number():
    for function in (fnp.sin, fnp.sum, fnp.negative):
        with pytest.raises(TypeError, match="float0"):
            function(np.zeros(2, tinyfn.float0))


def test_ufuncs_of_one_function_are_equal():
    first, second, other = (fnp.frompyfunc(f, 2, 1) for f in (lax.add, lax.add, lax.sub))
    assert first == second != other and hash(first) == hash(second)


@eager_and_jitted
@pytest.mark.parametrize("k", [np.int32(2**31 - 1), np.int32(-(2**31)), np.uint32(2**32 - 1), np.int8(-1)])
def test_a_diagonal_far_outside_a_matrix_does_not_wrap(k, run):
    same(run(lambda k: fnp.tri(3, 2, k), k), np.arange(2) <= np.arange(3)[:, None] + int(k))


def test_a_reduction_must_return_the_structure_of_its_operands():
    with pytest.raises(ValueError, match="computation returned"):
        lax.reduce(fnp.ones(2), 0.0, lambda x, y: [x + y], (0,))
