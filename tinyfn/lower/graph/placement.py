"""Placement: decides where the loop over each vmap's *members*, the elements of its batch, goes.

*Pushing* a MAP vectorises it: the members become one more axis of every operation, the first or the last
(`ir/passes/batching.py`). That suits straight-line code. But a body with loops would then pass over all the members'
data at every iteration, and run for as long as its slowest member. So such a MAP is cut into *chunks* of members,
which the threads share, and only each chunk is pushed. On a GPU a chunk is one member, for one thread.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir import build, origins
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import free_axes
from tinyfn.ir.flags import Flags
from tinyfn.ir.nested import Map, Nested, Role, bundle, with_bodies
from tinyfn.ir.ops import ELEMENTWISE, LOOPS, NESTED, VIEWS, Op
from tinyfn.ir.passes.batching import push, spread_members, varying
from tinyfn.ir.passes.chunks import in_chunks, in_shares
from tinyfn.ir.passes.updates import elements_touched, is_small_part, lineage, sparse_values
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

_WHILE_STEPS = 16  # A guess at how long a while loop runs.
_WORK_WORTH_THREADS = 1 << 18  # In element operations: several times the cost of waking a thread.
_WORK_WORTH_SKIPPING = 2048  # A branch that costs a member this much is worth chunks small enough to skip it.
_SHORT_AXIS = 8  # Moving data along a last axis shorter than this wastes most of a vector.
_UNVECTORISED = 4  # How many times slower an operation is then, or if it reads from scattered places.
_LONG_BLOCK = 1024  # Of a lookup, in elements.
_TILED_PRODUCT = 256  # A product with this many results runs in register tiles, which want the members first.
_VALUES_IN_CACHE = 32  # A chunk's largest value should fit in the cache this many times over.
_THREAD_VALUES = 64  # The size of a value that a GPU's thread holds in registers,
_THREAD_ROWS = 4096  # and of one in its own memory.
_THREAD_OPERANDS = 200  # A GPU's kernel takes only so many arguments.
_CHEAP_TO_COPY = 128  # Elements for each member: less than a loop in its body costs.
_ON_HOST = (Op.CALL, Op.COLLECTIVE)  # Only the calling thread can run these.


class _Cost(NamedTuple):
    """An estimate of what one member takes."""

    work: int = 0  # Element operations.
    largest: int = 1  # The size of its largest value.
    has_loops: bool = False
    diverges: bool = False  # Members differ in how long a loop runs, or in whether a costly branch does.
    waste_if_first: int = 0  # The work lost to poor vectorisation if the members' axis comes first,
    waste_if_last: int = 0  # or last.

    def plus(self, other: _Cost, times: int = 1) -> _Cost:
        return _Cost(
            self.work + other.work * times,
            max(self.largest, other.largest),
            self.has_loops or other.has_loops,
            self.diverges or other.diverges,
            self.waste_if_first + other.waste_if_first * times,
            self.waste_if_last + other.waste_if_last * times,
        )


def _has_short_rows(x: UOp) -> bool:
    return 1 < next((n for n in reversed(x.shape) if n > 1), 1) < _SHORT_AXIS


@per_body
def _cost(body: Body, mapped: Flags) -> _Cost:
    """Of the nodes that differ between members, given the parameters that do."""
    varies, total = varying(body, mapped), _Cost()
    work = waste_first = waste_last = 0
    for node in body.nodes:
        if node not in varies or node.op in (Op.PARAM, Op.GET, Op.RESHAPE):
            continue
        if node.op in NESTED:
            inputs, _ = spread_members(node, tuple([x in varies for x in node.src]))
            for inner in (_cost(each, inputs) for each in node.arg.bodies):
                is_costly = inner.has_loops or inner.work > _WORK_WORTH_SKIPPING
                decides = node.op is Op.WHILE or (node.op is Op.COND and is_costly)  # By its first input.
                total = total.plus(inner, _WHILE_STEPS if node.op is Op.WHILE else node.arg.length)
                total = total.plus(_Cost(has_loops=node.op in LOOPS, diverges=decides and inputs[0]))
            continue
        own = [x for x in (node, *node.src) if x in varies]
        size = elements_touched(node) if node.op in (Op.GATHER, Op.SCATTER) else max([x.size for x in own])
        work += size
        if node.op not in ELEMENTWISE and any(map(_has_short_rows, own)):
            waste_first += _UNVECTORISED * size
        if node.op is Op.CONTRACT:
            multiplications = int((node.size * node.src[0].size * node.src[1].size) ** 0.5)
            work += multiplications // 2
            waste_last += size if varies.issuperset(node.src) else 0
            waste_last += multiplications // 8 if node.size >= _TILED_PRODUCT else 0
        elif node.op in (Op.GATHER, Op.SCATTER, Op.CALL):
            starts = node.src[2:] if node.op is Op.SCATTER else node.src[1:]
            if not varies.isdisjoint(starts):  # A long block is transposed before and after, too.
                waste_last += _UNVECTORISED * size * (3 if size >= _LONG_BLOCK * starts[0].size else 1)
    return total.plus(
        _Cost(work, max([x.size for x in varies], default=1), False, False, waste_first, waste_last)
    )


def _member_cost(arg: Map) -> _Cost:
    """With the cost of transposing the mapped inputs and outputs, should the members' axis come last."""
    ends = zip((*arg.body.params, *arg.body.results), (*arg.inputs, *arg.outputs))
    transposes = _Cost(waste_if_last=sum(x.size for x, role in ends if role is Role.SLICE and x.size > 1))
    return _cost(arg.body, tuple([role is Role.SLICE for role in arg.inputs])).plus(transposes)


@per_body
def _is_small(body: Body) -> bool:
    """Whether a GPU's thread can hold all the values. A loop's stacked rows are written singly, so may be longer."""
    limits = {Op.GET: _THREAD_ROWS, **dict.fromkeys((Op.PARAM, Op.CONST, *VIEWS), math.inf)}
    small = all(node.size <= limits.get(node.op, _THREAD_VALUES) for node in body.nodes)
    return small and all(x.size <= _THREAD_ROWS for x in body.results) and all(map(_is_small, body.inner))


def suits_one_thread(arg: Nested) -> bool:
    """Whether one thread of a GPU runs a body sooner than kernels for its operations could be launched."""
    few = len(arg.inputs) + len(arg.outputs) <= _THREAD_OPERANDS
    return few and _is_small(arg.body) and arg.body.ops.isdisjoint((Op.CALL, Op.MAP, Op.FFT))


def _chunk_size(arg: Map, cost: _Cost, target: Target) -> int:
    """How many members to run together on one thread. If that is all of them, the MAP is simply pushed."""
    if not arg.body.ops.isdisjoint(_ON_HOST) or not (cost.has_loops or cost.diverges):
        return arg.length
    if target.simt:
        return 1 if cost.has_loops and suits_one_thread(arg) else arg.length
    if cost.diverges:  # As few as fill two vectors, so that the latency of one hides behind the other.
        members = max(2 * target.lanes // max(cost.largest // target.lanes, 1), 1)
        return min(arg.length, 1 << (members.bit_length() - 1))
    if cost.work * arg.length < _WORK_WORTH_THREADS or arg.length < target.threads:
        return arg.length
    # A thread's share is halved while it is over eight vectors, and its float32 values would crowd the cache.
    chunk = -(-arg.length // target.threads)
    while chunk > 8 * target.lanes and chunk * cost.largest * 4 > target.cache_bytes // _VALUES_IN_CACHE:
        chunk = -(-chunk // 2)
    return arg.length // -(-arg.length // chunk)  # Rounded down, so that few members are left over.


def _mostly_passes_on(arg: Map) -> bool:
    """Whether most of what a member returns is in large arrays of which it writes only a small part.

    Cutting the members into chunks would copy all of those.
    """
    untouched = lineage(arg.body).keys() | sparse_values(arg.body).keys()
    passed = sum(x.size for x in arg.body.results if x in untouched)
    return is_small_part(sum(x.size for x in arg.body.results) - passed + _CHEAP_TO_COPY, passed)


@per_body
def place(body: Body, target: Target, outermost: bool = True, in_loop: bool = False) -> Body:
    """The same function, in which every MAP that is left is a loop for the threads to share.

    Only the `outermost` maps are cut into chunks, unless the user gave a `batch_size`.
    """
    if Op.MAP not in body.ops:
        return body

    def with_inner_placed(arg: Map) -> Map:
        return arg.but(bodies=(place(arg.body, target, outermost=False, in_loop=True),))

    # Maps of one length often feed each other, as a gradient's two passes do. So they add up their costs, and
    # agree on the members' axis and the size of a chunk, which spares copies between different layouts.
    costs: dict[int, _Cost] = defaultdict(_Cost)
    for node in (x for x in body.nodes if x.op is Op.MAP):
        with origins.inside(node):
            costs[node.arg.length] = costs[node.arg.length].plus(_member_cost(with_inner_placed(node.arg)))

    def placed(arg: Map, operands: Sequence[UOp]) -> list[UOp]:
        if arg.kind is RangeKind.THREAD:  # A user's kernel, which asks for one thread for each member.
            fits = suits_one_thread(arg) if target.simt else arg.body.ops.isdisjoint(_ON_HOST)
            return _thread_each(arg, operands) if fits and arg.length else push(arg, operands)
        if in_loop and not arg.block and _mostly_passes_on(arg):
            return push(arg, operands)
        shared = costs[arg.length]
        cost = _member_cost(arg)._replace(work=shared.work, largest=shared.largest)
        chunk = arg.block or (_chunk_size(arg, cost, target) if outermost else arg.length)
        if arg.axis in free_axes(arg.body):  # A collective needs all the members at once.
            chunk = arg.length
        members_last = shared.waste_if_first > shared.waste_if_last and min(chunk, arg.length) >= target.lanes
        if chunk >= arg.length:
            return push(arg, operands, members_last)
        if target.simt and not arg.block:
            return _thread_each(arg, operands)
        # A `batch_size` bounds memory, so its chunks take turns.
        threads = 1 if arg.block else target.threads
        return in_chunks(arg, operands, chunk, functools.partial(_pushed, members_last), threads)

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op is Op.MAP:
            return bundle(placed(with_inner_placed(node.arg), src))
        if node.op in NESTED:
            return with_bodies(node, src, lambda x: place(x, target, outermost, in_loop or node.op in LOOPS))
        return node.with_src(src)

    return Body(body.params, rebuild(body.results, make, {}))


def _alone(arg: Map, operands: Sequence[UOp]) -> list[UOp]:
    """A single member runs the body as it is written, with real branches."""
    results = arg.body(*(build.reshape(x, each.shape) for x, each in zip(operands, arg.body.params)))
    return [build.reshape(x, type.shape) for x, type in zip(results, arg.results)]


def _thread_each(arg: Map, operands: Sequence[UOp]) -> list[UOp]:
    return in_shares(arg, operands, arg.length, _alone, threaded=True)


def _pushed(members_last: bool, arg: Map, operands: Sequence[UOp]) -> list[UOp]:
    return push(arg, operands, members_last) if arg.length > 1 else _alone(arg, operands)
