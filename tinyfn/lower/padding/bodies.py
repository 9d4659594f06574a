"""Removes every SIZED node, and with them all dynamic sizes. From here on, lowering and the backends see none."""

from __future__ import annotations

from tinyfn.ir import build, dtypes, origins
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.collectives import free_axes
from tinyfn.ir.nested import Nested, Role, bundle, may_not_return, multi_result, rewrite_everywhere
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.passes.batching import push
from tinyfn.ir.passes.binding import free_sizes, sizes_of
from tinyfn.ir.passes.liveness import drop_dead
from tinyfn.ir.passes.strip import without_rules
from tinyfn.ir.rewrite import rebuild
from tinyfn.ir.sizes import Symbol, is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lower.padding.calls import called
from tinyfn.lower.padding.extents import Extents, fitted
from tinyfn.lower.padding.loops import map_until, scan_until
from tinyfn.lower.padding.operations import RULES

_Bounds = tuple[tuple[Symbol, int], ...]


@per_body
def padded(body: Body) -> Body:
    """The same function, in which every shape is static. Its own parameters and results have static shapes already."""
    if body.ops.isdisjoint((Op.SIZED, Op.SIZE)) and not is_dynamic(*[x.size for x in body.nodes]):
        return body
    if stray := free_sizes(body):
        raise TypeError(
            f"the size {next(iter(stray))} has no value here, so the function cannot be compiled. A symbolic size "
            "serves only eval_shape, or the call of jit whose dynamic_shapes named it."
        )
    return _padded(rewrite_everywhere(drop_dead(without_rules(body)), {Op.MAP}, _pushed_if_summing), ())


def _pushed_if_summing(_: UOp, node: UOp) -> UOp:
    """Members that are padding must stay out of sums and collectives. Once those are pushed, a mask does that.

    A map whose members may diverge stays whole, since `placement.py` would cut it into chunks.
    """
    arg = node.arg
    if not is_dynamic(arg.length):
        return node
    may_diverge = arg.block or not arg.body.ops.isdisjoint((Op.WHILE, Op.SIZED))
    if arg.axis in free_axes(arg.body) or (not _is_harmless(node) and not may_diverge):
        return bundle(push(arg, node.src))
    return node


def _is_harmless(node: UOp) -> bool:
    """Whether a map can simply run on its padding too."""
    return Role.WHOLE not in node.arg.outputs and not may_not_return(node)


@per_body
def _padded(body: Body, bounds: _Bounds) -> Body:
    """The padded body takes one more parameter for each of `bounds`: the value of that size."""
    if not bounds and Op.SIZED not in body.ops:
        return body
    counts = params([Type((), dtypes.int64)] * len(bounds), len(body.params))
    sizes = Extents(dict(bounds), {symbol: count for (symbol, _), count in zip(bounds, counts)})
    fresh = params(map(sizes.type, body.params))

    def make(node: UOp, src: tuple[UOp, ...]) -> UOp:
        if node.op is Op.SIZED:
            return bundle(_opened(sizes, node.arg, src))
        if node.op in NESTED:
            return bundle(_nested(sizes, node, src))
        if node.op is Op.GET or not sizes_of(node):
            return node.with_src(src)
        if node.op is Op.CALL:
            return bundle(called(sizes, node, src))
        if 0 in node.shape:
            return build.zeros(sizes.type(node))
        return RULES[node.op](sizes, node, src)

    for old, new in zip(body.params, fresh):
        origins.inherit(new, old)
    return Body([*fresh, *counts], rebuild(body.results, make, dict(zip(body.params, fresh))))


def _passed_in(sizes: Extents, arg: Nested) -> tuple[tuple[Body, ...], list[UOp]]:
    """The padded bodies of a nested node, and the values of the sizes that they take."""
    needed = frozenset().union(*map(free_sizes, arg.bodies))
    bounds = tuple([(symbol, bound) for symbol, bound in sizes.bounds.items() if symbol in needed])
    bodies = tuple([_padded(body, bounds) for body in arg.bodies])
    return bodies, [sizes.values[symbol] for symbol, _ in bounds]


def _opened(outer: Extents, arg: Nested, src: tuple[UOp, ...]) -> list[UOp]:
    """The results of a SIZED node. Their padding is zeros, as to the code around it those are elements."""
    own = list(zip(arg.sizes, arg.bounds, src))
    sizes = Extents(
        {**outer.bounds, **{symbol: outer.of(bound) for symbol, bound, _ in own}},
        {**outer.values, **{symbol: build.cast(count, dtypes.int64) for symbol, _, count in own}},
    )
    (body,), values = _passed_in(sizes, arg)
    results = body(*(fitted(x, inner.shape) for x, inner in zip(src, body.params)), *values)
    outputs = []
    for x, inner, type in zip(results, arg.body.results, arg.results):
        axes = [axis for axis, (a, b) in enumerate(zip(inner.shape, type.shape)) if a != b]
        outputs.append(sizes.masked(fitted(x, outer.shape(type.shape)), inner.shape, axes, 0))
    return outputs


def _nested(sizes: Extents, node: UOp, src: tuple[UOp, ...]) -> list[UOp]:
    bodies, values = _passed_in(sizes, node.arg)
    arg = node.arg.but(bodies=bodies, inputs=node.arg.inputs + (Role.WHOLE,) * len(values))
    if not is_dynamic(arg.length):
        return multi_result(arg, [*src, *values])
    length = sizes.value(arg.length, dtypes.counting(sizes.of(arg.length)))
    arg = arg.but(length=sizes.of(arg.length))
    if node.op is Op.SCAN:
        return scan_until(arg, [*src, *values], length)
    arg = arg.but(axis=None)  # It has no collectives.
    return (
        multi_result(arg, [*src, *values]) if _is_harmless(node) else map_until(arg, [*src, *values], length)
    )
