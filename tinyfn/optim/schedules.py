"""Schedules: functions from the number of steps taken to a value, such as a learning rate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike

Real = Array | float  # A number, which may be traced.
Schedule = Callable[[Any], Real]
"""A function from the number of steps taken so far, which starts at 0 and may be traced, to a number."""


def _since(count: ArrayLike, start: int) -> Array:
    """`count - start`, which would wrap in an unsigned or a small dtype."""
    count = fnp.asarray(count)
    return (count if fnp.issubdtype(count.dtype, fnp.inexact) else count.astype(int)) - start


def constant_schedule(value: Real) -> Schedule:
    """The schedule that is `value` at every step."""
    return lambda count: value


def linear_schedule(
    init_value: Real, end_value: Real, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A schedule that goes in a straight line from `init_value` to `end_value`, and then stays there.

    It holds `init_value` until step `transition_begin`, and arrives `transition_steps` later. If `transition_steps`
    is not positive, it holds `init_value` for ever.

    Examples:
        >>> from tinyfn import optim
        >>> optim.linear_schedule(1.0, 0.0, transition_steps=4)(fnp.arange(6)).tolist()
        [1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: ArrayLike) -> Real:
        done = fnp.clip(_since(count, transition_begin) / transition_steps, 0, 1)
        return init_value * (1 - done) + end_value * done

    return schedule


def cosine_decay_schedule(
    init_value: Real, decay_steps: int, alpha: float = 0.0, exponent: float = 1.0
) -> Schedule:
    """A schedule that falls from `init_value` to `alpha * init_value` along half a cosine wave.

    It arrives after `decay_steps`, and stays there. The wave, which goes from 1 to 0, is raised to `exponent`, so a
    larger exponent falls earlier.

    Examples:
        >>> from tinyfn import optim
        >>> print(optim.cosine_decay_schedule(1.0, decay_steps=4)(fnp.arange(5)).round(2))
        [1.   0.85 0.5  0.15 0.  ]
    """
    if decay_steps <= 0:
        raise ValueError(f"cosine_decay_schedule: decay_steps must be positive, got {decay_steps}.")

    def schedule(count: ArrayLike) -> Real:
        # This is (1 + cos) / 2 in terms of the steps that are left, so that it does not cancel at the end.
        wave = fnp.sin(math.pi / 2 * fnp.maximum(-_since(count, decay_steps), 0) / decay_steps) ** 2
        return init_value * ((1 - alpha) * wave**exponent + alpha)

    return schedule


def exponential_decay(
    init_value: Real,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """A schedule that starts at `init_value`, and is multiplied by `decay_rate` in every `transition_steps`.

    The decay starts at step `transition_begin`. It is smooth, or with `staircase` comes all at once at the end of
    each period. It stops at `end_value`, if that is given. If `transition_steps` is not positive or `decay_rate` is
    0, the schedule is constant.
    """
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: ArrayLike) -> Real:
        periods = fnp.maximum(_since(count, transition_begin), 0) / transition_steps
        periods = fnp.floor(periods) if staircase else periods
        # Rounded to float32, a rate close to 1 would lose the digits that a high power depends on.
        is_slow = isinstance(decay_rate, float) and abs(decay_rate - 1) < 0.01
        value = init_value * (
            fnp.exp(periods * math.log(decay_rate)) if is_slow else fnp.power(decay_rate, periods)
        )
        return (
            value if end_value is None else (fnp.maximum if decay_rate < 1 else fnp.minimum)(value, end_value)
        )

    return schedule


def piecewise_constant_schedule(
    init_value: Real, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """A schedule that starts at `init_value`, and is multiplied by a factor at certain steps.

    `boundaries_and_scales` maps a step to its factor, which applies from that step on. The factors accumulate: with
    `{100: 0.1, 200: 0.1}`, step 200 has a hundredth of `init_value`.
    """

    def schedule(count: ArrayLike) -> Real:
        value = fnp.asarray(init_value)
        for boundary, factor in sorted((boundaries_and_scales or {}).items()):
            value = fnp.where(_since(count, boundary) < 0, value, value * factor)
        return value

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """A schedule that follows each of `schedules` in turn.

    `boundaries` holds the steps at which the second and later ones take over, in rising order. Each schedule counts
    its steps from 0 at its own boundary.
    """
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"join_schedules: {len(schedules)} schedules need one boundary fewer, got {boundaries}."
        )

    def schedule(count: ArrayLike) -> Real:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:]):
            steps = _since(count, boundary)
            value = fnp.where(steps < 0, value, later(steps))
        return value

    return schedule


def warmup_cosine_decay_schedule(
    init_value: Real,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
    exponent: float = 1.0,
) -> Schedule:
    """A schedule with a straight rise from `init_value` to `peak_value`, and then a cosine down to `end_value`.

    The peak is at step `warmup_steps` and the end at step `decay_steps`, so `decay_steps` includes the warm-up.
    `exponent` is as for `cosine_decay_schedule`.

    Examples:
        >>> from tinyfn import optim
        >>> schedule = optim.warmup_cosine_decay_schedule(0.0, 1.0, warmup_steps=2, decay_steps=6)
        >>> print(schedule(fnp.arange(7)).round(2))
        [0.   0.5  1.   0.85 0.5  0.15 0.  ]
    """
    alpha = end_value / peak_value if peak_value else 0.0
    decay = cosine_decay_schedule(peak_value, decay_steps - warmup_steps, alpha, exponent)
    return join_schedules([linear_schedule(init_value, peak_value, warmup_steps), decay], [warmup_steps])
