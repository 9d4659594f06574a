"""Makes arrays from shapes and ranges."""

from __future__ import annotations

import math
import typing
from collections.abc import Callable, Sequence
from typing import Any, Protocol, overload

import numpy as np

from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ArrayType, Aval, Literal, ShapeDtypeStruct
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, from_numpy
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.placement import placed_like, placing
from tinyfn.core.promotion import default_dtype, join, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, inconclusive, is_dynamic, maximum, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.movement import stacked
from tinyfn.numpy.conversion import asarray, astype
from tinyfn.numpy.manipulation import broadcast_to
from tinyfn.numpy.operands import ArrayOrList, to_shape
from tinyfn.transforms.vmap import vmap


class Shaped(Protocol):
    """Anything that describes an array, such as a ShapeDtypeStruct."""

    @property
    def shape(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> Any: ...


def _float_unless(dtype: DTypeLike | None) -> DType:
    return default_dtype(float) if dtype is None else to_dtype(dtype)


def _constant(caller: str, value: int, shape: Any, dtype: DTypeLike | None) -> Array:
    return apply(build.broadcast, Literal(value, _float_unless(dtype), False), to_shape(caller, shape))


@placing
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """An array of zeros, of the default float dtype unless `dtype` is given.

    `shape` is a size or a sequence of sizes, which must not be traced values. `device` or `out_sharding` says
    where the array is put.

    Examples:
        >>> fnp.zeros((2, 3))
        Array([[0., 0., 0.],
               [0., 0., 0.]], dtype=float32)
    """
    return _constant("zeros", 0, shape, dtype)


@placing
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """An array of ones. The arguments are those of `zeros`.

    Examples:
        >>> fnp.ones(3, fnp.int32)
        Array([1, 1, 1], dtype=int32)
    """
    return _constant("ones", 1, shape, dtype)


@placing
def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """An array whose contents should not be relied on. It takes the arguments of `zeros`, and is no faster."""
    return _constant("empty", 0, shape, dtype)


@placing
def full(
    shape: ShapeLike,
    fill_value: ArrayOrList,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """`fill_value`, broadcast to `shape`.

    Without a `dtype`, it has that of `fill_value`, and so is weak for a Python number.

    Examples:
        >>> fnp.full((2, 2), 7, fnp.int32)
        Array([[7, 7],
               [7, 7]], dtype=int32)
    """
    value = asarray(fill_value) if dtype is None else _converted(fill_value, to_dtype(dtype))
    return broadcast_to(value, to_shape("full", shape))


def _converted(value: Any, dtype: DType) -> Array:
    return astype(value, dtype) if type(value) is float and dtype.is_integer else asarray(value, dtype)


def _like(caller: str, a: Any, value: Any, dtype: DTypeLike | None, shape: Any) -> Array:
    if not isinstance(a, Array | np.ndarray | np.generic | ArrayType) and hasattr(a, "shape"):
        a = ShapeDtypeStruct(a.shape, a.dtype)
    model = aval_of(a, caller)
    aval = Aval(
        model.shape if shape is None else to_shape(caller, shape),
        *(model[1:] if dtype is None else (to_dtype(dtype), False)),
    )
    return placed_like(
        broadcast_to(convert(_converted(value, aval.dtype), aval.dtype, aval.weak), aval.shape), a
    )


@placing
def zeros_like(
    a: ArrayLike | Shaped,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Zeros with the shape and dtype of `a`, unless others are given.

    `a` may be anything with a shape and a dtype. If it is committed to devices, and the shape is its own, the
    result is laid out as it is.

    Examples:
        >>> fnp.zeros_like(fnp.array([4, 5]))
        Array([0, 0], dtype=int32)
    """
    return _like("zeros_like", a, 0, dtype, shape)


@placing
def ones_like(
    a: ArrayLike | Shaped,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Ones with the shape, dtype and placement of `a`, unless others are given. See `zeros_like`.

    Examples:
        >>> fnp.ones_like(fnp.array([4.0, 5.0]))
        Array([1., 1.], dtype=float32)
    """
    return _like("ones_like", a, 1, dtype, shape)


@placing
def empty_like(
    prototype: ArrayLike | Shaped,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Placement | None = None,
) -> Array:
    """`empty`, with the shape and dtype of `prototype` unless others are given."""
    return _like("empty_like", prototype, 0, dtype, shape)


@placing
def full_like(
    a: ArrayLike | Shaped,
    fill_value: ArrayOrList,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """`fill_value` with the shape, dtype and placement of `a`, unless others are given. See `zeros_like`."""
    return _like("full_like", a, fill_value, dtype, shape)


def _bound(x: Any) -> Any:
    """One of `arange`'s arguments, as a Python number."""
    if np.ndim(x):
        raise ValueError(f"arange needs scalars, but got an array of shape {np.shape(x)}.")
    if isinstance(x, Array):
        return x._scalar(ConcretizationTypeError, "as a bound of arange")
    return x.item() if isinstance(x, np.ndarray | np.generic) else x


def _progression(dtype: DType, count: int, start: int, step: int) -> UOp:
    """Computed in integers, which are exact where `dtype` might not be."""
    fits = max(abs(typical(start)), abs(typical(start + count * step))) < 2**31
    positions = build.iota(dtype if dtype.is_integer else dtypes.int32 if fits else dtypes.int64, (count,), 0)
    scaled = positions if step == 1 else positions * step
    return build.cast(scaled + start if start else scaled, dtype)


@placing
def arange(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    step: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """The numbers from `start` up to but without `stop`, `step` apart. `arange(n)` counts from 0.

    The arguments decide the result's size, so they must not be traced values. With a whole `step`, the two ends
    may be dynamic sizes. With a fractional one, rounding can add or drop an element: prefer `linspace`.

    Examples:
        >>> fnp.arange(4)
        Array([0, 1, 2, 3], dtype=int32)
        >>> fnp.arange(1, 0, -0.25)
        Array([1.  , 0.75, 0.5 , 0.25], dtype=float32)
    """
    given = [x for x in (start, stop, step) if x is not None]
    result = join(aval_of(x, "arange")[1:] for x in given)[0] if dtype is None else to_dtype(dtype)
    first, last = (0, _bound(start)) if stop is None else (_bound(start), _bound(stop))
    stride = 1 if step is None else _bound(step)
    if stride == 0:
        raise ZeroDivisionError("arange: step must not be zero.")
    if is_dynamic(first, last, stride):
        if any(isinstance(x, complex) or (isinstance(x, float) and x % 1) for x in (first, last, stride)):
            raise inconclusive("whole numbers as its other arguments", first, last, stride)
        first, last, stride = *(x if is_dynamic(x) else int(x) for x in (first, last)), int(stride)
        distance = maximum(last - first if stride > 0 else first - last, 0)
        return apply(_progression, result, (distance + abs(stride) - 1) // abs(stride), first, stride)
    if isinstance(first, int) and isinstance(stride, int) and not isinstance(last, complex):
        whole = math.ceil(last) if stride > 0 else math.floor(last)
        return apply(_progression, result, len(range(first, whole, stride)), first, stride)
    # NumPy takes the step from the first two elements, once they are rounded to the dtype that it is given.
    exact = np.result_type(np.float64, first, last, stride) if result.is_inexact else result.storage
    return from_numpy(np.arange(first, last, stride, dtype=exact), result)


def band(shape: Shape, op: Op, k: int | UOp) -> UOp:
    """Compares, over the last two axes, each element's column minus `k` with its row."""
    rows, columns = (build.iota(dtypes.int32, shape[-2:], axis) for axis in (0, 1))
    if not isinstance(k, UOp) and k and is_dynamic(k, *shape[-2:]):
        k = const(k, dtypes.counting(abs(typical(k))))
    if isinstance(k, UOp):
        k = k if k.dtype.bits >= 32 else build.cast(k, dtypes.int32)
        k = build.clamp(k, -shape[-2] if k.dtype.is_signed else 0, shape[-1])
        rows += build.broadcast(build.cast(k, dtypes.int32), rows.shape)
    elif k:
        rows += max(-shape[-2], min(k, shape[-1]))
    return build.broadcast(columns.compare(op, rows), shape)


def to_offset(caller: str, k: Any) -> int | Array:
    """Which diagonal, for `band`."""
    if not isinstance(k, Array):
        return as_size(k)
    if k.ndim or not k._aval.dtype.is_integer:
        raise ValueError(f"{caller}: k must be one integer, got {k._aval}.")
    return k


def _banded(caller: str, op: Op, N: int, M: int | None, k: Any, dtype: DTypeLike | None) -> Array:
    shape = to_shape(caller, (N, N if M is None else M))
    return convert(apply(band, shape, op, to_offset(caller, k)), _float_unless(dtype))


@placing
def eye(
    N: int,
    M: int | None = None,
    k: ArrayLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Placement | None = None,
) -> Array:
    """An `N` by `M` matrix with ones on diagonal `k` and zeros elsewhere.

    `M` is `N` by default. Diagonal 0 is the main one, and a positive `k` lies above it. `k` may be traced.

    Examples:
        >>> fnp.eye(2, 3, k=1)
        Array([[0., 1., 0.],
               [0., 0., 1.]], dtype=float32)
    """
    return _banded("eye", Op.EQ, N, M, k, dtype)


def identity(n: int, dtype: DTypeLike | None = None) -> Array:
    """The `n` by `n` identity matrix."""
    return _banded("identity", Op.EQ, n, n, 0, dtype)


def tri(N: int, M: int | None = None, k: int | Array = 0, dtype: DTypeLike | None = None) -> Array:
    """An `N` by `M` matrix with ones on and below diagonal `k`.

    `M` is `N` by default. Diagonal 0 is the main one, and a positive `k` lies above it.
    """
    return _banded("tri", Op.LE, N, M, k, dtype)


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """The coordinates of every point of the grid that some vectors span, as one array for each vector.

    With `indexing="ij"`, vector `n` runs along axis `n`. With the default "xy", the first two axes are swapped,
    as for an image. With `sparse`, each result has size 1 on all other axes, and they broadcast to the grid.

    Examples:
        >>> x, y = fnp.meshgrid(fnp.array([1, 2, 3]), fnp.array([7, 8]))
        >>> x.tolist(), y.tolist()
        ([[1, 2, 3], [1, 2, 3]], [[7, 7, 7], [8, 8, 8]])
    """
    if not copy:
        raise ValueError("meshgrid: copy=False is not supported, as arrays have no views.")
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    vectors = [as_array(x, "meshgrid") for x in xi]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"meshgrid needs vectors, got shapes {[x.shape for x in vectors]}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = []
    for x, axis in zip(vectors, axes):
        shape = tuple([1 if sparse and other != axes[axis] else vectors[other].size for other in axes])
        grids.append(apply(build.expand, x, shape, (axis,), weak=x._aval.weak))
    return grids


@overload
def indices(
    dimensions: ShapeLike, dtype: DTypeLike | None = None, sparse: typing.Literal[False] = False
) -> Array: ...
@overload
def indices(
    dimensions: ShapeLike, dtype: DTypeLike | None = None, *, sparse: typing.Literal[True]
) -> list[Array]: ...
@overload
def indices(
    dimensions: ShapeLike, dtype: DTypeLike | None = None, sparse: bool = False
) -> Array | list[Array]: ...
def indices(
    dimensions: ShapeLike, dtype: DTypeLike | None = None, sparse: bool = False
) -> Array | list[Array]:
    """Each element's position along each axis of a grid of shape `dimensions`.

    The result has shape `(len(dimensions), *dimensions)`. With `sparse` it is instead a list of arrays that
    broadcast to the grid, where JAX gives a tuple.
    """
    shape = to_shape("indices", dimensions)
    result = default_dtype(int) if dtype is None else to_dtype(dtype)
    grids = meshgrid(*[arange(n, dtype=result) for n in shape], sparse=sparse, indexing="ij")
    return grids if sparse else apply(stacked, list(grids), 0) if grids else zeros(0, result)


def fromfunction(
    function: Callable[..., Any], shape: ShapeLike, *, dtype: DTypeLike = float, **kwargs: Any
) -> Array:
    """The array whose element at `(i, j, ...)` is `function(i, j, ..., **kwargs)`.

    `function` gets scalars of `dtype`, and is mapped with `vmap`, so it must be traceable.
    """
    shape = to_shape("fromfunction", shape)

    def mapped(*positions: Array) -> Any:
        if len(positions) == len(shape):
            return function(*positions, **kwargs)
        return vmap(lambda i: mapped(*positions, i))(arange(shape[len(positions)], dtype=dtype))

    return mapped()
