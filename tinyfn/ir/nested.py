"""The arguments of the nodes that apply bodies: FUNCTION, MAP, SCAN, WHILE, COND and SIZED.

All six have one layout. Source k feeds parameter k of every body, and each input and output has a role. So one rule
for each transform covers them all. What is particular to an op is in its own subclass of `Nested`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import starmap
from typing import Any, ClassVar, NamedTuple, Self

from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import Callback, Exchange, NamedAxis, RangeKind, Routine, Type
from tinyfn.ir.body import Body, cached_property, per_body
from tinyfn.ir.flags import Flags
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.sizes import Size, Symbol, largest, maximum
from tinyfn.ir.uop import UOp


class Role(Enum):
    WHOLE = "whole"  # An input that every step sees, or an output summed over the steps.
    SLICE = "slice"  # An input with one row per step, or an output stacked from the steps.
    CARRY = "carry"  # The k-th carried output is the next step's k-th carried input.

    # Enum's own is written in Python, and a node may have thousands of roles.
    __hash__: Any = object.__hash__


class Batched(NamedTuple):
    """What a function's own batching rule makes of it."""

    body: Body  # It takes and returns the values of all members at once, stacked along their first axis.
    mapped: Flags  # Which results are such stacks. The others are shared.


# From the number of members, their named axis if they have one, and which sources differ between them.
BatchingRule = Callable[[int, NamedAxis | None, Flags], Batched]


@dataclass(frozen=True)
class Nested:
    """The layout that the six ops share."""

    op: ClassVar[Op]
    bodies: tuple[Body, ...]
    inputs: tuple[Role, ...]
    outputs: tuple[Role, ...]
    # Equal nodes are one object, so their cotangents are summed first. That is wrong if a custom reverse rule inside
    # is not linear. Each such application has its own ordinal, which keeps it apart from the others.
    ordinal: int = field(default=0, kw_only=True)

    # Defaults for the fields that only some subclasses have, so that a pass can read them from any of the six.
    length = 1
    reverse = False
    kind = RangeKind.SERIAL
    axis = None  # type: NamedAxis | None
    rule = None  # type: Any
    sizes = ()  # type: tuple[Symbol, ...]
    bounds = ()  # type: tuple[Size, ...]

    @property
    def controls(self) -> int:
        """How many of the first inputs the node needs itself, whether or not a body reads them."""
        return 1 if self.op in (Op.COND, Op.WHILE) else len(self.sizes)

    @property
    def body(self) -> Body:
        return self.bodies[0]

    @property
    def has_own_derivative(self) -> bool:
        """Whether a custom rule replaces the body's derivative. No pass may then change the inputs or outputs."""
        return hasattr(self.rule, "covered")

    @property
    def batching_rule(self) -> BatchingRule | None:
        """The rule that says what a MAP makes of this node, if that is not what a loop over its body would."""
        return getattr(self.rule, "batched", None)

    def outer_type(self, x: UOp, role: Role) -> Type:
        """The type that a parameter or a result of the body has outside it."""
        return Type((self.length, *x.shape), x.dtype) if role is Role.SLICE else x.type

    @cached_property
    def results(self) -> tuple[Type, ...]:
        return tuple(starmap(self.outer_type, zip(self.body.results, self.outputs, strict=True)))

    @cached_property
    def carries(self) -> list[tuple[int, int]]:
        """The position of each carry among the inputs and among the outputs."""
        inputs = [i for i, role in enumerate(self.inputs) if role is Role.CARRY]
        outputs = [o for o, role in enumerate(self.outputs) if role is Role.CARRY]
        return list(zip(inputs, outputs, strict=True))

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def spread(
        self, inputs: Iterable[bool], reach: Callable[[Body, Flags], Iterable[bool]]
    ) -> tuple[Flags, Flags]:
        """Which inputs and outputs end up with a property that flows forward, such as having a tangent.

        `reach` says which results of a body have the property, given which parameters do. A carry that gains it in
        one step brings it into the next, so this repeats until nothing changes.
        """
        flags = list(inputs)
        while True:
            outputs = [any(each) for each in zip(*(reach(body, tuple(flags)) for body in self.bodies))]
            late = [i for i, o in self.carries if outputs[o] and not flags[i]]
            if not late:
                break
            for i in late:
                flags[i] = True
        for i, o in self.carries:
            outputs[o] = flags[i]
        return tuple(flags), tuple(outputs)


@dataclass(frozen=True)
class Function(Nested):
    op: ClassVar[Op] = Op.FUNCTION
    # A custom derivative or a checkpoint, from `transforms/rules.py`. Rules are stripped before lowering.
    rule: Any = None

    @staticmethod
    def of(body: Body, rule: Any = None) -> Function:
        return Function((body,), (Role.WHOLE,) * len(body.params), (Role.WHOLE,) * len(body.results), rule)


@dataclass(frozen=True)
class Map(Nested):
    """Its steps, called *members*, are independent of each other."""

    op: ClassVar[Op] = Op.MAP
    length: int = field()  # A bare `field()` makes it required, in spite of the default in Nested.
    # OUTER for a vmap, DEVICE for a shard_map, and THREAD if threads share the members.
    kind: RangeKind = field()
    block: int | None = None  # At most this many members are in memory at once.
    axis: NamedAxis | None = None  # The collectives inside that have this axis are over these members.


@dataclass(frozen=True)
class Scan(Nested):
    op: ClassVar[Op] = Op.SCAN
    length: int = field()
    reverse: bool = False  # From the last row to the first.
    kind: RangeKind = RangeKind.SERIAL  # THREAD if one thread of a GPU runs the whole loop.


@dataclass(frozen=True)
class While(Nested):
    op: ClassVar[Op] = Op.WHILE
    kind: RangeKind = RangeKind.SERIAL  # As for a Scan.


@dataclass(frozen=True)
class Cond(Nested):
    """Its first input is the number of the body to apply, which is in range."""

    op: ClassVar[Op] = Op.COND

    @staticmethod
    def of(*bodies: Body) -> Cond:
        return Cond(bodies, (Role.WHOLE,) * len(bodies[0].params), (Role.WHOLE,) * len(bodies[0].results))


@dataclass(frozen=True)
class Sized(Nested):
    """The scope of some dynamic sizes. Seen from outside, its inputs and outputs are padded to the `bounds`."""

    op: ClassVar[Op] = Op.SIZED
    sizes: tuple[Symbol, ...] = field()
    bounds: tuple[Size, ...] = field()

    @staticmethod
    def of(body: Body, sizes: tuple[Symbol, ...], bounds: tuple[Size, ...]) -> Sized:
        roles = (Role.WHOLE,) * len(body.params), (Role.WHOLE,) * len(body.results)
        return Sized((body,), *roles, sizes, bounds)

    def outer_type(self, x: UOp, role: Role) -> Type:
        bounds = dict(zip(self.sizes, self.bounds))
        return Type(tuple([n if (m := largest(n, bounds)) == n else maximum(m, 0) for n in x.shape]), x.dtype)


def multi_result(arg: Nested | Callback | Routine | Exchange, sources: Iterable[UOp]) -> list[UOp]:
    """Builds a nested node or a CALL, and returns a GET for each of its results."""
    return results_of(UOp(arg.op if isinstance(arg, Nested) else Op.CALL, dtypes.void, tuple(sources), arg))


def results_of(node: UOp) -> list[UOp]:
    if node.op is Op.TUPLE:
        return list(node.src)
    return [UOp(Op.GET, type.dtype, (node,), position) for position, type in enumerate(node.arg.results)]


def bundle(results: Iterable[UOp]) -> UOp:
    """What replaces a node with several results: each GET of it turns into one of these."""
    return UOp(Op.TUPLE, dtypes.void, tuple(results))


def with_bodies(node: UOp, src: tuple[UOp, ...], change: Callable[[Body], Body]) -> UOp:
    """A nested node on other sources, with `change` applied to each of its bodies."""
    bodies = tuple(map(change, node.arg.bodies))
    arg = node.arg if bodies == node.arg.bodies else node.arg.but(bodies=bodies)
    return UOp(node.op, node.dtype, src, arg)


def rewrite_everywhere(body: Body, ops: Set[Op], rule: Callable[[UOp, UOp], UOp]) -> Body:
    """The driver of simple passes. It visits each body at any depth once, and carries the user's lines along.

    A node with one of `ops` becomes `rule(old, new)`, where `new` is the node with its sources and bodies rewritten.
    """
    done: dict[tuple[Body, object], Body] = {}

    def visit(body: Body) -> Body:
        if body.ops.isdisjoint(ops):
            return body
        if (key := (body, origins.active.table)) not in done:
            done[key] = Body(body.params, rebuild(body.results, make, {}))
        return done[key]

    def make(old: UOp, src: tuple[UOp, ...]) -> UOp:
        new = with_bodies(old, src, visit) if old.op in NESTED else old.with_src(src)
        return rule(old, new) if old.op in ops else new

    try:
        return visit(body)
    finally:
        done.clear()  # The two functions above form a cycle, which would keep the graphs until it is collected.


def while_loop(step: Callable[..., list[UOp]], carries: Sequence[UOp], shared: Sequence[UOp]) -> list[UOp]:
    """Repeats `carries = step(*carries, *shared)` while the first carry is true. Any further results are summed."""
    body, carried = Body.of(step, [*carries, *shared]), (Role.CARRY,) * len(carries)
    inputs = carried + (Role.WHOLE,) * len(shared)
    outputs = carried + (Role.WHOLE,) * (len(body.results) - len(carries))
    return multi_result(While((body,), inputs, outputs), [*carries, *shared])


def may_not_return(node: UOp) -> bool:
    """Whether a node may hang, raise or wait. It must then not be moved out of the loop or branch that guards it."""
    if node.op is Op.CALL:
        return not isinstance(node.arg, Routine)
    if node.op in (Op.WHILE, Op.COLLECTIVE):
        return True
    return node.op in NESTED and any(map(_holds_risk, node.arg.bodies))


@per_body
def _holds_risk(body: Body) -> bool:
    has_candidates = not body.ops.isdisjoint((Op.WHILE, Op.CALL, Op.COLLECTIVE))
    return has_candidates and any(map(may_not_return, body.nodes))


@per_body
def has_user_code(body: Body, op: Op) -> bool:
    """Whether there is, at any depth, a CALL of the user's Python or a FUNCTION with rules that the user wrote."""
    if op not in body.ops:
        return False
    held = (node.arg if op is Op.CALL else node.arg.rule for node in body.nodes if node.op is op)
    return any(getattr(x, "from_user", False) for x in held) or any(has_user_code(x, op) for x in body.inner)


@per_body
def has_batching_rules(body: Body) -> bool:
    """Whether there is, at any depth, a FUNCTION with its own rule for `vmap`."""
    if Op.FUNCTION not in body.ops:
        return False
    is_here = any(node.op is Op.FUNCTION and node.arg.batching_rule for node in body.nodes)
    return is_here or any(map(has_batching_rules, body.inner))
