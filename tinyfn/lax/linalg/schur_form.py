"""The Schur decomposition."""

from __future__ import annotations

import functools
from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.ir.linalg import decompositions
from tinyfn.lax.linalg.matrices import as_matrices, complex_dtype
from tinyfn.lax.linalg.stacks import on_stacks
from tinyfn.lax.operands import unsupported
from tinyfn.transforms.custom.functions import custom_jvp


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: None = None,
) -> list[Array]:
    """The list of an upper triangular `t` and a unitary `z`, such that `x == z @ t @ z.conj().mT`.

    Without `compute_schur_vectors`, the list holds only `t`. For a real `x` both are real, and each pair of complex
    eigenvalues is a 2 by 2 block on the diagonal of `t`. The eigenvalues are in no set order: `sort_eig_vals` and
    `select_callable` are not supported. There is no derivative.
    """
    x = as_matrices(x, "schur", square=True)
    unsupported("schur", sort_eig_vals=sort_eig_vals, select_callable=select_callable)
    results = on_stacks(decompositions.schur, refusing_derivatives("schur", x))
    return results if compute_schur_vectors else results[:1]


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(caller: str, x: Array) -> Array:
    return x


@refusing_derivatives.defjvp
def _refuse(caller: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    raise NotImplementedError(
        f"{caller} has no derivative. Use eig, eigh, expm or sqrtm, which have, or lax.stop_gradient."
    )


def complex_schur(a: Array) -> list[Array]:
    """Upper triangular `t` and unitary `z` with `a == z @ t @ adjoint(z)`. They have no derivative."""
    return on_stacks(decompositions.schur, convert(a, complex_dtype(a)))
