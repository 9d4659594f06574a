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
    qr_multiply,
    svd,
)
from tinyfn.scipy.linalg.exponential import expm, expm_frechet
from tinyfn.scipy.linalg.similar_forms import funm, hessenberg, rsf2csf, schur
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
    convolution_matrix,
    dft,
    fiedler,
    fiedler_companion,
    hadamard,
    hankel,
    helmert,
    hilbert,
    invhilbert,
    invpascal,
    leslie,
    pascal,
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
    "convolution_matrix",
    "det",
    "dft",
    "eigh",
    "eigh_tridiagonal",
    "expm",
    "expm_frechet",
    "fiedler",
    "fiedler_companion",
    "funm",
    "hadamard",
    "hankel",
    "helmert",
    "hessenberg",
    "hilbert",
    "inv",
    "invhilbert",
    "invpascal",
    "leslie",
    "lu",
    "lu_factor",
    "lu_solve",
    "pascal",
    "polar",
    "qr",
    "qr_multiply",
    "rsf2csf",
    "schur",
    "solve",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "toeplitz",
]
_publish(globals())
