"""Samplers in their tails, with huge and tiny parameters, and in 16 bits. Keys are fixed."""

import numpy as np
import pytest
from checks import INF, INT_MAX, NAN, close, eager_and_jitted, f32, same, wide
from scipy import stats

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import random
from tinyfn.random.continuous import gumbel_for

KEY, N = random.key(5), 100_000
HALVES = pytest.mark.parametrize("dtype", [fnp.float16, fnp.bfloat16])
# Keys for which the first uniform float32 is 0, and the largest there is.
LOWEST, HIGHEST = random.key(780233), random.key(20192286)


def assert_mean(samples, mean, deviation):
    assert abs(wide(samples).mean() - mean) < 4 * deviation / np.sqrt(samples.size)


@eager_and_jitted
@HALVES
def test_16_bit_probabilities_give_the_draws_of_the_same_numbers_in_float32(run, dtype):
    def draws(p):
        return [
            random.bernoulli(KEY, p, (9, 5000)),
            random.geometric(KEY, p),
            random.categorical(KEY, p, shape=(9,)),
            random.categorical(KEY, p, shape=(9,), replace=False),
            random.choice(KEY, 5000, (99,), p=p),
            random.choice(KEY, 5000, (99,), False, p),
        ]

    p = np.geomspace(2e-4, 0.1, 5000).astype(dtype)
    for got, want in zip(run(draws, p), draws(p.astype(np.float32))):
        same(got, want)


def test_the_extreme_keys_are_so():
    assert random.uniform(LOWEST) == 0 and random.uniform(HIGHEST) == 1 - 2**-23


def test_an_event_rarer_than_the_step_of_a_uniform_number_stays_rare():
    assert not random.bernoulli(LOWEST, 1e-12) and random.bernoulli(LOWEST, 2e-7)
    assert random.geometric(LOWEST, 0.5) > 20 and random.geometric(KEY, -0.0) == INT_MAX


@pytest.mark.parametrize("key", [LOWEST, HIGHEST])
def test_the_extreme_uniform_numbers_give_plausible_samples(key):
    samples = [random.rayleigh(key, 1.0), random.logistic(key), random.gumbel(key), random.normal(key)]
    samples += [random.truncated_normal(key, *bounds) for bounds in [(-INF, INF), (1.4, INF), (-INF, -6)]]
    assert np.abs(samples).max() < 25


@eager_and_jitted
@pytest.mark.parametrize("logit", [0, -1e9])
def test_equal_logits_are_equally_likely(run, logit):
    draws = run(lambda x: random.categorical(KEY, x, shape=(400,)), fnp.full(5000, logit, fnp.bfloat16))
    assert_mean(draws, 2499.5, 5000 / 12**0.5)


@eager_and_jitted
def test_choice_keeps_many_small_weights_after_a_large_one(run):
    p = np.float32([0, 1, *[2e-8] * 500_000, 0])
    draws = np.asarray(run(lambda p: random.choice(KEY, len(p), (N,), p=p), p))
    assert p[draws].all()
    assert_mean(draws > 1, 0.01 / 1.01, 0.1)
    assert_mean(draws[draws > 1], 250_000, 500_000 / 12**0.5)


@eager_and_jitted
def test_randint_over_a_long_range_does_not_favour_its_start(run):
    span = 3 * 2**29
    assert_mean(run(lambda n: random.randint(KEY, (N,), 0, n), np.int32(span)), span / 2, span / 12**0.5)


@HALVES
@pytest.mark.parametrize(
    ("name", "parameters", "distribution"),
    [
        ("normal", (), stats.norm()),
        ("exponential", (), stats.expon()),
        ("gumbel", (), stats.gumbel_r()),
        ("laplace", (), stats.laplace()),
        ("logistic", (), stats.logistic()),
        ("cauchy", (), stats.cauchy()),
        ("maxwell", (), stats.maxwell()),
        ("rayleigh", (1,), stats.rayleigh()),
        ("pareto", (3,), stats.pareto(3)),
        ("lognormal", (1,), stats.lognorm(1)),
        ("wald", (1,), stats.invgauss(1)),
        ("weibull_min", (1, 2), stats.weibull_min(2)),
        ("truncated_normal", (0, INF), stats.halfnorm()),
        ("t", (1e5,), stats.t(1e5)),
    ],
)
def test_16_bit_samples_have_their_tails(name, parameters, distribution, dtype):
    samples = getattr(random, name)(KEY, *parameters, shape=(N,), dtype=dtype)
    assert samples.dtype == dtype
    assert 25 < (wide(samples) > distribution.isf(5e-4)).sum() < 80
    assert_mean(distribution.cdf(wide(samples)), 0.5, 12**-0.5)


@eager_and_jitted
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(np.float32, 1e6, 1e6 + 1), (np.float32, -3e38, 3e38), (np.float16, -6e4, 6e4), (fnp.bfloat16, 64, 72)],
)
def test_uniform_stays_below_its_upper_bound(run, dtype, low, high):
    x = wide(run(lambda low, high: random.uniform(KEY, (999,), dtype, low, high), low, high))
    assert low <= x.min() and x.max() < high and abs((x.mean() - low) / (high - low) - 0.5) < 0.04


@eager_and_jitted
def test_truncated_normal_is_the_quantile_of_its_uniform_number_and_moves_with_it(run):
    lower, upper = f32([4, INF], [6, 7], [-INF, -9], [-7, -6.5], [30, 30.01], [1.6, 3], [-1, 8], [300, INF]).T
    u = wide(random.uniform(KEY, (50, 8)))
    sample = lambda *bounds: random.truncated_normal(KEY, *bounds, u.shape)
    gradient = tinyfn.grad(lambda *bounds: sample(*bounds).mean(0).sum(), (0, 1))
    x, slopes = run(lambda *bounds: (sample(*bounds), gradient(*bounds)), lower, upper)
    exact = stats.truncnorm.ppf(u, wide(lower), wide(upper))
    close(x, exact, 1e-6)
    assert (lower < x).all() and (x < upper).all()
    for slope, share, bound in zip(slopes, (1 - u, u), (wide(lower), wide(upper))):
        close(slope, (share * np.exp((exact**2 - bound**2) / 2)).mean(0), 1e-3)


def test_a_truncated_normal_that_rounds_onto_its_bound_still_moves_with_it():
    value, slope = tinyfn.value_and_grad(lambda a: random.truncated_normal(KEY, a, INF))(1e20)
    close([value, slope], [1e20, 1])


def test_huge_counts_saturate():
    same(random.poisson(KEY, f32(3e9, 1e30, 1e38, 3.4e38, INF)), [INT_MAX] * 5)
    same(random.poisson(KEY, f32(1e3, 1e38), dtype=np.int8), [127, 127])
    same(random.geometric(KEY, f32(1e-30, 0, 1)), [INT_MAX, INT_MAX, 1])
    n = f32(1e20, 1e38, 3.4e38)
    close(random.binomial(KEY, n, 0.25), n / 4)
    close(random.gamma(KEY, n / 2), n / 2)


def test_large_poisson_counts_have_every_digit():
    counts = np.asarray(random.poisson(KEY, 1e9, (N,)))
    assert_mean(counts, 1e9, 1e9**0.5)
    assert_mean(counts % 2, 0.5, 0.5)
    assert abs(counts.var() / 1e9 - 1) < 0.02


def test_multinomial_finds_a_rare_category_after_a_likely_one():
    assert_mean(random.multinomial(KEY, 1e12, f32(1, 1e-9), shape=(999, 2))[:, 1], 1000, 1000**0.5)


@pytest.mark.parametrize("bound", [np.int64(3 * 10**9), np.array([3 * 10**9]), np.uint64(3 * 10**9)])
def test_a_64_bit_numpy_bound_is_as_good_as_a_python_one(bound):
    want = random.randint(KEY, (9,), 0, 3 * 10**9, "uint32")
    draw = lambda key: random.randint(key, (9,), 0, bound, "uint32")
    same([draw(KEY), tinyfn.jit(draw)(KEY)], [want] * 2)


def test_randint_with_a_slight_bias_takes_a_remainder_as_jax_does():
    words = np.asarray(random.bits(random.split(KEY)[1], (N,)))
    same(random.randint(KEY, (N,), 0, 10**8), words % 10**8)


def test_only_unlikely_classes_get_further_digits_of_noise():
    close(random.gumbel(HIGHEST), -np.log(2.0**-23))
    logits = f32(-17, 0)
    close(gumbel_for(fnp.zeros(N), KEY, (N,), None), random.gumbel(KEY, (N,)))
    assert gumbel_for(fnp.asarray(logits), HIGHEST, (2,), None)[0] > random.gumbel(HIGHEST)


def test_infinite_and_tiny_shapes():
    assert stats.kstest(random.t(KEY, INF, (N,)), stats.norm.cdf).pvalue > 1e-3
    assert stats.kstest(random.generalized_normal(KEY, INF, (N,)), stats.uniform(-1, 2).cdf).pvalue > 1e-3
    assert_mean(np.isinf(random.t(KEY, 0.1, (N,))), 2 * stats.t.sf(3.4e38, 0.1), 0.011)
    assert 0 < (np.abs(wide(random.ball(KEY, 2, 0.02))) ** 0.02).sum() < 1
    same(random.f(KEY, f32(INF, NAN), INF), [1, NAN])


def test_a_singular_covariance_by_its_eigenvalues():
    root = np.random.default_rng(0).standard_normal((8, 2))
    x = random.multivariate_normal(KEY, np.zeros(8), root @ root.T, (N,), method="eigh")
    close(np.cov(x, rowvar=False), root @ root.T, 0.03, 0.03)
