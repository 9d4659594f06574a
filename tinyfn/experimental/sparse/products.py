"""Sums of products in which a factor, or the result, is sparse.

As in `einsum`, each axis has a label, and the labels that the result lacks are summed over.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import promote
from tinyfn.experimental.sparse import movement
from tinyfn.experimental.sparse.entries import Entries, gather, in_batch, listed, masked, pick, scatter
from tinyfn.experimental.sparse.ordering import compact, distinct, join, may_wrap
from tinyfn.ir.args import Shape

Operand = Entries | Array
Labels = Sequence[Hashable]
_ENTRY = "entry"  # The label of the axis that numbers the entries.


def astype(e: Entries, dtype: Any) -> Entries:
    """Duplicates are summed first, unless the conversion is linear up to rounding."""
    if e.dtype != fnp.dtype(dtype) and (may_wrap(e) or not fnp.issubdtype(dtype, fnp.inexact)):
        e = distinct(e)
    return replace(e, values=e.values.astype(dtype))


def promoted(caller: str, *operands: Any) -> list[Any]:
    """Sparse and dense operands in their common dtype."""
    arrays = promote(caller, *[x.values if isinstance(x, Entries) else x for x in operands])
    return [_converted(x, y.dtype) if isinstance(x, Entries) else y for x, y in zip(operands, arrays)]


def _ordered(x: Any, labels: Labels, wanted: Labels) -> Any:
    axes = [labels.index(label) for label in wanted]
    return movement.transpose(x, axes) if isinstance(x, Entries) else x.transpose(axes)


def _dense_product(a: Array, a_labels: Labels, b: Array, b_labels: Labels, out: Labels) -> Array:
    shared = [x for x in a_labels if x in b_labels]
    summed, batch = [x for x in shared if x not in out], [x for x in shared if x in out]
    numbers: Any = [
        [[each.index(x) for x in group] for each in (a_labels, b_labels)] for group in (summed, batch)
    ]
    found = batch + [x for x in (*a_labels, *b_labels) if x not in shared]
    return _ordered(lax.dot_general(a, b, numbers), found, out)


def _blocks(x: Array, labels: Labels, coords: dict[Hashable, Array], stored: Array) -> tuple[Array, Labels]:
    """The block of `x` that each entry meets, and the labels of the result."""
    indexed, rest = [k for k in labels if k in coords], [k for k in labels if k not in coords]
    return gather(_ordered(x, labels, indexed + rest), [coords[k] for k in indexed], stored), [_ENTRY, *rest]


def _with_dense(e: Entries, e_labels: Labels, x: Array, x_labels: Labels, out: Labels) -> Array:
    """Gathers the block of `x` that each entry meets, multiplies, and adds the product to its place."""
    e = movement.loosened(e, 0, e.n_dense)
    coords, dtype = dict(zip(e_labels, e.coords)), e.dtype
    placed, rest = [k for k in out if k in coords], [k for k in out if k not in coords]
    values, (blocks, labels) = e.values, _blocks(x, x_labels, coords, e.stored)
    if fnp.issubdtype(dtype, fnp.floating) and dtype.itemsize < 4:
        values, blocks = values.astype(fnp.float32), blocks.astype(fnp.float32)
    terms = _dense_product(values, [_ENTRY, *e_labels[e.first_dense :]], blocks, labels, [_ENTRY, *rest])
    extents = tuple([e.shape[e_labels.index(k)] for k in placed])
    sums = scatter(terms, [coords[k] for k in placed], extents, 1)
    return _ordered(sums.astype(dtype), placed + rest, out)


def _with_sparse(a: Entries, a_labels: Labels, b: Entries, b_labels: Labels, out: Labels) -> Entries:
    """Multiplies the pairs of entries that agree on the shared axes. Common batch axes stay batch axes."""
    common = range(min(a.n_batch, b.n_batch, len(out)) + 1)
    n_batch = max(k for k in common if list(a_labels[:k]) == list(b_labels[:k]) == list(out[:k]))
    a, b = (distinct(movement.loosened(e, n_batch, 0)) for e in (a, b))
    a_coords, b_coords = dict(zip(a_labels[n_batch:], a.coords)), dict(zip(b_labels[n_batch:], b.coords))
    extents = dict(zip((*a_labels, *b_labels), a.shape + b.shape))
    shared = [k for k in a_coords if k in b_coords]

    # Without duplicates, an entry has at most one partner for each position along the other's own axes.
    a_own, b_own = (math.prod(extents[k] for k in each if k not in shared) for each in (a_coords, b_coords))
    bound = min(a.nse * min(b.nse, b_own), b.nse * min(a.nse, a_own))
    left, right, stored = join(a, [a_coords[k] for k in shared], b, [b_coords[k] for k in shared], bound)
    values = masked(pick(a.values, left), stored) * masked(pick(b.values, right), stored)
    coords = [pick(a_coords[k], left) if k in a_coords else pick(b_coords[k], right) for k in out[n_batch:]]
    shape = tuple([extents[k] for k in out])
    return compact(listed(values, coords, stored, shape, a.index_dtype, all(k in out for k in shared)))


def contract(a: Any, a_labels: Labels, b: Any, b_labels: Labels, out: Labels) -> Operand:
    """The result is sparse if both factors are. They have one dtype, and each summed label is on both."""
    if isinstance(a, Entries):
        return (_with_sparse if isinstance(b, Entries) else _with_dense)(a, a_labels, b, b_labels, out)
    if isinstance(b, Entries):
        return _with_dense(b, b_labels, a, a_labels, out)
    return _dense_product(a, a_labels, b, b_labels, out)


def _converted(x: Operand, dtype: Any) -> Operand:
    if x.dtype == dtype:
        return x
    return astype(x, dtype) if isinstance(x, Entries) else x.astype(dtype)


def contract_as(
    dtype: Any, a: Operand, a_labels: Labels, b: Operand, b_labels: Labels, out: Labels
) -> Operand:
    """`contract` with a result of `dtype`. It is computed in that dtype, or in the factors' if that is wider."""
    wide = fnp.result_type(a.dtype, b.dtype, dtype)
    return _converted(contract(_converted(a, wide), a_labels, _converted(b, wide), b_labels, out), dtype)


def labels_of(caller: str, a: Shape, b: Shape, dimension_numbers: Any) -> tuple[Labels, Labels, Labels]:
    """The labels of both factors and of the result, for the `dimension_numbers` of `lax.dot_general`."""
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_axes, b_axes = [*a_batch, *a_summed], [*b_batch, *b_summed]
    are_axes = all(len(set(axes) & set(range(len(x)))) == len(axes) for axes, x in ((a_axes, a), (b_axes, b)))
    if not are_axes or len(a_batch) != len(b_batch) or [a[k] for k in a_axes] != [b[k] for k in b_axes]:
        raise TypeError(
            f"{caller}: dimension_numbers={dimension_numbers} must pair distinct axes of equal size, "
            f"but the shapes are {a} and {b}."
        )
    partner = dict(zip(b_axes, a_axes))
    b_labels = [partner.get(k, len(a) + k) for k in range(len(b))]
    return (
        list(range(len(a))),
        b_labels,
        [*a_batch, *[k for k in (*range(len(a)), *b_labels) if k not in a_axes]],
    )


def _without_broadcast_axes(x: Any, labels: Labels, extents: dict[Any, int]) -> tuple[Any, Labels]:
    axes = tuple([axis for axis, k in enumerate(labels) if x.shape[axis] != extents.get(k, x.shape[axis])])
    kept = [k for axis, k in enumerate(labels) if axis not in axes]
    return movement.squeeze(x, axes) if isinstance(x, Entries) else x.squeeze(axes), kept


def broadcast_contract(a: Operand, a_last: Labels, b: Operand, b_last: Labels, out_last: Labels) -> Operand:
    """`contract` with labels for the last axes alone. The others broadcast, without a copy of either factor."""
    leading = fnp.broadcast_shapes(a.shape[: a.ndim - len(a_last)], b.shape[: b.ndim - len(b_last)])
    extents = dict(enumerate(leading, -len(leading)))
    a, a_labels = _without_broadcast_axes(a, [*range(len(a_last) - a.ndim, 0), *a_last], extents)
    b, b_labels = _without_broadcast_axes(b, [*range(len(b_last) - b.ndim, 0), *b_last], extents)
    return contract(a, a_labels, b, b_labels, [*extents, *out_last])


def matmul(a: Any, b: Any) -> Operand:
    a, b = promoted("matmul", a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise TypeError(f"matmul: arrays of the shapes {a.shape} and {b.shape} cannot be multiplied.")
    rows, columns = ["row"][: a.ndim - 1], ["column"][: b.ndim - 1]
    return broadcast_contract(a, [*rows, "inner"], b, ["inner", *columns], rows + columns)


def sampled(a: Array, a_labels: Labels, b: Array, b_labels: Labels, out: Labels, where: Entries) -> Array:
    """The elements of a dense product at the entries of `where`. No others are computed."""
    coords = dict(zip(out, [c.ravel() for c in in_batch(*where.coords, like=where.stored)]))
    stored = where.stored.ravel()
    factors = (*_blocks(a, a_labels, coords, stored), *_blocks(b, b_labels, coords, stored))
    return _dense_product(*factors, [_ENTRY, *out[where.first_dense :]]).reshape(where.values.shape)
