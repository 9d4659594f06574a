"""Turns class numbers into vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, normalize_axis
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


def one_hot(
    x: ArrayLike | Sequence[Any], num_classes: int, *, dtype: DTypeLike | None = None, axis: int = -1
) -> Array:
    """For each class number in `x`, a vector of `num_classes` zeros with a 1 at that position.

    The vectors lie along a new `axis`, and are floats unless `dtype` says otherwise. A number that is negative or
    too large gives all zeros. `num_classes` cannot be traced.

    Examples:
        >>> nn.one_hot(fnp.array([2, 0, -1]), 3)
        Array([[0., 0., 1.],
               [1., 0., 0.],
               [0., 0., 0.]], dtype=float32)
    """
    x, classes = fnp.asarray(saturated(x)), static_size(num_classes, "num_classes", "nn.one_hot")
    if not is_valid_shape([classes]):
        raise ValueError(f"nn.one_hot: num_classes={classes} is negative.")
    result = default_dtype(float) if dtype is None else to_dtype(dtype)
    return apply(_one_hot, x, classes, normalize_axis(axis, x.ndim + 1, "nn.one_hot"), result)
