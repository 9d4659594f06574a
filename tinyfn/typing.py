"""Types for annotating code that takes arrays and dtypes."""

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.convert import ArrayLike

__all__ = ["ArrayLike", "DTypeLike"]
