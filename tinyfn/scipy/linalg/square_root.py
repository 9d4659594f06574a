"""The square root of a matrix."""

from __future__ import annotations

from typing import Any

from tinyfn.core.array import Array
from tinyfn.core.config import enable_x64
from tinyfn.core.convert import ArrayLike, convert
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, complex_dtype
from tinyfn.lax.linalg.schur_form import complex_schur
from tinyfn.numpy.operands import as_inexact
from tinyfn.scipy.linalg.solving import solve_sylvester
from tinyfn.scipy.linalg.triangular_functions import principal_root, widest_complex
from tinyfn.transforms.custom.functions import custom_jvp


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix: the `x` with `x @ x == A` whose eigenvalues have no negative real part.

    It is always complex. `blocksize` must be 1.
    """
    if blocksize != 1:
        raise NotImplementedError(f"sqrtm does not support blocksize={blocksize}. Leave it out.")
    return _square_root(as_matrices(as_inexact("sqrtm", A)[0], "sqrtm", square=True))


@custom_jvp
def _square_root(a: Array) -> Array:
    with enable_x64():
        t, z = complex_schur(a.astype(widest_complex()))
        return convert(z @ principal_root(t) @ adjoint(z), complex_dtype(a))


@_square_root.defjvp
def _square_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = _square_root(*primals)
    return root, solve_sylvester(root, root, tangents[0], tol=0)
