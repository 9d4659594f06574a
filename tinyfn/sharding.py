"""The types of `Array.sharding`."""

from tinyfn.core.sharding import Sharding, SingleDeviceSharding

__all__ = ["Sharding", "SingleDeviceSharding"]
