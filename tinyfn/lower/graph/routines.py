"""Prepares the FFTs, sorts and LAPACK routines of a placed body for one kind of machine.

An FFT is generated everywhere. On a CPU a routine is called from native code, for one matrix at a time, so a stack
becomes a loop. A GPU calls its vendor's library if it has one. Otherwise it gets generated code for the eliminations,
and leaves the other routines to the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind, Routine, Type
from tinyfn.ir.body import Body
from tinyfn.ir.eval.lapack import stack_size
from tinyfn.ir.linalg import elimination
from tinyfn.ir.linalg.steps import each_matrix, transposed
from tinyfn.ir.nested import Map, Role, Scan, bundle, multi_result, rewrite_everywhere
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, const
from tinyfn.lower.graph import fourier
from tinyfn.lower.graph.lines import ADJACENT_LINES, by_lines
from tinyfn.lower.graph.placement import place
from tinyfn.lower.graph.selection import selected
from tinyfn.lower.graph.simt.libraries import is_for_library
from tinyfn.lower.graph.simt.sorting import sort_in_groups
from tinyfn.lower.target import Target

# Work is counted as rows times columns times the lesser of the two.
_WORK_OF_CALL = 1 << 11
_WORK_WORTH_THREADS = 1 << 16
_WORK_WORTH_OWN_THREADS = 1 << 26  # From here on, LAPACK gains by sharing one matrix between its own threads.
# A stage reads one block and writes another. Smaller ones than would fit are faster still.
_SORTS_IN_CACHE = 8


def _work(routine: Routine) -> int:
    return routine.m * routine.n * (routine.n if routine.name == "trsm" else min(routine.m, routine.n))


def wants_own_threads(routine: Routine) -> bool:
    return _work(routine) >= _WORK_WORTH_OWN_THREADS


def with_routines(body: Body, target: Target) -> Body:
    def sort(node: UOp) -> UOp:
        return (
            (sort_in_groups if target.simt else _sort_in_blocks)(node, target) if node.op is Op.SORT else node
        )

    def prepared(_: UOp, node: UOp) -> UOp:
        if node.op is Op.FFT:
            return fourier.generated(node, target)
        if node.op is Op.SORT:
            return sort(node)
        if node.op is Op.LEAST:
            return selected(node, lambda x: sort(build.sort(x, x.ndim - 1)), target)
        if not isinstance(routine := node.arg, Routine):
            return node
        if not stack_size(routine):
            return bundle(map(build.zeros, routine.results))
        if not target.simt:
            return bundle(_one_at_a_time(*_without_transposing(routine, node.src), target))
        if routine.name == "gesdd" and routine.m < routine.n and routine.name in target.simt.routines:
            return bundle(_as_tall(routine, node.src[0]))
        if routine.name not in _GENERATED or is_for_library(routine, target):
            return node
        each = functools.partial(_GENERATED[routine.name], routine.flags)
        return bundle(place(Body.of(lambda *xs: each_matrix(each, xs), node.src), target)(*node.src))

    return rewrite_everywhere(body, {Op.FFT, Op.SORT, Op.LEAST, Op.CALL}, prepared)


# On a CPU


def _sort_in_blocks(node: UOp, target: Target) -> UOp:
    """The lines are put side by side, one in each lane of a vector. Each block goes through all the stages at once."""
    (x,), length = node.src, node.shape[node.arg]
    if x.size <= length * ADJACENT_LINES:
        return node
    front = build.moveaxis(x, node.arg, 0)
    most = max(target.cache_bytes // (_SORTS_IN_CACHE * length * x.dtype.itemsize), ADJACENT_LINES)
    lines = build.reshape(front, (1, length, x.size // length))
    ordered = by_lines(lambda block, _: build.sort(block, 1), lines, most, target)
    return build.moveaxis(build.reshape(ordered, front.shape), 0, node.arg)


def _without_transposing(routine: Routine, operands: Sequence[UOp]) -> tuple[Routine, Sequence[UOp]]:
    """A triangular solve can read its matrix either way round."""
    a = operands[-1]
    if (
        routine.name != "trsm"
        or a.op is not Op.PERMUTE
        or a.arg != (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    ):
        return routine, operands
    triangle, _, unit = list(routine.flags)
    return routine._replace(flags=("L" if triangle == "U" else "U") + "T" + unit), (operands[0], a.src[0])


def _one_at_a_time(routine: Routine, operands: Sequence[UOp], target: Target) -> list[UOp]:
    count, leading = stack_size(routine), operands[0].ndim - 2
    if count == 1:
        return multi_result(routine, operands)
    single = routine._replace(results=tuple([Type(x.shape[leading:], x.dtype) for x in routine.results]))
    rows = [build.reshape(x, (count, *x.shape[leading:])) for x in operands]
    body = Body.of(lambda *xs: multi_result(single, xs), [Type(x.shape[1:], x.dtype) for x in rows])
    layout = (body,), (Role.SLICE,) * len(rows), (Role.SLICE,) * len(routine.results), count
    is_shared = target.threads > 1 and count * (_work(routine) + _WORK_OF_CALL) >= _WORK_WORTH_THREADS
    if wants_own_threads(routine) and count < target.threads:
        is_shared = False
    results = multi_result(Map(*layout, RangeKind.THREAD) if is_shared else Scan(*layout), rows)
    return [build.reshape(x, each.shape) for x, each in zip(results, routine.results)]


# On a GPU


def _as_tall(routine: Routine, a: UOp) -> list[UOp]:
    """The SVD of a wide matrix, from that of its transpose. cuSOLVER takes no wide ones."""

    def turned(x: UOp) -> UOp:
        return build.moveaxis(x, x.ndim - 1, x.ndim - 2)

    first, values, u, vh, status = routine.results
    first, u, vh = (Type((*x.shape[:-2], *x.shape[:-3:-1]), x.dtype) for x in (first, u, vh))
    tall = routine._replace(m=routine.n, n=routine.m, k=u.shape[-1], results=(first, values, vh, u, status))
    overwritten, singular, its_u, its_vh, code = multi_result(tall, [turned(a)])
    return [turned(overwritten), singular, turned(its_vh), turned(its_u), code]


# Each of these takes the routine's flags and its operands, which are by columns.


def _trsm(flags: str, b: UOp, a: UOp) -> list[UOp]:
    return elimination.solve_triangle(a, b, lower=flags[0] == "U", unit=flags[2] == "U")


def _potrf(flags: str, a: UOp) -> list[UOp]:
    return [*elimination.cholesky(a), const(0, dtypes.int32)]


def _getrf(flags: str, a: UOp) -> list[UOp]:
    factors, pivots, _ = elimination.lu(transposed(a))
    return [transposed(factors), pivots + 1, const(0, dtypes.int32)]


_GENERATED: dict[str, Callable[..., list[UOp]]] = {"trsm": _trsm, "potrf": _potrf, "getrf": _getrf}
