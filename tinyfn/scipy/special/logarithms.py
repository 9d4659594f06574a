"""Functions made of a logarithm or an exponential, with their limits filled in."""

from __future__ import annotations

import math
from collections.abc import Callable

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.operands import FLOAT, INEXACT
from tinyfn.lax.saddle_point import deviance, log_ratio
from tinyfn.lax.smooth import with_slopes
from tinyfn.numerics.arguments import floating, inexact, is_double, rounded_once
from tinyfn.numerics.polynomials import polynomial


def expit(x: ArrayLike) -> Array:
    """The sigmoid, `1 / (1 + exp(-x))`, which turns log-odds into a probability.

    Examples:
        >>> from tinyfn.scipy import special
        >>> print(special.expit(fnp.array([-fnp.inf, 0.0, 2.0])).round(3))
        [0.    0.5   0.881]
    """
    return lax.logistic(*inexact("expit", x))


def _logit_value(x: Array) -> Array:
    # Around 1/2 the ratio is near 1, and only its distance from 1 keeps all the digits.
    return fnp.where(x > 0.25, fnp.log1p((2 * x - 1) / (1 - x)), fnp.log(x / (1 - x)))


_logit = with_slopes("logit", FLOAT, _logit_value, lambda out, x: 1 / (x * (1 - x)))


@rounded_once
def logit(x: ArrayLike) -> Array:
    """The log-odds of the probability `x`, `log(x / (1 - x))`: the inverse of `expit`. It is NaN outside [0, 1]."""
    return _logit(*floating("logit", x))


def _times_logarithm(name: str, logarithm: Callable[[Array], Array], offset: int) -> Callable[..., Array]:
    """x log(offset + y), where `logarithm` takes y."""
    return with_slopes(
        name,
        INEXACT,
        lambda x, y: fnp.where((x == 0) & ~fnp.isnan(y), 0, x * logarithm(y)),
        lambda out, x, y: fnp.broadcast_to(logarithm(y), out.shape),
        lambda out, x, y: x / fnp.where((x == 0) & (y == -offset), 1, y + offset),
    )


_xlogy, _xlog1py = _times_logarithm("xlogy", fnp.log, 0), _times_logarithm("xlog1py", fnp.log1p, 1)
_entr = with_slopes("entr", FLOAT, lambda x: -_xlogy(x, x), lambda out, x: -1 - fnp.log(x))


@rounded_once
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, and 0 wherever `x` is 0 and `y` is not NaN.

    Use it in an entropy or a likelihood, where the plain product would give NaN for a probability of 0.

    Examples:
        >>> from tinyfn.scipy import special
        >>> print(special.xlogy(fnp.array([0.0, 2.0]), fnp.array([0.0, 10.0])).round(2))
        [0.   4.61]
    """
    return _xlogy(*inexact("xlogy", x, y))


@rounded_once
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(1 + y), and 0 wherever `x` is 0 and `y` is not NaN."""
    return _xlog1py(*inexact("xlog1py", x, y))


@rounded_once
def entr(x: ArrayLike) -> Array:
    """-x log(x), one term of an entropy. It is -inf for negative `x`."""
    (x,) = floating("entr", x)
    return fnp.where(x < 0, -math.inf, _entr(fnp.where(x < 0, 1, x)))


def _divergence(p: Array, q: Array, term: Callable[[Array, Array], Array], at_zero: Array | int) -> Array:
    """`term(p, q)` where both are positive, `at_zero` where p is 0, and inf outside that domain."""
    outside = ((p <= 0) | (q <= 0)) & ~(fnp.isnan(p) | fnp.isnan(q))
    inside = term(fnp.where(outside, 1, p), fnp.where(outside, 1, q))
    return fnp.where(outside, fnp.where((p == 0) & (q >= 0), at_zero, math.inf), inside)


@rounded_once
def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """p log(p / q), one term of a relative entropy. It is 0 at p = 0, and inf outside its domain."""
    p, q = floating("rel_entr", p, q)
    return _divergence(p, q, lambda p, q: p * log_ratio(p, q, p - q), 0)


@rounded_once
def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`rel_entr(p, q) - p + q`, one term of a Kullback-Leibler divergence that is never negative.

    The two extra terms cancel in the sum over two distributions.
    """
    p, q = floating("kl_div", p, q)
    return _divergence(p, q, lambda p, q: deviance(p, q, q - p), q - p)


def _power_transform(log_x: Array, power: Array) -> Array:
    """expm1(power * log_x) / power. Near 0 it is a series, since the quotient's derivative would cancel."""
    infinite = fnp.isinf(log_x)  # There the exponent is constant, or its derivative would be 0 * inf.
    limit = lax.stop_gradient(fnp.where(power == 0, 0, power * log_x))
    exponent = fnp.where(infinite, limit, power * fnp.where(infinite, 0, log_x))
    small = fnp.abs(exponent) < 0.25
    coefficients = [1 / math.factorial(n) for n in range(1, 14 if is_double(log_x) else 9)]
    series = fnp.where(small, log_x, 0) * polynomial(fnp.where(small, exponent, 0), coefficients)
    return fnp.where(small, series, fnp.expm1(exponent) / fnp.where(small, 1, power))


@rounded_once
def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform, `(x**lmbda - 1) / lmbda`, and its limit `log(x)` where `lmbda` is 0."""
    x, lmbda = floating("boxcox", x, lmbda)
    return _power_transform(fnp.log(x), lmbda)


@rounded_once
def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """boxcox(1 + x, lmbda), accurate for small `x`."""
    x, lmbda = floating("boxcox1p", x, lmbda)
    return _power_transform(fnp.log1p(x), lmbda)
