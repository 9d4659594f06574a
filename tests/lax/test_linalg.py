"""Factorisations against NumPy at unrolled, looped and blocked sizes, and their higher derivatives."""

import numpy as np
import pytest
from library.matrices import adjoint, definite, dominant, general
from library.rows import floats

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.ir.linalg.decompositions import JOINED
from tinyfn.ir.linalg.elimination import PANEL, UNBLOCKED, UNROLLED
from tinyfn.scipy import linalg

SIZES = [2, UNROLLED, UNROLLED + 1, JOINED, UNBLOCKED, UNBLOCKED + 1, UNBLOCKED + PANEL]
DTYPES = [np.float32, np.complex64]


def close(got, want, tol=2e-5):
    np.testing.assert_allclose(got, want, rtol=tol, atol=tol)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
class TestEverySize:
    def test_cholesky_reads_only_the_lower_triangle(self, n, dtype):
        a = definite(2, n, n, dtype=dtype)
        given = np.where(np.tri(n, dtype=bool), a, np.nan)
        close(lax.linalg.cholesky(given, symmetrize_input=False), np.linalg.cholesky(a))

    @pytest.mark.parametrize("lower", [False, True])
    def test_a_triangular_solve_reads_only_its_triangle(self, n, dtype, lower):
        a, b = dominant(n, n, dtype=dtype), floats(n, 3, dtype=dtype)
        inside = np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T
        x = lax.linalg.triangular_solve(np.where(inside, a, np.nan), b, left_side=True, lower=lower)
        close(x, np.linalg.solve(a * inside, b))

    @pytest.mark.parametrize("extra", [(0, 0), (7, 0), (0, 7)])
    def test_lu_multiplies_back_with_bounded_multipliers(self, n, dtype, extra):
        a = general(n + extra[0], n + extra[1], dtype=dtype)
        p, left, right = map(np.asarray, linalg.lu(a))
        close(p @ left @ right, a)
        assert abs(left).max() <= 2**0.5

    def test_solve(self, n, dtype):
        a, b = general(2, n, n, dtype=dtype), floats(2, n, 2, dtype=dtype)
        close(fnp.linalg.solve(a, b), np.linalg.solve(a, b), 5e-5)


@pytest.mark.parametrize("n", [3, UNBLOCKED + 1])
def test_a_bad_matrix_spares_the_rest_of_its_stack(n):
    good = definite(n, n)
    stack = np.stack([good, np.full_like(good, np.nan), -good])
    for function in (fnp.linalg.cholesky, fnp.linalg.inv, fnp.linalg.eigvalsh, fnp.linalg.svdvals):
        results = function(stack)
        close(results[0], function(good))
        assert np.isnan(results[1]).any()


def symmetric(a):
    return a @ a.T


SMOOTH = {
    "cholesky": lambda a: fnp.linalg.cholesky(symmetric(a)),
    "solve": lambda a: fnp.linalg.solve(a, a[0] ** 2),
    "solve_positive": lambda a: linalg.solve(symmetric(a), a[0], assume_a="pos"),
    "solve_triangular": lambda a: linalg.solve_triangular(symmetric(a), a),
    "lu": lambda a: lax.linalg.lu(a)[0],
    "det": fnp.linalg.det,
    "slogdet": lambda a: fnp.linalg.slogdet(a)[1],
    "eigh": lambda a: fnp.linalg.eigh(symmetric(a))[1] ** 2,
    "eigvals": lambda a: (fnp.linalg.eigvals(a) ** 3).sum().real,
    "svd": lambda a: fnp.linalg.svd(a[:3], full_matrices=False)[2] ** 2,
    "qr": lambda a: fnp.linalg.qr(a[:3])[1],
    "pinv": lambda a: fnp.linalg.pinv(a[:3]),
    "polar": lambda a: linalg.polar(a[:, :3])[0],
    "expm": linalg.expm,
    "sqrtm": lambda a: linalg.sqrtm(symmetric(a)).real,
    "sylvester": lambda a: linalg.solve_sylvester(symmetric(a), a / 4, a),
    "cg": lambda a: fn.scipy.sparse.linalg.cg(symmetric(a), a[0], tol=1e-13)[0],
    "rfft": lambda a: fnp.fft.irfft(fnp.fft.rfft(a) ** 2),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_first_and_second_derivatives_agree_with_finite_differences(name):
    a, direction, step = general(4, 4, dtype=np.float64), floats(4, 4, dtype=np.float64, seed=1), 1e-6

    def loss(a):
        return fnp.sin(SMOOTH[name](a)).sum()

    def slope(function):
        return (function(a + step * direction) - function(a - step * direction)) / (2 * step)

    with fn.enable_x64():
        gradient = fn.jit(fn.grad(loss))
        close(fn.jvp(loss, (a,), (direction,))[1], slope(loss), 1e-6)
        close((gradient(a) * direction).sum(), slope(loss), 1e-6)
        close(fn.jvp(gradient, (a,), (direction,))[1], slope(gradient), 1e-5)
        close(fn.grad(lambda a: (gradient(a) * direction).sum())(a), slope(gradient), 1e-5)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("rank", [0, 2, 3])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(rank, scale):
    rows = np.array([[1, 2, 0, 4], [0, 1, 2, 2], [4, 0, 1, 1], [2, 4, 0, 8.0]])
    a = scale * np.where(np.isin(np.arange(4), [*range(rank), 3 if rank else -1])[:, None], rows, 0)
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(4)] for i in range(4)]
    cofactors = np.array(minors) * (-1) ** np.add.outer(range(4), range(4))
    close(fn.grad(fnp.linalg.det)(a) / scale**3, cofactors / scale**3, 1e-4)


def test_the_gradient_of_a_determinant_survives_uneven_scales_and_several_zero_pivots():
    close(fn.grad(fnp.linalg.det)(np.diag([1e6, 1e-6, 1, 0])), np.diag([0, 0, 0, 1]))
    close(fn.grad(fnp.linalg.det)(np.eye(4, k=1)), -np.eye(4, k=-3))


def test_conjugate_gradients_keep_the_imaginary_part_for_a_real_right_side():
    a, b = definite(4, 4, dtype=np.complex64), floats(4)
    close(fn.scipy.sparse.linalg.cg(a, b)[0], np.linalg.solve(a, b), 1e-4)


def test_the_polar_factor_has_a_derivative_where_singular_values_repeat():
    direction = floats(3, 3)
    _, turn = fn.jvp(lambda a: linalg.polar(a)[0], (fnp.eye(3),), (direction,))
    close(turn, (direction - adjoint(direction)) / 2)


def test_a_matrix_that_cannot_be_diagonalised_has_a_square_root():
    basis = general(4, 4, dtype=np.float64)
    a = basis @ (2 * np.eye(4) + np.eye(4, k=1)) @ np.linalg.inv(basis)
    root = np.asarray(linalg.sqrtm(a))
    close(root @ root, a)


def test_reverse_mode_through_a_linear_solve_asks_for_its_transpose():
    def solve(b):
        return lax.custom_linear_solve(lambda x: 2 * x, b, lambda _, b: b / 2)

    assert fn.jvp(solve, (1.0,), (1.0,))[1] == 0.5
    with pytest.raises(TypeError, match="transpose_solve"):
        fn.grad(solve)(1.0)


SQUARE, TALL = np.eye(3, dtype=np.float32), np.ones((4, 3), np.float32)
MISUSES = [
    (ValueError, r"\(4, 3\)", lambda: fnp.linalg.inv(TALL)),
    (ValueError, "3 rows", lambda: fnp.linalg.solve(SQUARE, TALL)),
    (ValueError, "3 rows", lambda: linalg.cho_solve((SQUARE, True), TALL)),
    (TypeError, "array", lambda: fnp.linalg.cholesky([[1.0]])),
    (TypeError, "int32", lambda: lax.linalg.lu(SQUARE.astype(np.int32))),
    (NotImplementedError, "float16", lambda: fnp.linalg.eigh(SQUARE.astype(np.float16))),
    (NotImplementedError, "subset_by_index", lambda: lax.linalg.eigh(SQUARE, subset_by_index=(0, 1))),
    (NotImplementedError, "support b=", lambda: linalg.eigh(SQUARE, SQUARE)),
    (NotImplementedError, "full_matrices", lambda: fn.grad(lambda a: fnp.linalg.svd(a)[0].sum())(TALL)),
    (NotImplementedError, "distinct", lambda: fn.grad(lambda a: fnp.linalg.eig(a)[1].real.sum())(SQUARE)),
    (ValueError, "ord=3", lambda: fnp.linalg.norm(SQUARE, 3)),
    (ValueError, "norm must be", lambda: fnp.fft.fft(SQUARE, norm="unit")),
    (ValueError, "real transform", lambda: fnp.fft.rfft(SQUARE * 1j)),
    (ValueError, "x0", lambda: fn.scipy.sparse.linalg.cg(SQUARE, SQUARE[0], TALL)),
    (TypeError, "solve must return the tree", lambda: lax.custom_root(abs, 1.0, lambda f, x: (x,), None)),
    (
        ValueError,
        "matvec must return the shapes",
        lambda: lax.custom_linear_solve(fnp.sum, TALL, lambda f, b: b),
    ),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_names_its_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()
