"""What a GPU leaves to its vendor's libraries. The host makes each such call, so only large work is worth one."""

from __future__ import annotations

from collections import Counter

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import GridProduct, Routine, Type
from tinyfn.ir.body import Body
from tinyfn.ir.eval.lapack import MOST_ELEMENTS, largest_count, stack_size
from tinyfn.ir.nested import multi_result
from tinyfn.ir.ops import Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.uop import UOp
from tinyfn.lower.target import Target

ALIGNMENT = 16  # Of each matrix of a product, and of its rows.
_PRODUCT_PER_CORE = 1 << 24  # Multiply-adds. With fewer, the call takes the host longer than the GPU.
_SHORTEST_SIDE = 128
_LONGEST_STACK = 65535  # cuBLASLt does not always support more.
_ELIMINATIONS = ("trsm", "potrf", "getrf")
# Generated eliminations take a whole stack at once, in launches for each row. A library takes one matrix a call.
_ROWS_PER_CALL = 16


def _overflows(routine: Routine) -> bool:
    """Whether cuSOLVER would have to count beyond 32 bits. It may then give a wrong answer with no error."""
    if routine.name in ("gemm", "trsm"):
        return False
    left_vectors = routine.m**2 if (routine.name, routine.flags) == ("gesdd", "A") else 0
    return max(largest_count(routine), left_vectors) > MOST_ELEMENTS


def is_for_library(routine: Routine, target: Target) -> bool:
    assert target.simt
    if routine.name not in target.simt.routines or _overflows(routine):
        return False
    rows = routine.n if routine.name == "trsm" else min(routine.m, routine.n)
    return routine.name not in _ELIMINATIONS or stack_size(routine) * _ROWS_PER_CALL <= rows


def library_product(node: UOp, a: UOp, b: UOp, arg: GridProduct, target: Target) -> UOp | None:
    """The call for a CONTRACT, if it is large, and its operands and result are plain stacks of matrices."""
    assert target.simt
    loops = arg.rows, arg.columns, arg.depth
    if "gemm" not in target.simt.routines or not a.dtype.is_float or a.dtype.itemsize < 2:
        return None
    if a.dtype.is_narrow_float and not target.simt.unit_for(a.dtype):
        return None
    if len(arg.batch) > 1 or any(len(each) != 1 for each in loops) or node.dtype.itemsize < 4:
        return None
    (rows,), (columns,), (depth,) = loops
    m, n, k = sides = columns.extent, rows.extent, depth.extent  # By columns, the product is b @ a.
    count = node.size // (m * n)
    if count * m * n * k < target.simt.cores * _PRODUCT_PER_CORE or min(sides) < _SHORTEST_SIDE:
        return None
    if count > _LONGEST_STACK:
        return None
    flags = [{(1, m): "N", (k, 1): "T"}.get((columns.rhs, depth.rhs))]
    flags += [{(1, k): "N", (n, 1): "T"}.get((depth.lhs, rows.lhs))]
    pitches = (m if flags[0] == "N" else k), (k if flags[1] == "N" else n), m
    is_dense = (a.size, b.size, columns.out, rows.out) == (count * n * k, count * m * k, 1, m)
    is_stack = all(each[1:] == (n * k, m * k, m * n) for each in arg.batch)
    if (
        None in flags
        or not is_dense
        or not is_stack
        or any(x * a.dtype.itemsize % ALIGNMENT for x in pitches)
    ):
        return None
    letters = f"{flags[0]}{flags[1]}{'C' if arg.coarse else ' '}"
    return multi_result(Routine("gemm", letters, a.dtype, m, n, k, (node.type,)), [b, a])[0]


def with_narrow_results(body: Body) -> Body:
    """A library's product of 16-bit operands also rounds its result, if that is the only use of it."""
    if Op.CALL not in body.ops:
        return body
    uses = Counter([*body.results, *(source for node in body.nodes for source in node.src)])
    new: dict[UOp, UOp] = {}

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op is not Op.CAST or node.dtype not in (dtypes.float16, dtypes.bfloat16):
            return node.with_src(src)
        x = node.src[0]
        while x.op is Op.RESHAPE and uses[x] == 1:
            x = x.src[0]
        call = new[x.src[0]] if x.op is Op.GET and uses[x] == 1 else x
        if not isinstance(call.arg, Routine) or call.arg.name != "gemm" or call.arg.dtype is not node.dtype:
            return node.with_src(src)
        (narrow,) = multi_result(call.arg._replace(results=(Type(x.shape, node.dtype),)), call.src)
        return build.reshape(narrow, node.shape)

    return Body(body.params, rebuild(body.results, make, new))
