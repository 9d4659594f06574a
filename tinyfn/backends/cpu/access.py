"""Loads and stores: of one scalar, of a whole vector, of a vector that is shuffled or masked, or lane by lane."""

from __future__ import annotations

from typing import NamedTuple

from tinyfn.backends.cpu.arithmetic import resize
from tinyfn.backends.cpu.writer import Value, Writer, constants, element_type, integer, vector
from tinyfn.ir.dtypes import DType
from tinyfn.lower.kernel.simd.schedule import SHUFFLED_STRIDE

# So many loads at known distances are quicker than a gather, which many chips take apart anyway.
_FEW_LANES = 16


class Offset(NamedTuple):
    """`sum(value * weight for value, weight in terms) + constant + stride * lane`."""

    terms: tuple[tuple[Value, int], ...] = ()
    constant: int = 0
    stride: int = 0

    @property
    def level(self) -> int:
        return max([value.level for value, _ in self.terms], default=0)


class Lanes(NamedTuple):
    """The vector loop that is open. In its remainder, only the first `live` lanes have work."""

    width: int = 1
    live: int = 1
    index_type: str = "i64"  # Of a lane of an index.

    @property
    def mask(self) -> Value:
        return constants([int(lane < self.live) for lane in range(self.width)], "i1")


def number(out: Writer, offset: Offset, lanes: Lanes) -> Value:
    """The value of an offset. Outer loops' terms are added first, so that their sum is hoisted."""
    total = integer(offset.constant)
    for value, weight in sorted(offset.terms, key=lambda term: (term[0].lanes, term[0].level)):
        total = resize(out, total, value.element, signed=True) if total.text != "0" else total
        term = value if weight == 1 else out.binary("mul", value, integer(weight, value.element))
        total = term if total.text == "0" else out.binary("add", total, term)
    if offset.stride:
        steps = constants([offset.stride * lane for lane in range(lanes.width)], lanes.index_type)
        total = out.binary("add", resize(out, total, lanes.index_type, signed=True), steps)
    return total


def address(out: Writer, pointer: Value, element: str, offset: Offset) -> Value:
    """The address of the first lane's element, leaving out the terms that differ between lanes."""
    for value, weight in sorted(offset.terms, key=lambda term: term[0].level):
        if value.lanes == 1:
            count = value if weight > 0 else out.binary("sub", integer(0), value)
            pointer = out.offset(pointer, f"[{abs(weight)} x {element}]", count)
    return out.offset(pointer, element, integer(offset.constant))


class Access:
    """The elements of a buffer at an offset. A dead or masked lane touches no memory."""

    def __init__(self, out: Writer, buffer: Value, dtype: DType, offset: Offset, lanes: Lanes) -> None:
        self.out, self.buffer, self.dtype, self.lanes, self.stride = out, buffer, dtype, lanes, offset.stride
        self.element = "i8" if dtype.is_bool else element_type(dtype)
        self.first = address(out, buffer, self.element, offset)
        self.scattered = tuple([term for term in offset.terms if term[0].lanes > 1])
        self.is_scalar = not self.scattered and not self.stride

    def _pointers(self) -> Value:
        """The address of each lane's element."""
        return self.out.offset(
            self.first, self.element, number(self.out, Offset(self.scattered, 0, self.stride), self.lanes)
        )

    def _mask(self, mask: Value | None) -> Value:
        if mask is None:
            return self.lanes.mask
        if self.lanes.live == self.lanes.width:
            return self.out.splat(mask, self.lanes.width)
        return self.out.binary("and", mask, self.lanes.mask)

    def _span(self) -> tuple[Value, list[int]]:
        """Where the live lanes start in memory, and how far from there each is."""
        lowest = min(self.stride * (self.lanes.live - 1), 0)
        places = [self.stride * lane - lowest for lane in range(self.lanes.live)]
        return self.out.offset(self.first, self.element, integer(lowest)), places

    def load(self, mask: Value | None, level: int | None) -> Value:
        """The load is hoisted no further out than `level`. With None, it is neither moved nor shared."""
        out, element, count, align = self.out, self.element, self.lanes.width, f"align {self.dtype.itemsize}"

        def emit(instruction: str, lanes: int, *operands: Value) -> Value:
            if level is None:
                return out.here(instruction, element, lanes)
            return out.pure(instruction, element, lanes, max([level, *(x.level for x in operands)]))

        if self.is_scalar and (mask is None or mask.lanes == 1):
            pointer = self.first if mask is None else out.select(mask, self.first, self.buffer)
            value = emit(f"load {element}, {pointer}, {align}", 1, pointer)
        elif mask is None and not self.scattered and -1 <= self.stride <= SHUFFLED_STRIDE:
            pointer, places = self._span()
            width = max(places) + 1
            value = emit(f"load {vector(element, width)}, {pointer}, {align}", width, pointer)
            if width > 1 and places != list(range(count)):
                value = out.shuffle(value, places + [width] * (count - len(places)))
        elif mask is None and not self.scattered and count <= _FEW_LANES:
            value = Value("zeroinitializer", element, count)
            for lane in range(self.lanes.live):
                pointer = out.offset(self.first, element, integer(lane * self.stride))
                one = emit(f"load {element}, {pointer}, {align}", 1, pointer)
                value = emit(f"insertelement {value}, {one}, i32 {lane}", count, value, one)
        elif self.stride == 1 and not self.scattered:
            # With one condition for all lanes, the load is no wider than the live ones. If a whole register of it
            # were dead, LLVM for AVX2 could read that register's memory with no mask at all. A mask that differs
            # between lanes keeps its width: it may be a constant, and LLVM pads a narrow one with the same effect.
            # At -O0 it drops the mask in more cases still.
            out.insist_on_optimising()
            is_uniform = mask is not None and mask.lanes == 1
            live = max(self.lanes.live, 2) if is_uniform else count  # One lane would be no vector.
            mask, type = self._mask(mask), vector(element, live)
            mask = out.shuffle(mask, range(live)) if live < count else mask
            operands = f"ptr {align} {self.first.text}, {mask}, {type} zeroinitializer"
            value = emit(f"call {type} @llvm.masked.load({operands})", live, self.first, mask)
            value = out.shuffle(value, [min(lane, live) for lane in range(count)]) if live < count else value
        elif self.stride in (2, 4) and not self.scattered and self.lanes.live == count:
            # Such as one part of padded complex numbers. No register of this span is dead, nor added by LLVM.
            out.insist_on_optimising()
            width, type = count * self.stride, vector(element, count * self.stride)
            picks = [count if place % self.stride else place // self.stride for place in range(width)]
            mask = out.shuffle(self._mask(mask), picks, constants([0] * count, "i1"))
            operands = f"ptr {align} {self.first.text}, {mask}, {type} zeroinitializer"
            value = emit(f"call {type} @llvm.masked.load({operands})", width, self.first, mask)
            value = out.shuffle(value, range(0, width, self.stride))
        else:
            mask, type, pointer = self._mask(mask), vector(element, count), out.splat(self._pointers(), count)
            operands = f"{pointer.type} {align} {pointer.text}, {mask}, {type} zeroinitializer"
            value = emit(f"call {type} @llvm.masked.gather({operands})", count, pointer, mask)
        return out.binary("icmp ne", value, integer(0, "i8")) if self.dtype.is_bool else value

    def store(self, value: Value) -> None:
        out, align = self.out, f"align {self.dtype.itemsize}"
        value = out.convert("zext", value, self.element)
        if self.is_scalar:
            return out.line(f"store {value}, {self.first}, {align}")
        value = out.splat(value, self.lanes.width)
        if self.scattered or not -1 <= self.stride <= SHUFFLED_STRIDE:
            pointers = self._pointers()
            return out.line(
                f"call void @llvm.masked.scatter({value}, {pointers.type} {align} {pointers.text}, {self.lanes.mask})"
            )
        pointer, places = self._span()
        lane_at = {place: lane for lane, place in enumerate(places)}
        picks = [lane_at.get(place) for place in range(max(places) + 1)]
        value = value if picks == list(range(value.lanes)) else out.shuffle(value, picks)
        if None not in picks:
            return out.line(f"store {value}, {pointer}, {align}")
        written = constants([int(pick is not None) for pick in picks], "i1")
        return out.line(f"call void @llvm.masked.store({value}, ptr {align} {pointer.text}, {written})")
