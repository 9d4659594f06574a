"""The two ways to store a sparse array: coordinates (BCOO), and compressed rows (BCSR)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import hiding_frames, warn
from tinyfn.experimental.sparse import movement, ordering
from tinyfn.experimental.sparse.base import JAXSparse, as_shape
from tinyfn.experimental.sparse.entries import (
    Entries,
    check_layout,
    from_dense,
    from_indices,
    holding,
    in_batch,
    scatter,
    taken,
)
from tinyfn.ir.args import Shape
from tinyfn.numpy.operands import ArrayOrList
from tinyfn.transforms.vmap import AXIS_CHECKS
from tinyfn.tree_util import register_pytree_node_class


class SparseEfficiencyError(ValueError):
    """An operation would take far more memory than its operand."""


class SparseEfficiencyWarning(UserWarning):
    """An operation takes far more memory than its operand."""


def _check_scipy(mat: Any, method: str, n_batch: int, n_dense: int) -> None:
    if not hasattr(mat, method):
        raise TypeError(
            f"from_scipy_sparse needs a sparse matrix, but got {type(mat).__name__}. Use fromdense."
        )
    if n_batch or n_dense:
        raise NotImplementedError(
            "from_scipy_sparse does not take n_batch or n_dense. Use BCOO.update_layout."
        )


@register_pytree_node_class
class BCOO(JAXSparse):
    """A sparse array as values and their coordinates: `BCOO((data, indices), shape=shape)`.

    `indices` has the shape `(*batch, nse, n_sparse)` and `data` has `(*batch, nse, *dense)`, where `nse` is the
    number of stored entries. Entries with equal indices add up, and those with an index out of range are padding.
    `indices_sorted` and `unique_indices` are promises about `indices`, which save work and are not checked.

    Examples:
        >>> from tinyfn.experimental import sparse
        >>> A = sparse.BCOO(([1.0, 2.0], [[0, 2], [1, 0]]), shape=(2, 3))
        >>> A.todense()
        Array([[0., 0., 1.],
               [2., 0., 0.]], dtype=float32)
        >>> A @ fnp.array([1.0, 10.0, 100.0])
        Array([100.,   2.], dtype=float32)
    """

    _LEAVES = ("data", "indices")

    if TYPE_CHECKING:  # A BCOO can hold any result, so unlike the other formats it always stays one.

        @property
        def T(self) -> BCOO: ...
        def transpose(self, axes: Sequence[int] | None = None) -> BCOO: ...
        def reshape(self, *shape: ShapeLike, order: str = "C") -> BCOO: ...
        def __getitem__(self, index: Any) -> BCOO: ...
        def __iter__(self) -> Iterator[BCOO]: ...

    @hiding_frames
    def __init__(
        self,
        args: Sequence[ArrayOrList],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        data, indices = map(fnp.asarray, args)
        self._fill(
            (data, indices), as_shape(shape), indices.ndim - 2, indices.shape[-1] if indices.ndim else 0
        )
        self.indices_sorted: bool = indices_sorted
        self.unique_indices: bool = unique_indices

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse, self.n_sparse)]

    def _entries(self) -> Entries:
        shape, indices = self.shape, fnp.asarray(self.indices)
        columns = [indices[..., k] for k in range(self.n_sparse)]
        e = from_indices(fnp.asarray(self.data), columns, shape, self.n_batch, indices.dtype)
        return replace(e, is_unique=self.unique_indices, is_sorted=self.indices_sorted)

    @classmethod
    def _of(cls, e: Entries) -> BCOO:
        dtype = holding(e.index_dtype, max(e.sparse_shape, default=0))
        if e.coords:
            indices = fnp.stack([c.astype(dtype) for c in e.coords], -1)
        else:
            # Without an index, padding cannot be told from a duplicate.
            e = ordering.compact(e)
            indices = fnp.zeros((*e.stored.shape, 0), dtype)
        return BCOO(
            (e.values, indices), shape=e.shape, indices_sorted=e.is_sorted, unique_indices=e.is_unique
        )

    @classmethod
    @hiding_frames
    def fromdense(
        cls,
        mat: ArrayOrList,
        *,
        nse: int | None = None,
        index_dtype: DTypeLike = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> BCOO:
        """The nonzero elements of `mat`, as a sparse array.

        `nse` is the number of entries to store, by default as many as there are. `jit` and `vmap` need it, and any
        elements beyond that many are lost. The first `n_batch` axes become batch axes, which `vmap` can map. The
        last `n_dense` axes are stored whole in each entry.

        Examples:
            >>> from tinyfn.experimental import sparse
            >>> A = sparse.BCOO.fromdense(fnp.array([[0, 5], [7, 0]]))
            >>> A.data.tolist(), A.indices.tolist()
            ([5, 7], [[0, 1], [1, 0]])
        """
        return cls._of(from_dense(fnp.asarray(mat), nse, n_batch, n_dense, index_dtype))

    @classmethod
    @hiding_frames
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: DTypeLike | None = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCOO:
        """The entries of anything that has SciPy's `tocoo` method. `n_batch` and `n_dense` must be 0."""
        _check_scipy(mat, "tocoo", n_batch, n_dense)
        coo = mat.tocoo()
        indices = np.stack(coo.coords if hasattr(coo, "coords") else (coo.row, coo.col), -1)
        dtype = holding(index_dtype or np.int32, max(coo.shape))
        return cls((coo.data, indices.astype(dtype)), shape=coo.shape)

    @hiding_frames
    def update_layout(
        self, *, n_batch: int | None = None, n_dense: int | None = None, on_inefficient: str | None = "error"
    ) -> BCOO:
        """The same array with other numbers of batch and dense axes.

        Each added one multiplies the storage by its size. `on_inefficient` says what to do then: "error", "warn"
        or None.
        """
        n_batch = self.n_batch if n_batch is None else n_batch
        n_dense = self.n_dense if n_dense is None else n_dense
        check_layout("update_layout", self.shape, n_batch, n_dense)
        if on_inefficient not in ("error", "warn", None):
            raise ValueError(
                f"update_layout: on_inefficient is 'error', 'warn' or None, not {on_inefficient!r}."
            )
        added = (
            self.shape[self.n_batch : n_batch] + self.shape[self.ndim - n_dense : self.ndim - self.n_dense]
        )
        if on_inefficient and math.prod(added) > 1:
            message = (
                f"update_layout: with n_batch={n_batch} and n_dense={n_dense}, {self} takes up to "
                f"{math.prod(added)} times the memory. To allow that, pass on_inefficient=None."
            )
            if on_inefficient == "error":
                raise SparseEfficiencyError(message)
            warn(message, SparseEfficiencyWarning)
        return self._apply(lambda e: movement.with_layout(e, n_batch, n_dense))


@register_pytree_node_class
class BCSR(JAXSparse):
    """A sparse array with two sparse axes, stored row by row: `BCSR((data, indices, indptr), shape=shape)`.

    The entries of row `i` are those from `indptr[..., i]` up to `indptr[..., i + 1]`, and `indices` holds their
    columns. An operation whose result does not have two sparse axes returns a `BCOO`.
    """

    _LEAVES = ("data", "indices", "indptr")
    indptr: Array

    @hiding_frames
    def __init__(
        self,
        args: Sequence[ArrayOrList],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        data, indices, indptr = map(fnp.asarray, args)
        self._fill((data, indices, indptr), as_shape(shape), indices.ndim - 1, 2)
        self.indices_sorted: bool = indices_sorted
        self.unique_indices: bool = unique_indices

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse,), (self._sparse_shape[0] + 1,)]

    def _entries(self) -> Entries:
        shape, columns = self.shape, fnp.asarray(self.indices)
        rows = ordering.owners(fnp.asarray(self.indptr), self.nse) - 1
        rows = fnp.where(rows < 0, self._sparse_shape[0], rows)
        e = from_indices(fnp.asarray(self.data), [rows, columns], shape, self.n_batch, columns.dtype)
        return replace(e, is_unique=self.unique_indices, is_sorted=self.indices_sorted)

    @classmethod
    def _of(cls, e: Entries) -> Any:
        if len(e.coords) != 2:
            return BCOO._of(e)
        e = replace(taken(e, ordering.sort_order(e.coords[:1], e.stored)[0]), is_sorted=e.is_sorted)
        (rows, columns), (height, width) = e.coords, e.sparse_shape
        extents = (*e.shape[: e.n_batch], height + 1)
        counts = scatter(e.stored.astype(fnp.int32), in_batch(rows + 1, like=rows), extents, rows.ndim)
        dtype = holding(e.index_dtype, max(width, e.nse))
        args = (e.values, columns.astype(dtype), fnp.cumsum(counts, -1).astype(dtype))
        return BCSR(args, shape=e.shape, indices_sorted=e.is_sorted, unique_indices=e.is_unique)

    @classmethod
    @hiding_frames
    def from_bcoo(cls, arr: BCOO) -> BCSR:
        """The same entries, ordered by row."""
        if arr.n_sparse != 2:
            raise NotImplementedError(
                f"BCSR has two sparse axes, but {arr} has {arr.n_sparse}. Keep it as BCOO."
            )
        return cls._of(arr._entries())

    @hiding_frames
    def to_bcoo(self) -> BCOO:
        """The same entries in the same order, each with its row."""
        return BCOO._of(self._entries())

    @classmethod
    @hiding_frames
    def fromdense(
        cls,
        mat: ArrayOrList,
        *,
        nse: int | None = None,
        index_dtype: DTypeLike = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> BCSR:
        """The nonzero elements of `mat`, with the options of `BCOO.fromdense`. Two axes must remain sparse."""
        return cls.from_bcoo(
            BCOO.fromdense(mat, nse=nse, index_dtype=index_dtype, n_dense=n_dense, n_batch=n_batch)
        )

    @classmethod
    @hiding_frames
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: DTypeLike | None = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCSR:
        """The entries of any matrix that has SciPy's `tocsr` method. `n_batch` and `n_dense` must be 0."""
        _check_scipy(mat, "tocsr", n_batch, n_dense)
        csr = mat.tocsr()
        dtype = holding(index_dtype or np.int32, max(csr.shape[-1], len(csr.data)))
        return cls((csr.data, csr.indices.astype(dtype), csr.indptr.astype(dtype)), shape=csr.shape)


def check_mapped_axis(x: JAXSparse, axis: int) -> None:
    if not 0 <= axis < x.n_batch:
        raise ValueError(
            f"vmap: a sparse array can be mapped only along a batch axis, but axis {axis} is not among the "
            f"{x.n_batch} that this one has. Make it with n_batch=1, and use axis 0."
        )


AXIS_CHECKS.update({BCOO: check_mapped_axis, BCSR: check_mapped_axis})
