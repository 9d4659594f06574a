"""Contractions of two arrays: matrix products and their generalisations."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, promote
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.operands import NUMBER_OR_BOOL, checked, distinct_axes

DotDimensionNumbers = tuple[tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]]


class Precision(enum.Enum):
    """How much accuracy a product may give up for speed. `HIGH` allows TF32 on a GPU; the others give up none."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return next((level for level in cls if value in _PRECISION_NAMES[level.value]), None)


_PRECISION_NAMES = (
    (None, "default", "fastest", "bfloat16"),
    ("high", "bfloat16_3x", "tensorfloat32"),
    ("highest", "float32"),
)
PrecisionLike = str | Precision | tuple[str, str] | tuple[Precision, Precision] | None


def check_precision(precision: PrecisionLike) -> None:
    if precision is not None:
        for each in precision if isinstance(precision, tuple | list) else [precision]:
            Precision(each)


def _coarsely(product: Callable[..., UOp], *arguments: Any) -> UOp:
    """`product(*arguments)`, with its own contractions marked as coarse."""
    operands = [
        x for each in arguments for x in (each if isinstance(each, list) else [each]) if isinstance(x, UOp)
    ]

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        return UOp(
            node.op, node.dtype, src, node.arg._replace(coarse=True) if node.op is Op.CONTRACT else node.arg
        )

    return rebuild([product(*arguments)], make, dict(zip(operands, operands)))[0]


def apply_product(
    precision: PrecisionLike, product: Callable[..., UOp], *arguments: Any, weak: bool = False
) -> Array:
    """Like `apply`. Only an explicit HIGH gives up any of float32's accuracy."""
    levels = precision if isinstance(precision, tuple | list) else [precision]
    if precision is not None and all(Precision(each) is Precision.HIGH for each in levels):
        return apply(_coarsely, product, *arguments, weak=weak)
    return apply(product, *arguments, weak=weak)


def _covering_float8(a: Aval, b: Aval) -> DType | None:
    """float8 promotes with no other float, but a product may mix them. It has the dtype with the wider range."""
    narrow, wide = sorted((a.dtype, b.dtype), key=lambda dtype: (dtype.bits, dtype is dtypes.float8_e5m2))
    is_mixed = narrow is not wide and not (a.weak or b.weak)
    return wide if is_mixed and narrow.is_float and narrow.bits == 8 and wide.is_inexact else None


def factors(
    name: str, lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike, preferred: Any
) -> tuple[Array, Array, DType]:
    """The operands in the dtype that their products are summed in, and the dtype of the result."""
    check_precision(precision)
    if (covering := _covering_float8(aval_of(lhs, name), aval_of(rhs, name))) is not None:
        exact = covering if covering.bits > 16 else dtypes.float32
        lhs, rhs = (convert(as_array(x), exact) for x in (lhs, rhs))
        preferred = covering if preferred is None else preferred
    a, b = promote(name, lhs, rhs)
    dtype = checked(name, NUMBER_OR_BOOL, a)._aval.dtype
    if preferred is None:
        return a, b, dtype
    result = to_dtype(preferred)
    if (dtype.is_inexact and not result.is_inexact) or (dtype.is_complex and not result.is_complex):
        raise TypeError(f"{name}: preferred_element_type={result} cannot hold a product of {dtype} operands.")
    summed = dtype if dtype.is_inexact and result.bits < dtype.bits else result
    return convert(a, summed), convert(b, summed), result


def _dot(lhs: UOp, rhs: UOp, lhs_shared: Axes, rhs_shared: Axes, batch_rank: int, dtype: DType) -> UOp:
    """The shared axes are the batch axes, then the summed ones."""
    partner = dict(zip(rhs_shared, lhs_shared))
    left = tuple(range(lhs.ndim))
    right = tuple([partner.get(axis, lhs.ndim + axis) for axis in range(rhs.ndim)])
    out = lhs_shared[:batch_rank] + tuple([label for label in left + right if label not in lhs_shared])
    return build.cast(build.contract(lhs, rhs, left, right, out), dtype)


@placing
def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """Multiplies `lhs` by `rhs`, and sums over pairs of their axes.

    The result has the batch axes, then the other axes of `lhs`, then the other axes of `rhs`.

    Args:
        dimension_numbers: `((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))`, four sequences of axes. Summed axes
            are paired in order. Batch axes are paired too, and each of their positions has a product of its own.
        precision: `"high"` allows TF32 on a GPU that has it. Any other value, the default too, computes at the
            dtype's full precision, where JAX may use less.
        preferred_element_type: The dtype of the result. If it is wider than the operands', the sums are made in it.
        out_sharding: How to lay the result out over devices.

    Examples:
        >>> a, b = fnp.ones((8, 2, 3)), fnp.ones((8, 3, 5))
        >>> lax.dot_general(a, b, (((2,), (1,)), ((0,), (0,)))).shape
        (8, 2, 5)
    """
    a, b, dtype = factors("dot_general", lhs, rhs, precision, preferred_element_type)
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    if len(lhs_summed) != len(rhs_summed) or len(lhs_batch) != len(rhs_batch):
        raise TypeError(
            f"dot_general: the axes in {dimension_numbers} must come in pairs, one from each operand."
        )
    left = distinct_axes("dot_general", (*lhs_batch, *lhs_summed), a.ndim, TypeError)
    right = distinct_axes("dot_general", (*rhs_batch, *rhs_summed), b.ndim, TypeError)
    return apply_product(precision, _dot, a, b, left, right, len(lhs_batch), dtype, weak=a._aval.weak)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: ShardingLike | None = None,
) -> Array:
    """The product of vectors or matrices, over the last axis of `lhs` and the first of `rhs`.

    With `dimension_numbers` it is `dot_general`, which also describes the other arguments.

    Examples:
        >>> lax.dot(fnp.array([[1, 2], [3, 4]]), fnp.array([10, 1]))
        Array([12, 34], dtype=int32)
    """
    a, b = as_array(lhs, "dot"), as_array(rhs, "dot")
    if dimension_numbers is None:
        if a.ndim not in (1, 2) or b.ndim not in (1, 2) or a.shape[-1] != b.shape[0]:
            raise ValueError(
                f"dot needs vectors or matrices whose inner sizes agree, got {a.shape} and {b.shape}. "
                "For other products, give dimension_numbers."
            )
        dimension_numbers = ((a.ndim - 1,), (0,)), ((), ())
    return dot_general(a, b, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """Multiplies the matrices in the last two axes. The leading axes must be equal."""
    a, b = as_array(lhs, "batch_matmul"), as_array(rhs, "batch_matmul")
    if a.ndim != b.ndim or a.ndim < 2:
        raise ValueError(f"batch_matmul needs stacks of matrices of one rank, got {a.shape} and {b.shape}.")
    batch = range(a.ndim - 2)
    return dot_general(a, b, (((a.ndim - 1,), (a.ndim - 2,)), (batch, batch)), precision)
