"""Turns complex values into real ones with a last axis of 2, which is how they are stored anyway."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Host, Type
from tinyfn.ir.batching_rules import RULES, Axis
from tinyfn.ir.body import Body, Nested, Role, bundle, params, per_body, several
from tinyfn.ir.build import where
from tinyfn.ir.evaluate import call_host
from tinyfn.ir.ops import ELEMENTWISE, NESTED, Op
from tinyfn.ir.rewrite import rebuild, rewrite
from tinyfn.ir.uop import UOp, const

Pair = tuple[UOp, UOp]
_PARTS = Axis(2, last=True)


def _hypot(a: UOp, b: UOp) -> UOp:
    large, small = abs(a).apply(Op.MAX, abs(b)), abs(a).apply(Op.MIN, abs(b))
    ratio = small / large
    length = where(large.eq(0), 0, large * (1 + ratio * ratio).apply(Op.SQRT))
    return where(abs(a).eq(math.inf) | abs(b).eq(math.inf), math.inf, length)


def _multiply(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    return a * c - b * d, a * d + b * c


def _divide(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    """Smith's method, which does not square the divisor."""
    wide = abs(c) >= abs(d)
    large, small, p, q = where(wide, c, d), where(wide, d, c), where(wide, a, b), where(wide, b, a)
    ratio = where(large.eq(0), 0, small / large)
    scale = large + small * ratio
    imag = (q - p * ratio) / scale
    return (p + q * ratio) / scale, where(wide, imag, -imag)


def _signed(magnitude: UOp, like: UOp) -> UOp:
    return where(build.bitcast(like, dtypes.SIGNED[like.dtype.itemsize]) < 0, -magnitude, magnitude)


def _sqrt(a: UOp, b: UOp) -> Pair:
    large = where(abs(b).eq(math.inf), math.inf, (abs(a) * 0.5 + _hypot(a, b) * 0.5).apply(Op.SQRT))
    small = where(large.eq(0), 0, where(abs(b).eq(math.inf), math.inf, abs(b) / large * 0.5))
    return where(a < 0, small, large), _signed(where(a < 0, large, small), b)


def _times(scale: UOp, factor: UOp) -> UOp:
    """A zero factor is exact, so it wins over an overflow."""
    return where(factor.eq(0) & ~(abs(scale) < math.inf), factor, scale * factor)


def _exp(a: UOp, b: UOp) -> Pair:
    return a.apply(Op.EXP) * b.apply(Op.COS), _times(a.apply(Op.EXP), b.apply(Op.SIN))


def _expm1(a: UOp, b: UOp) -> Pair:
    half = (b * 0.5).apply(Op.SIN)
    return a.apply(Op.EXPM1) * b.apply(Op.COS) - 2 * half * half, _exp(a, b)[1]


def _log(a: UOp, b: UOp) -> Pair:
    return _hypot(a, b).apply(Op.LOG), b.apply(Op.ATAN2, a)


def _log1p(a: UOp, b: UOp) -> Pair:
    far, angle = _log(a + 1, b)
    return where((abs(a) < 0.5) & (abs(b) < 0.5), (a * (a + 2) + b * b).apply(Op.LOG1P) * 0.5, far), angle


def _hyperbolic(x: UOp) -> Pair:
    up, down = x.apply(Op.EXPM1), (-x).apply(Op.EXPM1)
    return (up - down) * 0.5, (up + down) * 0.5 + 1


def _sin(a: UOp, b: UOp) -> Pair:
    sinh, cosh = _hyperbolic(b)
    return _times(cosh, a.apply(Op.SIN)), sinh * a.apply(Op.COS)


def _cos(a: UOp, b: UOp) -> Pair:
    sinh, cosh = _hyperbolic(b)
    return cosh * a.apply(Op.COS), -_times(sinh, a.apply(Op.SIN))


def _tanh(a: UOp, b: UOp) -> Pair:
    """From the addition formula, in terms that stay bounded."""
    t, sine, cosine = a.apply(Op.TANH), b.apply(Op.SIN), b.apply(Op.COS)
    scale, cosh = cosine * cosine + t * t * (sine * sine), _hyperbolic(a)[1]
    return t / scale, sine * cosine / scale / cosh / cosh


def _tan(a: UOp, b: UOp) -> Pair:
    imag, real = _tanh(b, a)
    return real, imag


def _power(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    real, imag = _exp(*_multiply(*_log(a, b), c, d))
    is_one, is_zero = c.eq(0) & d.eq(0), a.eq(0) & b.eq(0) & (c > 0)
    return where(is_one, 1, where(is_zero, 0, real)), where(is_one | is_zero, 0, imag)


def _atan2(a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    (p, q), (r, s) = _multiply(a, b, a, b), _multiply(c, d, c, d)
    real, imag = _log(*_divide(c - b, d + a, *_sqrt(p + r, q + s)))
    return imag, -real


def _logistic(a: UOp, b: UOp) -> Pair:
    real, imag = _exp(-a, -b)
    return _divide(a.like(1), a.like(0), real + 1, imag)


def _before(a: UOp, b: UOp, c: UOp, d: UOp) -> UOp:
    return (a < c) | (a.eq(c) & (b < d))


def _either(first: UOp, a: UOp, b: UOp, c: UOp, d: UOp) -> Pair:
    return where(first, a, c), where(first, b, d)


# From the parts of each complex operand, to the parts of a complex result or to a real one.
_FORMULAS: dict[Op, Callable[..., Pair | UOp]] = {
    Op.NEG: lambda a, b: (-a, -b),
    Op.ABS: _hypot,
    Op.SQRT: _sqrt,
    Op.RSQRT: lambda a, b: _divide(a.like(1), a.like(0), *_sqrt(a, b)),
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.SIN: _sin,
    Op.COS: _cos,
    Op.TAN: _tan,
    Op.TANH: _tanh,
    Op.LOGISTIC: _logistic,
    Op.ADD: lambda a, b, c, d: (a + c, b + d),
    Op.SUB: lambda a, b, c, d: (a - c, b - d),
    Op.MUL: _multiply,
    Op.DIV: _divide,
    Op.POW: _power,
    Op.ATAN2: _atan2,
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
    if combiner is None or combiner is Op.ADD or not x.size:
        return None
    if node.op is Op.SCATTER:
        return _one_block_at_a_time(node)
    if node.op is Op.REDUCE:
        for axis in node.arg.axes:
            x = build.shrink_axis(build.cumulate(x, combiner, axis, reverse=True), axis, 0, 1)
        return build.reshape(x, node.shape)
    _, axis, reverse = node.arg
    for power in range((x.shape[axis] - 1).bit_length()):
        by = -(1 << power) if reverse else 1 << power
        shifted = build.pad_axis(x, 0, axis, by, -by)
        x = where(
            build.pad_axis(const(True, dtypes.bool_, x.shape), False, axis, by, -by),
            x.apply(combiner, shifted),
            x,
        )
    return x


def _one_block_at_a_time(node: UOp) -> UOp:
    x, updates, *starts = node.src
    axes, combiner, _ = node.arg
    count, sizes = starts[0].size, updates.shape[starts[0].ndim :]

    def step(x: UOp, block: UOp, *at: UOp) -> list[UOp]:
        return [build.scatter(x, build.gather(x, at, axes, sizes).apply(combiner, block), at, axes, None)]

    body = Body.of(step, [x, Type(sizes, x.dtype), *(Type((), start.dtype) for start in starts)])
    rows = [build.reshape(updates, (count, *sizes)), *(build.reshape(start, (count,)) for start in starts)]
    return several(
        Op.SCAN, Nested((body,), (Role.CARRY,) + (Role.SLICE,) * len(rows), (Role.CARRY,), count), [x, *rows]
    )[0]


def _call_on_complex(host: Host, operand_types: Sequence[Type], *operands: Any) -> list[Any]:
    viewed = [
        x.view(t.dtype.storage)[..., 0] if t.dtype.is_complex else x for x, t in zip(operands, operand_types)
    ]
    return [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in call_host(host, viewed)]


def _on_pairs(node: UOp, src: tuple[UOp, ...]) -> UOp:
    flags = tuple([x.dtype.is_complex for x in node.src])
    if node.op in NESTED:
        return bundle(several(node.op, node.arg.but(bodies=tuple(map(split_complex, node.arg.bodies))), src))
    if node.op is Op.CALL and any(x.dtype.is_complex for x in (*node.src, *node.arg.results)):
        call = functools.partial(_call_on_complex, node.arg, [x.type for x in node.src])
        return bundle(several(Op.CALL, Host(call, tuple(map(_as_real, node.arg.results))), src))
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
        result = _FORMULAS[node.op](
            *(part for x, flag in zip(src, flags) for part in (_parts(x) if flag else [x]))
        )
        return result if isinstance(result, UOp) else _joined(result)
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
    return Body(
        fresh,
        rebuild(rewrite(body.results, _elementwise_combiners), _on_pairs, dict(zip(body.params, fresh))),
    )
