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
    """The user's line behind a node. If `file` is empty, a library function made the node: see `joined`."""

    file: str = ""
    line: int = 0
    function: str = ""
    scope: str = ""  # The `named_scope`s that were opened inside the body.
    # For checked mode:
    instruction: int = 0  # Where the call is in its function's bytecode, which tells apart calls on one line.
    operation: str = ""  # The library function that the user called.
    mode: str = ""  # Its `mode=` argument.
    given_nan: bool = False  # The user wrote a NaN among its arguments.
    is_derivative: bool = False  # Differentiation made the node, from one of that call's.
    # For the viewer and the profiler:
    callee: str = ""  # The user's function that a nested node applies, as in "jit of block".
    merged: tuple[Origin, ...] = ()  # Other lines, if a pass has made one node do the work of several.

    def __str__(self) -> str:
        where = f"{self.function}, in {self.scope}" if self.scope else self.function
        return f"{self.file}:{self.line} ({where})"


def joined(use: Origin | None, own: Origin | None) -> Origin:
    """The origin of a node of a body, seen from outside one `use` of that body. The scopes of the two are nested.

    A node that has no line of its `own` takes that of the use. Of two library calls, the outer one is the user's.
    """
    if use is None or own is None:
        return use or own or Origin()
    scope = "/".join(filter(None, [use.scope, own.scope]))
    if use.is_derivative != own.is_derivative:
        use, own = use._replace(is_derivative=True), own._replace(is_derivative=True)
    if own.file:
        return own._replace(scope=scope, merged=tuple([joined(use, x) for x in own.merged]))
    call = use if use.operation else own
    return use._replace(
        scope=scope, operation=call.operation, mode=call.mode, given_nan=call.given_nan, callee=call.callee
    )


class Use(NamedTuple):
    """One use of a nested node's bodies."""

    origin: Origin | None
    table: Origins


class Origins:
    """A table of origins for one use of a body: for its nodes, and for the nodes that passes derive from them.

    Only the debugging tools need a *complete* table. Otherwise one table serves a whole trace, and holds just enough
    for error messages.
    """

    def __init__(self, complete: bool = False) -> None:
        self.complete = complete
        self.name = ""  # Of the first trace that recorded here. It becomes a `callee`.
        self.lines: dict[UOp, Origin] = {}
        self.inner: dict[UOp, Use] = {}  # For the nested nodes.
        # A memoised pass would credit nothing to the second use of a body. So each use has a memo of its own.
        self.memos: dict[Any, Any] = {}

    def copy(self) -> Origins:
        """An independent table with the same entries, for another use of the same body."""
        other = Origins(self.complete)
        tables = {table: table.copy() for table in {use.table for use in self.inner.values()}}
        other.name, other.lines = self.name, self.lines.copy()
        other.inner = {node: Use(use.origin, tables[use.table]) for node, use in self.inner.items()}
        return other

    def credit(self, new: UOp, origin: Origin | None, inner: Origins | None = None) -> None:
        """Gives `origin` to `new` and the nodes below it that have none, joined with what `inner` has for each."""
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


active: _Active = _Active()


def recording(table: Origins | None) -> Assigned[Any]:
    """Inside the block, `table` is the active one."""
    return Assigned(active, "table", table)


def of_new_use(table: Origins | None) -> Assigned[Any]:
    """Activates a copy of the `table` that a body was traced with, for another use of it."""
    return recording(active.table if table is None or table is active.table else table.copy())


def inside(node: UOp) -> Assigned[Any]:
    """Activates the table of a nested node's bodies. A node that is then built in its place should `inherit` it."""
    table = active.table
    return recording(table.inner[node].table if table and node in table.inner else table)


def use_of(node: UOp) -> Origin | None:
    """The origin of the use that a nested node makes of its bodies. The origins inside them are `joined` to it."""
    table = active.table
    return table.inner[node].origin if table and node in table.inner else None


def seen_from(use: Origin | None, results: Iterable[UOp], inner: Origins | None) -> Origins:
    """A complete table for a body with these `results`, from its own table `inner` and the origin of its `use`."""
    table = Origins(complete=True)
    for x in results:
        table.credit(x, use, inner)
    return table


def of(node: UOp) -> Origin | None:
    return active.table.lines.get(node) if active.table else None


def is_complete() -> bool:
    return active.table is not None and active.table.complete


def inherit(new: UOp, old: UOp) -> None:
    """Gives `new`, which a pass made from `old`, the origin of `old` in the active table."""
    table = active.table
    if table is not None and old in table.lines and new not in table.lines:
        table.credit(new, *table.inner.get(old) or (table.lines[old], None))


def inherit_as_derivative(new: UOp, old: UOp) -> None:
    """As `inherit`, where `new` is the tangent of the plain operation `old`."""
    if active.table and (origin := of(old)) and new not in active.table.lines:
        active.table.credit(new, origin._replace(is_derivative=True))


def merge(new: UOp, olds: Iterable[UOp]) -> None:
    """Gives `new`, which does the work of all of `olds`, the origins of them all."""
    if active.table and (found := [*dict.fromkeys(filter(None, map(of, olds)))]):
        active.table.credit(new, found[0]._replace(merged=tuple(found[1:])))


def derived(old: UOp, make: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `make(*arguments)`, which is None or a node made from `old`, and has that node `inherit` from `old`."""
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
    """The origins of `nodes`, which are in topological order. One with none borrows a user's, or else a source's."""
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
