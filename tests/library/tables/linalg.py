"""tinyfn.lax.linalg and tinyfn.numpy.linalg."""

import itertools

import numpy as np
from library.harness import resolve
from library.matrices import adjoint, definite, dominant, general
from library.rows import EMPTY, each, f32, floats, i32, ints, over, row

C64 = np.complex64
NOTHING = np.zeros((0, 0), np.float32)
SINGULAR = f32([1, 2, 3, 4], [2, 4, 6, 8], [0, 1, 0, 2], [4, 0, 1, 1])
RANK_TWO = general(5, 2) @ general(2, 4)
SQUARES = [general(1, 1), general(4, 4), general(2, 7, 7), general(5, 5, dtype=C64), NOTHING]
DEFINITE = [definite(1, 1), definite(4, 4), definite(2, 7, 7), definite(5, 5, dtype=C64), NOTHING]
SHAPES = [general(4, 4), general(2, 6, 3), general(3, 5), general(5, 3, dtype=C64), general(2, 4, dtype=C64)]


def outer(vectors):
    """Each column times its own conjugate, which cancels the phase that LAPACK is free to choose."""
    return vectors[..., None, :] * vectors[..., None, :, :].conj()


def eigh(lib, a, **options):
    values, vectors = lib.numpy.linalg.eigh(a, **options)
    return values, outer(vectors)


def svd(lib, a, **options):
    u, s, vh = lib.numpy.linalg.svd(a, **options)
    k = s.shape[-1]
    return s, u[..., None, :k] * adjoint(vh)[..., None, :, :k].conj(), u @ adjoint(u), adjoint(vh) @ vh


def in_order(lib, values, *vectors):
    """Sorted by a mixture of both parts, since conjugate pairs tie in the real one."""
    order = lib.numpy.argsort(values.real + 0.37 * values.imag)
    return values[order], [outer(each[:, order]) for each in vectors]


def on_hermitian(name, a, *args, **options):
    """For a function that reads one triangle. JAX gives the other triangle a share of the gradient, so the
    two agree only on changes that keep the matrix Hermitian."""

    def call(lib, a, *args, **options):
        result = resolve(lib, name)((a + adjoint(a)) / 2, *args, **options)
        return result[0] if isinstance(result, tuple) else result

    return row(name, lambda *args, **options: call(*args, **options), a, *args, **options)


def triangular(left_side, lower, transpose_a, n=5, dtype=np.float32, **options):
    b = floats(*((n, 3) if left_side else (3, n)), dtype=dtype)
    options.update(left_side=left_side, lower=lower, transpose_a=transpose_a)
    return row("lax.linalg.triangular_solve", dominant(n, n, dtype=dtype), b, **options)


LAX = [
    over("lax.linalg.cholesky", DEFINITE),
    row("lax.linalg.cholesky", np.tril(definite(5, 5)), symmetrize_input=False).but(grad=False),
    on_hermitian("lax.linalg.cholesky", definite(5, 5), symmetrize_input=False),
    row("lax.linalg.cholesky", f32([[4, 2], [2, 10]], [[1, 5], [5, 1]], [[1, 1], [1, 1]])).but(
        grad=False, vmap=False
    ),
    row("lax.linalg.cholesky", definite(70, 70)),
    over("lax.linalg.lu", [*SHAPES, general(9, 9), EMPTY]),
    over("lax.linalg.lu", [SINGULAR, np.zeros((3, 3), np.float32)]).but(grad=False),
    row("lax.linalg.lu", general(75, 66, dtype=np.float64)).but(x64=True),
    row("lax.linalg.lu_pivots_to_permutation", i32([2, 2, 3], [0, 4, 2]), 5),
    [triangular(*flags) for flags in itertools.product([False, True], repeat=3)],
    triangular(True, True, False, n=3, unit_diagonal=True),
    triangular(False, False, True, dtype=C64, conjugate_a=True),
    triangular(True, False, False, dtype=C64, conjugate_a=True, unit_diagonal=True),
    triangular(True, False, False, n=70),
    triangular(True, True, False, dtype=np.float16),
    row("lax.linalg.triangular_solve", dominant(2, 4, 4), floats(2, 4)),
    row("lax.linalg.triangular_solve", dominant(2, 4, 4), floats(2, 4), left_side=True),
    row("lax.linalg.eigh", lambda lib, a: outer(lib.lax.linalg.eigh(a)[0]), definite(4, 4)),
    over("lax.linalg.svd", [general(2, 3, 4)], compute_uv=False),
    [
        row(
            "lax.linalg.eig",
            lambda lib, a: in_order(lib, *lib.lax.linalg.eig(a, enable_eigvec_derivs=True)),
            a,
        )
        for a in (general(4, 4), general(3, 3, dtype=C64))
    ],
    over("lax.linalg.qr", [general(5, 3), general(4, 2, dtype=C64), general(2, 3, 3, dtype=C64)]),
    over(
        "lax.linalg.qr",
        [general(5, 3), general(4, 2, dtype=C64), general(2, 4, 4)],
        pivoting=True,
        full_matrices=False,
    ),
    row("lax.linalg.householder_product", floats(2, 5, 3), floats(2, 2, low=0, high=1)),
    row("lax.linalg.householder_product", floats(3, 3, dtype=C64), floats(3, dtype=C64) / 4),
    row("lax.linalg.cholesky_update", np.triu(dominant(4, 4)), floats(4)),
    row("lax.linalg.tridiagonal_solve", f32(0, 3, 1, 2), f32(0.1, 2, 4, 1), f32(2, 1, -1, 0), floats(4, 2)),
    row("lax.linalg.tridiagonal_solve", f32([0], [0]), f32([2], [3]), f32([0], [0]), floats(2, 1, 3)),
]

NUMPY = [
    over("numpy.linalg.inv det slogdet", SQUARES[:-1]),
    each("numpy.linalg.inv det slogdet", NOTHING).but(grad=False),
    over("numpy.linalg.det", [general(2, 2), general(4, 3, 3), ints(2, 2), SINGULAR]),
    each("numpy.linalg.slogdet", SINGULAR).but(grad=False, vmap=False),
    row("numpy.linalg.slogdet", general(2, 4, 4), method="qr"),
    row("numpy.linalg.inv", i32([0, 2], [1, 1])),
    row("numpy.linalg.inv", general(66, 66)),
    over(
        "numpy.linalg.solve",
        [
            (general(1, 1), floats(1)),
            (general(3, 3), ints(3)),
            (general(8, 8), floats(8, 8)),
            (general(2, 4, 4), floats(4)),
            (general(4, 4), floats(2, 4, 3)),
            (general(2, 1, 4, 4), floats(3, 4, 2)),
            (general(5, 5, dtype=C64), floats(5, 2)),
            (general(70, 70), floats(70)),
            (general(3, 3), EMPTY.T),
        ],
    ),
    row("numpy.linalg.solve", general(6, 6, dtype=np.float64), floats(6, dtype=np.float64)).but(x64=True),
    row("numpy.linalg.cholesky", definite(3, 3, dtype=C64), upper=True),
    row("numpy.linalg.cholesky", i32([4, 2], [2, 10])),
    [row("numpy.linalg.eigh", lambda lib, a: eigh(lib, a), a).but(tol=5e-5) for a in DEFINITE],
    row(
        "numpy.linalg.eigh", lambda lib, a: eigh(lib, a, UPLO="U", symmetrize_input=False), general(3, 3)
    ).but(grad=False),
    over("numpy.linalg.eigvalsh", [definite(2, 3, 3), general(4, 4, dtype=C64)]),
    row("numpy.linalg.eigvalsh", f32([[1, 0], [0, 2]], [[1, np.nan], [np.nan, 1]])).but(grad=False),
    row("numpy.linalg.eig", lambda lib, a: in_order(lib, *lib.numpy.linalg.eig(a)), general(4, 4)),
    [
        row("numpy.linalg.eigvals", lambda lib, a: in_order(lib, lib.numpy.linalg.eigvals(a)), a)
        for a in (general(4, 4), definite(3, 3), general(3, 3, dtype=C64))
    ],
    [row("numpy.linalg.svd", lambda lib, a: svd(lib, a, full_matrices=False), a) for a in SHAPES],
    [row("numpy.linalg.svd", lambda lib, a: svd(lib, a), a).but(grad=False) for a in (general(5, 3), EMPTY)],
    row(
        "numpy.linalg.svd",
        lambda lib, a: svd(lib, a, hermitian=True),
        definite(3, 3) - 3 * np.eye(3, dtype="f"),
    ),
    over("numpy.linalg.svdvals qr pinv", SHAPES),
    [row("numpy.linalg.qr", general(5, 3), mode=mode) for mode in ("complete", "r", "raw")],
    each("numpy.linalg.pinv matrix_rank", RANK_TWO),
    row("numpy.linalg.pinv", EMPTY),
    row("numpy.linalg.pinv", general(2, 4, 3), f32(0.5, 0.1)).but(
        grad=False
    ),  # JAX's gradient ignores the cutoff.
    row("numpy.linalg.pinv", definite(3, 3), hermitian=True),
    row("numpy.linalg.matrix_rank", general(2, 4, 3), tol=1.5).but(vmap=False),
    row(
        "numpy.linalg.matrix_rank", general(2, 4, 3) / 3, 0.5
    ),  # JAX takes `rtol` as absolute, so the norm is 1.
    row("numpy.linalg.matrix_rank", f32(0, 1)),
    over(
        "numpy.linalg.lstsq",
        [(general(5, 3), floats(5)), (general(3, 5, dtype=C64), floats(3, 2)), (EMPTY, f32())],
    ),
    row("numpy.linalg.lstsq", RANK_TWO, floats(5), rcond=1e-4).but(grad=False),
    row("numpy.linalg.lstsq", general(3, 5), floats(3), numpy_resid=True),
    [row("numpy.linalg.matrix_power", general(2, 3, 3), n) for n in (-2, 0, 1, 5)],
    row("numpy.linalg.matrix_power", ints(3, 3), 3),
    [row("numpy.linalg.cond", general(2, 3, 3), p) for p in (None, -2, 1, "fro")],
    row("numpy.linalg.cond", f32([1, 0], [0, 0])),
    over(
        "numpy.linalg.norm",
        [floats(2, 3, 4), ints(4), floats(3, dtype=C64), floats(3, dtype=np.float16), -2.0, EMPTY],
    ),
    [row("numpy.linalg.norm", floats(3, 4), order, 1, True) for order in (0, 1, 3, -1.5, np.inf, -np.inf)],
    [
        row("numpy.linalg.norm", general(4, 3), order)
        for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ],
    row("numpy.linalg.norm", floats(2, 3, 4), 1, (2, 0), keepdims=True),
    row("numpy.linalg.vector_norm", floats(2, 3, 4), axis=(0, 2), ord=1),
    row("numpy.linalg.matrix_norm", floats(2, 3, 4, dtype=C64), keepdims=True),
    each("numpy.linalg.diagonal trace", floats(2, 3, 4), offset=1),
    row("numpy.linalg.matrix_transpose", floats(2, 3, 4)),
    row("numpy.linalg.cross", floats(3, 2), floats(3, 1), axis=0),
    each("numpy.linalg.outer vecdot matmul", floats(3, dtype=C64), ints(3)),
    row("numpy.linalg.tensordot", floats(2, 3, 4), floats(3, 4)),
    row("numpy.linalg.multi_dot", [floats(5), floats(5, 2), floats(2, 6), floats(6, 3)]),
    row("numpy.linalg.multi_dot", [floats(4, 2), floats(2, 6), floats(6)]),
    row("numpy.linalg.tensorinv", general(6, 6).reshape(2, 3, 6)),
    row("numpy.linalg.tensorsolve", general(6, 6).reshape(2, 3, 3, 2), floats(2, 3)),
    row("numpy.linalg.tensorsolve", general(6, 6).reshape(6, 2, 3), floats(2, 3), axes=(0,)),
]

SCIPY = [
    each("scipy.linalg.inv det lu lu_factor", definite(4, 4, dtype=C64)),
    on_hermitian("scipy.linalg.cholesky", definite(4, 4, dtype=C64)),
    row("scipy.linalg.cholesky", np.tril(definite(2, 3, 3)), lower=True).but(grad=False),
    on_hermitian("scipy.linalg.cho_factor", definite(3, 3)),
    [
        row(
            "scipy.linalg.cho_solve",
            lambda lib, c, b, lower: lib.scipy.linalg.cho_solve((c, lower), b),
            *case,
        )
        for case in [
            (dominant(4, 4), floats(4, 8), True),
            (dominant(5, 5, dtype=C64), floats(5), False),
            (dominant(2, 3, 3), floats(2, 3, 4), False),
        ]
    ],
    over("scipy.linalg.lu", [general(5, 3), general(3, 5)]),
    row("scipy.linalg.lu", general(4, 4), permute_l=True),
    [
        row(
            "scipy.linalg.lu_solve",
            (dominant(4, 4, dtype=C64), i32(2, 3, 3, 3)),
            floats(4, 2, dtype=C64),
            trans,
        )
        for trans in range(3)
    ],
    row("scipy.linalg.lu_solve", (dominant(3, 3), i32(2, 1, 2)), floats(2, 3, 4)),
    [
        row("scipy.linalg.solve_triangular", dominant(4, 4, dtype=C64), floats(4), trans)
        for trans in (0, "T", 2)
    ],
    row("scipy.linalg.solve_triangular", dominant(3, 3), floats(2, 3, 4), lower=True, unit_diagonal=True),
    row("scipy.linalg.solve", general(4, 4), floats(4)),
    on_hermitian("scipy.linalg.solve", definite(4, 4), floats(4), assume_a="pos"),
    on_hermitian("scipy.linalg.solve", definite(2, 3, 3), floats(2, 3, 2), lower=True, assume_a="pos"),
    row("scipy.linalg.solve", definite(3, 3, dtype=C64), floats(3, dtype=C64), assume_a="pos").but(
        grad=False
    ),
    row("scipy.linalg.solve_sylvester", dominant(3, 3), general(2, 2) / 4, floats(3, 2)),
    [row("scipy.linalg.qr", general(5, 3), mode=mode) for mode in ("full", "economic", "r")],
    row("scipy.linalg.qr", general(3, 3), pivoting=True),
    row("scipy.linalg.svd", general(4, 3), compute_uv=False),
    row("scipy.linalg.svd", lambda lib, a: outer(lib.scipy.linalg.svd(a, False)[0]), general(4, 3)),
    row("scipy.linalg.eigh", general(4, 4), eigvals_only=True),
    row("scipy.linalg.eigh", lambda lib, a: outer(lib.scipy.linalg.eigh(a)[1]), definite(3, 3)),
    row(
        "scipy.linalg.eigh_tridiagonal",
        floats(5),
        floats(4),
        eigvals_only=True,
        select="i",
        select_range=(1, 3),
    ).but(grad=False),
    row("scipy.linalg.polar", general(4, 3, dtype=C64), method="svd"),
    row("scipy.linalg.polar", general(3, 4), "left", method="svd"),
    over("scipy.linalg.expm", [general(3, 3) / 50, general(2, 3, 3, dtype=C64), -4 * definite(3, 3)]).but(
        tol=5e-5
    ),
    row("scipy.linalg.expm", np.triu(general(3, 3)), upper_triangular=True).but(grad=False),
    row("scipy.linalg.expm", 100 * general(2, 2), max_squarings=1).but(grad=False),
    row("scipy.linalg.expm", 3 * general(3, 3, dtype=np.float64)).but(x64=True, tol=1e-9),
    row("scipy.linalg.expm_frechet", general(2, 2), floats(2, 2)).but(grad=False),
    over(
        "scipy.linalg.sqrtm",
        [definite(4, 4), general(3, 3, dtype=C64), f32([4, 1], [0, 4]), f32([0, 0], [0, 0])],
    ),
    row("scipy.linalg.block_diag", floats(2, 3), 2, ints(2), f32()),
    over("scipy.linalg.toeplitz hankel", [floats(3, dtype=C64), (floats(2, 3), ints(4)), f32()]),
    over("scipy.linalg.circulant companion", [floats(2, 4), i32(2, 3)]),
    each("scipy.linalg.hilbert hadamard", 8),
]

ROWS = [*LAX, *NUMPY, *SCIPY]
