"""Array, which holds a buffer, and the types that describe one without its contents."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, SupportsIndex, TypedDict, Unpack

import numpy as np

from tinyfn.core import errors
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array_annotations import Placement
from tinyfn.core.devices import Device, first_device
from tinyfn.core.devices.shardings import (
    ElementOrder,
    Format,
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    is_unspecified,
    to_sharding,
)
from tinyfn.core.devices.storage import Placed, Storage, read_only, to_host, wait_for
from tinyfn.core.promotion import FLOAT0, canonical, default_dtype, exact_dtype, float0, public_dtype
from tinyfn.core.sharding import PartitionSpec
from tinyfn.ir import dtypes
from tinyfn.ir.args import Shape, Type
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import as_size


class Aval(NamedTuple):
    """An abstract value: all that tracing knows about an array."""

    shape: Shape
    dtype: DType
    weak: bool = False  # It came from Python scalars alone, and takes the other operand's dtype in promotion.

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{'~' if self.weak else ''}{self.type}"


if TYPE_CHECKING:
    from tinyfn.core.array_methods import ArrayMethods

    _Methods = ArrayMethods["Array"]
else:  # The operators and NumPy's methods are attached by `tinyfn.numpy.methods`.
    _Methods = object


class Array(_Methods):
    """An immutable n-dimensional array. Make one with `tinyfn.numpy.array` or its relatives.

    It has NumPy's operators, indexing and methods. In place of assigning to an element, use `at`. Inside a
    transform such as `jit`, a function's arguments are Arrays whose contents are not yet known.
    """

    __slots__ = ("_aval", "_buffer", "__weakref__")
    __hash__: ClassVar[None] = None  # type: ignore[assignment]  # `==` is elementwise, so arrays cannot be keys.
    __array_priority__: ClassVar[int] = 100  # NumPy's operators defer to ours.
    _buffer: Storage | None  # Dense and aligned. None once deleted.

    def __init__(self, aval: Aval, buffer: Storage) -> None:
        self._aval = aval
        self._buffer = buffer

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._aval.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, as a NumPy dtype. Random keys have a dtype of their own."""
        return public_dtype(self._aval.dtype)

    @property
    def weak_type(self) -> bool:
        """Whether it came from Python scalars alone, and so takes the dtype of an array that it meets."""
        return self._aval.weak

    @property
    def aval(self) -> ShapedArray:
        """Its shape, dtype and weakness."""
        return ShapedArray._of(self._aval)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._aval.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._aval.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all of the elements."""
        return self.size * self.itemsize

    @property
    def sharding(self) -> Sharding:
        """Which devices hold the array, and which block of it each has."""
        if isinstance(self._buffer, Placed):
            return self._buffer.sharding
        return SingleDeviceSharding(first_device())

    @property
    def format(self) -> Format:
        """Its sharding, and the order of its elements, which is row-major."""
        return Format(ElementOrder(tuple(range(self.ndim)), ()), self.sharding)

    @property
    def device(self) -> Device | Any:
        """The device that holds the array, or its sharding if several do."""
        return next(iter(self.devices())) if self.sharding.num_devices == 1 else self.sharding

    def devices(self) -> set[Device]:
        """The devices that hold any of the array."""
        return self.sharding.device_set

    @property
    def committed(self) -> bool:
        """Whether it was put on its devices, so that operations on it run there."""
        return isinstance(self._buffer, Placed) and self._buffer.committed

    @property
    def is_fully_addressable(self) -> bool:
        """Whether all of its devices belong to this process."""
        return self.sharding.is_fully_addressable

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each of its devices holds the whole array."""
        return self.sharding.is_fully_replicated

    @property
    def addressable_shards(self) -> list[Shard]:
        """The blocks that this process's devices hold."""
        storage, sharding = self._stored(), self.sharding
        if not isinstance(storage, Placed):
            return [Shard(self.device, (slice(None),) * self.ndim, 0, self)]
        aval = self._aval._replace(shape=sharding.shard_shape(self.shape))
        indices = sharding.devices_indices_map(self.shape)
        shards = []
        for device, block in zip(sharding.mesh.local_devices, storage.blocks):
            replica = [other for other, index in indices.items() if index == indices[device]].index(device)
            data = Array(aval, Placed(SingleDeviceSharding(device), aval.shape, [block], storage.committed))
            shards.append(Shard(device, indices[device], replica, data))
        return shards

    @property
    def global_shards(self) -> list[Shard]:
        """Every device's block. Those in other processes have None as their data."""
        own = {shard.device: shard.data for shard in self.addressable_shards}
        indices = [*self.sharding.devices_indices_map(self.shape).items()]
        return [
            Shard(device, index, [other for _, other in indices[:n]].count(index), own.get(device))  # type: ignore[arg-type]
            for n, (device, index) in enumerate(indices)
        ]

    def addressable_data(self, index: int) -> Array:
        """The block on one of this process's devices, by its position in `addressable_shards`."""
        return self.addressable_shards[index].data

    def block_until_ready(self) -> Array:
        """Waits for the array's contents. On the CPU they are always there."""
        wait_for(self._buffer)
        return self

    def is_ready(self) -> bool:
        """Always True. On a GPU, it first waits for the contents."""
        wait_for(self._stored())
        return True

    def unsafe_buffer_pointer(self) -> int:
        """The address of the contents, for an array in the memory of one CPU device."""
        stored = self._stored()
        blocks = stored.blocks if isinstance(stored, Placed) else [stored]
        if len(blocks) != 1 or not isinstance(blocks[0], np.ndarray):
            raise ValueError("unsafe_buffer_pointer needs an array on one CPU device. For a GPU, use DLPack.")
        return blocks[0].ctypes.data

    def copy_to_host_async(self) -> None:
        """A hint that the host will read the array. The copy is made when it does."""
        self._stored()

    def on_device_size_in_bytes(self) -> int:
        """The memory that its blocks take on all devices together."""
        return math.prod(self.sharding.shard_shape(self.shape)) * self.itemsize * self.sharding.num_devices

    def delete(self) -> None:
        """Frees the buffer. Any later use raises."""
        self._buffer = None

    def is_deleted(self) -> bool:
        """Whether it was deleted, or donated to a jitted function."""
        return self._buffer is None

    def _stored(self) -> Storage:
        if self._buffer is None:
            raise RuntimeError(
                f"this {self._aval} array was deleted, or donated to a jitted function. "
                "Use that function's result, or donate a copy."
            )
        return self._buffer

    def _read(self, error: type[Exception], use: str, cuts_gradient: bool = True) -> NDArray:
        """The contents, for `use` in Python. A tracer raises `error` if it has none, or a derivative would be cut."""
        if self._aval.dtype is dtypes.key:
            raise TypeError(f"a random key cannot be used {use}. To get its words, use random.key_data.")
        if self._aval.dtype is FLOAT0:
            return np.zeros(self.shape, float0)
        return to_host(self._stored())

    def _scalar(self, error: type[Exception], use: str, cuts_gradient: bool = True) -> Any:
        value = self._read(error, use, cuts_gradient)
        if value.ndim:
            raise TypeError(f"only a scalar can be used {use}, but this array has shape {self.shape}.")
        return value.item()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar array")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            advice = "Use any(), all() or size."
            raise ValueError(f"the truth value of an array of shape {self.shape} is ambiguous. {advice}")
        value = self._read(errors.TracerBoolConversionError, "as a Python condition", cuts_gradient=False)
        return bool(value)

    def __int__(self) -> int:
        return int(self._scalar(errors.ConcretizationTypeError, "as a Python int", cuts_gradient=False))

    def __float__(self) -> float:
        return float(self._scalar(errors.ConcretizationTypeError, "as a Python float"))

    def __complex__(self) -> complex:
        return complex(self._scalar(errors.ConcretizationTypeError, "as a Python complex"))

    def __index__(self) -> int:
        value = self._scalar(errors.TracerIntegerConversionError, "as a Python index or size")
        if not self._aval.dtype.is_integer:
            raise TypeError(f"only an integer can be used as an index or size, but this is {self._aval}.")
        return value

    def item(self, *args: int) -> Any:
        """The only element as a Python scalar, or the one at a flat position or at coordinates. Not under `jit`."""
        return self._read(errors.ConcretizationTypeError, "with item()").item(*args)

    def tolist(self) -> Any:
        """The elements as nested lists of Python scalars; one scalar if there are no axes. Not under `jit`."""
        return self._read(errors.ConcretizationTypeError, "with tolist()").tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The elements' bytes: row by row, or with `order="F"` column by column. Not under `jit`."""
        return self._read(errors.ConcretizationTypeError, "with tobytes()").tobytes(order)

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> NDArray:
        data = self._read(errors.TracerArrayConversionError, "as a NumPy array")
        if self._aval.dtype is not FLOAT0:  # Which has no memory to protect.
            data = read_only(data, self._aval.dtype)
        return np.array(data, dtype, copy=copy)

    def __reduce__(self) -> tuple[Callable[..., Array], tuple[Any, ...]]:
        data = to_host(self._stored()).tobytes()
        return _unpickle, (self._aval.dtype.name, self.shape, self.weak_type, data)

    def __copy__(self) -> Array:
        return Array(self._aval, self._stored())

    def __deepcopy__(self, memo: Any) -> Array:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        value = self._read(errors.ConcretizationTypeError, "in a format string", cuts_gradient=False)
        return format(value if value.ndim else value.item(), spec)

    def __str__(self) -> str:
        if self._buffer is None or self._aval.dtype in (dtypes.key, FLOAT0) or not self._is_readable():
            return repr(self)
        return str(to_host(self._buffer))

    def _is_readable(self) -> bool:
        return not isinstance(self._buffer, Placed) or self.is_fully_addressable or self.is_fully_replicated

    def __repr__(self) -> str:
        if self._buffer is None:
            return f"Array(<deleted> {self._aval})"
        if not self._is_readable():
            return f"Array(shape={self.shape}, dtype={self._aval.dtype}, sharding={self.sharding})"
        if self._aval.dtype is FLOAT0:
            return f"Array(shape={self.shape}, dtype=float0)"
        shown = to_host(self._buffer)
        if self._aval.dtype is dtypes.key:
            shown = np.stack([shown >> 32, shown & 0xFFFFFFFF], -1)
        text = np.array2string(shown, separator=", ", prefix="Array(")
        shape = f", shape={self.shape}" if not self.size else ""
        weak = ", weak_type=True" if self.weak_type else ""
        return f"Array({text}{shape}, dtype={self._aval.dtype}{weak})"


class Shard(NamedTuple):
    """One device's block of an array."""

    device: Device
    index: tuple[slice, ...]  # type: ignore[assignment]
    replica_id: int  # Among the devices that hold the same block.
    data: Array


def _unpickle(dtype_name: str, shape: Shape, weak: bool, data: bytes) -> Array:
    """Stored pickles name this function, so its name, module and parameters are a file format."""
    dtype = dtypes.named(dtype_name)
    return Array(Aval(shape, dtype, weak), np.frombuffer(data, dtype.storage).reshape(shape).copy())


class Literal(Array):
    """A Python scalar. A trace makes it a constant, where any other array becomes a parameter."""

    __slots__ = ("_value", "_depth")

    def __init__(self, value: Scalar, dtype: DType, weak: bool, depth: float = math.inf) -> None:
        """If the user asked for an array, `depth` counts the traces that were open. See `Trace.keep_scalars`."""
        self._value, self._depth = dtype.round(value), depth
        self._aval = Aval((), dtype, weak)
        self._buffer = np.array(self._value, dtype.storage)


class Placeholder(Array):
    """What a ShapeDtypeStruct is to a jitted function that is being traced. A program that holds one cannot run."""

    __slots__ = ()

    def __init__(self, aval: Aval) -> None:
        self._aval, self._buffer = aval, None

    def _stored(self) -> Storage:
        raise TypeError(
            f"a jitted function was given a ShapeDtypeStruct for a {self._aval}, which has no contents. "
            "That serves eval_shape and lower, but running the function takes an array."
        )

    def __copy__(self) -> Array:
        return self


class _Fields(TypedDict, total=False):
    shape: Iterable[SupportsIndex]
    dtype: DTypeLike
    sharding: Placement | None
    weak_type: bool


class ArrayType:
    """What ShapeDtypeStruct and ShapedArray share. Libraries tell them apart, so neither derives from the other."""

    def __init__(
        self,
        shape: Iterable[SupportsIndex],
        dtype: DTypeLike,
        *,
        sharding: Placement | None = None,
        weak_type: bool = False,
    ) -> None:
        if dtype is None:
            raise ValueError("ShapeDtypeStruct needs a dtype, but got None.")
        self.shape: Shape = tuple(map(as_size, shape))
        self.dtype: np.dtype[Any] = public_dtype(exact_dtype(dtype))
        self.weak_type: bool = weak_type
        self._sharding = (
            None if is_unspecified(sharding) else to_sharding(sharding, "ShapeDtypeStruct: sharding")
        )
        if self._sharding is not None and len(self._sharding.spec) > self.ndim:
            spec = self._sharding.spec
            raise ValueError(f"ShapeDtypeStruct: the shape {self.shape} has too few axes for {spec}.")

    def update(self, **changes: Unpack[_Fields]) -> Self:
        """A copy with another `shape`, `dtype`, `sharding` or `weak_type`."""
        fields = _Fields(
            shape=self.shape, dtype=self.dtype, sharding=self._sharding, weak_type=self.weak_type
        )
        return type(self)(**fields | changes)

    @classmethod
    def _of(cls, aval: Aval) -> Self:
        return cls(aval.shape, aval.dtype, weak_type=aval.weak)

    @property
    def _aval(self) -> Aval:
        return Aval(self.shape, canonical(exact_dtype(self.dtype)), self.weak_type)

    @property
    def sharding(self) -> Sharding | None:
        """How the array is laid out over devices, or None if that was not given."""
        return self._sharding

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar's ShapeDtypeStruct")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))


class ShapeDtypeStruct(ArrayType):
    """The shape and dtype of an array, without its contents.

    `eval_shape` and `jit(f).lower` take one in place of an array, and `pure_callback` to describe a result.
    `sharding` says how the array is laid out over devices. `weak_type` marks one that promotes as a Python
    scalar does.

    Examples:
        >>> tinyfn.eval_shape(fnp.transpose, tinyfn.ShapeDtypeStruct((2, 3), fnp.float32))
        ShapeDtypeStruct(shape=(3, 2), dtype=float32)
    """

    @property
    def format(self) -> Format:
        """Its sharding, with no order of elements."""
        return Format(None, self._sharding)

    @classmethod
    def like(cls, x: Any) -> ShapeDtypeStruct:
        """The type of an array, a scalar, or any object with a shape and a dtype. It keeps a committed sharding."""
        if isinstance(x, ShapeDtypeStruct):
            return x
        if isinstance(x, ShapedArray):
            return cls._of(x._aval).update(sharding=x._sharding)
        if isinstance(x, Array):
            return cls._of(x._aval).update(sharding=x.sharding if x.committed else None)
        if hasattr(x, "shape") and hasattr(x, "dtype"):
            return cls(x.shape, canonical(exact_dtype(x.dtype)))
        for kind in (bool, int, float, complex):
            if isinstance(x, kind):
                return cls((), default_dtype(kind), weak_type=kind is not bool)
        shown = f"{type(x).__name__}: {x!r:.60}"
        raise TypeError(f"ShapeDtypeStruct.like needs an array or a scalar, but got {shown}.")

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weak_type else ""
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype}{weak})"


class AbstractValue:
    """The base class of the types that tracing gives to values. ShapedArray is the only one."""


class ShapedArray(ArrayType, AbstractValue):
    """The type of a value, as `typeof` gives it. Unlike a ShapeDtypeStruct, it always has a sharding."""

    def __init__(
        self,
        shape: Iterable[SupportsIndex],
        dtype: DTypeLike,
        weak_type: bool = False,
        *,
        sharding: Placement | None = None,
    ) -> None:
        super().__init__(shape, dtype, sharding=sharding, weak_type=weak_type)

    @property
    def sharding(self) -> NamedSharding:
        """Its spec has an entry for each axis. For an array on one device, its mesh has no axes."""
        known = self._sharding or SingleDeviceSharding(first_device())
        return NamedSharding(known.mesh, PartitionSpec(*known.spec, *[None] * (self.ndim - len(known.spec))))

    def to_tangent_aval(self) -> ShapedArray:
        """The type of this value's tangents: its own, or `float0` if it has no derivative."""
        return self if self._aval.dtype.is_inexact else self.update(dtype=float0, weak_type=False)

    def strip_weak_type(self) -> ShapedArray:
        """The same type, but not weak."""
        return self.update(weak_type=False)

    def str_short(self, short_dtypes: bool = False) -> str:
        """The dtype and shape as a short string. `short_dtypes` has no effect."""
        return str(self._aval.type)

    def __eq__(self, other: object) -> bool:
        """The sharding does not count: layouts are chosen when compiling, and a traced value has none."""
        return isinstance(other, ShapedArray) and self._aval == other._aval

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return f"ShapedArray({self._aval.type}{', weak_type=True' if self.weak_type else ''})"
