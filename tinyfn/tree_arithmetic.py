"""Treats a tree of arrays as one long vector. `tinyfn.tree` exports these functions."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, promote
from tinyfn.core.promotion import inexact_dtype
from tinyfn.ir import dtypes
from tinyfn.lax.linalg.lengths import length
from tinyfn.tree_util import tree_leaves, tree_map


def add(tree: Any, *others: Any) -> Any:
    """The sum of trees of one structure, leaf by leaf."""
    return tree_map(_leaf_sum, tree, *others)


def _leaf_sum(*terms: ArrayLike) -> Array:
    """A running sum of 16-bit floats would stall, so it is taken in float32 and rounded once."""
    leaves = promote("tree.add", *terms)
    dtype = leaves[0]._aval.dtype
    if len(leaves) > 2 and dtype.is_narrow_float:
        return convert(_leaf_sum(*[convert(x, dtypes.float32) for x in leaves]), dtype)
    return functools.reduce(operator.add, leaves)


def scale(scalar: ArrayLike, tree: Any) -> Any:
    """`scalar` times each leaf."""
    return tree_map(lambda x: _leaf_product(as_array(x, "tree.scale"), scalar), tree)


def _leaf_product(x: Array, scalar: ArrayLike) -> Array:
    """A 16-bit leaf is multiplied in float32, since a scalar such as a loss scale may not fit its dtype."""
    dtype = promote("tree.scale", x, scalar)[0]._aval.dtype
    return convert(convert(x, dtypes.float32) * scalar, dtype) if dtype.is_narrow_float else x * scalar


def _leaf_dot(x: ArrayLike, y: ArrayLike) -> Array:
    a, b = promote("tree.dot", x, y)
    if a.shape != b.shape:
        raise ValueError(
            f"tree.dot: leaves in the same place must have one shape, got {a.shape} and {b.shape}."
        )
    if a._aval.dtype.is_narrow_float or a._aval.dtype.is_bool:
        a, b = convert(a, dtypes.float32), convert(b, dtypes.float32)
    return lax.reduce_sum(lax.mul(lax.conj(a) if a._aval.dtype.is_complex else a, b), range(a.ndim))


def dot(a: Any, b: Any) -> Array:
    """The inner product of two trees, with `a` conjugated. 16-bit floats give a float32."""
    terms = tree_leaves(tree_map(_leaf_dot, a, b))
    return functools.reduce(operator.add, terms) if terms else as_array(0.0)


def norm(tree: Any) -> Array:
    """The Euclidean length of all the leaves together. 16-bit floats give a float32."""
    leaves = [as_array(x, "tree.norm") for x in tree_leaves(tree)]
    leaves = [convert(x, inexact_dtype(x._aval.dtype), x.weak_type) for x in leaves]
    return length(leaves) if leaves else as_array(0.0)
