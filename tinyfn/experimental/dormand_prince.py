"""Adaptive steps of Dormand and Prince's Runge-Kutta pair of orders 5 and 4, on one vector, from time 0 upwards.

The coefficients, the interpolant and the first step's length are those in Hairer, Nørsett and Wanner, "Solving
Ordinary Differential Equations I", sections II.4 to II.6. A solve that cannot go on has NaN for its time and state.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn import lax
from tinyfn import numpy as jnp
from tinyfn.core.array import Array
from tinyfn.tree_util import tree_map

Field = Callable[[Array, Array], Array]  # From a state and a time, to the state's slope.

# For each stage after the first: how far into the step it is, and the weights of the slopes before it.
# The last stage is at the solution of order 5, so its slope is also the first of the next step.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
# The weights of the difference between the two orders, and of the interpolant's quartic term.
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_QUARTIC = (
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
)  # fmt: skip
# The next step aims a little below the tolerance, and differs from the last by a bounded factor.
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


class Limits(NamedTuple):
    rtol: float
    atol: float
    mxstep: float
    hmax: float


class Point(NamedTuple):
    """Where a solve has got to."""

    t: Array
    y: Array
    slope: Array
    h: Array  # The length of the next step to try.
    tries: Array  # How many steps count against `mxstep`, accepted or not.


class Piece(NamedTuple):
    """The solution during one step, as a quartic that has the right values and slopes at both ends."""

    start: Array
    length: Array
    terms: tuple[Array, ...]

    def at(self, t: Array) -> Array:
        a, b, c, d, e = self.terms
        x = ((t - self.start) / self.length).astype(a.dtype)
        return a + x * (b + (1 - x) * (c + x * (d + (1 - x) * e)))


def _combined(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, [w * k for w, k in zip(weights, slopes, strict=True) if w])


def _size(x: Array, y: Array, rtol: float, atol: float) -> Array:
    """The root mean square of `x`, in units of the tolerance at `y`. That is never finer than rounding."""
    x, y = lax.stop_gradient((jnp.abs(x), jnp.abs(y)))
    ratios = jnp.where(x == 0, 0, x / (atol + max(rtol, float(jnp.finfo(y.dtype).eps)) * y))
    return jnp.sqrt(jnp.sum(ratios * ratios) / max(x.size, 1))


def first_point(field: Field, y: Array, end: Array, limits: Limits, h: Array | None = None) -> Point:
    """The point at time 0. Unless `h` is given, the first step's length comes from the slope and how it changes."""
    t = jnp.zeros_like(end)
    slope = field(y, t)
    if h is None:
        size, speed = (_size(x, y, limits.rtol, limits.atol) for x in (y, slope))
        probe = jnp.where((size > 1e-5) & (speed > 1e-5), 0.01 * size / speed, 1e-6)
        probe = lax.stop_gradient(jnp.minimum(probe, end))
        change = field(y + probe.astype(y.dtype) * slope, probe.astype(t.dtype)) - slope
        fastest = jnp.maximum(speed, _size(change, y, limits.rtol, limits.atol) / probe)
        h = jnp.minimum(100 * probe, (0.01 / fastest) ** 0.2)
        h = jnp.where(h > 0, h, 1e-6)
    return Point(t, y, slope, lax.stop_gradient(h).astype(t.dtype), jnp.zeros((), jnp.int32))


def _attempt(field: Field, point: Point, end: Array, limits: Limits) -> tuple[Array, Point, Piece]:
    """Tries one step. Gives whether it is accepted, where it leads, and the solution on the way."""
    info = jnp.finfo(point.t.dtype)
    # A shorter step would not change the time.
    shortest = lax.stop_gradient(jnp.maximum(float(info.eps) * point.t, float(info.tiny / info.eps)))
    t = point.t + jnp.maximum(jnp.minimum(point.h, limits.hmax), shortest)
    t = jnp.where(t < end, t, end)
    length = t - point.t
    h, slopes = length.astype(point.y.dtype), [point.slope]
    for share, weights in _STAGES:
        y = point.y + h * _combined(weights, slopes)
        slopes.append(field(y, t if share == 1 else point.t + share * length))
    error, scale = h * _combined(_ERROR, slopes), jnp.maximum(jnp.abs(point.y), jnp.abs(y))
    is_finite = jnp.isfinite(y).all() & jnp.isfinite(error).all()
    ratio = jnp.where(is_finite, _size(error, scale, limits.rtol, limits.atol), jnp.inf)
    # No step may resolve a jump in the field. The shortest one may cross it, if that keeps half of the digits.
    is_shortest, loose = point.h <= shortest, float(info.eps) ** 0.5
    is_accepted = (ratio <= 1) | (is_shortest & is_finite & (_size(error, scale, loose, loose) <= 1))
    factor = jnp.clip(_SAFETY * ratio**-0.2, _LEAST_FACTOR, _MOST_FACTOR).astype(t.dtype)
    # The time's rounding may have made the step longer than was asked, and a retry must be shorter.
    following = factor * jnp.where(is_accepted, length, jnp.minimum(length, point.h))
    following = lax.stop_gradient(jnp.where(is_shortest & ~is_accepted, jnp.nan, following))
    rise = y - point.y
    bend = h * slopes[0] - rise
    terms = point.y, rise, bend, rise - h * slopes[-1] - bend, h * _combined(_QUARTIC, slopes)
    return is_accepted, Point(t, y, slopes[-1], following, point.tries + 1), Piece(point.t, length, terms)


def constant_piece(point: Point) -> Piece:
    return Piece(point.t, jnp.ones_like(point.t), (point.y, *[jnp.zeros_like(point.y)] * 4))


def step(field: Field, point: Point, end: Array, limits: Limits) -> tuple[Point, Piece]:
    """One step towards `end`, which is shortened until it meets the tolerance."""

    def must_try(state: Any) -> Array:
        is_accepted, last, _ = state
        return ~is_accepted & ~jnp.isnan(last.h) & (last.tries < limits.mxstep)

    def try_again(state: Any) -> Any:
        return _attempt(field, point._replace(h=state[1].h, tries=state[1].tries), end, limits)

    is_accepted, reached, piece = lax.while_loop(must_try, try_again, (False, point, constant_piece(point)))
    t, y, piece = tree_map(lambda x: jnp.where(is_accepted, x, jnp.nan), (reached.t, reached.y, piece))
    return reached._replace(t=t, y=y), piece


def last_state(advance: Callable[[Point], Point], point: Point, end: Array) -> Array:
    """The state at `end`, where `advance` takes one step."""
    point = lax.while_loop(lambda point: point.t < end, advance, point)
    return jnp.where(point.t == end, point.y, jnp.nan)


def states_at(field: Field, y: Array, times: Array, limits: Limits) -> Array:
    """The state at each of `times`, the first of which is 0. It is NaN from the first that is out of order."""
    is_valid = jnp.cumsum(~(jnp.isfinite(times[1:]) & (times[1:] >= times[:-1]))) == 0
    end = jnp.max(times[1:], where=is_valid, initial=0)

    def reach(state: tuple[Point, Piece], target: Array) -> Any:
        point, piece = lax.while_loop(
            lambda state: state[0].t < target,
            lambda state: step(field, state[0], end, limits),
            (state[0]._replace(tries=jnp.zeros((), jnp.int32)), state[1]),
        )
        return (point, piece), piece.at(target)

    point = first_point(field, y, end, limits)
    _, later = lax.scan(reach, (point, constant_piece(point)), jnp.where(is_valid, times[1:], jnp.nan))
    return jnp.concatenate([y[None], later])
