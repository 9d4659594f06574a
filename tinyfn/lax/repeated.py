"""Array operations that repeat a function, and so are written on the loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.control_flow import associative_scan, fori_loop
from tinyfn.lax.creation import full
from tinyfn.lax.elementwise import select
from tinyfn.lax.formulas import exp, log1p
from tinyfn.lax.indexed import Mode, ScatterDimensionNumbers, scatter_add
from tinyfn.lax.movement import reshape
from tinyfn.lax.operands import FLOAT, checked, distinct_axes
from tinyfn.transforms.vmap import vmap


def _log_add_exp(a: UOp, b: UOp) -> UOp:
    """Chooses with WHERE, whose derivative, unlike that of MAX with ABS, is right at a tie."""
    larger, smaller = build.where(a < b, b, a), build.where(a < b, a, b)
    same_infinity = a.eq(b) & abs(a).eq(a.dtype.highest)
    return larger + log1p(exp(build.where(same_infinity, 0, smaller - larger)))


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` along `axis`, without overflow or underflow. With `reverse`, it runs from the end."""
    x = checked("cumlogsumexp", FLOAT, operand)
    (axis,) = distinct_axes("cumlogsumexp", [axis], x.ndim)
    _, dtype, weak = x._aval
    wide = convert(x, dtypes.float32, weak) if dtype.is_narrow_float else x
    totals = associative_scan(lambda a, b: apply(_log_add_exp, a, b, weak=weak), wide, reverse, axis)
    return convert(totals, dtype, weak)


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
) -> Array:
    """Applies the scalar function `func` to each element, once for every block that covers it.

    `update_shape` is the shape that `updates` would have in `scatter`, which describes the other arguments.
    """
    x = as_array(operand, "scatter_apply")
    none, once = full(x.shape, 0, dtypes.int32), full(update_shape, 1, dtypes.int32)
    counts = reshape(scatter_add(none, scatter_indices, once, dimension_numbers, mode=mode), (x.size,))
    most = apply(build.reduce, counts, Op.MAX, (0,))
    flat = fori_loop(0, most, lambda n, y: select(counts > n, vmap(func)(y), y), reshape(x, (x.size,)))
    return reshape(flat, x.shape)
