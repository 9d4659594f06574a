"""odeint, which solves ordinary differential equations, and its derivatives.

A derivative is the solution of another differential equation, with its own control of the error. Differentiating the
solver's steps would not do: they suit the state alone, and near an equilibrium they are far too long for a derivative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, overload

from tinyfn import lax
from tinyfn import numpy as jnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.experimental import dormand_prince as solver
from tinyfn.experimental.dormand_prince import Limits, Piece, Point
from tinyfn.flatten_util import ravel_pytree
from tinyfn.ir.flags import merge, omit, pick, unpick
from tinyfn.numpy.operands import ArrayOrList
from tinyfn.transforms.autodiff.derivatives import jvp, vjp
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.closures import closure_convert
from tinyfn.transforms.custom.functions import custom_vjp
from tinyfn.transforms.jit.jit import jit
from tinyfn.transforms.staging import flatten_arrays
from tinyfn.transforms.vmap import vmap
from tinyfn.tree_util import tree_map

__all__ = ["odeint"]

_Tree = TypeVar("_Tree")
_Field = Callable[..., Array]  # `field(y, t, *params)` is the slope of the vector `y`.
# The backward pass starts afresh at each output, and takes a few steps to find their length again.
_STEPS_TO_RESTART = 20


def _clocked(field: _Field, start: Array, sign: Array) -> _Field:
    """The field on the solver's clock, which counts upwards from 0, where time is resolved most finely."""
    return lambda y, elapsed, *params: sign.astype(y.dtype) * field(y, start + sign * elapsed, *params)


def _direction(ts: Array) -> Array:
    """Whether time rises or falls, by its first change."""
    changes = ts - ts[0]
    return jnp.where(changes[jnp.argmax(changes != 0)] < 0, -1, 1).astype(ts.dtype)


def _of_chosen(field: _Field, params: Sequence[Array], chosen: Sequence[bool]) -> _Field:
    """`field` of the `chosen` parameters alone."""
    return lambda y, t, *given: field(y, t, *merge(chosen, given, omit(params, chosen)))


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _solve(field: _Field, limits: Limits, y0: Array, ts: Array, params: list[Array]) -> Array:
    sign = _direction(ts)
    clocked = _clocked(field, ts[0], sign)
    return solver.states_at(lambda y, t: clocked(y, t, *params), y0, sign * (ts - ts[0]), limits)


def _slopes(field: _Field, ys: Array, ts: Array, params: Sequence[Array]) -> Array:
    return vmap(lambda y, t: field(y, t, *params))(ys, ts)


def _with_tangents(field: _Field, limits: Limits, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Forward mode solves for the state and its tangent together."""
    (y0, ts, params), (dy0, dts, dparams) = primals, tangents
    chosen, count = [not isinstance(d, SymbolicZero) for d in dparams], len(params)
    ys = _solve(field, limits, y0, ts, params)
    dy0 = jnp.zeros_like(y0) if isinstance(dy0, SymbolicZero) else dy0
    shifts = jnp.zeros_like(ys)
    if not isinstance(dts, SymbolicZero):
        shifts = _slopes(field, ys, ts, params) * dts[:, None].astype(ys.dtype)

    def both(state: Array, t: Array, *given: Array) -> Array:
        (y, dy), partial = jnp.split(state, 2), _of_chosen(field, given[:count], chosen)
        inputs = (y, *pick(given[:count], chosen))
        return jnp.concatenate(jvp(lambda y, *rest: partial(y, t, *rest), inputs, (dy, *given[count:])))

    start = jnp.concatenate([y0, dy0 - shifts[0]])
    return ys, _solve(both, limits, start, ts, [*params, *pick(dparams, chosen)])[:, y0.size :] + shifts


def _adjoint_step(field: _Field, limits: Limits, piece: Piece, params: Any, cotangent: Array) -> Any:
    """The cotangents of a step's first state and of the parameters, from that of its last state.

    The state comes from the step's interpolant. Solving for it backwards in time would be unstable if it decays.
    """
    # The equation is linear, so it is scaled to make `atol` mean the same for any loss.
    largest = lax.stop_gradient(jnp.max(jnp.abs(cotangent), initial=0))
    scale = jnp.where(largest > 0, largest, 1)
    start, unravel = ravel_pytree((cotangent / scale, *map(jnp.zeros_like, params)))

    def adjoint(state: Array, back: Array) -> Array:
        t = piece.start + (piece.length - back)
        _, pull = vjp(lambda y, *params: field(y, t, *params), piece.at(t), *params)
        return ravel_pytree(pull(unravel(state)[0]))[0]

    end = piece.length
    point = solver.first_point(adjoint, start, end, limits, h=end)
    return unravel(scale * solver.last_state(lambda x: solver.step(adjoint, x, end, limits)[0], point, end))


def _flow(field: _Field, limits: Limits, end: Array, y: Array, params: Sequence[Array]) -> Array:
    """The state at `end`. Reverse mode goes back through its steps, and solves the adjoint equation over each."""

    def forward(point: Point, params: Any) -> Any:
        reached, piece = solver.step(lambda y, t: field(y, t, *params), point, end, limits)
        return reached, (piece, params)

    def backward(residuals: Any, cotangent: Point) -> Any:
        piece, params = residuals
        of_state, *of_params = _adjoint_step(field, limits, piece, params, cotangent.y)
        return Point(None, of_state, None, None, None), tuple(of_params)  # type: ignore[arg-type]

    def first(y: Array, params: Any) -> Point:
        return solver.first_point(lambda y, t: field(y, t, *params), y, end, limits)

    # The state stands for all of a point. Its slope and the step's length are only means to compute the next one.
    advance, begin = custom_vjp(lambda point, params: forward(point, params)[0]), custom_vjp(first)
    advance.defvjp(forward, backward)
    begin.defvjp(lambda *args: (first(*args), None), lambda _, cotangent: (cotangent.y, None))
    return solver.last_state(lambda point: advance(point, tuple(params)), begin(y, tuple(params)), end)


def _with_residuals(field: _Field, limits: Limits, y0: Any, ts: Any, params: Any) -> tuple[Array, Any]:
    values = [x.value for x in params]
    ys = _solve(field, limits, y0.value, ts.value, values)
    return ys, (ys, ts.value, values, [x.perturbed for x in params])


def _cotangents(field: _Field, limits: Limits, residuals: Any, of_ys: Array) -> Any:
    """Reverse mode takes the intervals between the outputs from last to first, and solves each of them again."""
    ys, ts, params, chosen = residuals
    sign, varied = _direction(ts), pick(params, chosen)
    limits = limits._replace(mxstep=2 * limits.mxstep + _STEPS_TO_RESTART)

    def back(totals: Any, interval: Any) -> Any:
        (later, of_params), (y, start, stop, own) = totals, interval
        clocked = _clocked(_of_chosen(field, params, chosen), start, sign)
        _, pull = vjp(functools.partial(_flow, clocked, limits, sign * (stop - start)), y, varied)
        earlier, more = pull(later + own)
        return (earlier, tree_map(jnp.add, of_params, more)), None

    zeros = tree_map(jnp.zeros_like, (ys[0], varied))
    # A state that could not be found has no derivative either.
    intervals = ys[:-1], ts[:-1], ts[1:], jnp.where(jnp.isnan(ys[1:]), jnp.nan, of_ys[1:])
    (of_start, of_params), _ = lax.scan(back, zeros, intervals, reverse=True)
    of_ts = (jnp.concatenate([-of_start[None], of_ys[1:]]) * _slopes(field, ys, ts, params)).real.sum(1)
    return of_start + of_ys[0], of_ts, unpick(of_params, chosen)


_solve.defjvp(_with_tangents, symbolic_zeros=True)
_solve.defvjp(_with_residuals, _cotangents, symbolic_zeros=True)


def _at_least_float32(x: Array) -> Array:
    return x.astype(jnp.result_type(x.dtype, jnp.float32) if jnp.issubdtype(x.dtype, jnp.inexact) else float)


@functools.partial(jit, static_argnums=(0, 1))
def _odeint(func: Callable[..., Any], limits: Limits, y0: Any, ts: Array, args: Any) -> Any:
    start, unravel = ravel_pytree(tree_map(_at_least_float32, y0))

    def slope(y: Array, t: Array) -> Array:
        found = ravel_pytree(func(unravel(y), t, *args))[0]
        if found.shape != y.shape or (jnp.iscomplexobj(found) and not jnp.iscomplexobj(y)):
            raise TypeError(
                f"odeint: func must return a slope for each element of y0, which has {y.size} of {y.dtype}, "
                f"but returned {found.size} of {found.dtype}."
            )
        return found.astype(y.dtype)

    field, params = closure_convert(slope, start, ts[0])
    ys = vmap(unravel)(_solve(field, limits, start, ts, params))
    return tree_map(lambda x, y: y.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.inexact) else y, y0, ys)


@overload
def odeint(
    func: Callable[..., Any],
    y0: ArrayLike,
    t: ArrayOrList,
    *args: Any,
    rtol: float = 1.4e-08,
    atol: float = 1.4e-08,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Array: ...
@overload
def odeint(
    func: Callable[..., Any],
    y0: Sequence[float],
    t: ArrayOrList,
    *args: Any,
    rtol: float = 1.4e-08,
    atol: float = 1.4e-08,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Sequence[Array]: ...
@overload
def odeint(
    func: Callable[..., Any],
    y0: _Tree,
    t: ArrayOrList,
    *args: Any,
    rtol: float = 1.4e-08,
    atol: float = 1.4e-08,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> _Tree: ...
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: ArrayOrList,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Solves `dy/dt = func(y, t, *args)` from `y0` at `t[0]`, with Dormand and Prince's adaptive method.

    The result is a pytree like `y0`, in which each leaf has a new first axis for the times. It is NaN from where
    the solution ceases to be finite, `mxstep` runs out, or a time is out of order.

    It has derivatives with respect to `y0`, `t`, `args` and what `func` closes over. Unlike in JAX, forward mode
    works too.

    Args:
        func: Gives the slope of the state, as a pytree like it.
        y0: The first state: an array or a pytree of arrays, real or complex.
        t: A vector of the times at which the state is wanted. They all rise or all fall.
        *args: More arguments for `func`, which are arrays or pytrees of them.
        rtol: A step's error is kept below `atol + rtol * abs(y)`. It counts as at least the dtype's epsilon.
        atol: The error that is allowed where the state is near zero.
        mxstep: The most steps to try between two of the times.
        hmax: The longest step. Set it if the solver could step over a short pulse.

    Examples:
        >>> from tinyfn.experimental.ode import odeint
        >>> decay = odeint(lambda y, t, rate: -rate * y, 1.0, fnp.array([0.0, 1.0, 2.0]), fnp.log(2.0))
        >>> print(decay.round(3))
        [1.   0.5  0.25]
    """
    limits = Limits(float(rtol), float(atol), float(mxstep), float(hmax))
    if not (limits.rtol >= 0 and limits.atol >= 0 and limits.mxstep >= 0 and limits.hmax > 0):
        raise ValueError(f"odeint: hmax must be positive, and no limit may be negative, but got {limits}.")
    if not callable(func):
        raise TypeError(f"odeint: func must be a function, but is {type(func).__name__}.")
    ts = jnp.asarray(t)
    if ts.ndim != 1 or not ts.size or jnp.iscomplexobj(ts):
        raise ValueError(f"odeint: t must be a vector of one or more real times, but is {ts._aval}.")
    flatten_arrays(y0, "odeint", "y0")
    flatten_arrays(args, "odeint", "args")
    return _odeint(
        func if _is_hashable(func) else functools.partial(func), limits, y0, _at_least_float32(ts), args
    )


def _is_hashable(func: Hashable) -> bool:
    try:
        hash(func)
    except TypeError:
        return False
    return True


_publish(globals())
