"""Rewrites operations that go through their elements in order into ones that many threads can share."""

from __future__ import annotations

from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import as_replacement, cells_that_remain
from tinyfn.ir.passes.updates import is_small_update
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_RUN = 32  # How many values one thread cumulates.


def _cumulate_in_runs(node: UOp) -> UOp | None:
    """A parallel prefix scan. Each run is cumulated alone, and then combined with the total of the runs before it."""
    (x,), (combiner, axis, reverse) = node.src, node.arg
    length = x.shape[axis]
    if length <= 2 * _RUN:
        return None
    if reverse:
        return build.flip(build.cumulate(build.flip(x, (axis,)), combiner, axis), (axis,))
    identity, runs = build.identity(combiner, x.dtype), -(-length // _RUN)
    padded = build.pad_axis(x, identity, axis, 0, -length % _RUN)
    split = build.reshape(padded, (*x.shape[:axis], runs, _RUN, *x.shape[axis + 1 :]))
    totals = build.cumulate(build.reduce(split, combiner, [axis + 1]), combiner, axis)
    before = build.unreduce(build.pad_axis(totals, identity, axis, 1, -1), split.shape, (axis + 1,))
    whole = before.apply(combiner, build.cumulate(split, combiner, axis + 1))
    return build.shrink_axis(build.reshape(whole, padded.shape), axis, 0, length)


def _parallel_scatter(node: UOp) -> UOp | None:
    """Rewrites a scatter whose indices may repeat, so that it needs no atomics or only those that GPUs have."""
    x, updates, *starts = node.src
    axes, combiner, unique = node.arg
    if unique:
        return None
    if combiner is not None:  # Atomics start at 32 bits.
        if x.dtype.itemsize >= 4:
            return None
        if is_small_update(node):
            return as_replacement(node)
        wide = [build.cast(each, dtypes.int32) for each in (x, updates)]
        return build.cast(build.scatter(wide[0], wide[1], starts, axes, combiner), x.dtype)
    if any(updates.shape[starts[0].ndim + axis] > 1 for axis in axes):
        return None
    # Updates overlap wholly or not at all. Keep the last at each index, and send the others out of bounds.
    wins = build.reshape(cells_that_remain(node), starts[0].shape)
    first = starts[0] if starts[0].dtype is dtypes.int32 else build.cast(starts[0], dtypes.int64)
    return build.scatter(x, updates, [build.where(wins, first, -1), *starts[1:]], axes, None, unique=True)


_RULES = {Op.CUMULATE: _cumulate_in_runs, Op.SCATTER: _parallel_scatter}


def decompose(node: UOp, target: Target) -> UOp | None:
    return _RULES[node.op](node) if node.op in _RULES else None
