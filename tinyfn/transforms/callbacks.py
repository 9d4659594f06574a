"""Calls back into Python from traced code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.pytree import flatten, flatten_sorted, leaf_names
from tinyfn.core.trace import TOKEN
from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback, Type
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.transforms.snapshots import as_of_now, copied
from tinyfn.transforms.staging import abstract, flatten_arrays

_PER_MEMBER, _ON_STACKS = (None, "sequential", "sequential_unrolled"), ("expand_dims", "broadcast_all")


def _copies(buffers: Sequence[NDArray], avals: Sequence[Aval]) -> list[Array]:
    """Compiled code reuses its buffers, and a callback may keep what it is given."""
    return [Array(aval._replace(shape=x.shape), np.array(x, order="C")) for x, aval in zip(buffers, avals)]


def _narrowed(x: NDArray, promised: np.dtype[Any]) -> NDArray:
    """Python's floats and NumPy's defaults are 64 bits wide, so such a result is taken for the promised dtype."""
    return x.astype(promised if x.dtype.kind == promised.kind and x.dtype.itemsize >= 8 else x.dtype)


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback(*args, **kwargs)`, run in Python. It has no effects, so an unused call is dropped.

    Its result has the shapes and dtypes of `result_shape_dtypes`. Under `vmap` it is called for each
    member, or once on whole stacks if `vmap_method` is "broadcast_all" or "expand_dims".
    """
    if vmap_method not in (methods := [*_PER_MEMBER, *_ON_STACKS]):
        raise ValueError(f"pure_callback: vmap_method must be one of {methods}, got {vmap_method!r}.")
    leaves, structure = flatten_arrays((args, kwargs), "pure_callback", "arguments")
    avals = [x._aval for x in leaves]
    promised, outline = flatten_sorted(result_shape_dtypes)
    types = tuple(abstract(x, "pure_callback").type for x in promised)
    callback = as_of_now(callback)

    def call(*buffers: NDArray) -> list[NDArray]:
        given: Any = structure.unflatten(_copies(buffers, avals))
        results = [np.asarray(x) for x in flatten(callback(*given[0], **given[1]))[0]]
        if len(results) != len(types):
            names = leaf_names(outline, "result")
            raise RuntimeError(f"pure_callback promised {names}, but got {len(results)} arrays.")
        return [_narrowed(x, type.dtype.storage) for x, type in zip(results, types)]

    arg = Callback(call, types, vmap_method in _ON_STACKS, from_user=True)
    return outline.unflatten(apply_multi_result(arg, leaves))


def effect(callback: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Calls `callback` each time the program gets here, after every earlier effect."""
    leaves, structure = flatten_sorted((args, kwargs))
    is_array = [isinstance(x, Array) for x in leaves]
    avals, others = [x._aval for x in pick(leaves, is_array)], [*map(copied, omit(leaves, is_array))]
    callback = as_of_now(callback)

    def call(*buffers: NDArray) -> list[NDArray]:
        given: Any = structure.unflatten(merge(is_array, _copies(buffers, avals), others))
        callback(*given[0], **given[1])
        return [np.zeros((), np.uint8)]

    arg = Callback(call, (Type((), dtypes.token),), from_user=True)
    apply_multi_result(arg, [*pick(leaves, is_array), TOKEN])


def effects_barrier() -> None:
    """Waits for the effects of earlier calls. A call returns only after its own, so there are none."""
