"""Turns a tree of arrays into one vector, and back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.promotion import join
from tinyfn.core.pytree import Tree, TreeDef, flatten_sorted
from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.dtypes import DType

__all__ = ["ravel_pytree"]


@dataclass(frozen=True)
class _Unravel:
    """Equal for equal layouts, so that as a static argument it does not make `jit` trace again."""

    structure: TreeDef
    types: tuple[Type, ...]
    common: DType

    def __call__(self, vector: ArrayLike) -> Any:
        flat, sizes = as_array(vector, "unravel"), [math.prod(shape) for shape, _ in self.types]
        if flat.shape != (sum(sizes),):
            raise ValueError(f"unravel needs a vector of {sum(sizes)} elements, got shape {flat.shape}.")
        leaves = [lax.reshape(piece, shape) for piece, (shape, _) in zip(lax.split(flat, sizes), self.types)]
        if any(dtype is not self.common for _, dtype in self.types):
            if flat._aval.dtype is not self.common:
                raise TypeError(
                    f"unravel: the tree has mixed dtypes, so it needs {self.common}, not {flat.dtype}."
                )
            leaves = [convert(leaf, dtype) for leaf, (_, dtype) in zip(leaves, self.types)]
        return self.structure.unflatten(leaves)


def ravel_pytree(pytree: Tree) -> tuple[Array, Callable[[ArrayLike], Tree]]:
    """Joins all the leaves into one vector of their common dtype, as an optimiser or a solver may need.

    It returns the vector, and the function that turns any such vector back into a tree.

    Examples:
        >>> vector, unravel = tinyfn.flatten_util.ravel_pytree({"b": 1.0, "w": fnp.array([2.0, 3.0])})
        >>> vector
        Array([1., 2., 3.], dtype=float32)
        >>> unravel(2 * vector)["w"]
        Array([4., 6.], dtype=float32)
    """
    leaves, structure = flatten_sorted(pytree)
    arrays = [as_array(leaf, "ravel_pytree") for leaf in leaves]
    types = tuple([Type(x.shape, x._aval.dtype) for x in arrays])
    common = join((dtype, False) for _, dtype in types)[0] if types else dtypes.float32
    pieces = [lax.reshape(convert(x, common), (x.size,)) for x in arrays]
    vector = lax.concatenate(pieces, 0) if pieces else lax.empty((0,), common.storage)
    return vector, _Unravel(structure, types, common)
