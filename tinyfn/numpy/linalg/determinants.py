"""Determinants and their logarithms.

A product of n entries leaves the range of floats long before the entries do, and may come back. So partial
products are held as a fraction and an integer exponent, and only the result is rounded into range.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from tinyfn import lax
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.ir import build
from tinyfn.ir.sizes import is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.lax.linalg import direct
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal_of,
    identity_like,
    inverse_order,
    rows_in_order,
)
from tinyfn.lax.operands import is_empty
from tinyfn.numpy import arithmetic, creation
from tinyfn.numpy.arithmetic import maximum
from tinyfn.numpy.conversion import array
from tinyfn.numpy.creation import eye, ones_like, zeros, zeros_like
from tinyfn.numpy.datatypes import iscomplexobj
from tinyfn.numpy.elementary import log
from tinyfn.numpy.floats import frexp, ldexp
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.linalg.decompositions import qr, svd
from tinyfn.numpy.linalg.solving import inv
from tinyfn.numpy.logic import isfinite, isnan
from tinyfn.numpy.operands import as_inexact, widened
from tinyfn.numpy.padding import pad
from tinyfn.numpy.products import cross
from tinyfn.numpy.reductions import cumprod
from tinyfn.numpy.selection import where
from tinyfn.transforms.autodiff.derivatives import jvp
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit

_FRACTIONS_AT_ONCE = 64  # Each is at least a half, so the product of this many is a normal float32.
_LONGEST_SIDE = 2**16  # No square matrix of dynamic size has more rows, as int32 counts its elements.
_ROW_SPREAD = 30  # Rows within this many powers of two of the largest are eliminated as they are.


class SlogdetResult(NamedTuple):
    """The result of `slogdet`: the determinant is `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def det(a: ArrayLike) -> Array:
    """The determinant. Its derivative is right for singular matrices too.

    That of a large matrix easily leaves the range of floats, where `slogdet` does not.

    Examples:
        >>> fnp.linalg.det(fnp.array([[1.0, 2.0], [3.0, 4.0]]))
        Array(-2., dtype=float32)
    """
    (a,) = as_inexact("det", a, keep_weak=True)
    if a.shape[-2:] in ((2, 2), (3, 3)):
        return convert(_small_det(widened(a)), a._aval.dtype, a.weak_type)
    return _det(as_matrices(a, "det", square=True))


def _exponent(size: Array) -> Array:
    return frexp(lax.stop_gradient(size))[1]


def _shifted(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent`."""
    if iscomplexobj(x):
        return lax.complex(ldexp(x.real, exponent), ldexp(x.imag, exponent))
    return ldexp(x, exponent)


def _split(x: Array) -> tuple[Array, Array]:
    """A fraction and an exponent."""
    exponent = _exponent(abs(x))
    return _shifted(x, -exponent), exponent


def _product(x: Array, most: int = _LONGEST_SIDE) -> tuple[Array, Array]:
    """The product along the last axis, as a fraction and an exponent. A dynamic size is at `most` that long."""
    (fractions, exponents), n = _split(x), x.shape[-1]
    if (most if is_dynamic(n) else n) <= _FRACTIONS_AT_ONCE:
        return fractions.prod(-1), exponents.sum(-1, "int32")
    groups = (n + _FRACTIONS_AT_ONCE - 1) // _FRACTIONS_AT_ONCE
    padding = [(0, 0)] * (x.ndim - 1) + [(0, groups * _FRACTIONS_AT_ONCE - n)]
    padded = pad(fractions, padding, constant_values=1)
    partial = padded.reshape(*x.shape[:-1], groups, _FRACTIONS_AT_ONCE).prod(-1)
    fraction, exponent = _product(partial, most // _FRACTIONS_AT_ONCE)
    return fraction, exponent + exponents.sum(-1, "int32")


def _entry(a: UOp, i: int, j: int) -> UOp:
    row = build.shrink_axis(a, a.ndim - 2, i, 1)
    return build.reshape(build.shrink_axis(row, a.ndim - 1, j, 1), a.shape[:-2])


def _times_minor(factor: UOp | int, p: UOp, q: UOp, r: UOp, s: UOp) -> UOp:
    """`factor * (p * q - r * s)`. Where the products are out of range, they are taken of rescaled entries."""
    size = abs(p * q) + abs(r * s)
    info = np.finfo(size.dtype.storage)
    shift = 2.0 ** (info.maxexp // 2)
    # A zero times a huge entry is small too, and must not be scaled up.
    small = (size < float(info.tiny)) & (abs(p) + abs(q) + abs(r) + abs(s) < shift / 2)

    def scale(up: float) -> UOp:
        return build.cast(build.where(small, up, build.where(size < math.inf, size.like(1), 1 / up)), p.dtype)

    there, back = scale(shift), scale(1 / shift)
    return ((p * there) * (q * there) - (r * there) * (s * there)) * factor * back * back


def _expansion(a: UOp) -> UOp:
    """The determinant of two or three rows, along the first."""
    at = functools.partial(_entry, a)
    if a.shape[-1] == 2:
        return _times_minor(1, at(0, 0), at(1, 1), at(0, 1), at(1, 0))
    first, second, third = (
        _times_minor(at(0, j), at(1, k), at(2, n), at(1, n), at(2, k))
        for j, k, n in [(0, 1, 2), (1, 2, 0), (2, 0, 1)]
    )
    return first + second + third


@custom_jvp
def _small_det(a: Array) -> Array:
    return apply(_expansion, a)


@_small_det.defjvp
def _small_det_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a,), (da,) = primals, tangents
    if a.shape[-1] == 2:
        return _small_det(a), (a[..., ::-1, ::-1] * array([[1, -1], [-1, 1]], a.dtype) * da).sum((-2, -1))
    rows = [a[..., i, :] for i in range(3)]
    first, second, third = (cross(rows[i - 2], rows[i - 1]) * da[..., i, :] for i in range(3))
    return _small_det(a), (first + second + third).sum(-1)


def _parity(pivots: Array, like: Array) -> Array:
    """The sign of the permutation that LU's swaps make."""
    swaps = (pivots != lax.iota("int32", pivots.shape[-1])).sum(-1)
    return (1 - 2 * (swaps & 1)).astype(like.dtype)


def _with_even_rows(a: Array) -> tuple[Array, Array]:
    """`a` with its tiny rows scaled up, as their multipliers would underflow; and by what powers of two."""
    sizes = abs(a).max(-1, initial=0)
    lifts = maximum(_exponent(sizes.max(-1, initial=0, keepdims=True)) - _ROW_SPREAD - _exponent(sizes), 0)
    return _shifted(a, lifts[..., None]), lifts


@custom_jvp
@jit
def _det(a: Array) -> Array:
    even, lifts = _with_even_rows(a)
    factors, pivots, _ = direct.lu(even)
    fraction, exponent = _product(diagonal_of(factors))
    return _shifted(_parity(pivots, a) * fraction, exponent - lifts.sum(-1, "int32"))


@_det.defjvp
def _det_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _det(*primals), (_cofactors(*primals) * tangents[0]).sum((-2, -1))


@custom_jvp
def _cofactors(a: Array) -> Array:
    return _by_elimination(a)


@_cofactors.defjvp
def _cofactors_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The derivative of an elimination cancels terms as large as the condition number, and at worst is 0 / 0."""
    (a,), (da,) = primals, tangents
    if is_empty(a):
        return a, da
    pivots = abs(diagonal_of(direct.lu(lax.stop_gradient(a))[0]))
    nearly_singular = pivots.min(-1) <= float(finfo(a.dtype).eps) ** (1 / 3) * pivots.max(-1)
    change = lax.cond(
        nearly_singular.any(), lambda: _change_by_svd(a, da), lambda: jvp(_by_elimination, (a,), (da,))[1]
    )
    return _cofactors(a), change


def _change_by_svd(a: Array, da: Array) -> Array:
    """The tangent of the cofactors, with no division. In the bases of the singular vectors, `a` is diagonal."""
    u, s, vh = svd(a)
    change, others = adjoint(u) @ da @ adjoint(vh), _products_without_two(s)
    on_diagonal = (others * diagonal_of(change)[..., None, :]).sum(-1)
    rotated = identity_like(a) * on_diagonal[..., None] - others * change.mT
    return _det(u @ vh)[..., None, None] * (u.conj() @ rotated @ vh.conj())


def _products_without_two(s: Array) -> Array:
    """At (i, j), the product of all of `s` but those two. The diagonal is zero."""
    exponents = _exponent(s * math.sqrt(0.5))  # It leaves fractions on both sides of one.
    is_own = eye(s.shape[-1], dtype=bool)
    rows = where(is_own, 1, _shifted(s, -exponents)[..., None, :])
    ones = ones_like(rows[..., :1])
    before = cumprod(concatenate([ones, rows[..., :-1]], -1), -1)
    after = lax.cumprod(concatenate([rows[..., 1:], ones], -1), rows.ndim - 1, reverse=True)
    powers = exponents.sum(-1, "int32")[..., None, None] - exponents[..., :, None] - exponents[..., None, :]
    return where(is_own, 0, _shifted(before * after, powers))


@jit
def _by_elimination(a: Array) -> Array:
    """The cofactors. With `p @ a == l @ u`, the adjugate of `a` is that of `u` times `inv(l) @ p`, up to a sign."""
    if is_empty(a):
        return a
    even, lifts = _with_even_rows(a)
    factors, pivots, order = direct.lu(even)
    inverse = direct.triangular_solve(factors, identity_like(a), left_side=True)

    def by_inverse() -> tuple[Array, Array]:
        fraction, exponent = _product(diagonal_of(factors))
        rows, exponents = _split_rows(inverse)
        return rows * fraction[..., None, None], exponents + exponent[..., None]

    # The determinant times the inverse is accurate however small a pivot is, unless the inverse overflows.
    rows, exponents = lax.cond(isfinite(inverse).all(), by_inverse, lambda: _upper_adjugate(factors))
    columns = direct.triangular_solve(factors, rows, lower=True, unit_diagonal=True).mT
    cofactors = rows_in_order(columns, inverse_order(order)) * _parity(pivots, a)[..., None, None]
    other_lifts = lifts.sum(-1, "int32", keepdims=True) - lifts
    return _shifted(cofactors, exponents[..., None, :] - other_lifts[..., :, None])


def _split_rows(x: Array) -> tuple[Array, Array]:
    """Rows whose largest entry is a fraction, and an exponent for each."""
    exponents = _exponent(abs(x).max(-1, initial=0 if is_dynamic(x.shape[-1]) else None))
    return _shifted(x, -exponents[..., None]), exponents


def _upper_adjugate(u: Array) -> tuple[Array, Array]:
    """The adjugate of the upper triangle of `u`, as `_split_rows` gives it, with no division.

    Bordering a triangle with a column `c` and a pivot `d` takes its adjugate `x` and determinant `t` to
    `[[d * x, -x @ c], [0, t]]`.
    """
    positions = lax.iota("int32", u.shape[-1])

    def border(k: Array, state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        rows, exponents, fraction, exponent = state
        pivot, column = u[..., k, k], where(positions < k, u[..., k], 0)
        last = where(positions == k, fraction[..., None], -(rows * column[..., None, :]).sum(-1))
        rows, growth = _split_rows(where(positions == k, last[..., None], rows * pivot[..., None, None]))
        exponents = where(positions == k, exponent[..., None], exponents) + growth
        fraction, gained = _split(fraction * pivot)
        return rows, exponents, fraction, exponent + gained

    exponents = zeros(u.shape[:-1], "int32")
    start = zeros_like(u), exponents, creation.ones(u.shape[:-2], u.dtype), zeros(u.shape[:-2], "int32")
    return lax.fori_loop(0, u.shape[-1], border, start)[:2]


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of the determinant, and the natural logarithm of its magnitude.

    A singular matrix gives 0 and -inf. For a complex one, the sign is a complex number of magnitude 1. `method`
    is the factorisation to use: "lu" (the default) or "qr".

    Examples:
        >>> sign, size = fnp.linalg.slogdet(-10 * fnp.eye(101))
        >>> print(sign, f"{size / fnp.log(10):.1f}")
        -1.0 101.0
    """
    a = as_matrices(as_inexact("slogdet", a)[0], "slogdet", square=True)
    if method not in (None, "lu", "qr"):
        raise ValueError(f"slogdet: method must be 'lu' or 'qr', but got {method!r}.")
    even, lifts = _with_even_rows(a)
    sign, size = _slogdet(method == "qr", even)
    return SlogdetResult(sign, size - lifts.sum(-1).astype(size.dtype) * math.log(2))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _slogdet(by_qr: bool, a: Array) -> tuple[Array, Array]:
    if by_qr:
        q, factors = qr(a)
        sign = _slogdet(False, q)[0]
    else:
        factors, pivots, _ = direct.lu(a)
        sign = _parity(pivots, a)
    diagonal = diagonal_of(factors)
    singular = (diagonal == 0).any(-1) & ~isnan(diagonal).any(-1)
    return where(singular, 0, sign * arithmetic.sign(diagonal).prod(-1)), log(abs(diagonal)).sum(-1)


@_slogdet.defjvp
def _slogdet_jvp(by_qr: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    sign, size = _slogdet(by_qr, *primals)
    change = (inv(*primals).mT * tangents[0]).sum((-2, -1))
    turn = sign * (change - change.real) if iscomplexobj(sign) else zeros_like(sign)
    return (sign, size), (turn, change.real)
