"""`linear_util` and `api_util`: functions of flat arguments, in the wrapper that JAX's tracing functions take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.core.pytree import flatten_sorted
from tinyfn.core.treedef import PyTreeDef


class DebugInfo(NamedTuple):
    traced_for: str
    func_src_info: str


class WrappedFun(NamedTuple):
    call_wrapped: Callable[..., Any]
    debug_info: DebugInfo | None = None


class Store:
    """Holds what a transformation learns while the function runs, such as the structure of its result."""

    def store(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        if not hasattr(self, "_value"):
            raise RuntimeError("this is known only once the wrapped function has been called.")
        return self._value


def debug_info(traced_for: str, fun: Callable[..., Any], args: Any, kwargs: Any, **details: Any) -> DebugInfo:
    return DebugInfo(traced_for, getattr(fun, "__name__", type(fun).__name__))


def wrap_init(
    f: Callable[..., Any], params: Any = None, *, debug_info: DebugInfo | None = None
) -> WrappedFun:
    return WrappedFun(functools.partial(f, **params) if params else f, debug_info)


def transformation2(transform: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """Makes `transform(f, *options, *args)` a function from a WrappedFun and the options to another."""
    return lambda fun, *options: fun._replace(
        call_wrapped=functools.partial(transform, fun.call_wrapped, *options)
    )


def transformation_with_aux2(transform: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Store]]:
    """Like `transformation2`. `transform` gets a Store after the function, and that is returned too."""
    return lambda fun, *options: (transformation2(transform)(fun, store := Store(), *options), store)


def _around(generator: Callable[..., Any], f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The generator yields the arguments for `f`, is sent its result, and yields the final one."""
    steps = generator(*args, **kwargs)
    try:
        args, kwargs = next(steps)
        return steps.send(f(*args, **kwargs))
    finally:
        steps.close()


def transformation(generator: Callable[..., Any]) -> Callable[..., WrappedFun]:
    return transformation2(functools.partial(_around, generator))


def transformation_with_aux(generator: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Store]]:
    def transform(f: Callable[..., Any], store: Store, *args: Any, **kwargs: Any) -> Any:
        result, aux = _around(generator, f, *args, **kwargs)
        store.store(aux)
        return result

    return transformation_with_aux2(transform)


def _leaves(result: Any, store: Store) -> Sequence[Any]:
    leaves, structure = flatten_sorted(result)
    store.store(PyTreeDef(structure))
    return leaves


@transformation_with_aux2
def flatten_fun(f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any) -> Sequence[Any]:
    """`in_tree` is the structure of `(args, kwargs)`. The Store gives that of the result."""
    given: Any = in_tree.unflatten(leaves)
    return _leaves(f(*given[0], **given[1]), store)


@transformation_with_aux2
def flatten_fun_nokwargs(
    f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any
) -> Sequence[Any]:
    given: Any = in_tree.unflatten(leaves)
    return _leaves(f(*given), store)
