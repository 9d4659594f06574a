"""Turns complex values into real ones with a last axis of 2, which is how they are stored anyway."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Callback, OnPairs, Routine, Type
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.build import where
from tinyfn.ir.math import complex_math
from tinyfn.ir.math.complex_math import Pair
from tinyfn.ir.nested import Role, Scan, bundle, multi_result
from tinyfn.ir.ops import ELEMENTWISE, NESTED, Op
from tinyfn.ir.passes.batching_rules import RULES, Axis
from tinyfn.ir.rewrite import rebuild, rewrite
from tinyfn.ir.uop import UOp, const

_PARTS = Axis(2, last=True)


def _before(a: UOp, b: UOp, c: UOp, d: UOp) -> UOp:
    return (a < c) | (a.eq(c) & (b < d))


def _either(first: UOp, a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    return where(first, a, c), where(first, b, d)


# From the parts of each complex operand, to the parts of a complex result or to a real one.
_FORMULAS: dict[Op, Callable[..., Pair | UOp]] = {
    **complex_math.FORMULAS,
    Op.NEG: lambda a, b: (-a, -b),
    Op.ABS: complex_math.hypot,
    Op.ADD: lambda a, b, c, d: (a + c, b + d),
    Op.SUB: lambda a, b, c, d: (a - c, b - d),
    Op.MAX: lambda a, b, c, d: _either(_before(c, d, a, b) | a.ne(a) | b.ne(b), a, b, c, d),
    Op.MIN: lambda a, b, c, d: _either(_before(a, b, c, d) | a.ne(a) | b.ne(b), a, b, c, d),
    Op.LT: _before,
    Op.LE: lambda a, b, c, d: (a < c) | (a.eq(c) & (b <= d)),
    Op.EQ: lambda a, b, c, d: a.eq(c) & b.eq(d),
    Op.NE: lambda a, b, c, d: a.ne(c) | b.ne(d),
    Op.WHERE: _either,
    Op.REAL: lambda a, b: a,
    Op.IMAG: lambda a, b: b,
    Op.COMPLEX: lambda a, b: (a, b),
    Op.STOP_GRADIENT: lambda a, b: (a, b),
}


def _as_real(x: UOp | Type) -> Type:
    return Type((*x.shape, 2), dtypes.REAL_PART[x.dtype]) if x.dtype.is_complex else Type(x.shape, x.dtype)


def _parts(x: UOp) -> list[UOp]:
    return [build.reshape(build.shrink_axis(x, x.ndim - 1, k, 1), x.shape[:-1]) for k in (0, 1)]


def _joined(parts: Sequence[UOp]) -> UOp:
    return build.concat([build.reshape(x, (*x.shape, 1)) for x in parts], parts[0].ndim)


def _elementwise_combiners(node: UOp) -> UOp | None:
    """Only a sum treats the parts separately. Other combiners are spelt out as elementwise operations."""
    if not node.dtype.is_complex or node.op not in (Op.REDUCE, Op.CUMULATE, Op.SCATTER):
        return None
    x, combiner = node.src[0], node.arg.combiner
    if combiner is None or combiner is Op.ADD:
        return None
    if not x.size:
        return node.like(build.identity(combiner, node.dtype))
    if node.op is Op.SCATTER:
        return _one_block_at_a_time(node)
    if node.op is Op.REDUCE:
        for axis in node.arg.axes:
            x = build.shrink_axis(build.cumulate(x, combiner, axis, reverse=True), axis, 0, 1)
        return build.reshape(x, node.shape)
    _, axis, reverse = node.arg
    for power in range((x.shape[axis] - 1).bit_length()):  # Hillis and Steele's scan.
        by = -(1 << power) if reverse else 1 << power
        shifted = build.pad_axis(x, 0, axis, by, -by)
        has_neighbour = build.pad_axis(const(True, dtypes.bool_, x.shape), False, axis, by, -by)
        x = where(has_neighbour, x.apply(combiner, shifted), x)
    return x


def _one_block_at_a_time(node: UOp) -> UOp:
    x, updates, *starts = node.src
    axes, combiner, _ = node.arg
    count, sizes = starts[0].size, updates.shape[starts[0].ndim :]

    def step(x: UOp, block: UOp, *at: UOp) -> list[UOp]:
        return [build.scatter(x, build.gather(x, at, axes, sizes).apply(combiner, block), at, axes, None)]

    body = Body.of(step, [x, Type(sizes, x.dtype), *(Type((), start.dtype) for start in starts)])
    rows = [build.reshape(updates, (count, *sizes)), *(build.reshape(start, (count,)) for start in starts)]
    loop = Scan((body,), (Role.CARRY,) + (Role.SLICE,) * len(rows), (Role.CARRY,), count)
    return multi_result(loop, [x, *rows])[0]


def _on_pairs(node: UOp, src: tuple[UOp, ...]) -> UOp:
    flags = tuple([x.dtype.is_complex for x in node.src])
    if node.op in NESTED:
        return bundle(multi_result(node.arg.but(bodies=tuple(map(split_complex, node.arg.bodies))), src))
    if isinstance(node.arg, Routine):  # It sees only memory, which stays as it was.
        return bundle(multi_result(node.arg._replace(results=tuple(map(_as_real, node.arg.results))), src))
    if node.op is Op.CALL and any(x.dtype.is_complex for x in (*node.src, *node.arg.results)):
        call = OnPairs(node.arg, tuple([x.dtype for x in node.src]))
        return bundle(multi_result(Callback(call, tuple(map(_as_real, node.arg.results))), src))
    if node.op is Op.BARRIER:
        return UOp(node.op, src[0].dtype, src)
    if node.op is Op.GET or not (node.dtype.is_complex or any(flags)):
        return node.with_src(src)
    real = dtypes.REAL_PART.get(node.dtype, node.dtype)
    if node.op is Op.CONST:
        return _joined([const(part, real, node.shape) for part in (node.arg.value.real, node.arg.value.imag)])
    if node.op is Op.CAST:
        converted = build.cast(src[0], real)
        return converted if flags[0] else _joined([converted, const(0, real, node.shape)])
    if node.op is Op.CONTRACT:
        (a, b), (c, d) = map(_parts, src)
        ac, bd, ad, bc = (build.contract(x, y, *node.arg) for x, y in ((a, c), (b, d), (a, d), (b, c)))
        return _joined([ac - bd, ad + bc])
    if node.op in ELEMENTWISE:
        parts = [part for x, flag in zip(src, flags) for part in (_parts(x) if flag else [x])]
        result = _FORMULAS[node.op](*parts)
        return result if isinstance(result, UOp) else _joined(result)
    if node.op is Op.PAD and node.src[1] is const(0, node.dtype):  # Any other filler needs a mask.
        return build.pad(src[0], 0, [*node.arg, (0, 0, 0)])
    if node.op is Op.CUMULATE or node.op is Op.WINDOW:
        return UOp(node.op, real, src, node.arg)
    return RULES[node.op](_PARTS, node, src, flags)


@per_body
def _has_complex(body: Body) -> bool:
    here = any(node.dtype.is_complex for node in (*body.params, *body.nodes))
    return here or any(map(_has_complex, body.inner))


@per_body
def split_complex(body: Body) -> Body:
    if not _has_complex(body):
        return body
    fresh = params(map(_as_real, body.params))
    results = rewrite(body.results, _elementwise_combiners)
    return Body(fresh, rebuild(results, _on_pairs, dict(zip(body.params, fresh))))
