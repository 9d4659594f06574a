"""BCOO: a sparse matrix as a list of values and their coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.tree_util import register_pytree_node_class


@register_pytree_node_class
class BCOO:
    """A matrix in which `data[k]` lies at `indices[k]`."""

    def __init__(self, args: tuple[Any, Any], *, shape: Sequence[int]) -> None:
        self.data, self.indices = args
        self.shape = tuple(shape)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.data, self.indices), self.shape

    @classmethod
    def tree_unflatten(cls, shape: Any, leaves: Any) -> BCOO:
        return cls(leaves, shape=shape)

    @classmethod
    def from_scipy_sparse(cls, mat: Any) -> BCOO:
        coo = mat.tocoo()
        return cls((fnp.asarray(coo.data), fnp.asarray(np.stack([coo.row, coo.col], 1))), shape=coo.shape)

    def todense(self) -> Array:
        return fnp.zeros(self.shape, self.data.dtype).at[tuple(self.indices.T)].add(self.data)

    def __matmul__(self, other: Any) -> Array:
        rows, columns = self.indices.T
        if other.ndim == 1:
            return (self @ other[:, None])[:, 0]
        terms = self.data[:, None] * fnp.asarray(other)[..., columns, :]
        shape = (*other.shape[:-2], self.shape[0], other.shape[-1])
        return fnp.zeros(shape, terms.dtype).at[..., rows, :].add(terms)
