"""The graph pass behind `checkify`, which replaces each check by a result that says whether it failed.

A body gains results for its own first failure. The node that applies it passes them on: a branch as outputs, a loop as
carries that keep the first failure of all steps, and a map as stacks, of which the first member that failed is taken.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tinyfn.experimental.checkify.automatic import AutomaticChecks
from tinyfn.experimental.checkify.errors import (
    ErrorCategory,
    FailedCheckError,
    Report,
    Site,
    automatic_checks,
)
from tinyfn.experimental.checkify.failures import Failure, filled, first_member, first_of
from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.body import Body, all_bodies, params, per_body
from tinyfn.ir.flags import unpick
from tinyfn.ir.nested import Function, Nested, Role, bundle, multi_result, rewrite_everywhere
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.origins import Origin
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.rules import Custom, Differentiated, Peek, Tangents

_Extra = Callable[[Sequence[UOp]], list[UOp]]  # From a node's sources, to more results for it.


def _report_of(node: UOp) -> Report | None:
    function = getattr(node.arg, "function", None) if node.op is Op.CALL else None
    return function if isinstance(function, Report) else None


@per_body
def _reports(body: Body) -> frozenset[Report]:
    """The checks at any depth."""
    return frozenset(filter(None, (_report_of(node) for each in all_bodies(body) for node in each.nodes)))


def _in_program_order(body: Body) -> list[UOp]:
    """The nodes in the order that they were traced, which is that of the active table of origins.

    A derivative does not keep that order. There, a check comes before all that it does not depend on, since it is
    usually written to guard what follows.
    """
    table, nodes = origins.active.table, set(body.nodes)
    is_differentiated = any(report.is_differentiated for report in _reports(body))
    effects = [x for x in body.results if is_differentiated and x.dtype is dtypes.token]
    return toposort([*effects, *(x for x in (table.lines if table else ()) if x in nodes), *body.results])


class Checkifier:
    """Rewrites the bodies of one function, and numbers the sites of its checks."""

    def __init__(self, categories: frozenset[ErrorCategory]) -> None:
        self._categories, self._is_automatic = categories, bool(categories & automatic_checks)
        self.sites: dict[Site, int] = {}

    def rewritten(
        self, body: Body, use: Origin | None = None, outside: Origin | None = None
    ) -> tuple[list[UOp], Failure | None]:
        """The body's results without its checks, and its first failure. The origins are as in `AutomaticChecks`."""
        if not self._is_automatic and not _reports(body):
            return list(body.results), None
        automatic = AutomaticChecks(body, self._categories, use, outside)
        new: dict[UOp, UOp] = {}
        first = None
        for node in _in_program_order(body):
            src, failure = tuple([new[x] for x in node.src]), None
            if report := _report_of(node):
                new[node], failure = bundle(src[-1:]), self._reported(report, src[:-1])
            elif node.op in NESTED:
                inner_use = origins.joined(use, origins.use_of(node))
                with origins.inside(node):
                    rewritten = [self.rewritten(x, inner_use, automatic.lines[node]) for x in node.arg.bodies]
                new[node], failure = _nested(node.arg, src, rewritten)
            else:
                new[node] = node.with_src(src)
            origins.inherit(new[node], node)
            first = first_of(first, failure)
            for site, failed, payload in automatic.tests(node, new[node]):
                first = first_of(first, Failure.of(site.slots, [self._code(site, failed), *payload]))
        return [new[x] for x in body.results], first

    def _code(self, site: Site, failed: UOp) -> UOp:
        return build.cast(failed, dtypes.int32) * self.sites.setdefault(site, len(self.sites) + 1)

    def _reported(self, report: Report, operands: Sequence[UOp]) -> Failure | None:
        """A check's failure, with this function's numbers. What `check_error` passes on counts as a user's check."""
        code = build.total(
            self._code(site, operands[0].eq(number))
            for number, site in enumerate(report.sites, 1)
            if self._categories & {site.category, FailedCheckError}
        )
        return None if code is None else first_member(Failure.of(report.slots, [code, *operands[1:]]))


def _nested(
    arg: Nested, src: tuple[UOp, ...], rewritten: Sequence[tuple[list[UOp], Failure | None]]
) -> tuple[UOp, Failure | None]:
    """A nested node on its `rewritten` bodies, and its first failure."""
    inputs, count = arg.body.params, len(arg.outputs)
    failures = [failure for _, failure in rewritten if failure]
    if not failures:
        plain = arg.but(bodies=tuple(Body(inputs, results) for results, _ in rewritten))
        if plain != arg and arg.has_own_derivative:
            plain = plain.but(rule=_quiet_rule(arg.rule, _sites(arg.body)))
        return UOp(arg.op, dtypes.void, src, plain), None
    slots = dict.fromkeys(slot for failure in failures for slot in failure.payload)
    initial, carried, role = [], [], Role.SLICE if arg.op is Op.MAP else Role.WHOLE
    if arg.op in (Op.SCAN, Op.WHILE):
        initial, role = filled(None, slots).nodes, Role.CARRY
        carried = params(initial, first=len(inputs))
    before = Failure.of(slots, carried) if carried else None
    bodies = tuple(
        Body([*inputs, *carried], [*results, *filled(first_of(before, failure), slots).nodes])
        for results, failure in rewritten
    )
    roles = arg.inputs + (role,) * len(carried), arg.outputs + (role,) * (1 + len(slots))
    longer = arg.but(bodies=bodies, inputs=roles[0], outputs=roles[1])
    outputs = (
        _with_rule(arg, longer, src) if arg.has_own_derivative else multi_result(longer, [*src, *initial])
    )
    return bundle(outputs[:count]), first_member(Failure.of(slots, outputs[count:]))


# Functions with derivative rules, which matter to a derivative that is taken outside `checkify`


def _sites(body: Body) -> frozenset[Site]:
    return frozenset(site for report in _reports(body) for site in report.sites)


def _with_rule(old: Nested, longer: Nested, src: Sequence[UOp]) -> list[UOp]:
    """The results of `longer`, which is `old` with a failure. The rules know nothing of that, so the body gives it."""
    count, sites = len(old.outputs), _sites(old.body)

    def failure(src: Sequence[UOp]) -> list[UOp]:
        constants = [x.apply(Op.STOP_GRADIENT) if x.dtype.is_inexact else x for x in src]
        return multi_result(Function.of(longer.body), constants)[count:]

    if isinstance(old.rule, Custom):
        return multi_result(longer.but(rule=_quiet_rule(old.rule, sites, failure)), src)
    # A rule for transposing or batching fixes the results.
    body = Body(old.body.params, longer.body.results[:count])
    return multi_result(old.but(bodies=(body,), rule=_quiet_rule(old.rule, sites)), src) + failure(src)


def _quiet_rule(rule: Any, sites: frozenset[Site], extra: _Extra = lambda src: []) -> Any:
    """`rule` without the checks at `sites`, which it may repeat from the function, and with `extra` results.

    A check that only the rule has cannot reach the error. It stays, and raises.
    """

    def quiet(differentiate: Any) -> Any:
        # `shard_map` has wrapped it, and must be able to find its wrapper.
        if hasattr(differentiate, "rule"):
            return replace(differentiate, rule=quiet(differentiate.rule))
        return functools.partial(_quietly, differentiate, sites, extra)

    return replace(
        rule, **{x: quiet(getattr(rule, x)) for x in ("forward", "reverse") if getattr(rule, x, None)}
    )


def _quietly(
    differentiate: Any,
    sites: frozenset[Site],
    extra: _Extra,
    src: Sequence[UOp],
    tangents: Tangents,
    peek: Peek | None,
) -> Differentiated:
    def without_check(old: UOp, node: UOp) -> UOp:
        if (report := _report_of(old)) and sites.issuperset(report.sites):
            return bundle(node.src[-1:])
        if old.op is Op.FUNCTION and old.arg.has_own_derivative and old.arg != node.arg:
            return UOp(node.op, node.dtype, node.src, node.arg.but(rule=_quiet_rule(node.arg.rule, sites)))
        return node

    results, outgoing = differentiate(src, tangents, peek)
    inputs = [*src, *filter(None, tangents)]
    body = Body.between(inputs, [*results, *filter(None, outgoing)])
    found, more = rewrite_everywhere(body, {Op.CALL, Op.FUNCTION}, without_check)(*inputs), extra(src)
    return found[: len(results)] + more, unpick(found[len(results) :], outgoing) + [None] * len(more)
