"""Meshes of devices, and the ways to lay an array out on one."""

from tinyfn.core.devices.mesh import AxisType, Mesh, get_mesh, set_mesh
from tinyfn.core.devices.shardings import NamedSharding, Sharding, SingleDeviceSharding
from tinyfn.core.placement import reshard
from tinyfn.core.sharding import PartitionSpec

get_abstract_mesh = get_mesh

__all__ = [
    "AxisType", "Mesh", "NamedSharding", "PartitionSpec", "Sharding", "SingleDeviceSharding",
    "get_abstract_mesh", "get_mesh", "reshard", "set_mesh",
]  # fmt: skip
