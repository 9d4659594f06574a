"""Arranges devices in an array for a Mesh, with those of one process as neighbours along the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinyfn.core.devices import Device
from tinyfn.core.devices import devices as all_devices
from tinyfn.core.tracebacks import publish as _publish

__all__ = ["create_device_mesh", "create_hybrid_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A NumPy array of devices with the shape `mesh_shape`, to give to `Mesh`.

    It holds `devices`, or by default all of them, in order. Their number must fit the shape. The two options
    concern the wiring of TPUs, so here they change nothing.
    """
    listed = list(all_devices() if devices is None else devices)
    if math.prod(mesh_shape) != len(listed):
        raise ValueError(
            f"create_device_mesh: the shape {tuple(mesh_shape)} takes {math.prod(mesh_shape)} devices, "
            f"but there are {len(listed)}. Pass that many as `devices`."
        )
    return np.array(listed, dtype=object).reshape(mesh_shape)


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A grid of `dcn_mesh_shape` tiles, each of which holds one process's devices in `mesh_shape`.

    A tile is always a process, whatever `process_is_granule` says. They come in the order of their indices, or with
    `should_sort_granules_by_key=False`, in the order in which `devices` first mentions them.

    The result is a NumPy array of devices, whose shape is the elementwise product of the two shapes.
    `allow_split_physical_axes` changes nothing.
    """
    by_process: dict[int, list[Device]] = {}
    for device in all_devices() if devices is None else devices:
        by_process.setdefault(device.process_index, []).append(device)
    if len(mesh_shape) != len(dcn_mesh_shape) or math.prod(dcn_mesh_shape) != len(by_process):
        raise ValueError(
            f"create_hybrid_device_mesh: dcn_mesh_shape is {tuple(dcn_mesh_shape)}, but it must have as many axes "
            f"as mesh_shape {tuple(mesh_shape)}, and one place for each of the {len(by_process)} processes."
        )
    order = sorted(by_process) if should_sort_granules_by_key else by_process
    tiles = np.stack([create_device_mesh(mesh_shape, by_process[index]) for index in order])
    ndim = len(mesh_shape)
    interleaved = [axis + offset for axis in range(ndim) for offset in (0, ndim)]
    grid = tiles.reshape(*dcn_mesh_shape, *mesh_shape).transpose(interleaved)
    return grid.reshape([outer * inner for outer, inner in zip(dcn_mesh_shape, mesh_shape)])


_publish(globals())
