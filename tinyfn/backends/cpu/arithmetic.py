"""Elementwise operations as LLVM instructions. Each follows the evaluator at its edges, and none traps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tinyfn.backends.cpu.writer import (
    Function,
    Value,
    Writer,
    constant,
    element_type,
    float_of,
    integer,
    listed,
)
from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.math.elementary import FORMULAS, TRIGONOMETRIC_LIMIT, Formula
from tinyfn.ir.math.narrow import narrowing, widen
from tinyfn.ir.ops import Op

_FLOAT = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_FLOAT |= {Op.LT: "fcmp olt", Op.LE: "fcmp ole", Op.EQ: "fcmp oeq", Op.NE: "fcmp une"}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    # Without SSE4.1 this calls the C library, and only glibc has `roundeven`. Both round a half to even.
    Op.ROUND: "nearbyint",
    Op.SQRT: "sqrt",
    Op.FMA: "fmuladd",
}
_INTEGER = {
    Op.ADD: "add",
    Op.SUB: "sub",
    Op.MUL: "mul",
    Op.AND: "and",
    Op.OR: "or",
    Op.XOR: "xor",
    Op.EQ: "icmp eq",
    Op.NE: "icmp ne",
}
_BOOLEAN = {Op.ADD: "or", Op.MAX: "or", Op.MIN: "and"}
_C_LIBRARY = {Op.SIN: "sin", Op.COS: "cos", Op.TAN: "tan", Op.POW: "pow", Op.ATAN2: "atan2", Op.REM: "fmod"}


@functools.cache
def _formula(formula: Formula, dtype: DType, count: int) -> Body:
    return Body.of(lambda *xs: [formula(*xs)], [Type((), dtype)] * count)


def _opaque(out: Writer, x: Value) -> Value:
    """The same 32-bit integers, behind a fence that costs no instruction.

    For each step of a long chain of shifts and additions, LLVM looks far back for bits that it can know. In a
    random number generator there are none, and the search doubles the time to compile it.
    """
    return out.convert(
        "bitcast", out.call("@llvm.arithmetic.fence", out.convert("bitcast", x, "float")), "i32"
    )


def _expand(out: Writer, formula: Formula, dtype: DType, operands: Sequence[Value]) -> Value:
    body = _formula(formula, dtype, len(operands))
    values = dict(zip(body.params, operands))
    for node in body.nodes:
        if node.op is Op.CONST:
            values[node] = constant(node.arg.value, node.dtype)
        elif node.op is not Op.PARAM:
            values[node] = compute(
                out, node.op, node.src[-1].dtype, node.dtype, [values[x] for x in node.src]
            )
            if (
                node.op is Op.XOR
                and formula is FORMULAS[Op.THREEFRY, dtypes.uint64]
                and values[node].lanes > 1
            ):
                values[node] = _opaque(out, values[node])
    return values[body.results[0]]


def _lane_by_lane(out: Writer, function: str, operands: Sequence[Value]) -> Value:
    element, lanes = operands[0].element, operands[0].lanes
    parameters = ", ".join([element] * len(operands))
    name = out.external(f"{element} @{function}{'f' * (element == 'float')}({parameters})")
    if lanes == 1:
        return out.here(f"call {element} {name}({listed(operands)})", element)
    # A call may overwrite every vector register, so the lanes wait on the stack. The first row takes the results.
    rows = [out.allocate(8 * lanes) for _ in operands]
    for x, row in zip(operands, rows):
        out.line(f"store {x}, {row}")
    with out.loop(integer(0), integer(lanes), lanes) as lane:
        places = [out.offset(row, element, lane) for row in rows]
        one = _lane_by_lane(out, function, [out.here(f"load {element}, {x}", element) for x in places])
        out.line(f"store {one}, {places[0]}")
    return out.here(f"load {operands[0].type}, {rows[0]}", element, lanes)


def _routine(out: Writer, op: Op, dtype: DType, operands: Sequence[Value]) -> Value:
    """A long formula, or the C library, behind a call."""
    lanes = max(x.lanes for x in operands)

    def write(inner: Writer) -> Function:
        arguments = [Value(inner.name(), element_type(dtype), lanes) for _ in operands]
        formula = FORMULAS.get((op, dtype))
        if formula:
            result = _expand(inner, formula, dtype, arguments)
        else:
            result = _lane_by_lane(inner, _C_LIBRARY[op], arguments)
        if formula and op in (Op.SIN, Op.COS, Op.TAN):
            huge = inner.binary(
                "fcmp ogt", inner.call("@llvm.fabs", *arguments), constant(TRIGONOMETRIC_LIMIT, dtype)
            )
            bits = inner.here(f"bitcast {huge} to i{lanes}", f"i{lanes}")
            inner.line(f"br {inner.here(f'icmp eq {bits}, 0', 'i1')}, label %usual, label %rare")
            inner.start("%usual")
            inner.line(f"ret {result}")
            inner.start("%rare")
            result = inner.select(huge, _lane_by_lane(inner, _C_LIBRARY[op], arguments), result)
        return inner.finish(op.name.lower(), listed(arguments), result)

    return out.call(out.callee(out.functions.get((op, dtype, lanes), write)), *operands)


def _extreme(out: Writer, side: str, a: Value, b: Value) -> Value:
    """The greater ("g") or lesser ("l") of two floats: NaN if either is, and `b` if they are equal."""
    first, second = (float_of(x) for x in (a, b))
    if not math.isnan(second):  # Equal numbers other than zeros have the same bits, so either will do.
        return out.select(out.binary(f"fcmp o{side}{'t' if second else 'e'}", b, a), b, a)
    chosen = out.select(out.binary(f"fcmp o{side}t", a, b), a, b)
    return out.select(out.binary("fcmp uno", a, a), a, chosen) if math.isnan(first) else chosen


def _float(out: Writer, op: Op, dtype: DType, operands: Sequence[Value]) -> Value:
    a, b = operands[0], operands[-1]
    if op in _FLOAT:
        return out.binary(_FLOAT[op], a, b)
    if op in _FLOAT_INTRINSICS:
        return out.call(f"@llvm.{_FLOAT_INTRINSICS[op]}", *operands)
    if op is Op.NEG:
        return out.pure(f"fneg {a}", a.element, a.lanes, a.level)
    if op is Op.MAX or op is Op.MIN:
        return _extreme(out, "g" if op is Op.MAX else "l", a, b)
    if op in _C_LIBRARY:
        return _routine(out, op, dtype, operands)
    return _expand(out, FORMULAS[op, dtype], dtype, operands)


def _divide(out: Writer, op: Op, dtype: DType, a: Value, b: Value) -> Value:
    zero, one, minus_one = (integer(n, a.element) for n in (0, 1, -1))
    opcode = "us"[dtype.is_signed] + op.name.lower()
    if b.is_constant and b.text not in ("0", "-1"):
        return out.binary(opcode, a, b)
    by_zero = unsafe = out.binary("icmp eq", b, zero)
    if dtype.is_signed:  # The lowest value over -1 wraps to itself, as it does over 1.
        overflows = out.binary(
            "and",
            out.binary("icmp eq", a, constant(dtype.lowest, dtype)),
            out.binary("icmp eq", b, minus_one),
        )
        unsafe = out.binary("or", by_zero, overflows)
    return out.select(
        by_zero, minus_one if op is Op.DIV else a, out.binary(opcode, a, out.select(unsafe, one, b))
    )


def _shift(out: Writer, op: Op, dtype: DType, a: Value, count: Value) -> Value:
    opcode = "shl" if op is Op.SHL else "ashr" if dtype.is_signed else "lshr"
    if count.is_constant and 0 <= int(count.text) < dtype.bits:
        return out.binary(opcode, a, count)
    most = integer(dtype.bits - 1, a.element)
    if opcode == "ashr":
        return out.binary(opcode, a, out.call("@llvm.umin", count, most))
    return out.select(
        out.binary("icmp ugt", count, most), integer(0, a.element), out.binary(opcode, a, count)
    )


def _integer(out: Writer, op: Op, dtype: DType, operands: Sequence[Value]) -> Value:
    a, b, sign = operands[0], operands[-1], "us"[dtype.is_signed]
    if opcode := (dtype.is_bool and _BOOLEAN.get(op)) or _INTEGER.get(op):
        return out.binary(opcode, a, b)
    match op:
        case Op.LT | Op.LE:
            return out.binary(f"icmp {sign}{op.name.lower()}", a, b)
        case Op.MAX | Op.MIN:
            return out.call(f"@llvm.{sign}{op.name.lower()}", a, b)
        case Op.NEG:
            return out.binary("sub", integer(0, a.element), a)
        case Op.NOT:
            return out.binary("xor", a, integer(-1, a.element))
        case Op.ABS:
            return out.call("@llvm.abs", a, flags=", i1 false") if dtype.is_signed else a
        case Op.POPCOUNT:
            return out.call("@llvm.ctpop", a)
        case Op.CLZ:
            return out.call("@llvm.ctlz", a, flags=", i1 false")
        case Op.DIV | Op.REM:
            return _divide(out, op, dtype, a, b)
        case Op.SHL | Op.SHR:
            return _shift(out, op, dtype, a, b)
        case Op.THREEFRY:
            return _routine(out, op, dtypes.uint64, operands)
    raise AssertionError(f"{op} is not defined on {dtype}")


def resize(out: Writer, x: Value, element: str, signed: bool) -> Value:
    return out.convert(
        "trunc" if int(x.element[1:]) > int(element[1:]) else "sext" if signed else "zext", x, element
    )


def _cast(out: Writer, x: Value, source: DType, dtype: DType) -> Value:
    element = element_type(dtype)
    if source.is_narrow_float or dtype.is_narrow_float:
        return _expand(out, widen if source.is_narrow_float else narrowing(dtype), source, [x])
    if dtype.is_bool:
        return compute(out, Op.NE, source, dtype, [x, constant(0, source)])
    if not source.is_float:
        if dtype.is_float:
            return out.convert("us"[source.is_signed] + "itofp", x, element)
        return resize(out, x, element, source.is_signed)
    if dtype.is_float:
        return out.convert("fpext" if dtype.bits > source.bits else "fptrunc", x, element)
    whole = out.convert(f"fpto{'us'[dtype.is_signed]}i", x, element)
    for test, limit, value in (
        ("olt", dtype.lowest, dtype.lowest),
        ("oge", dtype.highest + 1, dtype.highest),
        ("uno", 0, 0),
    ):
        whole = out.select(
            out.binary(f"fcmp {test}", x, constant(float(limit.real), source)), constant(value, dtype), whole
        )
    return whole


def compute(out: Writer, op: Op, source: DType, dtype: DType, operands: Sequence[Value]) -> Value:
    """`source` is the dtype of the last operand, and `dtype` that of the result."""
    if op is Op.WHERE:
        return out.select(*operands)
    if op is Op.CAST:
        return _cast(out, operands[0], source, dtype)
    if op is Op.BITCAST:
        if source.is_bool or dtype.is_bool:
            return _cast(
                out, operands[0], *(each if each.is_bool else dtypes.uint8 for each in (source, dtype))
            )
        return out.convert("bitcast", operands[0], element_type(dtype))
    return (_float if source.is_float else _integer)(out, op, source, operands)
