"""Makes arrays from shapes and ranges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ArrayType, Aval, Literal, ShapeDtypeStruct
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, from_numpy, normalize_axis, promote
from tinyfn.core.errors import ConcretizationTypeError
from tinyfn.core.placement import placed_like, placing
from tinyfn.core.promotion import default_dtype, inexact_dtype, join, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.math import complex_math
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, inconclusive, is_dynamic, is_valid_shape, maximum, surely_less, typical
from tinyfn.ir.uop import UOp, const
from tinyfn.lax.formulas import broadcast_together
from tinyfn.lax.movement import stacked
from tinyfn.numpy.conversion import asarray, astype
from tinyfn.numpy.manipulation import broadcast_to, moveaxis
from tinyfn.numpy.operands import DTypeLike, to_shape, unary, wide_dtype
from tinyfn.transforms.vmap import vmap


def _float_unless(dtype: DTypeLike) -> DType:
    return default_dtype(float) if dtype is None else to_dtype(dtype)


def _constant(caller: str, value: int, shape: Any, dtype: DTypeLike) -> Array:
    return apply(build.broadcast, Literal(value, _float_unless(dtype), False), to_shape(caller, shape))


@placing
def zeros(shape: Any, dtype: DTypeLike = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array of zeros; floats by default."""
    return _constant("zeros", 0, shape, dtype)


@placing
def ones(shape: Any, dtype: DTypeLike = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array of ones; floats by default."""
    return _constant("ones", 1, shape, dtype)


@placing
def empty(shape: Any, dtype: DTypeLike = None, *, device: Any = None, out_sharding: Any = None) -> Array:
    """An array whose contents should not be relied on."""
    return _constant("empty", 0, shape, dtype)


@placing
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """`fill_value`, broadcast to `shape`."""
    value = asarray(fill_value) if dtype is None else _converted(fill_value, to_dtype(dtype))
    return broadcast_to(value, to_shape("full", shape))


def _converted(value: Any, dtype: DType) -> Array:
    return astype(value, dtype) if type(value) is float and dtype.is_integer else asarray(value, dtype)


def _like(caller: str, a: Any, value: Any, dtype: DTypeLike, shape: Any) -> Array:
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
    a: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """Zeros with the shape and dtype of `a`, unless others are given."""
    return _like("zeros_like", a, 0, dtype, shape)


@placing
def ones_like(
    a: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None, out_sharding: Any = None
) -> Array:
    """Ones with the shape and dtype of `a`, unless others are given."""
    return _like("ones_like", a, 1, dtype, shape)


@placing
def empty_like(prototype: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None) -> Array:
    """`empty`, with the shape and dtype of `prototype` unless others are given."""
    return _like("empty_like", prototype, 0, dtype, shape)


@placing
def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """`fill_value` with the shape and dtype of `a`, unless others are given."""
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
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """The numbers from `start` up to but without `stop`, `step` apart.

    None may be a traced value. With a whole `step`, the two ends may be dynamic sizes.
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


def _real_points(start: UOp, stop: UOp, steps: int) -> UOp:
    """`start + (stop - start) * i / steps` for each `i` along the first axis. The points never turn back.

    The whole part of a step is multiplied apart from the rest, so whole steps are exact, and ten steps from 0 to 1
    give the floats nearest to the tenths. Ends whose distance overflows are halved first.
    """
    scale = build.where(abs(stop - start) < math.inf, start.like(1), 0.5)
    distance = stop * scale - start * scale
    whole = complex_math.signed(abs(distance / steps).apply(Op.FLOOR), distance)
    i = build.iota(start.dtype, start.shape, 0)
    return (start * scale + (whole * i + (distance - whole * steps) * i / steps)) / scale


def with_ends(points: UOp, start: UOp, stop: UOp, endpoint: bool) -> UOp:
    """The first and last of `points` are replaced, since they may be off by rounding."""
    i = build.iota(dtypes.int32, points.shape, 0)
    points = build.where(i.eq(points.shape[0] - 1), stop, points) if endpoint else points
    return build.where(i.eq(0), start, points)


def _spaced(start: UOp, stop: UOp, num: int, endpoint: bool) -> UOp:
    start, stop = (build.broadcast(end, (num, *end.shape)) for end in broadcast_together(start, stop))
    if surely_less(num - endpoint, 1):
        return start
    steps = maximum(num - endpoint, 1)
    if start.dtype.is_complex:
        points = complex_math.of_parts(
            lambda a, b, c, d: (_real_points(a, c, steps), _real_points(b, d, steps)), start, stop
        )
    else:
        points = _real_points(start, stop, steps)
    return with_ends(points, start, stop, endpoint)


def to_ends(caller: str, start: Any, stop: Any, dtype: DTypeLike) -> tuple[Array, Array, DType]:
    """Both ends in the dtype to compute in, and the result's dtype."""
    result = inexact_dtype(promote(caller, start, stop)[0]._aval.dtype) if dtype is None else to_dtype(dtype)
    working = wide_dtype(inexact_dtype(result))
    return asarray(start, working), asarray(stop, working), result


@placing
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, and with `retstep` also their spacing."""
    num = as_size(num)
    if not is_valid_shape([num]):
        raise ValueError(f"linspace: num must not be negative, got {num}.")
    start, stop, result = to_ends("linspace", start, stop, dtype)
    points = apply(_spaced, start, stop, num, bool(endpoint))
    points = moveaxis(points, 0, normalize_axis(axis, points.ndim, "linspace"))
    points = convert(unary(Op.FLOOR, points) if result.is_integer else points, result)
    if not retstep:
        return points
    steps = num - bool(endpoint)
    if surely_less(steps, 1):
        return points, Literal(math.nan, inexact_dtype(result), False)
    step = (stop - start) / maximum(steps, 1)
    if is_dynamic(steps):
        step = apply(build.where, as_array(steps) > 0, step, math.nan)
    return points, convert(step, inexact_dtype(result))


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


def _banded(caller: str, op: Op, N: int, M: int | None, k: Any, dtype: DTypeLike) -> Array:
    shape = to_shape(caller, (N, N if M is None else M))
    return convert(apply(band, shape, op, to_offset(caller, k)), _float_unless(dtype))


@placing
def eye(
    N: int, M: int | None = None, k: ArrayLike = 0, dtype: DTypeLike = None, *, device: Any = None
) -> Array:
    """An `N` by `M` matrix with ones on diagonal `k` and zeros elsewhere."""
    return _banded("eye", Op.EQ, N, M, k, dtype)


def identity(n: int, dtype: DTypeLike = None) -> Array:
    """The `n` by `n` identity matrix."""
    return _banded("identity", Op.EQ, n, n, 0, dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Array:
    """An `N` by `M` matrix with ones on and below diagonal `k`."""
    return _banded("tri", Op.LE, N, M, k, dtype)


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """Coordinate grids from vectors. With "xy" the first two axes are swapped; with "ij" they are not."""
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


def indices(dimensions: Any, dtype: DTypeLike = None, sparse: bool = False) -> Any:
    """Each element's position along each axis of a grid: stacked, or a `sparse` tuple that broadcasts."""
    shape = to_shape("indices", dimensions)
    result = default_dtype(int) if dtype is None else to_dtype(dtype)
    grids = meshgrid(*[arange(n, dtype=result) for n in shape], sparse=sparse, indexing="ij")
    return grids if sparse else apply(stacked, list(grids), 0) if grids else zeros(0, result)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any) -> Any:
    """The array whose element at `(i, j, ...)` is `function(i, j, ...)`."""
    shape = to_shape("fromfunction", shape)

    def mapped(*positions: Array) -> Any:
        if len(positions) == len(shape):
            return function(*positions, **kwargs)
        return vmap(lambda i: mapped(*positions, i))(arange(shape[len(positions)], dtype=dtype))

    return mapped()
