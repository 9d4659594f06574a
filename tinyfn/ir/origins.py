"""Provenance: the user's line behind each node.

Equal nodes and bodies are one object, whichever line they came from, so a node cannot hold its line. Lines are kept
in tables, one for each *use* of a body. A nested node's entry gives the line and scope of that use, and the table of
its bodies gives what each of their nodes adds: see `joined`. `core/call_sites.py` fills a table while tracing. After
that, each pass credits the nodes that it builds to the node that they replace, in the table that is active.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tinyfn.ir.assigning import Assigned
from tinyfn.ir.ops import NESTED
from tinyfn.ir.uop import UOp, toposort


class Origin(NamedTuple):
    """With no file, the node is a library function's own work, and the line is that of the body's use."""

    file: str = ""
    line: int = 0
    function: str = ""
    scope: str = ""  # The `named_scope`s that were opened inside the body.
    # For checked mode:
    instruction: int = 0  # Where the call is in its function's bytecode, which tells apart calls on one line.
    operation: str = ""  # The library function that the user called.
    mode: str = ""  # Its `mode=` argument.
    given_nan: bool = False  # The user wrote a NaN among its arguments.

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.function}{f', in {self.scope}' * bool(self.scope)})"


def joined(use: Origin | None, own: Origin | None) -> Origin:
    """The origin of a node of a body, as seen from outside one use of that body."""
    if use is None or own is None:
        return use or own or Origin()
    scope = "/".join(filter(None, [use.scope, own.scope]))
    if own.file:
        return own._replace(scope=scope)
    return Origin(*use[:3], scope, use.instruction, *(use if use.operation else own)[5:])


class Use(NamedTuple):
    """One use of a nested node's bodies."""

    origin: Origin | None
    table: Origins


class Origins:
    """The lines of one use of a body, and of all that passes make of it.

    Only the debugging tools need a *complete* table. Otherwise one table serves a whole trace, and holds just enough
    for error messages.
    """

    def __init__(self, complete: bool = False) -> None:
        self.complete = complete
        self.lines: dict[UOp, Origin] = {}
        self.inner: dict[UOp, Use] = {}  # For the nested nodes.
        # A memoised pass would credit nothing to the second use of a body. So each use has a memo of its own.
        self.memos: dict[Any, Any] = {}

    def copy(self) -> Origins:
        """For another use of the same body."""
        other = Origins(self.complete)
        tables = {table: table.copy() for table in {use.table for use in self.inner.values()}}
        other.lines = self.lines.copy()
        other.inner = {node: Use(use.origin, tables[use.table]) for node, use in self.inner.items()}
        return other

    def credit(self, new: UOp, origin: Origin | None, inner: Origins | None = None) -> None:
        """Gives `origin` to `new` and to all below it that has none yet. `inner` may know more about those nodes."""
        if not self.complete:
            if origin:
                self.lines.setdefault(new, origin)
            return
        for node in toposort([new], self.lines):
            own = inner.lines.get(node) if inner else None
            if node.src or node is new or own:
                self.lines[node] = joined(origin, own)
            if inner and node.op in NESTED:
                use = inner.inner.get(node) or Use(None, inner)
                self.inner[node] = Use(joined(origin, use.origin), use.table)


class _Active(threading.local):
    table: Origins | None = None


active = _Active()


def recording(table: Origins | None) -> Assigned[Any]:
    """Inside the block, `table` is the active one."""
    return Assigned(active, "table", table)


def inside(node: UOp) -> Assigned[Any]:
    """For working on the bodies of a nested node. Afterwards, what was built should `inherit` from the node."""
    table = active.table
    return recording(table.inner[node].table if table and node in table.inner else table)


def use_of(node: UOp) -> Origin | None:
    """What the origins inside a nested node are relative to."""
    table = active.table
    return table.inner[node].origin if table and node in table.inner else None


def seen_from(use: Origin | None, results: Iterable[UOp], inner: Origins | None) -> Origins:
    """A complete table for running a body with these results, which was traced or built into `inner`."""
    table = Origins(complete=True)
    for x in results:
        table.credit(x, use, inner)
    return table


def of(node: UOp) -> Origin | None:
    return active.table.lines.get(node) if active.table else None


def is_complete() -> bool:
    return active.table is not None and active.table.complete


def inherit(new: UOp, old: UOp) -> None:
    """Says that `new` was made from `old`."""
    table = active.table
    if table is not None and old in table.lines and new not in table.lines:
        table.credit(new, *table.inner.get(old) or (table.lines[old], None))


def derived(old: UOp, make: Callable[..., Any], *arguments: Any) -> Any:
    """`make(*arguments)`, which builds a node from `old`, or else returns None."""
    table = active.table
    if table is None or old not in table.inner:
        new = make(*arguments)
    else:
        with recording(table.inner[old].table):
            new = make(*arguments)
    if table is not None and new is not None and new is not old:
        inherit(new, old)
    return new


def of_all(nodes: list[UOp]) -> dict[UOp, Origin]:
    """For nodes in topological order. One that has no line gets that of a user, or else of a source."""
    lines = active.table.lines if active.table else {}
    found = {node: lines[node] for node in nodes if node in lines}
    for node in reversed(nodes):
        if node in found:
            for source in node.src:
                found.setdefault(source, found[node])
    for node in nodes:
        if node not in found and (known := [found[x] for x in node.src if x in found]):
            found[node] = known[-1]
    return found
