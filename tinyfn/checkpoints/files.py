"""Named NumPy arrays to and from safetensors files. The library is imported at first use."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from tinyfn import system
from tinyfn.backends.cpu.buffers import aligned_copy
from tinyfn.checkpoints import drafts
from tinyfn.checkpoints.metadata import checksum
from tinyfn.ir.eval.numpy_ops import NDArray

# The library gives these as bytes only, since it looks for their dtypes in NumPy itself.
_NOT_IN_NUMPY = {
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F4": "float4_e2m1fn",
}  # fmt: skip
_DTYPES = _NOT_IN_NUMPY | {
    "BOOL": "bool", "BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
}  # fmt: skip
_LONGEST_HEADER = 100_000_000  # The format's limit.


def can_hold(x: NDArray) -> bool:
    """Values of four bits are stored in pairs along the last axis."""
    if x.dtype == ml_dtypes.float4_e2m1fn:
        return x.ndim > 0 and x.shape[-1] % 2 == 0
    return x.dtype.name in _DTYPES.values()


def _packed(x: NDArray) -> tuple[str, NDArray]:
    """The library's name for the dtype, and the bytes in the file's order."""
    if x.dtype == ml_dtypes.float4_e2m1fn:
        halves = x.view(np.uint8)
        return "float4_e2m1fn_x2", np.asarray(halves[..., ::2] | halves[..., 1::2] << 4, order="C")
    return x.dtype.name, np.asarray(x, order="C")


def fingerprint(x: NDArray) -> dict[str, Any]:
    """What the metadata repeats of a tensor, so that a change to its shape or its bytes is noticed."""
    return {"shape": list(x.shape), "crc32": checksum(_packed(x)[1].reshape(-1).view(np.uint8))}


def _unpacked(dtype: str, shape: list[int], data: bytearray) -> NDArray:
    raw: NDArray = np.frombuffer(data, np.uint8)
    if dtype == "F4":
        raw = np.stack([raw & 15, raw >> 4], -1)
    return raw.view(_DTYPES[dtype]).reshape(shape)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        system.sync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, tensors: dict[str, NDArray], metadata: dict[str, str]) -> None:
    """The file is whole, and on the disk, before it gets its name."""
    import safetensors

    packed = {name: _packed(x) for name, x in tensors.items()}
    specs = {
        name: safetensors.TensorSpec(dtype=dtype, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes)
        for name, (dtype, x) in packed.items()
    }
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        drafts.remove_abandoned(target)
        with drafts.replacing(target) as draft:
            safetensors.serialize_file(specs, draft, metadata)
            _sync(draft, os.O_RDWR)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror}", os.fspath(path)) from None
    except safetensors.SafetensorError as error:
        raise OSError(f"save: {path} could not be written, and is as it was. {error}") from None
    with contextlib.suppress(OSError):  # Not every file system can sync a folder.
        _sync(target.parent, os.O_RDONLY)


def _damage(path: Path, error: Exception) -> str:
    """The library says that a file is wrong, but not which tensor is cut off."""
    size = path.stat().st_size
    malformed = ValueError, LookupError, TypeError, AttributeError, RecursionError
    with path.open("rb") as file, contextlib.suppress(*malformed):
        start = 8 + int.from_bytes(file.read(8), "little")
        if size < start < _LONGEST_HEADER:
            return f"it is truncated: it has {size} bytes, which end inside its header"
        header = json.loads(file.read(start - 8 if start < _LONGEST_HEADER else 0))
        header.pop("__metadata__", None)
        ends = sorted((start + entry["data_offsets"][1], name) for name, entry in header.items())
        if lost := [name for end, name in ends if end > size]:
            return f"it is truncated: it has {size} of {ends[-1][0]} bytes, which end in the leaf {lost[0]!r}"
    return f"it is damaged, or is not a safetensors file ({error!s:.200})"


def _check_tensor(name: str, code: str, shape: list[int]) -> None:
    """The library checks a shape against the file's size, which says little of a tensor with no elements."""
    if code not in _DTYPES:
        raise ValueError(f"the leaf {name!r} has dtype {code}, which safetensors cannot unpack")
    try:
        np.broadcast_to(np.zeros((), _DTYPES[code]), shape)
    except ValueError:
        raise ValueError(f"the leaf {name!r} has the shape {shape!s:.200}, which no array can have") from None


def _from_bytes(path: Path) -> tuple[dict[str, NDArray], dict[str, str]]:
    """The metadata comes from the same reading as the tensors, as a save may replace the file at any time."""
    import safetensors

    data = path.read_bytes()
    entries = dict(safetensors.deserialize(data))
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__")
    del data
    return {name: aligned_copy(_unpacked(**entries.pop(name))) for name in sorted(entries)}, metadata or {}


def read(path: Path) -> tuple[dict[str, NDArray], dict[str, str]]:
    """The tensors and the metadata. A ValueError says what is wrong with the contents."""
    import safetensors

    path.open("rb").close()  # For Python's own error, if it is missing or a folder.
    try:
        opened: Any = safetensors.safe_open(path, "numpy", backend="pread")
        with opened as file:
            codes = {name: file.get_slice(name).get_dtype() for name in file.keys()}
            for name, code in codes.items():
                _check_tensor(name, code, file.get_slice(name).get_shape())
            if _NOT_IN_NUMPY.keys().isdisjoint(codes.values()):
                return {name: aligned_copy(file.get_tensor(name)) for name in codes}, file.metadata() or {}
        return _from_bytes(path)
    except safetensors.SafetensorError as error:
        raise ValueError(_damage(path, error)) from None
