"""The values that flow through a graph: arrays, and small tensors of sizes that may be dynamic."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import from_numpy, scalar
from tinyfn.core.promotion import exact_dtype
from tinyfn.core.trace import known
from tinyfn.ir.sizes import is_dynamic
from tinyfn.onnx.formats import DType, holder


class ShapeDependsOnData(TypeError):
    """An operator needs a value to decide a shape, but that value is traced."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sizes:
    """A tensor of whole numbers, some of which are dynamic sizes. An array could not give those back as shapes."""

    items: tuple[Any, ...]  # In row-major order.
    shape: tuple[int, ...]
    dtype: DType


Value = Array | Sizes


def constant(x: Any) -> Array:
    """A NumPy value as an array of the same type, whatever `enable_x64` says. A scalar is compiled into the code."""
    x = np.asarray(x)
    x = x.astype(holder(x.dtype), copy=False)
    return from_numpy(x[()], exact_dtype(x.dtype))


def from_sizes(items: Sequence[Any], shape: tuple[int, ...], dtype: Any = np.int64) -> Value:
    if is_dynamic(*items):
        return Sizes(tuple(items), shape, np.dtype(dtype))
    return constant(np.array(items).astype(dtype).reshape(shape))


def as_array(x: Value) -> Array:
    """A dynamic size becomes a traced number."""
    if isinstance(x, Array):
        return x
    return fnp.stack([scalar(n, exact_dtype(x.dtype)) for n in x.items]).reshape(x.shape)


def on_host(x: Value) -> np.ndarray[Any, Any] | None:
    """The contents, if they are known while tracing."""
    value = known(x) if isinstance(x, Array) else None
    return None if value is None else np.asarray(value)


def items_of(x: Value) -> list[Any] | None:
    """The elements as Python numbers or dynamic sizes, if they are known while tracing."""
    if isinstance(x, Sizes):
        return list(x.items)
    contents = on_host(x)
    return None if contents is None else contents.ravel().tolist()
