"""Rewrites that suit a thread that works through a whole axis by itself."""

from __future__ import annotations

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import block_sizes, separate_runs
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.graph.decompose import runs_of
from tinyfn.lower.target import Target

_SHORT_RUN = 256
# A scatter is cut into runs if each then has this many updates, and this many for each element of the array.
_UPDATES_PER_RUN, _UPDATES_PER_ELEMENT = 1 << 14, 4
_MOST_RUNS, _MOST_COPIED = 16, 1 << 20  # The second counts the elements of all the copies.


def decompose(node: UOp, target: Target) -> UOp | None:
    if node.op is Op.CUMULATE:
        return _running_sum_in_double(node, target)
    return _scatter_in_runs(node) if node.op is Op.SCATTER else None


def _running_sum_in_double(node: UOp, target: Target) -> UOp | None:
    """The error of a running sum grows with its length, and an addition in float64 takes no longer."""
    if node.dtype is not dtypes.float32 or node.arg.combiner is not Op.ADD:
        return None
    if node.shape[node.arg.axis] <= _SHORT_RUN or not target.has_float64:
        return None
    return build.cast(build.cumulate(build.cast(node.src[0], dtypes.float64), *node.arg), node.dtype)


def _scatter_in_runs(node: UOp) -> UOp | None:
    """Many updates of a small array go into several empty copies of it, which threads can fill side by side.

    The number of copies follows from the shapes, so that a sum does not depend on the number of threads.
    """
    x, updates, *starts = node.src
    axes, combiner, unique = node.arg
    count, sizes = starts[0].size, block_sizes(node)
    most = min(updates.size // max(_UPDATES_PER_RUN, _UPDATES_PER_ELEMENT * x.size), count // 2, _MOST_RUNS)
    most = min(most, _MOST_COPIED // x.size)
    if most < 2 or unique or combiner not in (Op.ADD, Op.MAX, Op.MIN) or separate_runs(node) > 1:
        return None
    runs = 1 << (most.bit_length() - 1)
    length, left_over = divmod(count, runs)
    listed = [build.reshape(updates, (count, *sizes)), *(build.reshape(start, (count,)) for start in starts)]
    blocks, *at = (runs_of(each, 0, 0, runs, length) for each in listed)
    # Adding minus zero changes no value, not even the sign of a zero.
    nothing = -0.0 if combiner is Op.ADD and x.dtype.is_float else build.identity(combiner, x.dtype)
    copies = build.scatter(
        const(nothing, x.dtype, (runs, *x.shape)),
        build.reshape(blocks, (runs, length, 1, *sizes)),
        [build.iota(dtypes.int32, (runs, length), 0), *at],
        (0, *(axis + 1 for axis in axes)),
        combiner,
    )
    for run in range(runs):
        x = x.apply(combiner, build.reshape(build.shrink_axis(copies, 0, run, 1), x.shape))
    if not left_over:
        return x
    blocks, *at = (build.shrink_axis(each, 0, runs * length, left_over) for each in listed)
    return build.scatter(x, blocks, at, axes, combiner)
