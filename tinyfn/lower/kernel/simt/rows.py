"""Row kernels: reductions whose totals feed their own rows, as in a softmax or a norm.

The threads that share a row go over it once for each round of totals. Between these *passes* each keeps its part of the
row in registers, so memory is read once. A row that is too long for that is read again, most likely from the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tinyfn.ir import dtypes
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.sums import FUSED
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, dependents, toposort
from tinyfn.lower.kernel.nests import points
from tinyfn.lower.kernel.rangeify import load, position_in, store
from tinyfn.lower.kernel.simt.grid import Grid, Statements

MOST_HELD = 32  # The elements of one row that a thread keeps.
_REGISTERS = 96  # For all that it keeps. A kernel with more would spill them, or leave room for few groups.


def in_passes(statements: Statements) -> list[Statements]:
    """Each statement goes in the first pass that comes after all the totals that it reads."""
    first: dict[UOp, int] = {}  # The first pass in which each node is known.
    passes: dict[int, list[UOp]] = defaultdict(list)
    for statement in statements:
        for node in toposort([statement], first):
            first[node] = max([first[x] for x in node.src], default=0)
        passes[first[statement]].append(statement)
        if statement.op is KernelOp.ACCUMULATE:
            total = statement.src[0]
            first[UOp(KernelOp.ACROSS, total.dtype, (total,))] = first[statement] + 1
    return [passes[number] for number in sorted(passes)]


def held_between(
    passes: Sequence[Statements], grid: Grid, row: Sequence[UOp], own: Sequence[UOp]
) -> list[Statements]:
    """The passes, with each element that a later one needs again kept in registers, as far as they go.

    `row` are the ranges along the row, and `own` those that count a thread's part of it.
    """
    nodes = toposort([x for statements in passes for x in statements])
    along_row, born = dependents(nodes, row), dict[UOp, int]()  # The pass that first computes each.
    held: dict[UOp, UOp] = {}  # The private array for each.
    for number, statements in enumerate(passes):
        fresh = toposort(statements, born)
        for x in (x for node in fresh for x in node.src if x in born and x in along_row):
            if x not in held and (len(held) + 1) * points(own) <= _REGISTERS:
                held[x] = grid.scratch(x.dtype, points(own))
        born.update(dict.fromkeys(filter(_can_be_held, fresh), number))
    at, done = position_in(own), list[Statements]()
    for number, statements in enumerate(passes):
        saves = [store(array, at, x) for x, array in held.items() if born[x] == number]
        loads = {x: load(array, at) for x, array in held.items() if born[x] < number}
        done.append(substitute([*statements, *saves], loads))
    return done


def _can_be_held(x: UOp) -> bool:
    """A sum takes the two factors of a fused product, and never the product."""
    return x.dtype not in (dtypes.index, dtypes.void) and not (x.op is Op.MUL and x.arg == FUSED)
