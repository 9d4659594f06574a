"""Reads a model's file and its tensors, with the `onnx` package. Nothing in a file is trusted."""

from __future__ import annotations

import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from tinyfn.onnx.formats import dtype_of

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, and not the data itself. Fetch that with `git lfs pull`."


def read_model(path: Path) -> onnx.ModelProto:
    """External data is left where it is."""
    contents, model = path.read_bytes(), onnx.ModelProto()
    if not contents or contents.startswith(_LFS_POINTER):
        raise ValueError(f"the file {_LFS_ADVICE if contents else 'is empty.'}")
    try:
        model.ParseFromString(contents)
    except (DecodeError, UnicodeDecodeError):
        raise ValueError("the file is damaged, cut short, or not an ONNX model.") from None
    if not model.graph.output or not model.opset_import:
        lacking = "an opset" if model.graph.output else "a graph with outputs"
        raise ValueError(f"the file is damaged, cut short, or not an ONNX model: it lacks {lacking}.")
    return model


def _data_file(model: Path, location: str) -> Path:
    """The file of external data that a model names. A model must not be able to read the user's other files.

    Links are followed, and must stay inside the model's folder. But the Hugging Face cache makes a model and its data
    links into one folder of blobs. So a link may also end beside the model's own real file.
    """
    relative = Path(os.path.normpath(location))
    if not location or "\0" in location or PureWindowsPath(location).anchor or os.pardir in relative.parts:
        raise ValueError(f"its external data {location!r} is not a relative path inside the model's folder.")
    folder, real = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model.parent / relative))
    if not real.is_relative_to(folder) and real.parent != model.resolve().parent:
        raise ValueError(f"its external data {location!r} is a link that leads outside the model's folder.")
    if not real.is_file():
        raise FileNotFoundError(f"{model} keeps weights in {location!r}, which is not a file in its folder.")
    return real


def _external_bytes(tensor: onnx.TensorProto, model: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    with _data_file(model, location).open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ValueError(f"its external data {location!r} {_LFS_ADVICE}")
        size, offset = file.seek(0, os.SEEK_END), int(entries.get("offset", 0))
        most = math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize
        length = int(entries.get("length", max(min(size - offset, most), 0)))
        if offset < 0 or length < 0 or offset + length > size:
            raise ValueError(f"it needs {length} bytes at {offset} of {location!r}, which has only {size}.")
        file.seek(offset)
        return file.read(length)


def read_tensor(tensor: onnx.TensorProto, model: Path) -> np.ndarray[Any, Any]:
    dtype = dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative.")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external_bytes(tensor, model)
            tensor = onnx.TensorProto(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
            )
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(
            f"the tensor {tensor.name!r}, {dtype}{list(tensor.dims)}, cannot be read: {error}"
        ) from None


def read_sparse_tensor(tensor: onnx.SparseTensorProto, model: Path) -> np.ndarray[Any, Any]:
    """As a dense array. Its indices are either flat, or a row of coordinates for each value."""
    values, indices = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        shape = dense.shape if indices.ndim == 2 else (dense.size,)
        dense.flat[np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), shape)] = values.reshape(
            len(indices)
        )
    except (ValueError, TypeError, MemoryError) as error:
        raise ValueError(f"the sparse tensor {tensor.values.name!r} cannot be read: {error}") from None
    return dense
