"""Follows arrays through the small updates that loops and branches make to them.

`x.at[i].set(v)` should cost the size of `v`, not that of `x`. For that, each pass must see that the result is still
`x`'s memory, so that it neither copies it, selects between two versions of it, nor saves it at every step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tinyfn.ir.body import Body, per_body
from tinyfn.ir.flags import omit
from tinyfn.ir.nested import Nested, Role, multi_result
from tinyfn.ir.ops import NESTED, VIEWS, Op
from tinyfn.ir.passes.sums import is_any_order_sum, is_zero
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp

_FEW_ELEMENTS = 64  # A few vector instructions rewrite so small an array whole.
_SMALL_SHARE = 8  # Writing at computed places costs several times as much for each element as a dense pass.
_MOST_MOVES = 16  # A value that is moved more often counts as dense, which keeps the passes linear.


def is_small_part(part: int, whole: int) -> bool:
    """Whether touching `part` elements in place beats a pass over all `whole` of them."""
    part, whole = typical(part), typical(whole)
    return whole > _FEW_ELEMENTS and 0 < part * _SMALL_SHARE <= whole


def is_small_update(node: UOp) -> bool:
    """Whether `node` is a SCATTER into a small part of its operand.

    A complex product or extreme does not count: lowering expands it, and no update leaves its element unchanged.
    """
    if node.op is not Op.SCATTER or (node.dtype.is_complex and node.arg.combiner not in (None, Op.ADD)):
        return False
    return is_small_part(node.src[1].size, node.size)


def moved_sources(node: UOp) -> Sequence[int] | None:
    """For a node that only adds, masks or moves its operands among zeros: which sources those are."""
    if is_any_order_sum(node) or node.op is Op.CONCAT:
        return range(len(node.src))
    if node.op in (Op.RESHAPE, Op.PERMUTE, Op.FLIP) or (node.op is Op.PAD and is_zero(node.src[1])):
        return [0]
    if node.op is Op.SCATTER:
        # Writing blocks that do not overlap into zeros gives the same array as adding them.
        sets_zeros = node.arg.combiner is None and node.arg.unique and is_zero(node.src[0])
        return [0] if sets_zeros or node.arg.combiner is Op.ADD else None
    is_mask = node.op is Op.WHERE and node.src[0].op is Op.EXPAND
    return [1, 2] if is_mask and is_small_part(node.src[0].src[0].size, node.size) else None


@per_body
def sparse_values(body: Body) -> dict[UOp, int]:
    """The values that have one user and are mostly zero, each with the length of its longest chain of `is_move`s."""
    uses = Counter([*body.results, *(x for node in body.nodes for x in node.src)])
    found: dict[UOp, int] = {}
    for node in body.nodes:
        if not node.dtype.is_inexact or not is_small_part(1, node.size):
            continue
        if is_zero(node):
            found[node] = 0
        elif uses[node] > 1:
            continue
        elif node.op is Op.GET and node.src[0].op in (Op.COND, Op.SCAN, Op.WHILE):
            arg, o = node.src[0].arg, node.arg
            if arg.outputs[o] is Role.WHOLE and all(x.results[o] in sparse_values(x) for x in arg.bodies):
                found[node] = 0
        elif (parts := moved_sources(node)) is not None:
            dense = sum(node.src[k].size for k in parts if node.src[k] not in found)
            depth = max(found.get(node.src[k], 0) for k in parts) + is_move(node)
            if (not dense or is_small_part(dense, node.size)) and depth <= _MOST_MOVES:
                found[node] = depth
    return found


def is_move(node: UOp) -> bool:
    """Of the nodes that have `moved_sources`: whether it changes where they land, and does not only add."""
    return node.op is not Op.ADD and node.op is not Op.SCATTER


@per_body
def lineage(body: Body, unchanged: bool = False) -> dict[UOp, int]:
    """Maps each node that is a parameter with small updates to its number. With `unchanged`, no update is allowed."""
    found = {x: number for number, x in enumerate(body.params)}
    passed: dict[UOp, dict[int, int]] = {}
    for node in body.nodes:
        source = None
        if node.op in NESTED:
            passed[node] = passed_through(node.arg, unchanged)
        elif node.op is Op.GET and node.arg in passed.get(node.src[0], ()):
            source = node.src[0].src[passed[node.src[0]][node.arg]]
        elif not unchanged and (node.op in (Op.RESHAPE, Op.BARRIER) or is_small_update(node)):
            source = node.src[0]
        elif not unchanged and is_any_order_sum(node):
            source = next((a for a, b in (node.src, node.src[::-1]) if b in sparse_values(body)), None)
        if source in found:
            found[node] = found[source]
    return found


def passed_through(arg: Nested, unchanged: bool = False) -> dict[int, int]:
    """Maps each output of a nested node that is an input with small updates to that input. See `lineage`.

    A function with a custom rule passes nothing through, since its derivative may be anything.
    """
    if arg.has_own_derivative:
        return {}
    own = {o: i for i, o in arg.carries}
    lineages = [lineage(body, unchanged) for body in arg.bodies]
    found = {}
    for o, role in enumerate(arg.outputs):
        i, *others = {each.get(body.results[o]) for each, body in zip(lineages, arg.bodies)}
        if i is None or others or arg.inputs[i] is not role or own.get(o, i) != i:
            continue
        is_summed = role is Role.WHOLE and (arg.length != 1 or bool(own))
        if not is_summed and arg.body.params[i].shape == arg.body.results[o].shape:
            found[o] = i
    return found


def fixed_carries(node: UOp) -> dict[int, int]:
    """Maps output to input for each carry that a loop's body never changes, apart from a WHILE's condition."""
    passed = passed_through(node.arg, unchanged=True) if node.arg.carries else {}
    return {o: i for i, o in node.arg.carries if o in passed and (i or node.op is not Op.WHILE)}


def without_fixed_carries(node: UOp) -> list[UOp]:
    """The results of a loop, in which each fixed carry has become an ordinary input."""
    arg: Nested = node.arg
    fixed = fixed_carries(node)
    dropped, shared = [o in fixed for o in range(len(arg.outputs))], set(fixed.values())
    smaller = arg.but(
        bodies=(Body(arg.body.params, omit(arg.body.results, dropped)),),
        inputs=tuple([Role.WHOLE if i in shared else role for i, role in enumerate(arg.inputs)]),
        outputs=omit(arg.outputs, dropped),
    )
    results = iter(multi_result(smaller, node.src))
    return [node.src[fixed[o]] if o in fixed else next(results) for o in range(len(dropped))]


def elements_touched(node: UOp) -> int:
    """Roughly how many elements a node reads or writes, given that views are free and updates are in place.

    A while loop counts as one step.
    """
    if node.op in NESTED:
        return typical(node.arg.length) * max(map(all_elements_touched, node.arg.bodies))
    if not node.src or node.op in VIEWS or node.op in (Op.GET, Op.BARRIER):
        return 0
    if is_any_order_sum(node) or (node.op is Op.WHERE and node.src[0].op is Op.EXPAND):
        return 0  # Its operands have been counted, and may be mostly zero.
    if node.op is Op.PAD or node.op is Op.CONCAT:
        return typical(sum(x.size for x in node.src if not is_zero(x)))
    if node.op is Op.GATHER:
        return typical(node.size)
    return max(typical(x.size) for x in (node.src[1:2] if node.op is Op.SCATTER else (node, *node.src)))


@per_body
def all_elements_touched(body: Body) -> int:
    return sum(map(elements_touched, body.nodes))
