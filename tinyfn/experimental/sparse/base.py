"""What the sparse formats share: their operators, their methods, and being pytrees."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Protocol, Self, TypeVar, overload

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.experimental.sparse import arithmetic, indexing, movement, ordering, products
from tinyfn.experimental.sparse.entries import Entries, to_dense
from tinyfn.ir.args import Shape

_DENSE = (Array, np.ndarray, np.generic, int, float, complex)
_Format = TypeVar("_Format", covariant=True)


class _SparseIfBoth(Protocol[_Format]):
    """An operator whose result is dense if its other operand is."""

    @overload
    def __call__(self, other: JAXSparse, /) -> _Format: ...
    @overload
    def __call__(self, other: ArrayLike, /) -> Array: ...


class _Sparse(Protocol[_Format]):
    """An operator that keeps zeros zero."""

    def __call__(self, other: JAXSparse | ArrayLike, /) -> _Format: ...


def as_shape(shape: Any) -> Shape:
    return tuple([operator.index(n) for n in (shape if np.ndim(shape) else [shape])])


def as_axes(caller: str, axes: Any, ndim: int) -> tuple[int, ...]:
    found = tuple([normalize_axis(axis, ndim, caller) for axis in as_shape(axes)])
    if len(set(found)) < len(found):
        raise ValueError(f"{caller}: the axes {axes} name one axis twice.")
    return found


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    @hiding_frames
    def method(self: JAXSparse, other: Any) -> Any:
        if isinstance(other, list | tuple):
            as_array(other, function.__name__)
        if not isinstance(other, (JAXSparse, *_DENSE)):
            return NotImplemented
        other = other._entries() if isinstance(other, JAXSparse) else other
        return self._apply(lambda e: function(other, e) if reflected else function(e, other))

    return method


def _with_scalar(name: str, function: Callable[[Any, Any], Any]) -> Any:
    def apply(e: Any, other: Any) -> Entries:
        if isinstance(other, Entries) or np.ndim(other):
            raise NotImplementedError(
                f"`{name}` takes a sparse array and a scalar. For another operand, call .todense() first."
            )
        return arithmetic.mapped(f"`{name} {other}`", lambda x: function(x, other), e)

    return _operator(apply)


class JAXSparse:
    """The base class of every sparse format.

    A sparse array has batch axes, then sparse axes, then dense axes. At each position of the batch axes it stores
    `nse` entries. An entry has an index along each sparse axis, and its value in `data` spans the dense axes.

    The batch axes of `shape` are read from the leaves. So `vmap`, `lax.scan` and `tree.map`, which take away or add
    a leading axis of each leaf, take away or add a batch axis.

    `@`, `+` and `-` give a dense array if one operand is dense. `*`, `/`, `**` and comparisons give a sparse one.
    What would fill in the zeros, such as `A + 1`, raises `NotImplementedError`.
    """

    # NumPy's operators defer to ours.
    __array_ufunc__: ClassVar[None] = None
    _LEAVES: ClassVar[tuple[str, ...]]

    data: Array
    indices: Array
    indices_sorted: bool
    unique_indices: bool
    nse: int
    n_dense: int
    _sparse_shape: Shape

    def _entries(self) -> Entries:
        raise NotImplementedError

    @classmethod
    def _of(cls, e: Entries) -> Any:
        raise NotImplementedError

    def _index_shapes(self) -> list[Shape]:
        """What the shapes of the leaves after `data` must be, without the batch axes."""
        raise NotImplementedError

    def _fill(self, leaves: Sequence[Any], shape: Shape, n_batch: int, n_sparse: int) -> None:
        """Checks and stores a constructor's arguments. Batch axes of size 1 are broadcast, for vmap's sake."""
        name, given = type(self).__name__, ", ".join(f"{k} {x.shape}" for k, x in zip(self._LEAVES, leaves))
        if not all(fnp.issubdtype(x.dtype, fnp.integer) for x in leaves[1:]):
            raise TypeError(
                f"{name}: indices must be integers, but are {[str(x.dtype) for x in leaves[1:]]}."
            )
        if n_batch < 0 or n_batch + n_sparse > len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"{name}: {given} do not make an array of shape {shape}.")
        batch, dense = shape[:n_batch], shape[n_batch + n_sparse :]
        self.nse, self.n_dense = leaves[1].shape[n_batch], len(dense)
        self._sparse_shape = shape[n_batch : n_batch + n_sparse]
        for field, x, own in zip(self._LEAVES, leaves, [(self.nse, *dense), *self._index_shapes()]):
            if x.shape[n_batch:] != own or any(n not in (1, m) for n, m in zip(x.shape, batch)):
                raise ValueError(
                    f"{name}: for the shape {shape}, {field} needs {batch + own}, but got {given}."
                )
            setattr(self, field, x if x.shape == batch + own else fnp.broadcast_to(x, batch + own))

    def _leaves(self) -> tuple[Any, ...]:
        return tuple([getattr(self, field) for field in self._LEAVES])

    def _with_data(self, data: Array) -> Self:
        """The same indices with other values, whose additional leading axes are batch axes."""
        result, extra = copy.copy(self), data.shape[: data.ndim - self.data.ndim]
        result.data = data
        for field, x in zip(self._LEAVES[1:], self._leaves()[1:]) if extra else ():
            setattr(result, field, fnp.broadcast_to(x, extra + x.shape))
        return result

    def _apply(self, function: Callable[[Entries], Any]) -> Any:
        """A function of the entries. If it changes only their values, the indices are kept as they are."""
        e = self._entries()
        result = function(e)
        if not isinstance(result, Entries):
            return result
        is_in_place = result.stored is e.stored and result.coords is e.coords
        is_in_place &= result.shape == e.shape
        return self._with_data(result.values) if is_in_place else self._of(result)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return self._leaves(), (
            self._sparse_shape,
            self.nse,
            self.n_dense,
            self.indices_sorted,
            self.unique_indices,
        )

    @classmethod
    def tree_unflatten(cls, aux_data: tuple[Any, ...], children: Sequence[Any]) -> Self:
        self = object.__new__(cls)
        self._sparse_shape, self.nse, self.n_dense, self.indices_sorted, self.unique_indices = aux_data
        vars(self).update(zip(cls._LEAVES, children))
        return self

    @property
    def shape(self) -> Shape:
        """The shape of the dense array that this stands for."""
        data, *indices = [x.shape for x in self._leaves()]
        k = len(data) - 1 - self.n_dense
        if k < 0 or data[k] != self.nse or indices != [data[:k] + own for own in self._index_shapes()]:
            raise ValueError(
                f"a {type(self).__name__} with nse={self.nse} cannot have leaves of the shapes {[data, *indices]}. "
                "vmap and scan can only map its batch axes: make it with n_batch=1, or share it with in_axes=None."
            )
        return data[:k] + self._sparse_shape + data[k + 1 :]

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes, of all three kinds."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not. `nse` counts the stored entries."""
        return math.prod(self.shape)

    @property
    def n_sparse(self) -> int:
        """The number of axes along which an entry has an index."""
        return len(self._sparse_shape)

    @property
    def n_batch(self) -> int:
        """The number of leading axes along which each position has its own list of entries."""
        return self.ndim - self.n_sparse - self.n_dense

    @property
    def T(self) -> JAXSparse:
        """The array with its axes reversed."""
        return self.transpose()

    def __repr__(self) -> str:
        try:
            layout = "".join(f", {k}={getattr(self, k)}" for k in ("n_batch", "n_dense") if getattr(self, k))
            return f"{type(self).__name__}({self.dtype}{list(self.shape)}, nse={self.nse}{layout})"
        except (AttributeError, ValueError):
            # `tree.map` can put anything in the leaves.
            return f"{type(self).__name__}{self._leaves()}"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a sparse scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[JAXSparse]:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of {self} is ambiguous.")
        return bool(self.todense())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} does not become a dense array by itself. Call .todense() on it.")

    __add__: _SparseIfBoth[Self] = _operator(arithmetic.add)
    __radd__: _SparseIfBoth[Self] = _operator(arithmetic.add, True)
    __sub__: _SparseIfBoth[Self] = _operator(arithmetic.subtract)
    __rsub__: _SparseIfBoth[Self] = _operator(arithmetic.subtract, True)
    __mul__: _Sparse[Self] = _operator(arithmetic.multiply)
    __rmul__: _Sparse[Self] = _operator(arithmetic.multiply, True)
    __truediv__: _Sparse[Self] = _operator(arithmetic.divide)
    __rtruediv__: _Sparse[Self] = _operator(arithmetic.divide, True)
    __matmul__: _SparseIfBoth[Self] = _operator(products.matmul)
    __rmatmul__: _SparseIfBoth[Self] = _operator(products.matmul, True)
    __pow__: _Sparse[Self] = _with_scalar("**", operator.pow)
    __lt__: _Sparse[Self] = _with_scalar("<", operator.lt)
    __le__: _Sparse[Self] = _with_scalar("<=", operator.le)
    __gt__: _Sparse[Self] = _with_scalar(">", operator.gt)
    __ge__: _Sparse[Self] = _with_scalar(">=", operator.ge)
    __eq__: _Sparse[Self] = _with_scalar("==", operator.eq)  # type: ignore[assignment]
    __ne__: _Sparse[Self] = _with_scalar("!=", operator.ne)  # type: ignore[assignment]

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return self._with_data(-self.data)

    def __abs__(self) -> Self:
        return self._apply(lambda e: arithmetic.mapped("abs", abs, e))

    @hiding_frames
    def __getitem__(self, index: Any) -> JAXSparse:
        return self._apply(lambda e: indexing.read(e, index))

    def block_until_ready(self) -> Self:
        """Waits until the values and indices are computed."""
        for x in self._leaves():
            x.block_until_ready()
        return self

    @hiding_frames
    def todense(self) -> Array:
        """The array with all its zeros."""
        return to_dense(self._entries())

    @hiding_frames
    def astype(self, dtype: DTypeLike) -> Self:
        """The array converted to `dtype`."""
        return self._apply(lambda e: products.astype(e, dtype))

    @hiding_frames
    def transpose(self, axes: Sequence[int] | None = None) -> JAXSparse:
        """The axes in another order. By default they are reversed."""
        order = as_axes("transpose", range(self.ndim)[::-1] if axes is None else axes, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"transpose: {axes} must name each axis of {self}.")
        return self._apply(lambda e: movement.transpose(e, order))

    @hiding_frames
    def reshape(self, *shape: ShapeLike, order: str = "C") -> JAXSparse:
        """The same elements in another shape, given as a tuple or as separate sizes. One size may be -1."""
        if order not in ("C", "F"):
            raise ValueError(f"reshape: order must be 'C' or 'F', but is {order!r}.")
        given = as_shape(shape[0] if len(shape) == 1 else shape)
        if order == "F":
            return self.T.reshape(given[::-1]).T
        rest = -math.prod(given) if given.count(-1) == 1 else 0
        sizes = tuple([self.size // rest if n == -1 and rest else n for n in given])
        if math.prod(sizes) != self.size or min(sizes, default=0) < 0:
            raise TypeError(f"reshape: {self} cannot take the shape {given}.")
        return self._apply(lambda e: movement.reshape(e, sizes))

    @overload
    def sum(
        self, axis: None = None, dtype: DTypeLike | None = None, keepdims: Literal[False] = False
    ) -> Array: ...
    @overload
    def sum(
        self, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> JAXSparse: ...
    @hiding_frames
    def sum(
        self, axis: int | Sequence[int] | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Array | JAXSparse:
        """The sum over `axis`, or by default over all axes. It is sparse unless it is a scalar."""
        axes = as_axes("sum", range(self.ndim) if axis is None else axis, self.ndim)
        result = self._apply(lambda e: arithmetic.summed(e, axes, dtype))
        return (
            result.reshape([1 if k in axes else n for k, n in enumerate(self.shape)]) if keepdims else result
        )

    @hiding_frames
    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> Self:
        """The same array with sorted, distinct indices.

        `nse` is the number of entries to keep, and is needed under `jit` and `vmap`: any beyond it are lost.
        `remove_zeros` first drops the entries whose value is zero, and with them their derivatives.
        """
        return self._apply(lambda e: ordering.merge(ordering.without_zeros(e) if remove_zeros else e, nse))

    @hiding_frames
    def sort_indices(self) -> Self:
        """The same entries in row-major order, with padding last."""
        return self._apply(ordering.sort)
