"""The univariate distributions against SciPy, in the tails and at the ends of the support."""

import numpy as np
import pytest
import scipy.stats

from tinyfn.scipy import stats

POINTS = np.float32([-30, -4, -1, 0, 0.125, 0.5, 1, 1.5, 3, 6, 12, 30])
COUNTS = np.float32([-1, 0, 1, 2, 7, 8, 40])
PROBABILITIES = np.float32([-0.5, 0, 1e-20, 1e-4, 0.25, 0.5, 0.875, 1 - 2**-20, 1, 1.5])
PARAMETERS = {
    **{
        name: [()]
        for name in ("norm", "cauchy", "expon", "gumbel_l", "gumbel_r", "laplace", "logistic", "uniform")
    },
    **{name: [(0.5,), (2,), (12,)] for name in ("gamma", "chi2", "pareto", "poisson", "vonmises")},
    "t": [(1,), (1e6,)],
    "gennorm": [(0.5,), (1.25,)],
    "wrapcauchy": [(0.25,)],
    "beta": [(1, 1), (2.5, 0.5), (40, 3)],
    "truncnorm": [(-1, 3), (10, 15), (-np.inf, -2), (0, np.inf)],
    "bernoulli": [(0.25,)],
    "geom": [(0.25,), (1,)],
    "binom": [(7, 0.25), (7, 0), (7, 1), (1e6, 2**-18)],
    "nbinom": [(2.5, 0.25), (3, 1)],
    "betabinom": [(7, 0.5, 2)],
}
FUNCTIONS = ["logpdf", "pdf", "logpmf", "pmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"]
CASES = [(name, f) for name in PARAMETERS for f in FUNCTIONS if hasattr(getattr(stats, name), f)]


@pytest.mark.parametrize(("name", "function"), CASES)
def test_against_scipy(name, function):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    x = COUNTS if hasattr(ours, "pmf") else POINTS
    if function in ("ppf", "isf"):  # For a count, SciPy puts the quantile of 0 below the support.
        x = PROBABILITIES[PROBABILITIES != 0] if hasattr(ours, "pmf") else PROBABILITIES
    for parameters in PARAMETERS[name]:
        with np.errstate(all="ignore"):
            expected = getattr(theirs, function)(x.astype(np.float64), *parameters).astype(np.float32)
        got = getattr(ours, function)(x, *parameters)
        atol = 1e-37 if function in ("pdf", "pmf", "cdf", "sf") else 2e-6
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=atol, err_msg=f"parameters {parameters}")


MISUSES = [
    (ValueError, "alpha", lambda: stats.dirichlet.logpdf(np.ones(5), np.ones(3))),
    (ValueError, "integers", lambda: stats.multinomial.logpmf(np.ones(2), 2, np.ones(2) / 2)),
    (ValueError, "cov", lambda: stats.multivariate_normal.logpdf(np.ones(2), np.ones(2), np.eye(3))),
    (NotImplementedError, "allow_singular", lambda: stats.multivariate_normal.logpdf(1, 1, 1, True)),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
