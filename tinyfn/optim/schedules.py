"""Schedules: functions from the number of steps taken to a value, such as a learning rate."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike

Schedule = Callable[[ArrayLike], ArrayLike]


def _since(count: ArrayLike, start: int) -> Array:
    """`count - start`, which would wrap in an unsigned or a small dtype."""
    count = fnp.asarray(count)
    return (count if fnp.issubdtype(count.dtype, fnp.inexact) else count.astype(int)) - start


def constant_schedule(value: ArrayLike) -> Schedule:
    """Always `value`."""
    return lambda count: value


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line from `init_value` to `end_value`, which starts after `transition_begin` steps."""
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: ArrayLike) -> ArrayLike:
        done = fnp.clip(_since(count, transition_begin) / transition_steps, 0, 1)
        return init_value * (1 - done) + end_value * done

    return schedule


def cosine_decay_schedule(
    init_value: float, decay_steps: int, alpha: float = 0.0, exponent: float = 1.0
) -> Schedule:
    """Half a cosine wave, to the power `exponent`, from `init_value` down to `alpha` times that."""
    if decay_steps <= 0:
        raise ValueError(f"cosine_decay_schedule: decay_steps must be positive, got {decay_steps}.")

    def schedule(count: ArrayLike) -> ArrayLike:
        # This is (1 + cos) / 2 in terms of the steps that are left, so that it does not cancel at the end.
        wave = fnp.sin(math.pi / 2 * fnp.maximum(-_since(count, decay_steps), 0) / decay_steps) ** 2
        return init_value * ((1 - alpha) * wave**exponent + alpha)

    return schedule


def exponential_decay(
    init_value: float,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: float | None = None,
) -> Schedule:
    """Multiplies by `decay_rate` every `transition_steps`, smoothly or in stairs, until `end_value`."""
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: ArrayLike) -> ArrayLike:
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
    init_value: float, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    """Starts at `init_value`. At each step that is a key, it is multiplied by that key's scale."""

    def schedule(count: ArrayLike) -> ArrayLike:
        value = fnp.asarray(init_value)
        for boundary, factor in sorted((boundaries_and_scales or {}).items()):
            value = fnp.where(_since(count, boundary) < 0, value, value * factor)
        return value

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Changes to the next schedule at each boundary. Each counts its steps from where it begins."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"join_schedules: {len(schedules)} schedules need one boundary fewer, got {boundaries}."
        )

    def schedule(count: ArrayLike) -> ArrayLike:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:]):
            steps = _since(count, boundary)
            value = fnp.where(steps < 0, value, later(steps))
        return value

    return schedule


def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
    exponent: float = 1.0,
) -> Schedule:
    """A straight rise to `peak_value`, then a cosine down to `end_value`. `decay_steps` counts both."""
    alpha = end_value / peak_value if peak_value else 0.0
    decay = cosine_decay_schedule(peak_value, decay_steps - warmup_steps, alpha, exponent)
    return join_schedules([linear_schedule(init_value, peak_value, warmup_steps), decay], [warmup_steps])
