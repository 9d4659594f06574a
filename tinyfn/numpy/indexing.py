"""Reads and updates the elements that an index selects: `x[index]` and `x.at[index]`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.array_annotations import IndexMode, UpdateOptions
from tinyfn.core.convert import ArrayLike, convert, zeros
from tinyfn.core.tracebacks import hiding_frames, warn
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import as_replacement
from tinyfn.ir.requirements import looked_up
from tinyfn.ir.sizes import is_dynamic, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.indexed import ON_BOOLEANS, default_fill
from tinyfn.numpy.conversion import as_element, asarray
from tinyfn.numpy.dynamic_slices import first_window
from tinyfn.numpy.index_plan import Plan, plan_index
from tinyfn.numpy.manipulation import broadcast_to, reshaped
from tinyfn.numpy.operands import ArrayOrList, inexact, numeric, pair, widened

_MODES = {
    "clip": "clip",
    "fill": "drop",
    "drop": "drop",
    "fill_or_drop": "drop",
    "promise_in_bounds": "promise",
    "one_hot": "drop",
}


def to_mode(mode: Any, default: str) -> str:
    """What happens out of bounds: "clip", "drop" (which for a read is to fill) or "promise"."""
    if mode is None:
        return default
    name = mode.name.lower() if isinstance(mode, lax.GatherScatterMode) else mode
    if name not in _MODES:
        raise ValueError(f"unknown mode {mode!r}. Use 'promise_in_bounds', 'clip', 'fill' or 'drop'.")
    return _MODES[name]


def to_fill(fill_value: Any, dtype: DType) -> Array:
    """The scalar that a read out of bounds gives."""
    if fill_value is None:
        return Literal(default_fill(dtype), dtype, False)
    fill = as_element(fill_value, dtype)
    if fill.ndim:
        raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}.")
    return fill


def position(index: UOp, extent: int, wrap: bool) -> UOp:
    """An index in a dtype that holds `extent`, with negative values counted from the end if `wrap`."""
    signed = index.dtype.is_signed
    if typical(extent) > index.dtype.highest.real or index.dtype.itemsize < 4:
        index = build.cast(index, dtypes.counting(extent))
    source = index.src[0] if index.op in (Op.RESHAPE, Op.EXPAND) else index
    if not (wrap and signed) or source.op is Op.IOTA:
        return index
    return build.where(index < 0, index + extent, index)


def within(index: UOp, extent: int) -> UOp:
    return (index >= 0) & (index < extent) if index.dtype.is_signed else index < extent


def _batch_moved(x: UOp, first: int, second: int) -> UOp:
    """Swaps the `first` axes with the `second` that follow. Axes of size 1 are left to a reshape."""
    both = first + second
    if math.prod(x.shape[:first]) == 1 or math.prod(x.shape[first:both]) == 1:
        return x
    return build.permute(x, (*range(first, both), *range(first), *range(both, x.ndim)))


def or_if_empty(found: UOp, among: int, if_empty: UOp) -> UOp:
    """`found`, which was looked up `among` so many places; or the scalar `if_empty`, if there are none."""
    return build.where(const(among, dtypes.int32) > 0, found, if_empty)


def _read(
    x: UOp, indices: Sequence[UOp], plan: Plan, wrap: bool, fill: UOp | None, if_empty: UOp | None
) -> UOp:
    x = build.flip(build.shrink(x, plan.slices), plan.flipped)
    if not indices:
        return build.reshape(x, plan.shape)
    extents = [x.shape[axis] for axis in plan.axes]
    starts = [build.broadcast(position(i, n, wrap), plan.batch) for i, n in zip(indices, extents)]
    blocks = build.gather(x, starts, plan.axes, plan.sizes)
    if fill is None and is_dynamic(*extents):
        if if_empty is not None:
            blocks = or_if_empty(blocks, math.prod(extents), if_empty)
        elif not plan.unique or not is_dynamic(*plan.batch):
            blocks = looked_up(blocks, math.prod(plan.batch), math.prod(extents))
    if fill is not None:
        inside, *others = map(within, starts, extents)
        for other in others:
            inside &= other
        blocks = build.where(build.expand(inside, blocks.shape, tuple(range(inside.ndim))), blocks, fill)
    return build.reshape(_batch_moved(blocks, len(plan.batch), plan.position), plan.shape)


def read(
    x: Array, index: Any, fill: Array | None = None, wrap: bool = True, if_empty: int | None = None
) -> Array:
    """`x[index]`. Out of bounds it gives `fill`, or without one the nearest element.

    If `x` is empty there is no nearest element. It then gives `if_empty`, or without that raises.
    """
    shape, dtype, weak = x._aval
    if window := first_window(shape, index, wrap):
        found = read(window.of(x), window.inner, fill, wrap, if_empty)
        if fill is None:
            return found
        return lax.select(window.fits, found, broadcast_to(convert(fill, dtype, weak), found.shape))
    plan, indices = plan_index(shape, index, wrap)
    if 0 in plan.shape:
        return zeros(Aval(plan.shape, dtype, weak))
    last_resort = None if if_empty is None else Literal(if_empty, dtype, False)
    if 0 in shape:
        fill = last_resort if fill is None else fill
        if fill is None:
            raise IndexError(f"an array of shape {shape} has no elements to index.")
        return broadcast_to(convert(fill, dtype, weak), plan.shape)
    return apply(_read, x, indices, plan, wrap, fill, last_resort if is_dynamic(*shape) else None, weak=weak)


def _write(
    x: UOp, values: UOp, indices: Sequence[UOp], plan: Plan, combiner: Op | None, wrap: bool, clip: bool
) -> UOp:
    """Unit-step slices are the extents of SCATTER's blocks. A strided one is one more index array."""
    sizes, rank = plan.sizes, len(plan.batch) if indices else 0
    batch, before, after = plan.batch[:rank], sizes[: plan.position], sizes[plan.position :]
    if combiner is Op.MUL and is_dynamic(among := math.prod([x.shape[axis] for axis in plan.axes])):
        # A factor's derivative reads the element nearest to its index, and an empty axis has none.
        values = or_if_empty(values, among, const(1, values.dtype))
    values = build.reshape(build.broadcast(values, plan.shape), before + batch + after)
    values = build.reshape(_batch_moved(values, len(before), rank), batch + sizes)
    values = build.flip(values, tuple([rank + axis for axis in plan.flipped]))

    strided = [axis for axis, part in enumerate(plan.slices) if part.step > 1]
    outer = batch + tuple([sizes[axis] for axis in strided])
    if strided:
        rest = [rank + axis for axis in range(x.ndim) if axis not in strided]
        values = build.permute(values, (*range(rank), *[rank + axis for axis in strided], *rest))
        values = build.reshape(values, outer + tuple([1 if a in strided else n for a, n in enumerate(sizes)]))

    starts: dict[int, UOp] = {}
    given = dict(zip(plan.axes, indices))
    for axis, (part, extent) in enumerate(zip(plan.slices, x.shape)):
        dtype = dtypes.counting(extent)
        if axis in given:
            start = position(given[axis], extent, wrap)
            start = build.clamp(start, 0, extent - 1) if clip else start
            starts[axis] = build.expand(build.broadcast(start, batch), outer, tuple(range(rank)))
        elif axis in strided:
            starts[axis] = build.iota(dtype, outer, rank + strided.index(axis)) * part.step + part.start
        elif part.size != extent:
            starts[axis] = const(part.start, dtype, outer)
    if not starts:
        return values if combiner is None else x.apply(combiner, values)
    return build.scatter(x, values, [*starts.values()], tuple(starts), combiner, plan.unique)


def write(
    x: Array, index: Any, values: Any, combiner: Op | None, mode: Any, unique: bool, wrap: bool = True
) -> Array:
    """`x` with `values` combined into the elements at `index`, or put in their place."""
    shape, dtype, weak = x._aval
    clip = to_mode(mode, "drop") == "clip"
    if window := first_window(shape, index, wrap):
        old = window.of(x)
        new = write(old, window.inner, values, combiner, mode, unique, wrap)
        new = new if clip else lax.select(window.fits, new, old)
        return lax.dynamic_update_slice_in_dim(x, new, window.start, window.axis)
    plan, indices = plan_index(shape, index, wrap)
    wide, values, common, _ = pair("at", x, _operand(values))
    if common is not dtype and (_kind(common) > _kind(dtype) or not (weak or values._aval.weak)):
        _warn_of_narrowing(common, dtype)
    values = _fitted(values, plan.shape)
    if 0 in plan.shape or 0 in shape:
        return x
    if combiner is None:
        wide, values = x, convert(values, dtype, values._aval.weak)
    elif common.is_bool:
        combiner = ON_BOOLEANS.get(combiner, combiner)
    if unique and not clip:
        plan = plan._replace(unique=True)
    return convert(apply(_write, wide, values, indices, plan, combiner, wrap, clip, weak=weak), dtype, weak)


def _fitted(values: Array, shape: Shape) -> Array:
    """`values` without surplus leading axes of size 1. It raises unless they broadcast to `shape`."""
    extra = values.ndim - len(shape)
    if extra > 0 and math.prod(values.shape[:extra]) == 1:
        values = reshaped(values, values.shape[extra:])
    if values.ndim > len(shape) or any(n not in (1, m) for n, m in zip(values.shape[::-1], shape[::-1])):
        raise ValueError(f"cannot broadcast an update of shape {values.shape} to the indexed shape {shape}.")
    return values


def _totals(values: UOp, indices: Sequence[UOp], plan: Plan, combiner: Op, wrap: bool, clip: bool) -> UOp:
    """For each selected element, all the `values` that are aimed at its place, combined.

    It takes the scatter of `values` into an array of identities, and computes the blocks that it writes alone.
    """
    extents = tuple([plan.slices[axis].size for axis in plan.axes])
    before, after = math.prod(plan.sizes[: plan.position]), math.prod(plan.sizes[plan.position :])
    count, rank = math.prod(plan.batch), len(extents)
    starts = [position(i, n, wrap) for i, n in zip(indices, extents)]
    starts = [build.clamp(start, 0, n - 1) if clip else start for start, n in zip(starts, extents)]
    starts = [build.reshape(build.broadcast(start, plan.batch), (count,)) for start in starts]
    values = build.reshape(build.broadcast(values, plan.shape), (before, count, after))
    blocks = build.reshape(build.permute(values, (1, 0, 2)), (count, *[1] * rank, before, after))
    identities = const(build.identity(combiner, values.dtype), values.dtype, (*extents, before, after))
    combined = as_replacement(build.scatter(identities, blocks, starts, tuple(range(rank)), combiner)).src[1]
    return build.reshape(
        build.permute(build.reshape(combined, (count, before, after)), (1, 0, 2)), plan.shape
    )


def _warn_of_narrowing(update: DType, dtype: DType) -> None:
    message = f"an update of {update} does not fit an array of {dtype}. Convert one of them with astype."
    warn(message, FutureWarning)


def _operand(values: Any) -> Any:
    return asarray(values) if isinstance(values, list | tuple) else values


def _kind(dtype: DType) -> int:
    return dtype.is_integer + 2 * dtype.is_float + 3 * dtype.is_complex


class Indexer:
    """`x.at`, which waits for an index."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array: Array = array

    def __getitem__(self, index: Any) -> Selection:
        return Selection(self.array, index)

    def __repr__(self) -> str:
        return f"{self.array!r}.at"


class Selection:
    """`x.at[index]`. Its updates return a new array. `Array.at` explains their keywords."""

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array: Array = array
        self.index: Any = index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    @hiding_frames
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: IndexMode = None,
        fill_value: ArrayLike | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """`x[index]`, with a choice of what happens out of bounds. `fill_value` is for mode "fill"."""
        fills = to_mode(mode, "promise") == "drop"
        fill = to_fill(fill_value, self.array._aval.dtype) if fills else None
        return read(self.array, self.index, fill, wrap_negative_indices)

    def _update(
        self,
        x: Array,
        values: Any,
        combiner: Op | None,
        /,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: IndexMode = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        return write(x, self.index, values, combiner, mode, unique_indices, wrap_negative_indices)

    @hiding_frames
    def set(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] = values`."""
        return self._update(self.array, values, None, **options)

    @hiding_frames
    def add(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] += values`."""
        return self._update(self.array, values, Op.ADD, **options)

    @hiding_frames
    def subtract(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] -= values`."""
        _, promoted, _, _ = pair("subtract", self.array, _operand(values))
        return self._update(self.array, -promoted, Op.ADD, **options)

    @hiding_frames
    def multiply(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] *= values`."""
        return self._update(self.array, values, Op.MUL, **options)

    mul = multiply

    @hiding_frames
    def min(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] = minimum(x[index], values)`."""
        return self._update(self.array, values, Op.MIN, **options)

    @hiding_frames
    def max(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] = maximum(x[index], values)`."""
        return self._update(self.array, values, Op.MAX, **options)

    def _selects_once(self, options: UpdateOptions) -> bool:
        """Whether no element can be selected twice. Clipping may move distinct indices to one place."""
        is_promised = options.get("unique_indices") and to_mode(options.get("mode"), "drop") != "clip"
        return bool(is_promised) or plan_index(self.array.shape, self.index)[0].unique

    def _changed(self, x: Array, change: Callable[[Array], Array], options: UpdateOptions) -> Array:
        """`x` with `change` applied to the selection alone, so that the other elements cannot make a NaN."""
        if not x.size:
            return x
        changed = asarray(change(self._selected(x, options)))
        return self._update(x, convert(changed, x._aval.dtype, x._aval.weak), None, **options)

    def _selected(self, x: Array, options: UpdateOptions) -> Array:
        return read(x, self.index, wrap=options.get("wrap_negative_indices", True), if_empty=1)

    def _combined(self, values: Array, combiner: Op, options: UpdateOptions) -> Array:
        """`values` for the selection, where those of an element that is selected repeatedly are combined."""
        wrap, clip = (
            options.get("wrap_negative_indices", True),
            to_mode(options.get("mode"), "drop") == "clip",
        )
        plan, indices = plan_index(self.array.shape, self.index, wrap)
        values = _fitted(values, plan.shape)
        if 0 in plan.shape or self._selects_once(options):
            return values
        return apply(_totals, values, indices, plan, combiner, wrap, clip)

    def _by_product(
        self, x: Array, function: Callable[[Array, Array], Array], values: Any, options: UpdateOptions
    ) -> Array:
        """Applies `function` once to each selected element, with the product of the values that it meets."""
        factors = widened(pair("at", x, _operand(values))[1])
        if _kind(factors._aval.dtype) > _kind(x._aval.dtype):
            _warn_of_narrowing(factors._aval.dtype, x._aval.dtype)

        def change(selected: Array) -> Array:
            return function(widened(selected), self._combined(factors, Op.MUL, options))

        return self._changed(x, change, options)

    @hiding_frames
    def divide(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] /= values`."""
        return self._by_product(inexact("divide", self.array), operator.truediv, values, options)

    @hiding_frames
    def power(self, values: ArrayOrList, **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] **= values`."""
        return self._by_product(numeric("power", self.array), operator.pow, values, options)

    @hiding_frames
    def apply(self, func: Callable[[Array], Array], **options: Unpack[UpdateOptions]) -> Array:
        """As after `x[index] = func(x[index])`, for an elementwise `func`."""
        x = self.array
        if self._selects_once(options):
            return self._changed(x, func, options)

        def repeatedly(selected: Array) -> Array:
            times = self._combined(Literal(1, dtypes.int32, False), Op.ADD, options)

            def once(done: ArrayLike, y: Array) -> Array:
                changed = convert(asarray(func(y)), x._aval.dtype)
                return apply(build.elementwise, Op.WHERE, times > done, changed, y, weak=x._aval.weak)

            return lax.fori_loop(0, times.max(initial=0), once, selected)

        return self._changed(x, repeatedly, options)
