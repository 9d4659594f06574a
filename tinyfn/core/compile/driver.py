"""Runs a body on arrays: with NumPy where compiling is not worth it, and otherwise as compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tinyfn.backends.cpu.processor import cpu
from tinyfn.core import call_sites
from tinyfn.core.array import Array
from tinyfn.core.compile import executable
from tinyfn.core.compile.on_devices import Commitments, OnOneDevice, Placement, on_devices
from tinyfn.core.config import settings
from tinyfn.core.devices import current_device, is_on_host, process, processors
from tinyfn.core.devices.shardings import SingleDeviceSharding
from tinyfn.core.devices.storage import Placed, Storage, to_host
from tinyfn.core.pytree import flatten
from tinyfn.ir import origins
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.eval.evaluate import compact, evaluate
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.nested import Map, Nested, has_user_code, multi_result
from tinyfn.ir.ops import LOOPS, Op
from tinyfn.ir.passes.batching import push
from tinyfn.ir.passes.checks import BOUNDS, DIVISION, NAN, with_checks
from tinyfn.ir.passes.custom_batching import with_batching_rules_run
from tinyfn.ir.passes.externals import with_externals_last
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.strip import without_rules
from tinyfn.ir.passes.windows import has_large_windows
from tinyfn.ir.uop import UOp
from tinyfn.lower.padding.bodies import padded
from tinyfn.lower.pipeline import Options

Compiled = Callable[[Sequence[Array]], list[Storage]]  # It deletes the operands that are donated.


def are_on_host(operands: Sequence[Array]) -> bool:
    for x in operands:
        if type(x._buffer) is not np.ndarray:
            return False
    return is_on_host()


def placement_of(operands: Sequence[Array]) -> Placement:
    """The devices that the operands are on already. Compiled code depends on this, and on their types."""
    return None if are_on_host(operands) else (commitments(operands), current_device())


def commitments(operands: Sequence[Array]) -> Commitments:
    stored = [x._stored() for x in operands]
    return tuple([x.sharding if isinstance(x, Placed) and x.committed else None for x in stored])


class OnHost:
    """Compiled code for the usual case: plain NumPy buffers, on one CPU device."""

    native: executable.Executable

    def __init__(self, body: Body, options: Options) -> None:
        (self.native,) = executable.executables(body, [cpu(process.threads, 0)], options)
        self._donated = options.donated

    def __call__(self, operands: Sequence[Array]) -> list[Storage]:
        buffers = [x._buffer for x in operands]
        try:
            for number in self._donated:
                operands[number].delete()
            reserved = self.native.reserve(buffers)
        except BaseException:  # Nothing has run, so the caller gets back what it donated.
            for number in self._donated:
                operands[number]._buffer = buffers[number]
            raise
        return self.native(reserved)

    def on_buffers(self, buffers: Sequence[NDArray]) -> list[NDArray]:
        """Runs on the evaluator's arrays, which may be views. Native code reads them in row-major order."""
        return self.native(self.native.reserve([np.asarray(x, order="C") for x in buffers]))


def faults() -> frozenset[str]:
    """The faults that the current settings check for."""
    if settings.checked:
        return frozenset([NAN, BOUNDS, DIVISION])
    return frozenset([NAN] if settings.debug_nans else [])


def compile_body(body: Body, where: Placement, options: Options) -> Compiled:
    return (
        OnHost(body, options) if where is None and not meshes_of(body) else on_devices(body, where, options)
    )


def _slot(*key: Hashable) -> list[Any]:
    """Under `lru_cache`, a place to keep the code for `key`."""
    return []


# These keep the code of eager loops, which no jitted function holds. A callback may refer to any object of the
# user's, so few programs with one are kept.
_for_eager_use = functools.lru_cache(maxsize=1024)(_slot)
_with_callbacks = functools.lru_cache(maxsize=16)(_slot)
# For each eager operation on a GPU, the default device and the code of its last run.
_last_run = functools.lru_cache(maxsize=1024)(_slot)


def _compiled(body: Body, where: Placement) -> Any:
    body, table = without_rules(body), origins.active.table if settings.profiling else None
    lines = table and tuple(map(table.lines.get, body.results))  # A timed program names them.
    cached = _with_callbacks if has_user_code(body, Op.CALL) else _for_eager_use
    slot = cached(body, where, settings.profiling, lines, meshes_of(body) and current_device())
    if not slot:
        slot.append(compile_body(body, where, Options(timed=settings.profiling, origins=table)))
    return slot[0]


def clear_cache() -> None:
    _for_eager_use.cache_clear()
    _with_callbacks.cache_clear()
    _last_run.cache_clear()
    executable.clear_cache()
    for processor in processors():
        processor.release()


@per_body
def _for_evaluation(body: Body) -> Body:
    """Inlines each FUNCTION that is there only to carry a rule. A jitted one stays, to be compiled."""
    return drop_dead(inline(body, keep=lambda node: node.arg.rule is None))


@per_body
def _applying(body: Body, arg: Nested, types: tuple[Type, ...]) -> Body:
    """A body that only runs the loop `arg` over `body`. A map is vectorised, unless it has to bound memory."""
    return Body.of(lambda *xs: push(arg, xs) if _is_whole_map(arg) else multi_result(arg, xs), types)


def _is_whole_map(arg: Nested) -> bool:
    return isinstance(arg, Map) and not arg.block


def _run_nested(node: UOp, operands: Sequence[NDArray]) -> Sequence[NDArray]:
    """Runs a nested node for the evaluator. Loops and jitted functions are compiled; branches and maps are not."""
    arg: Nested = node.arg
    body = arg.bodies[int(operands[0]) if node.op is Op.COND else 0]
    use = origins.use_of(node)
    with origins.inside(node) as inner:
        body = _applying(body, arg, tuple([x.type for x in node.src])) if node.op in LOOPS else body
    with origins.recording(origins.seen_from(use, body.results, inner) if settings.profiling else None):
        if node.op is Op.COND or _is_whole_map(arg):
            return _evaluated(body, operands)
        return _compiled(body, None).on_buffers(operands)


def _evaluated(body: Body, arguments: Sequence[Any]) -> list[Any]:
    body = _for_evaluation(body) if body.inner else body
    if has_large_windows(body):
        return _compiled(body, None).on_buffers(arguments)
    return list(map(compact, evaluate(body, arguments, _run_nested)))


def runnable(body: Body) -> tuple[Body, list[Array]]:
    """`body` with its batching rules run, and the arrays that those closed over, which it takes last."""
    if Op.MAP not in body.ops or (batched := with_batching_rules_run(body)) is body:
        return body, []
    closed, externals = with_externals_last(batched)
    return closed, [x.arg.holder.array for x in externals]


def run_eagerly(body: Body, operands: Sequence[Array]) -> list[Storage]:
    body, constants = runnable(body)
    operands = [*operands, *constants]
    if not call_sites.needs_lines():
        return _run(body, operands)
    with origins.recording(origins.seen_from(call_sites.caller(), body.results, origins.active.table)):
        return _run(with_checks(body, faults()), operands)


def run_operation(body: Body, operands: Sequence[Array]) -> list[Storage]:
    """One step of a library function. A NaN that it makes is a fault only if the function goes on to return one."""
    if settings.checked or settings.debug_nans:
        try:
            return run_eagerly(body, operands)
        except FloatingPointError as error:
            if (operation := call_sites.operation()) is None:
                raise
            operation.on_return.append(functools.partial(_raise_if_nan, str(error)))
    last = _last_run(body) if Op.CALL not in body.ops and not settings.profiling else []
    for default, code in last:
        if default is current_device() and code.fits(operands):
            return code(operands)
    with origins.recording(None):
        return _run(body, operands, last)


def _raise_if_nan(message: str, tree: Any) -> None:
    stored = [x._buffer for x in flatten(tree)[0] if isinstance(x, Array) and x._buffer is not None]
    if any((data != data).any() for data in map(to_host, stored)):
        raise FloatingPointError(message)


def _run(body: Body, operands: Sequence[Array], last: list[Any] | None = None) -> list[Storage]:
    """On one CPU device, NumPy does the work. Anywhere else, the body is a cached program, noted in `last`."""
    body, where = padded(body), placement_of(operands)
    if not meshes_of(body):
        if where is None:
            return _evaluated(body, [x._buffer for x in operands])
        shardings, default = where
        committed = set(filter(None, shardings))
        home = next(iter(committed), None) or SingleDeviceSharding(default)
        if len(committed) <= 1 and isinstance(home, SingleDeviceSharding) and home.device.backend == "cpu":
            results = _evaluated(body, [to_host(x._stored()) for x in operands])
            return [Placed(home, x.shape, [x], bool(committed)) for x in results]
    code = _compiled(body, where)
    if last is not None and type(code) is OnOneDevice:
        last[:] = [(current_device(), code)]
    return code(operands)
