"""The classic formats of a sparse matrix, COO, CSR and CSC, and the functions `coo_*` and `csr_*`.

They only store the entries differently. Their operators and methods are those of every sparse array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.experimental.sparse import movement
from tinyfn.experimental.sparse.base import JAXSparse, as_shape
from tinyfn.experimental.sparse.entries import Entries, from_dense
from tinyfn.experimental.sparse.formats import BCOO, BCSR, check_mapped_axis
from tinyfn.ir.args import Shape
from tinyfn.numpy.operands import ArrayOrList
from tinyfn.transforms.vmap import AXIS_CHECKS
from tinyfn.tree_util import register_pytree_node_class


class Matrix(JAXSparse):
    """Three vectors that stand for a matrix. An operation whose result is no matrix returns a `BCOO`."""

    indices_sorted: bool = False
    unique_indices: bool = False

    @hiding_frames
    def __init__(self, args: Sequence[ArrayOrList], *, shape: Sequence[int]) -> None:
        leaves, sizes = [fnp.asarray(x) for x in args], as_shape(shape)
        if len(sizes) != 2 or [x.ndim for x in leaves] != [1, 1, 1]:
            raise ValueError(
                f"{type(self).__name__} needs the vectors {self._LEAVES} and a shape of two axes, but got "
                f"{[x.shape for x in leaves]} and {sizes}. For other shapes, use BCOO."
            )
        self._fill(leaves, sizes, 0, 2)

    @staticmethod
    def _vectors(e: Entries) -> Sequence[Array]:
        """The leaves, from the entries of a matrix with two sparse axes."""
        raise NotImplementedError

    @classmethod
    def _of(cls, e: Entries) -> Any:
        return cls(cls._vectors(movement.loosened(e, 0, 0)), shape=e.shape) if e.ndim == 2 else BCOO._of(e)

    @classmethod
    @hiding_frames
    def fromdense(
        cls, mat: ArrayOrList, *, nse: int | None = None, index_dtype: DTypeLike = np.int32
    ) -> Self:
        """The nonzero elements of `mat`. `jit` and `vmap` need `nse`: any elements beyond that many are lost."""
        if (mat := fnp.asarray(mat)).ndim != 2:
            raise ValueError(f"{cls.__name__}.fromdense needs a matrix, but got shape {mat.shape}. Use BCOO.")
        return cls._of(from_dense(mat, nse, 0, 0, index_dtype))


@register_pytree_node_class
class COO(Matrix):
    """Values with their rows and columns: `COO((data, row, col), shape=shape)`. The two hints change nothing."""

    _LEAVES = ("data", "row", "col")
    row: Array
    col: Array

    def __init__(
        self,
        args: Sequence[ArrayOrList],
        *,
        shape: Sequence[int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse,), (self.nse,)]

    def _entries(self) -> Entries:
        return BCOO((self.data, fnp.stack([self.row, self.col], -1)), shape=self.shape)._entries()

    @staticmethod
    def _vectors(e: Entries) -> Sequence[Array]:
        listed = BCOO._of(e)
        return listed.data, listed.indices[:, 0], listed.indices[:, 1]


@register_pytree_node_class
class CSR(Matrix):
    """Compressed rows: `CSR((data, indices, indptr), shape=shape)`, with the leaves of a `BCSR`."""

    _LEAVES = ("data", "indices", "indptr")
    indptr: Array

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse,), (self._sparse_shape[0] + 1,)]

    def _entries(self) -> Entries:
        return BCSR(self._leaves(), shape=self.shape)._entries()

    @staticmethod
    def _vectors(e: Entries) -> Sequence[Array]:
        return BCSR._of(e)._leaves()

    def transpose(self, axes: Sequence[int] | None = None) -> JAXSparse:
        """By default, the `CSC` with the same leaves."""
        return _mirrored(self, CSC) if axes is None and self.ndim == 2 else super().transpose(axes)


@register_pytree_node_class
class CSC(Matrix):
    """Compressed columns: `CSC((data, indices, indptr), shape=shape)`, with the leaves of its transpose's `CSR`."""

    _LEAVES = ("data", "indices", "indptr")
    indptr: Array

    def _index_shapes(self) -> list[Shape]:
        return [(self.nse,), (self._sparse_shape[1] + 1,)]

    def _entries(self) -> Entries:
        *batch, height, width = self.shape
        k, e = len(batch), BCSR(self._leaves(), shape=(*batch, width, height))._entries()
        return movement.transpose(e, (*range(k), k + 1, k))

    @staticmethod
    def _vectors(e: Entries) -> Sequence[Array]:
        return CSR._vectors(movement.transpose(e, (1, 0)))

    def transpose(self, axes: Sequence[int] | None = None) -> JAXSparse:
        """By default, the `CSR` with the same leaves."""
        return _mirrored(self, CSR) if axes is None and self.ndim == 2 else super().transpose(axes)


def _mirrored(mat: Matrix, other: type[Matrix]) -> Matrix:
    return other(mat._leaves(), shape=mat.shape[::-1])


AXIS_CHECKS.update(dict.fromkeys((COO, CSR, CSC), check_mapped_axis))


def _product(caller: str, mat: JAXSparse, x: Any, ndim: int, transpose: bool) -> Array:
    if not isinstance(mat, JAXSparse):
        raise TypeError(f"{caller} needs a sparse matrix, but got {type(mat).__name__}. Use fromdense.")
    x = fnp.asarray(x)
    if mat.ndim != 2 or x.ndim != ndim or len(x) != mat.shape[0 if transpose else 1]:
        raise TypeError(
            f"{caller}: with transpose={transpose}, {mat} cannot multiply an array of shape {x.shape}. "
            f"It must be a {'vector' if ndim == 1 else 'matrix'} of the right length."
        )
    return (x.T @ mat).T if transpose else mat @ x


def coo_matvec(mat: JAXSparse, v: ArrayOrList, transpose: bool = False) -> Array:
    """`mat @ v` for a vector, or with `transpose`, `mat.T @ v`."""
    return _product("matvec", mat, v, 1, transpose)


def coo_matmat(mat: JAXSparse, B: ArrayOrList, *, transpose: bool = False) -> Array:
    """`mat @ B` for a dense matrix, or with `transpose`, `mat.T @ B`."""
    return _product("matmat", mat, B, 2, transpose)


def coo_fromdense(mat: ArrayOrList, *, nse: int | None = None, index_dtype: DTypeLike = np.int32) -> COO:
    """The nonzero elements of the matrix `mat`, as a `COO`. `jit` and `vmap` need `nse`, the number to keep."""
    return COO.fromdense(mat, nse=nse, index_dtype=index_dtype)


def csr_fromdense(mat: ArrayOrList, *, nse: int | None = None, index_dtype: DTypeLike = np.int32) -> CSR:
    """The nonzero elements of the matrix `mat`, as a `CSR`. `jit` and `vmap` need `nse`, the number to keep."""
    return CSR.fromdense(mat, nse=nse, index_dtype=index_dtype)
