"""Groups a body's operations into kernels.

One pass visits the nodes from last to first, so each meets all of its uses at once. It is then computed
where it is used, or stored by the earliest kernel that uses it, or given a kernel of its own. A kernel's
level counts back from the end, and is above that of each kernel that reads from it. So two kernels of
one level never depend on each other, and merging them makes no cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import Self

from tinyfn.ir import dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.passes.updates import is_small_part
from tinyfn.ir.passes.windows import on_overlapping_windows
from tinyfn.ir.uop import UOp, reordered
from tinyfn.lower.costs import SLOW
from tinyfn.lower.fusion.overwriting import reads_before_updates
from tinyfn.lower.target import Target
from tinyfn.lower.views import last_step, reduced_runs, transposed_side, view_strides, viewed

_MOST_NODES, _MOST_OUTPUTS = 160, 16  # Beyond these, registers spill and compile time grows faster than size.
_MOST_COPIES = 8  # Of one node's code.
_LIGHT = 6  # Recomputing this many cheap operations is faster than loading their result.
_VIEW_COST = 1 / 16  # Most add nothing to the index arithmetic, but a long chain of them does.
# The most views in a row. Each may put a division around the index, which is then slow to compile and to run.
_MOST_VIEWS = 12
_TINY = 64  # Unrelated values this small share a kernel.
_SAME, _SCALAR = 0, -1  # The views that read each element at its own position, and that read the only one.


def is_product(node: UOp) -> bool:
    """Whether a node is a matrix product, or will be lowered to one. An outer product is just a multiplication."""
    return node.op is Op.PRODUCT or (node.op is Op.CONTRACT and not {*node.arg.out}.issuperset(node.arg.lhs))


class Merging:
    """A set that may be merged into another, as in union-find."""

    merged_into: Self | None = None

    @property
    def current(self) -> Self:
        while self.merged_into:
            self = self.merged_into
        return self


class Group(Merging):
    """A kernel in the making. Its anchor is what shapes its loops: None for elementwise work alone."""

    def __init__(self, level: int, anchor: Hashable = None) -> None:
        self.level, self.anchor = level, anchor
        self.members: list[UOp] = []
        self.outputs: list[UOp] = []

    @property
    def is_full(self) -> bool:
        return len(self.members) >= _MOST_NODES or len(self.outputs) >= _MOST_OUTPUTS

    def absorb(self, other: Group) -> bool:
        agree = self.anchor is None or other.anchor is None or self.anchor == other.anchor
        nodes, outputs = len(self.members) + len(other.members), len(self.outputs) + len(other.outputs)
        if not agree or nodes > _MOST_NODES or outputs > _MOST_OUTPUTS:
            return False
        self.anchor = self.anchor or other.anchor
        self.members += other.members
        self.outputs += other.outputs
        other.merged_into = self
        return True


_Uses = dict[tuple[Group, int], float]  # How many elements a kernel evaluates, through each view.


def _light_nodes(nodes: Sequence[UOp], stored: Container[UOp]) -> set[UOp]:
    """Those that are computed wherever they are used, as they take a few operations on far smaller values.

    Overlapping windows may be too large for any memory, so far more is recomputed to avoid storing one.
    """
    cost: dict[UOp, float] = {}
    windowed = on_overlapping_windows(nodes)
    for node in nodes:
        if node in stored:
            continue
        if node.op is Op.CONST or node.op is Op.IOTA:
            cost[node] = 0
        elif node.op is Op.CONTRACT and not is_product(node):
            cost[node] = 1
        elif node.op is Op.EXPAND or (node.op is Op.WINDOW and node in windowed):
            cost[node] = cost.get(node.src[0], 0)
        elif node in windowed or node.op in VIEWS or (node.op in ELEMENTWISE and node.op not in SLOW):
            unknown = 1 if node in windowed else math.inf
            operands = sum([cost.get(x, 0 if x.size == 1 else unknown) for x in node.src])
            total = operands + (_VIEW_COST if node.op in VIEWS else 1)
            if total <= (_MOST_NODES if node in windowed else _LIGHT):
                cost[node] = total
    return set(cost)


class Grouping:
    def __init__(self, body: Body, target: Target) -> None:
        self.lanes = target.lanes
        self.reads_before = reads_before_updates(body)
        self.early = {read for reads in self.reads_before.values() for read in reads}
        self.light = _light_nodes(body.nodes, self.early)
        self.depths = {_SAME: 0, _SCALAR: 0}  # How many views each one is made of.
        self.uses: dict[UOp, _Uses] = defaultdict(dict)
        # For each node that has to be in memory, the level of the earliest task that needs it there.
        self.stored = dict.fromkeys(body.results, -1)
        self.views: dict[Hashable, int] = {}
        self.groups: list[Group] = []
        self.tiny: dict[tuple[int, int], Group] = {}
        self.unfused: dict[UOp, int] = {}  # The nested nodes and the CALLs, each with its level.
        for node in reversed(reordered(body.nodes, self.reads_before)):
            self.visit(node)

    def kernels(self) -> dict[UOp, set[Group]]:
        """For each node, the kernels that compute it. There are none for a parameter, or for what a loop returns."""
        found: dict[UOp, set[Group]] = defaultdict(set)
        for group in (x for x in self.groups if not x.merged_into):
            for node in group.members:
                found[node].add(group)
        return found

    def need_stored(self, node: UOp, level: int) -> None:
        self.stored[node] = max(level, self.stored.get(node, -1))

    def visit(self, node: UOp) -> None:
        uses = {(group.current, view): count for (group, view), count in self.uses.pop(node, {}).items()}
        stored = self.stored.get(node)
        if not uses and stored is None:
            return
        top = max([group.level for group, _ in uses] + [-1 if stored is None else stored])
        if node.op is Op.GET:
            self.need_stored(node.src[0], top)
        elif node.op in NESTED or node.op is Op.CALL:
            self.unfused[node] = top + 1
            for source in (*node.src, *self.reads_before.get(node, ())):
                self.need_stored(source, top + 1)
        elif node.op is Op.RESHAPE or node.op is Op.BARRIER:
            self.compute(node, uses)
            if stored is not None:
                self.need_stored(node.src[0], stored)
            for effect in (x for x in node.src[1:] if x.dtype is dtypes.token):
                self.need_stored(effect, top)
        elif node.op is Op.PARAM:
            self.earliest(uses, top)
        elif node in self.early:
            self.start(node, top + 1)
        elif node not in self.light and self.is_worth_transposing(node, uses):
            self.transpose(node, top + 1)
        elif node in self.light or (node.op in VIEWS and self.is_cheap_view(node, uses)):
            self.compute(node, uses)
            if stored is not None:
                self.start(node, stored + 1)
        elif stored is None and self.is_computed_once(node, uses):
            self.compute(node, uses)
        elif (group := self.earliest(uses, top)) and stored != top and self.can_join(node, group):
            group.anchor = self.anchor(node) or group.anchor
            if stored is not None or any(user.current is not group for user, _ in uses):
                group.outputs.append(node)
            self.compute(node, {(group, _SAME): node.size})
        else:
            self.start(node, top + 1)

    def is_worth_transposing(self, node: UOp, uses: _Uses) -> bool:
        if not transposed_side(node, self.lanes):
            return False
        return node in self.stored or not is_small_part(int(min(sum(uses.values()), node.size)), node.size)

    def is_deep(self, node: UOp, uses: _Uses) -> bool:
        """Whether `node` is read through too many views, and is read often enough to be stored instead."""
        deep = any(self.depths[view] >= _MOST_VIEWS for _, view in uses)
        return deep and sum(uses.values()) * _MOST_COPIES >= node.size

    def is_cheap_view(self, node: UOp, uses: _Uses) -> bool:
        if any(len(group.members) > 2 * _MOST_NODES for group, _ in uses) or self.is_deep(node, uses):
            return False
        return (
            last_step(node.shape, view_strides(node)[1])[1] in (0, 1) or sum(uses.values()) <= 2 * node.size
        )

    def is_computed_once(self, node: UOp, uses: _Uses) -> bool:
        """Whether computing `node` at each use repeats little work."""
        if self.anchor(node) or len(uses) > _MOST_COPIES or any(group.is_full for group, _ in uses):
            return False
        if self.is_deep(node, uses):
            return False
        copies_rows = node.op is Op.GATHER and (node.src[1].size == 1 or node.arg.sizes[-1] >= self.lanes)
        allowed = 6 if node.op is Op.PAD else 2 if copies_rows else 1.25
        size = node.size
        return sum([max(count, min(size, self.lanes)) for count in uses.values()]) <= allowed * size

    def earliest(self, uses: _Uses, level: int) -> Group | None:
        """Merges the kernels of `level` that read each element at its own position. Returns it, if one is left."""
        first = [(group, view) for group, view in uses if group.level == level]
        aligned = [group for group, view in first if view == _SAME]
        merged = [aligned[0].absorb(other) for other in aligned[1:]]
        return aligned[0] if aligned and all(merged) and len(aligned) == len(first) else None

    @staticmethod
    def anchor(node: UOp) -> Hashable:
        if node.op is Op.REDUCE:
            return reduced_runs(node)
        return node if node.op in (Op.CONCAT, Op.SCATTER, Op.CUMULATE) or is_product(node) else None

    def can_join(self, node: UOp, group: Group) -> bool:
        if group.is_full or node.op in (Op.CONCAT, Op.SCATTER, Op.CUMULATE):
            return False
        return self.anchor(node) is None or group.anchor in (None, self.anchor(node))

    def start(self, node: UOp, level: int) -> None:
        anchor, key = self.anchor(node), (level, node.size)
        group = self.tiny[key].current if key in self.tiny and not anchor else None
        if group is None or group.anchor or group.is_full:
            group = Group(level, anchor)
            self.groups.append(group)
            if node.size <= _TINY and not anchor:
                self.tiny[key] = group
        group.outputs.append(node)
        self.compute(node, {(group, _SAME): node.size})

    def transpose(self, node: UOp, level: int) -> None:
        group, base = Group(level, node), viewed(node).base
        self.groups.append(group)
        group.outputs.append(node)
        while node is not base:
            group.members.append(node)
            node = node.src[0]
        self.need_stored(base, level)

    def reads_stored(self, node: UOp, position: int) -> bool:
        """Whether an operand has to be in memory. Small updates do, since they may read what they overwrite."""
        if node.op is not Op.SCATTER:
            return is_product(node)
        x, updates, start = node.src[:3]
        is_large = updates.size >= max(x.size // 4, min(self.lanes * start.size, 4 * x.size))
        streams = position == 1 and is_large
        return position == 0 or not (streams or node.src[position] in self.light)

    def compute(self, node: UOp, uses: _Uses) -> None:
        """Makes `node` part of the kernels in `uses`, which then use its operands."""
        for (group, view), count in uses.items():
            group.members.append(node)
            for read in self.reads_before.get(node, ()):
                self.need_stored(read, group.level)
            for position, source in enumerate(node.src[:1] if node.op is Op.BARRIER else node.src):
                if node.op in ELEMENTWISE or node.op is Op.RESHAPE or node.op is Op.BARRIER:
                    self.uses[source][group, view] = count
                elif self.reads_stored(node, position):
                    self.need_stored(viewed(source).base if node.op is Op.CONTRACT else source, group.level)
                else:
                    through, evaluated = self.reading(node, position, view, count)
                    self.uses[source][group, through] = evaluated

    def reading(self, node: UOp, position: int, view: int, count: float) -> tuple[int, float]:
        """The view through which `node` reads an operand, and how many elements it evaluates."""
        source = node.src[position]
        if node.op in (Op.REDUCE, Op.CONCAT):
            return _SAME, source.size
        if node.op is Op.GATHER and position and source.size == node.size:
            return view, count
        if source.size == 1:
            return _SCALAR, 1
        if node.op is Op.SCATTER:
            count = source.size
        elif node.op is Op.GATHER and not position and node.src[1].size > 1 and node.arg.sizes[-1] == 1:
            # One load from scattered places is slow enough, so much of an operand is stored first.
            count = count if is_small_part(node.size, source.size) else math.inf
        key = (view, node.op, node.arg, source.shape) if node.op in VIEWS else (view, node, position)
        through = self.views.setdefault(key, len(self.views) + 1)
        self.depths[through] = self.depths[view] + 1
        return through, count
