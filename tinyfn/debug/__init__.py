"""Printing, callbacks and a debugger that work inside jit, loops, branches and vmap; and pictures of shardings."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any, overload

from tinyfn.core.call_sites import users_frame
from tinyfn.core.devices import device_count
from tinyfn.core.devices.mesh import mapped_axes
from tinyfn.core.trace import stack
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.debug.debugger import breakpoint
from tinyfn.debug.layouts import inspect_array_sharding, visualize_array_sharding, visualize_sharding
from tinyfn.transforms.callbacks import effect

__all__ = [
    "breakpoint",
    "callback",
    "inspect_array_sharding",
    "log",
    "print",
    "visualize_array_sharding",
    "visualize_sharding",
]

_logger = logging.getLogger(__name__)


def _call_back(partitioned: bool, callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    if not callable(callback):
        raise TypeError(f"debug.callback needs a function, but got {type(callback).__name__}.")
    if partitioned and stack.top is not None and not mapped_axes() and device_count() > 1:
        raise NotImplementedError(
            "debug.callback: partitioned=True asks for each device's block, but under jit a callback gets whole "
            "arrays. To see the blocks, call it inside shard_map."
        )
    effect(callback, args, kwargs)


def _print(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    effect(lambda *args, **kwargs: sys.stdout.write(fmt.format(*args, **kwargs) + "\n"), args, kwargs)


def _log(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    frame = users_frame()[0] or sys._getframe()
    file, line, function = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name

    def emit(*args: Any, **kwargs: Any) -> None:
        text = fmt.format(*args, **kwargs)
        _logger.handle(_logger.makeRecord(_logger.name, logging.INFO, file, line, text, (), None, function))

    effect(emit, args, kwargs)


def _now_or_later(run: Callable[..., None], first: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Given only options, the caller gets a function for the rest, whose keywords may then have any name."""
    if first is not None:
        return run(first, *args, **kwargs)
    if args or kwargs:
        raise TypeError("debug: there are values, but no format or callback. That must come first.")
    return run


@overload
def callback(
    callback: Callable[..., Any], *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None: ...
@overload
def callback(*, ordered: bool = False, partitioned: bool = False) -> Callable[..., None]: ...
def callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls `callback(*args, **kwargs)` with real values each time the program gets here.

    Effects always keep their order, so `ordered` changes nothing. `partitioned` asks for a device's own block,
    which is what a callback gets inside `shard_map` and `pmap`. With only options, it returns a function that
    takes the rest: `callback(ordered=True)(f, x)`.

    Examples:
        >>> seen = []
        >>> tinyfn.jit(lambda x: tinyfn.debug.callback(seen.append, 2 * x))(fnp.arange(2))
        >>> seen
        [Array([0, 2], dtype=int32)]
    """
    return _now_or_later(functools.partial(_call_back, partitioned), callback, args, kwargs)


@overload
def print(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None: ...
@overload
def print(
    *, ordered: bool = False, partitioned: bool = False, skip_format_check: bool = False
) -> Callable[..., None]: ...
def print(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Prints `fmt.format(*args, **kwargs)` with real values each time the program gets here.

    Python's own `print` runs only while `jit` traces, when there are no values. `fmt` must not be an f-string, for the
    same reason. Unlike in JAX, lines always come in the program's order, and `checkpoint` does not repeat them.

    The options change nothing: a sharded array is printed whole, and `fmt` is first read when it is printed. With only
    options, it returns a function that takes the rest.

    Examples:
        >>> tinyfn.jit(lambda x: tinyfn.debug.print("total: {}", x.sum()))(fnp.arange(4))
        total: 6
    """
    return _now_or_later(_print, fmt, args, kwargs)


@overload
def log(
    fmt: str,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> None: ...
@overload
def log(
    *, ordered: bool = False, partitioned: bool = False, skip_format_check: bool = False
) -> Callable[..., None]: ...
def log(
    fmt: str | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    skip_format_check: bool = False,
    **kwargs: Any,
) -> Any:
    """Like `print`, but the text goes to the handlers of the logger "tinyfn.debug", as INFO from the caller's line."""
    return _now_or_later(_log, fmt, args, kwargs)


_publish(globals())
