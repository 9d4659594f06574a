"""The hypergeometric functions 1F1 and 2F1 of real arguments.

Identities bring the argument to where `hypergeometric_series` works. Its sums cancel too often for float32,
so every dtype is computed in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.config import enable_x64
from tinyfn.core.convert import ArrayLike
from tinyfn.numerics.arguments import floating, is_double, rounded_once
from tinyfn.numpy.operands import strong
from tinyfn.scipy.special.gammas import gammasgn, is_pole, log_gamma_ratio, minus_one_to
from tinyfn.scipy.special.hypergeometric_series import EPSILON, Estimate, Numerator, choose, evaluate
from tinyfn.scipy.special.partials import Orders, from_partials, partial_derivative

# For float32 and float64 results: the estimated error that is good enough to try no other method, and that above
# which the result is NaN.
_GOALS = (1e-9, 1e-13)
_TOLERANCES = (1e-6, 1e-9)
# Below this argument the power series of 1F1 is short enough, and the asymptotic one is not tried.
_ASYMPTOTIC_FROM = 200
_ASYMPTOTIC_TERMS = 30
# Above this argument, continuation takes fewer operations than the power series of 2F1.
_SLOW_FROM = 0.95


def _exactly(value: Array) -> Estimate:
    return Estimate(value, fnp.zeros_like(value), fnp.zeros_like(value))


def _difference(a: Numerator, b: Numerator) -> Numerator:
    return Numerator(a.value - b.value, a.varies | b.varies)


def _meets_pole(top: Array, bottom: Array) -> Array:
    """Whether the series comes to a division by zero before `top` ends it."""
    return is_pole(bottom) & ~(is_pole(top) & (top >= bottom))


def _asymptotic(a: Array, b: Array, rest: Array, x: Array) -> Estimate:
    """exp(-x) 1F1(a; b; x) for large x, where `rest` is b - a (DLMF 13.7.2)."""

    def add_term(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (term, total, magnitude), k = state, i.astype(x.dtype)
        term = term * ((rest + k) / x * (1 - a + k) / (k + 1))
        return term, total + term, magnitude + fnp.abs(term)

    _, total, magnitude = lax.fori_loop(0, _ASYMPTOTIC_TERMS, add_term, (fnp.ones_like(x),) * 3)
    # The terms must fall fast, and the expansion's other half, which lacks the factor exp(x), must be negligible.
    far = fnp.minimum(x, 1e300)
    falls = far > (fnp.abs(rest) + 6) * (fnp.abs(a) + 6) / 2
    other_half = lax.lgamma(a) + lax.lgamma(fnp.abs(rest) + 1) + (rest - a) * fnp.log(far) - far
    holds = (x > _ASYMPTOTIC_FROM) & falls & (other_half < -50)
    log_scale = log_gamma_ratio(a, rest) - fnp.where((rest == 0) & fnp.isinf(x), 0, rest * fnp.log(x))
    error = fnp.where(holds, EPSILON * magnitude / fnp.abs(total), math.inf)
    return Estimate(gammasgn(a) * gammasgn(b) * total, log_scale, error)


def _confluent(parameters: Sequence[Numerator], x: Array, goal: float) -> Estimate:
    a, b = parameters
    # Kummer's transformation, 1F1(a; b; x) = exp(x) 1F1(b - a; b; -x). A polynomial is better off without it.
    mirrored = (x < 0) & ~(is_pole(a.value) & ~a.varies)
    top, rest = choose(mirrored, (_difference(b, a), a), (a, _difference(b, a)))
    z, is_infinite = fnp.where(mirrored, -x, x), _meets_pole(a.value, b.value)
    far = _asymptotic(top.value, b.value, rest.value, z)
    is_far = far.error <= goal
    wanted = ~is_far & ~is_infinite & fnp.isfinite(a.value + b.value + x)
    near = evaluate([top], b.value, z, fnp.ones_like(z), wanted, fnp.zeros_like(wanted), goal)
    far = far._replace(log_scale=fnp.where(x == math.inf, x, far.log_scale + fnp.where(mirrored, 0, x)))
    near = near._replace(log_scale=near.log_scale + fnp.where(mirrored, x, 0))
    return choose(is_infinite, _exactly(fnp.full_like(x, math.inf)), choose(is_far, far, near))


def _log_rising(z: Array, m: Array) -> tuple[Array, Array]:
    """The sign and the logarithm of gamma(z + m) / gamma(z)."""
    both = is_pole(z) & is_pole(z + m)
    sign = fnp.where(both, minus_one_to(m), fnp.nan_to_num(gammasgn(z) * gammasgn(z + m), nan=1))
    return sign, log_gamma_ratio(fnp.where(both, 1 - z - m, z), m)


def _at_one(a: Numerator, b: Numerator, c: Numerator) -> Estimate:
    """Gauss's sum (DLMF 15.4.20), or the infinity that the function tends to. If any ends the series, `a` does."""
    excess = c.value - a.value - b.value
    (sign, above), (other_sign, below) = _log_rising(c.value - a.value, a.value), _log_rising(excess, a.value)
    is_polynomial = is_pole(a.value) & ~a.varies
    # The formula's derivatives do not hold at the poles of its gamma functions.
    at_pole = is_pole(c.value - a.value) | is_pole(c.value - b.value) | is_pole(excess)
    error = EPSILON * fnp.where(
        below == math.inf, 0, fnp.abs(fnp.nan_to_num(above, neginf=0)) + fnp.abs(below)
    )
    error = fnp.where((a.varies | b.varies | c.varies) & at_pole, math.inf, error)
    infinity = math.inf * gammasgn(a.value) * gammasgn(b.value) * gammasgn(c.value)
    return choose(
        is_polynomial | (excess > 0), Estimate(sign * other_sign, above - below, error), _exactly(infinity)
    )


def _degree(top: Numerator) -> Array:
    """That of the polynomial at which `top` ends the series, or infinity."""
    return fnp.where(is_pole(top.value), -top.value, math.inf)


def _ending_first(a: Numerator, b: Numerator) -> tuple[Numerator, Numerator]:
    swap = fnp.where(_degree(a) == _degree(b), b.value < a.value, _degree(b) < _degree(a))
    return choose(swap, (b, a), (a, b))


def _gauss(parameters: Sequence[Numerator], x: Array, goal: float) -> Estimate:
    (a, b), c = _ending_first(*parameters[:2]), parameters[2]
    is_infinite, at_one, excess = _meets_pole(a.value, c.value), _at_one(a, b, c), c.value - a.value - b.value
    log_distance = fnp.where(x < 1, fnp.log1p(-x), fnp.log(x - 1))

    # Euler's transformation, F(a, b; c; x) = (1 - x)^(c - a - b) F(c - a, c - b; c; x), may give a polynomial.
    others = _ending_first(_difference(c, a), _difference(c, b))
    is_real = (x < 1) | ((excess == fnp.floor(excess)) & ~(a.varies | b.varies | c.varies))
    euler = (_degree(others[0]) < _degree(a)) & ~is_pole(c.value) & is_real
    a, b = choose(euler, others, (a, b))
    sign = fnp.where(euler & (x > 1), minus_one_to(excess), 1)

    # Pfaff's, F(a, b; c; x) = (1 - x)^-a F(a, c - b; c; x / (x - 1)), takes the negative axis into (0, 1).
    # A polynomial whose terms are all positive is better off without it.
    is_polynomial = is_pole(a.value) & ~a.varies
    pfaff = (x < 0) & ~(is_polynomial & (b.value > 0))
    b, z, w = choose(pfaff, (_difference(c, b), x / (x - 1), 1 / (1 - x)), (b, x, 1 - x))

    ends = is_polynomial | (is_pole(b.value) & ~b.varies)
    wanted = ((x < 1) | (ends & (x > 1))) & ~is_infinite & fnp.isfinite(excess + x)
    # Near 1 the terms fall like k^(a + b - c - 1), which is fast enough only if c is much the largest.
    is_slow = (z > _SLOW_FROM) & ~ends & (c.value > 0) & (c.value - a.value - b.value < 30)
    value, log_scale, error = evaluate([a, b], c.value, z, w, wanted, is_slow, goal)
    power = fnp.where(euler, excess, 0) - fnp.where(pfaff, a.value, 0)
    found = choose(x == 1, at_one, Estimate(sign * value, log_scale + power * log_distance, error))
    return choose(is_infinite, _exactly(fnp.full_like(x, math.inf)), found)


_Method = Callable[[Sequence[Numerator], Array, float], Estimate]


def _partial(method: _Method, orders: Orders, *args: Array) -> Array:
    """A partial derivative of the function that `method` evaluates, whose last argument is x."""
    goal, tolerance = _GOALS[is_double(args[0])], _TOLERANCES[is_double(args[0])]
    shift, is_varied = orders[-1], any(orders[:-1])

    def slope_in_x(*arguments: Array) -> Array:
        # Each derivative in x raises all the parameters by 1 (DLMF 13.3.15 and 15.5.1).
        *parameters, x = arguments
        factor = fnp.ones_like(x)
        for k in range(shift):
            factor = factor * math.prod(top + k for top in parameters[:-1]) / (parameters[-1] + k)
        raised = [Numerator(p + shift, fnp.full(x.shape, n > 0)) for p, n in zip(parameters, orders)]
        value, log_scale, error = method(raised, x, goal)
        half = fnp.exp(log_scale / 2)
        result = factor * fnp.where((value == 0) & fnp.isinf(half), 0, value * half * half)
        is_known = (error <= tolerance) & ~fnp.isnan(sum(arguments))
        if is_varied:
            # A product passes NaN on to the derivative, which `where` would not.
            return result * fnp.where(is_known & fnp.isfinite(result), 1, math.nan)
        return fnp.where(factor == 0, 0, fnp.where(is_known, result, math.nan))

    with enable_x64():
        wide = [x.astype("float64") for x in args]
        return partial_derivative(slope_in_x, orders[:-1])(*wide).astype(args[0].dtype)


_hyp1f1 = from_partials(functools.partial(_partial, _confluent))
_hyp2f1 = from_partials(functools.partial(_partial, _gauss))


@rounded_once
def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's function: the sum of (a)_k / (b)_k x^k / k!, where (a)_k is the rising factorial.

    The result is NaN where its estimated relative error is above 1e-6, or 1e-9 for float64. That can happen
    when `a`, `b` or `b - a` is far below 0, or when `x` and a parameter are both in the thousands. Derivatives
    in every argument follow the same rule. It computes in float64, which Metal lacks.
    """
    args = fnp.broadcast_arrays(*floating("hyp1f1", a, b, x))
    return _hyp1f1(*map(strong, args))


@rounded_once
def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's function: the sum of (a)_k (b)_k / (c)_k x^k / k!, continued to every finite x <= 1.

    For x > 1 it is NaN, unless it is a polynomial times a whole power of 1 - x. As for `hyp1f1`, it is computed
    in float64, and is NaN where it would be inaccurate. That can happen when a parameter is far below 0, or
    in the thousands. A whole `a` or `b` <= 0 ends the series, even if `c` equals it.
    """
    args = fnp.broadcast_arrays(*floating("hyp2f1", a, b, c, x))
    return _hyp2f1(*map(strong, args))
