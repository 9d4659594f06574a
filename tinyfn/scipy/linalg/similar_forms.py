"""The Hessenberg and Schur forms of a matrix, and any function of a matrix by way of the latter."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, overload

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.lax.linalg import reflectors, schur_form
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, complex_dtype, diagonal_of, upper_part
from tinyfn.lax.operands import is_empty
from tinyfn.numpy.operands import as_inexact
from tinyfn.scipy.linalg.triangular_functions import parlett


def _square(caller: str, a: ArrayLike) -> Array:
    return as_matrices(as_inexact(caller, a)[0], caller, square=True)


@overload
def hessenberg(
    a: ArrayLike, *, calc_q: Literal[False] = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array: ...
@overload
def hessenberg(
    a: ArrayLike, *, calc_q: Literal[True], overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]: ...
@overload
def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array | tuple[Array, Array]: ...
def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array | tuple[Array, Array]:
    """The Hessenberg form `h` of a square matrix, which has zeros below the first subdiagonal.

    With `calc_q` the result is `(h, q)`, where `q` is unitary and `a == q @ h @ q.conj().T`.
    """
    packed, taus = reflectors.hessenberg(_square("hessenberg", a))
    h = upper_part(packed, -1)
    if not calc_q:
        return h
    if is_empty(h):
        return h, h
    # Moved right by a column, the reflectors lie where those of a QR decomposition do. The first does nothing.
    taus = fnp.pad(taus, [(0, 0)] * (taus.ndim - 1) + [(1, 0)])
    return h, reflectors.householder_product(fnp.roll(packed, 1, -1), taus)


def schur(a: ArrayLike, output: str = "real") -> tuple[Array, Array]:
    """Upper triangular `t` and unitary `z` with `a == z @ t @ adjoint(z)`. They have no derivative.

    Unless `output` is "complex", a real `a` gives real results, in which each pair of complex eigenvalues is a
    2 by 2 block on the diagonal of `t`.
    """
    if output not in ("real", "complex"):
        raise ValueError(f"schur: output must be 'real' or 'complex', but got {output!r}.")
    a = _square("schur", a)
    t, z = schur_form.schur(convert(a, complex_dtype(a)) if output == "complex" else a)
    return t, z


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form and its basis, from the real ones `T` and `Z` that `schur` gives."""
    t, z = (_square("rsf2csf", x) for x in as_inexact("rsf2csf", T, Z))
    if t.shape[-1] != z.shape[-1]:
        raise ValueError(f"rsf2csf needs matrices of one size, but got shapes {t.shape} and {z.shape}.")
    t, z = (convert(x, complex_dtype(x)) for x in fnp.broadcast_arrays(t, z))
    if t.shape[-1] < 2:
        return t, z
    # Each 2 by 2 block [[a, b], [c, d]] is rotated onto its eigenvector (x, c). No two blocks overlap.
    a, d = diagonal_of(t)[..., :-1], diagonal_of(t)[..., 1:]
    b, c = diagonal_of(t[..., 1:]), diagonal_of(t[..., 1:, :])
    is_block = abs(c) > fnp.finfo(t.dtype).eps * (abs(a) + abs(d))
    unit = fnp.where(is_block, abs(a - d) + abs(b) + abs(c), 1)
    gap, b, c = (
        fnp.where(is_block, (a - d) / unit / 2, 1),
        *(fnp.where(is_block, y / unit, 0) for y in (b, c)),
    )
    root = fnp.sqrt(gap * gap + b * c)
    x = gap + fnp.where(fnp.where(root.imag == 0, gap.real, root.imag) < 0, -root, root)
    size = fnp.sqrt((x * x.conj() + c * c.conj()).real)
    cosines, sines = (x / size)[..., None, :], (c / size)[..., None, :]

    def rotated(m: Array) -> Array:
        left, right, rows = m[..., :-1], m[..., 1:], is_block[..., None, :]
        m = m.at[..., :-1].set(fnp.where(rows, left * cosines + right * sines, left))
        return m.at[..., 1:].set(fnp.where(rows, right * cosines.conj() - left * sines.conj(), m[..., 1:]))

    return upper_part(adjoint(rotated(adjoint(rotated(t))))), rotated(z)


@overload
def funm(A: ArrayLike, func: Callable[[Array], Array], disp: Literal[True] = True) -> Array: ...
@overload
def funm(A: ArrayLike, func: Callable[[Array], Array], disp: Literal[False]) -> tuple[Array, Array]: ...
@overload
def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Array | tuple[Array, Array]: ...
def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Array | tuple[Array, Array]:
    """A function of a matrix, always complex. `func`, such as `fnp.cos`, is applied to its complex eigenvalues.

    The values of `func` may not determine the result, if a matrix that is not normal has close eigenvalues. Unlike
    in JAX, it is then NaN. With `disp=False` it is returned as it is, together with an estimate of its relative
    error. There is no derivative. `expm` and `sqrtm` have neither limit.
    """
    t, z = schur_form.complex_schur(schur_form.refusing_derivatives("funm", _square("funm", A)))
    values = fnp.broadcast_to(fnp.asarray(func(diagonal_of(t)), t.dtype), t.shape[:-1])
    inner, error = parlett(t, schur_form.refusing_derivatives("funm", values))
    result = z @ inner @ adjoint(z)
    if not disp:
        return result, error
    # At least a third of the digits have to be right.
    return fnp.where(error[..., None, None] <= math.cbrt(fnp.finfo(t.dtype).eps), result, math.nan)
