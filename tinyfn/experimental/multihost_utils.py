"""Exchanges host values between the processes of a job. Every process must make the same calls in the same order."""

from __future__ import annotations

import zlib
from typing import Any, TypeVar, overload

import numpy as np

from tinyfn.core import devices
from tinyfn.core.array import Array
from tinyfn.core.assembly import make_array_from_process_local_data, make_array_from_single_device_arrays
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.devices.mesh import Mesh
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.placement import device_get, device_put, placed
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted, leaf_names
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.ir.layouts import ways

__all__ = [
    "assert_equal", "broadcast_one_to_all", "global_array_to_host_local_array",
    "host_local_array_to_global_array", "process_allgather", "reached_preemption_sync_point", "sync_global_devices",
]  # fmt: skip

_Tree = TypeVar("_Tree")


def _whole(x: Array) -> Any:
    """All of an array that is spread over several processes, on the host."""
    return device_get(device_put(x, NamedSharding(x.sharding.mesh, PartitionSpec())))


def _stacked(x: Array) -> Any:
    """Every process's `x`, along a new first axis, on the host."""
    count = devices.process_count()
    mesh = Mesh([devices.local_devices(index, "cpu")[0] for index in range(count)], "processes")
    row = placed(x.reshape(1, *x.shape), mesh.local_devices[0], "a process's value")
    sharding = NamedSharding(mesh, PartitionSpec("processes"))
    return _whole(make_array_from_single_device_arrays((count, *x.shape), sharding, [row]))


def _is_shared(text: str) -> bool:
    """Whether every process has the same text."""
    checksums = _stacked(as_array(np.uint32(zlib.crc32(text.encode()))))
    return bool((checksums == checksums[0]).all())


def _agreed_leaves(caller: str, tree: Any) -> tuple[list[Array], Any]:
    """Leaves and structure. Raises in every process if their types differ, as an exchange would then mix up bytes."""
    leaves, structure = flatten_sorted(tree)
    arrays = [as_array(x, caller) for x in leaves]
    types = ", ".join(str(x._aval.type) for x in arrays)
    if devices.process_count() > 1 and not _is_shared(types):
        raise ValueError(
            f"{caller}: the processes must pass the same shapes and dtypes, but only some have [{types}]."
        )
    return arrays, structure


@overload
def process_allgather(in_tree: ArrayLike, tiled: bool = False) -> np.ndarray: ...
@overload
def process_allgather(in_tree: _Tree, tiled: bool = False) -> _Tree: ...
def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Each leaf of every process as one NumPy array: stacked, or with `tiled`, joined along the first axis.

    An array that is spread over several processes is returned whole, which takes `tiled=True`.
    """

    def gathered(x: Array) -> Any:
        if x.is_fully_addressable:
            rows = _stacked(x)
            return rows.reshape(len(rows) * len(x), *x.shape[1:]) if tiled and x.ndim else rows
        if not tiled:
            raise ValueError(
                f"process_allgather: this {x._aval} is spread over several processes. To get it whole, pass tiled=True."
            )
        return _whole(x)

    arrays, structure = _agreed_leaves("process_allgather", in_tree)
    return structure.unflatten(list(map(gathered, arrays)))


@overload
def broadcast_one_to_all(in_tree: ArrayLike, is_source: bool | None = None) -> np.ndarray: ...
@overload
def broadcast_one_to_all(in_tree: _Tree, is_source: bool | None = None) -> _Tree: ...
def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """One process's `in_tree` as NumPy arrays, in every process.

    The source is the one process in which `is_source` is true, or by default process 0. The others must pass a
    pytree of the same shapes and dtypes.
    """
    arrays, structure = _agreed_leaves("broadcast_one_to_all", in_tree)
    claim = devices.process_index() == 0 if is_source is None else bool(is_source)
    sources = np.flatnonzero(_stacked(as_array(claim))).tolist()
    if len(sources) != 1:
        raise ValueError(f"broadcast_one_to_all: is_source must be true in one process, but is in {sources}.")
    return structure.unflatten([_stacked(x)[sources[0], ...].copy() for x in arrays])


def sync_global_devices(name: str) -> None:
    """Waits until every process has come here. Raises if they give different names."""
    if devices.process_count() > 1 and not _is_shared(name):
        raise AssertionError(f"sync_global_devices: this process is at {name!r}, but another is elsewhere.")


def reached_preemption_sync_point(step_id: int) -> bool:
    """Whether the job has been told that it is about to be stopped. MPI gives no such notice, so this is False."""
    return False


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raises an AssertionError in every process unless all of them have the same `in_tree`.

    NaNs count as equal. The error's message begins with `fail_message`.
    """
    try:
        arrays, structure = _agreed_leaves("assert_equal", in_tree)
    except ValueError as error:
        raise AssertionError(f"{fail_message} {error}".lstrip()) from None
    for x, name in zip(arrays, leaf_names(structure, "in_tree")):
        rows: Any = _stacked(x) if x.is_fully_addressable else ()
        if len(rows) > 1 and not ((rows == rows[:1]) | ((rows != rows) & (rows[:1] != rows[:1]))).all():
            raise AssertionError(f"{fail_message} The processes differ in {name}: {rows}".lstrip())


def _with_specs(caller: str, tree: Any, specs: Any) -> tuple[Any, Any]:
    leaves, structure = flatten_sorted(tree)
    wanted = broadcast_prefix(specs, structure, f"{caller}: pspecs")
    if any(spec is None for spec in wanted):
        raise ValueError(f"{caller}: pspecs holds None. For an array that is not split, give P().")
    return zip([as_array(x, caller) for x in leaves], wanted), structure


@overload
def host_local_array_to_global_array(local_inputs: ArrayLike, global_mesh: Mesh, pspecs: Any) -> Array: ...
@overload
def host_local_array_to_global_array(local_inputs: _Tree, global_mesh: Mesh, pspecs: Any) -> _Tree: ...
def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Arrays that are spread over `global_mesh`, made from the part of each that this process holds.

    `pspecs` says how they are split: one `PartitionSpec`, or a pytree of them that is a prefix of `local_inputs`.
    Along a mesh axis that does not split an array, all processes must hold the same values.
    """

    def assembled(x: Array, spec: PartitionSpec) -> Array:
        sharding = NamedSharding(global_mesh, spec)
        if not global_mesh.is_multi_process:
            return placed(x, sharding, "host_local_array_to_global_array: an input")
        return make_array_from_process_local_data(sharding, x) if x.is_fully_addressable else x

    pairs, structure = _with_specs("host_local_array_to_global_array", local_inputs, pspecs)
    return structure.unflatten([assembled(*pair) for pair in pairs])


@overload
def global_array_to_host_local_array(global_inputs: ArrayLike, global_mesh: Mesh, pspecs: Any) -> Array: ...
@overload
def global_array_to_host_local_array(global_inputs: _Tree, global_mesh: Mesh, pspecs: Any) -> _Tree: ...
def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """This process's part of each global array when it is split by `pspecs`, on `global_mesh.local_mesh`.

    It undoes `host_local_array_to_global_array`, which describes `pspecs`.
    """

    def own_part(x: Array, spec: PartitionSpec) -> Array:
        if global_mesh.is_multi_process and x.committed and x.is_fully_addressable:
            return x
        x = placed(x, NamedSharding(global_mesh, spec), "global_array_to_host_local_array: an input")
        if not global_mesh.is_multi_process:
            return x
        local, blocks = NamedSharding(global_mesh.local_mesh, spec), [s.data for s in x.addressable_shards]
        shape = [size * ways(axes) for size, axes in zip(blocks[0].shape, local._layout(x.shape))]
        return make_array_from_single_device_arrays(shape, local, blocks)

    pairs, structure = _with_specs("global_array_to_host_local_array", global_inputs, pspecs)
    return structure.unflatten([own_part(*pair) for pair in pairs])


_publish(globals())
