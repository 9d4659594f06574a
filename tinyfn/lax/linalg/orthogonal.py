"""The QR decomposition, with its derivative."""

from __future__ import annotations

import functools
from typing import Any, Literal, overload

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.linalg import decompositions
from tinyfn.ir.linalg.steps import shorter_side
from tinyfn.lax.directives import stop_gradient
from tinyfn.lax.linalg.direct import solve, triangular_solve
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal_part,
    hermitian_part,
    identity_like,
    lower_part,
    resized,
    rows_in_order,
)
from tinyfn.lax.linalg.schur_form import refusing_derivatives
from tinyfn.lax.linalg.stacks import on_stacks
from tinyfn.lax.movement import concatenate
from tinyfn.lax.operands import unsupported
from tinyfn.transforms.custom.functions import custom_jvp


@overload
def qr(
    x: ArrayLike,
    *,
    pivoting: Literal[False] = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, Array]: ...
@overload
def qr(
    x: ArrayLike, *, pivoting: Literal[True], full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, Array, Array]: ...
@overload
def qr(
    x: ArrayLike, *, pivoting: bool, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]: ...
def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """`q` with orthonormal columns and an upper triangular `r`, such that `x == q @ r`.

    With `full_matrices`, `q` is square. Without, it has only as many columns as the shorter side of `x`. With
    `pivoting` there is a third result, an `order` of the columns such that `x[:, order] == q @ r` and the diagonal
    of `r` falls in magnitude. JAX's `use_magma` is not supported.
    """
    x = as_matrices(x, "qr")
    unsupported("qr", use_magma=use_magma)
    full = bool(full_matrices) and x.shape[-2] != shorter_side(x.shape)
    if not pivoting:
        return tuple(_qr(full, x))
    (order,) = on_stacks(decompositions.column_pivots, stop_gradient(x))
    return *_qr(full, rows_in_order(x.mT, order).mT), order


def raw_qr(a: Array) -> list[Array]:
    """LAPACK's packed reflectors, transposed, and their scales. They have no derivative."""
    return on_stacks(decompositions.packed_qr, refusing_derivatives("qr with mode='raw'", a))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _qr(full: bool, a: Array) -> list[Array]:
    return on_stacks(decompositions.qr, a, full=full)


@_qr.defjvp
def _qr_jvp(full: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    results, (da,) = _qr(full, *primals), tangents
    k = shorter_side(da.shape)
    q, r = results[0][..., :k], results[1][..., :k, :]
    scaled = triangular_solve(r[..., :k], da[..., :k])
    change = adjoint(q) @ scaled
    below = lower_part(change, -1)
    rotation = below - adjoint(below) + diagonal_part(change - hermitian_part(change))
    dq, dr = q @ (rotation - change) + scaled, (change - rotation) @ r[..., :k]
    if da.shape[-1] != k:
        dr = concatenate([dr, adjoint(q) @ da[..., k:] - rotation @ r[..., k:]], da.ndim - 1)
    if full:
        dq = concatenate([dq, _extra_columns_change(q, dq)], da.ndim - 1)
        dr = resized(dr, *da.shape[-2:])
    return results, [dq, dr]


def _extra_columns_change(q: Array, dq: Array) -> Array:
    """The tangent of the columns that complete the k columns `q`, as Householder's reflections choose them.

    k reflections differ from the identity by a matrix of rank k. So if `moved` is that difference in the
    first k columns, it is `moved @ z` in the others, where the adjoint of `z` takes the top k rows of
    `moved` to the rest.
    """
    k, moved = q.shape[-1], q - identity_like(q)
    top = adjoint(moved[..., :k, :])
    z = solve(top, adjoint(moved[..., k:, :]))
    dz = solve(top, adjoint(dq[..., k:, :]) - adjoint(dq[..., :k, :]) @ z)
    return dq @ z + moved @ dz
