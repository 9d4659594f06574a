"""Series, continued fractions and the Gaussian limit that the incomplete gamma and beta functions share.

Each loop runs until its slowest element has converged. One factor of each term vanishes at a whole
parameter, where the expansion ends early and its derivative does not. So the loops follow a bound on
the terms, in which that factor counts as at least 1.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.ir import dtypes
from tinyfn.lax.control_flow import while_loop
from tinyfn.lax.creation import full_like
from tinyfn.lax.elementwise import log, sqrt
from tinyfn.lax.error_functions import erfc
from tinyfn.lax.reductions import reduce_or
from tinyfn.lax.saddle_point import log1p_curvature, where

_State = tuple[Array, ...]  # The step number, the bound on the last term, the result so far, and the rest.


def _converged(step: Callable[..., _State], *start: Array) -> Array:
    tolerance = float(np.finfo(start[0].dtype).eps) / 8

    def unfinished(state: _State) -> Array:
        bound = state[1]
        return reduce_or((bound > tolerance) & (bound < np.inf), range(bound.ndim))

    first = full_like(start[0], 1, shape=()), full_like(start[0], 1), *start
    return while_loop(unfinished, lambda state: step(*state), first)[2]


def _at_least_one(x: Array) -> Array:
    return where(abs(x) < 1, 1, abs(x))


def power_series(a: Array, ratio: Callable[[Array], tuple[Array, Array]]) -> Array:
    """The sum of `c(n) / (a + n)` over n >= 1, to an absolute error of about epsilon.

    c(0) is 1, and `c(n) / c(n - 1)` is the product of `ratio(n)`, whose first factor may vanish.
    """

    def step(n: Array, bound: Array, total: Array, c: Array) -> _State:
        vanishing, rest = ratio(n)
        c = c * (vanishing * rest)
        return n + 1, bound * (_at_least_one(vanishing) * abs(rest)), total + c / (a + n), c

    return _converged(step, full_like(a, 0), full_like(a, 1))


def continued_fraction(first: Array, terms: Callable[[Array], tuple[Array, Array, Array]]) -> Array:
    """`first + a(1) / (b(1) + a(2) / (b(2) + ...))`, by Lentz's method.

    `terms(n)` gives two factors of a(n), the first of which may vanish, and then b(n).
    """

    def step(n: Array, bound: Array, value: Array, change: Array, c: Array, d: Array) -> _State:
        vanishing, rest, b = terms(n)
        d = 1 / (b + vanishing * d * rest)
        pull = vanishing / c * rest
        bound = bound * abs(_at_least_one(vanishing) / c * rest * d)
        change, c = -change * (pull * d), b + pull
        # `change` is c * d - 1 without its rounding error, so a value that has converged stays as it is.
        return n + 1, bound, where(abs(change) < 0.25, value + value * change, value * (c * d)), change, c, d

    return _converged(step, first, full_like(first, -1), first, full_like(first, 0))


def is_nearly_gaussian(size: Array, excess: Array) -> Array:
    """Whether `log_gaussian_tail` is exact to rounding. Just there, a fraction needs very many terms."""
    is_large = size > (2e3 if size._aval.dtype is dtypes.float32 else 1e9)
    return is_large & (abs(excess) < 3 * sqrt(size))


def log_gaussian_tail(size: Array, share: Array, excess: Array, upper: Array) -> Array:
    """The logarithm of a tail of Beta(a, b) near its mean, by Barndorff-Nielsen's corrected likelihood root.

    `size` is `a * b / (a + b)`, `share` is `a / (a + b)`, and `excess` is `(a + b) * x - a`. Gamma(a) is the
    limit in which `share` is 0. The error falls as `size**-1.5`.
    """
    rest, w = 1 - share, excess / size
    curvature = rest * apply(log1p_curvature, rest * w) + share * apply(log1p_curvature, -share * w)
    skew = rest - share
    correction = skew / 3 + (2 / 9 * skew * skew - (rest**3 + share**3) / 4) * w
    root = (excess * sqrt(2 * curvature) + correction) / sqrt(size)
    return log(0.5 * erfc(where(upper, root, -root) * 0.5**0.5))
