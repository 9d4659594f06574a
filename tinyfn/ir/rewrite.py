"""Patterns, tables of rules, and the engine that rewrites graphs with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tinyfn.ir import origins
from tinyfn.ir.dtypes import Scalar
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp, toposort

Rule = Callable[..., UOp | None]
R = TypeVar("R", bound=Rule)


class Pat:
    """Matches a node by its op and, if any are given, by its sources.

    A string in place of a source matches anything. It and `name` bind the rule's argument of that
    name, and a name that appears twice must match one node. `value` matches a constant's value.
    """

    ops: frozenset[Op]
    src: tuple[Pat | str, ...]
    name: str | None
    value: Scalar | None
    guard: tuple[int, frozenset[Op] | None]

    def __init__(
        self, ops: Op | Iterable[Op], *src: Pat | str, name: str | None = None, value: Scalar | None = None
    ) -> None:
        self.ops = frozenset([ops] if isinstance(ops, Op) else ops)
        self.src, self.name, self.value = src, name, value
        # Most matches fail on the op of a source, so Rules first tests one source: its position, and its allowed ops.
        self.guard = next(((k, x.ops) for k, x in enumerate(src) if isinstance(x, Pat)), (0, None))

    def match(self, node: UOp, bound: dict[str, UOp]) -> bool:
        if node.op not in self.ops or (self.value is not None and node.arg.value != self.value):
            return False
        if self.src and len(self.src) != len(node.src):
            return False
        for pattern, source in zip(self.src, node.src):
            if isinstance(pattern, str):
                if bound.setdefault(pattern, source) is not source:
                    return False
            elif not pattern.match(source, bound):
                return False
        return self.name is None or bound.setdefault(self.name, node) is node


class Rules:
    """A table of patterns and rules, which starts with those of `others`. A rule returns a replacement, or None."""

    def __init__(self, *others: Rules) -> None:
        self._by_op: dict[Op, list[tuple[Pat, Rule]]] = {}
        for other in others:
            for op, entries in other._by_op.items():
                self._by_op.setdefault(op, []).extend(entries)

    def rule(self, *patterns: Pat) -> Callable[[R], R]:
        def register(rule: R) -> R:
            for pattern in patterns:
                for op in pattern.ops:
                    self._by_op.setdefault(op, []).append((pattern, rule))
            return rule

        return register

    def __call__(self, node: UOp) -> UOp | None:
        for pattern, rule in self._by_op.get(node.op, ()):
            position, ops = pattern.guard
            if ops and node.src[position].op not in ops:
                continue
            bound: dict[str, UOp] = {}
            if pattern.match(node, bound) and (new := rule(**bound)) is not None and new is not node:
                return new
        return None


def rewrite(
    roots: Sequence[UOp], rules: Callable[[UOp], UOp | None], done: dict[UOp, UOp] | None = None
) -> list[UOp]:
    """Applies `rules` from the leaves up, and to what they return, until none applies.

    `done` holds and gains what each node has become, so that a graph can be rewritten a part at a time.
    """
    done = {} if done is None else done
    waiting: dict[UOp, UOp] = {}  # A node, and the replacement that is still being rewritten.
    stack, tracks = toposort(roots, done)[::-1], origins.active.table is not None
    while stack:
        node = stack.pop()
        if node in done:
            continue
        if node in waiting:
            result = done.get(waiting.pop(node))
            if result is None:
                raise AssertionError(f"rewrite rules undo each other at {node}")
        else:
            result = node.with_src(tuple([done[source] for source in node.src]))
            if result in done:
                result = done[result]
            elif (replacement := origins.derived(node, rules, result) if tracks else rules(result)) is None:
                done[result] = result
            else:
                waiting[node] = replacement
                stack += [node, *reversed(toposort([replacement], done))]
                continue
        done[node] = result
        if tracks and result is not node:
            origins.inherit(result, node)
    return [done[root] for root in roots]


def rebuild(
    roots: Sequence[UOp], make: Callable[[UOp, tuple[UOp, ...]], UOp], done: dict[UOp, UOp]
) -> list[UOp]:
    """Replaces each node, once, by `make(node, new sources)`. `done` holds and gains the replacements."""
    table = origins.active.table
    lines, is_complete = table.lines if table else {}, origins.is_complete()
    for node in toposort(roots, done):
        src = tuple([done[source] for source in node.src])
        new = done[node] = origins.derived(node, make, node, src) if is_complete else make(node, src)
        if node in lines:
            lines.setdefault(new, lines[node])
    return [done[root] for root in roots]


def substitute(roots: Sequence[UOp], replacements: Mapping[UOp, UOp]) -> list[UOp]:
    """Makes all the replacements at once: they are not applied to each other."""
    return rebuild(roots, UOp.with_src, dict(replacements))
