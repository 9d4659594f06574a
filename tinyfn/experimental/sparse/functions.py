"""The functions `bcoo_*` and `bcsr_*`, which take their arguments as their namesakes in `lax` do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, cast, overload

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, normalize_axis
from tinyfn.experimental.sparse import indexing, movement, ordering, products
from tinyfn.experimental.sparse.base import JAXSparse, as_axes, as_shape
from tinyfn.experimental.sparse.entries import Entries, elements_at, masked
from tinyfn.experimental.sparse.formats import BCOO, BCSR
from tinyfn.lax.products import PrecisionLike
from tinyfn.numpy.operands import ArrayOrList

_Format = TypeVar("_Format", bound=JAXSparse)
_DimensionNumbers = Sequence[Sequence[Sequence[int]]]


def _sparse(caller: str, mat: _Format, sharding: Any = None) -> _Format:
    if not isinstance(mat, JAXSparse):
        raise TypeError(f"{caller} needs a sparse array, but got {type(mat).__name__}. Use BCOO.fromdense.")
    if sharding is not None:
        raise NotImplementedError(f"{caller}: `sharding` is not supported. Use device_put on the result.")
    return mat


def bcoo_todense(mat: JAXSparse) -> Array:
    """The dense array that the sparse `mat` stands for. It may have any format."""
    return _sparse("bcoo_todense", mat).todense()


def bcoo_fromdense(
    mat: ArrayOrList,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCOO:
    """The nonzero elements of `mat`, as a `BCOO`. `BCOO.fromdense` describes the options."""
    return BCOO.fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)


def bcsr_fromdense(
    mat: ArrayOrList,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: DTypeLike = np.int32,
) -> BCSR:
    """The nonzero elements of `mat`, as a `BCSR`. `BCOO.fromdense` describes the options."""
    return BCSR.fromdense(mat, nse=nse, n_batch=n_batch, n_dense=n_dense, index_dtype=index_dtype)


def bcoo_extract(sparr: _Format, arr: ArrayOrList, *, assume_unique: bool | None = None) -> _Format:
    """The elements of the dense `arr` at the indices of `sparr`, as a sparse array with those indices.

    A repeated index gets its element once, and zeros after that. `assume_unique=True` skips the search for repeats.
    """
    e, arr = _sparse("bcoo_extract", sparr)._entries(), fnp.asarray(arr)
    if arr.shape != e.shape:
        raise ValueError(f"bcoo_extract: {sparr} does not have the array's shape, {arr.shape}.")
    values = elements_at(e, arr)
    is_unique = e.is_unique if assume_unique is None else assume_unique
    return sparr._with_data(values if is_unique else masked(values, ordering.first_occurrences(e)))


def bcsr_extract(indices: ArrayOrList, indptr: ArrayOrList, mat: ArrayOrList) -> Array:
    """The elements of `mat` at the places that a BCSR's `indices` and `indptr` name."""
    indices, mat = fnp.asarray(indices), fnp.asarray(mat)
    zeros = fnp.zeros(indices.shape + mat.shape[indices.ndim + 1 :], bool)
    return bcoo_extract(BCSR((zeros, indices, indptr), shape=mat.shape), mat).data


def bcoo_sum_duplicates(mat: _Format, nse: int | None = None) -> _Format:
    """The same array with sorted, distinct indices. Entries whose value is zero are kept.

    `nse` is the number of entries to keep. `jit` and `vmap` need it, and any beyond it are lost.
    """
    return _sparse("bcoo_sum_duplicates", mat).sum_duplicates(nse, remove_zeros=False)


def bcoo_sort_indices(mat: _Format) -> _Format:
    """The same entries in row-major order, with padding last."""
    return _sparse("bcoo_sort_indices", mat).sort_indices()


def bcoo_update_layout(
    mat: BCOO, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
) -> BCOO:
    """The same array with other numbers of batch and dense axes. See `BCOO.update_layout`."""
    return mat.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=on_inefficient)


def bcoo_transpose(mat: _Format, *, permutation: Sequence[int]) -> _Format:
    """The sparse array whose axis `k` is axis `permutation[k]` of `mat`."""
    return cast(_Format, _sparse("bcoo_transpose", mat).transpose(permutation))


def bcoo_reshape(
    mat: _Format,
    *,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    sharding: None = None,
) -> _Format:
    """The elements of `mat` in the shape `new_sizes`, after a transpose by `dimensions` if that is given."""
    mat = _sparse("bcoo_reshape", mat, sharding)
    return cast(_Format, (mat if dimensions is None else mat.transpose(dimensions)).reshape(new_sizes))


def bcoo_squeeze(arr: _Format, *, dimensions: Sequence[int]) -> _Format:
    """`arr` without the axes `dimensions`, which must have size 1."""
    axes = as_axes("bcoo_squeeze", dimensions, _sparse("bcoo_squeeze", arr).ndim)
    if any(arr.shape[axis] != 1 for axis in axes):
        raise ValueError(f"bcoo_squeeze: the axes {dimensions} of {arr} must have size 1.")
    return arr._apply(lambda e: movement.squeeze(e, axes))


def bcoo_broadcast_in_dim(
    mat: _Format, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: None = None
) -> _Format:
    """`mat` repeated to fill `shape`, in which its axis `k` is axis `broadcast_dimensions[k]`."""
    caller, sizes = "bcoo_broadcast_in_dim", as_shape(shape)
    mat, axes = _sparse(caller, mat, sharding), as_axes(caller, broadcast_dimensions, len(sizes))
    if len(axes) != mat.ndim or any(n not in (1, sizes[axis]) for n, axis in zip(mat.shape, axes)):
        raise ValueError(f"{caller}: {mat} does not fit the axes {axes} of the shape {sizes}.")
    return mat._apply(lambda e: movement.broadcast_in_dim(e, sizes, axes))


def bcoo_concatenate(operands: Sequence[_Format], *, dimension: int) -> _Format:
    """Sparse arrays joined along the axis `dimension`, in the format of the first."""
    parts = [_sparse("bcoo_concatenate", x)._entries() for x in operands]
    if not parts:
        raise ValueError("bcoo_concatenate needs at least one array.")
    axis = normalize_axis(dimension, parts[0].ndim, "bcoo_concatenate")
    if len({(e.ndim, e.shape[:axis], e.shape[axis + 1 :]) for e in parts}) > 1:
        raise TypeError(
            f"bcoo_concatenate: the shapes {[e.shape for e in parts]} may differ only at axis {axis}."
        )
    return operands[0]._of(movement.concatenate(products.promoted("bcoo_concatenate", *parts), axis))


def bcoo_slice(
    mat: _Format,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> _Format:
    """The part of `mat` from `start_indices` up to `limit_indices`, in steps of `strides`, along each axis."""
    shape = _sparse("bcoo_slice", mat).shape
    bounds = [
        as_shape(x) for x in (start_indices, limit_indices, [1] * len(shape) if strides is None else strides)
    ]
    fits = all(0 <= start <= limit <= n and step > 0 for start, limit, step, n in zip(*bounds, shape))
    if not fits or any(len(x) != len(shape) for x in bounds):
        raise TypeError(f"bcoo_slice: the starts, limits and strides {bounds} do not fit {mat}.")
    return cast(_Format, mat[tuple(map(slice, *bounds))])


def bcoo_dynamic_slice(
    mat: _Format, start_indices: Sequence[ArrayLike] | Array, slice_sizes: Sequence[int]
) -> _Format:
    """A part of `mat` with the shape `slice_sizes`. A start may be traced, and is moved so that the part fits."""
    e, sizes = _sparse("bcoo_dynamic_slice", mat)._entries(), as_shape(slice_sizes)
    if not len(start_indices) == len(sizes) == e.ndim or not all(0 <= k <= n for k, n in zip(sizes, e.shape)):
        raise TypeError(
            f"bcoo_dynamic_slice: {len(start_indices)} starts and the sizes {sizes} do not fit {mat}."
        )
    for axis, (start, size, extent) in enumerate(zip(start_indices, sizes, e.shape)):
        e = indexing.window(e, axis, indexing.clipped(start, extent, extent - size), size)
    return mat._of(e)


def bcoo_rev(operand: _Format, dimensions: Sequence[int]) -> _Format:
    """`operand` reversed along the axes `dimensions`."""
    axes = as_axes("bcoo_rev", dimensions, _sparse("bcoo_rev", operand).ndim)
    return cast(
        _Format,
        operand[tuple([slice(None, None, -1 if axis in axes else 1) for axis in range(operand.ndim)])],
    )


def bcoo_reduce_sum(mat: _Format, *, axes: Sequence[int]) -> _Format:
    """The sum over `axes`, as a sparse array of the same dtype."""
    summed = as_axes("bcoo_reduce_sum", axes, _sparse("bcoo_reduce_sum", mat).ndim)
    return mat._apply(lambda e: movement.reduce_sum(e, summed))


def bcoo_multiply_dense(sp_mat: JAXSparse, v: Any) -> Array:
    """The values of the elementwise product with the dense `v`, which go with the indices of `sp_mat`.

    `v` must broadcast to the shape of `sp_mat`. For the product as a sparse array, write `sp_mat * v`.
    """
    e, v = _sparse("bcoo_multiply_dense", sp_mat)._entries(), v if np.isscalar(v) else fnp.asarray(v)
    if fnp.broadcast_shapes(e.shape, fnp.shape(v)) != e.shape:
        raise ValueError(f"bcoo_multiply_dense: the shape {v.shape} does not broadcast to {sp_mat}. Use `*`.")
    values = ordering.pooled(e) if ordering.may_wrap(e) and not e.is_unique else e.values
    return values * elements_at(e, fnp.asarray(v, fnp.result_type(values, v)))


def bcoo_multiply_sparse(lhs: _Format, rhs: JAXSparse) -> _Format:
    """The elementwise product of two sparse arrays."""
    return _sparse("bcoo_multiply_sparse", lhs) * _sparse("bcoo_multiply_sparse", rhs)


@overload
def bcoo_dot_general(
    lhs: _Format,
    rhs: JAXSparse,
    *,
    dimension_numbers: _DimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: None = None,
) -> _Format: ...
@overload
def bcoo_dot_general(
    lhs: JAXSparse | ArrayOrList,
    rhs: ArrayOrList,
    *,
    dimension_numbers: _DimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: None = None,
) -> Array: ...
@overload
def bcoo_dot_general(
    lhs: ArrayOrList,
    rhs: JAXSparse,
    *,
    dimension_numbers: _DimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: None = None,
) -> Array: ...
def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: _DimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: None = None,
) -> Any:
    """`lax.dot_general` with one or two sparse factors. The result is sparse if both are.

    `dimension_numbers` is `((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))`, each a sequence of axes.
    `preferred_element_type` is the result's dtype. The product has its dtype's full precision, whatever `precision`
    says. An element that is not stored stays zero, even against infinity or NaN.
    """
    caller = "bcoo_dot_general"
    if out_sharding is not None:
        raise NotImplementedError(f"{caller}: `out_sharding` is not supported. Use device_put on the result.")
    factors = [x._entries() if isinstance(x, JAXSparse) else fnp.asarray(x) for x in (lhs, rhs)]
    a, b = products.promoted(caller, *factors)
    a_labels, b_labels, out = products.labels_of(caller, a.shape, b.shape, dimension_numbers)
    result = products.contract_as(preferred_element_type or a.dtype, a, a_labels, b, b_labels, out)
    return lhs._of(result) if isinstance(result, Entries) else result


def bcoo_dot_general_sampled(
    A: ArrayOrList, B: ArrayOrList, indices: ArrayOrList, *, dimension_numbers: _DimensionNumbers
) -> Array:
    """The elements of `lax.dot_general(A, B)` at a BCOO's `indices`. No others are computed."""
    caller, indices = "bcoo_dot_general_sampled", fnp.asarray(indices)
    a, b = products.promoted(caller, fnp.asarray(A), fnp.asarray(B))
    a_labels, b_labels, out = products.labels_of(caller, a.shape, b.shape, dimension_numbers)
    extents = dict(zip((*a_labels, *b_labels), a.shape + b.shape))
    shape = tuple([extents[label] for label in out])
    zeros = fnp.zeros(indices.shape[:-1] + shape[indices.ndim - 2 + indices.shape[-1] :], bool)
    return products.sampled(a, a_labels, b, b_labels, out, BCOO((zeros, indices), shape=shape)._entries())
