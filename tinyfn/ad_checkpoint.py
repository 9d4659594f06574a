"""Names for the values that a checkpoint's policy may keep."""

from tinyfn.transforms import checkpoint_name

__all__ = ["checkpoint_name"]
