"""Renders a kernel as an LLVM function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby

from tinyfn.backends.cpu import tiles
from tinyfn.backends.cpu.access import Access, Lanes, Offset, address, number
from tinyfn.backends.cpu.arithmetic import compute, resize
from tinyfn.backends.cpu.writer import (
    Function,
    Functions,
    Value,
    Writer,
    constant,
    element_type,
    integer,
    listed,
)
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.kernel.index import Index
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.sums import FUSED
from tinyfn.ir.uop import UOp, toposort
from tinyfn.lower.kernel.simd.schedule import SHUFFLED_STRIDE
from tinyfn.lower.program import Kernel
from tinyfn.lower.target import Target
from tinyfn.lower.views import size

# The parameters of a task, which is a function that the runtime can call: a table of its buffers, which part of its
# work to do, the number of the thread that does it, and the state of the program's call (see entry.ll).
TASK_PARAMETERS = "ptr %pointers, i64 %part, i64 %worker, ptr %call"


def entry_of(out: Writer, table: str, position: int) -> str:
    """The address of one pointer in a table of them."""
    return out.here(f"getelementptr ptr, ptr {table}, i64 {position}", "ptr").text if position else table


def pointer_at(out: Writer, position: int) -> Value:
    """One of a task's buffers."""
    return out.here(f"load ptr, ptr {entry_of(out, '%pointers', position)}", "ptr")


def share(out: Writer, steps: int, parts: int, step: int = 1) -> tuple[Value, Value]:
    """Where this task's part of a loop starts and ends, if the loop takes `steps` of `step` each."""
    part = Value("%part", "i64")
    if not steps % parts:
        start = out.binary("mul", part, length := integer(steps // parts * step))
        return start, out.binary("add", start, length)

    def boundary(scaled: Value) -> Value:
        first = out.binary("udiv", scaled, integer(parts))
        return first if step == 1 else out.binary("mul", first, integer(step))

    scaled = out.binary("mul", part, integer(steps))
    return boundary(scaled), boundary(out.binary("add", scaled, integer(steps)))


def _highest(index: UOp) -> int:
    return Index.of(index).bounds[1]


class _Renderer:
    """Has a method for each kind of statement, named after its op."""

    def __init__(self, out: Writer, kernel: Kernel, target: Target) -> None:
        self.out, self.target, self.parts = out, target, kernel.parts
        self.lanes = Lanes(index_type="i32" if kernel.largest < 1 << 30 else "i64")
        self.sums: dict[UOp, Value] = {}  # The current value of each accumulator.
        self.levels: dict[UOp, int] = dict.fromkeys(kernel.buffers, 0)
        # No load is hoisted above this level, since the statements out there may write what it reads.
        self.floor = 0

    # Expressions. An index becomes an Offset, and anything else a Value.

    def evaluate(self, *roots: UOp) -> None:
        """Computes nodes that the open scopes lack.

        A node is remembered only while its sources are, even if its instruction is hoisted further out. In a loop's
        remainder a range stands for a constant, and the same node has another value elsewhere.
        """
        for node in toposort(roots, self.out.known):
            result = self.index(node) if node.dtype is dtypes.index else self.expression(node)
            self.bind(node, result, max([result.level, *(self.levels[x] for x in node.src)]))

    def bind(self, node: UOp, result: Value | Offset, level: int) -> None:
        self.levels[node] = level
        self.out.remember(node, result, level)

    def value(self, node: UOp) -> Value:
        known = self.out.known[node]
        return number(self.out, known, self.lanes) if isinstance(known, Offset) else known

    def index(self, node: UOp) -> Offset:
        out = self.out
        if node.op is KernelOp.BOUNDED:
            return out.known[node.src[0]]
        if node.op is KernelOp.AFFINE:
            parts = [(out.known[atom], weight) for atom, weight in zip(node.src, node.arg[0])]
            terms = tuple([(value, each * weight) for part, weight in parts for value, each in part.terms])
            start = node.arg[1] + sum(part.constant * weight for part, weight in parts)
            return Offset(terms, start, sum(part.stride * weight for part, weight in parts))
        x = self.value(node.src[0])
        if node.op is KernelOp.CLAMP:
            is_signed, bits = node.src[0].dtype.is_signed, 32 if node.arg < 1 << 31 else 64
            x = resize(out, x, f"i{max(int(x.element[1:]), bits)}", is_signed)
            x = out.call("@llvm.smax", x, integer(0, x.element)) if is_signed else x
            x = out.call("@llvm.umin", x, integer(node.arg - 1, x.element))
            x = resize(out, x, self.lanes.index_type if x.lanes > 1 else "i64", signed=False)
        else:
            opcode = "udiv" if node.op is KernelOp.FLOORDIV else "urem"
            x = out.binary(opcode, x, integer(node.arg, x.element))
        return Offset(((x, 1),))

    def expression(self, node: UOp) -> Value:
        out = self.out
        if node.op is Op.CONST:
            return constant(node.arg.value, node.dtype)
        if node.op is KernelOp.LOAD:
            return self.access(node).load(self.value(node.src[2]) if node.src[2:] else None, self.floor)
        if node.op is KernelOp.SCRATCH:
            return out.allocate(node.arg.size * node.dtype.itemsize)
        if node.op is KernelOp.ACCUMULATOR:
            return self.sums[node].at_level(out.level)
        operands = [self.value(x) for x in node.src]
        if node.op is KernelOp.ACROSS:
            x = operands[0]
            while x.lanes > self.lanes.width:
                halves = [out.shuffle(x, range(start, start + x.lanes // 2)) for start in (0, x.lanes // 2)]
                x = compute(out, node.src[0].arg.combiner, node.dtype, node.dtype, halves)
            return x
        if node.op is Op.LT and node.src[0].dtype is dtypes.index and any(x.lanes > 1 for x in operands):
            operands = [resize(out, x, self.lanes.index_type, signed=True) for x in operands]
        return compute(out, node.op, node.src[-1].dtype, node.dtype, operands)

    def access(self, node: UOp) -> Access:
        buffer, offset = node.src[:2]
        return Access(self.out, self.out.known[buffer], buffer.dtype, self.out.known[offset], self.lanes)

    # Statements

    def run(self, statements: Sequence[UOp]) -> None:
        for op, run in groupby(statements, lambda node: node.op):
            nodes = list(run)
            # Neighbouring stores read first, since one may overwrite another's input.
            if op is KernelOp.STORE:
                self.evaluate(*(x for node in nodes for x in node.src))
                nodes = self.interleave(nodes) if len(nodes) > 1 else nodes
            for node in nodes:
                getattr(self, op.name.lower())(node)

    def interleave(self, stores: Sequence[UOp]) -> list[UOp]:
        """Strided stores that fill each other's gaps, as a complex number's parts do, become one. Returns the rest."""
        out, (width, live, _) = self.out, self.lanes
        alike: dict[tuple[UOp, Offset], dict[int, UOp]] = defaultdict(dict)
        for node in (x for x in stores if x.arg is None and not x.src[3:] and not x.src[0].dtype.is_bool):
            offset: Offset = out.known[node.src[1]]
            if 1 < offset.stride <= SHUFFLED_STRIDE and all(x.lanes == 1 for x, _ in offset.terms):
                start = offset.constant // offset.stride * offset.stride
                alike[node.src[0], offset._replace(constant=start)][offset.constant - start] = node
        written: set[UOp] = set()
        for (buffer, offset), parts in alike.items():
            if len(parts) == (count := offset.stride):
                rows = [out.splat(self.value(parts[k].src[2]), width) for k in range(count)]
                if count > 2:
                    rows = [out.shuffle(a, range(2 * width), b) for a, b in (rows[:2], (rows[2], rows[-1]))]
                value = out.shuffle(
                    rows[0], [k * width + at for at in range(live) for k in range(count)], rows[1]
                )
                first = address(out, out.known[buffer], value.element, offset)
                out.line(f"store {value}, {first}, align {buffer.dtype.itemsize}")
                written.update(parts.values())
        return [node for node in stores if node not in written]

    def nest(self, node: UOp) -> None:
        floor = self.floor
        with self.out.scope():
            self.floor = self.out.level
            self.run(node.src)
        self.floor = floor

    def define(self, node: UOp) -> None:
        total = node.src[0]
        self.sums[total] = self.out.splat(
            constant(build.identity(total.arg.combiner, total.dtype), total.dtype), node.arg
        )

    def accumulate(self, node: UOp) -> None:
        out, (total, term) = self.out, node.src
        fused = term.op is Op.MUL and term.arg == FUSED
        operands = term.src if fused else (term,)
        self.evaluate(*operands)
        every, width = self.sums[total].at_level(out.level), self.lanes.width
        old = every if every.lanes == width else out.shuffle(every, range(width))
        op = Op.FMA if fused else total.arg.combiner
        new = compute(out, op, total.dtype, total.dtype, [*map(self.value, operands), old])
        if self.lanes.live != self.lanes.width:
            new = out.select(self.lanes.mask, new, old)
        if every.lanes > width:
            # The accumulator holds several vectors of partial sums, which take a term in turn: the updated one goes
            # to the back. ACROSS adds one half to the other, so its result is the same whichever ends up in front.
            padded = out.shuffle(new, [*range(width), *[None] * (every.lanes - width)])
            new = out.shuffle(every, range(width, every.lanes + width), padded)
        self.sums[total] = new

    def store(self, node: UOp) -> None:
        def write() -> None:
            access, value = self.access(node), self.value(node.src[2])
            if node.arg is not None:
                value = compute(
                    self.out, node.arg, access.dtype, access.dtype, [access.load(None, None), value]
                )
            access.store(value)

        if not node.src[3:]:
            return write()
        with self.out.when(self.value(node.src[3])):
            return write()

    def pointers(self, node: UOp, count: int) -> list[Value]:
        """The addresses that the first `count` pairs of sources give, each a buffer and an offset."""
        self.evaluate(*node.src)
        pairs = zip(node.src[: 2 * count : 2], node.src[1::2])
        return [
            address(self.out, self.out.known[x], element_type(x.dtype), self.out.known[offset])
            for x, offset in pairs
        ]

    def tile(self, node: UOp) -> None:
        pointers, (first, rows, depth, adds, *is_safe) = self.pointers(node, 3), map(self.value, node.src[6:])
        out, (height, columns, *strides, taps, unrolled, rhs_term, runs) = self.out, node.arg
        form = tiles.Form(
            node.src[0].dtype,
            node.src[4].dtype,
            height,
            columns,
            len(taps),
            unrolled,
            rhs_term * (unrolled > 1),
            bool(runs),
        )
        numbers = [*strides, *(number for tap in taps for number in tap[:3])]
        in_runs = [first, *map(integer, runs)] if runs else []
        arguments = listed([*pointers, adds, rows, depth, *map(integer, numbers), *in_runs])
        steps = -(-_highest(node.src[7]) // height) * _highest(node.src[8]) * size(taps) * unrolled

        def call(step: tiles.Step) -> None:
            routine = tiles.multiply(out.functions, form, step, self.target.vector_bytes)
            out.line(f"call void {out.callee(routine, steps)}({arguments})")

        if not is_safe:
            return call(tiles.multiply_add)
        with out.when(is_safe[0]):
            call(tiles.pairs_at_once)
        with out.when(out.binary("xor", is_safe[0], integer(1, "i1"))):
            return call(tiles.pairs_widened)

    def stage(self, node: UOp) -> None:
        arguments = [*self.pointers(node, 2), *map(integer, node.arg[1:])]
        name = self.out.callee(tiles.transpose(self.out.functions, node.arg.side, node.src[0].dtype.itemsize))
        self.out.line(f"call void {name}({listed(arguments)})")

    def prefetch(self, node: UOp) -> None:
        """The arguments say: for reading, into the second level of the cache, and as data."""
        self.out.line(f"call void @llvm.prefetch({self.pointers(node, 1)[0]}, i32 0, i32 2, i32 1)")

    @contextmanager
    def between(self, start: Value, end: Value, step: int, trips: float) -> Iterator[Offset]:
        """The position in a loop that takes at least one step. A single step needs no loop."""
        if start.is_constant and end.is_constant and int(end.text) - int(start.text) <= step:
            with self.out.scope():
                yield Offset((), int(start.text))
            self.sums.update({key: x.at_level(self.out.level) for key, x in self.sums.items()})
        else:
            with self.out.loop(start, end, trips, step, self.sums) as counter:
                yield Offset(((counter, 1),))

    def steps(self, node: UOp, start: Value, end: Value, live: int, trips: float = 1) -> None:
        """The iterations of a LOOP from `start` to `end`, in each of which the first `live` lanes have work."""
        out, ranges, lanes = self.out, node.src[0].src, node.arg.lanes
        outside, sums = self.lanes, list(self.sums)
        with self.between(start, end, lanes, trips * max(lanes / self.target.lanes, 1)) as position:
            if lanes > 1:
                self.lanes, position = outside._replace(width=lanes, live=live), position._replace(stride=1)
            for x in reversed(ranges[1:]):
                whole, extent = number(out, position, self.lanes), integer(x.arg.extent)
                self.bind(x, Offset(((out.binary("urem", whole, extent), 1),)), out.level)
                position = Offset(((out.binary("udiv", whole, extent), 1),))
            for x in ranges[:1]:
                self.bind(x, position, out.level)
            self.run(node.src[2:])
        self.lanes = outside
        for key in self.sums.keys() - sums:
            del self.sums[key]

    def loop(self, node: UOp) -> None:
        """The whole vectors, and then one partial vector for the remainder, which is part 0's if threads share it."""
        out, (kind, lanes) = self.out, node.arg
        self.evaluate(node.src[1])
        count = self.value(node.src[1])
        whole, rest = divmod(int(count.text), lanes) if count.is_constant else (1, 0)
        first, last = integer(whole * lanes), integer(whole * lanes + rest)
        if kind is RangeKind.SERIAL:
            if whole:
                self.steps(node, integer(0), first if rest else count, lanes, _highest(node.src[1]) / lanes)
            if rest:
                self.steps(node, first, last, rest)
            return
        if whole:
            start, end = share(out, whole, self.parts, lanes)
            with out.when(out.binary("icmp ult", start, end)) if whole < self.parts else nullcontext():
                self.steps(node, start, end, lanes, whole / min(self.parts, self.target.threads))
        if rest:
            with out.when(out.binary("icmp eq", Value("%part", "i64"), integer(0))):
                self.steps(node, first, last, rest)


def render_kernel(
    functions: Functions, kernel: Kernel, target: Target, in_loop: bool, may_inline: bool = True
) -> Function:
    """A kernel is a task, unless a loop runs it on one thread. Then it has a parameter for each buffer, and is
    inlined if it has no loops of its own."""
    task = kernel.parts > 1 or not in_loop

    def write(out: Writer) -> Function:
        pointers = [
            pointer_at(out, k) if task else Value(f"%buffer{k}", "ptr") for k in range(len(kernel.buffers))
        ]
        out.known.update(zip(kernel.buffers, pointers))
        _Renderer(out, kernel, target).run(kernel.root.src)
        if task:
            return out.finish("kernel", TASK_PARAMETERS)
        return out.finish("kernel", listed(pointers), inlined=may_inline and not out.has_loops)

    return functions.get((kernel, task, task or may_inline), write)
