"""The incomplete gamma and beta functions, as sums that a loop extends until they stop changing.

Continued fractions (DLMF 8.9.2 and 8.17.22) become sums by Steed's method.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax import formulas
from tinyfn.lax.control_flow import while_loop
from tinyfn.lax.creation import full_like
from tinyfn.lax.elementwise import exp, log, log1p
from tinyfn.lax.gamma import digamma, lgamma, lgamma_formula, stirling_remainder
from tinyfn.lax.movement import broadcast_shapes
from tinyfn.lax.operands import FLOAT, matched
from tinyfn.lax.reductions import reduce_or
from tinyfn.lax.smooth import with_slopes
from tinyfn.transforms import jit, jvp

_MOST_TERMS = 100_000  # A sum needs about 10 * sqrt(a) terms at worst.
_State = tuple[Array, Array, Array]  # The sum, its last term, and the last quotient of a continued fraction.
_Parameters = tuple[Array, ...]


def _where(condition: Array, a: Array | float, b: Array | float) -> Array:
    return apply(build.elementwise, Op.WHERE, condition, *matched("where", FLOAT, a, b))


def _on_wide_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, compiled, on operands of one shape and at least 32 bits."""

    @functools.wraps(function)
    def call(*xs: Array) -> Array:
        _, dtype, weak = xs[0]._aval
        shape, wide = (
            broadcast_shapes(*(x.shape for x in xs)),
            dtypes.float32 if dtype.is_narrow_float else dtype,
        )
        return convert(function(*(apply(build.broadcast, convert(x, wide), shape) for x in xs)), dtype, weak)

    return jit(call)


def _limit(
    start: Callable[..., _State],
    step: Callable[..., _State],
    parameters: _Parameters,
    direction: _Parameters | None,
) -> list[Array]:
    """The sum that `step(n, state, *parameters)` extends; then its derivative along `direction`, if given.

    The derivative has its own test: at a whole parameter a fraction ends early, and its derivative does not.
    """
    epsilon = float(np.finfo(parameters[0].dtype).eps) / 2

    def unfinished(carry: tuple[Array, list[_State]]) -> Array:
        n, states = carry
        total = states[0][0]
        moving = functools.reduce(operator.or_, (abs(term) > epsilon * abs(total) for _, term, _ in states))
        return reduce_or(moving, range(moving.ndim)) & (n < _MOST_TERMS)

    def advance(carry: tuple[Array, list[_State]]) -> tuple[Array, list[_State]]:
        n, states = carry
        if direction is None:
            return n + 1, [step(n, states[0], *parameters)]
        return n + 1, list(jvp(functools.partial(step, n), (states[0], *parameters), (states[1], *direction)))

    first = [start(*parameters)] if direction is None else list(jvp(start, parameters, direction))
    _, states = while_loop(unfinished, advance, (full_like(parameters[0], 1, shape=()), first))
    return [total for total, _, _ in states]


# Gamma


def _log_gamma_weight(a: UOp, x: UOp) -> UOp:
    """`log(x**a * exp(-x) / gamma(a))`. For large `a`, Stirling's formula cancels the large terms exactly."""
    excess = (x - a) / a
    log_ratio = build.where(abs(excess) < 0.5, formulas.log1p(excess), formulas.log(x / a))
    large = a * (log_ratio - excess) + 0.5 * formulas.log(a / (2 * math.pi)) - stirling_remainder(a)
    return build.where(a < 8, a * formulas.log(x) - x - lgamma_formula(a), large)


def _gamma_sum(a: Array, x: Array, with_slope: bool) -> tuple[Array, Array, Array]:
    """Where the sum is for the upper tail; where it is valid; and that tail over the weight.

    With `with_slope`, the tail's derivative in `a` takes the place of the tail.
    """
    ordinary = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    a, x = _where(ordinary, a, 1), _where(ordinary, x, 0.5)
    upper = (x > a) & (x > 1)

    def start(a: Array) -> _State:
        first = 1 / _where(upper, x - a + 1, a)
        return first, first, first

    def step(n: Array, state: _State, a: Array) -> _State:
        total, term, quotient = state
        pull = _where(upper, n * (n - a) * quotient, x)
        quotient = 1 / _where(upper, x - a + (2 * n + 1) - pull, a + n)
        term = term * pull * quotient
        return total + term, term, quotient

    total, *slope = _limit(start, step, (a,), (full_like(a, 1),) if with_slope else None)
    return upper, ordinary, slope[0] + total * (log(x) - digamma(a)) if with_slope else total


def _is_undefined(a: Array, x: Array) -> Array:
    return ~((a >= 0) & (x >= 0)) | (a == x) & ((a == 0) | (a == math.inf))


def _gamma_tail(a: Array, x: Array, wants_upper: bool) -> Array:
    upper, ordinary, total = _gamma_sum(a, x, False)
    tail = total * exp(apply(_log_gamma_weight, a, x))
    at_edges = _where(_is_undefined(a, x), math.nan, convert((x > a) != wants_upper, a._aval.dtype))
    return _where(ordinary, _where(upper == wants_upper, tail, 1 - tail), at_edges)


@_on_wide_floats
def _lower_tail(a: Array, x: Array) -> Array:
    return _gamma_tail(a, x, False)


@_on_wide_floats
def _upper_tail(a: Array, x: Array) -> Array:
    return _gamma_tail(a, x, True)


def _weighted_slope(a: Array, x: Array, weight: Array) -> Array:
    upper, ordinary, slope = _gamma_sum(a, x, True)
    at_edges = _where(_is_undefined(a, x), math.nan, full_like(a, 0))
    return _where(ordinary, _where(upper, -slope, slope) * weight, at_edges)


@_on_wide_floats
def _slope_in_a(a: Array, x: Array) -> Array:
    return _weighted_slope(a, x, exp(apply(_log_gamma_weight, a, x)))


@_on_wide_floats
def _sample_slope(a: Array, x: Array) -> Array:
    return _weighted_slope(a, x, -x)


def _power_log(exponent: Array, logarithm: Array) -> Array:
    """`exponent * logarithm`, where 0 to the power 0 is 1."""
    return exponent * _where((exponent == 0) & (logarithm == -math.inf), 0, logarithm)


@_on_wide_floats
def _gamma_density(a: Array, x: Array) -> Array:
    return _where(x == math.inf, 0, exp(_power_log(a - 1, log(x)) - x - lgamma(a)))


_igamma = with_slopes(
    "igamma", FLOAT, _lower_tail, lambda out, a, x: _slope_in_a(a, x), lambda out, a, x: _gamma_density(a, x)
)
_igammac = with_slopes(
    "igammac",
    FLOAT,
    _upper_tail,
    lambda out, a, x: -_slope_in_a(a, x),
    lambda out, a, x: -_gamma_density(a, x),
)


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function: the chance that a Gamma(a) variable is below `x`."""
    return _igamma(a, x)


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate where it is tiny."""
    return _igammac(a, x)


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` in `a`."""
    return _slope_in_a(*matched("igamma_grad_a", FLOAT, a, x))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample `x` of Gamma(a) moves with `a`, if it is to stay at the same quantile."""
    return _sample_slope(*matched("random_gamma_grad", FLOAT, a, x))


# Beta


def _log_beta(a: Array, b: Array) -> Array:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _log_beta_weight(a: UOp, b: UOp, x: UOp) -> UOp:
    """`log(x**a * (1 - x)**b / beta(a, b))`, as a quotient of gamma weights, which stay accurate."""
    both = a + b
    return (
        _log_gamma_weight(a, both * x) + _log_gamma_weight(b, both * (1 - x)) - _log_gamma_weight(both, both)
    )


def _beta_tail(a: Array, b: Array, x: Array, along: tuple[int, int] | None) -> tuple[Array, Array]:
    """Where the arguments are ordinary, and there `betainc` or its derivative `along` (a, b)."""
    ordinary = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (x < 1)
    a, b, x = _where(ordinary, a, 1), _where(ordinary, b, 1), _where(ordinary, x, 0.5)
    mirrored = x * (a + b + 2) > a + 1  # The fraction converges quickly only below the mean.
    y = _where(mirrored, 1 - x, x)

    def extended(state: _State, pull: Array) -> _State:
        total, term, quotient = state
        pull = pull * quotient
        term = term * pull / (1 - pull)
        return total + term, term, 1 / (1 - pull)

    def odd(n: Any, state: _State, p: Array, q: Array) -> _State:
        return extended(state, (p + n) / (p + 2 * n) * (p + q + n) / (p + 2 * n + 1) * y)

    def start(p: Array, q: Array) -> _State:
        return odd(0, (1 / p, 1 / p, full_like(p, 1)), p, q)

    def step(n: Array, state: _State, p: Array, q: Array) -> _State:
        return odd(n, extended(state, n * (n - q) * y / ((p + 2 * n - 1) * (p + 2 * n))), p, q)

    def oriented(first: Array, second: Array) -> _Parameters:
        return _where(mirrored, second, first), _where(mirrored, first, second)

    weight = exp(apply(_log_beta_weight, a, b, x))
    if along is None:
        tail = weight * _limit(start, step, oriented(a, b), None)[0]
        return ordinary, _where(mirrored, 1 - tail, tail)
    total, slope = _limit(start, step, oriented(a, b), oriented(*(full_like(a, each) for each in along)))
    log_weight_slope = digamma(a + b) + (log(x) - digamma(a) if along[0] else log1p(-x) - digamma(b))
    return ordinary, _where(mirrored, -weight, weight) * (slope + total * log_weight_slope)


@_on_wide_floats
def _beta_value(a: Array, b: Array, x: Array) -> Array:
    ordinary, value = _beta_tail(a, b, x, None)
    all_at_zero, all_at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(all_at_zero & all_at_one)
    at_edges = convert((x == 1) | all_at_zero & (x > 0), a._aval.dtype)
    return _where(ordinary, value, _where(defined, at_edges, math.nan))


@_on_wide_floats
def _beta_slope_in_a(a: Array, b: Array, x: Array) -> Array:
    return _where(*_beta_tail(a, b, x, (1, 0)), 0)


@_on_wide_floats
def _beta_slope_in_b(a: Array, b: Array, x: Array) -> Array:
    return _where(*_beta_tail(a, b, x, (0, 1)), 0)


@_on_wide_floats
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return exp(_power_log(a - 1, log(x)) + _power_log(b - 1, log1p(-x)) - _log_beta(a, b))


_betainc = with_slopes(
    "betainc",
    FLOAT,
    _beta_value,
    lambda out, *xs: _beta_slope_in_a(*xs),
    lambda out, *xs: _beta_slope_in_b(*xs),
    lambda out, *xs: _beta_density(*xs),
)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function: the chance that a Beta(a, b) variable is below `x`."""
    return _betainc(a, b, x)
