"""Elementwise operations as C expressions. Integers compute as unsigned ones, so that they wrap."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.math.elementary import FORMULAS, Formula
from tinyfn.ir.math.narrow import narrowing, widen
from tinyfn.ir.ops import Op

TYPES = """typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef int i32;
typedef struct Slot { GLOBAL char* address; } Slot;
"""
_COMPARISONS = {Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="}
_OPERATORS = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.AND: "&", Op.OR: "|", Op.XOR: "^"}
_BOOLEAN = {Op.ADD: "||", Op.OR: "||", Op.MAX: "||", Op.MUL: "&&", Op.AND: "&&", Op.MIN: "&&", Op.XOR: "!="}
# Functions of the vendors' maths libraries. The rest, which some dialect lacks, come from our own FORMULAS.
_LIBRARY = {
    op: op.name.lower()
    for op in (Op.FLOOR, Op.CEIL, Op.SQRT, Op.FMA, Op.EXP, Op.LOG, Op.SIN, Op.COS, Op.TAN, Op.POW, Op.ATAN2)
}
_LIBRARY |= {Op.ABS: "fabs", Op.ROUND: "rint", Op.REM: "fmod"}


def c_type(dtype: DType) -> str:
    """The C type of an element in memory. Floats narrower than 32 bits are held as their bits."""
    if dtype.is_float and not dtype.is_narrow_float:
        return "float" if dtype.bits == 32 else "double"
    return f"{'i' if dtype.is_signed else 'u'}{dtype.bits}"


def value_type(dtype: DType) -> str:
    return "bool" if dtype.is_bool else c_type(dtype)


def literal(value: Scalar, dtype: DType) -> str:
    if dtype.is_bool:
        return "true" if value else "false"
    if dtype.is_float and not dtype.is_narrow_float and math.isfinite(value.real):
        return f"({float(value.real)!r}{'f' if dtype.bits == 32 else ''})"
    if dtype.is_signed and abs(value) < 1 << 31:
        return f"({c_type(dtype)})({value})"
    bits = f"(u{dtype.bits}){np.array(value, dtype.storage).view(f'u{dtype.itemsize}').item():#x}u"
    return f"REINTERPRET({c_type(dtype)}, {bits})" if c_type(dtype)[0] != "u" else bits


class Expressions:
    """Renders elementwise operations, and collects the definitions of the helper functions that they call."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}

    def _formula(self, name: str, formula: Formula, dtype: DType, operands: Sequence[str]) -> str:
        if name not in self.functions:
            body = Body.of(lambda *xs: [formula(*xs)], [Type((), dtype)] * len(operands))
            names = {x: f"p{number}" for number, x in enumerate(body.params)}
            lines: list[str] = []
            for node in body.nodes:
                if node.op is Op.CONST:
                    names[node] = literal(node.arg.value, node.dtype)
                elif node.op is not Op.PARAM:
                    text = self.compute(node.op, node.src[-1].dtype, node.dtype, [names[x] for x in node.src])
                    names[node] = f"v{len(lines)}"
                    lines.append(f"  {value_type(node.dtype)} {names[node]} = {text};\n")
            (result,) = body.results
            parameters = ", ".join(f"{c_type(dtype)} {names[x]}" for x in body.params)
            lines.append(f"  return {names[result]};\n")
            head = f"FUNCTION {c_type(result.dtype)} {name}({parameters})"
            self.functions[name] = f"{head} {{\n{''.join(lines)}}}\n"
        return f"{name}({', '.join(operands)})"

    def _cast(self, x: str, source: DType, dtype: DType) -> str:
        if source.is_narrow_float:
            return self._formula(f"from_{source}", widen, source, [x])
        if dtype.is_narrow_float:
            return self._formula(f"to_{dtype}", narrowing(dtype), source, [x])
        converted = f"{x} != 0" if dtype.is_bool else f"({c_type(dtype)}){x}"
        if not source.is_float or not dtype.is_integer:
            return converted
        low, high = (literal(float(limit.real), source) for limit in (dtype.lowest, dtype.highest + 1))
        lowest, highest = literal(dtype.lowest, dtype), literal(dtype.highest, dtype)
        return f"{x} != {x} ? 0 : {x} < {low} ? {lowest} : {x} >= {high} ? {highest} : {converted}"

    def _float(self, op: Op, dtype: DType, operands: Sequence[str]) -> str:
        a, b = operands[0], operands[-1]
        if op in _OPERATORS:
            return f"{a} {_OPERATORS[op]} {b}"
        if op in _LIBRARY:
            return f"MATH{dtype.bits}({_LIBRARY[op]})({', '.join(operands)})"
        if op is Op.MAX or op is Op.MIN:
            return f"{a} {'>' if op is Op.MAX else '<'} {b} || {a} != {a} ? {a} : {b}"
        if op is Op.NEG:
            return f"-{a}"
        return self._formula(f"{op.name.lower()}_{dtype}", FORMULAS[op, dtype], dtype, operands)

    def _integer(self, op: Op, dtype: DType, operands: Sequence[str]) -> str:
        a, b, bits = operands[0], operands[-1], dtype.bits
        wide, unsigned = f"(u{max(bits, 32)})", f"(u{bits})"
        match op:
            case Op.DIV | Op.REM:
                result = f"{a} {'/' if op is Op.DIV else '%'} {b}"
                if dtype.is_signed:  # In C, the lowest integer divided by -1 is undefined.
                    by_minus_one = f"0 - {wide}{a}" if op is Op.DIV else "0"
                    result = f"{b} == -1 ? ({c_type(dtype)})({by_minus_one}) : {result}"
                return f"{b} == 0 ? {literal(dtype.round(-1), dtype) if op is Op.DIV else a} : {result}"
            case Op.MAX | Op.MIN:
                return f"{a} {'>' if op is Op.MAX else '<'} {b} ? {a} : {b}"
            case Op.NEG:
                return f"0 - {wide}{a}"
            case Op.NOT:
                return f"~{a}"
            case Op.ABS:
                return f"{a} < 0 ? 0 - {wide}{a} : {wide}{a}" if dtype.is_signed else a
            case Op.POPCOUNT:
                return f"count_ones({unsigned}{a})"
            case Op.CLZ:
                return f"leading_zeros({unsigned}{a}) - {64 - bits}"
            case Op.SHR if dtype.is_signed:
                return f"{a} >> ({unsigned}{b} < {bits} ? {b} : {bits - 1})"
            case Op.SHL | Op.SHR:
                return f"{unsigned}{b} < {bits} ? {wide}{a} {'<<' if op is Op.SHL else '>>'} ({b} & {bits - 1}) : 0"
            case Op.THREEFRY:
                return self._formula("threefry", FORMULAS[op, dtypes.uint64], dtypes.uint64, operands)
        return f"{wide}{a} {_OPERATORS[op]} {wide}{b}"

    def compute(self, op: Op, source: DType, dtype: DType, operands: Sequence[str]) -> str:
        """Operands are names or literals. `source` is the dtype of the last, and `dtype` that of the result."""
        a, b = operands[0], operands[-1]
        if op is Op.WHERE:
            return f"{a} ? {operands[1]} : {b}"
        if op in _COMPARISONS:
            return f"{a} {_COMPARISONS[op]} {b}"
        if op is Op.CAST or (op is Op.BITCAST and (source.is_bool or dtype.is_bool)):
            return self._cast(a, source, dtype)
        if op is Op.BITCAST:
            return f"REINTERPRET({c_type(dtype)}, {a})"
        if source.is_bool:
            return f"!{a}" if op is Op.NOT else f"{a} {_BOOLEAN[op]} {b}"
        if source.is_float:
            return self._float(op, source, operands)
        return f"({c_type(dtype)})({self._integer(op, source, operands)})"
