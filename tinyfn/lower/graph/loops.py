"""Simplifies loops and branches: they get fewer inputs and outputs, and sums over their steps become carries."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, param
from tinyfn.ir.flags import omit, pick
from tinyfn.ir.nested import Nested, Role, bundle, may_not_return, multi_result
from tinyfn.ir.ops import ELEMENTWISE, VIEWS, Op
from tinyfn.ir.passes.sums import add_up
from tinyfn.ir.passes.updates import is_small_part
from tinyfn.ir.passes.windows import on_overlapping_windows
from tinyfn.ir.rewrite import Pat, Rules, substitute
from tinyfn.ir.uop import UOp, dependents
from tinyfn.lower.costs import SLOW
from tinyfn.lower.views import is_widening

rules: Rules = Rules()
_STEPPED = (Op.SCAN, Op.MAP)
# If a loop's output is such a view, the loop stacks the view's operand, and the view is applied afterwards.
_TAKEN_OUTSIDE = (Op.RESHAPE, Op.PERMUTE, Op.EXPAND)
# What a loop may stack for deferred products: so many times its own rows, or so many bytes in all.
_ROWS_FOR_FACTORS, _BYTES_FOR_FACTORS = 4, 16 << 20
# From here on, reading a widened copy of an array costs more than widening it again.
_LARGE_BYTES = 128 << 10


class LoopSignature:
    """The inputs and outputs of a nested node that is being rebuilt."""

    def __init__(self) -> None:
        self.sources: list[UOp] = []
        self.params: list[UOp] = []
        self.inputs: list[Role] = []
        self.results: list[UOp] = []
        self.outputs: list[Role] = []
        self._known: dict[tuple[UOp, Role], UOp] = {}

    def take(self, source: UOp, role: Role, unique: bool = False) -> UOp:
        """The parameter for `source`. Equal inputs share one, apart from carries."""
        if unique or role is Role.CARRY or (source, role) not in self._known:
            shape = source.shape[1:] if role is Role.SLICE else source.shape
            self.params.append(param(len(self.params), Type(shape, source.dtype)))
            self.sources.append(source)
            self.inputs.append(role)
            self._known[source, role] = self.params[-1]
        return self._known[source, role]

    def give(self, result: UOp, role: Role) -> int:
        """The position of the output for `result`."""
        for position, known in enumerate(zip(self.results, self.outputs)):
            if role is not Role.CARRY and known == (result, role):
                return position
        self.results.append(result)
        self.outputs.append(role)
        return len(self.results) - 1


@rules.rule(Pat((Op.COND, *_STEPPED), name="node"))
def at_most_once(node: UOp) -> UOp | None:
    """A branch whose index is known, or a loop of no steps or one, needs no control flow."""
    arg: Nested = node.arg
    if node.op is Op.COND:
        return bundle(arg.bodies[node.src[0].arg.value](*node.src)) if node.src[0].op is Op.CONST else None
    if arg.length == 0:
        carried = {o: node.src[i] for i, o in arg.carries}
        return bundle(carried.get(o) or build.zeros(type) for o, type in enumerate(arg.results))
    if arg.length == 1:
        results = arg.body(*(build.reshape(x, each.shape) for x, each in zip(node.src, arg.body.params)))
        return bundle(build.reshape(x, type.shape) for x, type in zip(results, arg.results))
    return None


def _brought_in(ends: LoopSignature, source: UOp, role: Role) -> UOp:
    """What an input is inside the body. A constant, a broadcast or a transpose is redone there, to fuse or cancel."""
    rows = int(role is Role.SLICE)
    shape = source.shape[rows:]
    if source.op is Op.CONST and role is not Role.CARRY:
        return UOp(Op.CONST, source.dtype, (), source.arg._replace(shape=shape))
    if source.op is Op.EXPAND and role is not Role.CARRY:
        steps = bool(rows) and source.arg.axes[:1] == (0,)
        inner = ends.take(source.src[0], role if steps else Role.WHOLE)
        return build.expand(inner, shape, tuple([axis - rows for axis in source.arg.axes[steps:]]))
    if source.op is Op.PERMUTE and rows and source.arg[0] == 0:
        return build.permute(ends.take(source.src[0], role), tuple([axis - 1 for axis in source.arg[1:]]))
    return ends.take(source, role)


@rules.rule(Pat((Op.COND, Op.WHILE, *_STEPPED), name="node"))
def fewer_inputs(node: UOp) -> UOp | None:
    """Equal inputs are merged, constants and views move inside, and a constant carry becomes a plain input."""
    arg: Nested = node.arg
    decides = node.op in (Op.COND, Op.WHILE)
    fixed = {o: i for i, o in arg.carries if arg.body.results[o] is arg.body.params[i] and (i or not decides)}
    roles = [Role.WHOLE if i in fixed.values() else role for i, role in enumerate(arg.inputs)]
    ends = LoopSignature()
    values = [ends.take(node.src[0], roles[0], unique=True)] if decides else []
    values += [_brought_in(ends, x, role) for x, role in zip(node.src[decides:], roles[decides:])]
    if tuple(values) == arg.body.params and tuple(ends.inputs) == arg.inputs:
        return None
    dropped = [o in fixed for o in range(len(arg.outputs))]
    bodies = tuple(Body(ends.params, omit(body(*values), dropped)) for body in arg.bodies)
    smaller = arg.but(bodies=bodies, inputs=tuple(ends.inputs), outputs=omit(arg.outputs, dropped))
    results = iter(multi_result(smaller, ends.sources))
    return bundle(node.src[fixed[o]] if o in fixed else next(results) for o in range(len(dropped)))


_Outside = Callable[[Sequence[UOp]], UOp]  # Makes a value from the rebuilt node's results.


@rules.rule(Pat((Op.WHILE, *_STEPPED), name="node"))
def fewer_outputs(node: UOp) -> UOp | None:
    """Views of what is stacked are taken outside, and sums over the steps become carries."""
    arg: Nested = node.arg
    ends = LoopSignature()
    for source, role in zip(node.src, arg.inputs):
        ends.take(source, role, unique=True)
    outside = dict(zip(arg.body.params, zip(node.src, arg.inputs)))

    def stacked(x: UOp) -> _Outside:
        """The rows of `x` from every step. Those of a constant or of an input need no output."""
        shape = (arg.length, *x.shape)
        source, role = outside.get(x, (x, None))
        if x.op is Op.CONST:
            return lambda _: build.broadcast(x, shape)
        if role is Role.SLICE or role is Role.WHOLE:
            return lambda _: build.broadcast(source, shape)
        if x.op in _TAKEN_OUTSIDE:
            inner = stacked(x.src[0])
            if x.op is Op.RESHAPE:
                return lambda results: build.reshape(inner(results), shape)
            axes = (0, *(axis + 1 for axis in (x.arg if x.op is Op.PERMUTE else x.arg.axes)))
            if x.op is Op.PERMUTE:
                return lambda results: build.permute(inner(results), axes)
            return lambda results: build.expand(inner(results), shape, axes)
        position = ends.give(x, Role.SLICE)
        return lambda results: results[position]

    def one_product(term: UOp) -> _Outside:
        a, b = map(stacked, term.src)
        lhs, rhs, out, coarse = term.arg  # The label -1 is the steps' axis, which is summed over too.
        return lambda results: build.contract(a(results), b(results), (-1, *lhs), (-1, *rhs), out, coarse)

    def summed(x: UOp) -> _Outside:
        terms = _terms(x)
        later = [term in deferred for term in terms]
        parts = [one_product(term) for term in pick(terms, later)]
        if not all(later):
            total = ends.take(build.zeros(x), Role.CARRY)
            sums.append(_added_to(total, omit(terms, later)))
            number = len(sums)
            parts.append(lambda results: results[first_sum + number - 1])
        return lambda results: add_up([part(results) for part in parts])

    def carried(x: UOp) -> _Outside:
        position = ends.give(x, Role.CARRY)
        return lambda results: results[position]

    sums: list[UOp] = []
    deferred = _deferred_products(node)
    ways = {Role.SLICE: stacked, Role.WHOLE: summed, Role.CARRY: carried}
    makers = [ways[role](x) for x, role in zip(arg.body.results, arg.outputs)]
    first_sum = len(ends.results)
    for total in sums:
        ends.give(total, Role.CARRY)
    if tuple(ends.results) == arg.body.results and tuple(ends.outputs) == arg.outputs:
        return None
    roles = {"inputs": tuple(ends.inputs), "outputs": tuple(ends.outputs)}
    results = multi_result(arg.but(bodies=(Body(ends.params, ends.results),), **roles), ends.sources)
    return bundle(make(results) for make in makers)


def _deferred_products(node: UOp) -> set[UOp]:
    """The terms of a loop's sums that are cheaper to do once after it, as one product of all the steps' factors.

    Those factors have to be stacked. They may take about as much memory as the rows that the loop has anyway,
    unless it recomputes a checkpoint, whose purpose is that nothing more is stacked.
    """
    arg: Nested = node.arg
    sums = pick(arg.body.results, [role is Role.WHOLE for role in arg.outputs])
    if node.op is Op.WHILE or not sums:
        return set()
    ends = [*zip(arg.body.params, arg.inputs), *zip(arg.body.results, arg.outputs)]
    held = {x for x, role in ends if role is Role.SLICE or (role is Role.WHOLE and x.op is Op.PARAM)}
    rows = sum(x.type.nbytes for x, role in ends if role is Role.SLICE) * (Op.BARRIER not in arg.body.ops)
    room = max(_ROWS_FOR_FACTORS * rows, _BYTES_FOR_FACTORS // arg.length)
    found = set()
    for term in (term for x in sums for term in _terms(x)):
        if term.op is Op.CONTRACT and term.src[0].size + term.src[1].size < term.size:
            stacked = {_under_views(x) for x in term.src} - held
            if (needed := sum(x.type.nbytes for x in stacked)) <= room:
                room -= needed
                held |= stacked
                found.add(term)
    return found


def _under_views(x: UOp) -> UOp:
    while x.op in _TAKEN_OUTSIDE:
        x = x.src[0]
    return x


def _terms(x: UOp) -> list[UOp]:
    """The terms of a sum, found through additions that nothing else in it shares."""
    terms, pending, seen = [], [x], set()
    while pending:
        node = pending.pop()
        if node.op is Op.ADD and node not in seen:
            seen.add(node)
            pending += node.src
        else:
            terms.append(node)
    return terms


def _added_to(total: UOp, terms: Sequence[UOp]) -> UOp:
    """A chain, so that each term can be added in place as it is computed."""
    for term in reversed(terms):
        total = add_up([total, term])
    return total


def hoist_invariants(node: UOp) -> UOp:
    """Computes before a loop what is equal at every step.

    It walks back from the results, and hoists the first invariant nodes that it meets. But it passes through a view or
    a constant that costs nothing inside the loop, where fusion reads it without storing it.
    """
    arg: Nested = node.arg
    seeds = [x for x, role in zip(arg.body.params, arg.inputs) if role is not Role.WHOLE]
    moving = dependents(arg.body.nodes, seeds + [x for x in arg.body.nodes if may_not_return(x)])
    needing_memory = [x for x in arg.body.nodes if x.op is Op.PRODUCT or x.dtype is dtypes.void]
    stored = {x for user in needing_memory for x in user.src}
    inside, hoisted, windowed = set(arg.body.results), [], on_overlapping_windows(arg.body.nodes)
    read_whole = set(arg.body.results)
    for x in reversed(arg.body.nodes):
        if x not in inside or x.op is Op.PARAM:
            continue
        # Computing all of a cheap value costs more than computing the few elements that are looked up.
        is_cheap = x.op in VIEWS or (x.op in ELEMENTWISE and x.op not in SLOW)
        is_looked_into = is_cheap and x not in read_whole
        is_free = x.op in (Op.CONST, Op.IOTA, Op.EXPAND, Op.WINDOW, Op.SHRINK, Op.PAD) and x not in stored
        is_free = is_free or is_looked_into or x in windowed
        is_free = is_free or (is_widening(x) and x.type.nbytes >= _LARGE_BYTES and x not in stored)
        if x in moving or is_free or x.op is Op.RESHAPE or (x.op is Op.CONST and x.size <= 1):
            inside.update(x.src)
            if x.op is Op.RESHAPE and x in stored:
                stored.add(x.src[0])
            if not is_looked_into:
                is_lookup = x.op in (Op.GATHER, Op.SHRINK) and is_small_part(x.size, x.src[0].size)
                read_whole.update(x.src[is_lookup:])
        else:
            hoisted.append(x)
    if not hoisted:
        return node
    body = Body.between([*arg.body.params, *hoisted], arg.body.results)
    fixed = {x: y for x, y, role in zip(arg.body.params, node.src, arg.inputs) if role is Role.WHOLE}
    longer = arg.but(bodies=(body,), inputs=arg.inputs + (Role.WHOLE,) * len(hoisted))
    return UOp(node.op, node.dtype, (*node.src, *substitute(hoisted, fixed)), longer)
