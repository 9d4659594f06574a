"""Evaluates the series 1F1 and 2F1 in float64, with an estimate of the error.

The series is summed as it stands if its terms neither cancel much nor fall too slowly. Otherwise it is
summed nearer to 0, where they do not, and its differential equation carries the value on in Taylor steps.
Unlike the usual connection formulas, this has no special cases where parameters differ by an integer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tinyfn.numpy as fnp
from tinyfn import lax, tree
from tinyfn.core.array import Array

EPSILON = 2.0**-52

# These bound the time. A point that needs more gets an infinite error.
_MOST_TERMS = 20_000
_MOST_STEPS = 5_000
_MOST_HALVINGS = 60
# A sum that passes this is divided by it, so that only the final result can overflow.
_LARGE = 2.0**200
# Continuation starts from a sum that has lost at most two digits.
_STARTING_ERROR = 100 * EPSILON
# A step goes a quarter of the way to the nearest singular point, and no further than two e-foldings or radians
# of any solution. So many terms then reach double precision.
_TAYLOR_TERMS = 40


class Numerator(NamedTuple):
    """A parameter whose rising factorial multiplies the terms, and whether a derivative is being taken in it."""

    value: Array
    varies: Array


class Estimate(NamedTuple):
    """The number `value * exp(log_scale)`, and about how large its relative error is."""

    value: Array
    log_scale: Array
    error: Array


def choose(condition: Array, a: Any, b: Any) -> Any:
    """`where`, on two pytrees."""
    return tree.map(lambda x, y: fnp.where(condition, x, y), a, b)


def _relative(error: Array, size: Array, slope: Array) -> Array:
    """Beside a zero of the function, the error counts against its slope in the logarithm of the argument."""
    ratio = fnp.where(error == 0, 0, error / (size + fnp.abs(slope) / 1000))
    return lax.stop_gradient(fnp.where(fnp.isnan(ratio) | fnp.isinf(size), math.inf, ratio))


class _Sums(NamedTuple):
    """A series so far. `slope` is z times its derivative.

    A numerator that reaches 0 ends the series, but not that of the derivative in it. So convergence and
    cancellation are judged on a shadow series, in which a varying factor that is near 0 counts as 1.
    """

    term: Array
    total: Array
    slope: Array
    shadow_term: Array
    shadow_total: Array
    magnitude: Array


def _series(tops: Sequence[Numerator], c: Array, z: Array, w: Array, wanted: Array) -> tuple[Estimate, Array]:
    """The sum at the `wanted` points, and z w times its derivative, on the same scale."""

    def add_term(state: tuple[Array, _Sums, Array, Array]) -> tuple[Array, _Sums, Array, Array]:
        k, old, rescalings, active = state
        ratio = shadow_ratio = z / ((c + k) * (k + 1))
        for top, varies in tops:
            ratio = ratio * (top + k)
            shadow_ratio = shadow_ratio * fnp.where(varies & (fnp.abs(top + k) < 1), 1, top + k)
        term, shadow = old.term * ratio, lax.stop_gradient(old.shadow_term * shadow_ratio)
        new = _Sums(
            term,
            old.total + term,
            old.slope + (k + 1) * term,
            shadow,
            old.shadow_total + shadow,
            old.magnitude + fnp.abs(shadow),
        )
        # Once c + k is positive, no later ratio of terms exceeds `limit`, so a geometric series bounds the rest.
        limit = fnp.abs(z) * fnp.maximum(1, (fnp.abs(tops[0].value + k + 1) + tops[0].varies) / (k + 2))
        if len(tops) == 1:
            limit = limit / (c + k + 1)
        else:
            limit = limit * fnp.maximum(1, (fnp.abs(tops[1].value + k + 1) + tops[1].varies) / (c + k + 1))
        converged = (c + k > 0) & (fnp.abs(shadow) * limit < EPSILON / 8 * (1 - limit) * new.magnitude)
        is_large = active & (new.magnitude > _LARGE)
        new = _Sums(*(x * fnp.where(is_large, 1 / _LARGE, 1) for x in new))
        goes_on = ~converged & fnp.isfinite(new.magnitude) & ~ends(k + 1)
        return k + 1, choose(active, new, old), rescalings + is_large, active & goes_on

    def ends(k: Array) -> Array:
        return fnp.any(fnp.stack([z == 0, *((top + k == 0) & ~varies for top, varies in tops)]), axis=0)

    one, zero, first = fnp.ones_like(z), fnp.zeros_like(z), fnp.zeros((), z.dtype)
    _, sums, rescalings, unfinished = lax.while_loop(
        lambda state: (state[0] < _MOST_TERMS) & fnp.any(state[-1]),
        add_term,
        (first, _Sums(one, one, zero, one, one, one), zero, wanted & ~ends(first)),
    )
    size = fnp.maximum(fnp.abs(sums.total), fnp.abs(sums.shadow_total))
    error = _relative(EPSILON * sums.magnitude, size, sums.slope * fnp.minimum(fnp.abs(w), 1))
    error = fnp.where(wanted & ~unfinished, error, math.inf)
    return Estimate(sums.total, rescalings * math.log(_LARGE), error), sums.slope * w


class _Point(NamedTuple):
    """The solution y at z, with v = z w y'. `yy`, `yv` and `vv` are the covariance of their rounding errors.

    For 2F1, w is 1 - z, which is kept apart because z may round to 1. For 1F1 it is 1.
    """

    z: Array
    w: Array
    y: Array
    v: Array
    log_scale: Array
    yy: Array
    yv: Array
    vv: Array


def _starting_point(tops: Sequence[Numerator], c: Array, z: Array, wanted: Array) -> _Point:
    """Halves z until the series is accurate there."""

    def halve(state: tuple[Array, _Point, Array]) -> tuple[Array, _Point, Array]:
        count, old, active = state
        z = old.z / 2
        w = 1 - z if len(tops) == 2 else old.w
        (y, log_scale, error), v = _series(tops, c, z, w, active)
        variance = lax.stop_gradient(fnp.square(error * (fnp.abs(y) + fnp.abs(v))))
        new = _Point(z, w, y, v, log_scale, variance, old.yv, variance)
        return count + 1, choose(active, new, old), active & (error > _STARTING_ERROR)

    one, zero = fnp.ones_like(z), fnp.zeros_like(z)
    start = (fnp.zeros((), int), _Point(z, one, one, zero, zero, zero, zero, zero), wanted)
    return lax.while_loop(lambda state: (state[0] < _MOST_HALVINGS) & fnp.any(state[-1]), halve, start)[1]


def _taylor_step(tops: Sequence[Numerator], c: Array, at: _Point, remaining: Array) -> tuple[_Point, Array]:
    """One step along p y'' + q y' + r y = 0 (DLMF 13.2.1 and 15.10.1), and whether it covers all that remains."""
    # p0, p1 and p2 are the coefficients of p in powers of the distance from z, and likewise for q.
    z, w, is_gauss = at.z, at.w, len(tops) == 2
    p0, p1, p2 = (z * w, w - z, -1) if is_gauss else (z, w, 0)
    q1 = -(tops[0].value + tops[1].value + 1) if is_gauss else -w
    q0, r = c + q1 * z, -math.prod(top.value for top in tops)
    rate = fnp.abs(q0 / p0) + fnp.sqrt((fnp.abs(r) + fnp.abs(q1)) / p0)
    reach = fnp.minimum(z, w) if is_gauss else z
    h = lax.stop_gradient(fnp.minimum(remaining, fnp.minimum(reach / 4, 2 / rate)))
    g = h / p0

    def add_term(i: Array, state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        (before, last, total, slope), k = state, i.astype(z.dtype)
        term = (p1 * k + q0) * (k + 1) * last + ((p2 * (k - 1) + q1) * k + r) * h * before
        term = term * (-g / ((k + 1) * (k + 2)))
        return last, term, total + term, slope + (k + 2) * term

    # The solutions that start at (y, v) = (1, 0) and (0, 1) give the matrix of the step.
    one, zero = fnp.ones_like(z), fnp.zeros_like(z)
    constant, linear = fnp.stack([one, zero]), fnp.stack([zero, g])
    *_, totals, slopes = lax.fori_loop(
        0, _TAYLOR_TERMS, add_term, (constant, linear, constant + linear, linear)
    )
    z, w = (fnp.where(w < 0.5, 1 - (w - h), z + h), w - h) if is_gauss else (z + h, w)
    (y_y, y_v), (v_y, v_v) = totals, slopes * (z * w / h)
    y, v = y_y * at.y + y_v * at.v, v_y * at.y + v_v * at.v

    # Earlier errors pass through the same matrix, so they grow if another solution outgrows this one.
    y_noise = 4 * EPSILON * (fnp.abs(y_y * at.y) + fnp.abs(y_v * at.v))
    v_noise = 4 * EPSILON * (fnp.abs(v_y * at.y) + fnp.abs(v_v * at.v) + fnp.abs(at.y))
    yy = y_y * y_y * at.yy + 2 * y_y * y_v * at.yv + y_v * y_v * at.vv + y_noise * y_noise
    yv = y_y * v_y * at.yy + (y_y * v_v + y_v * v_y) * at.yv + y_v * v_v * at.vv
    vv = v_y * v_y * at.yy + 2 * v_y * v_v * at.yv + v_v * v_v * at.vv + v_noise * v_noise
    size = lax.stop_gradient(fnp.abs(y) + fnp.abs(v))
    covariance = (lax.stop_gradient(x / size / size) for x in (yy, yv, vv))
    return _Point(z, w, y / size, v / size, at.log_scale + fnp.log(size), *covariance), h >= remaining


def _continued(tops: Sequence[Numerator], c: Array, z: Array, w: Array, wanted: Array) -> Estimate:
    def advance(state: tuple[Array, _Point, Array]) -> tuple[Array, _Point, Array]:
        count, old, active = state
        new, arrived = _taylor_step(tops, c, old, fnp.where(w < 0.5, old.w - w, z - old.z))
        # Rounding can put a full step on the goal or past it. An error as large as the solution is hopeless.
        is_short = fnp.where(w < 0.5, new.w > w, new.z < z) & ~arrived
        return count + 1, choose(active, new, old), active & is_short & (new.yy < 1)

    start = (fnp.zeros((), int), _starting_point(tops, c, z, wanted), wanted)
    _, end, unfinished = lax.while_loop(
        lambda state: (state[0] < _MOST_STEPS) & fnp.any(state[-1]), advance, start
    )
    error = _relative(fnp.sqrt(end.yy), fnp.abs(end.y), end.v)
    return Estimate(end.y, end.log_scale, fnp.where(wanted & ~unfinished, error, math.inf))


def evaluate(
    tops: Sequence[Numerator], c: Array, z: Array, w: Array, wanted: Array, is_slow: Array, goal: float
) -> Estimate:
    """The series with one or two numerators and the denominator `c`, at the `wanted` points.

    `w` is 1 - z for two numerators, and 1 for one. Continuation is tried where the sum `is_slow`, or where its
    error is above `goal`.
    """
    summed, _ = _series(tops, c, z, w, wanted & ~is_slow)
    continued = _continued(tops, c, z, w, wanted & (summed.error > goal) & (z > 0) & (w > 0))
    return choose(continued.error < summed.error, continued, summed)
