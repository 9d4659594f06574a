"""SciPy's linear algebra.

Arrays are immutable and may be traced, so `overwrite_*` grants nothing and `check_finite` checks nothing:
input that is not finite gives NaN.
"""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.scipy.linalg.decompositions import (
    cho_factor,
    cholesky,
    eigh,
    lu,
    lu_factor,
    polar,
    qr,
    svd,
)
from tinyfn.scipy.linalg.exponential import expm, expm_frechet
from tinyfn.scipy.linalg.solving import (
    cho_solve,
    det,
    inv,
    lu_solve,
    solve,
    solve_sylvester,
    solve_triangular,
)
from tinyfn.scipy.linalg.special_matrices import (
    block_diag,
    circulant,
    companion,
    hadamard,
    hankel,
    hilbert,
    toeplitz,
)
from tinyfn.scipy.linalg.square_root import sqrtm
from tinyfn.scipy.linalg.tridiagonal import eigh_tridiagonal

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "circulant",
    "companion",
    "det",
    "eigh",
    "eigh_tridiagonal",
    "expm",
    "expm_frechet",
    "hadamard",
    "hankel",
    "hilbert",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "polar",
    "qr",
    "solve",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "toeplitz",
]
_publish(globals())
