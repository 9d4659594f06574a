"""Reflectors, reductions to condensed forms, functions of matrices, and matrices with a pattern."""

import numpy as np
from library.matrices import adjoint, definite, general
from library.rows import each, f32, floats, ints, over, row

C64 = np.complex64


def reflectors(*shape, dtype=np.float32):
    packed, taus = np.linalg.qr(general(*shape, dtype=dtype), "raw")
    return packed.mT, taus


def rebuilt(t, z):
    """What is the same for every Schur form of a matrix."""
    return z @ t @ adjoint(z), adjoint(z) @ z


REAL_SCHUR = f32([1, 2, 3, 4, 1], [-0.5, 1, 5, 6, 2], [0, 0, 2, 7, 3], [0, 0, 0, -1, -3], [0, 0, 0, 2, -1])

ROWS = [
    row("lax.linalg.ormqr", *reflectors(2, 5, 3), floats(2, 5, 2)),
    row("lax.linalg.ormqr", *reflectors(3, 5), floats(2, 3), left=False),
    [
        row("lax.linalg.ormqr", *reflectors(4, 3, dtype=C64), floats(4, 4, dtype=C64), left=left, transpose=t)
        for left, t in [(True, True), (False, True), (False, False)]
    ],
    over("lax.linalg.hessenberg", [general(2, 5, 5), general(4, 4, dtype=C64), np.triu(general(3, 3))]),
    row("lax.linalg.hessenberg", general(1, 1)),
    row("lax.linalg.tridiagonal", general(2, 4, 4)),
    row("lax.linalg.tridiagonal", definite(4, 4, dtype=C64), lower=False),
    row(
        "lax.linalg.symmetric_product",
        floats(3, 2),
        floats(3, 3),
        alpha=2.0,
        beta=0.5,
        symmetrize_output=True,
    ),
    row(
        "lax.linalg.tridiagonal_solve",
        *(f32(0, 1, 2), f32(4, 5, 6), f32(1, 2, 0), floats(3, 2)),
        perturb_singular=True,
    ),
    row("lax.linalg.schur", lambda lib, a: rebuilt(*lib.lax.linalg.schur(a)), general(2, 5, 5)),
    row("lax.linalg.schur", np.triu(general(3, 3)), compute_schur_vectors=False),
    row("lax.linalg.qdwh", lambda lib, a: lib.lax.linalg.qdwh(a)[:2], general(4, 3)).but(grad=False),
    row("scipy.linalg.schur", lambda lib, a: rebuilt(*lib.scipy.linalg.schur(a, "complex")), general(4, 4)),
    row("scipy.linalg.rsf2csf", REAL_SCHUR, general(5, 5)).but(grad=False),
    row("scipy.linalg.funm", lambda lib, a: lib.scipy.linalg.funm(a, lib.numpy.sin), general(4, 4)),
    over("scipy.linalg.hessenberg", [general(2, 4, 4), general(3, 3, dtype=C64)], calc_q=True),
    row("scipy.linalg.qr_multiply", general(4, 3), floats(4)),
    row("scipy.linalg.qr_multiply", general(4, 3, dtype=C64), floats(2, 3, 2), "left", True, True),
    [row("scipy.linalg.convolution_matrix", floats(2, 4), n, mode) for n, mode in [(3, "full"), (6, "same")]],
    row("scipy.linalg.dft", 5, "sqrtn"),
    over("scipy.linalg.fiedler", [floats(2, 4), ints(3)]),
    over("scipy.linalg.fiedler_companion", [floats(2, 7), floats(2), floats(1)]),
    each("scipy.linalg.helmert invhilbert pascal invpascal", 4),
    row("scipy.linalg.leslie", floats(2, 4), floats(3)),
]
