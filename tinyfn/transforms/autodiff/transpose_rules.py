"""The transpose of each linear first-order operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, collectives, dtypes
from tinyfn.ir.args import Padding, Slice
from tinyfn.ir.build import elementwise, where
from tinyfn.ir.ops import Op
from tinyfn.ir.passes import scatters
from tinyfn.ir.shapes import padded_size
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const


def _expand(ct: UOp, node: UOp, k: int) -> UOp:
    return build.reduce(ct, Op.ADD, [axis for axis in range(node.ndim) if axis not in node.arg.axes])


def _shrink(ct: UOp, node: UOp, k: int) -> UOp:
    x = node.src[0]
    if not ct.size:
        return build.zeros(x)
    ends = [padded_size(s.size, s.start, 0, s.step - 1) for s in node.arg]
    return build.extend(
        ct, [Padding(s.start, n - end, s.step - 1) for s, n, end in zip(node.arg, x.shape, ends)]
    )


def _pad(ct: UOp, node: UOp, k: int) -> UOp:
    x = node.src[0]
    if k == 0:
        return build.shrink(ct, [Slice(p.low, n, p.interior + 1) for p, n in zip(node.arg, x.shape)])
    inside = build.pad(const(True, dtypes.bool_, x.shape), False, node.arg)
    return build.reduce(where(inside, 0, ct), Op.ADD, range(ct.ndim))


def _concat(ct: UOp, node: UOp, k: int) -> UOp:
    axis = node.arg
    return build.shrink_axis(ct, axis, sum(x.shape[axis] for x in node.src[:k]), node.src[k].shape[axis])


def _contract(ct: UOp, node: UOp, k: int) -> UOp:
    lhs, rhs, out, coarse = node.arg
    if k == 0:
        return build.contract(ct, node.src[1], out, rhs, lhs, coarse)
    return build.contract(node.src[0], ct, lhs, out, rhs, coarse)


def _fft(ct: UOp, node: UOp, k: int) -> UOp:
    """The matrix of a complex transform is symmetric. A real one and its inverse transpose to each other."""
    axis, length, inverse, real = node.arg
    if not real:
        return node.with_src((ct,))

    def conjugate_times(z: UOp, alone: UOp | float, paired: UOp | float) -> UOp:
        a, b = build.parts_of(z)
        weight = where(build.is_paired(z.shape, axis, length), a.like(paired), alone)
        return elementwise(Op.COMPLEX, a * weight, -b * weight)

    part = dtypes.REAL_PART.get(ct.dtype, ct.dtype)
    n = const(length, part).apply(Op.MAX, 1) if is_dynamic(length) else length
    if inverse:
        return conjugate_times(build.fft(ct, axis, length, real=True), 1 / n, 2 / n)
    return build.fft(conjugate_times(ct, n, n / 2), axis, length, inverse=True, real=True)


def _gather(ct: UOp, node: UOp, k: int) -> UOp:
    x, *starts = node.src
    axes, sizes = node.arg
    clamped = [build.clamp(s, 0, scatters.last_start(s, x.shape[a] - sizes[a])) for s, a in zip(starts, axes)]
    return build.scatter(build.zeros(x), ct, clamped, axes, Op.ADD)


def _scatter(ct: UOp, node: UOp, k: int) -> UOp:
    _, updates, *starts = node.src
    _, combiner, unique = node.arg
    if k == 0 and combiner is Op.ADD:
        return ct
    if k == 0:
        return node.with_src((ct, updates if combiner is Op.MUL else build.zeros(updates), *starts))
    if combiner is None and not unique and updates.size:  # Of the blocks that overlap, the last one remains.
        landed = scatters.over_updates(node, scatters.cells_that_remain(node))
    else:
        landed = build.expand(scatters.blocks_that_fit(node), updates.shape, tuple(range(starts[0].ndim)))
    return where(landed, scatters.at_blocks(node, ct), 0)


# Each gives the cotangent of the node's source number k, from the node's own.
TRANSPOSES: dict[Op, Callable[[UOp, UOp, int], UOp | None]] = {
    Op.NEG: lambda ct, node, k: -ct,
    Op.ADD: lambda ct, node, k: ct,
    Op.SUB: lambda ct, node, k: -ct if k else ct,
    Op.MUL: lambda ct, node, k: ct * node.src[1 - k],
    Op.DIV: lambda ct, node, k: ct / node.src[1],
    Op.WHERE: lambda ct, node, k: where(node.src[0], ct, 0) if k == 1 else where(node.src[0], 0, ct),
    Op.CAST: lambda ct, node, k: build.cast(ct, node.src[0].dtype),
    Op.REAL: lambda ct, node, k: elementwise(Op.COMPLEX, ct, ct.like(0)),
    Op.IMAG: lambda ct, node, k: elementwise(Op.COMPLEX, ct.like(0), -ct),
    Op.COMPLEX: lambda ct, node, k: -elementwise(Op.IMAG, ct) if k else elementwise(Op.REAL, ct),
    Op.STOP_GRADIENT: lambda ct, node, k: ct,
    Op.BARRIER: lambda ct, node, k: None if k else ct,
    Op.RESHAPE: lambda ct, node, k: build.reshape(ct, node.src[0].shape),
    Op.PERMUTE: lambda ct, node, k: build.permute(ct, tuple(map(node.arg.index, range(ct.ndim)))),
    Op.EXPAND: _expand,
    Op.SHRINK: _shrink,
    Op.FLIP: lambda ct, node, k: build.flip(ct, node.arg),
    Op.PAD: _pad,
    Op.CONCAT: _concat,
    Op.REDUCE: lambda ct, node, k: build.unreduce(ct, node.src[0].shape, node.arg.axes),
    Op.CUMULATE: lambda ct, node, k: build.cumulate(ct, Op.ADD, node.arg.axis, not node.arg.reverse),
    Op.CONTRACT: _contract,
    Op.FFT: _fft,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.COLLECTIVE: lambda ct, node, k: collectives.transposed(node, ct),
    Op.SHARD: lambda ct, node, k: node.with_src((ct,)),
}


def transposed(node: UOp, ct: UOp, flags: Sequence[bool]) -> list[UOp | None]:
    """The cotangents of the flagged sources. Like `ct`, they are float32 where the values are narrower floats.

    A cotangent is a sum over all uses of its value, and a 16-bit sum stops growing after a few hundred terms.
    Only a product's factor is rounded, because matrix instructions are several times faster on 16-bit operands.
    """
    if node.op is Op.CONTRACT:
        ct = build.widened(build.cast(ct, node.dtype))
    if node.src[0].dtype.is_narrow_float or node.dtype.is_narrow_float:
        node = UOp(node.op, ct.dtype, tuple(map(build.widened, node.src)), node.arg)
    return [TRANSPOSES[node.op](ct, node, k) if flag else None for k, flag in enumerate(flags)]


def is_linear_in(node: UOp, flags: Sequence[bool]) -> bool:
    """Whether the node is a linear function of its flagged sources together."""
    op = node.op
    if op is Op.MUL or op is Op.CONTRACT:
        return not all(flags)
    if op is Op.REDUCE or op is Op.CUMULATE:
        return node.arg.combiner is Op.ADD
    if op is Op.SCATTER and node.arg.combiner is Op.MUL:
        return not any(flags[1:])
    if op is Op.SCATTER:
        return node.arg.combiner in (None, Op.ADD) and not any(flags[2:])
    if op in (Op.DIV, Op.GATHER, Op.COLLECTIVE):
        return not any(flags[1:])
    return op in TRANSPOSES and not (op is Op.WHERE and flags[0])
