"""Labels a function's operations with its name."""

from collections.abc import Callable
from typing import Any, TypeVar

from tinyfn.core.call_sites import named_scope

F = TypeVar("F", bound=Callable[..., Any])


def named_call(fun: F, *, name: str | None = None) -> F:
    """`fun`, run inside `named_scope(name)`. The name defaults to the function's own.

    Examples:
        >>> layer = tinyfn.named_call(nn.relu, name="activation")
        >>> layer(fnp.array([-1.0, 2.0]))
        Array([0., 2.], dtype=float32)
    """
    if not callable(fun):
        raise TypeError(f"named_call needs a function, but got {fun!r}. To label a block, use named_scope.")
    return named_scope(getattr(fun, "__name__", type(fun).__name__) if name is None else name)(fun)
