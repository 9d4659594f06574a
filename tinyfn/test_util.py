"""Checks derivatives against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tinyfn.core.convert import as_array
from tinyfn.core.pytree import flatten
from tinyfn.transforms.autodiff.derivatives import jvp, vjp, zero_tangent

__all__ = ["check_grads", "check_jvp", "check_vjp"]

Function = Callable[..., Any]
Tolerance = float | Mapping[Any, float] | None


def _leaves(tree: Any) -> list[Any]:
    """The leaves that have derivatives, in double precision."""
    arrays = [as_array(x) for x in flatten(tree)[0] if getattr(x, "dtype", np.dtype(float)).itemsize]
    return [
        np.asarray(x).astype(complex if x._aval.dtype.is_complex else float)
        for x in arrays
        if x._aval.dtype.is_inexact
    ]


def _random_like(tree: Any, generator: np.random.Generator) -> Any:
    def draw(x: Any) -> Any:
        aval = as_array(x)._aval
        if not aval.dtype.is_inexact:
            return zero_tangent(aval)
        real, imag = generator.standard_normal((2, *aval.shape))
        return as_array(np.asarray(real + 1j * imag if aval.dtype.is_complex else real, aval.dtype.storage))

    leaves, structure = flatten(tree)
    return structure.unflatten(map(draw, leaves))


def _coarsest(*trees: Any) -> np.dtype[Any]:
    """The floating type with the fewest digits in the trees."""
    arrays = [as_array(x) for x in flatten(trees)[0]]
    found = [x.dtype for x in arrays if x._aval.dtype.is_inexact]
    return max(found, key=_resolution, default=np.dtype(float))


def _resolution(dtype: Any) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def _tolerance(given: Tolerance, dtype: np.dtype[Any]) -> float:
    if isinstance(given, Mapping):
        given = {np.dtype(kind): value for kind, value in given.items()}.get(dtype)
    return max(1e-5, 10 * _resolution(dtype) ** 0.5) if given is None else given


def _slopes(f: Function, args: Any, direction: Any, eps: float | None) -> list[Any]:
    """Central differences. The default step balances their truncation against rounding."""
    step = eps or _resolution(_coarsest(args)) ** (1 / 3) / 4
    leaves, structure = flatten(args)

    def at(sign: int) -> list[Any]:
        pairs = zip(leaves, flatten(direction)[0])
        return _leaves(
            f(*structure.unflatten([x + sign * step * d if d.dtype.itemsize else x for x, d in pairs]))
        )

    return [(ahead - behind) / (2 * step) for ahead, behind in zip(at(1), at(-1))]


def _assert_close(
    what: str, found: list[Any], expected: list[Any], atol: Tolerance, rtol: Tolerance, dtype: np.dtype[Any]
) -> None:
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, _tolerance(rtol, dtype), _tolerance(atol, dtype), err_msg=what)


def check_jvp(
    f: Function,
    f_jvp: Function,
    args: Any,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raises AssertionError unless `f_jvp(args, tangents)` gives the result and the derivative of `f`.

    The tolerances and `eps` are as in `check_grads`, and `err_msg` begins the message of a failure.
    """
    direction = _random_like(args, np.random.default_rng(0))
    result, tangent = f_jvp(args, direction)
    tolerances = atol, rtol, _coarsest(args, result)
    _assert_close(f"{err_msg} result", _leaves(result), _leaves(f(*args)), *tolerances)
    _assert_close(f"{err_msg} tangent", _leaves(tangent), _slopes(f, args, direction, eps), *tolerances)


def check_vjp(
    f: Function,
    f_vjp: Function,
    args: Any,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raises AssertionError unless `f_vjp(*args)` gives the result and the transposed derivative of `f`.

    The tolerances and `eps` are as in `check_grads`, and `err_msg` begins the message of a failure.
    """
    generator = np.random.default_rng(0)
    result, pull = f_vjp(*args)
    direction, cotangent = _random_like(args, generator), _random_like(result, generator)
    tolerances = atol, rtol, _coarsest(args, result)
    _assert_close(f"{err_msg} result", _leaves(result), _leaves(f(*args)), *tolerances)
    sides = (
        zip(_leaves(direction), _leaves(pull(cotangent))),
        zip(_slopes(f, args, direction, eps), _leaves(cotangent)),
    )
    found, expected = ([sum(np.sum(a * b).real for a, b in side)] for side in sides)
    _assert_close(f"{err_msg} cotangent", found, expected, *tolerances)


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
) -> None:
    """Compares the derivatives of `f` at `args` with finite differences, and raises an `AssertionError` if they differ.

    Args:
        f: The function, such as one with a custom rule.
        args: Its positional arguments.
        order: The highest order of derivative to check.
        modes: "fwd" for forward mode and "rev" for reverse mode. Higher orders are checked in every mix of them.
        atol: The absolute tolerance: a number, or a dict from dtypes to numbers. The coarsest dtype among the arguments
            and the results picks the entry, and sets the default.
        rtol: The relative tolerance, likewise.
        eps: The step of the finite differences. The default suits the dtype.

    Examples:
        >>> tinyfn.test_util.check_grads(fnp.tanh, (0.3,), order=2)
    """
    modes = [modes] if isinstance(modes, str) else modes
    if not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"check_grads: modes may hold 'fwd' and 'rev', but is {modes!r}.")

    def check(f: Function, args: Any, order: int, path: str) -> None:
        generator = np.random.default_rng(order)
        if order and "fwd" in modes:
            check_jvp(f, functools.partial(jvp, f), args, atol, rtol, eps, f"JVP{path}")
            direction = _random_like(args, generator)
            check(lambda *xs: _inexact(jvp(f, xs, direction)[1]), args, order - 1, f" of JVP{path}")
        if order and "rev" in modes:
            check_vjp(f, functools.partial(vjp, f), args, atol, rtol, eps, f"VJP{path}")
            cotangent = _random_like(f(*args), generator)
            check(lambda *xs: _inexact(vjp(f, *xs)[1](cotangent)), args, order - 1, f" of VJP{path}")

    leaves, structure = flatten(tuple(args))
    check(f, structure.unflatten(map(as_array, leaves)), order, "")


def _inexact(tree: Any) -> list[Any]:
    return [x for x in flatten(tree)[0] if x.dtype.itemsize]
