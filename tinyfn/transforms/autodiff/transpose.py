"""Transposes the linear part of a separated graph: cotangents flow from its results to its inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tinyfn.ir import build, origins
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.flags import Flags, omit, pick, unpick
from tinyfn.ir.nested import Role, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.passes.sums import add_up
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, const, toposort
from tinyfn.transforms.autodiff.counted_loops import in_chunks
from tinyfn.transforms.autodiff.reverse_loop import run_backwards
from tinyfn.transforms.autodiff.separate import closed_over, separated, spread_linearity
from tinyfn.transforms.autodiff.transpose_rules import is_linear_in, transposed
from tinyfn.transforms.autodiff.transpose_windows import transpose_windows
from tinyfn.transforms.rules import Checkpoint, Linear, Peek, Primitive, Tangents


class _Outside:
    """The nodes that are not in a set."""

    def __init__(self, nodes: set[UOp]) -> None:
        self._nodes = nodes

    def __contains__(self, node: object) -> bool:
        return node not in self._nodes


def transpose(
    results: Tangents, cotangents: Tangents, inputs: Sequence[UOp], linear: set[UOp], peek: Peek | None = None
) -> list[UOp | None]:
    """The cotangents of `inputs`. A result that is not in `linear` is taken to be zero.

    The cotangent of a narrow float comes back as float32, so that the caller can add to it before rounding it.
    """
    terms: dict[UOp, list[UOp]] = defaultdict(list)  # A node's cotangent is their sum.
    of_results: dict[UOp, dict[int, UOp]] = defaultdict(dict)  # For a node with several results.
    for result, ct in zip(results, cotangents, strict=True):
        if result in linear and ct is not None:
            terms[result].append(build.widened(ct))
    for node in reversed(toposort(list(terms), _Outside(linear))):
        flags = [source in linear for source in node.src]
        flowing: Tangents
        if node in of_results or _has_users_transpose(node):
            incoming = [of_results[node].get(k) for k in range(len(node.arg.results))]
            with origins.inside(node):
                flowing = _transpose_nested(node, flags, incoming, peek)
        elif node not in terms or node.op is Op.PARAM:
            continue
        elif node.op is Op.GET:
            of_results[node.src[0]][node.arg] = add_up(terms.pop(node))
            continue
        elif node.op is Op.WINDOW:
            base, found = transpose_windows(node, terms.pop(node))
            for ct in found:
                terms[base].append(ct)
                origins.inherit(ct, node)
            continue
        elif is_linear_in(node, flags):
            flowing = transposed(node, add_up(terms.pop(node)), flags)
        else:
            raise _not_linear(node)
        for source, flag, ct in zip(node.src, flags, flowing):
            if flag and ct is not None:
                terms[source].append(ct)
                origins.inherit(ct, node)
    return [add_up(terms[x]) if x in terms else None for x in inputs]


def _has_users_transpose(node: UOp) -> bool:
    """Such a rule runs even if its cotangents turn out to be zero. It need not be linear: it may report a statistic."""
    return node.op is Op.FUNCTION and isinstance(node.arg.rule, Linear) and node.arg.rule.from_user


def _not_linear(node: UOp) -> TypeError:
    origin = origins.of(node)
    where = f" at {origin}" if origin and origin.file else ""
    return TypeError(
        f"cannot transpose {node.op.name.lower()}{where}: it is not linear in "
        "the tangents. A custom_jvp rule must be, and so must the function given to linear_transpose."
    )


def _transpose_nested(node: UOp, flags: Sequence[bool], cotangents: Tangents, peek: Peek | None) -> Tangents:
    """The cotangents of the flagged sources, from a node of the same kind that applies the transposed bodies."""
    if node.op not in NESTED:
        raise _not_linear(node)
    if isinstance(rule := node.arg.rule, Linear | Primitive):
        if any(flags[rule.covered :]):
            raise _not_linear(node)
        rounded = [ct and build.cast(ct, type.dtype) for ct, type in zip(cotangents, node.arg.results)]
        if isinstance(rule, Primitive):
            flowing = rule.transposed(node.src, flags[: rule.covered], rounded, peek)
        else:
            flowing = rule.transposed(node.src, rounded, peek)
        return [ct and build.widened(ct) for ct in flowing]
    inputs, outputs = spread_linearity(node.arg, flags)
    if any(inputs[: node.arg.controls]):
        raise _not_linear(node)
    arg, steps = in_chunks(node, outputs) if node.op is Op.WHILE else (node.arg, None)

    def dtype_of(value: UOp, role: Role) -> DType:
        """A cotangent's dtype. A scan's rows are not widened: they are not summed, and may take much memory."""
        return value.dtype if node.op is Op.SCAN and role is Role.SLICE else build.wide(value.dtype)

    # The outputs that are `given` a cotangent. A linear carry always is, since later steps may send it one.
    carried = [flag and role is Role.CARRY for flag, role in zip(outputs, arg.outputs)]
    given = tuple(flag or ct is not None for flag, ct in zip(carried, cotangents))
    given_dtypes = pick(map(dtype_of, arg.body.results, arg.outputs), given)
    incoming = [
        build.cast(ct, dtype) if ct else const(0, dtype, type.shape)
        for (ct, type), dtype in zip(pick(zip(cotangents, arg.results), given), given_dtypes)
    ]
    primals = omit(node.src, inputs)
    if isinstance(arg.rule, Checkpoint):  # Or the recomputation would merge with the forward pass.
        primals = tuple(build.barrier(x, incoming) for x in primals)

    parts = [_transposed(body, inputs, given, given_dtypes) for body in arg.bodies]
    roles = pick(arg.inputs, inputs)
    wanted = [role is Role.CARRY or any(cts[k] for _, cts in parts) for k, role in enumerate(roles)]
    types = [Type(x.shape, dtype_of(x, role)) for x, role in zip(pick(arg.body.params, inputs), roles)]

    def body_of(fresh: Sequence[UOp], cts: Tangents) -> Body:
        pairs = pick(zip(cts, types), wanted)
        return Body(fresh, [build.cast(ct, type.dtype) if ct else build.zeros(type) for ct, type in pairs])

    bodies, in_roles = tuple(body_of(*x) for x in parts), omit(arg.inputs, inputs) + pick(arg.outputs, given)
    backward = arg.but(bodies=bodies, inputs=in_roles, outputs=pick(roles, wanted))
    if node.op is Op.SCAN:
        backward = backward.but(reverse=not arg.reverse)
    elif arg.rule and not isinstance(arg.rule, Checkpoint):
        backward = backward.but(rule=Checkpoint())
    if steps is not None:
        primal_params = omit(arg.body.params, inputs)
        states = [not flag and role is Role.CARRY for flag, role in zip(outputs, arg.outputs)]
        results, _ = separated(arg.body, inputs)
        advance = closed_over(primal_params, params(primal_params), pick(results, states))
        outgoing = run_backwards(advance, backward, steps, primals, incoming)
    else:
        outgoing = multi_result(backward, [*primals, *incoming])
    return unpick(unpick(map(build.widened, outgoing), wanted), inputs)


@per_body
def _transposed(
    body: Body, inputs: Flags, given: Flags, given_dtypes: tuple[DType, ...]
) -> tuple[list[UOp], list[UOp | None]]:
    """New parameters (the primal ones, then the cotangents given), and the linear inputs' cotangents."""
    results, linear = separated(body, inputs)
    types = [Type(x.shape, dtype) for x, dtype in zip(pick(results, given), given_dtypes)]
    incoming = params(types, first=len(body.params))
    outgoing = transpose(results, unpick(incoming, given), pick(body.params, inputs), linear)
    old = [*omit(body.params, inputs), *incoming]
    fresh = params(old)
    present = substitute([ct for ct in outgoing if ct is not None], dict(zip(old, fresh)))
    return fresh, unpick(present, outgoing)
