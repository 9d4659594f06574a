"""The signatures and docstrings of Array's operators and NumPy-style methods.

Their code is above core, in `tinyfn.numpy.methods`, which attaches it to Array with these docstrings. Array derives
from `ArrayMethods` for type checkers alone. `A` is always Array, which this module cannot import.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar, Unpack

import numpy as np

from tinyfn.core.annotations import Axes, DTypeLike, ShapeLike
from tinyfn.core.array_annotations import IndexMode, Placement, UpdateOptions

A = TypeVar("A")
Operand: TypeAlias = "ArrayMethods[Any] | np.ndarray[Any, Any] | np.generic | int | float | complex"
Operands: TypeAlias = "Operand | Sequence[Any]"  # Or nested lists of them.
_Precision: TypeAlias = "str | enum.Enum | tuple[str, str] | tuple[enum.Enum, enum.Enum] | None"


class ArrayMethods(Generic[A]):
    """What every Array has beyond its shape, dtype and placement."""

    def __add__(self, other: Operand, /) -> A: ...
    def __radd__(self, other: Operand, /) -> A: ...
    def __sub__(self, other: Operand, /) -> A: ...
    def __rsub__(self, other: Operand, /) -> A: ...
    def __mul__(self, other: Operand, /) -> A: ...
    def __rmul__(self, other: Operand, /) -> A: ...
    def __truediv__(self, other: Operand, /) -> A: ...
    def __rtruediv__(self, other: Operand, /) -> A: ...
    def __floordiv__(self, other: Operand, /) -> A: ...
    def __rfloordiv__(self, other: Operand, /) -> A: ...
    def __mod__(self, other: Operand, /) -> A: ...
    def __rmod__(self, other: Operand, /) -> A: ...
    def __pow__(self, other: Operand, /) -> A: ...
    def __rpow__(self, other: Operand, /) -> A: ...
    def __matmul__(self, other: Operand, /) -> A: ...
    def __rmatmul__(self, other: Operand, /) -> A: ...
    def __and__(self, other: Operand, /) -> A: ...
    def __rand__(self, other: Operand, /) -> A: ...
    def __or__(self, other: Operand, /) -> A: ...
    def __ror__(self, other: Operand, /) -> A: ...
    def __xor__(self, other: Operand, /) -> A: ...
    def __rxor__(self, other: Operand, /) -> A: ...
    def __lshift__(self, other: Operand, /) -> A: ...
    def __rlshift__(self, other: Operand, /) -> A: ...
    def __rshift__(self, other: Operand, /) -> A: ...
    def __rrshift__(self, other: Operand, /) -> A: ...
    def __divmod__(self, other: Operand, /) -> tuple[A, A]: ...
    def __rdivmod__(self, other: Operand, /) -> tuple[A, A]: ...
    def __eq__(self, other: object, /) -> A: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> A: ...  # type: ignore[override]
    def __lt__(self, other: Operand, /) -> A: ...
    def __le__(self, other: Operand, /) -> A: ...
    def __gt__(self, other: Operand, /) -> A: ...
    def __ge__(self, other: Operand, /) -> A: ...
    def __neg__(self) -> A: ...
    def __pos__(self) -> A: ...
    def __abs__(self) -> A: ...
    def __invert__(self) -> A: ...
    def __round__(self, ndigits: int | None = None) -> A: ...
    def __getitem__(self, index: Any, /) -> A:
        """NumPy's indexing, except that an index out of bounds reads the nearest element. See `at`."""

    def __iter__(self) -> Iterator[A]: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

    @property
    def at(self) -> Indexer[A]:
        """Indexed updates. Arrays are immutable, so `x[i] = y` is written `x = x.at[i].set(y)`.

        The updates are `set`, `add`, `subtract`, `multiply`, `divide`, `power`, `min`, `max` and `apply`. Each
        returns a new array, though under `jit` it works in place if nothing needs the old one. An element that
        is indexed several times is updated each time; with `set`, it is unspecified which value stays.
        `get` reads, as `x[i]` does.

        An index out of bounds does not raise: by default a read takes the nearest element, and an update is
        dropped. All of the methods take these keywords:

        - `mode`: "clip" moves such an index to the nearest element. "drop" and "fill" skip the update, and make
          `get` give its `fill_value`.
        - `wrap_negative_indices`: if False, a negative index is out of bounds, and does not count from the end.
        - `unique_indices` and `indices_are_sorted`: promises that may allow faster code. They are not checked.

        Examples:
            >>> x = fnp.arange(4)
            >>> x.at[1].set(9)
            Array([0, 9, 2, 3], dtype=int32)
            >>> x.at[fnp.array([0, 0, 7])].add(5)
            Array([10,  1,  2,  3], dtype=int32)
            >>> x.at[7].get(mode="fill", fill_value=-1)
            Array(-1, dtype=int32)
        """

    @property
    def T(self) -> A:
        """The array with its axes reversed."""

    @property
    def mT(self) -> A:
        """The array with its last two axes swapped."""

    @property
    def real(self) -> A:
        """The real part."""

    @property
    def imag(self) -> A:
        """The imaginary part; zeros for a real array."""

    def all(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: Operand | None = None
    ) -> A:
        """Whether every element along `axis` is nonzero. See `tinyfn.numpy.all`."""

    def any(
        self, axis: Axes = None, out: None = None, keepdims: bool = False, *, where: Operand | None = None
    ) -> A:
        """Whether some element along `axis` is nonzero. See `tinyfn.numpy.any`."""

    def argmax(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> A:
        """The position of the first largest element. See `tinyfn.numpy.argmax`."""

    def argmin(self, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> A:
        """The position of the first smallest element. See `tinyfn.numpy.argmin`."""

    def argpartition(self, kth: int, axis: int = -1) -> A:
        """The positions that partition the array around rank `kth`. See `tinyfn.numpy.argpartition`."""

    def argsort(
        self,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
        dtype: DTypeLike | None = None,
    ) -> A:
        """The positions that sort the array along `axis`. See `tinyfn.numpy.argsort`."""

    def astype(self, dtype: DTypeLike | None, copy: bool = False, device: Placement | None = None) -> A:
        """The array converted to `dtype`. See `tinyfn.numpy.astype`."""

    def byteswap(self) -> A:
        """Each element with its bytes in reverse order. The two parts of a complex number keep their places."""

    def choose(self, choices: Operands, out: None = None, mode: str = "raise") -> A:
        """For each element, the choice that it numbers. See `tinyfn.numpy.choose`."""

    def clip(self, min: Operand | None = None, max: Operand | None = None, out: None = None) -> A:
        """The elements limited to `[min, max]`. See `tinyfn.numpy.clip`."""

    def compress(
        self,
        condition: Operand,
        axis: int | None = None,
        *,
        size: int | None = None,
        fill_value: Operand = 0,
        out: None = None,
    ) -> A:
        """The slices along `axis` where `condition` holds. See `tinyfn.numpy.compress`."""

    def conj(self) -> A:
        """The complex conjugate."""

    def conjugate(self) -> A:
        """The complex conjugate."""

    def copy(self, order: str | None = None) -> A:
        """An equal array with its own buffer. See `tinyfn.numpy.copy`."""

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> A:
        """The running product along `axis`. See `tinyfn.numpy.cumprod`."""

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> A:
        """The running sum along `axis`. See `tinyfn.numpy.cumsum`."""

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> A:
        """The elements `[i, i + offset]` over two axes. See `tinyfn.numpy.diagonal`."""

    def dot(
        self,
        b: Operand,
        *,
        precision: _Precision = None,
        preferred_element_type: DTypeLike | None = None,
        out_sharding: Placement | None = None,
    ) -> A:
        """The dot product with `b`. See `tinyfn.numpy.dot`."""

    def flatten(self, order: str = "C", *, out_sharding: Placement | None = None) -> A:
        """The elements as a vector. It is the same as `ravel`."""

    def max(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> A:
        """The largest element along `axis`. See `tinyfn.numpy.max`."""

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
    ) -> A:
        """The arithmetic mean along `axis`. See `tinyfn.numpy.mean`."""

    def min(
        self,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> A:
        """The smallest element along `axis`. See `tinyfn.numpy.min`."""

    def nonzero(
        self, *, size: int | None = None, fill_value: Operand | Sequence[Operand] | None = None
    ) -> tuple[A, ...]:
        """The coordinates of the nonzero elements. See `tinyfn.numpy.nonzero`."""

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
        promote_integers: bool = True,
    ) -> A:
        """The product along `axis`. See `tinyfn.numpy.prod`."""

    def ptp(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> A:
        """The largest element along `axis` minus the smallest. See `tinyfn.numpy.ptp`."""

    def ravel(self, order: str = "C", *, out_sharding: Placement | None = None) -> A:
        """The elements as a vector. See `tinyfn.numpy.ravel`."""

    def repeat(
        self,
        repeats: Operands,
        axis: int | None = None,
        *,
        total_repeat_length: int | None = None,
        out_sharding: Placement | None = None,
    ) -> A:
        """Each slice along `axis`, `repeats` times over. See `tinyfn.numpy.repeat`."""

    def reshape(self, *shape: ShapeLike, order: str = "C", out_sharding: Placement | None = None) -> A:
        """The same elements in another shape, given as a tuple or as separate sizes. One size may be -1."""

    def round(self, decimals: int = 0, out: None = None) -> A:
        """The elements rounded to `decimals` places. See `tinyfn.numpy.round`."""

    def searchsorted(
        self, v: Operand, side: str = "left", sorter: Operand | None = None, *, method: str = "scan"
    ) -> A:
        """Where each of `v` would go in this sorted vector. See `tinyfn.numpy.searchsorted`."""

    def sort(
        self,
        axis: int | None = -1,
        *,
        kind: None = None,
        order: None = None,
        stable: bool = True,
        descending: bool = False,
    ) -> A:
        """A sorted copy: unlike a NumPy array, this one does not change. See `tinyfn.numpy.sort`."""

    def squeeze(self, axis: Axes = None) -> A:
        """The array without axes of size 1. See `tinyfn.numpy.squeeze`."""

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Operand = 0,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> A:
        """The standard deviation along `axis`. See `tinyfn.numpy.std`."""

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
        promote_integers: bool = True,
    ) -> A:
        """The sum along `axis`. See `tinyfn.numpy.sum`."""

    def swapaxes(self, axis1: int, axis2: int) -> A:
        """The array with two axes swapped."""

    def take(
        self,
        indices: Operands,
        axis: int | None = None,
        out: None = None,
        mode: str | None = None,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
        fill_value: Operand | None = None,
    ) -> A:
        """The slices at `indices` along `axis`. See `tinyfn.numpy.take`."""

    def to_device(self, device: Placement, *, stream: None = None) -> A:
        """The array on a device, or laid out by a sharding."""

    def trace(
        self,
        offset: Operand = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> A:
        """The sum of a diagonal. See `tinyfn.numpy.trace`."""

    def transpose(self, *axes: Axes) -> A:
        """The axes in another order, given as a tuple or one by one. By default they are reversed."""

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: Operand = 0,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> A:
        """The variance along `axis`. See `tinyfn.numpy.var`."""

    def view(self, dtype: DTypeLike | None = None, type: None = None) -> A:
        """The same bytes as another dtype. The last axis grows or shrinks to fit."""


class Indexer(Generic[A]):
    """`x.at`, which waits for an index."""

    def __getitem__(self, index: Any, /) -> Selection[A]: ...


class Selection(Generic[A]):
    """`x.at[index]`. Its updates return a new array. `Array.at` explains their keywords."""

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: IndexMode = None,
        fill_value: Operand | None = None,
        wrap_negative_indices: bool = True,
    ) -> A:
        """`x[index]`, with a choice of what happens out of bounds. `fill_value` is for mode "fill"."""

    def set(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] = values`."""

    def add(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] += values`."""

    def subtract(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] -= values`."""

    def multiply(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] *= values`."""

    def mul(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] *= values`."""

    def divide(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] /= values`."""

    def power(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] **= values`."""

    def min(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] = minimum(x[index], values)`."""

    def max(self, values: Operands, **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] = maximum(x[index], values)`."""

    def apply(self, func: Callable[[A], Operand], **options: Unpack[UpdateOptions]) -> A:
        """As after `x[index] = func(x[index])`, for an elementwise `func`."""
