"""The rejection samplers against SciPy's distributions. Keys are fixed, so no test fails by chance."""

import numpy as np
import pytest
from scipy import special, stats

import tinyfn
from tinyfn import random

KEY = random.key(11)
N = 40_000
SIGNIFICANCE = 1e-3


def assert_continuous(samples, cdf):
    assert stats.kstest(np.asarray(samples, np.float64), cdf).pvalue > SIGNIFICANCE


def assert_discrete(samples, distribution):
    """A count, spread evenly over its own step of the distribution function, is uniform."""
    k = np.asarray(samples, np.float64)
    spread = np.random.default_rng(0).random(k.shape)
    u = distribution.cdf(k - 1) + spread * distribution.pmf(k)
    assert_continuous(u, stats.uniform.cdf)
    assert abs(k.var() / distribution.var() - 1) < 5 * np.sqrt((distribution.stats("k") + 2) / k.size)


CONTINUOUS = [
    *[("gamma", (a,), stats.gamma(a)) for a in (0.2, 1.0, 2.5, 1e4)],
    *[("loggamma", (a,), stats.loggamma(a)) for a in (0.002, 3.0)],
    *[("beta", ab, stats.beta(*ab)) for ab in [(0.3, 0.7), (2.0, 50.0)]],
    ("chisquare", (3.5,), stats.chi2(3.5)),
    ("f", (3.0, 7.0), stats.f(3, 7)),
    ("t", (2.5,), stats.t(2.5)),
    *[("generalized_normal", (p,), stats.gennorm(p)) for p in (0.7, 30.0)],
]


@pytest.mark.parametrize(("name", "parameters", "distribution"), CONTINUOUS)
def test_continuous_samplers(name, parameters, distribution):
    assert_continuous(getattr(random, name)(KEY, *parameters, (N,)), distribution.cdf)


@pytest.mark.parametrize("lam", [0.05, 3, 9.99, 10, 75, 1e6])
def test_poisson(lam):
    assert_discrete(random.poisson(KEY, lam, (N,)), stats.poisson(lam))


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (12, 0.8), (20, 0.5), (300, 0.9), (1e7, 3e-7), (1e6, 0.4)])
def test_binomial(n, p):
    assert_discrete(random.binomial(KEY, n, p, (N,)), stats.binom(int(n), p))


def test_each_element_follows_its_own_parameter():
    counts = random.poisson(KEY, np.array([0.5, 40.0]), (N, 2))
    sizes = random.gamma(KEY, np.array([0.5, 40.0]), (N, 2))
    for column, parameter in enumerate([0.5, 40]):
        assert_discrete(counts[:, column], stats.poisson(parameter))
        assert_continuous(sizes[:, column], stats.gamma(parameter).cdf)


def test_multinomial_has_binomial_margins():
    p = np.array([0.1, 0.0, 0.6, 0.3, 0.0])
    counts = np.asarray(random.multinomial(KEY, 50, p, shape=(N, 5)))
    assert (counts.sum(-1) == 50).all() and not counts[:, p == 0].any()
    for category in np.flatnonzero(p):
        assert_discrete(counts[:, category], stats.binom(50, p[category]))


def test_dirichlet_has_beta_margins():
    alpha = np.array([0.4, 2.0, 5.0])
    x = np.asarray(random.dirichlet(KEY, alpha, (N,)))
    np.testing.assert_allclose(x.sum(-1), 1, rtol=1e-6)
    for column, a in enumerate(alpha):
        assert_continuous(x[:, column], stats.beta(a, alpha.sum() - a).cdf)


def test_tiny_concentrations_do_not_underflow_to_nan():
    np.testing.assert_allclose(random.dirichlet(KEY, np.full(3, 1e-4), (100,)).sum(-1), 1, rtol=1e-6)
    assert abs(random.beta(KEY, 1e-4, 3e-4, (N,)).mean() - 0.25) < 0.01


@pytest.mark.parametrize("p", [1, 2, 5])
def test_ball_is_filled_evenly(p):
    x = np.asarray(random.ball(KEY, 3, p, (N,)))
    assert_continuous(np.linalg.norm(x, p, axis=-1) ** 3, stats.uniform.cdf)
    assert np.abs(x.mean(0)).max() < 0.01


def test_parameters_at_and_beyond_the_edge():
    nan, inf = np.nan, np.inf
    np.testing.assert_array_equal(random.gamma(KEY, np.array([0, -1, nan, inf])), [0, nan, nan, inf])
    np.testing.assert_array_equal(random.poisson(KEY, np.array([0, -1, nan, inf])), [0, -1, -1, 2**31 - 1])
    n, p = np.array(
        [[5, 0], [5, 1], [0, 0.5], [inf, 0.5], [inf, 0], [-1, 0.5], [5, 1.5], [5, nan], [nan, 0.5]]
    ).T
    np.testing.assert_array_equal(random.binomial(KEY, n, p), [0, 5, 0, inf, 0, nan, nan, nan, nan])
    assert random.gamma(KEY, 1.0, (0, 2)).shape == random.poisson(KEY, 1.0, (0, 2)).shape == (0, 2)


@pytest.mark.parametrize("name", ["gamma", "loggamma", "poisson", "t"])
def test_jit_and_vmap_give_the_numbers_of_a_loop(name):
    sample = lambda key, parameter: getattr(random, name)(key, parameter, (20,))
    keys, parameters = random.split(KEY, 3), np.float32([0.6, 4, 30])
    looped = [sample(key, parameter) for key, parameter in zip(keys, parameters)]
    np.testing.assert_allclose(
        tinyfn.jit(tinyfn.vmap(sample))(keys, parameters), looped, rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize("a", [0.05, 0.7, 3.0, 80.0])
def test_a_gamma_sample_moves_with_its_quantile(a):
    parameters = np.full(50, a, np.float32)
    x = np.asarray(random.loggamma(KEY, parameters), np.float64)
    quantile, h = special.gammainc(a, np.exp(x)), 1e-6 * a
    slope = np.log(special.gammaincinv(a + h, quantile) / special.gammaincinv(a - h, quantile)) / (2 * h)
    for sample, expected in (random.loggamma, slope), (random.gamma, slope * np.exp(x)):
        gradient = tinyfn.grad(lambda a: sample(KEY, a).sum())(parameters)
        np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-30)


def test_the_gradient_of_a_beta_mean_is_unbiased():
    gradient = tinyfn.jit(tinyfn.grad(lambda a, b: random.beta(KEY, a, b, (N,)).mean(), (0, 1)))(2.0, 3.0)
    np.testing.assert_allclose(gradient, [3 / 25, -2 / 25], rtol=0.02)
