"""Polynomials, as vectors of coefficients from the highest power down."""

from __future__ import annotations

import math
import operator
from typing import Literal, overload

from ml_dtypes import finfo

from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert, promote
from tinyfn.core.resizing import trimmed
from tinyfn.core.trace import known
from tinyfn.ir.sizes import are_equal, is_dynamic, maximum, surely_less
from tinyfn.numpy import creation
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.creation import arange, eye, ones, ones_like
from tinyfn.numpy.datatypes import promote_types
from tinyfn.numpy.diagonals import vander
from tinyfn.numpy.elementary import sqrt
from tinyfn.numpy.indexing import read
from tinyfn.numpy.joining import append
from tinyfn.numpy.linalg import eigvals, inv, lstsq
from tinyfn.numpy.manipulation import atleast_1d, broadcast_shapes, broadcast_to, roll
from tinyfn.numpy.moments import unit_of
from tinyfn.numpy.operands import as_inexact, as_wide, required, strong, widened
from tinyfn.numpy.padding import pad
from tinyfn.numpy.reductions import cumsum
from tinyfn.numpy.selection import where
from tinyfn.numpy.signals import convolve
from tinyfn.numpy.sorting import argsort


def _without_leading_zeros(p: Array, tolerance: float = 0) -> Array:
    return p[cumsum(~(abs(p) <= tolerance)) > 0]


def _length(p: Array) -> int:
    """`len(p)`, which may be dynamic."""
    return p.shape[0] if p.ndim else len(p)


def _lengthened(p: Array, length: int) -> Array:
    """The same polynomial, with leading zeros up to `length` coefficients."""
    missing = length - _length(p)
    return pad(p, [(missing, 0)] + [(0, 0)] * (p.ndim - 1)) if missing else p


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The polynomial with coefficients `p`, from the highest power down, at each of `x`.

    It uses Horner's rule. More than `unroll` coefficients make a loop, which compiles faster.

    Examples:
        >>> fnp.polyval(fnp.array([1, 0, 5]), fnp.arange(3))
        Array([5, 6, 9], dtype=int32)
    """
    p, x = promote("polyval", p, x)
    dtype, shape = x.dtype, broadcast_shapes(p.shape[1:], x.shape)
    if not _length(p):
        return creation.zeros(shape, dtype)
    p, x = strong(widened(p)), widened(x)
    y = broadcast_to(read(p, 0, if_empty=0), shape)
    if is_dynamic(_length(p)) or len(p) > unroll:
        return lax.scan(lambda y, coefficient: (y * x + coefficient, None), y, p[1:])[0].astype(dtype)
    for coefficient in p[1:]:
        y = y * x + coefficient
    return y.astype(dtype)


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials, whose coefficients run from the highest power down."""
    a, b = promote("polyadd", a1, a2)
    length = maximum(_length(a), _length(b))
    return _lengthened(a, length) + _lengthened(b, length)


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials, whose coefficients run from the highest power down."""
    a, b = promote("polysub", a1, a2)
    return polyadd(a, -b)


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials, whose coefficients run from the highest power down.

    `trim_leading_zeros` drops those of each factor first, so the result's size depends on the values.
    """
    factors = as_inexact("polymul", a1, a2)
    if trim_leading_zeros:
        factors = [_without_leading_zeros(p) for p in factors]
    a, b = (_lengthened(p, maximum(_length(p), 1)) if p.ndim else p for p in factors)
    return convolve(a, b)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder of two polynomials, whose coefficients run from the highest power down.

    The remainder is as long as `u`, unless `trim_leading_zeros` drops its leading coefficients that are nearly
    zero.
    """
    (rest, v), dtype = as_wide("polydiv", u, v)
    quotient, order = creation.zeros(1, v.dtype), maximum(_length(v) - 1, 0)

    def step(leading: Array, coefficient: Array) -> tuple[Array, Array]:
        leading = append(leading, coefficient)
        factor = leading[0] / v[0]
        return leading[1:] - factor * v[1:], factor

    length = _length(rest)
    if not surely_less(length, order + 1):
        rest = _lengthened(rest, maximum(length, order + 1))
        left_over, quotient = lax.scan(step, trimmed(rest[:order], (order,)), rest[order:])
        rest = pad(left_over, (quotient.size, 0))
        rest = trimmed(rest[maximum(order + 1 - length, 0) :], (length,))
    if trim_leading_zeros:
        rest = _without_leading_zeros(rest, math.sqrt(finfo(dtype.storage).eps))
    return convert(quotient, dtype), convert(rest, dtype)


def _order(m: int, caller: str) -> int:
    if operator.index(m) < 0:
        raise ValueError(f"{caller}: the order m must not be negative, but got {m}.")
    return m


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative of a polynomial, whose coefficients run from the highest power down."""
    (p,), dtype = as_wide("polyder", p)
    for _ in range(_order(m, "polyder")):
        p = p[:-1] * arange(_length(p) - 1, 0, -1).astype(p.dtype)
    return convert(p, dtype)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`-th antiderivative of a polynomial, whose coefficients run from the highest power down.

    `k` is the constant of every integration, or has one for each in turn. By default it is 0.
    """
    (p, constants), dtype = as_wide("polyint", p, 0 if k is None else k)
    if constants.shape not in ((), (1,), (_order(m, "polyint"),)):
        raise ValueError(
            f"polyint: k must be a scalar or hold {m} constants, but has shape {constants.shape}."
        )
    for constant in broadcast_to(constants, (m,)):
        p = append(p / arange(_length(p), 0, -1).astype(p.dtype), constant)
    return convert(p, dtype)


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic polynomial of a square matrix.

    Its coefficients run from the highest power down.
    """
    zeros = atleast_1d(as_inexact("poly", seq_of_zeros)[0])
    if zeros.ndim > 1:
        message = f"poly needs a vector or a non-empty square matrix, but got shape {zeros.shape}."
        if zeros.shape != zeros.shape[:1] * 2:
            raise ValueError(message)
        zeros = eigvals(required(zeros, 1, zeros.shape[0], ValueError, message))
    if are_equal(zeros.size, 0):
        return ones((), zeros.dtype)
    one = widened(eye(1, zeros.size + 1, dtype=zeros.dtype)[0])
    places = arange(one.size)

    def times_factor(p: Array, root: tuple[Array, Array]) -> tuple[Array, None]:
        """Places that are not yet in use are skipped, since an infinite zero would make NaN of them."""
        zero, degree = root
        return p - where((places > 0) & (places <= degree), zero * roll(p, 1), 0), None

    product, _ = lax.scan(times_factor, one, (widened(zeros), places[1:]))
    return product.astype(zeros.dtype)


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots of a polynomial, whose coefficients run from the highest power down.

    Each leading zero means one root fewer. With `strip_zeros=False` it gives a NaN instead, so that the
    result's size does not depend on the values.
    """
    p = atleast_1d(as_inexact("roots", p)[0])
    if p.ndim != 1:
        raise ValueError(f"roots needs a vector of coefficients, but got shape {p.shape}.")
    strips_first = strip_zeros and p.size not in (0, 1) and known(p) is not None
    p = _without_leading_zeros(p) if strips_first else p
    degree = maximum(p.size - 1, 0)
    if not degree:
        return creation.zeros(0, promote_types(p.dtype, "complex64"))
    # Moving the leading zeros to the end adds as many roots at zero, which are then sorted last.
    leading = (cumsum(p != 0) == 0).sum()
    p = where(leading > degree, 1, roll(p, -leading))
    real = arange(degree) < degree - leading
    found = eigvals(
        (eye(degree, k=-1, dtype=p.dtype) * real[:, None]).at[0].set(-p[1:] / read(p, 0, if_empty=1))
    )
    if strips_first:
        return found
    found = found[argsort(found == 0)]
    return found[real] if strip_zeros else where(real, found, complex(math.nan, math.nan))


@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: Literal[False] = False,
    w: ArrayLike | None = None,
    cov: Literal[False] = False,
) -> Array: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> tuple[Array, ...]: ...
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Array | tuple[Array, ...]:
    """The coefficients, from the highest power down, of the least-squares polynomial through `(x, y)`.

    Args:
        y: A value for each of `x`, or a matrix with a column for each of several fits.
        deg: The polynomial's degree.
        rcond: Singular values below this share of the largest are ignored. By default, `len(x)` times the
            dtype's epsilon.
        full: Whether to return the coefficients, squared residuals, rank, singular values and `rcond`.
        w: A factor for each point's residual, before it is squared.
        cov: Whether to return the coefficients and their covariance, unless `full` is set. It is scaled by the
            residuals' variance, except for "unscaled".
    """
    x, y = as_inexact("polyfit", x, y)
    weights = ones_like(x) if w is None else as_array(w, "polyfit")
    if operator.index(deg) < 0:
        raise ValueError(f"polyfit: deg must not be negative, but got {deg}.")
    if x.ndim != 1 or not x.size or y.ndim > 2 or not x.shape == y.shape[:1] == weights.shape:
        raise TypeError(
            f"polyfit needs x and w of shape (n,), and y of shape (n,) or (n, k), with n > 0; "
            f"got {x.shape}, {weights.shape} and {y.shape}."
        )
    x = required(x, 1, x.size, TypeError, "polyfit needs at least one point.")
    rcond = x.size * float(finfo(x.dtype).eps) if rcond is None else rcond
    # Columns of equal length make a better conditioned system. They are found without squaring a large power.
    powers = vander(x, deg + 1) * weights[:, None]
    unit = unit_of(powers, (0,))[0]
    powers = powers / unit
    length = sqrt(where((powers == 0).all(0), 1, (abs(powers) ** 2).sum(0)))
    powers, scale = powers / length, length * unit
    fit, residuals, rank, s = lstsq(powers, (y.T * weights).T, rcond)
    fit = (fit.T / scale).T
    if full:
        return fit, residuals, rank, s, asarray(rcond)
    if not cov:
        return fit
    spread = inv(powers.T @ powers) / scale[:, None] / scale
    spread = spread if y.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return fit, spread
    message = f"polyfit: scaling the covariance takes more than {deg + 1} points. Pass cov='unscaled'."
    return fit, required(spread, deg + 2, x.size, ValueError, message) * residuals / (x.size - deg - 1)
