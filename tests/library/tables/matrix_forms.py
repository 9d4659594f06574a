"""Reflectors, reductions to condensed forms, functions of matrices, and matrices with a pattern."""

import numpy as np
from library.matrices import definite, general
from library.rows import f32, floats, over, row

C64 = np.complex64


def reflectors(*shape, dtype=np.float32):
    packed, taus = np.linalg.qr(general(*shape, dtype=dtype), "raw")
    return packed.mT, taus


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
]
