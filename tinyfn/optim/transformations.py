"""The steps that turn gradients into updates, and their composition."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import tinyfn.numpy as fnp
from tinyfn import tree
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.numpy.operands import widened
from tinyfn.optim.schedules import Real, Schedule

Tree = TypeVar("Tree")
OptState = tuple[Any, ...] | Any
"""What an optimiser remembers between steps. Those here keep a tuple, and one of your own may keep any pytree."""


class _Update(Protocol):
    def __call__(self, updates: Tree, state: Any, /, params: Any = None) -> tuple[Tree, OptState]: ...


class GradientTransformation(NamedTuple):
    """An optimiser, or one step of one, as a pair of pure functions.

    `init(params)` makes the first state. `update(gradients, state, params=None)` returns the updates, which are a
    pytree like the gradients, and the next state. Give the updates to `apply_updates`. Only weight decay needs
    `params`.
    """

    init: Callable[[Any], OptState]
    update: _Update


# Saved checkpoints hold these states, so their names and fields are a file format.


class EmptyState(NamedTuple):
    pass


class TraceState(NamedTuple):
    trace: Any


class ScaleByAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any


class ScaleByScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


def _like(x: ArrayLike, model: ArrayLike) -> Array:
    """Keeps a float32 factor from widening 16-bit leaves, whose types a loop's carry must keep."""
    return convert(as_array(x), as_array(model)._aval.dtype)


def _widened(x: ArrayLike) -> Array:
    """In float16 small squares vanish, and in bfloat16 a decay of 0.999 is no decay."""
    return widened(as_array(x))


def _zeros(params: Any, dtype: DTypeLike | None = None) -> Any:
    """The start of a running sum. By default it has at least 32 bits, since one of 16 stalls short of its limit."""
    return tree.map(lambda p: fnp.zeros_like(p, _widened(p).dtype if dtype is None else dtype), params)


def _next(count: Array) -> Array:
    """Stops at the largest integer, where adding would wrap."""
    return fnp.minimum(count, 2**31 - 2) + 1


def _stateless(function: Callable[[Any, Any], Any]) -> GradientTransformation:
    def update(updates: Any, state: EmptyState, params: Any = None) -> tuple[Any, EmptyState]:
        return function(updates, params), state

    return GradientTransformation(lambda params: EmptyState(), update)


def apply_updates(params: Tree, updates: Any) -> Tree:
    """The parameters after one step: `params + updates`, leaf by leaf. Each leaf keeps its dtype.

    Examples:
        >>> from tinyfn import optim
        >>> optim.apply_updates({"w": fnp.ones(2)}, {"w": fnp.array([0.5, -0.5])})
        {'w': Array([1.5, 0.5], dtype=float32)}
    """
    return tree.map(lambda p, update: _like(fnp.add(p, update), p), params, updates)


def chain(*args: GradientTransformation) -> GradientTransformation:
    """One transformation that passes the updates through each of `args` in order.

    Its state is the tuple of their states.

    Examples:
        >>> from tinyfn import optim
        >>> optimizer = optim.chain(optim.clip(1.0), optim.sgd(0.5))
        >>> updates, state = optimizer.update(fnp.array([0.5, 100.0]), optimizer.init(fnp.zeros(2)))
        >>> updates
        Array([-0.25, -0.5 ], dtype=float32)
    """

    def update(updates: Any, state: tuple[Any, ...], params: Any = None) -> tuple[Any, tuple[Any, ...]]:
        if len(state) != len(args):
            raise ValueError(
                f"a chain of {len(args)} steps got {len(state)} states. Use the state from its init."
            )
        states = []
        for step, before in zip(args, state):
            updates, after = step.update(updates, before, params)
            states.append(after)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple([step.init(params) for step in args]), update)


def _scaled(factor: ArrayLike, updates: Any) -> Any:
    return tree.map(lambda g: _like(fnp.multiply(factor, _widened(g)), g), updates)


def _plus(x: ArrayLike, factor: ArrayLike, y: ArrayLike) -> Array:
    """`x + factor * y`, rounded once to the common dtype of `x` and `y`."""
    return (_widened(x) + fnp.multiply(factor, _widened(y))).astype(fnp.result_type(x, y))


def scale(step_size: ArrayLike) -> GradientTransformation:
    """Multiplies the updates by `step_size`. The sign is kept, so to descend it must be negative."""
    return _stateless(lambda updates, params: _scaled(step_size, updates))


def scale_by_learning_rate(learning_rate: ArrayLike | Schedule) -> GradientTransformation:
    """Multiplies the updates by minus `learning_rate`, which turns a gradient into a step downhill.

    For a schedule, the state counts the steps, and the first update uses the value at 0.
    """
    if not callable(learning_rate):
        return scale(-as_array(learning_rate, "scale_by_learning_rate"))

    def update(
        updates: Any, state: ScaleByScheduleState, params: Any = None
    ) -> tuple[Any, ScaleByScheduleState]:
        step_size = fnp.negative(learning_rate(state.count))
        return _scaled(step_size, updates), ScaleByScheduleState(_next(state.count))

    return GradientTransformation(lambda params: ScaleByScheduleState(fnp.zeros((), "int32")), update)


def clip(max_delta: Real) -> GradientTransformation:
    """Limits each element of the updates to the range from `-max_delta` to `max_delta`."""
    return _stateless(lambda updates, params: tree.map(lambda g: fnp.clip(g, -max_delta, max_delta), updates))


def clip_by_global_norm(max_norm: Real) -> GradientTransformation:
    """Shrinks the updates, taken as one vector, to the length `max_norm` if they are longer.

    All leaves shrink by one factor, so the direction is kept. Put it before the optimiser in a `chain`, where it
    acts on the gradients.

    Examples:
        >>> from tinyfn import optim
        >>> clip, gradients = optim.clip_by_global_norm(2.5), [fnp.array([3.0]), fnp.array([4.0])]
        >>> clip.update(gradients, clip.init(gradients))[0]
        [Array([1.5], dtype=float32), Array([2.], dtype=float32)]
    """

    def clipped(updates: Any, params: Any) -> Any:
        norm = tree.norm(updates)
        return _scaled(fnp.where(norm <= max_norm, 1, max_norm / fnp.maximum(norm, max_norm)), updates)

    return _stateless(clipped)


def add_decayed_weights(weight_decay: ArrayLike = 0.0, mask: Any = None) -> GradientTransformation:
    """Adds `weight_decay` times the parameters to the updates, so `update` must be given `params`.

    `mask` picks the parameters that decay, which by default are all. It is a pytree of Python bools, in which one
    bool may stand for a whole subtree, or a function that makes such a pytree from the parameters.
    """

    def decayed(updates: Any, params: Any) -> Any:
        if params is None:
            raise ValueError("weight decay needs the parameters: call update(updates, state, params).")
        chosen = tree.broadcast(True if mask is None else mask(params) if callable(mask) else mask, params)
        return tree.map(lambda g, p, on: _plus(g, weight_decay, p) if on else g, updates, params, chosen)

    return _stateless(decayed)


def trace(
    decay: Real, nesterov: bool = False, accumulator_dtype: DTypeLike | None = None
) -> GradientTransformation:
    """Momentum: replaces the updates by their running sum, `total = updates + decay * total`.

    With `nesterov` it looks one step ahead, and gives `updates + decay * total` with the new total. The sum is
    stored as `accumulator_dtype`. By default that is the parameters' dtype, but unlike in Optax at least float32.
    """

    def update(updates: Any, state: TraceState, params: Any = None) -> tuple[Any, TraceState]:
        total = tree.map(lambda g, old: _plus(_widened(g), decay, old), updates, state.trace)
        ahead = tree.map(lambda g, new: _plus(g, decay, new), updates, total) if nesterov else total
        return tree.map(_like, ahead, updates), TraceState(tree.map(_like, total, state.trace))

    return GradientTransformation(lambda params: TraceState(_zeros(params, accumulator_dtype)), update)


def _weight_so_far(decay: ArrayLike, count: Array) -> Array:
    """`1 - decay**count`. In float32, that subtraction would lose four digits for a decay of 0.999."""
    return -fnp.expm1(count * (math.log(decay) if isinstance(decay, float) and decay > 0 else fnp.log(decay)))


def _squared_size(x: Array) -> Array:
    return fnp.real(x * fnp.conj(x)) if x._aval.dtype.is_complex else x * x


def scale_by_adam(
    b1: Real = 0.9,
    b2: Real = 0.999,
    eps: Real = 1e-8,
    eps_root: float = 0.0,
    mu_dtype: DTypeLike | None = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Replaces the updates by their running mean over their running root mean square (Kingma and Ba, 2015).

    This is `adam`, which describes the arguments, without the learning rate and its minus sign.
    """

    def init(params: Any) -> ScaleByAdamState:
        nu = tree.map(fnp.real, _zeros(params))
        return ScaleByAdamState(fnp.zeros((), "int32"), _zeros(params, mu_dtype), nu)

    def update(updates: Any, state: ScaleByAdamState, params: Any = None) -> tuple[Any, ScaleByAdamState]:
        count = _next(state.count)
        mu = tree.map(lambda g, m: b1 * _widened(m) + (1 - b1) * _widened(g), updates, state.mu)
        nu = tree.map(lambda g, v: b2 * v + (1 - b2) * _squared_size(_widened(g)), updates, state.nu)
        first, second = 1 / _weight_so_far(b1, count), 1 / _weight_so_far(b2, count)
        ahead = b1 / _weight_so_far(b1, _next(count)) if nesterov else None

        def direction(g: Array, m: Array, v: Array) -> Array:
            mean = m * first if ahead is None else m * ahead + g * ((1 - b1) * first)
            square = v * second + eps_root if eps_root else v * second
            # Where every gradient was zero the mean is too, and the root's infinite slope must not meet it.
            root = fnp.where(square == 0, 0, fnp.sqrt(fnp.where(square == 0, 1, square)))
            return _like(mean / (root + eps), g)

        kept = tree.map(_like, (mu, nu), (state.mu, state.nu))
        return tree.map(direction, updates, mu, nu), ScaleByAdamState(count, *kept)

    return GradientTransformation(init, update)
