"""Renders a kernel's statements in C. Hoisting loop invariants is left to the vendor's compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from tinyfn.backends.gpu.expressions import Expressions, c_type, literal, value_type
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.kernel.index import Index
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.sums import FUSED
from tinyfn.ir.uop import UOp, toposort
from tinyfn.lower.program import Kernel

MOST_GROUPS = 1 << 22  # A grid holds fewer than 2**32 threads. Beyond this, each group takes several turns.
OFFSET_BITS = 44  # The low bits of an argument word. The slot's number is above them.
_WIDEST_MOVE = 16


class Code:
    """The lines of a C function's body, as it is being written."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self._depth, self._count = 1, 0

    def name(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @property
    def text(self) -> str:
        declarations = [f"  {line}" for line in self.declarations]
        return "".join(f"{line}\n" for line in declarations + self.lines)


def argument(code: Code, number: int, type: str) -> str:
    """Declares a pointer to one of a kernel's buffers, and gives its name. source.py says how it is found."""
    place = f"arguments.places[{number}]"
    address = f"arguments.table[{place} >> {OFFSET_BITS}].address + ({place} & {(1 << OFFSET_BITS) - 1:#x})"
    code.declarations.append(f"GLOBAL {type}* p{number} = (GLOBAL {type}*)({address});")
    code.declarations.append(f"ASSUME_GLOBAL(p{number});")
    return f"p{number}"


class Statements:
    """Renders one kernel as a launch of its own, or as what one thread of a launch does."""

    def __init__(self, code: Code, expressions: Expressions, kernel: Kernel, pointers: Sequence[str]) -> None:
        self.code, self.expressions = code, expressions
        self.index = "i32" if kernel.largest < 1 << 29 and kernel.parts < 1 << 21 else "i64"
        self.names = dict(zip(kernel.buffers, pointers))
        self.declared: dict[UOp, str] = {}
        # Values read from scratch memory or an accumulator. After any write, they must be computed again.
        self.volatile: set[UOp] = set()

    def space(self, buffer: UOp) -> str:
        if buffer.op is Op.PARAM:
            return "GLOBAL"
        return "SHARED" if buffer.arg.shared else "PRIVATE"

    def turns(self, count: int) -> tuple[str, int] | None:
        """If a group takes several of a kernel's `count` parts: its first, and the distance to the next."""
        return ("GROUP_ID", MOST_GROUPS) if count > MOST_GROUPS else None

    # Expressions

    def evaluate(self, *roots: UOp) -> list[str]:
        for node in toposort(roots, self.names):
            if node.op in (KernelOp.SCRATCH, KernelOp.ACCUMULATOR, KernelOp.FRAGMENTS):
                self.names[node] = self.declared.get(node) or self.declare(node)
            elif node.op is Op.CONST:
                self.names[node] = literal(node.arg.value, node.dtype)
            else:
                text = self.expression(node, [self.names[x] for x in node.src])
                self.names[node] = self.code.name()
                type = self.index if node.dtype is dtypes.index else value_type(node.dtype)
                self.code.line(f"const {type} {self.names[node]} = {text};")
                if any(x in self.volatile or x in self.declared for x in node.src):
                    self.volatile.add(node)
        return [self.names[x] for x in roots]

    def declare(self, node: UOp) -> str:
        name = self.declared[node] = self.code.name(node.op.name.lower())
        if node.op is KernelOp.SCRATCH:
            declaration = f"{self.space(node)}_ARRAY({c_type(node.dtype)}, {name}, {node.arg.size});"
        elif node.op is KernelOp.FRAGMENTS:
            declaration = f"{node.arg.role}<of_{node.dtype}> {name}[{node.arg.blocks}];"
        else:
            declaration = f"{value_type(node.dtype)} {name};"
        self.code.declarations.append(declaration)
        return name

    def expression(self, node: UOp, operands: list[str]) -> str:
        match node.op:
            case KernelOp.AFFINE:
                weights, offset = node.arg
                terms = [x if weight == 1 else f"{x} * {weight}" for x, weight in zip(operands, weights)]
                return " + ".join([*terms, str(offset)] if offset or not terms else terms)
            case KernelOp.FLOORDIV | KernelOp.MOD:
                return f"(u{self.index[1:]}){operands[0]} {'/' if node.op is KernelOp.FLOORDIV else '%'} {node.arg}u"
            case KernelOp.CLAMP:
                (x,) = operands
                return f"{x} < 1 ? 0 : (u64){x} < {node.arg}u ? ({self.index}){x} : {node.arg - 1}"
            case KernelOp.BOUNDED | KernelOp.ACROSS:
                return operands[0]
            case KernelOp.LOAD:
                element = f"{operands[0]}[{operands[1]}]"
                return f"{operands[2]} ? {element} : ({c_type(node.dtype)})0" if operands[2:] else element
            case KernelOp.SHUFFLE:
                shuffled = f"shuffle_xor(REINTERPRET(u32, {operands[0]}), {node.arg})"
                return f"REINTERPRET({c_type(node.dtype)}, {shuffled})"
        return self.expressions.compute(node.op, node.src[-1].dtype, node.dtype, operands)

    # Statements

    def run(self, statements: Sequence[UOp]) -> None:
        for op, run in groupby(statements, lambda node: node.op):
            nodes = list(run)
            if op is KernelOp.STORE:  # Adjacent stores read first, as one may overwrite another's input.
                self.evaluate(*(x for node in nodes for x in node.src))
            for node in nodes:
                getattr(self, f"render_{op.name.lower()}")(node)
                if op is not KernelOp.STORE:
                    self.forget_volatile()
            self.forget_volatile()

    def forget_volatile(self) -> None:
        for node in self.volatile:
            self.names.pop(node, None)
        self.volatile.clear()

    def inside(self, head: str, statements: Sequence[UOp], bound: dict[UOp, str] | None = None) -> None:
        self.forget_volatile()
        outside = self.names
        self.names = outside | (bound or {})
        with self.code.block(head):
            self.run(statements)
        self.names = outside

    def render_loop(self, node: UOp) -> None:
        code, kind, ranges, count = self.code, node.arg.kind, node.src[0].src, node.src[1].arg[1]
        step, statements = code.name("r"), node.src[2:]
        if kind is RangeKind.GROUP and (turns := self.turns(count)):
            head = f"for ({self.index} {step} = {turns[0]}; {step} < {count}; {step} += {turns[1]})"
            statements += (UOp(KernelOp.SYNC, dtypes.void),)
        elif kind is RangeKind.GROUP or kind is RangeKind.LOCAL:
            code.line(f"const {self.index} {step} = {'GROUP' if kind is RangeKind.GROUP else 'THREAD'}_ID;")
            head = ""
        else:
            head = f"for ({self.index} {step} = 0; {step} < {count}; {step}++)"
        if kind is RangeKind.UNROLL:
            code.line("#pragma unroll")
        bound, stride = {}, 1
        for x in reversed(ranges):
            digit = f"({self.index})((u{self.index[1:]}){step} / {stride}u % {x.arg.extent}u)"
            bound[x] = step if len(ranges) == 1 else digit
            stride *= x.arg.extent
        self.inside(head, statements, bound)

    def render_let(self, node: UOp) -> None:
        (value,), extent = self.evaluate(node.src[1]), node.src[0].arg.extent
        guard = f"if ({value} < {extent})" if Index.of(node.src[1]).bounds[1] >= extent else ""
        self.inside(guard, node.src[2:], {node.src[0]: value})

    def render_if(self, node: UOp) -> None:
        self.inside(f"if ({self.evaluate(node.src[0])[0]})", node.src[1:])

    def render_sync(self, node: UOp) -> None:
        self.code.line("SYNC();")

    def render_define(self, node: UOp) -> None:
        total, (name,) = node.src[0], self.evaluate(*node.src)
        if total.op is KernelOp.FRAGMENTS:
            self.code.line(" ".join(f"clear({name}[{k}]);" for k in range(total.arg.blocks)))
        else:
            identity = build.identity(total.arg.combiner, total.dtype)
            self.code.line(f"{name} = {literal(identity, total.dtype)};")

    def render_accumulate(self, node: UOp) -> None:
        total, term = node.src
        fused = term.op is Op.MUL and term.arg == FUSED
        operands = self.evaluate(*(term.src if fused else (term,)), total)
        op, dtype = Op.FMA if fused else total.arg.combiner, total.dtype
        self.code.line(f"{operands[-1]} = {self.expressions.compute(op, dtype, dtype, operands)};")

    def render_store(self, node: UOp) -> None:
        (buffer, offset, value, *mask), dtype = self.evaluate(*node.src), node.src[0].dtype
        element = f"{buffer}[{offset}]"
        value = self.expressions.compute(node.arg, dtype, dtype, [element, value]) if node.arg else value
        self.code.line("".join(f"if ({x}) " for x in mask) + f"{element} = {value};")

    def render_atomic(self, node: UOp) -> None:
        (buffer, offset, value, *mask), dtype, code = self.evaluate(*node.src), node.src[0].dtype, self.code
        type, word = c_type(dtype), f"u{dtype.bits}"
        address = f"(GLOBAL {word}*){buffer} + {offset}"
        with code.block("".join(f"if ({x})" for x in mask)):
            if node.arg is Op.ADD and dtype.itemsize == 4:
                added = type if dtype.is_float else word
                return code.line(
                    f"atomic_add_{added}((GLOBAL {added}*){buffer} + {offset}, ({added}){value});"
                )
            with code.block(f"for ({word} expected = 0;;)"):
                code.line(f"const {type} old = REINTERPRET({type}, expected);")
                updated = self.expressions.compute(node.arg, dtype, dtype, ["old", value])
                swap = f"compare_and_swap_{word}({address}, expected, REINTERPRET({word}, updated))"
                code.line(f"const {type} updated = {updated};")
                code.line(f"const {word} found = {swap};")
                code.line("if (found == expected) break;")
                code.line("expected = found;")

    def render_move(self, node: UOp) -> None:
        destination, to, source, start = self.evaluate(*node.src)
        nbytes = node.arg * node.src[0].dtype.itemsize
        if node.arg == 1:
            return self.code.line(f"{destination}[{to}] = {source}[{start}];")
        type = f"Bytes{min(nbytes, _WIDEST_MOVE)}"
        for k in range(-(-nbytes // _WIDEST_MOVE)):
            written = f"({self.space(node.src[0])} {type}*)({destination} + {to})"
            read = f"({self.space(node.src[2])} {type}*)({source} + {start})"
            self.code.line(f"({written})[{k}] = ({read})[{k}];")

    def render_copy(self, node: UOp) -> None:
        if (
            self.space(node.src[2]) != "GLOBAL"
        ):  # As a step of a group's loop, it may find its operand nearer.
            return self.render_move(node)
        destination, to, source, start = self.evaluate(*node.src)
        nbytes = node.arg * node.src[0].dtype.itemsize
        self.code.line(f"start_copy<{nbytes}>({destination} + {to}, {source} + {start});")

    def render_copied(self, node: UOp) -> None:
        self.code.line("finish_copies();")

    def render_fetch(self, node: UOp) -> None:
        fragments, which, tile, offset, lane = self.evaluate(*node.src)
        self.code.line(
            f"fetch<{node.arg[0]}, {node.arg[1]}>({fragments}[{which}], {tile} + {offset}, {lane});"
        )

    def render_multiply(self, node: UOp) -> None:
        sums, k, left, i, right, j = self.evaluate(*node.src)
        self.code.line(f"multiply({sums}[{k}], {left}[{i}], {right}[{j}]);")

    def render_unload(self, node: UOp) -> None:
        sums, which, slab, offset, lane = self.evaluate(*node.src)
        self.code.line(f"unload({sums}[{which}], {slab} + {offset}, {lane});")
