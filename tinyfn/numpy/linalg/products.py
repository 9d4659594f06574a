"""The array API's spellings of the products and diagonals, and chains of matrix products."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.ir.sizes import typical
from tinyfn.lax.products import PrecisionLike
from tinyfn.numpy import diagonals, manipulation, products


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements."""
    a, b = as_array(x1, "cross"), as_array(x2, "cross")
    if any(x.shape[normalize_axis(axis, x.ndim, "cross")] != 3 for x in (a, b)):
        raise ValueError(
            f"linalg.cross needs 3 elements along axis {axis}, but got shapes {a.shape} and {b.shape}."
        )
    return products.cross(a, b, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The product of each element of one vector with each of another."""
    a, b = as_array(x1, "outer"), as_array(x2, "outer")
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, but got shapes {a.shape} and {b.shape}.")
    return a[:, None] * b


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The elements `[..., i, i + offset]`: a diagonal of the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of the elements `[..., i, i + offset]`: a diagonal of the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Swaps the last two axes."""
    return manipulation.matrix_transpose(x)


def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The matrix product `x1 @ x2`. See `tinyfn.numpy.matmul`."""
    return products.matmul(x1, x2, precision=precision, preferred_element_type=preferred_element_type)


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Inner products along `axis`, with `x1` conjugated."""
    return products.vecdot(
        x1, x2, axis=axis, precision=precision, preferred_element_type=preferred_element_type
    )


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: int | Sequence[Any] = 2,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Sums products over the paired `axes`, or that many trailing axes of `x1` and leading ones of `x2`."""
    return products.tensordot(
        x1, x2, axes, precision=precision, preferred_element_type=preferred_element_type
    )


def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors.

    `precision` is as for `tinyfn.numpy.matmul`.
    """
    chain = [as_array(x, "multi_dot") for x in arrays]
    if (
        len(chain) < 2
        or any(x.ndim != 2 for x in chain[1:-1])
        or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}
    ):
        raise ValueError(f"multi_dot needs two or more matrices, but got shapes {[x.shape for x in chain]}.")
    sizes = [typical(x.shape[0]) for x in chain] + [typical(chain[-1].shape[1]) if chain[-1].ndim == 2 else 1]
    sizes[0] = sizes[0] if chain[0].ndim == 2 else 1

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The cost of multiplying `chain[i:j]`, and where to split it."""
        splits = range(i + 1, j)
        costs = [cheapest(i, k)[0] + cheapest(k, j)[0] + sizes[i] * sizes[k] * sizes[j] for k in splits]
        return min(zip(costs, splits), default=(0, i))

    def product(i: int, j: int) -> Array:
        k = cheapest(i, j)[1]
        return chain[i] if j == i + 1 else products.matmul(product(i, k), product(k, j), precision=precision)

    return product(0, len(chain))
