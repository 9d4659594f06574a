"""Functions made of a logarithm or an exponential, with their limits filled in."""

from __future__ import annotations

import math

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.scipy.special.arguments import floating, inexact


def expit(x: ArrayLike) -> Array:
    """The sigmoid, 1 / (1 + exp(-x))."""
    return lax.logistic(*inexact("expit", x))


def logit(x: ArrayLike) -> Array:
    """log(x / (1 - x)), the inverse of `expit`."""
    (x,) = floating("logit", x)
    # Around 1/2 the ratio is near 1, and only its distance from 1 keeps all the digits.
    middle = x > 0.25
    return fnp.where(middle, fnp.log1p((2 * fnp.where(middle, x, 0.5) - 1) / (1 - x)), fnp.log(x / (1 - x)))


def _unless_zero(x: Array, y: Array, edge: float) -> Array:
    """`y`, but `edge + 1` where `x` is 0 and `y` is not inside (edge, inf), so no NaN arises there."""
    real = fnp.real(y)
    return fnp.where((x == 0) & ~((real > edge) & (real < math.inf)), edge + 1, y)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(y), and 0 wherever `x` is 0."""
    x, y = inexact("xlogy", x, y)
    return x * fnp.log(_unless_zero(x, y, 0))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(1 + y), and 0 wherever `x` is 0."""
    x, y = inexact("xlog1py", x, y)
    return x * fnp.log1p(_unless_zero(x, y, -1))


def entr(x: ArrayLike) -> Array:
    """-x log(x), one term of an entropy. It is -inf for negative `x`."""
    (x,) = floating("entr", x)
    return fnp.where(x < 0, -math.inf, -xlogy(x, x))


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """p log(p / q), one term of a relative entropy. It is 0 at p = 0, and inf outside its domain."""
    p, q = floating("rel_entr", p, q)
    outside = (p <= 0) | (q <= 0)
    x, y = fnp.where(outside, 1, p), fnp.where(outside, 1, q)
    return fnp.where(outside & ~((p == 0) & (q >= 0)), math.inf, x * (fnp.log(x) - fnp.log(y)))


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """rel_entr(p, q) - p + q, which is never negative."""
    p, q = floating("kl_div", p, q)
    return rel_entr(p, q) - p + q


def _power_transform(log_x: Array, power: Array) -> Array:
    zero = power == 0
    # The second term of the series is 0 here, but gives the derivative in `power`.
    limit = log_x + power * fnp.square(fnp.where(fnp.isfinite(log_x), log_x, 0)) / 2
    return fnp.where(zero, limit, fnp.expm1(power * log_x) / fnp.where(zero, 1, power))


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """(x^lmbda - 1) / lmbda, and its limit log(x) where `lmbda` is 0."""
    x, lmbda = floating("boxcox", x, lmbda)
    return _power_transform(fnp.log(x), lmbda)


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """boxcox(1 + x, lmbda), accurate for small `x`."""
    x, lmbda = floating("boxcox1p", x, lmbda)
    return _power_transform(fnp.log1p(x), lmbda)
