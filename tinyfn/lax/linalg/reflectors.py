"""Householder's reflectors in LAPACK's packed form: applying them, and the reductions that make them.

A reflector is `I - tau * v @ adjoint(v)`. The first entry of `v` is one, so only the rest is stored.
"""

from __future__ import annotations

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir.linalg.steps import shorter_side
from tinyfn.ir.sizes import maximum
from tinyfn.lax.control_flow import scan
from tinyfn.lax.creation import full, iota
from tinyfn.lax.linalg.lengths import length
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    choose,
    diagonal_of,
    identity_like,
    lower_part,
    mirrored,
    resized,
    to_front,
    upper_part,
)
from tinyfn.lax.movement import transpose


def _reflected(a: Array, taus: Array, c: Array, inverse: bool = False) -> Array:
    """`q @ c`, or with `inverse` `adjoint(q) @ c`, where `q` is the product of the reflectors in `a`."""
    if not taus.size or not c.size:
        return c

    def reflect(c: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        vector, tau = step[0][..., None], step[1][..., None, None]
        return c - tau * vector * (adjoint(vector) @ c), None

    vectors = (lower_part(a, -1) + identity_like(a))[..., : taus.shape[-1]]
    steps = to_front(vectors, -1), to_front(taus.conj() if inverse else taus, -1)
    return scan(reflect, c, steps, reverse=not inverse)[0]


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The leading columns of the product of the reflectors that lie below the diagonal of `a`.

    `a` is `(..., m, n)`, and `taus` holds the scale of each reflector, at most n of them. From the packed form of a
    QR decomposition, this gives `q`.
    """
    a, taus = as_matrices(a, "householder_product"), as_array(taus, "householder_product")
    if taus.shape[:-1] != a.shape[:-2] or not taus.ndim or not taus.shape[-1] <= a.shape[-1] <= a.shape[-2]:
        raise ValueError(
            f"householder_product needs shapes (..., m, n) and (..., k) with k <= n <= m, "
            f"but got {a.shape} and {taus.shape}."
        )
    return _reflected(a, taus, identity_like(a))


def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`q @ c`, or without `left` `c @ q`, for the square `q` of a QR decomposition, which is never formed.

    `a` and `taus` are the reflectors, as for `householder_product`. With `transpose`, the conjugate transpose of
    `q` takes its place.

    Examples:
        >>> x = fnp.array([[3.0], [4.0]])
        >>> packed, taus = fnp.linalg.qr(x, mode="raw")
        >>> abs(lax.linalg.ormqr(packed.mT, taus, x, transpose=True)).round(3).ravel()
        Array([5., 0.], dtype=float32)
    """
    a, taus, c = as_matrices(a, "ormqr"), as_array(taus, "ormqr"), as_matrices(c, "ormqr")
    if not a.dtype == taus.dtype == c.dtype:
        raise TypeError(
            f"ormqr needs operands of one dtype, but got {a.dtype}, {taus.dtype} and {c.dtype}. "
            "Convert them with astype."
        )
    if (
        not taus.ndim
        or not a.shape[:-2] == taus.shape[:-1] == c.shape[:-2]
        or taus.shape[-1] > shorter_side(a.shape)
        or c.shape[-2 if left else -1] != a.shape[-2]
    ):
        raise ValueError(
            f"ormqr with left={left} needs shapes (..., m, n), (..., k) and (..., {'m, p' if left else 'p, m'}) "
            f"with k <= min(m, n), but got {a.shape}, {taus.shape} and {c.shape}."
        )
    if left:
        return _reflected(a, taus, c, bool(transpose))
    return adjoint(_reflected(a, taus, adjoint(c), not transpose))


def _reflector(x: Array, k: Array) -> tuple[Array, Array, Array]:
    """The vector and scale of the reflector that clears `x` past entry `k`, and the real entry left at `k`.

    Where there is nothing to clear, the scale is zero. The sign of the entry avoids cancellation.
    """
    positions = iota("int32", x.shape[-1])
    head, tail = x[..., k, None], choose(positions > k, x, 0)
    is_done = (tail == 0).all(-1, keepdims=True) & (head == head.real)
    lead = choose(is_done, 1, head)
    size = length([choose(positions == k, lead, tail)], (x.ndim - 1,))[..., None]
    entry = choose(lead.real < 0, size, -size)
    vector = choose(positions == k, 1, tail / (lead - entry))
    return vector, choose(is_done, 0, 1 - lead / entry), choose(is_done, head, entry)


def hessenberg(a: ArrayLike) -> tuple[Array, Array]:
    """`adjoint(q) @ a @ q` with zeros below the first subdiagonal, and the scales of the reflectors of `q`.

    The reflectors themselves are stored in place of those zeros.
    """
    a = as_matrices(a, "hessenberg", square=True)
    n = a.shape[-1]
    if n < 2 or not a.size:
        return a, full((*a.shape[:-2], maximum(n - 1, 0)), 0, a.dtype)

    def clear_column(a: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        vector, tau, entry = _reflector(a[..., k], k + 1)
        v, scale = vector[..., None], tau[..., None]
        a = a - scale * (a @ v) * adjoint(v)
        a = a - scale.conj() * v * (adjoint(v) @ a)
        return a, (choose(iota("int32", n) == k + 1, entry, vector), tau[..., 0])

    reduced, stacked = scan(clear_column, a, iota("int32", n - 1))
    columns, taus = (transpose(x, (*range(1, x.ndim), 0)) for x in stacked)
    return upper_part(reduced) + lower_part(resized(columns, n, n), -1), taus


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Array, Array, Array, Array]:
    """Reduces the Hermitian matrix in the `lower` or the upper triangle of `a` to a real tridiagonal one.

    The results are `a` with that matrix and the reflectors in the same triangle, the diagonal, the
    off-diagonal, and the reflectors' scales.
    """
    a = as_matrices(a, "tridiagonal", square=True)
    if not lower:
        packed, d, e, taus = tridiagonal(a[..., ::-1, ::-1])
        return packed[..., ::-1, ::-1], d[..., ::-1], e[..., ::-1], taus[..., ::-1]
    reduced, taus = hessenberg(mirrored(a))
    packed = lower_part(reduced, -1) + choose(identity_like(a) == 1, reduced.real, upper_part(a, 1))
    return packed, diagonal_of(reduced).real, diagonal_of(reduced[..., 1:, :]).real, taus
