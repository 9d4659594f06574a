"""Names for the values that a checkpoint's policy may keep."""

from tinyfn.transforms.checkpoint import checkpoint_name

__all__ = ["checkpoint_name"]
