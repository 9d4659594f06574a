"""Separates the linear part of a differentiated graph from the primal part.

A nested node that computes both becomes two: a primal one, which also returns the *residuals*, and a
linear one, which reads them. Afterwards a node is linear exactly if it is computed from a tangent.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.flags import Flags, merge, omit, pick
from tinyfn.ir.nested import Nested, Role, bundle, may_not_return, multi_result, results_of
from tinyfn.ir.ops import ELEMENTWISE, NESTED, TRANSCENDENTAL, VIEWS, Op
from tinyfn.ir.passes.updates import is_small_part
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.sizes import typical
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.autodiff.counted_loops import counting, is_counted, repeated
from tinyfn.transforms.rules import Checkpoint, Linear, Primitive

# The ops worth recomputing. They give the same bits in any kernel, so a comparison comes out as in the forward pass.
_CHEAP = VIEWS | ELEMENTWISE - TRANSCENDENTAL - {Op.THREEFRY, Op.REM, Op.FMA}
_MOST_BASES = 4  # A residual is kept if recomputing it would take more values than this, however small.


class Separator:
    """Separates more of one graph at each call."""

    def __init__(self, tangents: Iterable[UOp]) -> None:
        self.linear: set[UOp] = set(tangents)
        self._new: dict[UOp, UOp] = {}

    def __call__(self, roots: Sequence[UOp]) -> list[UOp]:
        new, linear = self._new, self.linear
        for node in toposort(roots, new):
            src = tuple([new[source] for source in node.src])
            result = node.with_src(src)
            if linear.isdisjoint(src):
                pass
            elif node.op in NESTED:
                result = origins.derived(node, self._nested, result)
            elif node.op is Op.BARRIER and src[0] not in linear:
                result = src[0]
            else:
                linear.add(result)
            new[node] = result
            origins.inherit(result, node)
        return [new[root] for root in roots]

    def _nested(self, node: UOp) -> UOp:
        inputs, outputs = spread_linearity(node.arg, [source in self.linear for source in node.src])
        if all(outputs):
            self.linear.add(node)
            return node
        primal, linear = _split(node, inputs, outputs)
        self.linear.update(x for result in linear for x in (result, *result.src))
        return bundle(merge(outputs, linear, primal))


def spread_linearity(arg: Nested, inputs: Sequence[bool]) -> tuple[Flags, Flags]:
    """Which inputs and outputs of a nested node are linear, given the sources that are."""
    if isinstance(arg.rule, Linear | Primitive):
        return tuple(inputs), (True,) * len(arg.outputs)

    def reach(body: Body, flags: Flags) -> list[bool]:
        results, linear = separated(body, flags)
        return [result in linear for result in results]

    return arg.spread(inputs, reach)


@per_body
def separated(body: Body, flags: Flags) -> tuple[list[UOp], set[UOp]]:
    """The body's results once separated, and the linear nodes among all that they need."""
    separator = Separator(pick(body.params, flags))
    return separator(body.results), separator.linear


def residuals_of(roots: Sequence[UOp], linear: set[UOp], free: Iterable[UOp] = ()) -> list[UOp]:
    """The primal nodes to keep so that `roots`, which are linear, can be computed later.

    A view or a cheap function is recomputed if the values that it needs take no more memory than it does. Those
    in `free` cost nothing to keep here. But a loop further out may have to stack them, so a small part is kept.
    """
    nodes = toposort(roots)
    costless = set(free)
    base: dict[UOp, set[UOp]] = {}  # For a node that is recomputed: the costly values that it needs.
    for node in nodes:
        if node in linear or node in costless:
            continue
        if node.dtype is dtypes.token or (not node.src and node.op is not Op.PARAM):
            base[node] = set()
        elif _is_cheap(node) and not _is_small_slice(node):
            bases = {found for x in node.src if x not in costless for found in base.get(x, [x])}
            if len(bases) <= _MOST_BASES and typical(sum(x.type.nbytes for x in bases)) <= typical(
                node.type.nbytes
            ):
                base[node] = bases
    needed, kept = set(roots), []
    for node in reversed(nodes):
        if node in needed and node.dtype is not dtypes.token:
            if node in linear or node in base:
                needed.update(node.src)
            else:
                kept.append(node)
    return kept[::-1]


def _is_cheap(node: UOp) -> bool:
    """Whether the node may be recomputed. Eager code rounds some complex functions differently, as NumPy does."""
    return node.op in _CHEAP and not (node.op in (Op.MUL, Op.ABS, Op.SQRT) and node.src[0].dtype.is_complex)


def _is_small_slice(node: UOp) -> bool:
    return node.op is Op.SHRINK and is_small_part(node.size, node.src[0].size)


def closed_over(inputs: Sequence[UOp | None], fresh: Sequence[UOp], roots: Sequence[UOp]) -> Body:
    """A body that computes `roots`, with the parameters `fresh` for `inputs`. Effects are not run a second time."""
    replacements = {x: new for x, new in zip(inputs, fresh) if x is not None}
    tokens = {x: build.zeros(x) for x in toposort(roots, replacements) if x.dtype is dtypes.token}
    return Body(fresh, substitute(roots, tokens | replacements))


def _split(node: UOp, inputs: Flags, outputs: Flags) -> tuple[Sequence[UOp], Sequence[UOp]]:
    """The primal and the linear results of a nested node."""
    if node.op is Op.WHILE:
        return _split_while(node, inputs, outputs)
    arg: Nested = node.arg
    rule = arg.rule if isinstance(arg.rule, Checkpoint) else None
    if node.op is Op.FUNCTION:  # Of a function's rules, only a checkpoint stays.
        arg = arg.but(rule=rule)
    parts = [separated(body, inputs) for body in arg.bodies]
    roots = [pick(results, outputs) for results, _ in parts]
    looped = node.op in (Op.SCAN, Op.MAP)

    # Each residual is an input that the linear node can read too, or is hoisted out of the loop, or is stored.
    readable = [not flag and role is not Role.CARRY for flag, role in zip(inputs, arg.inputs)]
    readable_params = set(pick(arg.body.params, readable))
    free = readable_params | (_invariant(roots[0], parts[0][1], arg) if looped else set())
    kept = [
        _saved(each, linear, rule) if rule else residuals_of(each, linear, free)
        for each, (_, linear) in zip(roots, parts)
    ]
    hoisted = [x for x in kept[0] if x in free and x not in readable_params]
    stored = [(b, x) for b, each in enumerate(kept) for x in each if x not in free]  # With its body's number.
    hoisted_roles = (Role.WHOLE,) * len(hoisted)
    stored_roles = (Role.SLICE if looped else Role.WHOLE,) * len(stored)
    # What is hoisted is computed once, for both loops, so that they see the same bits.
    outside = substitute(hoisted, dict(zip(arg.body.params, node.src)))

    # A checkpoint recomputes from its inputs, a branch needs its index, and a SIZED node its sizes.
    used = {x for each in kept for x in each}
    taken = [
        flag or (ok and (x in used or rule is not None or i < arg.controls))
        for i, (x, flag, ok) in enumerate(zip(arg.body.params, inputs, readable))
    ]
    common = [*pick(arg.body.params, taken), *hoisted]
    fresh = params([*common, *(x for _, x in stored)])
    primal_bodies, linear_bodies = [], []
    for own, (results, _) in enumerate(parts):  # A branch gives zeros for the residuals of the others.
        given = [*omit(results, outputs), *(x if b == own else build.zeros(x) for b, x in stored)]
        primal_bodies.append(Body.between([*omit(arg.body.params, inputs), *hoisted], given))
        read = [*common, *(x if b == own else None for b, x in stored)]
        linear_bodies.append(closed_over(read, fresh, roots[own]))

    in_roles, out_roles = omit(arg.inputs, inputs) + hoisted_roles, omit(arg.outputs, outputs) + stored_roles
    primal_arg = arg.but(bodies=tuple(primal_bodies), inputs=in_roles, outputs=out_roles)
    primal = multi_result(primal_arg, [*omit(node.src, inputs), *outside])
    in_roles, count = pick(arg.inputs, taken) + hoisted_roles + stored_roles, len(primal) - len(stored)
    linear_arg = arg.but(bodies=tuple(linear_bodies), inputs=in_roles, outputs=pick(arg.outputs, outputs))
    return primal[:count], multi_result(linear_arg, [*pick(node.src, taken), *outside, *primal[count:]])


def _split_while(node: UOp, inputs: Flags, outputs: Flags) -> tuple[Sequence[UOp], Sequence[UOp]]:
    """A WHILE has no known length to stack residuals by. So the linear loop repeats the primal steps as well."""
    arg: Nested = node.arg
    body = Body.between(omit(arg.body.params, inputs), omit(separated(arg.body, inputs)[0], outputs))
    primal = arg.but(bodies=(body,), inputs=omit(arg.inputs, inputs), outputs=omit(arg.outputs, outputs))
    if is_counted(arg):
        return multi_result(primal, omit(node.src, inputs)), pick(results_of(node), outputs)
    *results, steps = counting(primal, omit(node.src, inputs))
    return results, pick(repeated(arg, node.src, steps), outputs)


def _invariant(roots: Sequence[UOp], linear: set[UOp], arg: Nested) -> set[UOp]:
    """The primal nodes that are equal at every step, and are safe to compute if there is none."""
    found = {x for x, role in zip(arg.body.params, arg.inputs) if role is Role.WHOLE and x not in linear}
    constant: set[UOp] = set()
    for node in toposort(roots):
        if node.op is Op.PARAM or node in linear or node.dtype is dtypes.token or may_not_return(node):
            continue
        if all(source in constant for source in node.src) and (not node.src or _is_cheap(node)):
            constant.add(node)
        elif all(source in found or source in constant for source in node.src):
            # A view is free to repeat, and may be far larger than what it shows.
            (constant if node.op in VIEWS and not _is_small_slice(node) else found).add(node)
    return found


def _saved(roots: Sequence[UOp], linear: set[UOp], rule: Checkpoint) -> list[UOp]:
    """What a checkpoint keeps: the nodes that its policy accepts, and the results of effects."""
    needed, kept = set(roots), []
    for node in reversed(toposort(roots)):
        if node not in needed or node.dtype is dtypes.token:
            continue
        is_value = node not in linear and node.dtype is not dtypes.void and node.op not in VIEWS and node.src
        if is_value and (_comes_from_effect(node) or (rule.saves and rule.saves(node))):
            kept.append(node)
        else:
            needed.update(node.src)
    return kept[::-1]


def _comes_from_effect(node: UOp) -> bool:
    return node.op is Op.GET and any(type.dtype is dtypes.token for type in node.src[0].arg.results)
