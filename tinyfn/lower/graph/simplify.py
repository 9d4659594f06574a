"""Rewrites that make a graph smaller or cheaper, and keep every IEEE result."""

from __future__ import annotations

import math

import numpy as np

from tinyfn.ir import build
from tinyfn.ir.args import Expand, Slice
from tinyfn.ir.eval import numpy_ops
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.rewrite import Pat, Rules
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.views import long_axes

rules: Rules = Rules()
_ACROSS = (Op.REDUCE, Op.CONTRACT, Op.PAD, Op.CONCAT, Op.SCATTER)


def _constant(value: int) -> Pat:
    return Pat(Op.CONST, value=value, name="c")


# Empty arrays


def without_empty(node: UOp) -> UOp | None:
    """Tried on every node before the table, so no other rule or pass meets an empty operand."""
    if 0 in node.shape and node.op is not Op.CONST and node.op not in NESTED:
        return build.zeros(node)
    if node.op not in _ACROSS or all(0 not in x.shape for x in node.src):
        return None
    if node.op is Op.CONCAT:
        return build.concat([x for x in node.src if x.size], node.arg)
    if node.op is Op.PAD:
        return build.broadcast(node.src[1], node.shape)
    if node.op is Op.SCATTER:
        return node.src[0]
    return node.like(build.identity(node.arg.combiner, node.dtype) if node.op is Op.REDUCE else 0)


# Elementwise


@rules.rule(Pat(Op.STOP_GRADIENT, "x"))
@rules.rule(Pat(Op.NEG, Pat(Op.NEG, "x")), Pat(Op.NOT, Pat(Op.NOT, "x")), Pat(Op.WHERE, "_", "x", "x"))
@rules.rule(Pat((Op.MUL, Op.DIV), "x", Pat(Op.CONST, value=1)), Pat(Op.MUL, Pat(Op.CONST, value=1), "x"))
def unchanged(x: UOp, **others: UOp) -> UOp:
    return x


@rules.rule(Pat(ELEMENTWISE, name="node"))
def on_fewer_elements(node: UOp) -> UOp | None:
    """Folds constants, and computes before a broadcast or a transpose that every operand shares."""
    views = [x for x in node.src if x.op is not Op.CONST]
    if not views:
        if not all(x.dtype.is_bool or x.dtype.is_integer or x.dtype.is_inexact for x in (node, *node.src)):
            return None
        with np.errstate(all="ignore"):
            value = numpy_ops.elementwise(node)(*(np.array([x.arg.value], x.dtype.storage) for x in node.src))
        keeps_bits = node.op is not Op.BITCAST or value[0] == value[0]
        return node.like(value[0].item()) if keeps_bits else None
    first = views[0]
    if first.op is Op.EXPAND and all(x.op is Op.EXPAND for x in views):
        axes = tuple(sorted({axis for x in views for axis in x.arg.axes}))
        if len(axes) == node.ndim:
            return None
        shape = tuple([node.shape[axis] for axis in axes])
        small = [
            const(x.arg.value, x.dtype, shape)
            if x.op is Op.CONST
            else build.expand(x.src[0], shape, tuple(map(axes.index, x.arg.axes)))
            for x in node.src
        ]
        return build.expand(node.with_src(tuple(small)), node.shape, axes)
    if first.op is Op.PERMUTE and all(x.op is Op.PERMUTE and x.arg == first.arg for x in views):
        shape = first.src[0].shape
        inner = [const(x.arg.value, x.dtype, shape) if x.op is Op.CONST else x.src[0] for x in node.src]
        return build.permute(node.with_src(tuple(inner)), first.arg)
    return None


@rules.rule(Pat((Op.ADD, Op.OR, Op.XOR), "x", _constant(0)), Pat((Op.ADD, Op.OR, Op.XOR), _constant(0), "x"))
def add_zero(x: UOp, c: UOp) -> UOp | None:
    """Adding 0.0 turns -0.0 into 0.0, so among floats only -0.0 does nothing."""
    return None if x.dtype.is_inexact and math.copysign(1, c.arg.value.real) > 0 else x


@rules.rule(Pat((Op.SUB, Op.SHL, Op.SHR), "x", _constant(0)))
def subtract_zero(x: UOp, c: UOp) -> UOp | None:
    return x if math.copysign(1, c.arg.value.real) > 0 else None


@rules.rule(Pat((Op.MUL, Op.AND), "x", _constant(0)), Pat((Op.MUL, Op.AND), _constant(0), "x"))
def multiply_by_zero(x: UOp, c: UOp) -> UOp | None:
    """Integers only: NaN and infinity times zero are NaN."""
    return None if x.dtype.is_inexact else c


@rules.rule(Pat(Op.AND, "x", _constant(1)), Pat(Op.AND, _constant(1), "x"))
def and_true(x: UOp, c: UOp) -> UOp | None:
    return x if x.dtype.is_bool else None


@rules.rule(Pat(Op.DIV, "x", Pat(Op.CONST, name="c")))
def divide_by_power_of_two(x: UOp, c: UOp) -> UOp | None:
    """Multiplying is faster than dividing, but only a power of two has an exact reciprocal."""
    if not x.dtype.is_float or x.dtype.is_narrow_float:
        return None
    fraction, exponent = math.frexp(c.arg.value)
    return x * (1 / c.arg.value) if abs(fraction) == 0.5 and abs(exponent) < 100 else None


@rules.rule(Pat(Op.POW, "x", _constant(2)))
def square(x: UOp, c: UOp) -> UOp:
    return x * x


@rules.rule(Pat(Op.WHERE, Pat(Op.CONST, name="c"), "a", "b"))
def known_choice(c: UOp, a: UOp, b: UOp) -> UOp:
    return a if c.arg.value else b


@rules.rule(Pat(Op.BITCAST, Pat(Op.BITCAST, "x"), name="node"))
def bitcast_twice(node: UOp, x: UOp) -> UOp:
    return build.bitcast(x, node.dtype)


# Movement


@rules.rule(Pat(VIEWS | {Op.SORT}, Pat(Op.CONST, name="c"), name="node"))
def view_of_constant(node: UOp, c: UOp) -> UOp:
    return node.like(c.arg.value)


@rules.rule(Pat(Op.RESHAPE, "x", name="node"))
def reshape(node: UOp, x: UOp) -> UOp | None:
    """A reshape that only adds or drops axes of size 1 moves below a broadcast, so that other rules can see that."""
    if x.op is Op.EXPAND and [n for n in x.shape if n > 1] == [n for n in node.shape if n > 1]:
        moved = dict(zip(long_axes(x), long_axes(node)))
        axes = tuple([moved[axis] for axis in x.arg.axes if axis in moved])
        return build.expand(build.reshape(x.src[0], tuple([node.shape[a] for a in axes])), node.shape, axes)
    return build.reshape(x, node.shape)


@rules.rule(Pat(Op.EXPAND, "x", name="node"))
def expand(node: UOp, x: UOp) -> UOp:
    return build.reshape(x, node.shape) if x.size == node.size else build.expand(x, *node.arg)


@rules.rule(Pat(Op.PERMUTE, "x", name="node"))
def permute(node: UOp, x: UOp) -> UOp:
    order = node.arg
    if [axis for axis in order if x.shape[axis] > 1] == long_axes(x):
        return build.reshape(x, node.shape)
    if x.op is Op.EXPAND:
        places = [order.index(axis) for axis in x.arg.axes]
        inner = build.permute(x.src[0], tuple(map(places.index, sorted(places))))
        return UOp(Op.EXPAND, x.dtype, (inner,), Expand(node.shape, tuple(sorted(places))))
    return build.permute(x, order)


@rules.rule(Pat(Op.SHRINK, "x", name="node"))
def shrink(node: UOp, x: UOp) -> UOp:
    slices = node.arg
    if x.op is Op.SHRINK:
        both = [Slice(a.start + b.start * a.step, b.size, a.step * b.step) for a, b in zip(x.arg, slices)]
        return build.shrink(x.src[0], both)
    if x.op is Op.EXPAND:
        inner = [slices[axis] for axis in x.arg.axes]
        return build.expand(build.shrink(x.src[0], inner), node.shape, x.arg.axes)
    if x.op is Op.CONCAT:
        axis = x.arg
        start, size, step = slices[axis]
        for part in x.src:
            if start >= 0 and start + (size - 1) * step < part.shape[axis]:
                return build.shrink(part, [*slices[:axis], Slice(start, size, step), *slices[axis + 1 :]])
            start -= part.shape[axis]
    if x.op is Op.PAD and not any(padding.interior for padding in x.arg):
        inner = [s._replace(start=s.start - padding.low) for s, padding in zip(slices, x.arg)]
        spans = [(s.start, s.start + (s.size - 1) * s.step, n) for s, n in zip(inner, x.src[0].shape)]
        if all(first >= 0 and last < n for first, last, n in spans):
            return build.shrink(x.src[0], inner)
        if any(last < 0 or first >= n for first, last, n in spans):
            return build.broadcast(x.src[1], node.shape)
    return build.shrink(x, slices)


@rules.rule(Pat(Op.PAD, Pat(Op.PAD, "x", "filler", name="inner"), "filler", name="node"))
def pad_once(node: UOp, inner: UOp, x: UOp, filler: UOp) -> UOp | None:
    """Two paddings of different axes are one."""
    if any(any(first) and any(second) for first, second in zip(inner.arg, node.arg)):
        return None
    return build.pad(x, filler, list(map(max, inner.arg, node.arg)))


@rules.rule(Pat(Op.GATHER, name="node"))
def gather(node: UOp) -> UOp | None:
    """A gather from a constant is that constant, and one at constant starts is a slice."""
    x, *starts = node.src
    axes, sizes = node.arg
    if x.op is Op.CONST:
        return node.like(x.arg.value)
    if any(start.op is not Op.CONST for start in starts):
        return None
    first = {a: min(max(start.arg.value, 0), x.shape[a] - sizes[a]) for a, start in zip(axes, starts)}
    block = build.shrink(x, [Slice(first.get(a, 0), n) for a, n in enumerate(sizes)])
    return build.broadcast(block, node.shape)


# Across elements


@rules.rule(Pat(Op.REDUCE, Pat(Op.PERMUTE, "x", name="view"), name="node"))
def reduce_before_transposing(node: UOp, view: UOp, x: UOp) -> UOp:
    kept = [axis for position, axis in enumerate(view.arg) if position not in node.arg.axes]
    reduced = build.reduce(x, node.arg.combiner, [view.arg[position] for position in node.arg.axes])
    return build.permute(reduced, tuple(map(sorted(kept).index, kept)))


@rules.rule(Pat(Op.CONTRACT, "a", "b", name="node"))
def contract_without_transposing(node: UOp, a: UOp, b: UOp) -> UOp | None:
    if a.op is not Op.PERMUTE and b.op is not Op.PERMUTE:
        return None

    def absorbed(x: UOp, labels: tuple[int, ...]) -> tuple[UOp, tuple[int, ...]]:
        if x.op is not Op.PERMUTE:
            return x, labels
        return x.src[0], tuple([labels[x.arg.index(k)] for k in range(x.ndim)])

    (a, lhs), (b, rhs) = absorbed(a, node.arg.lhs), absorbed(b, node.arg.rhs)
    return build.contract(a, b, lhs, rhs, node.arg.out, node.arg.coarse)
