"""Moves pytrees of arrays between the host, devices and meshes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapeDtypeStruct, Tracer
from tinyfn.core.convert import as_array, aval_of
from tinyfn.core.devices import current_device, process, processor_of
from tinyfn.core.mesh import get_mesh
from tinyfn.core.pytree import broadcast_prefix, flatten, flatten_sorted, leaf_names
from tinyfn.core.sharding import Sharding, SingleDeviceSharding, sharding_of, to_sharding
from tinyfn.core.storage import Placed, moved, to_host, wait_for
from tinyfn.ir import collectives, dtypes

P = ParamSpec("P")


def constrained(x: Array, sharding: Sharding, what: str) -> Array:
    """`x` laid out by a program on the sharding's devices."""
    return apply(collectives.shard, x, sharding._constraint(x.shape, what), weak=x._aval.weak)


def placed(x: Array, place: Any, what: str) -> Array:
    """A traced array stays on the devices of its program, so only a mesh can affect it."""
    sharding = to_sharding(place, what)
    sharding._constraint(x.shape, what)
    if isinstance(x, Tracer):
        return x if sharding.mesh.empty else constrained(x, sharding, what)
    storage = x._stored()
    if isinstance(storage, Placed) and storage.sharding.mesh == sharding.mesh:
        if storage.sharding._layout(x.shape) != sharding._layout(x.shape):
            x = constrained(x, sharding, what)
            if isinstance(x, Tracer):
                return x
    return Array(x._aval, moved(x._stored(), sharding))


def _each_leaf(caller: str, tree: Any, places: Any, put: Callable[[Array, Any, str], Array]) -> Any:
    leaves, structure = flatten_sorted(tree)
    names = [f"{caller}: {name}" for name in leaf_names(structure, "x")]
    wanted = broadcast_prefix(places, structure, f"{caller}: the placement")
    return structure.unflatten(map(put, [as_array(leaf, caller) for leaf in leaves], wanted, names))


def _put(x: Array, place: Any, what: str) -> Array:
    if place is not None:
        return placed(x, place, what)
    if isinstance(x, Tracer) or x.committed or (x.device.backend == "cpu" and x.device == current_device()):
        return x
    return Array(x._aval, moved(x._stored(), SingleDeviceSharding(current_device()), committed=False))


def device_put(x: Any, device: Any = None) -> Any:
    """The leaves of `x` as arrays committed to `device`: a device or a sharding, or a prefix of the tree of them."""
    return _each_leaf("device_put", x, device, _put)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The leaves of `xs`, laid out by shardings or by PartitionSpecs over the current mesh."""
    return _each_leaf("reshard", xs, out_shardings, placed)


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """`x`, which has this layout here, as does its cotangent. None leaves a subtree to the compiler."""
    return _each_leaf(
        "with_sharding_constraint", x, shardings, lambda x, at, what: x if at is None else placed(x, at, what)
    )


def placed_like(x: Array, model: Any) -> Array:
    """A new array goes where a committed one of its shape is, as an optimiser's state follows its weights."""
    follows = isinstance(model, Array) and model.committed and model.shape == x.shape
    return placed(x, model.sharding, "the array") if follows and not isinstance(x, Tracer) else x


def placing(function: Callable[P, Array]) -> Callable[P, Array]:
    """Puts a library function's result where its argument `device`, `sharding` or `out_sharding` says."""
    code = function.__code__
    names = [name for name in ("out_sharding", "sharding", "device") if name in function.__annotations__]
    positional = code.co_varnames[: code.co_argcount]
    first = min([positional.index(name) for name in names if name in positional], default=sys.maxsize)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Array:
        result = function(*args, **kwargs)
        if kwargs or len(args) > first:
            given = dict(zip(positional, args)) | kwargs
            for name in (name for name in names if given.get(name) is not None):
                result = _each_leaf(f"{function.__name__}'s {name}", result, given[name], placed)
        return result

    return wrapper


def device_get(x: Any) -> Any:
    """`x` with its arrays as NumPy arrays. Random keys and other leaves stay as they are."""
    leaves, structure = flatten_sorted(x)
    numeric = [isinstance(leaf, Array) and leaf._aval.dtype is not dtypes.key for leaf in leaves]
    return structure.unflatten([np.asarray(leaf) if flag else leaf for leaf, flag in zip(leaves, numeric)])


def block_until_ready(x: Any) -> Any:
    """Waits until every array in `x` is computed, and returns `x`. On the CPU they always are."""
    for leaf in flatten(x)[0] if process.has_gpus else ():
        if isinstance(leaf, Array) and type(leaf._buffer) is Placed:
            wait_for(leaf._buffer)
    return x


def typeof(x: Any) -> ShapeDtypeStruct:
    """The shape, dtype, weakness and sharding of an array or a scalar. An uncommitted one is on the current mesh."""
    found = ShapeDtypeStruct._of(aval_of(x, "typeof"))
    if isinstance(x, Array) and x.committed:
        found._sharding = sharding_of(x.sharding.mesh, x.sharding._layout(x.shape))
    elif not get_mesh().empty and not isinstance(x, Tracer):
        found._sharding = sharding_of(get_mesh(), ())
    return found


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Sharding, arrays: Sequence[Any]
) -> Array:
    """An array from its block on each of this process's devices."""
    devices, expected = sharding.mesh.local_devices, sharding.shard_shape(tuple(shape))
    blocks = {x.device: x for x in map(as_array, arrays)}
    types = {x._aval[:2] for x in blocks.values()}
    if set(blocks) != set(devices) or types != {(expected, blocks[devices[0]]._aval.dtype)}:
        raise ValueError(
            f"an array of shape {tuple(shape)} with {sharding} needs a block of shape {expected} and of one dtype on "
            f"each of {devices}, but got {[(x._aval, x.device) for x in blocks.values()]}."
        )
    buffers = [moved(blocks[device]._stored(), SingleDeviceSharding(device)).blocks[0] for device in devices]
    return Array(
        blocks[devices[0]]._aval._replace(shape=tuple(shape)), Placed(sharding, tuple(shape), buffers)
    )


def make_array_from_callback(
    shape: Sequence[int], sharding: Sharding, data_callback: Callable[[tuple[slice, ...]], Any]
) -> Array:
    """An array whose block at each index is `data_callback(index)`. A process asks only for its own."""
    indices = sharding.addressable_devices_indices_map(tuple(shape))
    blocks = [placed(as_array(data_callback(index)), device, "a block") for device, index in indices.items()]
    return make_array_from_single_device_arrays(shape, sharding, blocks)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Global arrays, from the parts that this process's devices hold, joined in order."""
    leaves, structure = flatten_sorted(local_data)
    shapes: Any = [None] * len(leaves) if global_shape is None else structure.flatten_up_to(global_shape)
    shardings = broadcast_prefix(sharding, structure, "make_array_from_process_local_data: sharding")
    return structure.unflatten(map(_from_local, shardings, map(as_array, leaves), shapes))


def _from_local(sharding: Sharding, x: Array, shape: Sequence[int] | None) -> Array:
    data, probe = to_host(x._stored()), (sharding.num_devices,) * x.ndim
    indices = sharding.addressable_devices_indices_map(probe).values()
    # For each axis: where this process's parts start, and how many parts there are in all.
    starts = [sorted({index[axis].start or 0 for index in indices}) for axis in range(x.ndim)]
    parts = [sharding.num_devices // size for size in sharding.shard_shape(probe)]
    inferred = [n * count // len(own) for n, count, own in zip(x.shape, parts, starts)]
    whole = tuple(inferred if shape is None else shape)
    if len(whole) != x.ndim or any(
        n not in (local, guess) for n, local, guess in zip(whole, x.shape, inferred)
    ):
        raise ValueError(
            f"local data of shape {x.shape} does not fit the global shape {whole} under {sharding}."
        )
    sharding._constraint(whole, f"local data of shape {x.shape} makes an array that")
    sizes, blocks = sharding.shard_shape(whole), []
    for device, index in zip(sharding.mesh.local_devices, indices):
        numbers = [
            (part.start or 0) * count // sharding.num_devices if n == local else own.index(part.start or 0)
            for part, count, own, n, local in zip(index, parts, starts, whole, x.shape)
        ]
        block = np.asarray(data[tuple([slice(k * size, (k + 1) * size) for k, size in zip(numbers, sizes)])])
        blocks.append(processor_of(device).upload(block.copy()))
    return Array(x._aval._replace(shape=whole), Placed(sharding, whole, blocks))
