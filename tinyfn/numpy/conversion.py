"""Makes arrays from existing data, and changes their dtype."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
import optree

from tinyfn import lax
from tinyfn.backends.dlpack import host_view
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, from_numpy, on_current_device, scalar
from tinyfn.core.devices.storage import copied
from tinyfn.core.placement import placing
from tinyfn.core.promotion import canonical, default_dtype, join, to_dtype
from tinyfn.core.trace import Tracer, stack
from tinyfn.core.tracebacks import warn
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import are_equal
from tinyfn.ir.uop import UOp
from tinyfn.lax.movement import stacked
from tinyfn.numpy.dlpack import ON_NVIDIA, gpu_copy

if TYPE_CHECKING:
    import numpy.typing as npt

_PYTHON_SCALARS = frozenset({bool, int, float, complex})


def _from_nested(nested: Any, dtype: DType) -> Array:
    if not isinstance(nested, list | tuple | deque):
        return _from_anything(nested, dtype)
    if not nested:
        return from_numpy(np.zeros(0), dtype)
    return apply(stacked, [_from_nested(each, dtype) for each in nested], 0)


def _as_numpy(nested: Any) -> Any:
    if isinstance(nested, list | tuple | deque):
        return list(map(_as_numpy, nested))
    return np.asarray(nested) if isinstance(nested, Array) else nested


def _from_sequence(nested: Sequence[Any], dtype: DType | None) -> Array:
    leaves = optree.tree_leaves(nested, none_is_leaf=True)  # type: ignore[arg-type, var-annotated]
    kinds = set(map(type, leaves))
    types = {(default_dtype(kind), kind is not bool) for kind in kinds & _PYTHON_SCALARS}
    if not kinds <= _PYTHON_SCALARS:
        others = (x for x in leaves if type(x) not in _PYTHON_SCALARS)
        types |= {aval_of(x if type(x) is np.ndarray else _from_anything(x, None))[1:] for x in others}
    if dtype is None:
        dtype = default_dtype(float) if not types else join(types)[0] if len(types) > 1 else min(types)[0]
    is_foreign = Tracer in kinds or any(hasattr(kind, "__jax_array__") for kind in kinds)
    # NumPy's conversions differ from `astype`'s here, and an Array must convert as it does when it is traced.
    differs = dtype.is_narrow_float or (dtype.is_integer and any(each.is_inexact for each, _ in types))
    if is_foreign or dtype not in dtypes.NUMERIC or (differs and kinds & {Array, Literal}):
        return _from_nested(nested, dtype)
    if kinds & {Array, Literal}:  # NumPy would call `__float__`, and make a ValueError of a Ctrl-C in it.
        nested = _as_numpy(nested)
    with np.errstate(all="ignore"):
        buffer = np.array(nested, dtype.storage, order="C")
    return on_current_device(buffer, dtype)


def _scalar_array(value: Any, dtype: DType, weak: bool) -> Array:
    """Under a transform it is a constant. Outside, it has the class of any other array, as libraries compare those."""
    literal = Literal(value, dtype, weak, stack.depth)
    return literal if stack.top else Array(literal._aval, literal._stored())


def _from_anything(x: Any, dtype: DType | None) -> Array:
    if isinstance(x, Array):
        return x if dtype is None else _cast(x, dtype)
    if isinstance(x, np.ndarray | np.generic):
        array = from_numpy(x, dtype)
        return _scalar_array(array._value, array._aval.dtype, False) if type(array) is Literal else array
    if isinstance(x, bool | int | float | complex):
        if dtype is None:
            _, dtype, weak = as_array(x)._aval
            return _scalar_array(x, dtype, weak)
        with np.errstate(all="ignore"):  # NumPy checks the range.
            return _scalar_array(np.array(x, dtype.storage).item(), dtype, False)
    if isinstance(x, list | tuple | deque):
        return _from_sequence(x, dtype)
    if hasattr(x, "__jax_array__"):
        return _from_anything(x.__jax_array__(), dtype)
    if x is None:
        raise ValueError("array: None is not a number. For a missing value, use nan.")
    data = np.asanyarray(memoryview(x) if isinstance(x, bytes) else x)
    if data.dtype.kind in "OSU":
        raise TypeError(f"array: cannot make an array of numbers from {type(x).__name__}: {x!r:.60}.")
    return from_numpy(data, dtype)


def _cast(x: Array, dtype: DType) -> Array:
    source = x._aval.dtype
    if source is not dtype and dtypes.key in (source, dtype):
        raise TypeError(f"cannot convert {source} to {dtype}. Use random.key_data or random.wrap_key_data.")
    if source.is_complex and not (dtype.is_complex or dtype.is_bool):
        message = f"converting {source} to {dtype} discards the imaginary part."
        warn(message, np.exceptions.ComplexWarning)
    return convert(x, dtype)


def as_element(value: Any, dtype: DType) -> Array:
    """A fill value in `dtype`. A Python integer goes there directly, since int32 cannot hold every uint32."""
    if type(value) is int and dtype.is_integer:
        return scalar(value, dtype)
    return _cast(_from_anything(value, None), dtype)


def _copied(x: Array) -> Array:
    if type(x) is Literal:
        return Literal(x._value, x._aval.dtype, x._aval.weak, x._depth)
    return x if isinstance(x, Tracer) else Array(x._aval, copied(x._stored()))


@placing
def array(
    object: Any,
    dtype: DTypeLike | None = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """An array from a scalar, another array, or nested lists of them.

    Without a `dtype`, it is inferred from the data, and 64-bit types become 32-bit unless `enable_x64` is on. A
    Python scalar alone gives a weak array, which takes the dtype of any array that it meets.

    Args:
        copy: Whether an Array that needs no conversion gets a buffer of its own. Other data is always copied.
        order: Only None, "K" and "C" are accepted, as arrays are always row-major.
        ndmin: The least number of axes. Missing ones are added in front, with size 1.
        device: The device or sharding to put the result on.
        out_sharding: How the result is laid out over devices.

    Examples:
        >>> fnp.array([[1, 2], [3, 4]])
        Array([[1, 2],
               [3, 4]], dtype=int32)
        >>> fnp.array([1, 2], dtype=fnp.float16)
        Array([1., 2.], dtype=float16)
    """
    if order not in (None, "K", "C"):
        raise NotImplementedError(f"array: order={order!r} is not supported; arrays are always row-major.")
    x = _from_anything(object, None if dtype is None else to_dtype(dtype))
    if copy and isinstance(object, Array) and x._buffer is object._buffer:
        x = _copied(x)
    if x.ndim < ndmin:
        x = apply(build.reshape, x, (1,) * (ndmin - x.ndim) + x.shape, weak=x._aval.weak)
    return x


@placing
def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Placement | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Like `array`, but an Array of the right dtype is returned as it is.

    NumPy's data is always copied, so changing it later does not change the result. `copy=True` copies an Array
    too, and `copy=False` raises if a copy is needed.

    Examples:
        >>> fnp.asarray(np.array([0.5, 2.0]))
        Array([0.5, 2. ], dtype=float32)
    """
    if copy is False and not (isinstance(a, Array) and (dtype is None or to_dtype(dtype) is a._aval.dtype)):
        raise ValueError(f"asarray: this {type(a).__name__} must be copied, but copy=False. Use copy=None.")
    return array(a, dtype, copy, order)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An equal array with its own buffer, which survives the donation or deletion of `a`."""
    return array(as_array(a, "copy"), order=order)


@placing
def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: bool = False, device: Placement | None = None
) -> Array:
    """`x` converted to `dtype`. Floats become integers by truncation, and saturate.

    A `dtype` of None is the default float. With `copy`, the result has its own buffer even if the dtype is
    unchanged. Converting complex numbers to real ones drops the imaginary part, with a warning.

    Examples:
        >>> fnp.astype(fnp.array([-1.7, 2.9, 300.0]), fnp.int8)
        Array([ -1,   2, 127], dtype=int8)
    """
    x = as_array(x, "astype")
    result = _cast(x, to_dtype(float if dtype is None else dtype))
    return _copied(result) if copy and result._buffer is x._buffer else result


def view(x: Array, dtype: DTypeLike | None = None, type: None = None) -> Array:
    """The same bytes as another dtype. The last axis grows or shrinks to fit."""
    if type is not None:
        raise NotImplementedError("view: `type` is not supported.")
    source = x._aval.dtype
    target = source if dtype is None else to_dtype(dtype)
    if source is target:
        return x
    if source.itemsize != target.itemsize and not (
        x.ndim and are_equal(x.shape[-1] * source.itemsize % target.itemsize, 0)
    ):
        raise ValueError(f"view: the last axis of {x._aval} does not hold a whole number of {target}.")
    shape = x.shape and x.shape[:-1] + (x.shape[-1] * source.itemsize // target.itemsize,)
    if source.is_complex:
        x = apply(stacked, [x.real, x.imag], x.ndim)
    elif source.is_bool:
        x = convert(x, dtypes.uint8)
    part: Any = dtypes.uint8 if target.is_bool else dtypes.REAL_PART.get(target, target)
    if part.itemsize > x.itemsize:
        ratio = part.itemsize // x.itemsize
        x = x.reshape(x.size // ratio, ratio)
    x = lax.bitcast_convert_type(x, part)
    if target.is_complex:
        x = x.reshape(*shape, 2)
        return apply(build.elementwise, Op.COMPLEX, x[..., 0], x[..., 1])
    return convert(x.reshape(shape), target)


def _strided(flat: UOp, shape: tuple[int, ...], strides: tuple[int, ...], first: int) -> UOp:
    dtype = dtypes.int32 if flat.size < 1 << 31 else dtypes.int64
    terms = [
        build.iota(dtype, shape, axis) * stride for axis, stride in enumerate(strides) if shape[axis] > 1
    ]
    return build.reshape(build.gather(flat, [sum(terms[1:], terms[0] + first)], (0,), (1,)), shape)


def _from_gpu(source: Any) -> Array:
    storage, (_, dtype, shape, strides, first) = gpu_copy(source)
    x = Array(Aval(storage.shape, dtype), storage)
    return convert(x if strides is None else apply(_strided, x, shape, strides, first), canonical(dtype))


def from_dlpack(x: Any, /, *, device: Placement | None = None, copy: bool | None = None) -> Array:
    """An array from any object that speaks DLPack. Another library's data is copied, as it may change.

    So `copy=False` raises, unless `x` is an Array. A tensor on an NVIDIA GPU stays there, unless `device` is
    given.
    """
    if not isinstance(x, Array) and hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] in ON_NVIDIA:
        if copy is False:
            raise ValueError(
                f"from_dlpack: this {type(x).__name__} must be copied, but copy=False. Use copy=None."
            )
        return asarray(_from_gpu(x), device=device)
    return asarray(x if isinstance(x, Array) else host_view(x), copy=copy, device=device)


def frombuffer(buffer: Any, dtype: npt.DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector of `count` items, read from a bytes-like object from byte `offset` on.

    A `count` of -1 reads to the end. The data is copied.
    """
    return from_numpy(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: npt.DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """A vector of the numbers written in `string`, with `sep` between them.

    It reads at most `count` of them, or all for -1.
    """
    return from_numpy(np.fromstring(string, dtype, count, sep=sep))


class _FileOptions(TypedDict, total=False):
    file: Any
    dtype: npt.DTypeLike
    count: int
    sep: str
    offset: int


def fromfile(*args: Any, **kwargs: Unpack[_FileOptions]) -> Array:
    """`numpy.fromfile` as an Array. Under `jit` the file is read once, while tracing."""
    return from_numpy(np.fromfile(*args, **kwargs))


class _IterOptions(TypedDict, total=False):
    iter: Iterable[Any]
    dtype: npt.DTypeLike
    count: int


def fromiter(*args: Any, **kwargs: Unpack[_IterOptions]) -> Array:
    """`numpy.fromiter` as an Array. Under `jit` the iterator is consumed once, while tracing."""
    return from_numpy(np.fromiter(*args, **kwargs))


class _LoadOptions(TypedDict, total=False):
    mmap_mode: Any
    allow_pickle: bool
    fix_imports: bool
    encoding: Any
    max_header_size: int


def load(file: Any, *args: Any, **kwargs: Unpack[_LoadOptions]) -> Any:
    """`numpy.load`, giving an Array where the file holds one array of numbers.

    An `.npz` archive, or an array of anything else, is returned as NumPy gives it. The format has no name for
    bfloat16, so untyped elements of two bytes are read as that.
    """
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    if loaded.dtype == "V2":  # The file format has no name for bfloat16.
        loaded = loaded.view(dtypes.bfloat16.storage)
    return from_numpy(loaded) if loaded.dtype.newbyteorder("=") in dtypes.FROM_NUMPY else loaded
