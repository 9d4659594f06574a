"""UOp, the one immutable and interned node of every stage, and the walks over graphs of them."""

from __future__ import annotations

import heapq
import math
import struct
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from tinyfn.ir import dtypes
from tinyfn.ir.args import Const, Shape, Type
from tinyfn.ir.dtypes import DType, Scalar
from tinyfn.ir.interning import InternTable
from tinyfn.ir.ops import COMPARISONS, Op, Opcode
from tinyfn.ir.proofs import note_array_sizes
from tinyfn.ir.shapes import SHAPE_RULES
from tinyfn.ir.sizes import Dim, is_dynamic

_TABLE = InternTable()
_MOST_ELEMENTS = 1 << 56  # More than any machine can address, and no offset in bytes overflows 64 bits.
_float_bits = struct.Struct("dd").pack
_Operator = Callable[["UOp", "UOp | Scalar"], "UOp"]


def _check_unusual(shape: Shape) -> None:
    """For a shape that is empty, huge or dynamic."""
    if math.prod([n for n in shape if n and not is_dynamic(n)]) > _MOST_ELEMENTS:
        raise ValueError(f"an array of shape {shape} is too large: it may have at most 2**56 elements.")
    note_array_sizes(*shape, math.prod(shape))


def _operator(op: Op) -> _Operator:
    compares = op in COMPARISONS
    return lambda x, y: UOp(op, dtypes.bool_ if compares else x.dtype, (x, x.like(y)))


class UOp:
    """An operation applied to sources. Equal nodes are one object, so `is` and `==` agree.

    The arithmetic operators build nodes, and accept Python scalars on either side.
    """

    __slots__ = ("op", "dtype", "src", "arg", "shape", "size", "key", "__weakref__")
    op: Any  # An Op, or inside a kernel also a KernelOp.
    dtype: DType
    src: tuple[UOp, ...]
    arg: Any
    shape: Shape
    size: int
    key: tuple[Any, ...]  # What it is interned by.

    def __new__(cls, op: Opcode, dtype: DType, src: tuple[UOp, ...] = (), arg: Any = None) -> UOp:
        key: tuple[Any, ...] = (op, dtype, src, arg)
        if not src and op is Op.CONST and dtype.is_inexact:
            # 0.0 == -0.0 and NaN != NaN, so floats are told apart by their bits.
            key = (op, dtype, _float_bits(arg.value.real, arg.value.imag), arg.shape)
        # This is `_TABLE.find`, written out, since nothing in the compiler runs more often.
        for reference in _TABLE.by_hash.get(code := hash(key), ()):
            if (node := reference()) is not None and node.key == key:
                return node
        node = object.__new__(cls)
        node.op, node.dtype, node.src, node.arg, node.key = op, dtype, src, arg, key
        shape = node.shape = rule(src, arg) if (rule := SHAPE_RULES.get(op)) else ()
        size = node.size = math.prod(shape)
        if type(size) is not int or not 0 < size <= _MOST_ELEMENTS:
            _check_unusual(shape)
        return _TABLE.add(node, code)

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"

    @property
    def type(self) -> Type:
        return tuple.__new__(Type, (self.shape, self.dtype))  # Twice as quick as calling the class.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_src(self, src: tuple[UOp, ...]) -> UOp:
        """The same operation on other sources."""
        if src == self.src:
            return self
        if self.op is Op.GET and src[0].op is Op.TUPLE:
            return src[0].src[self.arg]
        return UOp(self.op, self.dtype, src, self.arg)

    def like(self, value: UOp | Scalar) -> UOp:
        """A Python scalar as a constant of this node's type. A node is returned as it is."""
        return value if isinstance(value, UOp) else const(value, self.dtype, self.shape)

    def apply(self, op: Op, *others: UOp | Scalar) -> UOp:
        """An elementwise operation whose result has this node's type."""
        return UOp(op, self.dtype, (self, *map(self.like, others)))

    def compare(self, op: Op, other: UOp | Scalar) -> UOp:
        return UOp(op, dtypes.bool_, (self, self.like(other)))

    eq: ClassVar[_Operator] = _operator(Op.EQ)  # `==` compares the nodes themselves.
    ne: ClassVar[_Operator] = _operator(Op.NE)
    __lt__: ClassVar[_Operator] = _operator(Op.LT)
    __le__: ClassVar[_Operator] = _operator(Op.LE)
    __add__: ClassVar[_Operator] = _operator(Op.ADD)
    __radd__: ClassVar[_Operator] = _operator(Op.ADD)
    __mul__: ClassVar[_Operator] = _operator(Op.MUL)
    __rmul__: ClassVar[_Operator] = _operator(Op.MUL)
    __sub__: ClassVar[_Operator] = _operator(Op.SUB)
    __truediv__: ClassVar[_Operator] = _operator(Op.DIV)
    __and__: ClassVar[_Operator] = _operator(Op.AND)
    __xor__: ClassVar[_Operator] = _operator(Op.XOR)
    __lshift__: ClassVar[_Operator] = _operator(Op.SHL)
    __rshift__: ClassVar[_Operator] = _operator(Op.SHR)

    def __or__(self, other: UOp | Scalar) -> UOp:  # Were it assigned, mypy would take it for `type.__or__`.
        return self.apply(Op.OR, other)

    def __gt__(self, other: UOp | Scalar) -> UOp:
        return self.like(other) < self

    def __ge__(self, other: UOp | Scalar) -> UOp:
        return self.like(other) <= self

    def __neg__(self) -> UOp:
        return self.apply(Op.NEG)

    def __abs__(self) -> UOp:
        return UOp(Op.ABS, dtypes.REAL_PART.get(self.dtype, self.dtype), (self,))

    def __invert__(self) -> UOp:
        return self.apply(Op.NOT)

    def __rsub__(self, other: Scalar) -> UOp:
        return self.like(other) - self

    def __rtruediv__(self, other: Scalar) -> UOp:
        return self.like(other) / self


def const(value: Scalar, dtype: DType, shape: Shape = ()) -> UOp:
    if type(value) is Dim:
        return UOp(Op.SIZE, dtype, (), Const(value, shape))
    return UOp(Op.CONST, dtype, (), Const(dtype.round(value), shape))


def toposort(roots: Iterable[UOp], stop: Container[UOp] = ()) -> list[UOp]:
    """Every node that `roots` need, each after its sources. The walk neither lists nor goes below those in `stop`."""
    order: list[UOp] = []
    seen: set[UOp] = set()
    path: list[UOp] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen and node not in stop:
                seen.add(node)
                if not seen.issuperset(node.src):
                    path.append(node)
                    pending.append(iter(node.src))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def users_of(nodes: Iterable[UOp]) -> dict[UOp, list[UOp]]:
    """The users of each of `nodes`, once per use. The nodes come in topological order."""
    users: dict[UOp, list[UOp]] = {}
    for node in nodes:
        users[node] = []
        for source in node.src:
            users[source].append(node)
    return users


def dependents(nodes: Iterable[UOp], seeds: Iterable[UOp]) -> set[UOp]:
    """`seeds`, and those of `nodes` (in topological order) that are computed from one."""
    found = set(seeds)
    for node in nodes:
        if not found.isdisjoint(node.src):
            found.add(node)
    return found


def reordered(nodes: Sequence[UOp], after: Mapping[UOp, Iterable[UOp]]) -> Sequence[UOp]:
    """A topological order in which each node also follows those in `after[node]`, unless that makes a cycle."""
    if not after:
        return nodes
    position, users = {node: k for k, node in enumerate(nodes)}, users_of(nodes)
    # For each node, how many of its sources, and of the others that it should follow, are not yet in the order.
    waiting, unmet = {node: len(node.src) for node in nodes}, dict.fromkeys(nodes, 0)
    awaited_by: dict[UOp, list[UOp]] = {}
    for node, earlier in after.items():
        for other in earlier:
            awaited_by.setdefault(other, []).append(node)
            unmet[node] += 1
    order: dict[UOp, None] = {}
    ready = sorted((unmet[node] > 0, position[node]) for node in nodes if not node.src)
    while ready:
        node = nodes[heapq.heappop(ready)[1]]
        if node in order:
            continue
        order[node] = None
        for counts, others in ((waiting, users[node]), (unmet, awaited_by.get(node, ()))):
            for other in others:
                counts[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready, (unmet[other] > 0, position[other]))
    return list(order)
