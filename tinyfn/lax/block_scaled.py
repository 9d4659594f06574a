"""Products of quantised arrays, in which each block of elements has its own scale."""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.operands import REAL, checked
from tinyfn.lax.products import DotDimensionNumbers, dot_general


def rescaled(caller: str, operand: ArrayLike, scale: ArrayLike | None, summed: Sequence[int]) -> Array:
    """Each element times the scale of its block, in at least float32. Blocks lie along the `summed` axes."""
    x = checked(caller, REAL, operand)
    x = x if x.dtype == "float64" else x.astype("float32")
    if scale is None:
        return x
    scales = checked(caller, REAL, scale)
    if scales.ndim != x.ndim or any(
        size != blocks and (axis not in summed or not blocks or size % blocks)
        for axis, (size, blocks) in enumerate(zip(x.shape, scales.shape))
    ):
        raise TypeError(
            f"{caller}: scales of shape {scales.shape} do not fit an operand of shape {x.shape}. Their sizes must "
            f"divide the operand's on the summed axes {tuple(summed)}, and equal them on the others."
        )
    by_block = x.reshape(
        [n for size, blocks in zip(x.shape, scales.shape) for n in (blocks, size // (blocks or 1))]
    )
    return (
        by_block * scales.astype(x.dtype).reshape([n for size in scales.shape for n in (size, 1)])
    ).reshape(x.shape)


def scaled_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    lhs_scale: ArrayLike | None = None,
    rhs_scale: ArrayLike | None = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`dot_general` of the operands times their scales, by default the product of stacks of matrices.

    A scale has its operand's shape, except that along a summed axis it has one entry for each block. The sums are
    in at least float32. The result is bfloat16, unless `preferred_element_type` says otherwise.
    """
    a, b = (checked("scaled_dot", REAL, x) for x in (lhs, rhs))
    if dimension_numbers is None:
        if a.ndim != b.ndim or a.ndim < 2:
            raise TypeError(
                f"scaled_dot needs stacks of matrices of one rank, or dimension_numbers. Got {a.shape} and {b.shape}."
            )
        dimension_numbers = ((a.ndim - 1,), (a.ndim - 2,)), (range(a.ndim - 2), range(a.ndim - 2))
    a = rescaled("scaled_dot", a, lhs_scale, dimension_numbers[0][0])
    b = rescaled("scaled_dot", b, rhs_scale, dimension_numbers[0][1])
    dtype = "bfloat16" if preferred_element_type is None else preferred_element_type
    return dot_general(a, b, dimension_numbers, preferred_element_type=dtype)
