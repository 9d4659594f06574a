"""Sizes that are counted at run time, such as that of `x[mask]`, and how arrays of such a size leave a function."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import optree

from tinyfn.core import call_sites
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import scalar
from tinyfn.core.pytree import NAMESPACE, TreeDef
from tinyfn.core.resizing import extended, trimmed
from tinyfn.core.trace import Trace, Tracer, stack
from tinyfn.ir import build, dtypes
from tinyfn.ir.assigning import Assigned
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import Size, Symbol, largest, symbols_in
from tinyfn.ir.uop import UOp


def _outermost(x: Array) -> Array:
    """`x` in the outermost trace that can compute it. So a derivative's trace never owns a size."""
    while isinstance(x, Tracer):
        x._trace.check_usable(x)
        if not x._trace.is_open or (outside := x._trace.resolve(x._node)) is None:
            break
        x = outside
    return x


def _same(x: UOp) -> UOp:
    return x


def _count(mask: UOp) -> UOp:
    return build.reduce(build.cast(mask, dtypes.counting(mask.size)), Op.ADD, range(mask.ndim))


def _counted(x: Array, count: Callable[[UOp], UOp], bound: Size) -> Size:
    """The size `count(x)`. It belongs to the trace of `x`, so that all who count the same array get the same size."""
    x = _outermost(x)
    with Assigned(
        stack, "top", (x._trace if x._trace.is_open else stack.top) if isinstance(x, Tracer) else None
    ):
        value = apply(count, x)
    if not isinstance(value, Tracer):
        return int(value)
    trace = value._trace
    if value._node not in trace.sizes:
        line = call_sites.caller()
        number = f"#{len(trace.sizes) + 1}" * bool(trace.sizes)
        trace.own_size(
            value._node, Symbol(f"count{number}@{os.path.basename(line.file)}:{line.line}", bound=bound)
        )
    return trace.sizes[value._node].dim


def number_true(mask: Array) -> Size:
    """How many elements of a boolean array are true: an int if that is known, and otherwise a dynamic size."""
    return _counted(mask, _count, mask.size) if mask.size else 0


def size_from(count: Array, bound: Size) -> Size:
    """An integer scalar as a size. It must be from 0 to `bound`."""
    return _counted(count, _same, bound)


class _Layout(NamedTuple):
    structure: TreeDef  # Of the result that the user sees.
    # For each axis of each leaf: which of the sizes is its true one, or None if it is not padded.
    axes: tuple[tuple[int | None, ...], ...]


class _Padded:
    """A function's result in static shapes: the padded leaves, and then their true sizes.

    It is a pytree that is rebuilt as the result itself. So whatever runs the function gives its caller true shapes.
    """

    def __init__(self, leaves: Sequence[Array], layout: _Layout) -> None:
        self.leaves, self.layout = leaves, layout


def _true_result(layout: _Layout, leaves: Sequence[Any]) -> Any:
    padded, counts = leaves[: len(layout.axes)], leaves[len(layout.axes) :]
    if not isinstance(counts[0], Array):  # Types, for which the bounds are all that there is.
        return layout.structure.unflatten(padded)
    shapes = [
        tuple([n if k is None else size_from(counts[k], n) for n, k in zip(x.shape, axes)])
        for x, axes in zip(padded, layout.axes)
    ]
    return layout.structure.unflatten(map(trimmed, padded, shapes))


optree.register_pytree_node(_Padded, lambda x: (x.leaves, x.layout), _true_result, namespace=NAMESPACE)  # type: ignore[arg-type,attr-defined]


def in_static_shapes(trace: Trace, leaves: Sequence[Array], structure: TreeDef) -> _Padded | None:
    """What a function returns in place of `leaves`, if their shapes have sizes that belong to its `trace`."""
    own = list(trace.sizes.values())
    sizes = [*dict.fromkeys(n for x in leaves for n in x.shape if not symbols_in(n).isdisjoint(own))]
    if not sizes:
        return None
    bounds = dict(zip(sizes, sizes))
    for symbol in reversed(own):  # The bound of a later one may be in terms of an earlier one.
        bounds = {size: largest(bound, {symbol: symbol.bound}) for size, bound in bounds.items()}
    padded = [extended(x, tuple([bounds.get(n, n) for n in x.shape])) for x in leaves]
    axes = tuple([tuple([sizes.index(n) if n in bounds else None for n in x.shape]) for x in leaves])
    counts = [scalar(size, dtypes.counting(bounds[size])) for size in sizes]
    return _Padded([*padded, *counts], _Layout(structure, axes))


def has_counted_sizes(structure: TreeDef) -> bool:
    """Whether a traced function's result, which has this structure, came from `in_static_shapes`."""
    return structure.type is _Padded
