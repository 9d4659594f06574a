"""tinyfn.scipy.stats, at points inside and outside each distribution's support."""

import numpy as np
from library.rows import each, f32, floats, i32, positive, row

X = f32(-3, 0.2, 0.7, 1.3, 2.9, 6)
Q = f32(0.01, 0.3, 0.5, 0.9)
K = i32(-1, 0, 1, 3, 7, 12)
LOC, SCALE = np.array(0.5, np.float32), np.array(1.5, np.float32)
COV = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], np.float32)
ALL = "logpdf pdf cdf logcdf sf logsf"


def stats(distribution, functions, *args):
    return each(f"scipy.stats.{distribution}.{functions}", *args).but(tol=5e-5)


ROWS = [
    *(stats(name, ALL, X, LOC, SCALE) for name in ("norm", "cauchy", "expon", "gumbel_l", "gumbel_r")),
    *(stats(name, "logpdf pdf cdf", X, LOC, SCALE) for name in ("laplace", "uniform")),
    stats("logistic", "logpdf pdf cdf sf", X, LOC, SCALE),
    *(stats(name, "ppf isf", Q, LOC, SCALE) for name in ("norm", "cauchy", "logistic")),
    *(stats(name, "ppf", Q, LOC, SCALE) for name in ("expon", "uniform", "gumbel_l", "gumbel_r")),
    stats("norm", "logpdf", i32(1, 2)),
    stats("norm", "logpdf", 0.5),
    stats("beta", "logpdf pdf", X, positive(2, 1), positive(2, 1, seed=1), LOC, SCALE),
    stats("beta", "cdf logcdf sf logsf", X, 2.5, 0.8, LOC, SCALE),
    *(stats(name, ALL, X, positive(2, 1), LOC, SCALE) for name in ("gamma", "chi2", "pareto")),
    stats("pareto", "ppf", Q, positive(2, 1), LOC, SCALE),
    stats("t", "logpdf pdf", X, positive(2, 1), LOC, SCALE),
    stats("truncnorm", ALL, X, f32(-1, 0.3)[:, None], f32(2, 3)[:, None], LOC, SCALE),
    stats("truncnorm", "logpdf", X, 0.0, np.inf),
    stats("gennorm", "logpdf pdf cdf", X, positive(2, 1)),
    stats("vonmises", "logpdf pdf", X, positive(2, 1)),
    stats("wrapcauchy", "logpdf pdf", X, Q[:, None]),
    *(stats(name, "logpmf pmf", K, Q[:, None]) for name in ("bernoulli", "geom")),
    stats("bernoulli", "cdf", K, Q[:, None]),
    stats("bernoulli", "ppf", Q, Q[:, None] / 2),
    *(stats(name, "logpmf pmf", K, 7, Q[:, None]) for name in ("binom", "nbinom")),
    stats("betabinom", "logpmf pmf", K, 7, positive(2, 1), 1.5),
    stats("poisson", "logpmf pmf cdf", K, positive(2, 1), 1),
    stats("dirichlet", "logpdf pdf", f32(0.25, 0.25, 0.5), positive(3)),
    stats("dirichlet", "logpdf", positive(2, 4) / 9, positive(3)),
    stats("multinomial", "logpmf pmf", i32(1, 0, 4), 5, f32(0.25, 0.25, 0.5)),
    stats("multivariate_normal", "logpdf pdf", floats(4, 3), floats(3), COV),
    stats("multivariate_normal", "logpdf", floats(4, 1, 3), floats(3), np.stack([COV, 2 * COV])),
    row("scipy.stats.multivariate_normal.logpdf", floats(4, 3), floats(3), SCALE),
    row("scipy.stats.multivariate_normal.logpdf", floats(4), LOC, SCALE),
]
