"""Finds the *regions* of a body: connected sets of operations on large arrays that can all be cut into blocks alike.

In a region, block k of each result needs only block k of each value before it, and whole operands from outside. So
the region could run as one loop over its blocks. This file says what is possible, and `blocking.py` what pays.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir.body import Body
from tinyfn.ir.ops import ELEMENTWISE, VIEWS, Op
from tinyfn.ir.passes.windows import on_overlapping_windows
from tinyfn.ir.uop import UOp
from tinyfn.lower.fusion.grouping import Merging
from tinyfn.lower.labels import labels_of
from tinyfn.lower.views import long_axes, viewed

_COMPUTING = ELEMENTWISE | {Op.REDUCE, Op.CONTRACT, Op.PAD}
BLOCKS_IN_CACHE = 4  # How many values of one block's size are in use at once.
_FAR_LARGER = 32  # Beside a value this many times its size, reading an operand again costs little.
# In a reduction across blocks each keeps a partial result, which has to be this much smaller than a block.
_SMALL_SUM = 16


class Cut(NamedTuple):
    """The axes along which a node is cut into blocks."""

    result: int | None  # None if the node is a reduction across the blocks.
    operands: Sequence[int | None]  # None for an operand that every block reads whole.


def after_reshape(x: UOp, axis: int, shape: Sequence[int]) -> int | None:
    """The axis of `shape` that begins where `axis` of `x` does, in row-major order."""
    before = math.prod(x.shape[:axis])
    return next((a for a, extent in enumerate(shape) if extent > 1 and math.prod(shape[:a]) == before), None)


class Regions:
    """Visits the nodes from first to last. Each joins the regions of the operands that are cut as it wants them.

    A node's *depth* counts the regions that must have ended before it. Only regions of one depth are merged, so that
    none waits for its own results.
    """

    def __init__(self, body: Body, cache_bytes: int) -> None:
        self._cache, self._windowed = cache_bytes, on_overlapping_windows(body.nodes)
        self._block = cache_bytes // BLOCKS_IN_CACHE  # The size that one block of a value should have.
        self.cuts: dict[UOp, Cut] = {}
        self.depths: dict[UOp, int] = {}
        # For a node that reads padded windows: the PAD, which a block can do itself.
        self.padding: dict[UOp, UOp] = {}
        self._regions: dict[UOp, Merging] = {}
        for node in body.nodes:
            self._visit(node)

    def members(self) -> list[list[UOp]]:
        """The nodes of each region."""
        found: dict[Merging, list[UOp]] = defaultdict(list)
        for node, region in self._regions.items():
            found[region.current].append(node)
        return list(found.values())

    def _visit(self, node: UOp) -> None:
        cuts, depths = self.cuts, self.depths
        # The operands that are in a region, by position, each with the axis along which it is cut.
        inside = [(k, a) for k, x in enumerate(node.src) if x in cuts and (a := cuts[x].result) is not None]
        cut = self._choose(node, inside)
        joins = set[UOp]()
        if cut:
            joins = {node.src[k] for k, axis in inside if cut.operands[k] == axis}
            joins -= {node.src[k] for k, axis in inside if cut.operands[k] != axis}
        depth = depths[node] = max([depths[x] + (x in cuts and x not in joins) for x in node.src], default=0)
        if cut:
            if pad := self._pad_under(node, cut, joins):
                self.padding[node] = pad
            cuts[node], region = cut, self._regions.setdefault(node, Merging())
            for x in node.src:
                if x in joins and depths[x] == depth and (other := self._regions[x].current) is not region:
                    region.merged_into, region = other, other

    def _pad_under(self, node: UOp, cut: Cut, joins: set[UOp]) -> UOp | None:
        """The PAD under the windows that `node` reads from outside its region, if blocks would gain by doing it."""
        bases = [
            viewed(x).base
            for x, axis in zip(node.src, cut.operands)
            if x in self._windowed and axis is not None and x not in joins
        ]
        # Blocks along a later axis have to be put together by a copy.
        copied = node.size if cut.result and math.prod(node.shape[: cut.result]) > 1 else 0
        return next((x for x in bases if x.op is Op.PAD and x.size >= copied), None)

    def _choose(self, node: UOp, inside: list[tuple[int, int]]) -> Cut | None:
        """A node follows the cut of its latest operand. Failing that, a large one starts a region of its own."""
        if node.op not in VIEWS and (node.op not in _COMPUTING or node in self._windowed):
            return None
        options = sorted(inside, key=lambda pair: -self.depths[node.src[pair[0]]])
        if node.op in _COMPUTING and any([is_large(x, self._cache) for x in (node, *node.src)]):
            largest = max(range(len(node.src)), key=lambda k: node.src[k].size)
            axes = long_axes(node.src[largest])
            is_convolution = node.op is Op.CONTRACT and node.src[largest] in self._windowed
            # The first axis of a single image may be its channels, and then its rows are cut.
            options += [(largest, axis) for axis in axes[: 1 + is_convolution]]
        return next((cut for k, axis in options if (cut := self._cut(node, k, axis))), None)

    def _cut(self, node: UOp, position: int, axis: int) -> Cut | None:
        """How `node` is cut if its operand at `position` is cut along `axis`, unless that cannot or should not be."""
        if node.op is Op.RESHAPE:
            after = after_reshape(node.src[0], axis, node.shape)
            return None if after is None else Cut(after, [axis])
        labels = labels_of(node, ())  # Names for the axes, as in an einsum.
        label = labels.operands[position][axis]
        operands = [list(each).index(label) if label in each else None for each in labels.operands]
        if label is None or (self._windowed and any(map(self._would_store_windows, node.src, operands))):
            return None
        if label not in labels.result:
            # The gradient of a convolution's kernel, which reads its input many times.
            if node.op is Op.CONTRACT:
                is_convolution = not self._windowed.isdisjoint(node.src)
                return Cut(None, operands) if is_convolution and node.type.nbytes <= self._block else None
            is_small = node.type.nbytes * _SMALL_SUM <= self._block
            return Cut(None, operands) if node.op is Op.REDUCE and is_small else None
        if node.op is Op.CONTRACT:
            # Each block reads a shared operand again. That is cheap from the cache, or beside a far larger value.
            most = max(self._block, max(x.type.nbytes for x in (node, *node.src)) // _FAR_LARGER)
            if any(x.type.nbytes > most for x, each in zip(node.src, operands) if each is None):
                return None
        return Cut(list(labels.result).index(label), operands)

    def _would_store_windows(self, x: UOp, axis: int | None) -> bool:
        """Windows stay a view in a block only if the cut can be made in the array under them, or between them."""
        if x not in self._windowed or (axis is not None and x in self.cuts and self.cuts[x].result == axis):
            return False
        while x.op is Op.WINDOW or x in self._windowed:
            if x.op not in VIEWS or x.op is Op.RESHAPE:
                return True
            labels = labels_of(x, ())
            if axis is not None and labels.result[axis] is None:
                return x.op is not Op.WINDOW or axis != x.arg.axis
            own = list(labels.operands[0])
            axis = own.index(labels.result[axis]) if axis is not None and labels.result[axis] in own else None
            x = x.src[0]
        return False


def is_large(x: UOp, cache_bytes: int) -> bool:
    """Whether storing a value would fill the cache."""
    return x.size * x.dtype.itemsize >= cache_bytes and x.op not in VIEWS and x.op is not Op.CONST
