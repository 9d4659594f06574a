"""The routines that multiply (TILE) and transpose (STAGE) in registers.

Strides and lengths are arguments, so that products of many shapes share one routine.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from tinyfn.backends.cpu.arithmetic import compute
from tinyfn.backends.cpu.writer import (
    Function,
    Functions,
    Value,
    Writer,
    constants,
    element_type,
    integer,
    listed,
    vector,
)
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op


class Form(NamedTuple):
    """What a multiplying routine is specialised on."""

    dtype: DType
    rhs_dtype: DType  # If it is narrower, each vector is widened as it is loaded.
    height: int
    columns: int
    taps: int  # How many loops there are around the depth.
    unrolled: int  # These are as in `Tile`.
    rhs_term: int
    has_runs: bool


# One step of a sum, from a factor, a vector of factors and the vector of sums.
Step = Callable[[Writer, Value, Value, Value], Value]


def multiply_add(out: Writer, a: Value, b: Value, total: Value) -> Value:
    return out.call("@llvm.fmuladd", a, b, total)


def pairs_at_once(out: Writer, a: Value, b: Value, total: Value) -> Value:
    """AVX-512's VDPBF16PS. It takes the upper value of each pair first."""
    lanes = total.lanes
    halves = [
        out.here(f"bitcast {x} to {vector('bfloat', 2 * lanes)}", "bfloat", 2 * lanes)
        for x in (b, out.splat(a, lanes))
    ]
    intrinsic = f"@llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
    return out.here(f"call {total.type} {intrinsic}({listed([total, *halves])})", "float", lanes)


def pairs_widened(out: Writer, a: Value, b: Value, total: Value) -> Value:
    bits = [out.convert("bitcast", x, "i32") for x in (out.splat(a, total.lanes), b)]
    for opcode, operand in (("and", -1 << 16), ("shl", 16)):
        a, b = (out.convert("bitcast", out.binary(opcode, x, integer(operand, "i32")), "float") for x in bits)
        total = multiply_add(out, a, b, total)
    return total


def multiply(functions: Functions, form: Form, add_product: Step, vector_bytes: int) -> Function:
    """Multiplies any number of rows by a strip of columns, keeping the sums of `height` rows at a time in registers.

    Where the rows run out, the last tile repeats the last row: it computes and stores the same values again.
    """
    dtype, rhs_dtype, height, columns, *_ = form
    element, rhs_element, align = element_type(dtype), element_type(rhs_dtype), f"align {dtype.itemsize}"
    lanes = min(vector_bytes, max(dtype.itemsize << (columns - 1).bit_length(), 16)) // dtype.itemsize
    type, starts = vector(element, lanes), range(0, columns, lanes)
    last = constants([int(starts[-1] + lane < columns) for lane in range(lanes)], "i1")

    def write(out: Writer) -> Function:
        types = ["ptr"] * 3 + ["i1"] + ["i64"] * (6 + 3 * form.taps + 3 * form.has_runs)
        arguments = [Value(out.name(), each) for each in types]
        result, lhs, rhs, adds, rows, depth, result_row, lhs_row, lhs_depth, rhs_depth = arguments[:10]
        # For each loop of the sum: its number of steps, and its strides in the two operands.
        summed = [*(arguments[10 + 3 * k :][:3] for k in range(form.taps)), [depth, lhs_depth, rhs_depth]]

        def start_of(row: Value) -> Value:
            offset = out.binary("mul", row, lhs_row)
            if form.has_runs:
                place, length, gap = arguments[-3:]
                runs = out.binary(
                    "udiv", *(out.convert("trunc", x, "i32") for x in (out.binary("add", row, place), length))
                )
                offset = out.binary("add", offset, out.binary("mul", out.convert("zext", runs, "i64"), gap))
            return out.offset(lhs, element, offset)

        def load(row: Value, start: int) -> Value:
            pointer = out.offset(row, element, integer(start))
            if start + lanes <= columns:
                return out.here(f"load {type}, {pointer}, {align}", element, lanes)
            operands = f"ptr {align} {pointer.text}, {last}, {type} zeroinitializer"
            return out.here(f"call {type} @llvm.masked.load({operands})", element, lanes)

        def load_narrow(row: Value, start: int) -> Value:
            pointer, live = out.offset(row, rhs_element, integer(start)), min(columns - start, lanes)
            x = out.here(f"load {vector(rhs_element, live)}, {pointer}, align 1", rhs_element, live)
            x = out.shuffle(x, [min(lane, live) for lane in range(lanes)]) if 1 < live < lanes else x
            return compute(out, Op.CAST, rhs_dtype, dtype, [out.splat(x, lanes)])

        def store(row: Value, start: int, value: Value) -> None:
            pointer = out.offset(row, element, integer(start))
            if start + lanes <= columns:
                return out.line(f"store {value}, {pointer}, {align}")
            return out.line(f"call void @llvm.masked.store({value}, ptr {align} {pointer.text}, {last})")

        with out.loop(integer(0), rows, 1, height) as first:
            final = out.binary("sub", rows, integer(1))
            numbers = [first] + [
                out.call("@llvm.umin", out.binary("add", first, integer(k)), final) for k in range(1, height)
            ]
            lefts = list(map(start_of, numbers))
            sums = {
                (k, start): Value("zeroinitializer", element, lanes)
                for k in range(height)
                for start in starts
            }
            with ExitStack() as loops:
                right = rhs
                for count, lhs_stride, rhs_stride in summed:
                    step = loops.enter_context(out.loop(integer(0), count, 1, carried=sums))
                    right = out.offset(right, rhs_element, out.binary("mul", step, rhs_stride))
                    lefts = [out.offset(x, element, out.binary("mul", step, lhs_stride)) for x in lefts]
                for ahead in range(form.unrolled):
                    row = out.offset(right, rhs_element, integer(ahead * form.rhs_term))
                    factors = {at: (load if rhs_dtype is dtype else load_narrow)(row, at) for at in starts}
                    for k, left in enumerate(lefts):
                        factor = out.here(
                            f"load {element}, {out.offset(left, element, integer(ahead))}, {align}", element
                        )
                        for start in starts:
                            sums[k, start] = add_product(out, factor, factors[start], sums[k, start])
            targets = [out.offset(result, element, out.binary("mul", row, result_row)) for row in numbers]
            before = out.block
            with out.when(adds):
                added = {key: out.binary("fadd", load(targets[key[0]], key[1]), x) for key, x in sums.items()}
                inside = out.block
            totals = {
                key: out.here(
                    f"phi {type} [{x.text}, {before}], [{added[key].text}, {inside}]", element, lanes
                )
                for key, x in sums.items()
            }
            for (k, start), total in totals.items():
                store(targets[k], start, total)
        function = out.finish("multiply", listed(arguments))
        # Callers count each step in depth of each tile as a call. It takes these multiply-adds and loads.
        function.own_work = function.least_work = height * len(starts) + height + len(starts)
        return function

    return functions.get((form, add_product), write)


def _picks(side: int, bit: int, is_upper: bool, nbytes: int) -> list[int]:
    """One round of a transpose mixes rows whose numbers differ in `bit`. These lanes of a pair make one new row."""
    # Interleaves halves of each 128 bits, which is one instruction on every machine.
    if bit < 4 and nbytes == 4:
        return [(lane & ~3) + 2 * is_upper + lane % 4 // 2 + side * (lane % 2) for lane in range(side)]
    return [(lane & ~bit) + bit * is_upper + (side if lane & bit else 0) for lane in range(side)]


def transpose(functions: Functions, side: int, nbytes: int) -> Function:
    """Transposes a square of 32- or 64-bit values in registers: first each 4 x 4 block, and then the blocks."""
    element = "float" if nbytes == 4 else "double"

    def write(out: Writer) -> Function:
        arguments = [Value(out.name(), each) for each in ("ptr", "ptr", "i64", "i64")]
        result, source, result_row, source_row = arguments

        def row(pointer: Value, stride: Value, k: int) -> Value:
            return out.offset(pointer, element, out.binary("mul", stride, integer(k)))

        rows = [
            out.here(f"load <{side} x {element}>, {row(source, source_row, k)}, align 4", element, side)
            for k in range(side)
        ]
        for bit in (2, 1, *(1 << power for power in range(2, side.bit_length() - 1))):
            rows = [
                out.shuffle(rows[k & ~bit], _picks(side, bit, bool(k & bit), nbytes), rows[k | bit])
                for k in range(side)
            ]
        for k, value in enumerate(rows):
            out.line(f"store {value}, {row(result, result_row, k)}, align 4")
        return out.finish("transpose", listed(arguments))

    return functions.get(("transpose", side, nbytes), write)
