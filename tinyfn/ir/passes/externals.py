"""Closes the bodies that mention an EXTERNAL value, by passing it in as an argument."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.nested import Role
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import rebuild, substitute
from tinyfn.ir.uop import UOp, toposort


def hoist_externals(roots: Sequence[UOp], stop: Container[UOp] = ()) -> Sequence[UOp]:
    """The same graph above `stop`, with every EXTERNAL at its top level."""
    nodes = toposort(roots, stop)
    if not any(map(hides_externals, nodes)):
        return roots
    done = {x: x for x in (*roots, *(x for node in nodes for x in node.src)) if x in stop}
    return rebuild(roots, _passing_in, done)


def hides_externals(node: UOp) -> bool:
    return node.op in NESTED and any(Op.EXTERNAL in body.ops for body in node.arg.bodies)


@per_body
def _exposed(body: Body) -> Body:
    return Body(body.params, hoist_externals(body.results))


@per_body
def with_externals_last(body: Body) -> tuple[Body, list[UOp]]:
    """`body` with one more parameter for each EXTERNAL at any depth, and those EXTERNALs."""
    exposed = _exposed(body)
    externals = [x for x in exposed.nodes if x.op is Op.EXTERNAL]
    extra = dict(zip(externals, params(externals, first=len(body.params))))
    return Body([*body.params, *extra.values()], substitute(exposed.results, extra)), externals


def _passing_in(node: UOp, src: tuple[UOp, ...]) -> UOp:
    """`node` on the sources `src`, followed by the EXTERNALs of its bodies, which take them as parameters."""
    if not hides_externals(node):
        return node.with_src(src)
    bodies = [_exposed(body) for body in node.arg.bodies]
    externals = tuple(dict.fromkeys(x for body in bodies for x in body.nodes if x.op is Op.EXTERNAL))
    extra = dict(zip(externals, params(externals, first=len(node.src))))
    closed = tuple(Body([*body.params, *extra.values()], substitute(body.results, extra)) for body in bodies)
    arg = node.arg.but(bodies=closed, inputs=node.arg.inputs + (Role.WHOLE,) * len(externals))
    return UOp(node.op, node.dtype, src + externals, arg)
