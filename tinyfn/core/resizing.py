"""Cuts off or pads the ends of an array's axes. Stored arrays need no compiled code for it, whatever their shapes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tinyfn.backends.gpu.processor import Gpu
from tinyfn.backends.interface import Buffer, Processor
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval
from tinyfn.core.devices import processor_of
from tinyfn.core.devices.storage import Placed
from tinyfn.core.trace import Tracer
from tinyfn.ir import build
from tinyfn.ir.args import Padding, Shape, Type
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp

# With more runs of elements than this, a trip through the host is quicker than a copy for each.
_MOST_COPIES = 256


def _extended(x: UOp, shape: Shape) -> UOp:
    return build.extend(x, [Padding(0, new - old) for old, new in zip(x.shape, shape)])


def _on_host(data: NDArray, shape: Shape) -> NDArray:
    corner = tuple(map(slice, map(min, data.shape, shape)))
    if data[corner].shape == shape:
        return data[corner].copy()
    result = np.zeros(shape, data.dtype)
    result[corner] = data[corner]
    return result


def _block(processor: Processor, block: Buffer, type: Type) -> Buffer:
    old, new = block.shape, type.shape
    last = max(axis for axis in range(len(new)) if old[axis] != new[axis])
    corner = tuple(map(min, old, new))
    if not isinstance(processor, Gpu) or math.prod(corner[:last]) > _MOST_COPIES:
        return processor.upload(_on_host(processor.download(block), new))
    result, length = processor.allocator(type)(), math.prod(corner[last:]) * type.dtype.itemsize
    for index in np.ndindex(*corner[:last]) if length else ():
        source, destination = (
            int(np.ravel_multi_index(index + (0,) * (len(shape) - last), shape)) * type.dtype.itemsize
            for shape in (old, new)
        )
        processor.copy(result.span[destination : destination + length], block.span[source : source + length])
    return result


def _stored(x: Array, shape: Shape) -> Array:
    storage, aval = x._stored(), Aval(shape, *x._aval[1:])
    if not isinstance(storage, Placed):
        return Array(aval, _on_host(storage, shape))
    sharding = storage.sharding
    if any(
        old != new and part != old for old, new, part in zip(x.shape, shape, sharding.shard_shape(x.shape))
    ):
        raise ValueError(
            f"an array of shape {x.shape} is split over devices along a dynamic axis, by {sharding}. "
            "Shard only the axes that are static."
        )
    type = Type(sharding.shard_shape(shape), aval.dtype)
    blocks = [
        _block(processor_of(d), block, type) for d, block in zip(sharding.mesh.local_devices, storage.blocks)
    ]
    return Array(aval, replace(storage, shape=shape, blocks=blocks))


def trimmed(x: Array, shape: Shape) -> Array:
    """The first corner of `x`."""
    if x.shape == shape:
        return x
    is_traced = isinstance(x, Tracer) or is_dynamic(*shape)
    return apply(build.corner, x, shape, weak=x._aval.weak) if is_traced else _stored(x, shape)


def extended(x: Array, shape: Shape) -> Array:
    """An array whose first corner is `x`. The other elements may be anything."""
    if x.shape == shape:
        return x
    return apply(_extended, x, shape, weak=x._aval.weak) if isinstance(x, Tracer) else _stored(x, shape)
