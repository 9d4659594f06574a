"""Special functions and distributions at huge and tiny shapes, at poles, in far tails and in 16 bits."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from checks import INF, NAN, close, eager_and_jitted, f32, same, wide

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.scipy import special, stats


def find(name, special, stats):
    distribution, _, function = name.rpartition(".")
    return getattr(getattr(stats, distribution) if distribution else special, function)


def both(name):
    return find(name, special, stats), find(name, scipy.special, scipy.stats)


# Each function, and the points at which SciPy in float64 is its reference.
POINTS = {
    "gammaincc": [(1e-10, 1e-3), (1e-30, 0.5), (1e-6, 3), (1e4, 1.01e4), (1e7, 1.001e7), (1e30, 1e30)],
    "gammainc": [(1e-10, 1e-3), (1500, 1490), (1e5, 0.98e5), (1e12, 1e12), (0, 1), (3, INF), (NAN, 1)],
    "betainc": [(2, 1e-10, 0.9), (0.5, 1e7, 1e-6), (3, 1e7, 5e-7), (1e7, 1e7, 0.5), (1e4, 3e4, 0.252)],
    "betaln": [(-3, 2), (2, -3), (-3, 3), (-3, 4), (-3, 0.5), (-1, -1), (INF, 2), (1e30, 1e30), (NAN, 1)],
    "beta": [(-3, 2), (-3, 1), (1, -3), (-3, 4), (-2.5, 0.5), (2, INF)],
    "poch": [(-3, 2), (-3, 5), (2, -3), (0, 0.5)],
    "digamma": [(0,), (-0.0,), (-1,)],
    "zeta": [(2, -30.5), (3, -100.25), (3, 0), (NAN, 1)],
    "i1": [(90,), (-91,)],
    **{name: [(0, NAN), (NAN, 1), (0, 0), (0, -1), (0, INF), (2, 3)] for name in ("xlogy", "xlog1py")},
    "rel_entr": [(0, NAN), (NAN, -1), (0.3, 0.30001), (1e30, 1e-30), (0, 0), (-1, 1)],
    "kl_div": [(0.3, 0.3001), (0, 2), (2, 0), (0, NAN)],
    "poisson.logpmf": [(1e6, 1e6), (1e7, 1.001e7), (1e9, 1e9), (0, 0), (1, 0), (2.5, 1), (0, -1), (NAN, 1)],
    "binom.logpmf": [
        (1e6, 2e6, 0.5),
        (2.5e6, 1e7, 0.25),
        (3, 1e9, 1e-9),
        (0, 7, 1e-9),
        (0, 7, 2),
    ],
    "nbinom.logpmf": [(1e6, 1e6, 0.5), (3e6, 1e6, 0.25), (2, 1e-8, 0.5), (0, 2, -1)],
    "betabinom.logpmf": [(1e6, 2e6, 1e6, 1e6), (1e6, 3e6, 2, 3), (3, 7, 1e7, 1e7), (7, 7, 0.5, 0.1)],
    "geom.logpmf": [(1e7, 1e-7), (0, 0.5), (1, 2), (NAN, 0.5)],
    "bernoulli.logpmf": [(2, 0.5), (1, 0), (0, 0), (1, 1), (1, 2), (0, 1e-9), (NAN, 0.5)],
    "gamma.logpdf": [(1e7, 1e7), (1, 1e-10), (0, 1), (0, 0.5), (1, -1.5), (-1, NAN)],
    "chi2.logpdf": [(2e7, 2e7), (1, 1e-10)],
    "beta.logpdf": [(0.5, 1e7, 1e7), (0.25, 1e6, 3e6), (1e-30, 1e-10, 1e-10), (1, 2, 1), (2, NAN, 1)],
    "t.logpdf": [(1e30, 3), (2, 1e9), (2, INF), (1, -3), (INF, 3)],
    "gamma.logsf": [(200, 2), (1e-5, 3), (1e-3, 1e-10), (0, 2), (INF, 2)],
    "chi2.logcdf": [(1e-5, 40), (100, 3), (-1, 3)],
    "beta.logsf": [(0.9, 2, 100), (1e-9, 0.5, 2), (1e-9, 2, 2), (0.3, 1e-9, 2)],
    "cauchy.logpdf": [(1e30,), (INF,)],
    "cauchy.logcdf": [(1e10,), (-1e10,)],
    "gumbel_r.logsf": [(200,), (-3,)],
    "gennorm.cdf": [(0, 2), (1e-30, 2), (INF, 2), (1, -1)],
    "uniform.logpdf": [(NAN, 0, 1), (0.5, NAN, 1), (0.5, 1, -1)],
    "norm.cdf": [(1, 0, -1), (INF, 0, 2)],
    "truncnorm.logpdf": [(300.01, 300, INF), (1.00005, 1, 1.0001), (-50.01, -51, -50), (0, -1e-6, 1e-6)],
    "truncnorm.logcdf": [(300.01, 300, INF), (1.00005, 1, 1.0001), (6, 0, INF), (NAN, 0, 1)],
    "vonmises.logpdf": [(1e-4, 1e8), (1, 0)],
    "wrapcauchy.logpdf": [(1e-4, 0.9999)],
}


@pytest.mark.parametrize("name", POINTS)
def test_values_against_scipy(name):
    (ours, theirs), arguments = both(name), f32(*POINTS[name]).T
    with np.errstate(all="ignore"):
        expected = theirs(*wide(arguments))
    close([ours(*arguments), tinyfn.jit(ours)(*arguments)], [expected] * 2, 5e-5, 0)


@eager_and_jitted
def test_riemanns_zeta_on_the_whole_line(run):
    x = f32(-400, -30.5, -7, -2, -1, -0.3, -0.2, 0, 0.5, 0.999, 1, 1.001, 2, 50, 1e30, INF, NAN)
    close(run(special.zeta, x), np.where(x == -400, 0, scipy.special.zeta(wide(x))), 1e-4, 0)
    slopes = run(tinyfn.vmap(tinyfn.grad(special.zeta)), f32(-2, 0, 2))
    close(slopes, [-scipy.special.zeta(3) / (2 * np.pi) ** 2, -np.log(2 * np.pi) / 2, -0.9375482543], 1e-4)


@eager_and_jitted
def test_complex_functions_keep_the_digits_of_a_small_part(run):
    z = np.complex64([1 + 1e-3j, 2 + 1e-3j, 1.3 + 0.3j, 1.6 - 0.2j, -0.2 + 0.1j])
    for part in np.real, np.imag:
        close(part(run(special.loggamma, z)), part(scipy.special.loggamma(wide(z))), 1e-3, 0)
    z = np.complex64([4.1, 5, -6, 10 + 1e-8j, 5 + 1e-6j, 4.1 + 0.4j, 4.1 - 0.4j, 1e4 + 0.1j, 2 + 0.1j])
    for part in np.real, np.imag:
        close(part(run(special.wofz, z)), part(scipy.special.wofz(wide(z))), 1e-3, 0)


def test_exponential_integrals_of_half_an_order():
    x = f32(0.01, 0.5, 1, 3)
    half = np.sqrt(np.pi / wide(x)) * scipy.special.erfc(np.sqrt(wide(x)))
    close(special.expn(0.5, x), half, 1e-5, 0)
    close(special.expn(1.5, x), 2 * (np.exp(-x) - x * half), 2e-5, 0)
    close(tinyfn.grad(lambda x: special.expn(0.5, x).sum())(x), -(np.exp(-x) + half / 2) / x, 1e-5, 0)


def test_a_soft_label_has_its_cross_entropy():
    value, slopes = tinyfn.value_and_grad(stats.bernoulli.logpmf, (0, 1))(0.3, 0.6)
    close([value, *slopes], [0.3 * np.log(0.6) + 0.7 * np.log(0.4), np.log(1.5), 0.3 / 0.6 - 0.7 / 0.4])
    close(stats.nbinom.pmf(0.5, 2, 0.5), 1.5 * 0.5**2.5)


def test_a_gaussian_vector_far_out():
    x = f32([INF, 0], [0, -INF], [INF, NAN])
    same(stats.multivariate_normal.logpdf(x, f32(0, 0), np.eye(2)), [-INF, -INF, NAN])
    close(stats.multivariate_normal.logpdf(1e20, 0, 1e38), scipy.stats.norm.logpdf(1e20, 0, 1e19))


@pytest.mark.parametrize(
    ("name", "point", "first"),
    [
        ("gammaincc", (1e-4, 0.5), 0),
        ("gammainc", (5e3, 5.05e3), 0),
        ("betainc", (4e3, 9e3, 0.31), 0),
        ("betainc", (1, 0.5, 0.9), 0),
        ("gamma.logsf", (200, 2), 0),
        ("beta.logcdf", (1e-3, 40, 3), 0),
        ("gamma.logpdf", (1.002e6, 1e6), 0),
        ("poisson.logpmf", (1e6, 1.002e6), 1),
        ("betabinom.logpmf", (30, 100, 2, 5), 2),
        ("truncnorm.logpdf", (30.01, 30, 30.02), 0),
        ("i0e", (1e6,), 0),
        ("i1e", (-1e6,), 0),
        ("boxcox", (0, 2), 1),
    ],
)
def test_gradients_against_differences_of_scipy(name, point, first):
    (ours, theirs), point = both(name), f32(*point)
    steps = np.diag(1e-6 * wide(point))[first:]
    expected = [(theirs(*(point + h)) - theirs(*(point - h))) / (2 * h.sum()) for h in steps]
    close(tinyfn.grad(ours, tuple(range(first, len(point))))(*point), expected, 1e-3, 0)


SLOPES = [
    (special.entr, 0, INF),
    (special.logit, 0, INF),
    (special.spence, 0, -INF),
    (tinyfn.grad(special.i1), 0, 0),
    (lambda x: special.xlogy(x, 0.0), 0, -INF),
    (lambda y: special.xlogy(0.0, y), 0, 0),
    (lambda power: special.boxcox(np.e, power), 1e-9, 0.5),
    (lambda z: special.poch(z, 3.0), 0, 2),
    (lambda mu: stats.poisson.pmf(1, mu), 0, 1),
    (lambda mu: stats.poisson.logpmf(0, mu), 0, -1),
    (lambda p: stats.binom.pmf(1, 7, p), 0, 7),
    (lambda p: stats.binom.logpmf(7, 7, p), 1, 7),
    (lambda p: stats.bernoulli.pmf(1, p), 0, 1),
    (lambda x: stats.gennorm.cdf(x, 2), 0, np.pi**-0.5),
    (lambda scale: stats.norm.cdf(INF, 0, scale), 2, 0),
    (lambda scale: stats.gamma.cdf(0, 0.5, 0, scale), 2, 0),
    (lambda a: stats.gamma.pdf(0, a), 3, 0),
    (lambda a: stats.truncnorm.cdf(-5, a, 1), 0, 0),
    (stats.gumbel_r.cdf, -200, 0),
]


@eager_and_jitted
def test_slopes_at_the_edges(run):
    functions, points, expected = zip(*SLOPES)
    close(run(lambda xs: [tinyfn.grad(f)(x) for f, x in zip(functions, xs)], f32(*points)), expected)


@eager_and_jitted
def test_factorials_and_binomial_coefficients_are_whole(run):
    n = np.arange(14)
    same(run(special.factorial, n), scipy.special.factorial(n).astype(np.float32))
    same(run(special.comb, 18, n), scipy.special.comb(18, n).round())


def test_a_high_polygamma_does_not_overflow_on_the_way():
    x = f32(20, 90)
    close(special.polygamma(40, x), scipy.special.polygamma(40, wide(x)), 1e-4, 0)


@eager_and_jitted
def test_vectors_with_large_counts(run):
    p, counts = f32(0.25, 0.25, 0.5, 0), np.int32([10_001_000, 9_999_001, 20_000_000, 0])
    n = int(counts.sum())
    close(
        run(stats.multinomial.logpmf, counts, n, p), scipy.stats.multinomial.logpmf(counts, n, wide(p)), 1e-4
    )
    same(stats.multinomial.logpmf(counts, n + 1, p), -INF)
    alpha = f32(1e7, 1e7, 2e7, 1)
    close(run(stats.dirichlet.logpdf, p, alpha), scipy.stats.dirichlet.logpdf(wide(p), wide(alpha)))


@pytest.mark.parametrize("dtype", [fnp.float16, fnp.bfloat16])
@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("factorial", (7,)),
        ("comb", (16, 7)),
        ("beta", (2.5, 6)),
        ("ndtr", (-3.5,)),
        ("norm.pdf", (4.5, 1, 1.5)),
        ("norm.logpdf", (300,)),
        ("poisson.pmf", (1024, 1000)),
        ("binom.pmf", (512, 1024, 0.5)),
        ("gamma.pdf", (200, 200)),
        ("t.logpdf", (1024, 3)),
    ],
)
def test_16_bit_results_are_rounded_once(name, point, dtype):
    ours, theirs = both(name)
    result = ours(*map(dtype, point))
    assert result.dtype == dtype
    close(result, theirs(*point), float(fnp.finfo(dtype).eps) * 0.6, 0)


def test_a_16_bit_point_that_is_rounded_off_the_simplex_is_still_on_it():
    close(
        stats.dirichlet.logpdf(fnp.full(3, 1 / 3, fnp.bfloat16), fnp.ones(3, fnp.bfloat16)), np.log(2), 0.01
    )


@pytest.mark.parametrize("name", POINTS)
def test_empty_arguments(name):
    assert both(name)[0](*[np.zeros((0, 2), np.float32)] * len(POINTS[name][0])).shape == (0, 2)
