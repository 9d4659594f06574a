"""Cholesky, LU and the solves built on them, with their derivatives."""

from __future__ import annotations

import functools
from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.ir import dtypes
from tinyfn.ir.linalg import decompositions, elimination
from tinyfn.ir.linalg.steps import shorter_side
from tinyfn.lax.creation import broadcasted_iota
from tinyfn.lax.directives import stop_gradient
from tinyfn.lax.linalg.matrices import (
    as_matrices,
    diagonal_part,
    hermitian_part,
    identity_like,
    inverse_order,
    lower_part,
    mirrored,
    resized,
    rows_in_order,
    upper_part,
)
from tinyfn.lax.linalg.stacks import on_stacks
from tinyfn.lax.movement import concatenate
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.functions import custom_jvp, linear_call

# Triangular solves


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solves `x @ a = b` for `x`, where `a` is triangular. With `left_side`, it solves `a @ x = b`.

    `a` and `b` have one dtype and equal leading axes, and `b` may be a vector.

    Args:
        lower: Whether to read the lower triangle of `a`, and not the upper. The other is ignored.
        transpose_a: Whether to solve with the transpose of `a`.
        conjugate_a: Whether to solve with the complex conjugate of `a`.
        unit_diagonal: Whether to take the diagonal as ones, without reading it.

    Examples:
        >>> a, b = fnp.array([[2.0, 0.0], [1.0, 1.0]]), fnp.array([4.0, 5.0])
        >>> lax.linalg.triangular_solve(a, b, left_side=True, lower=True)
        Array([2., 3.], dtype=float32)
    """
    a, b = as_matrices(a, "triangular_solve", square=True, narrow=True), as_array(b, "triangular_solve")
    is_vector = b.ndim == a.ndim - 1
    given = b.shape
    b = b[..., None] if is_vector else b if left_side or b.ndim < 2 else b.mT
    if a.shape[:-1] != b.shape[:-1] or a.dtype != b.dtype:
        raise TypeError(
            f"triangular_solve: a is {a.dtype}{list(a.shape)} and b is {b.dtype}{list(given)}. They need one "
            f"dtype, equal leading axes, and {a.shape[-1]} {'rows' if left_side else 'columns'} in b."
        )
    a = a.conj() if conjugate_a else a
    if bool(transpose_a) == bool(left_side):
        a, lower = a.mT, not lower
    wide = dtypes.float32 if a._aval.dtype.is_narrow_float else a._aval.dtype
    x = _solve_triangle(bool(lower), bool(unit_diagonal), convert(a, wide), convert(b, wide)) if b.size else b
    x = convert(x, b._aval.dtype)
    return x[..., 0] if is_vector else x if left_side else x.mT


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _solve_triangle(lower: bool, unit: bool, a: Array, b: Array) -> Array:
    return linear_call(
        lambda a, b: on_stacks(decompositions.solve_triangle, a, b, lower=lower, unit=unit)[0],
        lambda a, cotangent: _solve_triangle(not lower, unit, a.mT, cotangent),
        a,
        b,
    )


def _residual_change(da: Any, x: Array, db: Any) -> Array:
    """`db - da @ x`, where either tangent may be a symbolic zero."""
    if isinstance(da, SymbolicZero):
        return db
    return -(da @ x) if isinstance(db, SymbolicZero) else db - da @ x


@functools.partial(_solve_triangle.defjvp, symbolic_zeros=True)
def _solve_triangle_jvp(lower: bool, unit: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    x = _solve_triangle(lower, unit, a, b)
    if not isinstance(da, SymbolicZero):
        da = lower_part(da, -unit) if lower else upper_part(da, +unit)
    return x, _solve_triangle(lower, unit, a, _residual_change(da, x, db))


# Cholesky


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular `l` with `l @ l.conj().mT == x`. It holds NaN if `x` is not positive definite.

    With `symmetrize_input`, `x` is first averaged with its conjugate transpose. Without, only its lower triangle is
    read, and unlike in JAX the gradient lies in that triangle.

    Examples:
        >>> lax.linalg.cholesky(fnp.array([[4.0, 2.0], [2.0, 10.0]]))
        Array([[2., 0.],
               [1., 3.]], dtype=float32)
    """
    x = as_matrices(x, "cholesky", square=True)
    return _cholesky(bool(symmetrize_input), hermitian_part(x) if symmetrize_input else x) if x.size else x


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _cholesky(hermitian: bool, a: Array) -> Array:
    """Reads the lower triangle of `a`. With `hermitian`, the upper one is known to mirror it."""
    return on_stacks(decompositions.cholesky, a)[0]


@_cholesky.defjvp
def _cholesky_jvp(hermitian: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    factor, da = _cholesky(hermitian, *primals), tangents[0] if hermitian else mirrored(tangents[0])
    half = triangular_solve(factor, da, lower=True, transpose_a=True, conjugate_a=True)
    whitened = _solve_triangle(True, False, factor, half)
    return factor, factor @ (lower_part(whitened) - 0.5 * diagonal_part(whitened))


# LU


def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """The LU decomposition with row pivoting, as `(factors, pivots, order)`, such that `x[order] == l @ u`.

    `factors` holds `u` on and above its diagonal, and below it `l`, whose own diagonal is ones. Step i swapped row
    i with row `pivots[i]`, and `order` is the permutation that all the swaps come to.
    """
    x = as_matrices(x, "lu")
    if not x.size:
        order = broadcasted_iota("int32", x.shape[:-1], x.ndim - 2)
        return x, order[..., : shorter_side(x.shape)], order
    factors, pivots, order = on_stacks(decompositions.lu, stop_gradient(x))
    return _factors_of(x, factors, order), pivots, order


@custom_jvp
def _factors_of(a: Array, factors: Array, order: Array) -> Array:
    """Gives `factors`, which were computed from `a`, their derivative in `a`."""
    return factors


@_factors_of.defjvp
def _factors_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    factors, order = _factors_of(*primals), primals[2]
    (m, n), da = factors.shape[-2:], rows_in_order(tangents[0], order)
    k = shorter_side(factors.shape)
    corner = factors[..., :k, :k]
    left, right = lower_part(corner, -1) + identity_like(corner), upper_part(corner)
    change = triangular_solve(right, _solve_triangle(True, True, left, da[..., :k, :k]))
    below, above = lower_part(change, -1), upper_part(change)
    tangent = left @ below + above @ right
    if m != k:  # The rows under the square corner times `right` are those of `a`.
        rest = triangular_solve(right, da[..., k:, :k]) - factors[..., k:, :k] @ above
        tangent = concatenate([tangent, rest], da.ndim - 2)
    if n != k:  # And `left` times the columns beside it.
        rest = _solve_triangle(True, True, left, da[..., :k, k:]) - below @ factors[..., :k, k:]
        tangent = concatenate([tangent, resized(rest, m, n - k)], da.ndim - 1)
    return factors, tangent


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of `permutation_size` rows after row i is swapped with row `pivots[..., i]`, for each i in turn."""
    pivots = as_array(pivots, "lu_pivots_to_permutation")
    if pivots.ndim < 1 or pivots.dtype != "int32" or pivots.shape[-1] > permutation_size:
        raise ValueError(
            f"lu_pivots_to_permutation needs int32 pivots with a last axis of at most {permutation_size} "
            f"entries, but got {pivots.dtype}{list(pivots.shape)}."
        )
    if not pivots.size:
        return broadcasted_iota("int32", (*pivots.shape[:-1], permutation_size), pivots.ndim - 1)
    return on_stacks(elimination.order_after_swaps, pivots[..., None], size=permutation_size)[0]


def lu_solve(factors: Array, order: Array, b: Array, transposed: bool = False) -> Array:
    """Solves `a @ x = b`, or `a.mT @ x = b`, given `lu(a)`. The leading axes of all three are equal."""
    if not b.size:
        return b
    if transposed:
        x = _solve_triangle(False, True, factors.mT, _solve_triangle(True, False, factors.mT, b))
        return rows_in_order(x, inverse_order(order))
    return _solve_triangle(
        False, False, factors, _solve_triangle(True, True, factors, rows_in_order(b, order))
    )


# General solves


def solve(a: Array, b: Array) -> Array:
    """Solves `a @ x = b` for stacks of matrices whose leading axes are equal."""
    return _solve(a, b) if b.size else b


@custom_jvp
def _solve(a: Array, b: Array) -> Array:
    return linear_call(
        lambda a, b: on_stacks(decompositions.solve, a, b)[0], lambda a, c: _solve(a.mT, c), a, b
    )


@functools.partial(_solve.defjvp, symbolic_zeros=True)
def _solve_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    factors, _, order = lu(stop_gradient(a))
    x = _solve_factored(False, a, factors, order, b)
    return x, _solve_factored(False, a, factors, order, _residual_change(da, x, db))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _solve_factored(transposed: bool, a: Array, factors: Array, order: Array, b: Array) -> Array:
    """Derivatives of every order reuse one factorisation, and never differentiate it."""
    return linear_call(
        lambda known, b: lu_solve(known[1], known[2], b, transposed),
        lambda known, cotangent: _solve_factored(not transposed, known[0], known[1], known[2], cotangent),
        (a, factors, order),
        b,
    )


@functools.partial(_solve_factored.defjvp, symbolic_zeros=True)
def _solve_factored_jvp(
    transposed: bool, primals: tuple[Array, Array, Array, Array], tangents: Any
) -> tuple[Array, Array]:
    x, da = _solve_factored(transposed, *primals), tangents[0]
    da = da.mT if transposed and not isinstance(da, SymbolicZero) else da
    return x, _solve_factored(transposed, *primals[:3], _residual_change(da, x, tangents[3]))
