"""Rewrites that go straight to the few elements that a lookup or an update is about.

Each of these is written as work on whole arrays, which in a loop would be repeated at every step:

    table[i][j]
    (table * scale)[i]
    where(flag, x.at[i].set(v), x)
"""

from __future__ import annotations

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Gather
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.scatters import at_blocks, idle_updates, last_start
from tinyfn.ir.passes.updates import is_small_part, is_small_update
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp, const

_LONGEST_CHAIN = 8  # The most nodes that one rewrite looks through. A limit keeps the passes linear.


def shortened(node: UOp) -> UOp:
    """An equal node, which is `node` itself unless one of the rewrites applies."""
    if node.op is Op.WHERE:
        return _as_masked_updates(node) or node
    if node.op in (Op.GATHER, Op.SHRINK) and is_small_part(node.size, node.src[0].size):
        return _as_one_lookup(node) or node
    return node


def shortened_tangent(node: UOp) -> UOp:
    """Like `shortened`, but `(tangent * scale)[i]` also becomes `tangent[i] * scale[i]`, whose transpose is sparse.

    A primal value needs no such rewrite, as fusion computes only the elements that are looked up.
    """
    node = shortened(node)
    if node.op is not Op.GATHER or not is_small_part(node.size, node.src[0].size):
        return node
    chain, x = list[UOp](), node.src[0]
    while x.op in (Op.NEG, Op.MUL, Op.DIV) and len(chain) < _LONGEST_CHAIN:
        chain.append(x)
        x = x.src[0]  # The derivative rules put the tangent first.
    if x.op is not Op.PARAM:
        return node
    found = node.with_src((x, *node.src[1:]))
    for step in reversed(chain):
        found = step.with_src((found, *(node.with_src((y, *node.src[1:])) for y in step.src[1:])))
    return found


def _long_axes(x: UOp) -> list[int]:
    return [axis for axis, extent in enumerate(x.shape) if extent > 1]


def _as_one_lookup(node: UOp) -> UOp | None:
    """A lookup in a block that was itself looked up, as one lookup in the array that holds the block."""
    view = node.src[0]
    block = view.src[0] if view.op is Op.RESHAPE else view
    if (
        block.op is not Op.GATHER
        or block.src[1].ndim
        or is_dynamic(*block.src[0].shape, *block.shape, *node.shape)
    ):
        return None
    if [n for n in block.shape if n > 1] != [n for n in view.shape if n > 1]:
        return None
    if node.op is Op.GATHER:
        arg, given = node.arg, node.src[1:]
    elif all(part.step == 1 for part in node.arg):
        arg = Gather(tuple(range(view.ndim)), node.shape)
        given = tuple([const(part.start, dtypes.int64) for part in node.arg])
    else:
        return None
    x, batch, dtype = block.src[0], given[0].shape, dtypes.counting(block.src[0].size)

    def within(start: UOp, room: int) -> UOp:
        return build.broadcast(build.cast(build.clamp(start, 0, last_start(start, room)), dtype), batch)

    sizes = list(block.shape)
    starts = {a: within(start, x.shape[a] - sizes[a]) for a, start in zip(block.arg.axes, block.src[1:])}
    inner = dict(zip(arg.axes, given))
    for own, axis in zip(_long_axes(view), _long_axes(block)):
        if own in inner:
            sizes[axis] = arg.sizes[own]
            offset = within(inner[own], view.shape[own] - sizes[axis])
            starts[axis] = starts[axis] + offset if axis in starts else offset
    return build.reshape(build.gather(x, list(starts.values()), tuple(starts), tuple(sizes)), node.shape)


def _versions(x: UOp) -> list[UOp]:
    """`x`, then what it is a small update of, and so on."""
    found = [x]
    while is_small_update(found[-1]) and len(found) <= _LONGEST_CHAIN:
        found.append(found[-1].src[0])
    return found


def _as_masked_updates(node: UOp) -> UOp | None:
    """A WHERE between two updated versions of one array, as all their updates in turn, each masked by the flag."""
    flag = node.src[0]
    if flag.op is not Op.EXPAND:
        return None
    sides = [_versions(x) for x in node.src[1:]]
    common = next((x for x in sides[0] if x in sides[1]), None)
    if common is None:
        return None
    x = common
    for applies, versions in zip((True, False), sides):
        for update in reversed(versions[: versions.index(common)]):
            values = update.src[1], idle_updates(update, x)
            masked = build.where(at_blocks(update, flag), *(values if applies else values[::-1]))
            x = update.with_src((x, masked, *update.src[2:]))
    return x
