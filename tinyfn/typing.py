"""Types for annotating code that takes arrays and dtypes."""

from typing import Any, Protocol

import numpy as np

from tinyfn.core.convert import ArrayLike


class _HasDType(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


DTypeLike = str | type[Any] | np.dtype[Any] | _HasDType

__all__ = ["ArrayLike", "DTypeLike"]
