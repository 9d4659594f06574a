"""On 16-bit floats, a function gives its float64 result rounded once, however many steps it takes."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from checks import eager_and_jitted, wide

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import lax

RNG = np.random.default_rng(0)
LONG = 100_000  # A count that float16 cannot hold.
NOISE, UNIT = RNG.standard_normal(LONG), RNG.uniform(0.5, 1, LONG)
SMALL = RNG.uniform(0.5, 1.5, (3, 40))
WITH_NAN = np.where(UNIT < 0.6, np.nan, 300 * NOISE)
both_dtypes = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])

# A function of `numpy` or of `tinyfn.numpy` and of arrays, and those arrays.
CASES = {
    "mean": (lambda m, x: m.mean(x), UNIT),
    "average": (lambda m, x, w: m.average(x, weights=w), 300 * UNIT, 300 * UNIT[::-1]),
    "average with counts": (lambda m, x: m.average(x, weights=np.int32([70_000, 140_000])), UNIT[:2]),
    "std": (lambda m, x: m.std(x), 300 * NOISE),
    "tiny std": (lambda m, x: m.std(x), 1e-4 * NOISE),
    "var": (lambda m, x: m.var(x), 100 * NOISE),
    "nanstd": (lambda m, x: m.stack([m.nanstd(x), m.nanmean(x), m.nanmedian(x)]), WITH_NAN + 500),
    "median": (lambda m, x: m.median(x), np.array([50_000, 60_000.0])),
    "quantile": (lambda m, x: m.quantile(x, np.float32([0.125, 0.6875])), 50_000 * SMALL[0] - 20_000),
    "weighted quantile": (
        lambda m, x, w: m.quantile(x, 0.75, weights=w, method="inverted_cdf"),
        np.arange(200.0),
        np.full(200, 1001.0),
    ),
    "linspace": (lambda m, ends: m.linspace(ends[0], ends[1], LONG), np.array([1, 60_000.0])),
    "logspace": (lambda m, ends: m.logspace(ends[0], ends[1], 30), np.array([-3, 4.0])),
    "geomspace": (lambda m, ends: m.geomspace(ends[0], ends[1], 30), np.array([1e-3, 5e4])),
    "arange": (lambda m, x: m.arange(1000, 1100, 0.1, dtype=x.dtype), UNIT[:1]),
    "cov": (lambda m, x: m.cov(x), 10 * np.stack([NOISE, NOISE + UNIT])),
    "weighted cov": (lambda m, x, w: m.cov(x, aweights=w), NOISE, 2 * UNIT),
    "corrcoef": (lambda m, x: m.corrcoef(x), 1000 * SMALL),
    "trapezoid": (lambda m, y: m.trapezoid(y, dx=1e-8), 60_000 * UNIT),
    "gradient": (lambda m, y: m.gradient(y, 1e5), 60_000 * np.array([-1, -0.5, 1, 0.7])),
    "interp": (lambda m, x, xp, fp: m.interp(x, xp, fp), 20_000 * SMALL[0], *[np.array([-6e4, 6e4])] * 2),
    "density": (lambda m, x: m.histogram(x, np.float32([0, 0.9375, 1]), density=True)[0], UNIT),
    "polyval": (lambda m, p, x: m.polyval(p, x), np.array([1, -3, 3, -1.0]), 1.5 + SMALL[0] / 4),
    "long polyval": (lambda m, p, x: m.polyval(p, x), np.ones(3000), np.ones(1)),
    "poly": (lambda m, x: m.poly(x), SMALL[0, :12]),
    "polyder": (lambda m, p: m.polyder(p, 2), 1e-3 * UNIT[:3000]),
    "polyint": (lambda m, p: m.polyint(p), 1000 * UNIT),
    "polydiv": (lambda m, u, v: m.polydiv(u, v)[0], UNIT[:500], np.array([1, -1.0])),
    "unwrap": (lambda m, p: m.unwrap(p), (np.arange(3000.0) + 0.5) % (2 * np.pi)),
    "round": (lambda m, x: m.stack([m.round(x, 2), m.round(x, -1), m.round(x, 6)]), 9 * SMALL[0] ** 8),
    "floor_divide": (lambda m, x, y: x // y, 200 * SMALL[0], SMALL[1]),
    "power": (lambda m, x: m.stack([x**7, x**-3]), 3 * SMALL[0]),
    "odd power": (lambda m, x: m.power(x, m.asarray([2049, 2050])), -np.ones(2)),
    "einsum": (
        lambda m, a, b, c: m.einsum("i,i,j->j", a, b, c, optimize=False),
        UNIT * 9,
        UNIT,
        SMALL[0] / 999,
    ),
    "einsum of a sum": (lambda m, a, b: m.einsum("i,j->j", a, b), 2 * UNIT, SMALL[0] / 100),
    "cross": (lambda m, a, b: m.cross(a, b), 300 * SMALL.T, 300 * SMALL.T + 20),
    "cumsum": (lambda m, x: m.cumsum(x), UNIT[:9000]),
    "logaddexp.reduce": (lambda m, x: m.logaddexp.reduce(x), UNIT),
    "logaddexp2.accumulate": (lambda m, x: m.logaddexp2.accumulate(x), UNIT[:3000]),
    "subtract.reduce": (lambda m, x: m.subtract.reduce(x), UNIT[:9000]),
    "add.reduceat": (lambda m, x: m.add.reduceat(x, np.int8([0, 100])), UNIT[:9000]),
    "logaddexp": (lambda m, x: m.logaddexp(-x, -x[::-1]), SMALL[0]),
    "log10": (lambda m, x: m.log10(x), SMALL[0] ** 9),
    "hypot": (lambda m, x, y: m.hypot(x, y), 3e4 * SMALL[0], 3e4 * SMALL[1]),
    "sinc": (lambda m, x: m.sinc(x), 20 * SMALL[0]),
    "i0": (lambda m, x: m.i0(x), 8.8 * SMALL[0]),
    "degrees": (lambda m, x: m.stack([m.rad2deg(x), m.deg2rad(x)]), SMALL[0]),
}


def assert_rounded_once(got, want, dtype):
    info = ml_dtypes.finfo(dtype)
    assert got.dtype == dtype and got.shape == want.shape
    spacing = float(info.eps) * 2.0 ** np.floor(np.log2(np.maximum(abs(want), float(info.tiny))))
    np.testing.assert_array_less(abs(wide(got) - want), 0.6 * spacing + 1e-12)


@eager_and_jitted
@both_dtypes
@pytest.mark.parametrize("name", CASES)
def test_the_result_is_rounded_once(name, dtype, run):
    function, *arrays = CASES[name]
    arrays = [x.astype(dtype) for x in arrays]
    assert_rounded_once(run(lambda *xs: function(fnp, *xs), *arrays), function(np, *map(wide, arrays)), dtype)


def product_slopes(x):
    return np.cumsum(np.cumprod(x)[::-1])[::-1] / x


# An array function, the gradient of its sum in NumPy, and where to take it.
SLOPES = {
    "arcsinh": (fnp.arcsinh, lambda x: 1 / np.hypot(x, 1), [0.3, 300, -9000]),
    "arccosh": (fnp.arccosh, lambda x: 1 / np.sqrt(x * x - 1), [1.3, 300, 9000]),
    "arctan": (fnp.arctan, lambda x: 1 / (1 + x * x), [0.3, 300, -1000]),
    "arcsin": (fnp.arcsin, lambda x: 1 / np.sqrt(1 - x * x), UNIT[:30] * 0.99),
    "hypot": (
        lambda x: fnp.hypot(x, x[::-1]),
        lambda x: 2 * x / np.hypot(x, x[::-1]),
        [3e-5, 6e4, 6e4, 3e-5],
    ),
    "i0": (fnp.i0, scipy.special.i1, [0, 1, -13]),
    "inverse square": (lambda x: x**-2, lambda x: -2 / x**3, [0.3, 50, 300]),
    "cumprod": (fnp.cumprod, product_slopes, 1 + NOISE[:60] / 20),
    "lax.cumprod": (lambda x: lax.cumprod(x)[-1], lambda x: x.prod() / x, [300, 300, 1 / 256, 1 / 256]),
    "std": (fnp.std, lambda x: (x - x.mean()) / x.std() / x.size, 1000 * SMALL[0]),
    "cumlogsumexp": (lambda x: lax.cumlogsumexp(x)[-1], scipy.special.softmax, UNIT[:100]),
}


@eager_and_jitted
@both_dtypes
@pytest.mark.parametrize("name", SLOPES)
def test_the_gradient_is_rounded_once(name, dtype, run):
    function, slope, x = SLOPES[name]
    x = np.asarray(x).astype(dtype)
    assert_rounded_once(run(tinyfn.grad(lambda x: function(x).sum()), x), slope(wide(x)), dtype)


@eager_and_jitted
def test_float8_without_infinity_skips_nan_and_counts_past_its_range(run):
    def summary(x):
        return fnp.stack([fnp.nanmax(x), fnp.nanmin(x), fnp.nanmean(x), fnp.nanstd(x), fnp.nanmedian(x)])

    x = np.tile([np.nan, 256, 384], 500).astype(ml_dtypes.float8_e4m3fn)
    assert wide(run(summary, x)).tolist() == [384, 256, 320, 64, 320]


@both_dtypes
def test_closeness_is_judged_with_the_tolerances_that_are_given(dtype):
    x = np.array([60_000, 1], dtype)
    assert fnp.isclose(x, -x, rtol=0, atol=2e5).all()
    assert not fnp.isclose(x[1], 2 * x[1], rtol=0, atol=0.9999)
