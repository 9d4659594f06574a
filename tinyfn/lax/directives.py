"""Functions that leave values as they are, and tell the transforms or the compiler how to treat them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.devices import current_device
from tinyfn.core.trace import Tracer
from tinyfn.ir import build
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import HostValue, Tree
from tinyfn.lax.creation import full
from tinyfn.transforms.callbacks import effect
from tinyfn.tree_util import tree_flatten, tree_map

_Function = TypeVar("_Function", bound=Callable[..., object])


def _without_gradient(x: Any) -> Any:
    if isinstance(x, Tracer) and x._aval.dtype.is_inexact:
        return apply(build.elementwise, Op.STOP_GRADIENT, x, weak=x._aval.weak)
    return as_array(x) if isinstance(x, np.ndarray | np.generic | int | float | complex) else x


def stop_gradient(x: Tree | HostValue) -> Tree:
    """`x`, an array or a pytree of them, as a constant: its value is unchanged, and its derivative is zero.

    Examples:
        >>> float(tinyfn.grad(lambda x: x * lax.stop_gradient(x))(3.0))
        3.0
    """
    return cast(Tree, tree_map(_without_gradient, x))


def optimization_barrier(operand: Tree | HostValue, /) -> Tree:
    """`operand`, a tree of arrays, of which none is used before all have been computed."""
    leaves, structure = tree_flatten(operand)
    arrays: list[Array] = [as_array(x, "optimization_barrier") for x in leaves]
    result: Any = structure.unflatten([apply(build.barrier, x, arrays, weak=x._aval.weak) for x in arrays])
    return result


def create_token(_: object = None) -> Array:
    """A value with no data, which only carries an order: pass it through `optimization_barrier` with arrays."""
    return full((0,), False, bool)


def after_all(*operands: Array) -> Array:
    """A token that is ready once all of the given tokens are."""
    return apply(build.barrier, create_token(), [as_array(x, "after_all") for x in operands])


def dce_sink(val: object, *, prevent_mlir_dce: bool = False) -> None:
    """Uses `val`, a tree of arrays, so that it is not dropped as dead code.

    Only with `prevent_mlir_dce` is it certain to be computed, which costs a call to the host. Without, as in
    JAX, the compiler may still drop it.
    """
    arrays = [as_array(x, "dce_sink") for x in tree_flatten(val)[0]]
    if prevent_mlir_dce:
        effect(lambda *_: None, arrays, {})


def stage(x: ArrayLike, /) -> Array:
    """`x` as an array. While a function is being staged, as under `jit`, the result is a tracer."""
    array = as_array(x, "stage")
    return apply(_same, array, weak=array._aval.weak)


def _same(x: UOp) -> UOp:
    return x


def composite(decomposition: _Function, name: str, version: int = 0) -> _Function:
    """A function that computes `decomposition`, with arrays by position and attributes by keyword.

    `name` and `version` let a compiler substitute its own operation for it. tinyfn's never does.
    """

    @functools.wraps(decomposition)
    def composed(*args: Any, **attributes: Any) -> Any:
        return decomposition(*tree_map(lambda x: as_array(x, name), args), **attributes)

    return cast(_Function, composed)


def platform_dependent(
    *args: object, default: Callable[..., Tree] | None = None, **per_platform: Callable[..., Tree]
) -> Tree:
    """Calls the function for the platform in use on `args`, or else `default`.

    Each keyword names a platform, such as `cpu=`, `cuda=` or `rocm=`. The choice is made at the call, from the
    current device, and the other functions are not traced.

    Examples:
        >>> lax.platform_dependent(fnp.arange(3), cpu=lambda x: 2 * x, default=lambda x: x + x)
        Array([0, 2, 4], dtype=int32)
    """
    name = {"nv": "cuda", "amd": "rocm"}.get(current_device().backend, current_device().backend)
    function = per_platform.get(name, default)
    if function is None:
        raise NotImplementedError(
            f"platform_dependent got functions for {sorted(per_platform)}, but runs on {name}. "
            f"Add {name}= or default=."
        )
    return function(*args)
