"""Runs a body on arrays: with NumPy where compiling is not worth it, and otherwise as compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.backends.cpu.processor import cpu
from tinyfn.core import executable
from tinyfn.core.array import Array
from tinyfn.core.devices import Device, current_device, is_on_host, process, processors
from tinyfn.core.on_devices import Commitments, OnDevices
from tinyfn.core.sharding import SingleDeviceSharding
from tinyfn.core.storage import Placed, Storage, to_host
from tinyfn.ir.args import Type
from tinyfn.ir.batching import push
from tinyfn.ir.body import Body, Nested, params, per_body, several
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.evaluate import evaluate
from tinyfn.ir.inline import inline
from tinyfn.ir.liveness import drop_dead
from tinyfn.ir.numpy_ops import NDArray
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp

Compiled = Callable[[Sequence[Array]], list[Storage]]  # It deletes the operands that are donated.
Whereabouts = (
    tuple[Commitments, Device] | None
)  # With the default device. None: plain NumPy arrays, on the CPU.


def whereabouts(operands: Sequence[Array]) -> Whereabouts:
    """All that compiled code depends on, besides the operands' types."""
    for x in operands:
        if type(x._buffer) is not np.ndarray:
            break
    else:
        if is_on_host():
            return None
    stored = [x._stored() for x in operands]
    return tuple(
        [x.sharding if isinstance(x, Placed) and x.committed else None for x in stored]
    ), current_device()


def _on_host(body: Body, donated: tuple[int, ...] = ()) -> executable.Executable:
    return executable.executable(body, donated, cpu(process.threads, 0))


_on_devices = functools.lru_cache(maxsize=1024)(OnDevices)


def compile_body(body: Body, where: Whereabouts, donated: tuple[int, ...] = ()) -> Compiled:
    if where is not None or meshes_of(body):
        return _on_devices(inline(body), donated, *(where or ((None,) * len(body.params), current_device())))
    native = _on_host(body, donated)

    def run(operands: Sequence[Array]) -> list[Storage]:
        buffers = [x._buffer for x in operands]
        for number in donated:
            operands[number].delete()
        return native(buffers)

    return run


def clear_cache() -> None:
    _on_devices.cache_clear()
    executable.clear_cache()
    for processor in processors():
        processor.release()


def _dense(buffer: NDArray) -> NDArray:
    """Native code reads arrays in row-major order."""
    return buffer if buffer.flags.c_contiguous else buffer.copy()


@per_body
def _without_rules(body: Body) -> Body:
    return drop_dead(inline(body, keep_jitted=True))


@per_body
def _alone(body: Body, op: Op, arg: Nested, types: tuple[Type, ...]) -> Body:
    """One application of `body`. A map is pushed into its operations, unless it has to bound memory."""
    inputs = params(types)
    return Body(inputs, push(arg, inputs) if op is Op.MAP and not arg.block else several(op, arg, inputs))


def _run_nested(node: UOp, operands: Sequence[NDArray]) -> Sequence[NDArray]:
    """Loops and jitted functions are compiled. Branches and maps are not worth it."""
    arg: Nested = node.arg
    if node.op is Op.COND:
        return _evaluated(arg.bodies[int(operands[0])], operands)
    body = (
        arg.body
        if node.op is Op.FUNCTION
        else _alone(arg.body, node.op, arg, tuple([x.type for x in node.src]))
    )
    if node.op is Op.MAP and not arg.block:
        return _evaluated(body, operands)
    return _on_host(body)(list(map(_dense, operands)))


def _evaluated(body: Body, arguments: Sequence[Any]) -> list[Any]:
    return list(map(_dense, evaluate(_without_rules(body) if body.inner else body, arguments, _run_nested)))


def run_eagerly(body: Body, operands: Sequence[Array]) -> list[Storage]:
    """On one CPU device, NumPy does the work. Anywhere else, the body is a cached program."""
    where = whereabouts(operands)
    if not meshes_of(body):
        if where is None:
            return _evaluated(body, [x._buffer for x in operands])
        committed = {each for each in where[0] if each}
        home = next(iter(committed), None) or SingleDeviceSharding(where[1])
        if len(committed) <= 1 and isinstance(home, SingleDeviceSharding) and home.device.backend == "cpu":
            results = _evaluated(body, [to_host(x._stored()) for x in operands])
            return [Placed(home, x.shape, [x], bool(committed)) for x in results]
    return compile_body(body, where)(operands)
