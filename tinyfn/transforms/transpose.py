"""Transposes the linear part of a separated graph: cotangents flow from its results to its inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tinyfn.ir import build, origins
from tinyfn.ir.body import Body, Nested, Role, params, per_body, several
from tinyfn.ir.flags import Flags, omit, pick, unpick
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.sums import add_up
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.forward import instantiate
from tinyfn.transforms.reverse_loop import run_backwards
from tinyfn.transforms.rules import Checkpoint, Linear, Peek, Tangents
from tinyfn.transforms.separate import closed_over, separated, spread_linearity
from tinyfn.transforms.transpose_rules import TRANSPOSES, is_linear_in


class _Outside:
    """The nodes that are not in a set."""

    def __init__(self, nodes: set[UOp]) -> None:
        self._nodes = nodes

    def __contains__(self, node: object) -> bool:
        return node not in self._nodes


def transpose(
    results: Tangents, cotangents: Tangents, inputs: Sequence[UOp], linear: set[UOp], peek: Peek | None = None
) -> list[UOp | None]:
    """The cotangents of `inputs`. A result that is not in `linear` is taken to be zero."""
    terms: dict[UOp, list[UOp]] = defaultdict(list)
    of_results: dict[UOp, dict[int, UOp]] = defaultdict(dict)
    for result, ct in zip(results, cotangents, strict=True):
        if result in linear and ct is not None:
            terms[result].append(ct)
    for node in reversed(toposort(list(terms), _Outside(linear))):
        flags = [source in linear for source in node.src]
        flowing: Tangents
        if node in of_results:
            flowing = _several(node, flags, [*map(of_results[node].get, range(len(node.arg.results)))], peek)
        elif node not in terms or node.op is Op.PARAM:
            continue
        elif node.op is Op.GET:
            of_results[node.src[0]][node.arg] = add_up(terms.pop(node))
            continue
        elif is_linear_in(node, flags):
            ct, rule = add_up(terms.pop(node)), TRANSPOSES[node.op]
            flowing = [rule(ct, node, k) if flag else None for k, flag in enumerate(flags)]
        else:
            raise _not_linear(node)
        for source, flag, ct in zip(node.src, flags, flowing):
            if flag and ct is not None:
                terms[source].append(ct)
                origins.inherit(ct, node)
    return [add_up(terms[x]) if x in terms else None for x in inputs]


def _not_linear(node: UOp) -> TypeError:
    origin = (origins.active.table or origins.Origins()).get(node)
    return TypeError(
        f"cannot transpose {node.op.name.lower()}{f' at {origin}' if origin else ''}: it is not linear in "
        "the tangents. A custom_jvp rule must be, and so must the function given to linear_transpose."
    )


def _several(node: UOp, flags: Sequence[bool], cotangents: Tangents, peek: Peek | None) -> Tangents:
    if node.op not in NESTED:
        raise _not_linear(node)
    arg: Nested = node.arg
    if isinstance(arg.rule, Linear):
        if any(flags[arg.rule.covered :]):
            raise _not_linear(node)
        with origins.on_behalf_of(node):
            return arg.rule.transposed(node.src, cotangents, peek)
    inputs, outputs = spread_linearity(arg, flags)
    if node.op in (Op.COND, Op.WHILE) and inputs[0]:
        raise _not_linear(node)
    carried = [flag and role is Role.CARRY for flag, role in zip(outputs, arg.outputs)]
    given = tuple(flag or ct is not None for flag, ct in zip(carried, cotangents))
    incoming = [ct or build.zeros(type) for ct, type in pick(zip(cotangents, arg.results), given)]
    primals = omit(node.src, inputs)
    if isinstance(arg.rule, Checkpoint):  # Or the recomputation would merge with the forward pass.
        primals = tuple(build.barrier(x, incoming) for x in primals)

    parts = [_transposed(body, inputs, given) for body in arg.bodies]
    roles = pick(arg.inputs, inputs)
    wanted = [role is Role.CARRY or any(cts[k] for _, cts in parts) for k, role in enumerate(roles)]
    models = pick(arg.body.params, inputs)
    bodies = tuple(Body(fresh, pick(instantiate(cts, models), wanted)) for fresh, cts in parts)
    transposed = arg.but(
        bodies=bodies,
        inputs=omit(arg.inputs, inputs) + pick(arg.outputs, given),
        outputs=pick(roles, wanted),
        reverse=node.op is Op.SCAN and not arg.reverse,
        rule=arg.rule if isinstance(arg.rule, Checkpoint) else arg.rule and Checkpoint(),
    )
    if node.op is Op.WHILE:
        primal_params = omit(arg.body.params, inputs)
        advance = closed_over(
            primal_params, params(primal_params), omit(separated(arg.body, inputs)[0], outputs)
        )
        outgoing = run_backwards(advance, transposed, primals, incoming)
    else:
        outgoing = several(node.op, transposed, [*primals, *incoming])
    return unpick(unpick(outgoing, wanted), inputs)


@per_body
def _transposed(body: Body, inputs: Flags, given: Flags) -> tuple[list[UOp], list[UOp | None]]:
    """New parameters (the primal ones, then the cotangents given), and the linear inputs' cotangents."""
    results, linear = separated(body, inputs)
    incoming = params(pick(results, given), first=len(body.params))
    outgoing = transpose(results, unpick(incoming, given), pick(body.params, inputs), linear)
    old = [*omit(body.params, inputs), *incoming]
    fresh = params(old)
    present = substitute([ct for ct in outgoing if ct is not None], dict(zip(old, fresh)))
    return fresh, unpick(present, outgoing)
