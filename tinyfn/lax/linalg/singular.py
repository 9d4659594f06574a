"""The singular value and polar decompositions, with their derivatives."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.linalg import decompositions
from tinyfn.ir.linalg.steps import shorter_side
from tinyfn.lax.directives import stop_gradient
from tinyfn.lax.linalg.direct import solve
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    choose,
    diagonal_part,
    hermitian_part,
    resized,
    whole_range,
)
from tinyfn.lax.linalg.stacks import on_stacks
from tinyfn.lax.linalg.ties import shifts_and_turns
from tinyfn.lax.operands import unsupported
from tinyfn.lax.solves import custom_linear_solve
from tinyfn.transforms.custom.functions import custom_jvp


class SvdAlgorithm(enum.Enum):
    """`DIVIDE_AND_CONQUER` asks for LAPACK at every size, and so for the signs of vectors that NumPy and JAX give."""

    DEFAULT = "default"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> tuple[Array, Array, Array]: ...
@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: Literal[False],
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Array: ...
@overload
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Array | tuple[Array, Array, Array]: ...
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Array | tuple[Array, Array, Array]:
    """The singular value decomposition `(u, s, vh)`, where `s` falls and is never negative.

    Args:
        full_matrices: Whether `u` and `vh` are square. If not, they have one vector for each singular value, and
            `x == (u * s) @ vh`. Only that form has a derivative when `x` is not square.
        compute_uv: Whether to compute the vectors. If not, the result is `s` alone.
        subset_by_index: Must be None, or cover every value.
        algorithm: For a small matrix, a vector may have the other sign than in JAX.
            `SvdAlgorithm.DIVIDE_AND_CONQUER` gives JAX's.

    Examples:
        >>> lax.linalg.svd(fnp.array([[0.0, -2.0], [5.0, 0.0]]), compute_uv=False).round(3)
        Array([5., 2.], dtype=float32)
    """
    x = as_matrices(x, "svd")
    unsupported("svd", algorithm=None if isinstance(algorithm, SvdAlgorithm) else algorithm)
    whole_range(subset_by_index, shorter_side(x.shape), "svd")
    if not compute_uv:
        return _singular_values(x)
    full = bool(full_matrices) and x.shape[-1] != x.shape[-2]
    u, s, vh = _svd(full, algorithm is SvdAlgorithm.DIVIDE_AND_CONQUER, x)
    return u, s, vh


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _svd(full: bool, lapack: bool, a: Array) -> list[Array]:
    return on_stacks(decompositions.svd, a, vectors=True, full=full, lapack=lapack)


@_svd.defjvp
def _svd_jvp(full: bool, lapack: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    if full:
        raise NotImplementedError(
            "svd: the extra vectors of full_matrices=True have no derivative. Pass False."
        )
    factors = _svd(False, lapack, *primals)
    return factors, _factor_tangents(factors, *tangents)


def _factor_tangents(factors: Sequence[Array], da: Array) -> list[Array]:
    """The Hermitian part of the change turns `u` and `v` together, as it would eigenvectors. The skew part
    turns them in opposite directions."""
    u, s, vh = factors
    v, across, down = adjoint(vh), s[..., None, :], s[..., :, None]
    change = adjoint(u) @ da @ v
    # Along a longer side lie further vectors that `a` takes to zero. A singular value of zero ties with them.
    k, count = s.shape[-1], s.shape[-1] + (da.shape[-1] != da.shape[-2])
    values, padded = resized(across, 1, count)[..., 0, :], resized(hermitian_part(change), count, count)
    shifts, together = shifts_and_turns(values, padded, hermitian=True)
    shifts, together = shifts[..., :k], together[..., :k, :k]
    apart = (change - adjoint(change)) * (0.5 * _reciprocal(across + down))
    # Only the difference of two vectors' phases counts, so `u` takes all of it.
    phases = diagonal_part(apart)
    du, dv = u @ (together + (apart + phases)), v @ (together - (apart - phases))
    if da.shape[-2] != k:
        du = du + (da @ v - u @ change) * _reciprocal(across)
    if da.shape[-1] != k:
        dv = dv + (adjoint(da) @ u - v @ adjoint(change)) * _reciprocal(across)
    return [du, shifts.real, adjoint(dv)]


def _reciprocal(s: Array) -> Array:
    """Zero for zero."""
    return (s != 0) / choose(s == 0, 1, s)


@custom_jvp
def factors_of(a: Array, factors: Sequence[Array]) -> list[Array]:
    """Gives `factors`, a reduced decomposition that was computed from `a`, their derivative in `a`."""
    return list(factors)


@factors_of.defjvp
def _factors_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    factors = factors_of(*primals)
    return factors, _factor_tangents(factors, tangents[0])


@custom_jvp
def _singular_values(a: Array) -> Array:
    return on_stacks(decompositions.svd, a, vectors=False)[0]


@_singular_values.defjvp
def _singular_values_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    u, s, vh = _svd(False, False, *primals)
    return s, (u.conj() * (tangents[0] @ adjoint(vh))).sum(-2).real


def nearest_isometry(a: Array) -> Array:
    """`u @ vh`. Unlike its factors, it has derivatives of every order where singular values repeat."""
    if a.shape[-2] < a.shape[-1]:
        return nearest_isometry(a.mT).mT
    return _isometry(a, *_svd(False, False, stop_gradient(a)))


@custom_jvp
def _isometry(a: Array, u: Array, s: Array, vh: Array) -> Array:
    return u @ vh


@_isometry.defjvp
def _isometry_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (a, _, s, vh), da, q = primals, tangents[0], _isometry(*primals)
    stretch, change = hermitian_part(adjoint(q) @ a), adjoint(q) @ da
    dq = q @ _lyapunov(stretch, s, vh, change - adjoint(change))
    if a.shape[-2] != a.shape[-1]:
        dq = dq + solve(stretch.mT, (da - q @ change).mT).mT
    return q, dq


def _lyapunov(p: Array, s: Array, vh: Array, c: Array) -> Array:
    """The `x` with `p @ x + x @ p == c`, given that `p` is `adjoint(vh) @ diag(s) @ vh`."""

    def by_factors(_: Any, c: Array) -> Array:
        return adjoint(vh) @ ((vh @ c @ adjoint(vh)) / (s[..., None, :] + s[..., :, None])) @ vh

    return custom_linear_solve(lambda x: p @ x + x @ p, c, by_factors, lambda _, c: by_factors(_, c.mT).mT)
