"""Calls back into Python from traced code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import as_array
from tinyfn.core.promotion import float0
from tinyfn.core.pytree import flatten, flatten_sorted, leaf_names
from tinyfn.core.trace import TOKEN
from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback, Type
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.sizes import is_dynamic
from tinyfn.transforms.snapshots import as_of_now, copied
from tinyfn.transforms.staging import abstract, flatten_arrays

_PER_MEMBER, _ON_STACKS = (None, "sequential", "sequential_unrolled"), ("expand_dims", "broadcast_all")
# If there is one, it gives the exception that the caller gets in place of a callback's own.
translators: list[Callable[[Exception], Exception]] = []


def _copies(buffers: Sequence[NDArray], avals: Sequence[Aval]) -> list[Array]:
    """Compiled code reuses its buffers, and a callback may keep what it is given."""
    return [Array(aval._replace(shape=x.shape), np.array(x, order="C")) for x, aval in zip(buffers, avals)]


def _narrowed(x: NDArray, promised: np.dtype[Any]) -> NDArray:
    """Python's floats and NumPy's defaults are 64 bits wide, so such a result is taken for the promised dtype."""
    if x.dtype == float0:  # In a graph it is a byte that nothing reads.
        return np.zeros(x.shape, promised)
    return x.astype(promised if x.dtype.kind == promised.kind and x.dtype.itemsize >= 8 else x.dtype)


def _called(callback: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return callback(*args, **kwargs)
    except Exception as error:
        if not translators:
            raise
        raise translators[-1](error) from None


def _with_results(
    caller: str, callback: Callable[..., Any], promise: Any, given: Any, has_effect: bool, **options: bool
) -> Any:
    """`given` is `(args, kwargs)`, and `options` are those of `Callback`."""
    leaves, structure = flatten_arrays(given, caller, "arguments")
    avals = [x._aval for x in leaves]
    promised, outline = flatten_sorted(promise)
    types = tuple(abstract(x, caller).type for x in promised)
    callback = as_of_now(callback)

    def call(*buffers: NDArray) -> list[NDArray]:
        arguments: Any = structure.unflatten(_copies(buffers, avals))
        returned = _called(callback, *arguments)
        results = [np.asarray(x) for x in flatten(returned)[0]]
        if len(results) != len(types):
            raise RuntimeError(
                f"{caller} promised {leaf_names(outline, 'result')}, but got {len(results)} arrays."
            )
        token = [np.zeros((), np.uint8)] * has_effect
        return [_narrowed(x, type.dtype.storage) for x, type in zip(results, types)] + token

    arg = Callback(call, types + (Type((), dtypes.token),) * has_effect, from_user=True, **options)
    return outline.unflatten(apply_multi_result(arg, [*leaves, TOKEN] if has_effect else leaves))


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """Calls `callback(*args, **kwargs)` in plain Python from traced code, as for a function of NumPy's or SciPy's.

    The callback must have no effects, since a call whose result is unused is dropped. It has no derivative, unless
    `custom_jvp` or `custom_vjp` gives it one. Unlike in JAX, an exception that it raises reaches the caller as it is.

    Args:
        callback: It gets arrays with real values, and returns a pytree of arrays.
        result_shape_dtypes: That pytree, with an array or a `ShapeDtypeStruct` for the type of each leaf.
        *args: Pytrees of arrays, as are the keyword arguments.
        vmap_method: What `vmap` does. By default it calls once for each member, where JAX raises. With "broadcast_all"
            or "expand_dims" it calls once, on whole stacks. An argument that the members share is repeated by the
            first, and gets a first axis of length 1 from the second.

    Examples:
        >>> @tinyfn.jit
        ... def median(x):
        ...     return tinyfn.pure_callback(np.median, tinyfn.ShapeDtypeStruct((), x.dtype), x)
        >>> median(fnp.array([5.0, 1.0, 2.0]))
        Array(2., dtype=float32)
    """
    if vmap_method not in (methods := [*_PER_MEMBER, *_ON_STACKS]):
        raise ValueError(f"pure_callback: vmap_method must be one of {methods}, got {vmap_method!r}.")
    options = dict(batched=vmap_method in _ON_STACKS, broadcasts=vmap_method == "expand_dims")
    return _with_results("pure_callback", callback, result_shape_dtypes, (args, kwargs), False, **options)


def io_callback(
    callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any, ordered: bool = False, **kwargs: Any
) -> Any:
    """Like `pure_callback`, for a function with effects: it runs each time, even if nothing uses its result.

    Effects always keep the program's order, so `ordered` changes nothing. Under `vmap` it is called for each member.
    """
    return _with_results("io_callback", callback, result_shape_dtypes, (args, kwargs), True)


def effect(callback: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Calls `callback` each time the program gets here, after every earlier effect."""
    leaves, structure = flatten_sorted((args, kwargs))
    leaves = [as_array(x) if is_dynamic(x) else x for x in leaves]
    is_array = [isinstance(x, Array) for x in leaves]
    avals, others = [x._aval for x in pick(leaves, is_array)], [*map(copied, omit(leaves, is_array))]
    callback = as_of_now(callback)

    def call(*buffers: NDArray) -> list[NDArray]:
        given: Any = structure.unflatten(merge(is_array, _copies(buffers, avals), others))
        _called(callback, *given)
        return [np.zeros((), np.uint8)]

    arg = Callback(call, (Type((), dtypes.token),), from_user=True)
    apply_multi_result(arg, [*pick(leaves, is_array), TOKEN])


def effects_barrier() -> None:
    """Waits for the effects of earlier calls. A call returns only after its own, so there are none."""
