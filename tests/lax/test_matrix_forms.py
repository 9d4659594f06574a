"""Schur, Hessenberg and polar forms, and functions of matrices, against their definitions and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from checks import close, numeric_jacobian, rand, wide
from library.matrices import adjoint, general

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.scipy import linalg


def disguised(a):
    q = np.linalg.qr(wide(rand(1, *a.shape)))[0]
    return q @ a @ q.T


TURN = np.array([[0.6, -0.8], [0.8, 0.6]])
HARD = {
    "random": wide(rand(0, 30, 30)),
    "cycle": np.roll(np.eye(8), 1, 0),
    "Jordan block": np.eye(9, k=-1) + 2 * np.eye(9),
    "disguised Jordan block": disguised(np.eye(9, k=1)),
    "defective pairs": disguised(np.kron(np.eye(4), TURN) + np.eye(8, k=2)),
    "repeated pairs": np.kron(TURN, np.eye(4)),
    "rank one": np.ones((7, 7)),
    "graded": wide(rand(2, 8, 8)) * 10.0 ** np.subtract.outer(np.arange(0, 24, 3), np.arange(0, 24, 3)),
    "huge": wide(rand(3, 5, 5)) * 1e300,
    "tiny": wide(rand(3, 5, 5)) * 1e-300,
    "companion": scipy.linalg.companion(np.poly(np.ones(8))),
}


def check_schur(a, t, z, tol):
    scale = abs(a).max()
    close(z @ (t / scale) @ adjoint(z), a / scale, 0, tol)
    close(adjoint(z) @ z, np.eye(len(a)), 0, tol)
    assert not np.tril(t, -1 if np.iscomplexobj(t) else -2).any()
    blocks = np.flatnonzero(t.diagonal(-1))
    assert (np.diff(blocks) > 1).all()
    for k in blocks:
        assert t[k, k] == t[k + 1, k + 1] and np.sign(t[k, k + 1]) == -np.sign(t[k + 1, k])


@pytest.mark.parametrize("output", ["real", "complex"])
@pytest.mark.parametrize("name", HARD)
def test_schur_is_accurate_and_in_standard_form(name, output):
    with fn.enable_x64():
        check_schur(HARD[name], *map(np.asarray, linalg.schur(HARD[name], output)), 1e-13)


def test_a_matrix_with_nan_spares_the_others_in_its_stack():
    stack = np.stack([general(4, 4), np.full((4, 4), np.nan, np.float32)])
    t, z = map(np.asarray, fn.jit(fn.vmap(linalg.schur))(stack))
    check_schur(stack[0], t[0], z[0], 1e-5)
    assert np.isnan(t[1]).all()


def test_rsf2csf_makes_a_real_form_triangular():
    a = general(7, 7)
    check_schur(a, *map(np.asarray, linalg.rsf2csf(*linalg.schur(a))), 1e-5)


@pytest.mark.parametrize("call", [lambda a: linalg.schur(a)[0], lambda a: linalg.funm(a, fnp.exp).real])
def test_a_missing_derivative_is_named(call):
    with pytest.raises(NotImplementedError, match=r"(schur|funm) has no derivative"):
        fn.grad(lambda a: call(a).sum())(general(3, 3))


@pytest.mark.parametrize("a", [rand(0, 20, 20) / 4, disguised(np.diag([1.0, 1, 1, 2])), np.eye(3), 0 * TURN])
def test_funm_agrees_with_the_exponential(a):
    close(linalg.funm(a, fnp.exp), scipy.linalg.expm(wide(a)), 1e-4, 1e-4)


@pytest.mark.parametrize("a", [np.eye(2, k=1), np.eye(3) + np.eye(3, k=1)])
def test_funm_is_nan_where_the_values_do_not_determine_it(a):
    assert np.isnan(linalg.funm(a, fnp.sin)).all()
    assert linalg.funm(a, fnp.sin, disp=False)[1] > 0.01


@pytest.mark.parametrize("x64", [False, True])
def test_funm_is_never_wrong_at_repeated_eigenvalues(x64):
    skew = wide(general(4, 4))
    triangular = np.array([[1.0, 1, 1], [0, 2, 1], [0, 0, 1]])
    spectra = [1, 2, 1, 2], [0, 0, 0, 1], [1, 1.001, 2, 1]
    with fn.enable_x64(x64):
        for a in [triangular, *(skew @ np.diag(d) @ np.linalg.inv(skew) for d in spectra)]:
            result = linalg.funm(a, fnp.exp)
            if not (x64 and np.isnan(result).all()):
                close(result, scipy.linalg.expm(a), 1e-4, 1e-4)


def test_hessenberg_has_a_derivative():
    a, weights = general(4, 4), rand(0, 4, 4)
    expected = numeric_jacobian(lambda a: (scipy.linalg.hessenberg(a) * weights).sum(), a)
    close(fn.jit(fn.grad(lambda a: (linalg.hessenberg(a) * weights).sum()))(a), expected, 1e-3, 1e-3)


@pytest.mark.parametrize("n", [0, 1])
def test_the_smallest_matrices_are_their_own_forms(n):
    a = np.full((n, n), 2.0)
    for form, basis in (linalg.schur(a), linalg.hessenberg(a, calc_q=True), linalg.rsf2csf(a, a / 2)):
        close(form, a)
        close(basis, a / 2)
    close(linalg.funm(a, fnp.exp), np.exp(a))


def test_qdwh_ignores_padding_and_reports_convergence():
    a = rand(0, 6, 5) * np.float32([1, 1e-2, 1e-4, 1, 1])
    u, h, steps, converged = fn.jit(lambda a, m, n: lax.linalg.qdwh(a, dynamic_shape=(m, n)))(a, 5, 3)
    expected = scipy.linalg.polar(wide(a[:5, :3]))
    close(u, np.pad(expected[0], [(0, 1), (0, 2)]), 1e-4, 1e-4)
    close(h, np.pad(expected[1], (0, 2)))
    assert converged and 2 < steps < 7
    assert [int(x) for x in lax.linalg.qdwh(a, max_iterations=2)[2:]] == [2, 0]


def test_qdwh_has_the_derivative_of_the_polar_factor():
    a, weights = general(3, 2), rand(0, 3, 2)
    expected = numeric_jacobian(lambda a: (scipy.linalg.polar(a)[0] * weights).sum(), a)
    close(fn.grad(lambda a: (lax.linalg.qdwh(a)[0] * weights).sum())(a), expected, 1e-3, 1e-3)


def test_a_perturbed_singular_system_gives_its_null_vector():
    below, diagonal, above = np.float32([[0, -1, -1], [1, 2, 1], [-1, -1, 0]])
    x = lax.linalg.tridiagonal_solve(below, diagonal, above, rand(0, 3, 1), perturb_singular=True)
    close(x / x[0], np.ones((3, 1)))


@pytest.mark.parametrize("n", [1, 2, 5, 12])
def test_patterned_matrices_agree_with_scipy(n):
    for name in ("pascal", "invpascal"):
        for kind in ("symmetric", "lower", "upper"):
            close(getattr(linalg, name)(n, kind), getattr(scipy.linalg, name)(n, kind, exact=False), 1e-6, 0)
    close(linalg.invhilbert(n), scipy.linalg.invhilbert(n), 1e-6, 0)
    close(linalg.helmert(n, True), scipy.linalg.helmert(n, True))
    close(linalg.dft(n, "n"), scipy.linalg.dft(n, "n"))
    close(linalg.fiedler_companion(rand(0, n + 1)), scipy.linalg.fiedler_companion(rand(0, n + 1)))
    for mode in ("full", "same", "valid"):
        close(
            linalg.convolution_matrix([1, 2, 3, 4], n, mode) @ rand(0, n),
            np.convolve([1, 2, 3, 4], rand(0, n), mode),
        )


def test_distances_between_unsigned_integers_do_not_wrap():
    close(linalg.fiedler(np.uint8([1, 200])), [[0, 199], [199, 0]])
