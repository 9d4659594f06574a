"""The routines that multiply (TILE) and transpose (STAGE) in registers.

Strides and lengths are arguments, so that products of many shapes share one routine.
"""

from __future__ import annotations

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


def multiply(functions: Functions, dtype: DType, height: int, columns: int, vector_bytes: int) -> Function:
    """Multiplies any number of rows by a strip of `columns`, keeping the sums of `height` rows at a time in registers.

    Where the rows run out, the last tile repeats the last row: it computes and stores the same values again.
    """
    element, align = element_type(dtype), f"align {dtype.itemsize}"
    lanes = min(vector_bytes // dtype.itemsize, 1 << (max(columns, 2) - 1).bit_length())
    type, starts = vector(element, lanes), range(0, columns, lanes)
    last = constants([int(starts[-1] + lane < columns) for lane in range(lanes)], "i1")

    def write(out: Writer) -> Function:
        arguments = [Value(out.name(), each) for each in ["ptr"] * 3 + ["i64"] * 6 + ["i1"]]
        result, lhs, rhs, rows, depth, result_row, lhs_row, lhs_depth, rhs_depth, adds = arguments

        def load(row: Value, start: int) -> Value:
            pointer = out.offset(row, element, integer(start))
            if start + lanes <= columns:
                return out.here(f"load {type}, {pointer}, {align}", element, lanes)
            operands = f"ptr {align} {pointer.text}, {last}, {type} zeroinitializer"
            return out.here(f"call {type} @llvm.masked.load({operands})", element, lanes)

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
            lefts = [out.offset(lhs, element, out.binary("mul", row, lhs_row)) for row in numbers]
            sums = {
                (k, start): Value("zeroinitializer", element, lanes)
                for k in range(height)
                for start in starts
            }
            with out.loop(integer(0), depth, 1, carried=sums) as step:
                right = out.offset(rhs, element, out.binary("mul", step, rhs_depth))
                factors = {start: load(right, start) for start in starts}
                for k, left in enumerate(lefts):
                    pointer = out.offset(left, element, out.binary("mul", step, lhs_depth))
                    factor = out.here(f"load {element}, {pointer}, {align}", element)
                    for start in starts:
                        sums[k, start] = out.call("@llvm.fmuladd", factor, factors[start], sums[k, start])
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

    return functions.get(("multiply", dtype, height, columns), write)


def _picks(side: int, bit: int, is_upper: bool) -> list[int]:
    """One round of a transpose mixes rows whose numbers differ in `bit`. These lanes of a pair make one new row."""
    if bit < 4:  # Interleaves halves of each 128 bits, which is one instruction on every machine.
        return [(lane & ~3) + 2 * is_upper + lane % 4 // 2 + side * (lane % 2) for lane in range(side)]
    return [(lane & ~bit) + bit * is_upper + (side if lane & bit else 0) for lane in range(side)]


def transpose(functions: Functions, side: int) -> Function:
    """Transposes a square of 32-bit values in registers: first each 4 x 4 block, and then the blocks."""

    def write(out: Writer) -> Function:
        arguments = [Value(out.name(), each) for each in ("ptr", "ptr", "i64", "i64")]
        result, source, result_row, source_row = arguments

        def row(pointer: Value, stride: Value, k: int) -> Value:
            return out.offset(pointer, "float", out.binary("mul", stride, integer(k)))

        rows = [
            out.here(f"load <{side} x float>, {row(source, source_row, k)}, align 4", "float", side)
            for k in range(side)
        ]
        for bit in (2, 1, *(1 << power for power in range(2, side.bit_length() - 1))):
            rows = [
                out.shuffle(rows[k & ~bit], _picks(side, bit, bool(k & bit)), rows[k | bit])
                for k in range(side)
            ]
        for k, value in enumerate(rows):
            out.line(f"store {value}, {row(result, result_row, k)}, align 4")
        return out.finish("transpose", listed(arguments))

    return functions.get(("transpose", side), write)
