"""Treats a tree of arrays as one long vector. `tinyfn.tree` exports these functions."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, promote
from tinyfn.core.promotion import inexact_dtype
from tinyfn.core.pytree import Tree
from tinyfn.ir import dtypes
from tinyfn.lax.linalg.lengths import length
from tinyfn.tree_util import tree_leaves, tree_map


def add(tree: Tree, *others: Any) -> Tree:
    """The sum of trees of one structure, leaf by leaf. JAX has no such function.

    Examples:
        >>> tinyfn.tree.add({"w": fnp.ones(2)}, {"w": fnp.arange(2.0)})
        {'w': Array([1., 2.], dtype=float32)}
    """
    return tree_map(_leaf_sum, tree, *others)


def _leaf_sum(*terms: ArrayLike) -> Array:
    """A running sum of 16-bit floats would stall, so it is taken in float32 and rounded once."""
    leaves = promote("tree.add", *terms)
    dtype = leaves[0]._aval.dtype
    if len(leaves) > 2 and dtype.is_narrow_float:
        return convert(_leaf_sum(*[convert(x, dtypes.float32) for x in leaves]), dtype)
    return functools.reduce(operator.add, leaves)


def scale(scalar: ArrayLike, tree: Tree) -> Tree:
    """`scalar` times each leaf. JAX has no such function."""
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
    """The inner product of two trees, as if each were one long vector. JAX has no such function.

    `a` is conjugated, and 16-bit floats give a float32.
    """
    terms = tree_leaves(tree_map(_leaf_dot, a, b))
    return functools.reduce(operator.add, terms) if terms else as_array(0.0)


def norm(tree: Any) -> Array:
    """The Euclidean length of all the leaves together. 16-bit floats give a float32. JAX has no such function.

    Examples:
        >>> round(float(tinyfn.tree.norm({"w": fnp.array([3.0]), "b": 4.0})))
        5
    """
    leaves = [as_array(x, "tree.norm") for x in tree_leaves(tree)]
    leaves = [convert(x, inexact_dtype(x._aval.dtype), x.weak_type) for x in leaves]
    return length(leaves) if leaves else as_array(0.0)
