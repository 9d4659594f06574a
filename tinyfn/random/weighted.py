"""Draws positions in proportion to weights, by inverting a cumulative sum.

The sum is of integers. In floats, a long sum would drift, and drop the weights that are small beside it.
"""

from __future__ import annotations

import math

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import bits_for
from tinyfn.ir.uop import UOp, const
from tinyfn.random.uniforms import fixed_point_unit, high_product


def weighted_positions(key: UOp, weights: UOp, shape: Shape) -> UOp:
    """Positions in the vector `weights`, which is float32 or float64. One of weight 0 is never drawn."""
    (size,) = weights.shape
    weights = weights.apply(Op.STOP_GRADIENT)
    for combiner in Op.MAX, Op.ADD:  # Dividing by the largest first keeps the sum finite.
        weights = weights / build.broadcast(build.reduce(weights, combiner, (0,)), (size,))
    totals = build.cumulate(build.cast(weights * 2.0**62, dtypes.int64), Op.ADD, 0)
    fraction = build.reshape(fixed_point_unit(key, shape, weights.dtype), (math.prod(shape),))
    total = build.broadcast(build.shrink_axis(totals, 0, size - 1, 1), fraction.shape)
    target = total - build.cast(high_product(fraction, build.cast(total, dtypes.uint64)), dtypes.int64)
    # A binary search for the first total that reaches the target.
    position = const(0, dtypes.int32, fraction.shape)
    for power in reversed(range(bits_for(size - 1))):
        ahead = position + (size - 1 - position).apply(Op.MIN, 1 << power)
        position = build.where(build.take_along(totals, ahead - 1, 0) < target, ahead, position)
    return build.reshape(position, shape)
