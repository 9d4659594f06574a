"""Writes LLVM IR as text, already in SSA form.

LLVM runs no pass that would tidy it, so the writer does two jobs itself. An instruction that an enclosing scope has
computed is not repeated, and one that does not depend on a loop is hoisted out of it. It also counts how often each
instruction runs, which tells modules.py what is worth optimising.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinyfn.ir.dtypes import DType, Scalar


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Value:
    """A register or a constant. `str` gives it as an operand, which is its type and then its text."""

    __slots__ = ("element", "lanes", "level", "operand", "text")

    def __init__(self, text: str, element: str, lanes: int = 1, level: int = 0) -> None:
        self.text = text
        self.element = element  # Its LLVM type, or that of each lane.
        self.lanes = lanes
        self.level = level  # How deep the scope is that computes it.
        self.operand = f"{element} {text}" if lanes == 1 else f"<{lanes} x {element}> {text}"

    @property
    def type(self) -> str:
        return vector(self.element, self.lanes)

    @property
    def is_constant(self) -> bool:
        return self.text[0] != "%"

    def at_level(self, level: int) -> Value:
        return Value(self.text, self.element, self.lanes, level)

    def __str__(self) -> str:
        return self.operand


def listed(values: Iterable[Value]) -> str:
    """As the arguments of a call, or the parameters of a function."""
    return ", ".join([x.operand for x in values])


def element_type(dtype: DType) -> str:
    """Floats narrower than 32 bits are held as their bits."""
    if dtype.is_float and not dtype.is_narrow_float:
        return "float" if dtype.bits == 32 else "double"
    return "i1" if dtype.is_bool else f"i{dtype.bits}"


def constant(value: Scalar, dtype: DType) -> Value:
    if dtype.is_narrow_float:
        value = np.array(value, dtype.storage).view(f"u{dtype.itemsize}").item()
    elif dtype.is_float:
        return Value("0x" + struct.pack(">d", value).hex(), element_type(dtype))
    return Value(str(int(value.real)), element_type(dtype))


def float_of(x: Value) -> float:
    """The number that a constant float stands for. Any other value may be NaN."""
    return struct.unpack(">d", bytes.fromhex(x.text[2:]))[0] if x.text.startswith("0x") else math.nan


@functools.lru_cache(maxsize=1024)
def integer(value: int, element: str = "i64") -> Value:
    return Value(str(value), element)


def constants(values: Iterable[int | None], element: str = "i32") -> Value:
    lanes = [f"{element} {'poison' if value is None else value}" for value in values]
    return Value(f"<{', '.join(lanes)}>", element, len(lanes))


@dataclass(eq=False)
class Function:
    """An LLVM function or a constant table of them, with an estimate of what one call costs.

    Work is counted in instructions, on the thread that runs the most of them.
    """

    name: str
    declaration: str
    definition: str = ""  # Empty if the runtime or the C library has it.
    is_inlined: bool = False
    is_too_long_to_optimise: bool = False
    own_work: float = 0  # At most, with the functions that it inlines.
    least_work: float = 0  # At least, with all that it calls.
    calls: dict[Function, float] = field(default_factory=dict)  # How often it calls each, at most.


class Functions:
    """The functions of one program. Each is written once, and those with equal text are one function."""

    def __init__(self) -> None:
        self.defined: list[Function] = []  # Each comes after those that it calls.
        self._known: dict[Hashable, Function] = {}

    def get(self, key: Hashable, write: Callable[[Writer], Function]) -> Function:
        if key not in self._known:
            self._known[key] = write(Writer(self))
        return self._known[key]

    def external(self, header: str) -> Function:
        return self.get(header, lambda _: Function(header.partition("(")[0].split()[-1], f"declare {header}"))

    def define(self, stem: str, declaration: str, definition: str) -> Function:
        """In both texts, the first `@` stands for the name."""
        if definition not in self._known:
            name = "@tinyfn_main" if stem == "main" else f"@{stem}.{len(self.defined)}"
            declared, defined = declaration.replace("@", name, 1), definition.replace("@", name, 1)
            self._known[definition] = function = Function(name, declared, defined)
            self.defined.append(function)
        return self._known[definition]


class _Scope:
    """The body of a function, a loop or a branch."""

    def __init__(self, most: float, least: float) -> None:
        self.most, self.least = most, least  # How often it runs in one call of the function.
        self.lines: list[str] = []
        self.nested_lines = 0  # How many of those belong to scopes inside it.
        self.keys: list[Hashable] = []


class Writer:
    """Writes one function. A scope's lines join its parent's when it closes, so what it hoists lands before it."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        self.known: dict[Any, Any] = {}  # What the open scopes have computed.
        self.block = "%entry"
        self.level = 0  # Of the innermost open scope.
        self.has_loops = False
        self._scopes = [_Scope(1, 1)]
        self._allocations: list[str] = []
        self._count = 0
        self._own_work = self._least_work = 0.0
        self._calls: dict[Function, float] = {}

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def remember(self, key: Hashable, thing: Any, level: int) -> None:
        self.known[key] = thing
        self._scopes[level].keys.append(key)

    def pure(self, instruction: str, element: str, lanes: int, level: int) -> Value:
        """An instruction without effects. It goes to the scope at `level`, unless an open scope has it already."""
        value = self.known.get(instruction)
        if value is None:
            self._count += 1
            value = self.known[instruction] = Value(f"%v{self._count}", element, lanes, level)
            scope = self._scopes[level]
            scope.lines.append(f"{value.text} = {instruction}")
            scope.keys.append(instruction)
        return value

    def here(self, instruction: str, element: str, lanes: int = 1) -> Value:
        """An instruction that is neither moved nor shared."""
        value = Value(self.name(), element, lanes, self.level)
        self._scopes[-1].lines.append(f"{value.text} = {instruction}")
        return value

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def callee(self, function: Function, times: float = 1) -> str:
        """The name of a function, which the open scope calls so many times."""
        scope = self._scopes[-1]
        self._calls[function] = self._calls.get(function, 0) + times * scope.most
        self._own_work += times * scope.most * function.own_work if function.is_inlined else 0
        self._least_work += times * scope.least * function.least_work
        return function.name

    def insist_on_optimising(self) -> None:
        self._own_work = math.inf

    def external(self, header: str) -> str:
        return self.callee(self.functions.external(header))

    def start(self, block: str) -> None:
        """Begins a basic block."""
        self.line(f"{block[1:]}:")
        self.block = block

    def allocate(self, nbytes: int, name: str = "") -> Value:
        value = Value(name or self.name(), "ptr")
        self._allocations.append(f"{value.text} = alloca [{nbytes} x i8], align 64")
        return value

    def splat(self, x: Value, lanes: int) -> Value:
        """A scalar, repeated in each lane."""
        if x.lanes == lanes:
            return x
        if x.is_constant:
            return Value(f"splat ({x})", x.element, lanes)
        type = vector(x.element, lanes)
        first = self.pure(f"insertelement {type} poison, {x}, i64 0", x.element, lanes, x.level)
        spread = f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(spread, x.element, lanes, x.level)

    def lined_up(self, *operands: Value) -> tuple[list[Value], int, int]:
        """The operands with equally many lanes, that number, and the level at which all exist."""
        lanes = max([x.lanes for x in operands])
        return [self.splat(x, lanes) for x in operands], lanes, max([x.level for x in operands])

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        if a.lanes != b.lanes:
            (a, b), _, _ = self.lined_up(a, b)
        element = "i1" if "cmp" in opcode else a.element
        return self.pure(f"{opcode} {a.operand}, {b.text}", element, a.lanes, max(a.level, b.level))

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        if x.element == element:
            return x
        return self.pure(f"{opcode} {x} to {vector(element, x.lanes)}", element, x.lanes, x.level)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        (condition, a, b), lanes, level = self.lined_up(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.element, lanes, level)

    def call(self, function: str, *operands: Value, flags: str = "") -> Value:
        """Calls a function without effects, whose result has the type of its first operand."""
        arguments, lanes, level = self.lined_up(*operands)
        first = arguments[0]
        instruction = f"call {first.type} {function}({listed(arguments)}{flags})"
        return self.pure(instruction, first.element, lanes, level)

    def shuffle(self, a: Value, picks: Sequence[int | None], b: Value | None = None) -> Value:
        """Picks lanes by their numbers, which count those of `a` and then those of `b` (zeros by default)."""
        if len(picks) == 1:
            return self.pure(f"extractelement {a}, i32 {picks[0]}", a.element, 1, a.level)
        b = b or Value("zeroinitializer", a.element, a.lanes)
        return self.pure(
            f"shufflevector {a}, {b}, {constants(picks)}", a.element, len(picks), max(a.level, b.level)
        )

    def offset(self, pointer: Value, element: str, count: Value) -> Value:
        if count.text == "0":
            return pointer
        instruction = f"getelementptr {element}, {pointer.operand}, {count.operand}"
        return self.pure(instruction, "ptr", count.lanes, max(pointer.level, count.level))

    def _close(self) -> list[str]:
        scope = self._scopes.pop()
        count = max(len(scope.lines) - scope.nested_lines, 1)
        self._own_work += count * scope.most
        self._least_work += count * scope.least
        return scope.lines

    @contextmanager
    def scope(self, most: float = 1, least: float = 1) -> Iterator[list[str]]:
        """Code that runs between `least` and `most` times, each time that the scope around it does."""
        outer = self._scopes[-1]
        self._scopes.append(scope := _Scope(outer.most * most, outer.least * least))
        self.level += 1
        yield scope.lines
        self.level -= 1
        outer.lines += self._close()
        outer.nested_lines += len(scope.lines)
        for key in scope.keys:
            self.known.pop(key, None)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        taken, after = self.name(), self.name()
        with self.scope():
            self.line(f"br {condition}, label {taken}, label {after}")
            self.start(taken)
            yield
            self.line(f"br label {after}")
            self.start(after)

    @contextmanager
    def loop(
        self, start: Value, end: Value, trips: float, step: int = 1, carried: dict[Any, Value] | None = None
    ) -> Iterator[Value]:
        """Runs at least once, and about `trips` times. The values in `carried` pass from each step to the next."""
        self.has_loops, carried = True, {} if carried is None else carried
        before, head, after, following = self.block, self.name(), self.name(), self.name()
        with self.scope(trips, trips) as lines:
            self.line(f"br label {head}")
            self.start(head)
            initial, counter = dict(carried), Value(self.name(), "i64", 1, self.level)
            inside = {key: Value(self.name(), x.element, x.lanes, self.level) for key, x in initial.items()}
            carried.update(inside)
            yield counter
            phis = [
                (counter, start.text, following),
                *((inside[k], x.text, carried[k].text) for k, x in initial.items()),
            ]
            lines[2:2] = [
                f"{x.text} = phi {x.type} [{first}, {before}], [{then}, {self.block}]"
                for x, first, then in phis
            ]
            self.line(f"{following} = add nuw nsw {counter}, {step}")
            self.line(
                f"br {self.here(f'icmp ult i64 {following}, {end.text}', 'i1')}, label {head}, label {after}"
            )
            self.start(after)
        carried.update({key: carried[key].at_level(self.level) for key in initial})

    def finish(
        self, stem: str, parameters: str, result: Value | None = None, inlined: bool = False
    ) -> Function:
        header = f"{result.type if result else 'void'} @({parameters})"
        start = f"define internal {header} alwaysinline" if inlined else f"define {header}"
        lines = [f"{start} nounwind {{\nentry:", *self._allocations, *self._close()]
        lines.append(f"ret {result or 'void'}\n}}")
        function = self.functions.define(stem, f"declare {header}", "\n  ".join(lines))
        function.is_inlined, function.calls = inlined, self._calls
        function.own_work, function.least_work = self._own_work, self._least_work
        return function
