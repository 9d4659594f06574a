"""The types of arguments that many public functions take. `ArrayLike` is beside `as_array`, in convert.py."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsIndex, runtime_checkable

import numpy as np

from tinyfn.ir.dtypes import DType


@runtime_checkable
class HasDType(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


# Run-time type checkers such as beartype read these, and refuse `np.dtype[Any]`.
DTypeLike = str | type[Any] | np.dtype | HasDType | DType  # The last is for a random key.
ShapeLike = SupportsIndex | Sequence[SupportsIndex]  # One size stands for a shape of one axis.
Axes = SupportsIndex | Sequence[SupportsIndex] | None  # None is all of them.
