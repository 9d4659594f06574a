"""Turns class numbers into vectors."""

from __future__ import annotations

from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.core.promotion import default_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.sizes import is_valid_shape
from tinyfn.ir.uop import UOp
from tinyfn.lax.positions import saturated
from tinyfn.random.arguments import static_size


def _one_hot(x: UOp, classes: int, axis: int, dtype: DType) -> UOp:
    if x.dtype.itemsize < 4:  # It may be too narrow to count the classes.
        x = build.cast(x, dtypes.float32 if x.dtype.is_float else dtypes.int32)
    shape = (*x.shape[:axis], classes, *x.shape[axis:])
    return build.cast(build.unreduce(x, shape, (axis,)).eq(build.iota(x.dtype, shape, axis)), dtype)


def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A new `axis` that is 1 at position `x` and 0 elsewhere. An `x` out of range gives all zeros."""
    x, classes = fnp.asarray(saturated(x)), static_size(num_classes, "num_classes", "nn.one_hot")
    if not is_valid_shape([classes]):
        raise ValueError(f"nn.one_hot: num_classes={classes} is negative.")
    result = default_dtype(float) if dtype is None else to_dtype(dtype)
    return apply(_one_hot, x, classes, normalize_axis(axis, x.ndim + 1, "nn.one_hot"), result)
