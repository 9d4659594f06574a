"""Leaves as tensors with a note of what they were, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.checkpoints.files import can_hold
from tinyfn.checkpoints.structure import Json, describe_value, parse_value
from tinyfn.core.array import Array, ArrayType, Aval
from tinyfn.core.convert import aval_of, on_current_device, scalar
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.devices.storage import to_host
from tinyfn.core.placement import placed
from tinyfn.core.promotion import FLOAT0, canonical, default_dtype, float0, public_dtype
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.trace import Tracer
from tinyfn.core.tracebacks import warn
from tinyfn.ir import dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval.numpy_ops import NDArray

_NUMBERS = (bool, int, float, complex)


def gathered(x: Array) -> NDArray:
    """If other processes hold parts of `x`, they must all call this."""
    if not x._is_readable():
        x = placed(x, NamedSharding(x.sharding.mesh, PartitionSpec()), "save")
    return to_host(x._stored())


def encode(x: Any, what: str) -> tuple[Json, NDArray | None]:
    """The leaf's entry in the metadata, and its tensor unless it is a Python value."""
    if isinstance(x, Tracer):
        raise TypeError(f"{what} is being traced. Return it from the transformed function, and save that.")
    if isinstance(x, Array) and x._aval.dtype is FLOAT0:
        x = np.zeros(x.shape, float0)
    if isinstance(x, Array):
        if x.is_deleted():
            raise RuntimeError(
                f"{what} was deleted, or donated to a jitted function. Save that one's result."
            )
        entry, data = {"type": "array", "dtype": x._aval.dtype.name, "weak": x.weak_type}, gathered(x)
    elif isinstance(x, np.ndarray | np.generic) and not isinstance(x, np.ma.MaskedArray):
        data = np.asarray(x, x.dtype if x.dtype.isnative else x.dtype.newbyteorder("="))
        entry = {"type": "numpy" if isinstance(x, np.ndarray) else "numpy_scalar", "dtype": data.dtype.name}
    elif value := describe_value(x):
        return value, None
    else:
        raise TypeError(
            f"{what} is a {type(x).__name__}, but a leaf must be an array, a number, a str, bytes or a Path. "
            "If it holds arrays, register its class with tree_util."
        )
    if entry["dtype"] == dtypes.key.name:
        data = np.stack([data >> 32, data & 0xFFFFFFFF], -1).astype(np.uint32)
    elif data.dtype == float0:
        entry["dtype"], data = "float0", np.zeros((*data.shape, 0), np.uint8)
    elif data.dtype == np.complex128:
        data = np.stack([data.real, data.imag], -1)
    if not can_hold(data):
        raise TypeError(f"{what} is {data.dtype}{list(data.shape)}, which safetensors cannot hold.")
    return entry, data


def decode(entry: Json, data: NDArray | None, name: str) -> Any:
    """The leaf as it was saved. An Array is on the host, and may have 64 bits whatever the settings."""
    if "text" in entry:
        return parse_value(entry)
    if data is None:
        raise ValueError(f"it has no tensor for the leaf {name!r}, which its metadata lists")
    is_pair = data.shape[-1:] == (2,)
    if entry["dtype"] == dtypes.key.name and is_pair and data.dtype == np.uint32:
        joined = data[..., 0].astype(np.uint64) << 32 | data[..., 1]
        return Array(Aval(joined.shape, dtypes.key), np.asarray(joined))
    if entry["dtype"] == "complex128" and is_pair and data.dtype == np.float64:
        data = data.view(np.complex128)[..., 0].copy()
    if entry["dtype"] == "float0" and data.shape[-1:] == (0,) and data.dtype == np.uint8:
        data = np.zeros(data.shape[:-1], float0)
    elif data.dtype.name != entry["dtype"]:
        raise ValueError(f"the leaf {name!r} is {data.dtype}, but its metadata says {entry['dtype']}")
    if entry["type"] == "array":
        return Array(Aval(data.shape, dtypes.FROM_NUMPY[data.dtype], bool(entry["weak"])), data)
    return {"numpy": data, "numpy_scalar": data[()]}[entry["type"]]


def foreign(data: NDArray) -> Any:
    """A tensor of another tool, as `decode` would give it."""
    dtype = dtypes.FROM_NUMPY.get(data.dtype)
    return data if dtype is None else Array(Aval(data.shape, dtype), data)


def _on_current_device(x: Array) -> Array:
    return Array(x._aval, on_current_device(to_host(x._stored()), x._aval.dtype)._stored())


def settled(x: Any) -> Any:
    """A leaf for which there is no model. Without `enable_x64`, only NumPy keeps all of 64 bits."""
    if not isinstance(x, Array):
        return x
    return _on_current_device(x) if canonical(x._aval.dtype) is x._aval.dtype else to_host(x._stored())


def _shown(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)}" if hasattr(x, "shape") else f"of type {type(x).__name__}"


def _widened(x: Any, model: Any) -> Any:
    """An array of narrow floats in float32, which holds them exactly, if its model is that. Else `x` itself."""
    if not (isinstance(x, Array) and x._aval.dtype.is_narrow_float and hasattr(model, "dtype")):
        return x
    return foreign(to_host(x._stored()).astype(np.float32)) if model.dtype == np.float32 else x


def _fits(x: Any, model: Any) -> bool:
    """A step of training turns Python numbers and NumPy arrays into Arrays, so those stand for one another."""
    if type(x) in _NUMBERS and hasattr(model, "shape"):
        x, model = model, x
    if not hasattr(x, "shape"):
        return type(x) is type(model) or {type(x), type(model)} == {int, float}
    if type(model) in _NUMBERS:
        found, wanted = dtypes.FROM_NUMPY.get(x.dtype), default_dtype(type(model))
        kinds = [(d.is_bool, d.is_float, d.is_complex) for d in (found, wanted) if d is not None]
        return x.shape == () and found is not None and kinds[0] == kinds[1]
    if x.shape != getattr(model, "shape", None):
        return False
    native = model.dtype.newbyteorder("=") if isinstance(model.dtype, np.dtype) else model.dtype
    dtype = dtypes.FROM_NUMPY.get(native)
    return x.dtype == native or (dtype is not None and x.dtype == public_dtype(canonical(dtype)))


def _holds(dtype: DType, number: Any) -> bool:
    """Whether a Python number is unchanged in `dtype`. So is 0.1 in float32, which keeps all its digits."""
    kept: Any = dtype.round(number)
    if dtype is dtypes.float32 and float(np.format_float_scientific(np.float32(kept))) == number:
        return True
    return kept == number or (kept != kept and number != number)


def _check_number(number: Any, dtype: DType, name: str) -> None:
    """Raises if `dtype` would change a Python number, except by rounding a fraction to float32's precision.

    Any computation with that number would round it so too, and it only gets a warning.
    """
    real = dtypes.REAL_PART[dtype] if dtype.is_complex else dtype
    parts = (number.real, number.imag) if dtype.is_complex else (number,)
    changed = [part for part in parts if not _holds(real, part)]
    if not changed:
        return
    leaf = f"the leaf {name!r} is {number} in the file"
    remedy = f"To keep it, give `like` a Python {type(number).__name__} there, or a wider dtype"
    if real is not dtypes.float32 or not all(2.0**-126 <= abs(part) < 2.0**24 for part in changed):
        raise ValueError(f"{leaf}, which {dtype} in `like` cannot hold exactly. {remedy}")
    warn(f"load: {leaf}, and is rounded to the {dtype} in `like`. {remedy}.")


def matched(x: Any, model: Any, name: str) -> Any:
    """`x`, checked against its leaf of `like`. If that is an Array, so is the result, on the same devices."""
    shown, x = _shown(x), _widened(x, model)
    if not _fits(x, model):
        raise ValueError(f"the leaf {name!r} is {shown} in the file, but {_shown(model)} in `like`")
    if not isinstance(model, Array | ArrayType) or model.dtype == float0:
        return settled(x)
    if type(x) in _NUMBERS:
        dtype = aval_of(model).dtype
        _check_number(x, dtype, name)
        x = scalar(x, dtype, model.weak_type)
    elif not isinstance(x, Array):
        x = foreign(np.asarray(x))
    if isinstance(model, Array):
        sharding = model.sharding if model.committed else None
    else:
        sharding = model._sharding
    return _on_current_device(x) if sharding is None else placed(x, sharding, f"the leaf {name!r}")
