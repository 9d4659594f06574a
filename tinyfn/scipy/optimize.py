"""Minimisation by BFGS, as one loop that can be jitted and mapped."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tinyfn.numpy as fnp
from tinyfn import lax, tree
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy.operands import floating, strong, widened
from tinyfn.transforms.autodiff.derivatives import grad, jvp, value_and_grad
from tinyfn.transforms.autodiff.jacobians import jacrev
from tinyfn.transforms.custom.closures import closure_convert
from tinyfn.transforms.custom.functions import custom_jvp

__all__ = ["OptimizeResults", "minimize"]

# Wolfe's conditions: a step must gain this share of what the slope promises, and flatten the slope to this.
_DECREASE, _CURVATURE = 1e-4, 0.9
_FAR = 2.0**20  # Halving or doubling a step by this much takes two thirds of the default tries.
_CONVERGED, _OUT_OF_STEPS, _NO_STEP_FOUND = 0, 1, 3


class OptimizeResults(NamedTuple):
    """What `minimize` found.

    `x` is the last point, `fun` and `jac` are the function's value and gradient there, and `hess_inv` estimates the
    inverse of its Hessian. `success` says whether the search converged. `status` is 0 if so, 1 if `maxiter` ran
    out, and 3 if the line search found no step. `nit` counts the steps, and `nfev` and `njev` the evaluations.
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


class _Point(NamedTuple):
    x: Array
    value: Array
    gradient: Array


def _line_search(
    at: Callable[[Array], _Point], start: _Point, direction: Array, limit: int
) -> tuple[_Point, Array, Array]:
    """The last point tried, whether it meets Wolfe's conditions, and how many were tried.

    The step doubles until it is too long, and is then bisected (Lewis and Overton, 2013).
    """
    slope = start.gradient @ direction
    noise = fnp.finfo(start.value.dtype).eps * abs(start.value)

    def attempt(state: Any) -> Any:
        _, _, count, step, low, high = state
        point = at(start.x + step * direction)
        new_slope = point.gradient @ direction
        # Near the minimum, values differ only by rounding, and the slope has to tell if the step overshot.
        level = (abs(point.value - start.value) <= 4 * noise) & (new_slope <= -_CURVATURE * slope)
        falls = level | (point.value < start.value + _DECREASE * step * slope)
        low, high = fnp.where(falls, step, low), fnp.where(falls, high, step)
        step = fnp.where(high < math.inf, (low + high) / 2, 2 * step)
        return point, falls & (new_slope >= _CURVATURE * slope), count + 1, step, low, high

    one = fnp.ones_like(slope)
    first = (start, False, fnp.zeros((), int), one, 0 * one, math.inf * one)
    return lax.while_loop(lambda state: ~state[1] & (state[2] < limit), attempt, first)[:3]


def _updated(inverse: Array, old: _Point, new: _Point) -> Array:
    """The nearest inverse Hessian that takes the change in the gradient to the step."""
    step, change = new.x - old.x, new.gradient - old.gradient
    curvature = step @ change
    image, scaled = inverse @ change, step / curvature
    half = fnp.outer(scaled, (1 + change @ image / curvature) / 2 * step - image)
    return fnp.where(curvature > 0, inverse + (half + half.T), inverse)


def _first_inverse(gradient: Array) -> Array:
    """The identity, unless a step of minus the gradient is out of the line search's reach of a unit one."""
    size = abs(lax.stop_gradient(gradient)).max(initial=0)
    extreme = (size > _FAR) | ((size < 1 / _FAR) & (size > 0))
    return fnp.eye(gradient.size, dtype=gradient.dtype) / fnp.where(extreme, size, 1)


def _bfgs(
    fun: Callable[[Array], Array], x: Array, maxiter: int, norm: float, gtol: float, line_search_maxiter: int
) -> OptimizeResults:
    def at(x: Array) -> _Point:
        value, gradient = value_and_grad(fun)(x)
        return _Point(x, value, gradient)

    def converged(point: _Point) -> Array:
        return (fnp.linalg.norm(point.gradient, norm) < gtol) & fnp.isfinite(point.value)

    def unfinished(state: Any) -> Array:
        point, _, found, steps, _ = state
        return found & ~converged(point) & (steps < maxiter)

    def iterate(state: Any) -> Any:
        old, inverse, _, steps, evaluations = state
        new, found, count = _line_search(at, old, -(inverse @ old.gradient), line_search_maxiter)
        new = tree.map(lambda a, b: fnp.where(found, a, b), new, old)
        return new, _updated(inverse, old, new), found, steps + 1, evaluations + count

    start = at(x)
    first = (start, _first_inverse(start.gradient), True, fnp.zeros((), int), fnp.ones((), int))
    point, inverse, found, steps, evaluations = lax.while_loop(unfinished, iterate, first)
    success = converged(point)
    status = fnp.where(success, _CONVERGED, fnp.where(found, _OUT_OF_STEPS, _NO_STEP_FOUND))
    return OptimizeResults(
        point.x, success, status, point.value, point.gradient, inverse, evaluations, evaluations, steps
    )


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _minimum(
    fun: Callable[..., Array], norm: float, x: Array, captured: list[Array], limits: dict[str, Any]
) -> OptimizeResults:
    return _bfgs(lambda x: fun(x, *captured), x, norm=norm, **limits)


@_minimum.defjvp
def _minimum_jvp(
    fun: Callable[..., Array], norm: float, primals: Any, tangents: Any
) -> tuple[OptimizeResults, Any]:
    (start, captured, limits), found = primals, _minimum(fun, norm, *primals)

    def of_the_minimum() -> tuple[Array, ...]:
        """It moves so that the gradient stays zero. The steps, which a warm start skips, do not tell how."""
        _, (rise, tilt) = jvp(lambda *c: value_and_grad(fun)(found.x, *c), captured, tangents[1])
        move = -fnp.linalg.solve(jacrev(grad(fun))(found.x, *captured), tilt)
        return move, rise, fnp.zeros_like(found.jac), fnp.zeros_like(found.hess_inv)

    def of_the_steps() -> tuple[Array, ...]:
        def run(x: Array, captured: list[Array]) -> tuple[Array, ...]:
            last = _minimum.fun(fun, norm, x, captured, limits)
            return last.x, last.fun, last.jac, last.hess_inv

        return jvp(run, (start, captured), tuple(tangents[:2]))[1]

    x, value, jac, inverse = lax.cond(found.status == _OUT_OF_STEPS, of_the_steps, of_the_minimum)
    unmoved: Any = [None] * len(found)
    return found, OptimizeResults(*unmoved)._replace(x=x, fun=value, jac=jac, hess_inv=inverse)


def minimize(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """A local minimum of the scalar `fun(x, *args)` over vectors `x`, from `x0`. `method` must be "BFGS".

    The search is one loop, so it works under `jit` and `vmap`. A failure does not raise: look at `success`.

    It stops when the gradient's `norm` (inf) is below `gtol` (`tol`, or 1e-5), after `maxiter` steps (200 for each
    unknown), or when `line_search_maxiter` (30) tries find no step. These four go in `options`.

    Unlike in JAX, the result has derivatives in both modes. They are those of the minimum itself, wherever the
    search began. If `maxiter` cut it short, they are those of the steps that it took.

    Examples:
        >>> from tinyfn.scipy.optimize import minimize
        >>> found = minimize(lambda x: fnp.sum((x - fnp.array([1.0, 2.0])) ** 2), fnp.zeros(2), method="BFGS")
        >>> print(found.success, found.x.round(3))
        True [1. 2.]
    """
    x = strong(floating("minimize", x0))
    if method.lower() != "bfgs":
        raise ValueError(f"minimize does not support method={method!r}. Use 'BFGS'.")
    if x.ndim != 1:
        raise ValueError(f"minimize: x0 must be a vector, but has shape {x.shape}. See flatten_util.")
    if not isinstance(args, tuple):
        raise TypeError(f"minimize: args must be a tuple, but is {type(args).__name__}.")
    gtol = 1e-5 if tol is None else tol
    chosen: dict[str, Any] = {
        "maxiter": 200 * x.shape[0],
        "norm": math.inf,
        "gtol": gtol,
        "line_search_maxiter": 30,
    }
    for name, value in (options or {}).items():
        if name not in chosen:
            raise TypeError(f"minimize does not support the option {name!r}. There are: {', '.join(chosen)}.")
        chosen[name] = chosen[name] if value is None else value

    # The search keeps 16-bit unknowns in float32, where its curvatures neither vanish nor overflow.
    objective, captured = closure_convert(
        lambda y: strong(widened(as_array(fun(y.astype(x.dtype), *args)))), widened(x)
    )
    found = _minimum(objective, chosen.pop("norm"), widened(x), list(captured), chosen)
    return found._replace(x=found.x.astype(x.dtype), jac=found.jac.astype(x.dtype))


_publish(globals())
