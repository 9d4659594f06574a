"""Compiles bodies and runs them, and decides what an eager node is worth compiling for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

from tinyfn.backends.cpu.buffers import POOL, allocator, owns_memory
from tinyfn.backends.cpu.executable import Native
from tinyfn.backends.cpu.host import HOST, THREADS
from tinyfn.ir.args import Type
from tinyfn.ir.batching import push
from tinyfn.ir.body import Body, Nested, params, per_body, several
from tinyfn.ir.evaluate import evaluate
from tinyfn.ir.inline import inline
from tinyfn.ir.liveness import drop_dead
from tinyfn.ir.numpy_ops import NDArray
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lower import lower

TARGET = HOST.target(THREADS)


def dense(buffer: NDArray) -> NDArray:
    """Native code reads arrays in row-major order."""
    return buffer if buffer.flags.c_contiguous else buffer.copy()


class Executable:
    """A body as a function from a list of buffers to another. It may overwrite the donated ones."""

    def __init__(self, body: Body, donated: tuple[int, ...]) -> None:
        computed = list(dict.fromkeys(x for x in body.results if x.op is not Op.PARAM))
        spare: dict[Type, list[int]] = {}
        for number in sorted(set(donated) - {x.arg.number for x in body.results if x.op is Op.PARAM}):
            spare.setdefault(body.params[number].type, []).append(number)
        reused = {o: spare[x.type].pop(0) for o, x in enumerate(computed) if spare.get(x.type)}
        fresh = [x for o, x in enumerate(computed) if o not in reused]
        places = {x: k for k, x in enumerate([*body.params, *fresh])} | {
            computed[o]: k for o, k in reused.items()
        }
        self._overwritten = list(reused.values())
        self._allocators = [allocator(x.shape, x.dtype.storage) for x in fresh]
        self._results = [places[x] for x in body.results]
        self._native = Native(lower(Body(body.params, computed), TARGET, reused), TARGET)

    def __call__(self, buffers: list[NDArray]) -> list[NDArray]:
        """A donated buffer is overwritten only if `buffers` holds the last reference to it."""
        for number in self._overwritten:
            if sys.getrefcount(buffers[number]) > 2 or not owns_memory(buffers[number]):
                buffers[number] = buffers[number].copy()
        buffers = buffers + [allocate() for allocate in self._allocators]
        self._native(buffers)
        return [buffers[k] for k in self._results]


@functools.lru_cache(maxsize=1024)
def _compiled(body: Body, donated: tuple[int, ...]) -> Executable:
    return Executable(body, donated)


def compile_body(body: Body, donated: tuple[int, ...] = ()) -> Executable:
    """Custom rules go first: each trace makes new ones, which would hide that two bodies are equal."""
    return _compiled(inline(body), donated)


def clear_cache() -> None:
    _compiled.cache_clear()
    POOL.clear()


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
        return evaluate_eagerly(arg.bodies[int(operands[0])], operands)
    body = (
        arg.body
        if node.op is Op.FUNCTION
        else _alone(arg.body, node.op, arg, tuple([x.type for x in node.src]))
    )
    if node.op is Op.MAP and not arg.block:
        return evaluate_eagerly(body, operands)
    return compile_body(body)(list(map(dense, operands)))


def evaluate_eagerly(body: Body, arguments: Sequence[NDArray]) -> list[NDArray]:
    return [
        dense(result)
        for result in evaluate(_without_rules(body) if body.inner else body, arguments, _run_nested)
    ]


def run_eagerly(op: Op, arg: Any, operands: Sequence[NDArray], types: Sequence[Any]) -> list[NDArray]:
    inputs = params(types)
    return evaluate_eagerly(Body(inputs, several(op, arg, inputs)), operands)
