"""NumPy's linear algebra. Matrices lie in the last two axes, and leading axes make stacks of them."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from tinyfn.numpy.linalg.determinants import det, slogdet
from tinyfn.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from tinyfn.numpy.linalg.norms import cond, matrix_norm, norm, vector_norm
from tinyfn.numpy.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from tinyfn.numpy.linalg.solving import inv, matrix_power, solve, tensorinv, tensorsolve

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
_publish(globals())
