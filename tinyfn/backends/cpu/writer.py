"""Writes the text of an LLVM function. An instruction goes to the outermost loop that has its operands."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinyfn.ir.dtypes import DType, Scalar


class Value(NamedTuple):
    text: str
    element: str  # Its LLVM type, or that of each lane.
    lanes: int = 1
    level: int = 0  # How deep the scope is that computes it.

    @property
    def type(self) -> str:
        return vector(self.element, self.lanes)

    @property
    def is_constant(self) -> bool:
        return self.text[0] != "%"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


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


def integer(value: int, element: str = "i64") -> Value:
    return Value(str(value), element)


def constants(values: Iterable[int | None], element: str = "i32") -> Value:
    lanes = [f"{element} {'poison' if value is None else value}" for value in values]
    return Value(f"<{', '.join(lanes)}>", element, len(lanes))


class Module:
    """Functions, each defined once however often it is asked for."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._texts: dict[Hashable, str] = {}

    def function(self, key: Hashable, stem: str, define: Callable[[str], str]) -> str:
        if key not in self._names:
            name = self._names[key] = f"@{stem}.{len(self._names)}"
            self._texts[key] = define(name)
        return self._names[key]

    def text_of(self, key: Hashable) -> str:
        return self._texts[key]

    def declare(self, declaration: str) -> None:
        self.function(declaration, "", lambda _: f"declare {declaration}")

    @property
    def text(self) -> str:
        return "\n\n".join(self._texts.values()) + "\n"


class _Scope:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.keys: list[Hashable] = []


class Writer:
    """A scope's lines join its parent's when it closes, so whatever it hoists meanwhile lands before it."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.known: dict[Any, Any] = {}  # What the open scopes have computed.
        self.block = "%entry"
        self.has_loops = False
        self._scopes = [_Scope()]
        self._allocations: list[str] = []
        self._count = 0

    @property
    def level(self) -> int:
        return len(self._scopes) - 1

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def remember(self, key: Hashable, thing: Any, level: int) -> None:
        self.known[key] = thing
        self._scopes[level].keys.append(key)

    def pure(self, instruction: str, element: str, lanes: int, level: int) -> Value:
        value = self.known.get(instruction)
        if value is None:
            value = Value(self.name(), element, lanes, level)
            self._scopes[level].lines.append(f"{value.text} = {instruction}")
            self.remember(instruction, value, level)
        return value

    def here(self, instruction: str, element: str, lanes: int = 1) -> Value:
        """An instruction that is neither moved nor shared."""
        value = Value(self.name(), element, lanes, self.level)
        self.line(f"{value.text} = {instruction}")
        return value

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def start(self, block: str) -> None:
        self.line(f"{block[1:]}:")
        self.block = block

    def allocate(self, nbytes: int, name: str = "") -> Value:
        value = Value(name or self.name(), "ptr")
        self._allocations.append(f"{value.text} = alloca [{nbytes} x i8], align 64")
        return value

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.is_constant:
            return Value(f"splat ({x})", x.element, lanes)
        first = self.pure(
            f"insertelement {vector(x.element, lanes)} poison, {x}, i64 0", x.element, lanes, x.level
        )
        return self.pure(
            f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer",
            x.element,
            lanes,
            x.level,
        )

    def lined_up(self, *operands: Value) -> tuple[list[Value], int, int]:
        """The operands with equally many lanes, that number, and the level at which all exist."""
        lanes = max([x.lanes for x in operands])
        return [self.splat(x, lanes) for x in operands], lanes, max([x.level for x in operands])

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        (a, b), lanes, level = self.lined_up(a, b)
        return self.pure(f"{opcode} {a}, {b.text}", "i1" if "cmp" in opcode else a.element, lanes, level)

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        if x.element == element:
            return x
        return self.pure(f"{opcode} {x} to {vector(element, x.lanes)}", element, x.lanes, x.level)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        (condition, a, b), lanes, level = self.lined_up(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.element, lanes, level)

    def call(self, function: str, *operands: Value, flags: str = "") -> Value:
        """Of a pure function, whose result is like its first operand."""
        arguments, lanes, level = self.lined_up(*operands)
        first = arguments[0]
        return self.pure(
            f"call {first.type} {function}({', '.join(map(str, arguments))}{flags})",
            first.element,
            lanes,
            level,
        )

    def shuffle(self, a: Value, picks: Sequence[int | None], b: Value | None = None) -> Value:
        """Lanes of `a` and then of `b`, which is zeros by default."""
        if len(picks) == 1:
            return self.pure(f"extractelement {a}, i32 {picks[0]}", a.element, 1, a.level)
        b = b or Value("zeroinitializer", a.element, a.lanes)
        return self.pure(
            f"shufflevector {a}, {b}, {constants(picks)}", a.element, len(picks), max(a.level, b.level)
        )

    def offset(self, pointer: Value, element: str, count: Value) -> Value:
        if count.text == "0":
            return pointer
        return self.pure(
            f"getelementptr {element}, {pointer}, {count}",
            "ptr",
            count.lanes,
            max(pointer.level, count.level),
        )

    @contextmanager
    def scope(self) -> Iterator[list[str]]:
        self._scopes.append(scope := _Scope())
        yield scope.lines
        self._scopes.pop()
        self._scopes[-1].lines += scope.lines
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
        self, start: Value, end: Value, step: int = 1, carried: dict[Any, Value] | None = None
    ) -> Iterator[Value]:
        """Runs at least once. The block replaces the values in `carried`, and they pass from step to step."""
        self.has_loops, carried = True, {} if carried is None else carried
        before, head, after, following = self.block, self.name(), self.name(), self.name()
        with self.scope() as lines:
            self.line(f"br label {head}")
            self.start(head)
            initial, counter = dict(carried), Value(self.name(), "i64", 1, self.level)
            inside = {key: x._replace(text=self.name(), level=self.level) for key, x in initial.items()}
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
        carried.update({key: carried[key]._replace(level=self.level) for key in initial})

    def finish(self, signature: str, last: str = "ret void") -> str:
        lines = [f"define {signature} nounwind {{\nentry:", *self._allocations, *self._scopes[0].lines, last]
        return "\n  ".join(lines) + "\n}"
