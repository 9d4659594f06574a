"""Reads shapes such as "batch, 2*n + 1, _, ...", and finds the named sizes from the shapes of real arrays."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.ir.sizes import (
    Scope,
    Size,
    Symbol,
    evaluated,
    exact_quotient,
    is_dynamic,
    maximum,
    minimum,
    symbols_in,
)

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = {"floordiv": operator.floordiv, "mod": operator.mod, "min": minimum, "max": maximum}


def syntax_of(text: str) -> ast.expr:
    """Python's parser reads the text, which is never run."""
    try:
        return ast.parse(f"({text.replace('^', '**')})", mode="eval").body
    except SyntaxError:
        raise ValueError(f"cannot read {text!r} as sizes. An example is 'batch, 2*n + 1, _, ...'.") from None


def size_of(node: ast.expr, scope: Scope) -> Size:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name) if name != "_":
            return scope.size(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -size_of(operand, scope)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](size_of(left, scope), size_of(right, scope))
        case ast.Call(func=ast.Name(id=name), args=[a, b]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](size_of(a, scope), size_of(b, scope))
    raise ValueError(
        f"{ast.unparse(node)!r} is not a size. Use names, whole numbers, +, -, *, ^, floordiv, mod, min and max."
    )


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def parsed(text: str, scope: Scope, rank: int | None) -> list[Size | None]:
    """A size for each axis, or None where the text has `_` or `...`. If there is a `rank`, the text must fit it."""
    tree = syntax_of(text)
    items = tree.elts if isinstance(tree, ast.Tuple) else [tree]
    is_open = bool(items) and _is_ellipsis(items[-1])
    sizes = [
        None if isinstance(item, ast.Name) and item.id == "_" else size_of(item, scope)
        for item in items[: len(items) - is_open]
    ]
    if rank is None:
        return sizes + [None] * is_open
    if len(sizes) > rank or (len(sizes) < rank and not is_open):
        raise ValueError(f"the shape {text!r} has {len(sizes)} axes, but the array has {rank}.")
    return sizes + [None] * (rank - len(sizes))


class Equation(NamedTuple):
    size: Size  # As the text has it.
    leaf: int
    axis: int


def solved(
    equations: Sequence[Equation], shapes: Sequence[Sequence[int]], name_of: Callable[[int], str]
) -> dict[str, int]:
    """The value of each name. Some axis must give it as `a * name + b`, in names that are known by then."""

    def where(equation: Equation) -> str:
        _, leaf, axis = equation
        return f"axis {axis} of {name_of(leaf)} has size {shapes[leaf][axis]}"

    values: dict[Symbol, int] = {}
    sources: dict[Symbol, Equation] = {}
    pending = list(equations)
    while pending:
        later = []
        for equation in pending:
            size, actual = evaluated(equation.size, values), shapes[equation.leaf][equation.axis]
            if not is_dynamic(size):
                if size != actual:
                    reasons = "".join(f", as {where(sources[x])}" for x in symbols_in(equation.size))
                    raise ValueError(f"{where(equation)}, but should have {equation.size} = {size}{reasons}.")
                continue
            symbol, *others = symbols_in(size)
            offset = evaluated(size, {symbol: 0})
            scale = None if others else exact_quotient(size - offset, symbol.dim)
            if type(scale) is not int:
                later.append(equation)
            elif (actual - offset) % scale or (actual - offset) // scale < 0:
                raise ValueError(f"{where(equation)}, which is {equation.size} for no size {symbol}.")
            else:
                values[symbol], sources[symbol] = (actual - offset) // scale, equation
        if len(later) == len(pending):
            raise ValueError(f"cannot solve {later[0].size} for its names. Give each an axis of its own.")
        pending = later
    return {symbol.name: value for symbol, value in values.items()}
