"""Functions that leave values as they are, and tell the transforms or the compiler how to treat them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array
from tinyfn.core.devices import current_device
from tinyfn.core.trace import Tracer
from tinyfn.ir import build
from tinyfn.ir.ops import Op
from tinyfn.tree_util import tree_flatten, tree_map

_Tree = TypeVar("_Tree")


def _without_gradient(x: Any) -> Any:
    if isinstance(x, Tracer) and x._aval.dtype.is_inexact:
        return apply(build.elementwise, Op.STOP_GRADIENT, x, weak=x._aval.weak)
    return as_array(x) if isinstance(x, np.ndarray | np.generic | int | float | complex) else x


def stop_gradient(x: _Tree) -> _Tree:
    """`x`, an array or a tree of them, as a constant: derivatives do not pass through it."""
    return tree_map(_without_gradient, x)


def optimization_barrier(operand: _Tree, /) -> _Tree:
    """`operand`, a tree of arrays, of which none is used before all have been computed."""
    leaves, structure = tree_flatten(operand)
    arrays: list[Array] = [as_array(x, "optimization_barrier") for x in leaves]
    result: Any = structure.unflatten([apply(build.barrier, x, arrays, weak=x._aval.weak) for x in arrays])
    return result


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Calls the function named after the platform in use, such as `cpu=`, or else `default`, on `args`."""
    name = {"nv": "cuda", "amd": "rocm"}.get(current_device().backend, current_device().backend)
    function = per_platform.get(name, default)
    if function is None:
        raise NotImplementedError(
            f"platform_dependent got functions for {sorted(per_platform)}, but runs on {name}. "
            f"Add {name}= or default=."
        )
    return function(*args)
