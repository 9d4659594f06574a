"""Adds cotangents that are mostly zero straight into the total that they belong to.

The cotangent of a lookup is a few values in an array of zeros. Built whole and then added, it would cost the size
of the table at every step of a loop. So the total is handed down to where the values are, through the branches
and loops in between, and is updated in place there.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Slice
from tinyfn.ir.body import Body, param, per_body
from tinyfn.ir.nested import Nested, Role, results_of, with_bodies
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.passes.scatters import at_blocks, blocks_that_fit
from tinyfn.ir.passes.sums import is_any_order_sum, is_zero, plus
from tinyfn.ir.passes.updates import is_move, moved_sources, sparse_values
from tinyfn.ir.uop import UOp, const, reordered

# The nodes between a sum and one of its terms, outermost first. With each, which of its sources leads on.
Path = tuple[tuple[UOp, int], ...]


class _Term(NamedTuple):
    """A SCATTER that adds, a small dense value, or the sum that a loop or a branch returns."""

    node: UOp
    path: Path


def _terms(root: UOp, sparse: dict[UOp, int]) -> Iterator[_Term]:
    """The nonzero parts that a mostly-zero value is put together from."""
    pending = [_Term(root, ())]
    while pending:
        node, path = term = pending.pop()
        if is_zero(node):
            continue
        if node not in sparse or node.op in (Op.GET, Op.SCATTER):
            yield term
        if node in sparse:
            for k in moved_sources(node) or ():
                pending.append(_Term(node.src[k], (*path, (node, k)) if is_move(node) else path))


class _Sum(NamedTuple):
    dense: UOp | None  # Its one term that is not mostly zero, if it has one.
    terms: list[_Term]  # The others.


def _sums(body: Body) -> dict[UOp, _Sum]:
    """The sums that gain from a running total, by the node that is their value."""
    sparse, found = sparse_values(body), {}
    inner: set[UOp] = set()
    for node in reversed(body.nodes):
        added = [x for x in node.src if x in sparse] if is_any_order_sum(node) else []
        if node in sparse:
            terms = [] if node in inner else list(_terms(node, sparse))
            inner.update(node.src[k] for k in moved_sources(node) or ())
            # Only differentiation makes free sums, and loops that sum. Any other value is the user's own.
            nested = {term.node.src[0].op for term in terms if _is_nested(term, sparse)}
            if nested - {Op.COND} or (nested and is_any_order_sum(node)):
                found[node] = _Sum(None, terms)
        elif added:
            inner.update(added)
            dense = next((x for x in node.src if x not in sparse), None)
            found[node] = _Sum(dense, [term for x in added for term in _terms(x, sparse)])
    return found


def _is_nested(term: _Term, sparse: dict[UOp, int]) -> bool:
    return term.node.op is Op.GET and term.node in sparse


def _masks(path: Path) -> list[UOp]:
    """The conditions of the WHEREs on a path, before they are broadcast."""
    return [node.src[0].src[0] for node, _ in path if node.op is Op.WHERE]


def _mask(node: UOp, small: UOp) -> UOp:
    return build.expand(small, *node.src[0].arg)


def _placed(value: UOp, path: Path, masks: Sequence[UOp]) -> UOp:
    """What `value` contributes to the sum at the top of `path`."""
    remaining = list(masks)
    for node, k in reversed(path):
        src = [value if position == k else build.zeros(x) for position, x in enumerate(node.src)]
        if node.op is Op.WHERE:
            src[0] = _mask(node, remaining.pop())
        value = node.with_src(tuple(src))
    return value


def _destinations(total: UOp, path: Path, masks: Sequence[UOp]) -> UOp:
    """For each element of the term at the end of `path`, its row-major position in `total`; or -1, if it is masked.

    This is index arithmetic alone, so it is computed only where it is read.
    """
    positions = build.iota(dtypes.int32 if total.size < 2**31 else dtypes.int64, (total.size,), 0)
    positions, remaining = build.reshape(positions, total.shape), iter(masks)
    for node, k in path:
        x = node.src[k]
        if node.op is Op.WHERE:
            mask = _mask(node, next(remaining))
            positions = build.where(mask, positions, -1) if k == 1 else build.where(mask, -1, positions)
        elif node.op is Op.PAD:
            inside = [Slice(p.low, n, p.interior + 1) for p, n in zip(node.arg, x.shape)]
            positions = build.shrink(positions, inside)
        elif node.op is Op.CONCAT:
            start = [0, *accumulate(each.shape[node.arg] for each in node.src)][k]
            positions = build.shrink_axis(positions, node.arg, start, x.shape[node.arg])
        elif node.op is Op.PERMUTE:
            positions = build.permute(positions, tuple(map(node.arg.index, range(x.ndim))))
        elif node.op is Op.FLIP:
            positions = build.flip(positions, node.arg)
        else:
            positions = build.reshape(positions, x.shape)
    return positions


def _added(total: UOp, term: _Term, value: UOp, masks: Sequence[UOp], is_scatter: bool) -> UOp:
    """`total` with a first-order term added in place. `value` is what the term's node has become."""
    if is_scatter and all(node.op is Op.RESHAPE for node, _ in term.path):
        _, updates, *starts = value.src
        x = build.reshape(total, value.shape)
        x = build.scatter(x, updates, starts, value.arg.axes, Op.ADD, value.arg.unique)
        return build.reshape(x, total.shape)
    positions, unique = _destinations(total, term.path, masks), True
    if is_scatter:
        fit = build.expand(blocks_that_fit(value), value.src[1].shape, tuple(range(value.src[2].ndim)))
        positions, unique = build.where(fit, at_blocks(value, positions), -1), value.arg.unique
        value = value.src[1]
    flat, updates = build.reshape(total, (total.size,)), build.reshape(value, (*value.shape, 1))
    return build.reshape(build.scatter(flat, updates, [positions], (0,), Op.ADD, unique), total.shape)


def _with_total(node: UOp, output: int, total: UOp, path: Path, masks: Sequence[UOp]) -> UOp:
    """A nested node with one more result: `total`, plus what that output contributes along `path`."""
    arg: Nested = node.arg
    first, role = len(node.src), Role.WHOLE if node.op is Op.COND else Role.CARRY
    running, *inner = extra = [param(first + k, x) for k, x in enumerate([total, *masks])]
    bodies = []
    for body in arg.bodies:
        results = [*body.results, plus(running, _placed(body.results[output], path, inner))]
        results[output] = build.zeros(results[output])
        bodies.append(Body([*body.params, *extra], results))
    inputs = (*arg.inputs, role, *[Role.WHOLE] * len(masks))
    longer = arg.but(bodies=tuple(bodies), inputs=inputs, outputs=(*arg.outputs, role))
    return UOp(node.op, node.dtype, (*node.src, total, *masks), longer)


@per_body
def with_running_sums(body: Body) -> Body:
    """The same function, but for the order of the sums that differentiation made."""
    if not body.inner and not any(map(is_any_order_sum, body.nodes)):
        return body
    sums, sparse = _sums(body), sparse_values(body)
    if not sums and not body.inner:
        return body
    # For a nested node, the sums that it adds to.
    handed: dict[UOp, list[tuple[UOp, _Term]]] = defaultdict(list)
    for root, (_, terms) in sums.items():
        for term in filter(functools.partial(_is_nested, sparse=sparse), terms):
            handed[term.node.src[0]].append((root, term))
    needs = {
        node: [x for root, term in each for x in (sums[root].dense, *_masks(term.path)) if x]
        for node, each in handed.items()
    }
    new: dict[UOp, UOp] = {}
    totals: dict[UOp, UOp] = {}
    pending = {root: set(terms) for root, (_, terms) in sums.items()}
    has_dense: set[UOp] = set()

    def total_of(root: UOp) -> UOp:
        """The dense term starts the total. If that is computed from a term's own loop, it has to be added last."""
        if root not in totals and (dense := sums[root].dense) in new:
            totals[root] = new[dense]
            has_dense.add(root)
        return totals.get(root) or const(0, root.dtype, root.shape)

    def nested(node: UOp) -> UOp:
        result, outputs = node.with_src(tuple([new[x] for x in node.src])), {}
        for root, term in handed.get(node, ()):
            masks = _masks(term.path)
            if root not in outputs and all(x in new for x in masks):
                masks = [new[x] for x in masks]
                result = _with_total(result, term.node.arg, total_of(root), term.path, masks)
                outputs[root] = len(result.arg.outputs) - 1
                pending[root].remove(term)
        result = with_bodies(result, result.src, with_running_sums)
        totals.update({root: results_of(result)[o] for root, o in outputs.items()})
        return result

    def finished(root: UOp) -> UOp:
        total, (dense, terms) = total_of(root), sums[root]
        for term in filter(pending[root].__contains__, reversed(terms)):
            value, masks = new[term.node], [new[x] for x in _masks(term.path)]
            if _is_nested(term, sparse):
                total = plus(total, _placed(value, term.path, masks))
            else:
                total = _added(total, term, value, masks, term.node in sparse)
        return total if dense is None or root in has_dense else plus(new[dense], total)

    for node in reordered(body.nodes, needs):
        if node.op in NESTED:
            new[node] = origins.derived(node, nested, node)
        else:
            new[node] = node.with_src(tuple([new[x] for x in node.src]))
            if node in sums:
                new[node] = finished(node)
        origins.inherit(new[node], node)
    return Body(body.params, [new[x] for x in body.results])
