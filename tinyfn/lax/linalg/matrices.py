"""Checks and small operations on stacks of matrices, which the factorisations and their rules share."""

from __future__ import annotations

from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, promote
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.linalg.steps import diagonal
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import broadcast_together


def as_matrices(x: Any, caller: str, square: bool = False, narrow: bool = False) -> Array:
    """`x` as a stack of floating or complex matrices. `narrow` admits floats of under 32 bits."""
    x = as_array(x, caller)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        wanted = "(..., n, n)" if square else "(..., m, n)"
        raise ValueError(f"{caller} needs an array of shape {wanted}, but got shape {x.shape}.")
    if not x._aval.dtype.is_inexact:
        raise TypeError(
            f"{caller} needs a floating or complex array, but got {x.dtype}. Convert it with astype."
        )
    if x._aval.dtype.is_narrow_float and not narrow:
        raise NotImplementedError(f"{caller} does not support {x.dtype}. Convert it to float32 with astype.")
    return x


def real_dtype(x: Array) -> DType:
    return dtypes.REAL_PART.get(x._aval.dtype, x._aval.dtype)


def complex_dtype(x: Array) -> DType:
    return dtypes.COMPLEX_OF[real_dtype(x)]


def whole_range(subset: tuple[int, int] | None, count: int, caller: str) -> None:
    """Raises unless `subset_by_index` asks for all `count` values."""
    if subset is not None and tuple(subset) != (0, count):
        raise NotImplementedError(f"{caller} does not support subset_by_index={subset}. Slice the results.")


def choose(condition: Array, a: Array | float, b: Array | float) -> Array:
    """`a` where `condition` holds and `b` elsewhere, with broadcasting."""
    return apply(_choose, condition, *promote("choose", a, b))


def _choose(*operands: UOp) -> UOp:
    return build.where(*broadcast_together(*operands))


def adjoint(x: Array) -> Array:
    return apply(_adjoint, x)


def _adjoint(x: UOp) -> UOp:
    return build.conjugate(build.moveaxis(x, x.ndim - 1, x.ndim - 2))


def to_front(x: Array, axis: int) -> Array:
    """With `axis` first, where `scan` steps along it."""
    return apply(build.moveaxis, x, axis % x.ndim, 0)


def hermitian_part(x: Array) -> Array:
    half = x * 0.5  # The sum of the wholes may overflow.
    return half + adjoint(half)


def mirrored(x: Array) -> Array:
    """The Hermitian matrix that has the lower triangle of `x`."""
    below = lower_part(x, -1)
    return below + adjoint(below) + diagonal_part(x.real)


def lower_part(x: Array, k: int = 0) -> Array:
    """Zeros above diagonal `k`."""
    return apply(_between, x, None, k)


def upper_part(x: Array, k: int = 0) -> Array:
    """Zeros below diagonal `k`."""
    return apply(_between, x, k, None)


def diagonal_part(x: Array) -> Array:
    """Zeros off the diagonal."""
    return apply(_between, x, 0, 0)


def _diagonal_numbers(x: UOp) -> UOp:
    return build.iota(dtypes.int32, x.shape, x.ndim - 1) - build.iota(dtypes.int32, x.shape, x.ndim - 2)


def _between(x: UOp, low: int | None, high: int | None) -> UOp:
    if low is not None:
        x = build.where(_diagonal_numbers(x) >= low, x, 0)
    return x if high is None else build.where(_diagonal_numbers(x) <= high, x, 0)


def identity_like(x: Array) -> Array:
    """Ones on the diagonal, with the shape and dtype of `x`."""
    return apply(_identity_like, x)


def _identity_like(x: UOp) -> UOp:
    return build.cast(_diagonal_numbers(x).eq(0), x.dtype)


def diagonal_of(x: Array) -> Array:
    return apply(diagonal, x)


def resized(x: Array, m: int, n: int) -> Array:
    """Cut, or padded with zeros, to `m` rows and `n` columns."""
    return apply(
        build.pad, x, 0, ((0, 0, 0),) * (x.ndim - 2) + ((0, m - x.shape[-2], 0), (0, n - x.shape[-1], 0))
    )


def rows_in_order(x: Array, order: Array) -> Array:
    """Row i of the result is row `order[..., i]` of `x`."""
    return apply(_rows_in_order, x, order)


def _rows_in_order(x: UOp, order: UOp) -> UOp:
    if not x.size:
        return x
    starts = [*[build.iota(order.dtype, order.shape, axis) for axis in range(order.ndim - 1)], order]
    rows = build.gather(x, starts, tuple(range(order.ndim)), (1,) * order.ndim + x.shape[-1:])
    return build.reshape(rows, x.shape)


def inverse_order(order: Array) -> Array:
    """The permutations that undo those along the last axis."""
    return apply(_inverse_order, order)


def _inverse_order(order: UOp) -> UOp:
    if not order.size:
        return order
    *batch, positions = [build.iota(order.dtype, order.shape, axis) for axis in range(order.ndim)]
    updates = build.reshape(positions, order.shape + (1,) * order.ndim)
    return build.scatter(build.zeros(order), updates, [*batch, order], tuple(range(order.ndim)), None, True)
