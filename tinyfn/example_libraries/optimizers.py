"""Optimisers as triples of functions, with the interface of `jax.example_libraries.optimizers`.

    init, update, get_params = adam(1e-3)
    state = init(params)
    for step in range(steps):
        state = update(step, grad(loss)(get_params(state)), state)

The state holds the parameters. A `step_size` is a number, or a function from the step's index to a number.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tinyfn import numpy as jnp
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy.operands import ArrayOrList, widened
from tinyfn.tree_util import register_pytree_node, tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "JoinPoint", "Optimizer", "OptimizerState", "Schedule", "adagrad", "adam", "adamax", "clip_grads", "constant",
    "exponential_decay", "inverse_time_decay", "l2_norm", "make_schedule", "momentum", "nesterov", "optimizer",
    "pack_optimizer_state", "piecewise_constant", "polynomial_decay", "rmsprop", "rmsprop_momentum", "sgd", "sm3",
    "unpack_optimizer_state",
]  # fmt: skip

Params = Any
State = Any
Updates = Any
Step = int
Schedule = Callable[[Any], Array | float]
"""A function from the index of a step, which starts at 0 and may be traced, to a step size."""
_StepSize = Array | float | Schedule
_P = ParamSpec("_P")
_Tree = TypeVar("_Tree")
# What `optimizer` takes: `init(x)`, `update(step, gradient, state)` and `get_params(state)`, for one array.
_ArrayRule = tuple[Callable[[Any], Any], Callable[[Any, Any, Any], Any], Callable[[Any], Any]]


@dataclass(frozen=True, eq=False)
class OptimizerState:
    """A pytree that holds one small tree of state for each array of the parameters.

    `packed_state` has the leaves of each small tree, `subtree_defs` their structures, and `tree_def` the structure of
    the parameters. It unpacks like a tuple of the three.
    """

    packed_state: Any
    tree_def: Any
    subtree_defs: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.packed_state, self.tree_def, self.subtree_defs))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]


register_pytree_node(
    OptimizerState,
    lambda state: ((state.packed_state,), (state.tree_def, state.subtree_defs)),
    lambda structures, children: OptimizerState(*children, *structures),
)


class Optimizer(NamedTuple):
    """`init_fn(params)` and `update_fn(step, grads, state)` give a state, which `params_fn(state)` reads."""

    init_fn: Callable[[Params], OptimizerState]
    update_fn: Callable[[Any, Updates, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Params]


def _pack(states: list[Any], tree_def: Any) -> OptimizerState:
    flat = [tree_flatten(state) for state in states]
    return OptimizerState(tuple(x for x, _ in flat), tree_def, tuple(structure for _, structure in flat))


def _array_states(state: OptimizerState) -> list[Any]:
    if not isinstance(state, OptimizerState):
        raise TypeError(f"Expected the state that an optimiser's init gives, but got {type(state).__name__}.")
    return [tree_unflatten(*pair) for pair in zip(state.subtree_defs, state.packed_state)]


def optimizer(opt_maker: Callable[_P, _ArrayRule]) -> Callable[_P, Optimizer]:
    """A decorator that turns an optimiser for one array into an `Optimizer` for any pytree of them.

    `opt_maker` takes the hyperparameters, and returns three functions: `init(x)` gives the array's state,
    `update(step, gradient, state)` the next one, and `get_params(state)` the array. A state may be any pytree, and
    `update` must keep its structure.
    """

    @functools.wraps(opt_maker)
    def make(*args: _P.args, **kwargs: _P.kwargs) -> Optimizer:
        init_array, update_array, read_array = opt_maker(*args, **kwargs)

        def init(params: Params) -> OptimizerState:
            arrays, structure = tree_flatten(params)
            return _pack([init_array(x) for x in arrays], structure)

        def update(step: Any, grads: Updates, state: OptimizerState) -> OptimizerState:
            states, (arrays, structure) = _array_states(state), tree_flatten(grads)
            if structure != state.tree_def:
                raise TypeError(
                    f"update: the gradients have the structure {structure}, but the parameters have {state.tree_def}."
                )
            new = _pack([update_array(step, g, old) for g, old in zip(arrays, states)], structure)
            for before, after in zip(state.subtree_defs, new.subtree_defs):
                if before != after:
                    raise TypeError(
                        f"update must keep the structure of a state, but made {after} of {before}."
                    )
            return new

        def get_params(state: OptimizerState) -> Params:
            arrays = [read_array(x) for x in _array_states(state)]
            return tree_unflatten(state.tree_def, arrays)

        return Optimizer(init, update, get_params)

    return make


def _wide(x: Any) -> Array:
    return widened(jnp.asarray(x))


def _with_state(start: Callable[[Array], Sequence[Any]], update: Callable[..., Any]) -> _ArrayRule:
    """The rule whose state is the array and what `start` gives for it. `update` takes them unpacked.

    Only the array itself stays in 16 bits. There, a decay of 0.999 can round to 1, and a small square to 0.
    """

    def update_widely(step: Any, g: Array, state: State) -> State:
        x, *rest = update(step, _wide(g), _wide(state[0]), *state[1:])
        dtype = jnp.result_type(state[0], g)
        return x.astype(dtype) if dtype.itemsize < 4 and jnp.issubdtype(dtype, jnp.floating) else x, *rest

    return lambda x: (x, *start(_wide(x))), update_widely, lambda state: state[0]


def _with_moments(count: int, update: Callable[..., Any]) -> _ArrayRule:
    """The state has `count` more arrays, which start at zero."""
    return _with_state(lambda x: [jnp.zeros_like(x) for _ in range(count)], update)


def _normalised(g: Array, squares: Array) -> Array:
    """`g / sqrt(squares)`, and zero where no gradient has been seen yet."""
    seen = squares > 0
    return g * jnp.where(seen, 1 / jnp.sqrt(jnp.where(seen, squares, 1)), 0)


def _bias(decay: float, step: Any, like: Array) -> Array:
    """The total weight of a moving average that started from zero, after `step`."""
    return 1 - jnp.asarray(decay, like.dtype) ** (step + 1)


@optimizer
def sgd(step_size: _StepSize) -> _ArrayRule:
    """Plain gradient descent: each step subtracts `step_size`, a number or a schedule, times the gradient."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda step, g, x: x - rate(step) * g, lambda x: x


@optimizer
def momentum(step_size: _StepSize, mass: float) -> _ArrayRule:
    """Descends along a velocity, which decays by `mass` at each step and gains the gradient."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, velocity: Array) -> State:
        velocity = mass * velocity + g
        return x - rate(step) * velocity, velocity

    return _with_moments(1, update)


@optimizer
def nesterov(step_size: _StepSize, mass: float) -> _ArrayRule:
    """Like `momentum`, but descends along what the velocity would be one step later."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, velocity: Array) -> State:
        velocity = mass * velocity + g
        return x - rate(step) * (mass * velocity + g), velocity

    return _with_moments(1, update)


@optimizer
def adagrad(step_size: _StepSize, momentum: float = 0.9) -> _ArrayRule:
    """Divides the gradient by the root of the sum of all its squares so far, and averages that by `momentum`."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, squares: Array, mean: Array) -> State:
        squares = squares + g * g
        mean = momentum * mean + (1 - momentum) * _normalised(g, squares)
        return x - rate(step) * mean, squares, mean

    return _with_moments(2, update)


@optimizer
def rmsprop(step_size: _StepSize, gamma: float = 0.9, eps: float = 1e-8) -> _ArrayRule:
    """Divides the gradient by the root of `eps` plus a moving average of its square, which decays by `gamma`."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, square: Array) -> State:
        square = gamma * square + (1 - gamma) * (g * g)
        return x - rate(step) * g / jnp.sqrt(square + eps), square

    return _with_moments(1, update)


@optimizer
def rmsprop_momentum(
    step_size: _StepSize, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> _ArrayRule:
    """Like `rmsprop`, but its steps add to a velocity, which decays by `momentum`."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, square: Array, velocity: Array) -> State:
        square = gamma * square + (1 - gamma) * (g * g)
        velocity = momentum * velocity + rate(step) * g / jnp.sqrt(square + eps)
        return x - velocity, square, velocity

    return _with_moments(2, update)


@optimizer
def adam(step_size: _StepSize, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> _ArrayRule:
    """Adam (Kingma and Ba, 2015): divides a moving average of the gradient by the root of one of its square.

    The averages decay by `b1` and `b2`, and `eps` is added to the root. They are corrected for their start at zero,
    so count the steps that you give to `update` from 0. Unlike in JAX, they are float32 for 16-bit parameters.

    Examples:
        >>> from tinyfn.example_libraries import optimizers
        >>> init, update, get_params = optimizers.adam(0.1)
        >>> state = update(0, fnp.array([2.0, -30.0]), init(fnp.ones(2)))
        >>> print(get_params(state).round(3))
        [0.9 1.1]
    """
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, mean: Array, square: Array) -> State:
        mean, square = b1 * mean + (1 - b1) * g, b2 * square + (1 - b2) * (g * g)
        scale = jnp.sqrt(square / _bias(b2, step, square)) + eps
        return x - rate(step) * (mean / _bias(b1, step, mean)) / scale, mean, square

    return _with_moments(2, update)


@optimizer
def adamax(step_size: _StepSize, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> _ArrayRule:
    """Like `adam`, but divides by the greatest magnitude of the gradient so far, which decays by `b2`."""
    rate = make_schedule(step_size)

    def update(step: Any, g: Array, x: Array, mean: Array, peak: Array) -> State:
        mean, peak = b1 * mean + (1 - b1) * g, jnp.maximum(b2 * peak, jnp.abs(g))
        return x - rate(step) / _bias(b1, step, mean) * mean / (peak + eps), mean, peak

    return _with_moments(2, update)


@optimizer
def sm3(step_size: _StepSize, momentum: float = 0.9) -> _ArrayRule:
    """SM3 (Anil et al., 2019): `adagrad` that keeps a bound on the squares for each row and column, to save memory."""
    rate = make_schedule(step_size)

    def start(x: Array) -> State:
        rows = jnp.atleast_1d(x)
        return jnp.zeros_like(x), [jnp.zeros(size, rows.dtype) for size in rows.shape]

    def update(step: Any, g: Array, x: Array, mean: Array, bounds: list[Array]) -> State:
        others = [tuple(j for j in range(len(bounds)) if j != i) for i in range(len(bounds))]
        tightest = functools.reduce(jnp.minimum, map(jnp.expand_dims, bounds, others))
        squares = tightest + g * g
        mean = momentum * mean + (1 - momentum) * _normalised(g, squares).reshape(jnp.shape(x))
        return x - rate(step) * mean, mean, [squares.max(axes) for axes in others]

    return _with_state(start, update)


def constant(step_size: Array | float) -> Schedule:
    """The schedule that is `step_size` at every step."""
    return lambda step: step_size


def exponential_decay(step_size: float, decay_steps: float, decay_rate: float) -> Schedule:
    """Starts at `step_size`, and shrinks smoothly by a factor of `decay_rate` in every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: float, decay_steps: float, decay_rate: float, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * step / decay_steps)`. With `staircase`, the last quotient is rounded down."""

    def schedule(step: Any) -> Array | float:
        periods = step / decay_steps
        return step_size / (1 + decay_rate * (jnp.floor(periods) if staircase else periods))

    return schedule


def polynomial_decay(
    step_size: float, decay_steps: float, final_step_size: float, power: float = 1.0
) -> Schedule:
    """Goes from `step_size` to `final_step_size` in `decay_steps`, as the share of steps left to the `power`."""

    def schedule(step: Any) -> Array | float:
        left = 1 - jnp.minimum(step, decay_steps) / decay_steps
        return final_step_size + (step_size - final_step_size) * left**power

    return schedule


def piecewise_constant(boundaries: ArrayOrList, values: ArrayOrList) -> Schedule:
    """`values[k]`, where k is the number of `boundaries` that lie below the step.

    `values` is one longer than `boundaries`. At a boundary itself, the earlier value still holds.
    """
    boundaries, values = jnp.asarray(boundaries), jnp.asarray(values)
    if boundaries.ndim != 1 or values.shape != (boundaries.size + 1,):
        raise ValueError(
            "piecewise_constant needs a sequence of boundaries and a sequence of values that is one longer, "
            f"but got the shapes {boundaries.shape} and {values.shape}."
        )
    return lambda step: values[jnp.sum(boundaries < step)]


def make_schedule(scalar_or_schedule: _StepSize) -> Schedule:
    """A schedule as it is, and a number as a constant schedule."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if shape := jnp.shape(scalar_or_schedule):
        raise TypeError(f"A step size is a scalar or a function of the step, but got the shape {shape}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Array:
    """The Euclidean length of all the leaves together, in at least 32 bits."""
    return jnp.linalg.norm(jnp.asarray([jnp.linalg.norm(_wide(x).ravel()) for x in tree_leaves(tree)]))


def clip_grads(grad_tree: _Tree, max_norm: Array | float) -> _Tree:
    """`grad_tree`, scaled down if that is needed to bring its `l2_norm` to `max_norm`."""
    norm = l2_norm(grad_tree)
    within = norm <= max_norm
    factor = jnp.where(within, 1, max_norm / jnp.where(within, 1, norm))
    return tree_map(lambda g: (g * factor).astype(jnp.result_type(g, float)), grad_tree)


@dataclass(eq=False)
class JoinPoint:
    """A leaf that holds the state of one array, in what `unpack_optimizer_state` gives."""

    subtree: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.subtree,))


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state as a tree like the parameters, with a `JoinPoint` for each array. It can be pickled."""
    points = [JoinPoint(state) for state in _array_states(opt_state)]
    return tree_unflatten(opt_state.tree_def, points)


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree_flatten(marked_pytree)
    if not all(isinstance(point, JoinPoint) for point in points):
        raise TypeError("pack_optimizer_state needs a tree of JoinPoints, as unpack_optimizer_state gives.")
    return _pack([point.subtree for point in points], structure)


_publish(globals())
