"""What a dynamic size becomes: an *extent*, which is a number that it cannot exceed, and a scalar with its value.

An array's elements fill the first corner of its padded extents. The rest is *padding*, which may hold anything.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape, Type
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import MOST_DYNAMIC, Applied, Size, Symbol, is_dynamic, largest
from tinyfn.ir.uop import UOp, const

_OPS = {"floordiv": Op.DIV, "mod": Op.REM, "min": Op.MIN}


class Extents:
    """The dynamic sizes that are in scope in one body. Their `values` are int64 scalars."""

    bounds: Mapping[Symbol, int]
    values: Mapping[Symbol, UOp]

    def __init__(self, bounds: Mapping[Symbol, int], values: Mapping[Symbol, UOp]) -> None:
        self.bounds, self.values = bounds, values
        self._factors: dict[Symbol | Applied, UOp] = {x: value for x, value in values.items()}

    def of(self, size: Size) -> int:
        if not is_dynamic(size):
            return size
        if (extent := largest(size, self.bounds)) > MOST_DYNAMIC:
            raise ValueError(
                f"the dynamic size {size} would be padded to {extent:,}, but may be at most {MOST_DYNAMIC:,}. "
                "Use a static shape."
            )
        return max(extent, 1)

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.of, shape))

    def type(self, x: UOp | Type) -> Type:
        return Type(self.shape(x.shape), x.dtype)

    def value(self, size: Size, dtype: DType, shape: Shape = ()) -> UOp:
        """`size` at run time, repeated over `shape`."""
        return build.broadcast(build.cast(self._integer(size), dtype), shape)

    def _integer(self, size: Size) -> UOp:
        if not is_dynamic(size):
            return const(size, dtypes.int64)
        terms = []
        for term, coefficient in size.terms.items():
            factors = [
                *map(self._factor, term),
                *[self._integer(coefficient)] * (coefficient != 1 or not term),
            ]
            terms.append(functools.reduce(UOp.__mul__, factors))
        return functools.reduce(UOp.__add__, terms)

    def _factor(self, x: Symbol | Applied) -> UOp:
        if x not in self._factors:
            assert isinstance(x, Applied)
            self._factors[x] = self._integer(x.a).apply(_OPS[x.function], self._integer(x.b))
        return self._factors[x]

    def positions(self, size: Size, reach: int = 0) -> UOp:
        """0, 1, 2 and so on along an axis of this size, in a dtype that also holds `reach`."""
        return build.iota(dtypes.counting(max(self.of(size), reach)), (self.of(size),), 0)

    def like(self, x: UOp, size: Size) -> UOp:
        return self.value(size, x.dtype, x.shape)

    def is_real(self, padded: Shape, shape: Shape, axes: Iterable[int]) -> UOp | None:
        """Which elements are not padding along `axes`. None if none of those is dynamic."""
        flags = []
        for axis in (axis for axis in axes if is_dynamic(shape[axis])):
            positions = build.iota(dtypes.counting(padded[axis]), (padded[axis],), 0)
            flags.append(build.expand(positions < self.like(positions, shape[axis]), padded, (axis,)))
        return functools.reduce(UOp.__and__, flags) if flags else None

    def masked(self, x: UOp, shape: Shape, axes: Iterable[int], fill: UOp | Scalar) -> UOp:
        """`x`, whose true shape is `shape`, with `fill` in its padding along `axes`."""
        axes = [axis for axis in axes if is_dynamic(shape[axis])]
        if x.op is Op.WINDOW and {x.arg.axis, x.arg.axis + 1}.isdisjoint(axes):  # It stays a view.
            at, under = x.arg.axis, x.src[0]
            shape, axes = (
                (*shape[:at], under.shape[at], *shape[at + 2 :]),
                [axis - (axis > at) for axis in axes],
            )
            return x.with_src((self.masked(under, shape, axes, fill),))
        real = self.is_real(x.shape, shape, axes)
        return x if real is None else build.where(real, x, fill)


def filler(dtype: DType) -> UOp:
    """What new padding holds. Nothing relies on it, and the fuzzer puts NaN here."""
    return const(0, dtype)


def fitted(x: UOp, shape: Shape, fill: UOp | None = None) -> UOp:
    """`x` with the ends of its axes cut off or padded, to give `shape`."""
    x = build.corner(x, [min(old, new) for old, new in zip(x.shape, shape, strict=True)])
    return build.pad(x, fill or filler(x.dtype), [(0, new - old, 0) for old, new in zip(x.shape, shape)])


def fitted_along(x: UOp, axis: int, extent: int) -> UOp:
    return fitted(x, (*x.shape[:axis], extent, *x.shape[axis + 1 :]))


def taken(x: UOp, axis: int, positions: UOp) -> UOp:
    """The slices of `x` at a vector of `positions` along `axis`. One that is out of range gives padding."""
    return build.take(fitted_along(x, axis, max(x.shape[axis], 1)), positions, axis)
