"""Types for annotating code that takes arrays and dtypes."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from tinyfn.core.convert import ArrayLike


@runtime_checkable
class _HasDType(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


DTypeLike = str | type[Any] | np.dtype | _HasDType

__all__ = ["ArrayLike", "DTypeLike"]
