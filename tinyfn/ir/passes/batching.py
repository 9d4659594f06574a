"""Batching, as in vmap: pushes a MAP into its body, so that its members become an axis of every op that varies.

The result is always that of a Python loop over the members. Inside a branch or a loop that only some
members take, a mask of the *active* ones keeps the others from looping, having effects, or adding to
a sum. An output that is summed over the members is summed as early as linearity allows, so a shared
weight's gradient never exists once per member. A small update leaves the members that are not active as
they were, so no choice has to be made between the whole array before and after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tinyfn.ir import build, collectives, dtypes, origins
from tinyfn.ir.args import Callback, EachMember, NamedAxis, RangeKind, Routine, Type
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.flags import Flags, pick
from tinyfn.ir.nested import (
    Cond,
    Function,
    Map,
    Nested,
    Role,
    bundle,
    has_batching_rules,
    multi_result,
    results_of,
)
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.passes import scatters
from tinyfn.ir.passes.batching_rules import RULES, Axis, pushed_routine
from tinyfn.ir.passes.sums import is_zero, plus
from tinyfn.ir.passes.updates import is_small_part, lineage, passed_through
from tinyfn.ir.uop import UOp, const, users_of

# A branch with fewer nodes than this costs less than asking whether any member takes it.
_NODES_WORTH_SKIPPING = 8


class Form(Enum):
    """What a result of a pushed body holds."""

    SHARED = "shared"  # One value, equal for every member.
    MAPPED = "mapped"  # A value per member.
    SUMMED = "summed"  # The sum over the active members.


class Pushing(NamedTuple):
    axis: Axis
    mapped: Flags  # For each parameter.
    forms: tuple[Form, ...]  # For each result.
    masked: bool  # The body takes the mask of active members as one more parameter.
    differentiable: bool = False  # As for `push`.


def push(arg: Nested, operands: Sequence[UOp], last: bool = False, differentiable: bool = False) -> list[UOp]:
    """The results of a MAP. Inside, the members' axis comes first in every value, or `last`.

    Pushing loses derivative rules, which fit only a member's shapes. If the results must stay `differentiable`, each
    node that would lose something becomes a MAP of its own instead.
    """
    axis = Axis(arg.length, last, arg.axis)
    mapped = tuple(role is Role.SLICE for role in arg.inputs)
    forms = tuple(Form.MAPPED if role is Role.SLICE else Form.SUMMED for role in arg.outputs)
    pushed = push_body(arg.body, Pushing(axis, mapped, forms, False, differentiable))
    results = pushed(*(axis.take_from(x, 0) if flag else x for x, flag in zip(operands, mapped)))
    return [axis.move_to(x, 0) if form is Form.MAPPED else x for x, form in zip(results, forms)]


@per_body
def varying(
    body: Body, mapped: Flags, named: NamedAxis | None = None, size: int | None = None
) -> frozenset[UOp]:
    """The nodes that differ between members, given the parameters that do. Tokens never do.

    Given the number of members, `size`, a function that has its own batching rule is judged by that rule.
    """
    found = set(pick(body.params, mapped))
    outputs: dict[UOp, Flags] = {}
    for node in body.nodes:
        is_collective = named is not None and named in collectives.axes_of(node)
        if node.dtype is dtypes.token or (found.isdisjoint(node.src) and not is_collective):
            continue
        if node.op is Op.BARRIER and node.src[0] not in found:
            continue
        if node.op in NESTED:
            outputs[node] = spread_members(node, tuple(x in found for x in node.src), named, size)[1]
        elif is_collective and not collectives.varies(node, [source in found for source in node.src]):
            continue
        if node.op is not Op.GET or node.src[0] not in outputs or outputs[node.src[0]][node.arg]:
            found.add(node)
    return frozenset(found)


def spread_members(
    node: UOp, mapped: Flags, named: NamedAxis | None = None, size: int | None = None
) -> tuple[Flags, Flags]:
    """Which inputs and outputs of a nested node differ between members, given the sources that do."""
    if size is not None and any(mapped) and (rule := node.arg.batching_rule):
        return mapped, rule(size, named, mapped).mapped
    if size is not None and holds_batching_rules(node):  # They are run for the inner map first.
        pushed = _pushed_alone(node)
        found = varying(pushed, mapped, None if named == node.arg.axis else named, size)
        return mapped, tuple([x in found for x in pushed.results])

    def reach(body: Body, flags: Flags) -> list[bool]:
        diverges = any(flags[: node.arg.controls])
        found = varying(body, flags, None if named == node.arg.axis else named, size)
        return [x.dtype is not dtypes.token and (diverges or x in found) for x in body.results]

    return node.arg.spread(mapped, reach)


def holds_batching_rules(node: UOp) -> bool:
    """Whether a node is a vmap over functions that have their own rule for it."""
    return node.op is Op.MAP and node.arg.kind is RangeKind.OUTER and has_batching_rules(node.arg.body)


def _pushed_alone(node: UOp) -> Body:
    return Body.of(lambda *xs: push(node.arg, xs), node.src)


def _summable_sources(node: UOp, mapped: frozenset[UOp], masked: bool) -> tuple[UOp, ...] | None:
    """The sources whose sums give this node's sum. None if the node must be computed per member."""
    op, src = node.op, node.src
    if op in (Op.MUL, Op.DIV) and src[1] not in mapped and not masked:  # An empty sum times infinity is NaN.
        return src[:1]
    if op in VIEWS or op in (Op.ADD, Op.SUB, Op.NEG, Op.PAD, Op.CONCAT):
        return src
    if op is Op.REDUCE and node.arg.combiner is Op.ADD:
        return src
    if op is Op.SCATTER and node.arg.combiner is Op.ADD:
        return src[:2] if mapped.isdisjoint(src[2:]) else src[:1]
    if op is Op.GET and src[0].op in NESTED and not src[0].arg.batching_rule:
        return () if src[0].arg.outputs[node.arg] is Role.WHOLE else None
    return () if op is Op.CONTRACT else None


def _only_summed(body: Body, how: Pushing, mapped: frozenset[UOp]) -> set[UOp]:
    """The varying nodes that are wanted only as their sum, and can be computed as one."""
    wanted_whole = {x for x, form in zip(body.results, how.forms) if form is not Form.SUMMED}
    found = set()
    for node in reversed(body.nodes):
        summed = None
        if node in mapped and node not in wanted_whole and node.dtype.is_inexact:
            summed = _summable_sources(node, mapped, how.masked)
        if summed is not None:
            found.add(node)
        wanted_whole.update(node.src[len(summed or ()) :])
    return found


def _updated_in_place(body: Body, how: Pushing) -> dict[UOp, int]:
    """Under a mask, maps each node in which inactive members keep a parameter's value to that parameter's number.

    There are none beside a collective or a batching rule. Those read inactive members too, and must find what they
    would compute.
    """
    if not how.masked or Op.COLLECTIVE in body.ops or has_batching_rules(body):
        return {}
    usable = [flag and is_small_part(1, x.size) for x, flag in zip(body.params, how.mapped)]
    return {x: i for x, i in lineage(body).items() if usable[i]}


@per_body
def push_body(body: Body, how: Pushing) -> Body:
    return _Pusher(body, how).pushed()


class _Pusher:
    def __init__(self, body: Body, how: Pushing) -> None:
        self.body, self.how, self.axis = body, how, how.axis
        self.mapped = varying(body, how.mapped, how.axis.named, how.axis.size)
        self.summed = _only_summed(body, how, self.mapped)
        self.users = users_of(body.nodes)
        self.updated = _updated_in_place(body, how)
        types = [self.axis.type(x) if flag else x.type for x, flag in zip(body.params, how.mapped)]
        self.params = params([*types, Type((self.axis.size,), dtypes.bool_)] if how.masked else types)
        self.active = self.params[-1] if how.masked else None
        self.new = dict(zip(body.params, self.params))

    def pushed(self) -> Body:
        for node in self.body.nodes:
            if node not in self.new:
                self.new[node] = origins.derived(node, self.push_node, node)
        return Body(self.params, map(self.in_form, self.body.results, self.how.forms))

    def in_form(self, node: UOp, form: Form = Form.MAPPED) -> UOp:
        """The batched value of a node that has been pushed. By default it has a value for each member."""
        if form is Form.SHARED or node in self.summed or node.dtype is dtypes.token:
            return self.new[node]
        if form is Form.MAPPED:
            return self.new[node] if node in self.mapped else self.axis.repeat(self.new[node])
        if is_zero(node):
            return build.zeros(node)
        if node not in self.mapped and self.active is None and self.axis.size:
            return self.new[node] * self.axis.size
        members = self.while_active(node)
        return build.reduce(members, Op.ADD, [self.axis.position(members)])

    def while_active(self, node: UOp) -> UOp:
        """`node` per member, with zeros for those that are not active: their values may be NaN."""
        if self.active is None:
            return self.in_form(node)
        if node.op is Op.WINDOW:  # It stays a view.
            return RULES[node.op](self.axis, node, (self.while_active(node.src[0]),), (True,))
        members = self.in_form(node)
        return self.axis.select(self.active, members, build.zeros(members))

    def push_node(self, node: UOp) -> UOp:
        src = tuple([self.new[source] for source in node.src])
        flags = tuple([source in self.mapped for source in node.src])
        if node.op is Op.FUNCTION and node.arg.batching_rule:
            if any(flags):
                return bundle(self.push_by_rule(node, src, flags))
            if node not in self.mapped:  # Otherwise it holds a collective over these members.
                return node.with_src(src)
        is_ragged = node.op is Op.SIZED and any(flags[: node.arg.controls])
        if is_ragged and has_batching_rules(node.arg.body):
            raise TypeError(
                "vmap: a function with its own batching rule needs all members at once, but it is called amid work on "
                f"the size {node.arg.sizes[0]}, which differs between them. Use where(mask, x, y) in place of the mask."
            )
        if is_ragged or (
            self.how.differentiable and node in self.mapped and self.must_stay_mapped(node, flags)
        ):
            return bundle(self.as_map(node, src, flags))
        if node.op in NESTED and (node in self.mapped or self.active is not None):
            return bundle(self.push_nested(node, flags))
        if node.op is Op.COLLECTIVE and node.arg.axis == self.axis.named:
            return self.push_collective(node)
        if isinstance(node.arg, Routine):
            return bundle(pushed_routine(self.axis, node, src, flags)) if any(flags) else node.with_src(src)
        if node.op is Op.CALL and (any(flags) or self.active is not None):
            return bundle(self.push_call(node, flags))
        if node.op is Op.GET or node not in self.mapped:
            return node.with_src(src)
        if node in self.summed:
            return self.push_sum(node, flags)
        if node in self.updated and node.op is Op.ADD:
            terms = [self.new[x] if x in self.updated else self.while_active(x) for x in node.src]
            return node.with_src(tuple(terms))
        if node.op in ELEMENTWISE:
            return node.with_src(tuple([self.in_form(source) for source in node.src]))
        if node in self.updated and node.op is Op.SCATTER:
            src, flags = (src[0], self.update_while_active(node), *src[2:]), (flags[0], True, *flags[2:])
        return RULES[node.op](self.axis, node, src, flags)

    def update_while_active(self, node: UOp) -> UOp:
        """A scatter's updates per member. Those of a member that is not active change nothing."""
        assert self.active is not None
        updates, idle = self.in_form(node.src[1]), scatters.idle_updates(node, node.src[0])
        if idle.op is Op.GATHER:
            flags = tuple([x in self.mapped for x in idle.src])
            idle = RULES[Op.GATHER](self.axis, idle, tuple([self.new[x] for x in idle.src]), flags)
        else:
            idle = self.axis.repeat(idle)
        return self.axis.select(self.active, updates, idle)

    def push_collective(self, node: UOp) -> UOp:
        """Every member takes part, active or not."""
        members = self.axis.move_to(self.in_form(node.src[0]), 0)
        result = collectives.on_stack(node, members)
        return self.axis.take_from(result, 0) if node in self.mapped else _first_row(result)

    def push_sum(self, node: UOp, flags: Flags) -> UOp:
        if node.op is Op.CONTRACT:
            lhs, rhs, out, coarse = node.arg
            a, b = node.src
            if not all(flags) and self.active is None:
                src = [self.in_form(x, Form.SUMMED) if x in self.mapped else self.new[x] for x in node.src]
                return node.with_src(tuple(src))
            labels = self.axis.insert(lhs, -1), self.axis.insert(rhs, -1)
            return build.contract(self.while_active(a), self.while_active(b), *labels, out, coarse)
        summable = _summable_sources(node, self.mapped, self.how.masked) or ()
        summed = tuple([self.in_form(source, Form.SUMMED) for source in summable])
        if node.op is Op.SCATTER and len(summed) == 1:
            starts = [self.axis.move_to(self.in_form(start), 0) for start in node.src[2:]]
            updates = self.axis.move_to(self.while_active(node.src[1]), 0)
            return build.scatter(summed[0], updates, starts, node.arg.axes, Op.ADD)
        return node.with_src(summed + tuple([self.new[source] for source in node.src[len(summed) :]]))

    def push_by_rule(self, node: UOp, src: Sequence[UOp], flags: Flags) -> list[UOp]:
        """The rule gets every member, active or not."""
        axis = self.axis
        body, mapped = node.arg.batching_rule(axis.size, axis.named, flags)
        results = body(*(axis.move_to(x, 0) if flag else x for x, flag in zip(src, flags)))
        return [axis.take_from(x, 0) if flag else x for x, flag in zip(results, mapped)]

    def must_stay_mapped(self, node: UOp, flags: Flags) -> bool:
        """Whether a later transform has to see the node for one member.

        That goes for derivative rules, for callbacks, and for control flow in which members diverge: once pushed, its
        derivative would take in what inactive members compute.
        """
        if node.op in (Op.COND, Op.WHILE):
            return spread_members(node, flags, self.axis.named, self.axis.size)[0][0]
        if node.op is Op.FUNCTION:
            return node.arg.rule is not None and not getattr(node.arg.rule, "fits_any_shape", False)
        return node.op in (Op.MAP, Op.CALL)

    def as_map(self, node: UOp, src: Sequence[UOp], flags: Flags) -> list[UOp]:
        axis, body = self.axis, Body.of(lambda *xs: results_of(node.with_src(xs)), node.src)
        is_token = [x.dtype is dtypes.token for x in body.results]
        inputs = tuple([Role.SLICE if flag else Role.WHOLE for flag in flags])
        outputs = tuple([Role.WHOLE if flag else Role.SLICE for flag in is_token])
        stacks = multi_result(Map((body,), inputs, outputs, axis.size, RangeKind.OUTER, axis=axis.named), src)
        if node.op is Op.CALL:
            return stacks
        differs = spread_members(node, flags, axis.named, axis.size)[1]
        return [x if flag or token else _first_row(x) for x, flag, token in zip(stacks, differs, is_token)]

    def push_nested(self, node: UOp, flags: Flags) -> list[UOp]:
        users, keeps_rule = self.users[node], self.how.differentiable or node.arg.rule is None
        arg: Nested = node.arg if keeps_rule else node.arg.but(rule=None)
        if holds_batching_rules(node):  # They are run for the inner map first.
            arg = Function.of(_pushed_alone(node))
            node = UOp(Op.FUNCTION, node.dtype, node.src, arg)
        inputs, outputs = spread_members(node, flags, self.axis.named, self.axis.size)
        summed = {user.arg for user in users if user in self.summed}
        unsummed = [Form.MAPPED if flag else Form.SHARED for flag in outputs]
        forms = tuple(Form.SUMMED if o in summed else form for o, form in enumerate(unsummed))
        operands = [self.in_form(x) if flag else self.new[x] for x, flag in zip(node.src, inputs)]
        if node.op in (Op.COND, Op.WHILE) and inputs[0]:
            diverging = self.diverging_branches if node.op is Op.COND else self.diverging_loop
            return diverging(arg, operands, Pushing(self.axis, inputs, forms, True))
        mask = [] if self.active is None else [self.active]
        if node.op is Op.WHILE and self.active is not None:
            operands[0] &= build.reduce(self.active, Op.OR, [0])
        axis = self.axis._replace(named=None) if arg.axis == self.axis.named else self.axis
        how = Pushing(axis, inputs, forms, bool(mask), self.how.differentiable)
        bodies = tuple(push_body(body, how) for body in arg.bodies)

        def swap_rows(x: UOp, role: Role, mapped: bool) -> UOp:
            """A loop's rows come before the members' axis."""
            return build.moveaxis(x, 0, 1) if role is Role.SLICE and mapped and not self.axis.last else x

        operands = [*map(swap_rows, operands, arg.inputs, inputs), *mask]
        batched = arg.but(bodies=bodies, inputs=arg.inputs + (Role.WHOLE,) * len(mask))
        return [*map(swap_rows, multi_result(batched, operands), arg.outputs, outputs)]

    def restrict(self, members: UOp) -> UOp:
        return members if self.active is None else members & self.active

    def diverging_branches(self, arg: Nested, operands: list[UOp], how: Pushing) -> list[UOp]:
        """Runs each branch that some member takes, and picks each member's results."""
        # An effect, or an array that every branch updates in place, goes through one branch after another.
        threaded = _passed_on(arg, how) | _tokens(arg.body)
        kept = {o: i for o, i in passed_through(arg).items() if how.mapped[i] and how.forms[o] is Form.MAPPED}
        combined: list[UOp] = []
        for number, branch in enumerate(arg.bodies):
            takers = self.restrict(operands[0].eq(number))
            results = _unless_empty(push_body(branch, how), [*operands, takers], kept | threaded)
            for o, (result, form) in enumerate(zip(results, how.forms)):
                if o in threaded:
                    operands[threaded[o]] = result
                elif combined and form is Form.SUMMED:
                    results[o] = plus(combined[o], result)
                elif combined:
                    results[o] = self.axis.select(takers, result, combined[o])
            combined = results
        return combined

    def diverging_loop(self, arg: Nested, operands: list[UOp], how: Pushing) -> list[UOp]:
        """Loops until every member is done. Those that finish early keep their carries."""
        step = push_body(arg.body, how)
        operands[0] = self.restrict(operands[0])
        carried, in_place = {o: i for i, o in arg.carries}, _passed_on(arg, how)

        def masked_step(_: UOp, *inputs: UOp) -> list[UOp]:
            running = inputs[0]
            results = step(*inputs, running)
            for o, (result, form) in enumerate(zip(results, how.forms)):
                if form is Form.MAPPED and o not in in_place:
                    idle = inputs[carried[o]] if o in carried else build.zeros(result)
                    results[o] = self.axis.select(running, result, idle)
            return [build.reduce(results[0], Op.OR, [0]), *results]

        operands = [build.reduce(operands[0], Op.OR, [0]), *operands]
        body = Body.of(masked_step, operands)
        looped = arg.but(bodies=(body,), inputs=(Role.CARRY, *arg.inputs), outputs=(Role.CARRY, *arg.outputs))
        return multi_result(looped, operands)[1:]

    def push_call(self, node: UOp, flags: Flags) -> list[UOp]:
        host: Callback = node.arg
        axis, src = self.axis, [self.new[source] for source in node.src]
        if not any(flags):  # It runs once, unless no member is here.
            assert self.active is not None
            call = Body.of(lambda *xs: results_of(node.with_src(xs[:-1])), [*node.src, self.active])
            return _unless_empty(call, [*src, self.active], _tokens(call))
        stacked = [Type((axis.size, *t.shape), t.dtype) for t in host.results]
        types = tuple(t if t.dtype is dtypes.token else rows for t, rows in zip(host.results, stacked))
        if host.batched:
            operands = [
                build.reshape(x, (1, *x.shape))
                if host.broadcasts and not flag
                else axis.move_to(self.while_active(old), 0)
                for old, x, flag in zip(node.src, src, flags)
            ]
            results = multi_result(host._replace(results=types), operands)
        else:
            operands = [axis.move_to(x, 0) if flag else x for x, flag in zip(src, flags)]
            active = const(True, dtypes.bool_, (axis.size,)) if self.active is None else self.active
            each = host._replace(function=EachMember(host, flags), results=types)
            results = multi_result(each, [active, *operands])
        return [x if x.dtype is dtypes.token else axis.take_from(x, 0) for x in results]


def _first_row(stack: UOp) -> UOp:
    """Of rows that are all equal."""
    if not stack.shape[0]:
        return const(0, stack.dtype, stack.shape[1:])
    return build.reshape(build.shrink_axis(stack, 0, 0, 1), stack.shape[1:])


def _passed_on(arg: Nested, how: Pushing) -> dict[int, int]:
    """Maps each output of a loop or branch in which inactive members keep an input's value to that input."""
    updated = [_updated_in_place(body, how) for body in arg.bodies]
    first = {  # Of two outputs that start from one input, only one can take its place.
        i: o
        for o, i in reversed(passed_through(arg).items())
        if how.forms[o] is Form.MAPPED
        and all(body.results[o] in each for body, each in zip(arg.bodies, updated))
    }
    return {o: i for i, o in first.items()}


def _tokens(body: Body) -> dict[int, int]:
    """Maps each result that is a token, and so orders effects, to the token parameter that comes before it."""
    before = [i for i, x in enumerate(body.params) if x.dtype is dtypes.token]
    return {o: before[0] for o, x in enumerate(body.results) if x.dtype is dtypes.token}


def _unless_empty(body: Body, operands: list[UOp], kept: dict[int, int]) -> list[UOp]:
    """Applies `body`, whose last operand is a mask. If that is empty, each result is its `kept` operand, or zeros."""
    is_cheap = len(body.nodes) - len(body.params) < _NODES_WORTH_SKIPPING and not body.inner
    if (is_cheap and Op.CALL not in body.ops) or Op.COLLECTIVE in body.ops:  # Other devices may not skip it.
        return body(*operands)
    operands = [build.cast(build.reduce(operands[-1], Op.OR, [0]), dtypes.int32), *operands]
    inputs = params(operands)
    nothing = [inputs[1 + kept[o]] if o in kept else build.zeros(x) for o, x in enumerate(body.results)]
    bodies = Body(inputs, nothing), Body(inputs, body(*inputs[1:]))
    return multi_result(Cond.of(*bodies), operands)
