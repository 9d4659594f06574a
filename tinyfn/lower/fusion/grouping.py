"""Fusion: groups a body's operations into kernels, and so decides which values are stored in memory.

One pass visits the nodes from last to first, so that all of a node's uses are known when it is reached. Then the
node is either computed inside each kernel that uses it, or computed and stored by the first of those kernels to run,
or given a kernel of its own.

A kernel's *level* counts back from the end of the body: it is higher than that of every kernel that reads from it. So
kernels of one level never depend on each other, and merging them cannot make a cycle.

A kernel loops over positions, and reads each value by some *access pattern*: at the loop's own position, transposed,
broadcast and so on. A value can be passed on in a register only if it is wanted at the position where it was computed.
On a GPU there is one more way: the threads that reduce a row all get its total, so it can be broadcast back along that
row. A softmax or a norm is then one kernel.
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
from tinyfn.lower.views import (
    is_widening,
    last_step,
    long_axes,
    reduced_runs,
    transposed_side,
    view_strides,
    viewed,
)

_MOST_NODES, _MOST_OUTPUTS = 160, 16  # Beyond these, registers spill and compile time grows faster than size.
_MOST_COPIES = 8  # A node's code is repeated for at most this many uses.
_CHEAP_OPERATIONS = 6  # Recomputing this many cheap operations is faster than loading their result.
_VIEW_COST = 1 / 16  # Most views add nothing to the index arithmetic, but a long chain of them does.
# The most views in a row. Each may put a division around the index, which is then slow to compile and to run.
_MOST_VIEWS = 12
_READ_SHARE = 8  # Too many views are a reason to store a value only if an eighth of it is read.
_TINY = 64  # Unrelated values of this many elements share a kernel, as a launch costs more than their work.
# How many times its own elements a node may evaluate rather than be stored. Row lookups only move data, and padding
# and widening do little more.
_REPEATS, _REPEATS_OF_LOOKUP, _REPEATS_OF_PAD = 1.25, 2, 6
# Access patterns are numbered. These two read each element at its own position, and the only element of a scalar.
_SAME_INDEX, _SCALAR = 0, -1
# These write their results in an order of their own, so no user can share their kernel.
_ALONE = (Op.CONCAT, Op.SCATTER, Op.CUMULATE)


def is_product(node: UOp) -> bool:
    """Whether a node is a matrix product, or will be lowered to one. An outer product is just a multiplication."""
    return node.op is Op.PRODUCT or (node.op is Op.CONTRACT and not {*node.arg.out}.issuperset(node.arg.lhs))


def _loops_needed(node: UOp) -> Hashable:
    """Nodes can share a kernel only if they agree on this. Reductions of one shape agree, and None agrees with all."""
    if node.op is Op.REDUCE:
        return reduced_runs(node)
    return node if node.op in _ALONE or is_product(node) else None


def _rows_behind(nodes: Sequence[UOp]) -> dict[UOp, Hashable]:
    """The broadcasts that spread a function of rows' totals back along those rows, each with the loops of the rows."""
    of_totals: dict[UOp, Hashable] = {}
    found: dict[UOp, Hashable] = {}
    for node in nodes:
        if node.op is Op.REDUCE and [is_reduced for _, is_reduced in reduced_runs(node)] == [False, True]:
            of_totals[node] = reduced_runs(node)
        elif node.op in ELEMENTWISE or node.op is Op.RESHAPE:
            if loops := next((of_totals[x] for x in node.src if x in of_totals), None):
                of_totals[node] = loops
        elif node.op is Op.EXPAND and (x := node.src[0]) in of_totals:
            last = max(node.arg.axes[axis] for axis in long_axes(x))
            rows = (math.prod(node.shape[: last + 1]), False), (node.size // x.size, True)
            if rows == of_totals[x]:
                found[node] = rows
    return found


class Merging:
    """A set that may be merged into another, as in union-find."""

    merged_into: Self | None = None

    @property
    def current(self) -> Self:
        while self.merged_into:
            self = self.merged_into
        return self


class Group(Merging):
    """The nodes of one kernel. `loops` is what they need of its loops: see `_loops_needed`."""

    level: int
    loops: Hashable

    def __init__(self, level: int, loops: Hashable = None) -> None:
        self.level, self.loops = level, loops
        self.members: list[UOp] = []
        self.outputs: list[UOp] = []  # The members that it stores.

    @property
    def is_full(self) -> bool:
        return len(self.members) >= _MOST_NODES or len(self.outputs) >= _MOST_OUTPUTS

    def accepts(self, node: UOp) -> bool:
        """Whether `node` can be computed here, ahead of the members that use it."""
        agrees = self.loops is None or _loops_needed(node) in (None, self.loops)
        return agrees and not self.is_full and node.op not in _ALONE

    def absorb(self, other: Group) -> bool:
        """Merges `other` into this kernel, and returns whether that was possible."""
        agree = self.loops is None or other.loops is None or self.loops == other.loops
        nodes, outputs = len(self.members) + len(other.members), len(self.outputs) + len(other.outputs)
        if not agree or nodes > _MOST_NODES or outputs > _MOST_OUTPUTS:
            return False
        self.loops = self.loops or other.loops
        self.members += other.members
        self.outputs += other.outputs
        other.merged_into = self
        return True


# A node's uses. For each kernel and access pattern: how many of the node's elements are read, repeats included.
_Uses = dict[tuple[Group, int], float]


def _cheap_nodes(nodes: Sequence[UOp], stored: Container[UOp]) -> set[UOp]:
    """The nodes that take only a few operations on constants, scalars and broadcasts. They are always recomputed.

    Overlapping windows may be too large for any memory, so far more is recomputed to avoid storing one.
    """
    cost: dict[UOp, float] = {}
    windowed = on_overlapping_windows(nodes)
    for node in (x for x in nodes if x not in stored):
        if node.op is Op.CONST or node.op is Op.IOTA:
            cost[node] = 0
        elif node.op is Op.CONTRACT and not is_product(node):
            cost[node] = 1
        elif node.op is Op.EXPAND or (node.op is Op.WINDOW and node in windowed):
            cost[node] = cost.get(node.src[0], 0)  # Its operand is far smaller, so a load is free.
        elif node in windowed or node.op in VIEWS or (node.op in ELEMENTWISE and node.op not in SLOW):
            load = 1 if node in windowed else math.inf  # The cost of an operand that is not cheap itself.
            operands = sum([cost.get(x, 0 if x.size == 1 else load) for x in node.src])
            total = operands + (_VIEW_COST if node.op in VIEWS else 1)
            if total <= (_MOST_NODES if node in windowed else _CHEAP_OPERATIONS):
                cost[node] = total
    return set(cost)


class Grouping:
    """The kernels of one body. Making it runs the pass, and `groups` and `unfused` are the result."""

    def __init__(self, body: Body, target: Target) -> None:
        self.groups: list[Group] = []
        self.unfused: dict[UOp, int] = {}  # The nested nodes and the CALLs, each with its level.
        self._lanes = target.lanes
        # A small read of an array is stored before the array is updated, so that the update can be in place.
        self._reads_before = reads_before_updates(body)
        self._early_reads = {read for reads in self._reads_before.values() for read in reads}
        self._cheap = _cheap_nodes(body.nodes, self._early_reads)
        self._rows = _rows_behind(body.nodes) if target.simt else {}
        self._uses: dict[UOp, _Uses] = defaultdict(dict)
        # For each node that has to be in memory, the level of the first task to need it there. -1 is the caller.
        self._wanted_in_memory = dict.fromkeys(body.results, -1)
        self._patterns: dict[Hashable, int] = {}
        self._depths = {_SAME_INDEX: 0, _SCALAR: 0}  # How many views each access pattern is made of.
        self._tiny: dict[tuple[int, int], Group] = {}  # By level and size.
        for node in reversed(reordered(body.nodes, self._reads_before)):
            self._visit(node)

    def kernels(self) -> dict[UOp, set[Group]]:
        """For each node, the kernels that compute it. There are none for a parameter, or for what a loop returns."""
        found: dict[UOp, set[Group]] = defaultdict(set)
        for group in (x for x in self.groups if not x.merged_into):
            for node in group.members:
                found[node].add(group)
        return found

    def reads_stored(self, node: UOp, position: int) -> bool:
        """Whether a node needs that operand in memory.

        A product does, as its tiles read each element many times. A scatter needs the array that it updates, and also
        its indices and any small updates, which might otherwise be computed from what it has already overwritten.
        """
        if node.op is not Op.SCATTER:
            return is_product(node)
        x, updates, start = node.src[:3]
        # Large updates are computed in the scatter's own loop. They have to cover a good part of the array, and either
        # come in blocks that fill a vector, or be several times its size.
        is_large = updates.size >= max(x.size // 4, min(self._lanes * start.size, 4 * x.size))
        return position == 0 or not ((position == 1 and is_large) or node.src[position] in self._cheap)

    def _visit(self, node: UOp) -> None:
        uses = {(group.current, pattern): n for (group, pattern), n in self._uses.pop(node, {}).items()}
        in_memory = self._wanted_in_memory.get(node)
        if not uses and in_memory is None:
            return
        # The level of the first of its users to run.
        earliest = max([group.level for group, _ in uses] + [-1 if in_memory is None else in_memory])
        if node.op is Op.GET:
            self._need_stored(node.src[0], earliest)
        elif node.op in NESTED or node.op is Op.CALL:
            self.unfused[node] = earliest + 1
            for source in (*node.src, *self._reads_before.get(node, ())):
                self._need_stored(source, earliest + 1)
        elif node.op is Op.RESHAPE or node.op is Op.BARRIER:
            # In memory, it is the same bytes as its operand.
            self._compute(node, uses)
            if in_memory is not None:
                self._need_stored(node.src[0], in_memory)
            for effect in (x for x in node.src[1:] if x.dtype is dtypes.token):
                self._need_stored(effect, earliest)
        elif node.op is Op.PARAM:
            self._merge_earliest(uses, earliest)
        elif node in self._early_reads:
            self._start_kernel(node, earliest + 1)
        elif node not in self._cheap and self._is_worth_transposing(node, uses):
            self._start_transpose(node, earliest + 1)
        elif node in self._cheap or (node.op in VIEWS and self._is_cheap_view(node, uses)):
            self._compute(node, uses)
            if in_memory is not None:  # A kernel of its own serves the users that need it in memory.
                self._start_kernel(node, in_memory + 1)
        elif in_memory is None and self._repeats_little(node, uses):
            self._compute(node, uses)
        elif (
            (group := self._merge_earliest(uses, earliest)) and in_memory != earliest and group.accepts(node)
        ):
            # Its first user computes it, and stores it if there are later ones.
            group.loops = _loops_needed(node) or group.loops
            if in_memory is not None or any(user.current is not group for user, _ in uses):
                group.outputs.append(node)
            self._compute(node, {(group, _SAME_INDEX): node.size})
        else:
            self._start_kernel(node, earliest + 1)

    def _need_stored(self, node: UOp, level: int) -> None:
        self._wanted_in_memory[node] = max(level, self._wanted_in_memory.get(node, -1))

    def _is_worth_transposing(self, node: UOp, uses: _Uses) -> bool:
        """Copying a transpose in squares beats reading it with strides, unless only a small part of it is read."""
        if not transposed_side(node, self._lanes):
            return False
        return node in self._wanted_in_memory or not is_small_part(
            int(min(sum(uses.values()), node.size)), node.size
        )

    def _is_deep(self, node: UOp, uses: _Uses) -> bool:
        """Whether `node` is read through too many views, and is read often enough to be stored instead."""
        deep = any(self._depths[pattern] >= _MOST_VIEWS for _, pattern in uses)
        return deep and sum(uses.values()) * _READ_SHARE >= node.size

    def _is_cheap_view(self, node: UOp, uses: _Uses) -> bool:
        """A view is left as index arithmetic if its rows are contiguous, or else if it is read at most twice."""
        # Views take no registers, so they may fill a kernel well beyond its limit.
        if any(len(group.members) > 2 * _MOST_NODES for group, _ in uses) or self._is_deep(node, uses):
            return False
        _, stride = last_step(node.shape, view_strides(node)[1])
        return stride in (0, 1) or sum(uses.values()) <= 2 * node.size

    def _repeats_little(self, node: UOp, uses: _Uses) -> bool:
        """Whether computing `node` at each use does little more work than computing it once."""
        is_crowded = len(uses) > _MOST_COPIES or any(group.is_full for group, _ in uses)
        if is_crowded or _loops_needed(node) or self._is_deep(node, uses):
            return False
        allowed = _REPEATS_OF_PAD if node.op is Op.PAD or is_widening(node) else _REPEATS
        if node.op is Op.GATHER and (node.src[1].size == 1 or node.arg.sizes[-1] >= self._lanes):
            allowed = _REPEATS_OF_LOOKUP
        # However few elements a use reads, it costs a whole vector.
        return sum([max(n, min(node.size, self._lanes)) for n in uses.values()]) <= allowed * node.size

    def _merge_earliest(self, uses: _Uses, level: int) -> Group | None:
        """Merges the users at `level` that read at their own index, which pays in itself: the value is read once.

        Returns the merged kernel, unless another user remains at that level.
        """
        users = [(group, pattern) for group, pattern in uses if group.level == level]
        aligned = [group for group, pattern in users if pattern == _SAME_INDEX]
        merged = [aligned[0].absorb(other) for other in aligned[1:]]
        return aligned[0] if aligned and all(merged) and len(aligned) == len(users) else None

    def _start_kernel(self, node: UOp, level: int) -> None:
        loops, key = _loops_needed(node), (level, node.size)
        group = self._tiny[key].current if key in self._tiny and not loops else None
        if group is None or group.loops or group.is_full:
            self.groups.append(group := Group(level, loops))
            if node.size <= _TINY and not loops:
                self._tiny[key] = group
        group.outputs.append(node)
        self._compute(node, {(group, _SAME_INDEX): node.size})

    def _start_transpose(self, node: UOp, level: int) -> None:
        """Such a kernel only copies: it holds the chain of views, and reads the array under them from memory."""
        self.groups.append(group := Group(level, node))
        group.outputs.append(node)
        base = viewed(node).base
        while node is not base:
            group.members.append(node)
            node = node.src[0]
        self._need_stored(base, level)

    def _compute(self, node: UOp, uses: _Uses) -> None:
        """Makes `node` a member of the kernels in `uses`, which thereby come to use its operands."""
        for (group, pattern), count in uses.items():
            group.members.append(node)
            for read in self._reads_before.get(node, ()):
                self._need_stored(read, group.level)
            for position, source in enumerate(node.src[:1] if node.op is Op.BARRIER else node.src):
                if node.op in ELEMENTWISE or node.op is Op.RESHAPE or node.op is Op.BARRIER:
                    self._uses[source][group, pattern] = count
                elif (
                    pattern == _SAME_INDEX and node in self._rows and group.loops in (None, self._rows[node])
                ):
                    group.loops = self._rows[node]
                    self._uses[source][group, pattern] = source.size
                elif self.reads_stored(node, position):
                    self._need_stored(viewed(source).base if node.op is Op.CONTRACT else source, group.level)
                else:
                    own_pattern, own_count = self._operand_use(node, position, pattern, count)
                    self._uses[source][group, own_pattern] = own_count

    def _operand_use(self, node: UOp, position: int, pattern: int, count: float) -> tuple[int, float]:
        """Given one use of `node`: the access pattern of its operand at `position`, and how many elements are read."""
        source, is_lookup = node.src[position], node.op is Op.GATHER
        if node.op in (Op.REDUCE, Op.CONCAT):  # The kernel's loops run over these operands.
            return _SAME_INDEX, source.size
        if is_lookup and position > 0 and source.size == node.size:  # An index for each element.
            return pattern, count
        if source.size == 1:
            return _SCALAR, 1
        if node.op is Op.SCATTER:
            count = source.size
        elif is_lookup and position == 0 and node.src[1].size > 1 and node.arg.sizes[-1] == 1:
            # Loads from scattered places are slow. If they cover much of the operand, it is stored first.
            count = count if is_small_part(node.size, source.size) else math.inf
        key = (pattern, node.op, node.arg, source.shape) if node.op in VIEWS else (pattern, node, position)
        own_pattern = self._patterns.setdefault(key, len(self._patterns) + 1)
        self._depths[own_pattern] = self._depths[pattern] + 1
        return own_pattern, count
