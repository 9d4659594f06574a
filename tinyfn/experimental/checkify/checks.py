"""The checks that a user writes, and the transform that turns their failures into a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from tinyfn.core import call_sites
from tinyfn.core.config import Tools
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import TOKEN, replay, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.experimental.checkify.errors import (
    Error,
    ErrorCategory,
    FailedCheckError,
    Site,
    all_checks,
    emit,
    slots_for,
    user_checks,
)
from tinyfn.experimental.checkify.rewriting import Checkifier
from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.body import Body
from tinyfn.ir.nested import has_user_code
from tinyfn.ir.ops import Op
from tinyfn.ir.origins import Origins
from tinyfn.transforms.staging import Staged, flatten_arrays, stage, wraps

Out = TypeVar("Out")
_P = ParamSpec("_P")


def _error_unless(caller: str, pred: Any, msg: str, args: Any, kwargs: Any) -> Error:
    holds = as_array(pred, caller)
    if holds._aval.type != ((), dtypes.bool_):
        raise TypeError(
            f"{caller} takes a scalar pred that is a boolean, but got {holds._aval}. Compare it, or reduce it with all."
        )
    if not isinstance(msg, str):
        raise TypeError(f"{caller}: the message must be a string, but is {type(msg).__name__}.")
    leaves, structure = flatten_arrays((args, kwargs), caller, "format arguments")
    slots = slots_for(x._aval.type for x in leaves)
    site = Site(FailedCheckError, f"{msg} (`check` failed)", structure, slots)
    return Error((site,), slots, convert(~holds, dtypes.int32), tuple(leaves))


def check(pred: ArrayLike, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Fails with the message `msg.format(*fmt_args, **fmt_kwargs)` unless `pred`, a boolean scalar, is true.

    `pred` and the format arguments may be traced. Under `checkify` the failure is returned. Otherwise it raises
    `JaxRuntimeError`: at once in eager code, and when the program gets here in compiled code. Unlike in JAX, a
    check under `jit` so needs no `checkify`. With `debug`, it does nothing unless it is under `checkify`.

    Examples:
        >>> from tinyfn.experimental import checkify
        >>> def root(x):
        ...     checkify.check(x >= 0, "{} has no real root", x)
        ...     return fnp.sqrt(x)
        >>> error, _ = checkify.checkify(root)(-4)
        >>> error.get()
        '-4 has no real root (`check` failed)'
    """
    error = _error_unless("check", pred, msg, fmt_args, fmt_kwargs)
    # `checkify` traces with a complete table, and `jit` keeps such traces apart. So in the others it costs nothing.
    if not debug or origins.is_complete():
        emit(error, is_debug=bool(debug))


def debug_check(pred: ArrayLike, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """A `check` that does nothing unless it is under `checkify`."""
    check(pred, msg, *fmt_args, debug=True, **fmt_kwargs)


def check_error(error: Error) -> None:
    """Fails as a `check` would, if `error` holds a failure. It undoes `checkify`."""
    if not isinstance(error, Error):
        raise TypeError(f"check_error needs the Error that checkify returns, but got {type(error).__name__}.")
    error.throw()


def _run(staged: Staged, categories: frozenset[ErrorCategory]) -> tuple[Error, Any]:
    checkifier, count = Checkifier(categories), len(staged.avals)
    with origins.recording(staged.origins):
        results, failure = checkifier.rewritten(staged.body)
    outputs, tokens = [*results[:count], *(failure.nodes if failure else ())], results[count:]
    body = Body(staged.body.params, [*outputs, *tokens])
    values = dict(zip(body.params, staged.captured))
    if Op.CALL not in body.ops and not has_user_code(body, Op.FUNCTION):
        # The checks were the only effects, so the function is now pure.
        inputs = [build.zeros(x) if values[x] is TOKEN else x for x in body.params]
        body, tokens = Body(body.params, Body(body.params, outputs)(*inputs)), []
    weak = [aval.weak for aval in staged.avals] + [False] * (len(body.results) - count)
    with origins.recording(staged.origins if call_sites.needs_lines() else origins.active.table):
        arrays = replay(body.results, values, weak) if body.results else []
    if tokens:
        stack.set_token(arrays.pop())
    error = Error()
    if failure:
        error = Error(
            tuple(checkifier.sites), tuple(failure.payload), arrays[count], tuple(arrays[count + 1 :])
        )
    return error, staged.structure.unflatten(arrays[:count])


def checkify(
    f: Callable[_P, Out], errors: Iterable[ErrorCategory] = user_checks
) -> Callable[_P, tuple[Error, Out]]:
    """A function that returns `(error, f(...))`, where `error` holds the first check that failed, if any did.

    `errors` says what to look for: `user_checks`, which are calls of `check`, `nan_checks`, `div_checks`,
    `index_checks`, or a union of them with `|`. `error.get()` gives the message or None, and `error.throw()` raises
    it. The error is a pytree of arrays, so the new function works under `jit`, `vmap` and derivatives.

    `f` is traced, as by `jit`, and runs to its end whatever fails. Arguments that are not arrays stay as they are.
    Automatic checks name the function that you called, and skip values that nothing uses.

    Examples:
        >>> from tinyfn.experimental import checkify
        >>> checked = checkify.checkify(fnp.log, checkify.nan_checks)
        >>> error, y = checked(fnp.array([1.0, -1.0]))
        >>> error.get()
        'nan generated by primitive: log.'
        >>> checked(fnp.ones(2))[0].get() is None
        True
    """
    if not isinstance(errors, Iterable) or not (categories := frozenset(errors)) <= all_checks:
        raise TypeError(
            f"checkify: errors must be a set such as user_checks | nan_checks, but is {errors!r}."
        )

    @hiding_frames
    @wraps(f)
    def checked(*args: _P.args, **kwargs: _P.kwargs) -> tuple[Error, Out]:
        # Automatic checks apply to the calls that the user made, which only a complete table of origins tells.
        Tools.used = True
        with origins.recording(Origins(complete=True)):
            staged = stage("checkify", wraps(f)(lambda: f(*args, **kwargs)), flatten(())[1], [])
        return _run(staged, categories)

    return checked
