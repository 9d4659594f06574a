"""Eigenvalues and eigenvectors, with their derivatives."""

from __future__ import annotations

import enum
import functools
from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.linalg import decompositions
from tinyfn.ir.sizes import is_dynamic
from tinyfn.lax import elementwise
from tinyfn.lax.creation import broadcasted_iota
from tinyfn.lax.elementwise import sqrt
from tinyfn.lax.linalg.direct import solve
from tinyfn.lax.linalg.matrices import (
    adjoint,
    as_matrices,
    diagonal_of,
    hermitian_part,
    identity_like,
    mirrored,
    resized,
    whole_range,
)
from tinyfn.lax.linalg.stacks import on_stacks
from tinyfn.lax.linalg.ties import shifts_and_turns
from tinyfn.lax.operands import is_empty, unsupported
from tinyfn.transforms.custom.functions import custom_jvp

# Hermitian eigenproblems


class EighImplementation(enum.Enum):
    """`QR` asks for LAPACK at every size, and so for the signs of eigenvectors that NumPy and JAX give."""

    QR = "qr"


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors of a Hermitian matrix, as columns, and then its eigenvalues, which rise.

    Note that `tinyfn.numpy.linalg.eigh` returns them the other way round.

    Args:
        lower: Without `symmetrize_input`, whether to read the lower triangle of `x`, and not the upper.
        symmetrize_input: Whether to average `x` with its conjugate transpose first.
        sort_eigenvalues: Changes nothing, as they are always sorted.
        subset_by_index: Must be None, or cover every value.
        implementation: For a small matrix, a vector may have the other sign than in JAX. `EighImplementation.QR`
            gives JAX's.

    Examples:
        >>> vectors, values = lax.linalg.eigh(fnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> values.round(3)
        Array([1., 3.], dtype=float32)
    """
    x = as_matrices(x, "eigh", square=True)
    lapack = implementation is EighImplementation.QR
    unsupported("eigh", implementation=None if lapack else implementation)
    whole_range(subset_by_index, x.shape[-1], "eigh")
    values, vectors = _eigh(lapack, _hermitian(x, lower, symmetrize_input))
    return vectors, values


def eigvalsh(x: Array, lower: bool = True, symmetrize_input: bool = True) -> Array:
    """The eigenvalues alone, which cost less."""
    return _eigvalsh(_hermitian(as_matrices(x, "eigvalsh", square=True), lower, symmetrize_input))


def _hermitian(x: Array, lower: bool, symmetrize: bool) -> Array:
    return hermitian_part(x) if symmetrize else mirrored(x if lower else adjoint(x))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _eigh(lapack: bool, a: Array) -> list[Array]:
    return on_stacks(decompositions.eigh, a, vectors=True, lapack=lapack)


@_eigh.defjvp
def _eigh_jvp(lapack: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    values, vectors = _eigh(lapack, *primals)
    shifts, turns = shifts_and_turns(values, adjoint(vectors) @ tangents[0] @ vectors, hermitian=True)
    return [values, vectors], [shifts.real, vectors @ turns]


@custom_jvp
def _eigvalsh(a: Array) -> Array:
    return on_stacks(decompositions.eigh, a, vectors=False)[0]


@_eigvalsh.defjvp
def _eigvalsh_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors = _eigh(False, *primals)
    return values, (vectors.conj() * (tangents[0] @ vectors)).sum(-2).real


# General eigenproblems


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """A list of the complex eigenvalues of a square matrix, then the left and right eigenvectors that were asked for.

    The vectors are columns, each of unit length and with a real largest entry. Only the vector of a simple
    eigenvalue has a derivative, and as in JAX that needs `enable_eigvec_derivs`. JAX's `implementation` and
    `use_magma` are not supported.
    """
    x = as_matrices(x, "eig", square=True)
    unsupported("eig", implementation=implementation, use_magma=use_magma)
    if not compute_left_eigenvectors and not compute_right_eigenvectors:
        return [_eigvals(x)]
    values, right = _eig(bool(enable_eigvec_derivs), x)
    results = [values]
    if compute_left_eigenvectors:
        left = adjoint(solve(right, identity_like(right)))
        left = left / _largest_entries(left, left)
        results.append(left / sqrt((left * left.conj()).real.sum(-2, keepdims=True)))
    return [*results, right] if compute_right_eigenvectors else results


def _largest_entries(x: Array, vectors: Array) -> Array:
    """From each column of `x`, the entry in the row where that column of `vectors` is largest."""
    if is_empty(x):
        return x
    rows = broadcasted_iota("int32", x.shape, x.ndim - 2)
    sizes, n = abs(vectors), x.shape[-1]
    sizes = resized(sizes, n + 1, n) if is_dynamic(n) else sizes  # So that there is a row to choose.
    return (x * (rows == sizes.argmax(-2, keepdims=True))).sum(-2, keepdims=True)


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _eig(differentiable: bool, a: Array) -> list[Array]:
    return on_stacks(decompositions.eig, a, vectors=True)


@_eig.defjvp
def _eig_jvp(differentiable: bool, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    if not differentiable:
        raise NotImplementedError(
            "eig: eigenvectors have a derivative only where the eigenvalues are distinct. Use eigvals or "
            "eigh, or call lax.linalg.eig with enable_eigvec_derivs=True."
        )
    values, vectors = _eig(True, *primals)
    shifts, turns = shifts_and_turns(values, solve(vectors, tangents[0] @ vectors), hermitian=False)
    moved = vectors @ turns
    stretch = (vectors.conj() * moved).real.sum(-2, keepdims=True)
    turn = (_largest_entries(moved, vectors) / _largest_entries(vectors, vectors)).imag
    return [values, vectors], [shifts, moved - vectors * elementwise.complex(stretch, turn)]


@custom_jvp
def _eigvals(a: Array) -> Array:
    return on_stacks(decompositions.eig, a, vectors=False)[0]


@_eigvals.defjvp
def _eigvals_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, vectors = _eig(True, *primals)
    return values, diagonal_of(solve(vectors, tangents[0] @ vectors))
