"""The Krylov solvers with NaN, extreme scales, guesses, breakdowns and 16 bits, against a direct solve."""

import numpy as np
import pytest
from checks import close, rand, wide

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.scipy.sparse.linalg import bicgstab, cg, gmres

A = np.float32(2.5 * np.eye(8) - np.eye(8, k=1) - np.eye(8, k=-1))
B = rand(0, 8)
X = np.linalg.solve(wide(A), B)
every_solver = pytest.mark.parametrize("solver", [cg, bicgstab, gmres])


def spoiled(x, value):
    return np.where(np.arange(x.size).reshape(x.shape) == 3, value, x).astype(np.float32)


@every_solver
def test_any_scale_is_solved_and_what_is_not_finite_gives_nan(solver):
    solve = fn.jit(lambda a, b, x0, m: solver(a, b, x0, M=lambda v: m * v)[0])
    for of_a, of_b in [(1, 1e-30), (1, 1e30), (1e-30, 1), (1e30, 1), (1e-30, 1e-30), (1e30, 1e30)]:
        for guess, m in [(0, 1.0), (1, 1e-25)]:
            close(wide(solve(A * of_a, B * of_b, guess * B, m)) * of_a / of_b, X, 1e-3, 1e-3)
    close(solve(A, 0 * B, B, 1.0), 0 * B, atol=0)
    for bad in (np.nan, np.inf):
        for a, b in [(spoiled(A, bad), B), (A, spoiled(B, bad)), (spoiled(A, bad), 0 * B)]:
            assert np.isnan(solve(a, b, 0 * B, 1.0)).all()
    assert np.isnan(solve(0 * A, B, 0 * B, 1.0)).all()


@every_solver
def test_a_guess_and_an_absolute_tolerance_leave_derivatives_alone(solver):
    def solve(b):
        return solver(A, b, X, atol=1e-3)[0]

    close(fn.jit(fn.grad(lambda b: 1e-8 * solve(b) @ B))(B) * 1e8, X, 1e-3, 1e-3)
    close(fn.jvp(solve, (B,), (1e-8 * B,))[1] * 1e8, X, 1e-3, 1e-3)


@every_solver
def test_steps_past_convergence_do_no_harm(solver):
    close(solver(A, B, tol=0.0, maxiter=500)[0], X)


@pytest.mark.parametrize(("solver", "dtype"), [(cg, "float16"), (bicgstab, "bfloat16"), (gmres, "float16")])
def test_16_bit_systems(solver, dtype):
    a, b, eps = fnp.asarray(A, dtype), fnp.asarray(300 * B, dtype), float(fnp.finfo(dtype).eps)
    for matrix, error in [(a, eps), (lambda v: fn.lax.dot(a, v), 10 * eps)]:
        x = solver(matrix, b)[0]
        assert x.dtype == dtype
        close(x, np.linalg.solve(wide(a), wide(b)), error, 100 * error)


def test_bicgstab_goes_on_after_a_breakdown():
    solve, b = fn.jit(bicgstab), np.float32([1, 0, 0, 0])
    for a in (np.eye(4)[::-1], np.eye(4, k=1) - np.eye(4, k=-1), np.roll(np.eye(4), 1, 0)):
        close(solve(a, b)[0], np.linalg.solve(a, b), 1e-4, 1e-4)


def test_gmres_returns_its_last_iterate_where_there_is_no_solution():
    x, info = gmres(np.diag([2.0, 4, 0]), np.ones(3))
    close(x[:2], [0.5, 0.25], 1e-3)
    assert info == 0


@pytest.mark.parametrize("offset", [1e-3, 0.3])
def test_gmres_finds_the_least_residual_of_a_singular_laplacian(offset):
    a = 2 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
    a[0, 0] = a[-1, -1] = 1
    b = np.cos(np.arange(20) ** 2.0)
    b += offset - b.mean()
    assert np.linalg.norm(a @ wide(gmres(a, b, maxiter=20)[0]) - b) < 1.05 * offset * 20**0.5


def test_the_gradient_is_preconditioned_by_the_transpose():
    a = A + 2 * np.eye(8, k=2, dtype=np.float32)
    gradient = fn.grad(lambda b: bicgstab(a, b, maxiter=1, M=np.linalg.inv(a))[0] @ B)
    close(gradient(B), np.linalg.solve(wide(a).T, B), 1e-4, 1e-4)


@every_solver
def test_empty_weak_and_partly_complex_right_sides(solver):
    assert solver(A[:0, :0], B[:0])[0].shape == (0,)
    assert solver(lambda x: 2 * x, 1.0)[0].weak_type
    x, y = solver(lambda t: (A @ t[0], (2 + 1j * (solver is not cg)) * t[1]), (B, 1j * B))[0]
    close(x, X, 1e-4, 1e-4)
    close(y * (2 + 1j * (solver is not cg)), 1j * B, 1e-4, 1e-4)
