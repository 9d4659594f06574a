"""Matrix factorisations and solves. Each takes stacks of matrices, in the last two axes."""

from typing import TYPE_CHECKING

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.lax.deferred import load_on_first_use as _load_on_first_use
from tinyfn.lax.linalg.direct import cholesky, lu, lu_pivots_to_permutation, triangular_solve
from tinyfn.lax.linalg.orthogonal import qr
from tinyfn.lax.linalg.singular import SvdAlgorithm, svd
from tinyfn.lax.linalg.spectral import EighImplementation, eig, eigh

if TYPE_CHECKING:
    from tinyfn.lax.linalg.polar import qdwh
    from tinyfn.lax.linalg.reflectors import hessenberg, householder_product, ormqr, tridiagonal
    from tinyfn.lax.linalg.schur_form import schur
    from tinyfn.lax.linalg.structured import cholesky_update, symmetric_product, tridiagonal_solve

__all__ = [
    "EighImplementation",
    "SvdAlgorithm",
    "cholesky",
    "cholesky_update",
    "eig",
    "eigh",
    "hessenberg",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "qdwh",
    "qr",
    "schur",
    "svd",
    "symmetric_product",
    "triangular_solve",
    "tridiagonal",
    "tridiagonal_solve",
]
_load_on_first_use(
    globals(),
    polar="qdwh",
    reflectors="hessenberg householder_product ormqr tridiagonal",
    schur_form="schur",
    structured="cholesky_update symmetric_product tridiagonal_solve",
)
_publish(globals())
