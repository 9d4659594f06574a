"""Finds what a function does that only a Python process can, and says on which of the user's lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tinyfn.ir import origins
from tinyfn.ir.args import Callback, EachMember, OnPairs, Routine
from tinyfn.ir.body import Body
from tinyfn.ir.collectives import is_marker, meshes_of
from tinyfn.ir.linalg import decompositions
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.origins import Origin, Origins
from tinyfn.lower.program import HostCall, Program, all_steps

_SMALL_ENOUGH = (
    f"Solves, Cholesky and LU are exported up to {decompositions.ELIMINATED} rows, QR up to "
    f"{decompositions.REFLECTED:,} elements, and eigh and SVD up to {decompositions.ROTATED} rows or columns. "
    "If the matrix is a constant, factor it beforehand."
)


def _refuse(found: Sequence[tuple[str, Origin | None]], advice: Sequence[str]) -> None:
    lines = []
    for what, origin in found:
        called = f", for {origin.operation}" if origin and origin.operation else ""
        lines.append(f"\n  {what}{called}" + (f", at {origin}" if origin and origin.file else ""))
    if lines:
        listed, ways_out = "".join(dict.fromkeys(lines)), " ".join(dict.fromkeys(advice))
        raise ValueError(f"to_c: the function cannot be exported, because it has{listed}\n{ways_out}")


def _on_meshes(body: Body, table: Origins | None) -> Iterator[tuple[str, Origin | None]]:
    for node in body.nodes:
        origin = table.lines.get(node) if table else None
        if node.op is Op.COLLECTIVE and node.arg.axis.mesh and not is_marker(node):
            yield f"a collective over the mesh axis {node.arg.axis}", origin
        elif node.op is Op.SHARD or (node.op is Op.MAP and node.arg.axis and node.arg.axis.mesh):
            yield "an array that is laid out on a mesh", origin
        if node.op in NESTED:
            use = table.inner.get(node) if table else None
            for inner in node.arg.bodies if meshes_of(body) else ():
                for what, own in _on_meshes(inner, use.table if use else table):
                    yield what, origins.joined(use.origin if use else origin, own)


def refuse_meshes(body: Body, table: Origins | None) -> None:
    if meshes_of(body):
        advice = "An export runs on one device, with no collectives. Export the function that is not sharded."
        _refuse(list(_on_meshes(body, table)), [advice])


def _is_users(callback: Callback) -> bool:
    function = callback.function
    return _is_users(function.callback) if isinstance(function, EachMember | OnPairs) else callback.from_user


def refuse_host_calls(program: Program) -> None:
    """Only the calls that are left in the compiled program count: one whose result is not used is no obstacle."""
    found: list[tuple[str, Origin | None]] = []
    advice = []
    for step in all_steps(program.steps):
        if not isinstance(step, HostCall):
            continue
        if isinstance(host := step.host, Routine):
            what, way_out = f"a call of {host} on a {host.m} by {host.n} matrix", _SMALL_ENOUGH
        elif isinstance(host, Callback) and _is_users(host):
            what, way_out = (
                "a callback",
                "Exported code runs without Python, so leave callbacks and prints out.",
            )
        else:
            what = "a callback that raises an error at run time"
            way_out = "Exported code cannot raise. Leave checks out, and give a masked reduction `initial=`."
        found += [(what, origin) for origin in step.origins] or [(what, None)]
        advice.append(way_out)
    _refuse(found, advice)
