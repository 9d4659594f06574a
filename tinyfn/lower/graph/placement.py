"""Places each vmap's OUTER range: pushed whole into the operations, or looped over blocks of members."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import RangeKind, Type
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import free_axes
from tinyfn.ir.flags import Flags
from tinyfn.ir.nested import Map, Role, Scan, bundle, multi_result, with_bodies
from tinyfn.ir.ops import ELEMENTWISE, LOOPS, NESTED, VIEWS, Op
from tinyfn.ir.passes.batching import push, spread_members, varying
from tinyfn.ir.passes.sums import plus
from tinyfn.ir.passes.updates import elements_touched, is_small_part, lineage, sparse_values
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_WHILE_STEPS = 16  # A guess at how long a while loop runs.
_WORK_WORTH_THREADS = 1 << 18  # In element operations: several times the cost of waking a thread.
# A branch that costs one member this much is worth blocks small enough to skip it.
_WORK_WORTH_SKIPPING = 2048
_SHORT_AXIS = 8  # Moving data along a last axis shorter than this wastes most of a vector.
_THREAD_VALUES = 64  # The size of a value that a SIMT thread holds in registers,
_THREAD_ROWS = 4096  # and of one in its own memory.
_THREAD_OPERANDS = 200
_CHEAP_TO_COPY = 128  # Elements for each member: less than a loop in its body costs.
_Part = Callable[[Map, Sequence[UOp]], list[UOp]]  # Computes a MAP's results from its operands.


class _Profile(NamedTuple):
    """What one member costs."""

    work: int = 0  # Element operations.
    largest: int = 1  # The size of its largest value.
    loops: bool = False
    diverges: bool = False  # Members differ in how long a loop runs, or in whether a costly branch does.
    waste_if_first: int = 0  # The work lost if the members' axis comes first,
    waste_if_last: int = 0  # or last.

    def then(self, other: _Profile, times: int = 1) -> _Profile:
        return _Profile(
            self.work + other.work * times,
            max(self.largest, other.largest),
            self.loops or other.loops,
            self.diverges or other.diverges,
            self.waste_if_first + other.waste_if_first * times,
            self.waste_if_last + other.waste_if_last * times,
        )


def _is_short(x: UOp) -> bool:
    return 1 < next((n for n in reversed(x.shape) if n > 1), 1) < _SHORT_AXIS


@per_body
def _profile(body: Body, mapped: Flags) -> _Profile:
    found, total = varying(body, mapped), _Profile()
    work = first = last = 0
    for node in body.nodes:
        if node not in found or node.op in (Op.PARAM, Op.GET, Op.RESHAPE):
            continue
        if node.op in NESTED:
            inputs = spread_members(node, tuple([x in found for x in node.src]))[0]
            for inner in (_profile(each, inputs) for each in node.arg.bodies):
                costly = node.op is Op.WHILE or (
                    node.op is Op.COND and (inner.loops or inner.work > _WORK_WORTH_SKIPPING)
                )
                total = total.then(inner, _WHILE_STEPS if node.op is Op.WHILE else node.arg.length)
                total = total.then(_Profile(loops=node.op in LOOPS, diverges=costly and inputs[0]))
            continue
        size = max([node.size, *(x.size for x in node.src if x in found)])
        size = elements_touched(node) if node.op in (Op.GATHER, Op.SCATTER) else size
        work += size
        if node.op not in ELEMENTWISE and any(_is_short(x) for x in (node, *node.src) if x in found):
            first += 4 * size
        if node.op is Op.CONTRACT:
            products = int((node.size * node.src[0].size * node.src[1].size) ** 0.5)
            work += products // 2
            last += (size if all(x in found for x in node.src) else 0) + products // 8 * (node.size >= 256)
        elif node.op in (Op.GATHER, Op.SCATTER, Op.CALL):
            starts = node.src[1 + (node.op is Op.SCATTER) :]
            if not found.isdisjoint(starts):
                last += 4 * size
    largest = max([x.size for x in found], default=1)
    return total.then(_Profile(work, largest, False, False, first, last))


def _member_profile(arg: Map) -> _Profile:
    """With the cost of transposing the mapped inputs and outputs, should the members' axis come last."""
    profile = _profile(arg.body, tuple([role is Role.SLICE for role in arg.inputs]))
    ends = zip((*arg.body.params, *arg.body.results), (*arg.inputs, *arg.outputs))
    return profile.then(
        _Profile(waste_if_last=sum(x.size for x, role in ends if role is Role.SLICE and x.size > 1))
    )


@per_body
def _is_small(body: Body) -> bool:
    """A loop's stacked rows are written one at a time, so they may be longer."""
    limits = {Op.GET: _THREAD_ROWS, **dict.fromkeys((Op.PARAM, Op.CONST, *VIEWS), math.inf)}
    small = all(node.size <= limits.get(node.op, _THREAD_VALUES) for node in body.nodes)
    return small and all(x.size <= _THREAD_ROWS for x in body.results) and all(map(_is_small, body.inner))


def suits_one_thread(arg: Map) -> bool:
    """Whether one thread of a SIMT machine runs a body sooner than kernels for its operations could be launched."""
    few = len(arg.inputs) + len(arg.outputs) <= _THREAD_OPERANDS
    return few and _is_small(arg.body) and arg.body.ops.isdisjoint((Op.CALL, Op.MAP))


def _block_size(arg: Map, profile: _Profile, target: Target) -> int:
    """How many members to run together, on one thread."""
    if not arg.body.ops.isdisjoint((Op.CALL, Op.COLLECTIVE)) or not (profile.loops or profile.diverges):
        return arg.length
    if target.simt:
        return 1 if profile.loops and suits_one_thread(arg) else arg.length
    if profile.diverges:  # Two vectors of scalars, so that one's latency hides behind the other.
        members = max(2 * target.lanes // max(profile.largest // target.lanes, 1), 1)
        return min(arg.length, 1 << members.bit_length() - 1)
    if profile.work * arg.length < _WORK_WORTH_THREADS or arg.length < target.threads:
        return arg.length
    block = -(-arg.length // target.threads)
    while block > 8 * target.lanes and block * profile.largest * 4 > target.cache_bytes // 32:
        block = -(-block // 2)
    return arg.length // -(-arg.length // block)  # Rounded down, so that few members are left over.


def _mostly_passes_on(arg: Map) -> bool:
    """Whether most of what a member returns is in large arrays of which it writes only a small part.

    Cutting the members into blocks would copy all of those.
    """
    untouched = lineage(arg.body).keys() | sparse_values(arg.body).keys()
    passed = sum(x.size for x in arg.body.results if x in untouched)
    return is_small_part(sum(x.size for x in arg.body.results) - passed + _CHEAP_TO_COPY, passed)


@per_body
def place(body: Body, target: Target, outermost: bool = True, in_loop: bool = False) -> Body:
    """The same function with no OUTER range. Only the outermost maps are looped, unless the user asks."""
    if Op.MAP not in body.ops:
        return body

    # Maps of one length often feed each other, as a gradient's two passes do. Equal layouts avoid copies.
    def inner(arg: Map) -> Map:
        return arg.but(bodies=(place(arg.body, target, False, True),))

    profiles: dict[int, _Profile] = defaultdict(_Profile)
    for node in body.nodes:
        if node.op is Op.MAP:
            with origins.inside(node):
                profiles[node.arg.length] = profiles[node.arg.length].then(_member_profile(inner(node.arg)))

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op not in NESTED:
            return node.with_src(src)
        if node.op is not Op.MAP:
            return with_bodies(
                node, src, lambda each: place(each, target, outermost, in_loop or node.op in LOOPS)
            )
        arg, shared = inner(node.arg), profiles[node.arg.length]
        last = shared.waste_if_first > shared.waste_if_last
        own = _member_profile(arg)._replace(work=shared.work, largest=shared.largest)
        if arg.kind is RangeKind.THREAD:  # A user's kernel.
            fits = suits_one_thread(arg) if target.simt else arg.body.ops.isdisjoint((Op.CALL, Op.COLLECTIVE))
            return bundle(
                _repeated(arg, src, arg.length, _alone, Op.MAP) if fits and arg.length else push(arg, src)
            )
        if in_loop and not arg.block and _mostly_passes_on(arg):
            return bundle(push(arg, src))
        block = arg.block or (_block_size(arg, own, target) if outermost else arg.length)
        if block >= arg.length or arg.axis in free_axes(arg.body):
            return bundle(push(arg, src, last and arg.length >= target.lanes))
        if target.simt and not arg.block:
            return bundle(_repeated(arg, src, arg.length, _alone, Op.MAP))
        return bundle(
            _looped(arg, src, block, last and block >= target.lanes, 1 if arg.block else target.threads)
        )

    return Body(body.params, rebuild(body.results, make, {}))


def _members(arg: Map, operands: Sequence[UOp], first: int, count: int) -> list[UOp]:
    return [
        build.shrink_axis(x, 0, first, count) if role is Role.SLICE else x
        for x, role in zip(operands, arg.inputs)
    ]


def _repeated(arg: Map, operands: Sequence[UOp], steps: int, part: _Part, op: Op) -> list[UOp]:
    """Applies `part` to each of `steps` equal shares of the members. Threads keep separate sums."""
    size = arg.length // steps
    sliced = [role is Role.SLICE for role in arg.inputs]
    types = [Type((size, *x.shape[1:]), x.dtype) if flag else x.type for x, flag in zip(operands, sliced)]
    body = Body.of(lambda *xs: part(arg.but(length=size), xs), types)
    rows = [
        build.reshape(x, (steps, *type.shape)) if flag else x
        for x, type, flag in zip(operands, types, sliced)
    ]

    def with_carried_effects(roles: Sequence[Role], values: Sequence[UOp]) -> tuple[Role, ...]:
        return tuple([Role.CARRY if x.dtype is dtypes.token else role for role, x in zip(roles, values)])

    outputs = (
        (Role.SLICE,) * len(arg.outputs) if op is Op.MAP else with_carried_effects(arg.outputs, body.results)
    )
    layout = (body,), with_carried_effects(arg.inputs, body.params), outputs, steps
    results = multi_result(Map(*layout, RangeKind.THREAD) if op is Op.MAP else Scan(*layout), rows)
    return [
        build.reshape(x, type.shape) if role is Role.SLICE else build.reduce(x, Op.ADD, [0] * (op is Op.MAP))
        for x, role, type in zip(results, arg.outputs, arg.results)
    ]


def _alone(arg: Map, operands: Sequence[UOp]) -> list[UOp]:
    """One member runs the body as it is written, with real branches."""
    results = arg.body(*(build.reshape(x, each.shape) for x, each in zip(operands, arg.body.params)))
    return [build.reshape(x, type.shape) for x, type in zip(results, arg.results)]


def _looped(arg: Map, operands: Sequence[UOp], block: int, last: bool, threads: int) -> list[UOp]:
    def pushed(arg: Map, xs: Sequence[UOp]) -> list[UOp]:
        return push(arg, xs, last) if arg.length > 1 else _alone(arg, xs)

    def in_turn(arg: Map, xs: Sequence[UOp]) -> list[UOp]:
        return _repeated(arg, xs, arg.length // block, pushed, Op.SCAN)

    # With a sum, each thread takes one share and adds up its blocks, so there are few partial sums.
    shares = threads > 1 and Role.WHOLE in arg.outputs and arg.length >= block * threads
    count = arg.length - arg.length % (block * threads if shares else block)
    whole, taken = arg.but(length=count), _members(arg, operands, 0, count)
    if threads == 1:
        results = in_turn(whole, taken)
    elif shares:
        results = _repeated(whole, taken, threads, in_turn, Op.MAP)
    else:
        results = _repeated(whole, taken, count // block, pushed, Op.MAP)
    if count == arg.length:
        return results
    token = [x for x in results if x.dtype is dtypes.token]
    rest = [
        token[0] if x.dtype is dtypes.token else x for x in _members(arg, operands, count, arg.length - count)
    ]
    more = pushed(arg.but(length=arg.length - count), rest)
    return [
        build.concat([a, b], 0) if role is Role.SLICE else b if a in token else plus(a, b)
        for a, b, role in zip(results, more, arg.outputs)
    ]
