"""Makes sparse arrays from nothing: zeros, the identity, and random ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

import tinyfn.numpy as fnp
from tinyfn import random
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.experimental.sparse import entries, movement, ordering
from tinyfn.experimental.sparse.base import JAXSparse, as_shape
from tinyfn.experimental.sparse.entries import (
    Entries,
    check_layout,
    counter,
    listed,
    pick,
    true_positions,
    unravel,
)
from tinyfn.experimental.sparse.formats import BCOO, BCSR
from tinyfn.experimental.sparse.matrices import COO, CSC, CSR, Matrix
from tinyfn.ir.args import Shape
from tinyfn.transforms.vmap import vmap

# Shuffling this many positions is quick. Without batch axes, it gives the indices that JAX draws.
_FEW_POSITIONS = 2**20
# With fewer than this share of positions taken, a random one is nearly always new.
_LOW_DENSITY = 1 / 8
_MATRICES: dict[str, type[Matrix]] = {"coo": COO, "csr": CSR, "csc": CSC}


def _in_format(caller: str, e: Entries, sparse_format: str) -> Any:
    if sparse_format in ("bcoo", "bcsr"):
        return BCOO._of(e) if sparse_format == "bcoo" else BCSR.from_bcoo(BCOO._of(e))
    if sparse_format not in _MATRICES or not e.ndim == len(e.coords) == 2:
        raise ValueError(
            f"{caller}: sparse_format is {sparse_format!r}, but must be 'bcoo' or 'bcsr'; or for a matrix "
            f"without n_batch and n_dense, one of {list(_MATRICES)}."
        )
    return _MATRICES[sparse_format]._of(e)


@overload
def empty(
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: Literal["bcoo"] = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
    nse: int = 0,
) -> BCOO: ...
@overload
def empty(
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
    nse: int = 0,
) -> JAXSparse: ...
def empty(
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
    nse: int = 0,
) -> JAXSparse:
    """A sparse array of zeros, with `nse` entries of padding.

    `sparse_format` is "bcoo" or "bcsr", or for a plain matrix also "coo", "csr" or "csc". `n_batch` and `n_dense`
    are as for `BCOO.fromdense`.
    """
    return _in_format(
        "empty", entries.empty(as_shape(shape), dtype, index_dtype, n_batch, n_dense, nse), sparse_format
    )


@overload
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: Literal["bcoo"] = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
) -> BCOO: ...
@overload
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
) -> JAXSparse: ...
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike = "int32",
    sparse_format: str = "bcoo",
    *,
    n_dense: int = 0,
    n_batch: int = 0,
) -> JAXSparse:
    """An `N` by `M` sparse matrix with ones on the diagonal that lies `k` above the main one.

    It is square unless `M` is given. The other options are those of `empty`.
    """
    shape, k = as_shape((N, N if M is None else M)), operator.index(k)
    check_layout("eye", shape, n_batch, n_dense)
    if n_batch:
        columns = fnp.arange(N)[:, None] + k
        coords, stored = [columns], (columns >= 0) & (columns < shape[1])
    else:
        rows = fnp.arange(max(0, -k), min(N, shape[1] - k))
        coords, stored = [rows, rows + k], fnp.ones(rows.shape, bool)
    e = listed(fnp.ones(stored.shape, dtype), coords, stored, shape, index_dtype, is_unique=True)
    return _in_format(
        "eye", movement.with_layout(replace(e, is_sorted=True), n_batch, n_dense), sparse_format
    )


def _draw(key: Array, extents: Shape, nse: int, is_unique: bool, may_shuffle: bool) -> list[Array]:
    """The coordinates of `nse` random positions."""
    size = math.prod(extents)
    if size < 2**31 and (may_shuffle or not is_unique or nse > size * _LOW_DENSITY):
        return unravel(random.choice(key, size, (nse,), replace=not is_unique), extents)
    # Keep the first distinct draws. The chance that these are too few is below 1e-40.
    count = 2 * nse + 64 if is_unique else nse
    keys = random.split(key, len(extents))
    coords = [random.randint(each, (count,), 0, n, counter(n)) for each, n in zip(keys, extents)]
    if not is_unique:
        return coords
    stored = fnp.ones(count, bool)
    is_new = ordering.first_occurrences(listed(stored, coords, stored, extents, fnp.int32))
    chosen = true_positions(is_new, nse, "random_bcoo")
    return [pick(c, chosen) for c in coords]


def random_bcoo(
    key: Array,
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    indices_dtype: DTypeLike | None = None,
    nse: float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Array] = random.uniform,
    **kwds: Any,
) -> BCOO:
    """A sparse array with entries at random places.

    `nse` is the number of entries, or between 0 and 1 the share of places that they take. A place is drawn at most
    once if `unique_indices`, and the entries are in row-major order if `sorted_indices`. The values come from
    `generator(key, shape=..., dtype=dtype, **kwds)`. `n_batch` and `n_dense` are as for `BCOO.fromdense`.

    With batch axes, or over a million places, a key may give other places than in JAX.
    """
    shape = as_shape(shape)
    check_layout("random_bcoo", shape, n_batch, n_dense)
    end = len(shape) - n_dense
    batch, extents = shape[:n_batch], shape[n_batch:end]
    count = math.ceil(nse * math.prod(extents)) if 0 < nse < 1 else int(nse)
    if nse < 0 or (nse > 1 and nse != count) or (unique_indices and count > math.prod(extents)):
        raise ValueError(f"random_bcoo: nse={nse} is no share or count of the places in the shape {extents}.")
    value_key, index_key = random.split(key)
    values = generator(value_key, shape=(*batch, count, *shape[end:]), dtype=dtype, **kwds)
    keys = random.split(index_key, math.prod(batch)) if batch else index_key[None]
    may_shuffle = math.prod(shape[:end]) <= _FEW_POSITIONS
    drawn = vmap(lambda each: _draw(each, extents, count, unique_indices, may_shuffle))(keys)
    coords, stored = [c.reshape(*batch, count) for c in drawn], fnp.ones((*batch, count), bool)
    e = listed(values, coords, stored, shape, indices_dtype or fnp.result_type(int), unique_indices)
    return BCOO._of(ordering.sort(e) if sorted_indices else e)
