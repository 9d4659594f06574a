"""Turns the collectives between devices into exchanges of bytes. Their arithmetic is ordinary kernels.

Every device adds up a sum's terms in the same order, so all get the same bits. Where the library that links the devices
can add, as NCCL can, it does the whole sum.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import accumulate, count

from tinyfn.ir import build, origins
from tinyfn.ir.args import Across, Collective, Exchange, NamedAxis
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.collectives import across
from tinyfn.ir.nested import multi_result, with_bodies
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp

_SMALL_BYTES = 256 << 10  # Up to here, an exchange costs more to start than its bytes take to move.
_NUMBERS_PER_BODY = 1 << 16


def _exchanged(x: UOp, collective: Collective, purpose: Across, number: int) -> UOp:
    result = across(x, *collective)
    if collective.axis.size == 1:
        return build.reshape(x, result.shape)
    # Devices compare this number to detect a mismatch. It covers sizes, as processes may run other programs.
    number = abs(hash((number, x.type.nbytes, result.type.nbytes)))
    return multi_result(Exchange(collective, (result.type,), purpose, number), [x])[0]


def _reduce_scatter(x: UOp, axis: NamedAxis, purpose: Across, number: int) -> UOp:
    """Each device gets its own row of every device's `x`, and adds those up."""
    return build.reduce(_exchanged(x, Collective(Across.ALL_TO_ALL, axis), purpose, number), Op.ADD, [0])


def _sum(x: UOp, axis: NamedAxis, number: int) -> UOp:
    """An all-reduce. A small array is gathered and added up. A large one is reduce-scattered, and then gathered."""
    gather = Collective(Across.GATHER, axis)
    if x.type.nbytes * axis.size <= 2 * _SMALL_BYTES or axis.size <= 2:
        return build.reduce(_exchanged(x, gather, Across.SUM, number), Op.ADD, [0])
    padded = build.pad_axis(build.reshape(x, (x.size,)), 0, 0, 0, -x.size % axis.size)
    rows = build.reshape(padded, (axis.size, padded.size // axis.size))
    part = _reduce_scatter(rows, axis, Across.SUM, number)
    whole = build.reshape(_exchanged(part, gather, Across.SUM, number), padded.shape)
    return build.reshape(build.shrink_axis(whole, 0, 0, x.size), x.shape)


def _lowered(node: UOp, x: UOp, number: int, library_adds: bool) -> UOp:
    kind, axis, _ = node.arg
    if len(node.src) > 1 and kind in (Across.SUM, Across.SHARE):
        raise NotImplementedError(
            f"a custom_jvp rule inside a shard_map over {axis} takes a reverse derivative, or calls a custom_vjp. "
            "That needs the whole derivative to be taken inside shard_map, or check_vma=False."
        )
    if not x.size:
        return build.zeros(node)
    if library_adds and kind in (Across.SUM, Across.SCATTER) and x.dtype.itemsize >= 4:
        return _exchanged(x, node.arg, kind, number)
    match kind:
        case Across.SUM:
            return _sum(x, axis, number)
        case Across.SCATTER:
            return _reduce_scatter(x, axis, kind, number)
        case Across.GATHER | Across.ALL_TO_ALL | Across.PERMUTE:
            return _exchanged(x, node.arg, kind, number)
    return x / axis.size if kind is Across.SHARE else x


def _merge_small_sums(body: Body) -> Body:
    """Packs small sums into one collective. Sums behind equally many collectives cannot depend on each other."""
    depths: dict[UOp, int] = {}
    groups: dict[Hashable, list[UOp]] = defaultdict(list)
    for node in body.nodes:
        depths[node] = max([depths[x] for x in node.src], default=0) + (node.op is Op.COLLECTIVE)
        is_sum = node.op is Op.COLLECTIVE and node.arg.kind is Across.SUM and len(node.src) == 1
        if is_sum and 0 < node.type.nbytes <= _SMALL_BYTES:
            groups[depths[node], node.arg, node.dtype].append(node)
    done: dict[UOp, UOp] = {}
    for group in sorted(groups.values(), key=lambda group: depths[group[0]]):
        terms = rebuild([node.src[0] for node in group], UOp.with_src, done)
        total = across(build.concat([build.reshape(x, (x.size,)) for x in terms], 0), *group[0].arg)
        origins.merge(total, group)
        for node, end in zip(group, accumulate(x.size for x in terms)):
            done[node] = build.reshape(build.shrink_axis(total, 0, end - node.size, node.size), node.shape)
            origins.inherit(done[node], node)
    return Body(body.params, rebuild(body.results, UOp.with_src, done))


@per_body
def with_exchanges(body: Body, library_adds: bool, body_id: int = 0) -> Body:
    """`body` with its collectives lowered. `body_id` keeps its exchanges' numbers apart from other bodies'."""
    if Op.COLLECTIVE not in body.ops:
        return body
    numbers = count(body_id * _NUMBERS_PER_BODY)
    ids: dict[Body, int] = {}  # All uses of a body share an id, so that they stay one body.

    def inner(each: Body) -> Body:
        return with_exchanges(each, library_adds, ids.setdefault(each, hash(next(numbers) + 1)))

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op in NESTED:
            return with_bodies(node, src, inner)
        if node.op is not Op.COLLECTIVE:
            return node.with_src(src)
        return _lowered(node, src[0], hash(next(numbers)), library_adds)

    return Body(body.params, rebuild(_merge_small_sums(body).results, make, {}))
