"""Implicit differentiation, and the Krylov solvers."""

import numpy as np
from library.matrices import definite, dominant, general
from library.rows import floats, positive, row


def cube_root(lib, a, has_aux=False):
    def newton(f, x):
        def step(state):
            return state[0] - f(state[0]) / (3 * state[0] ** 2), state[1] + 1

        found = lib.lax.while_loop(lambda state: state[1] < 20, step, (x, 0))
        return found if has_aux else found[0]

    one = lib.numpy.ones_like(a)
    return lib.lax.custom_root(lambda x: x**3 - a, one, newton, lambda g, y: y / g(one), has_aux)


def tree_root(lib, a, b):
    def tangent_solve(g, y):
        slopes = g({"u": 1.0, "v": 1.0})
        return {name: y[name] / slopes[name] for name in y}

    def f(x):
        return {"u": x["u"] ** 2 - a, "v": a * x["v"] - b}

    return lib.lax.custom_root(f, {"u": a, "v": b}, lambda *_: {"u": a**0.5, "v": b / a}, tangent_solve)


def opaque_solve(lib, a, b, symmetric=False, has_aux=False):
    """The solvers hide their dependence on `a`, so only the equation can give the derivative."""

    def solver(matrix):
        def solve(_, b):
            x = lib.lax.stop_gradient(lib.numpy.linalg.solve(matrix, b))
            return (x, {"steps": 3}) if has_aux else x

        return solve

    back = None if symmetric else solver(a.T)
    return lib.lax.custom_linear_solve(lambda x: a @ x, b, solver(a), back, symmetric, has_aux)


def tree_cg(lib, a, b, c):
    return lib.scipy.sparse.linalg.cg(
        lambda x: (a @ x[0], 2 * x[1]), (b, c), M=lambda x: (x[0] / a[0, 0], x[1])
    )


ROOT, SOLVE, KRYLOV = "lax.custom_root", "lax.custom_linear_solve", "scipy.sparse.linalg."
ROWS = [
    row(ROOT, lambda lib, a: cube_root(lib, a), positive(3)),
    row(ROOT, lambda lib, a: cube_root(lib, a, has_aux=True), positive()),
    row(ROOT, lambda lib, a: lib.grad(lambda a: cube_root(lib, a))(a), positive()),
    row(ROOT, lambda lib, a, b: tree_root(lib, a, b), positive(), floats()),
    row(SOLVE, lambda lib, a, b: opaque_solve(lib, a, b), general(3, 3), floats(3)),
    row(SOLVE, lambda lib, a, b: opaque_solve(lib, a, b, has_aux=True), general(3, 3), floats(3)),
    row(SOLVE, lambda lib, a, b: opaque_solve(lib, a, b, symmetric=True), definite(3, 3), floats(3)),
    row(SOLVE, lambda lib, a, b: lib.grad(lambda a: opaque_solve(lib, a, b)[0])(a), general(3, 3), floats(3)),
    row(
        SOLVE,
        lambda lib, a, b: lib.linear_transpose(lambda b: opaque_solve(lib, a, b), b)(b),
        general(3, 3),
        floats(3),
    ),
    row(KRYLOV + "cg", definite(6, 6), floats(6)).but(tol=1e-4),
    row(KRYLOV + "cg", definite(4, 4, dtype=np.complex64), floats(4, dtype=np.complex64)).but(tol=1e-4),
    # JAX starts the gradient's solve from the guess too.
    row(KRYLOV + "cg", definite(6, 6), floats(6), floats(6, seed=1), maxiter=2).but(grad=False),
    row(KRYLOV + "cg", definite(3, 3), np.zeros(3, np.float32)),
    row(KRYLOV + "cg", lambda lib, *xs: tree_cg(lib, *xs), definite(3, 3), floats(3), floats()).but(tol=1e-4),
    row(KRYLOV + "gmres", general(6, 6), floats(6)).but(tol=1e-4),
    row(KRYLOV + "gmres", dominant(6, 6, dtype=np.complex64), floats(6, dtype=np.complex64), restart=2).but(
        tol=1e-4
    ),
    # `M` is symmetric, since JAX does not transpose it for the gradient's solve.
    row(KRYLOV + "gmres", general(6, 6), floats(6), restart=3, maxiter=1, M=definite(6, 6)).but(tol=1e-4),
    row(KRYLOV + "gmres", np.eye(3, dtype=np.float32), floats(3, 2), solve_method="incremental").but(
        tol=1e-4
    ),
    row(KRYLOV + "bicgstab", dominant(6, 6), floats(6)).but(tol=1e-4),
    row(KRYLOV + "bicgstab", dominant(4, 4, dtype=np.complex64), floats(4, dtype=np.complex64)).but(tol=1e-4),
    row(KRYLOV + "bicgstab", np.eye(3, dtype=np.float32), floats(3), M=definite(3, 3)).but(tol=1e-4),
]
