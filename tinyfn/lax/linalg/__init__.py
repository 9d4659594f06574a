"""Matrix factorisations and solves. Each takes stacks of matrices, in the last two axes."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.lax.linalg.direct import cholesky, lu, lu_pivots_to_permutation, triangular_solve
from tinyfn.lax.linalg.orthogonal import qr
from tinyfn.lax.linalg.singular import svd
from tinyfn.lax.linalg.spectral import eig, eigh
from tinyfn.lax.linalg.structured import cholesky_update, householder_product, tridiagonal_solve

__all__ = [
    "cholesky",
    "cholesky_update",
    "eig",
    "eigh",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "qr",
    "svd",
    "triangular_solve",
    "tridiagonal_solve",
]
_publish(globals())
