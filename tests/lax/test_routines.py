"""Decompositions that are generated or call LAPACK natively, against SciPy.

In single precision each may err four times as much as SciPy does, measured by what its factors multiply to.
"""

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl
from checks import close, fresh_python, rand, wide

import tinyfn as fn
import tinyfn.numpy as fnp
import tinyfn.scipy.linalg as fsl
from tinyfn import lax

EPS = np.finfo(np.float32).eps


def matrix(kind, m, n):
    a, k = rand(0, m, n), min(m, n)
    if kind == "complex":
        return a + 1j * rand(1, m, n)
    if kind == "rank-deficient":
        return np.repeat(a[:, : -(-n // 2)], 2, 1)[:, :n] * (np.arange(n) != 1)
    if kind == "badly scaled":
        return a * np.logspace(-25, 25, n, dtype=np.float32)
    if kind == "tied":
        return (scipy.linalg.qr(rand(2, m, m))[0][:, :k] * (1 + np.arange(k) // 3)) @ np.eye(
            k, n, dtype=np.float32
        )
    return a


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def off_identity(q):
    return np.linalg.norm(adjoint(q) @ q - np.eye(q.shape[1]))


def relative(found, exact, axis=None):
    sizes = np.linalg.norm(exact, axis=axis)
    return np.max(np.linalg.norm(found - exact, axis=axis) / np.where(sizes == 0, 1, sizes))


def qr_errors(a, q, r):
    assert not np.tril(r, -1).any()
    return relative(q @ r, a, 0), off_identity(q)


def svd_errors(a, u, s, vh):
    exact = scipy.linalg.svdvals(a)
    return relative((u * s) @ vh, a), relative(s, exact), off_identity(u), off_identity(adjoint(vh))


def eigh_errors(a, values, vectors):
    return (
        relative(vectors * values, a @ vectors),
        relative(values, scipy.linalg.eigvalsh(a)),
        off_identity(vectors),
    )


def schur_errors(a, t, z):
    assert not np.tril(t, -1 if np.iscomplexobj(t) else -2).any()
    return relative(z @ t @ adjoint(z), a), off_identity(z)


def lu_errors(a, p, lower, upper):
    return (relative(p @ lower @ upper, a),)


def eig_errors(a, values, vectors):
    return relative(vectors * values, a @ vectors), abs(np.linalg.norm(vectors, axis=0) - 1).max()


def as_accurate(ours, theirs, errors, a):
    found, single = (errors(wide(a), *map(wide, results)) for results in (fn.jit(ours)(a), theirs(a)))
    assert (np.array(found) <= 4 * np.maximum(single, EPS)).all(), (found, single)


KINDS = ["plain", "complex", "rank-deficient", "badly scaled", "tied"]


@pytest.mark.parametrize("shape", [(3, 3), (2, 7), (24, 8), (32, 32), (40, 70), (90, 66)])
@pytest.mark.parametrize("kind", KINDS)
def test_factors_of_any_matrix(kind, shape):
    a = matrix(kind, *shape).astype(np.complex64 if kind == "complex" else np.float32)
    as_accurate(fsl.qr, scipy.linalg.qr, qr_errors, a)
    as_accurate(fsl.lu, scipy.linalg.lu, lu_errors, a)
    thin = {"full_matrices": False}
    as_accurate(lambda a: fsl.svd(a, **thin), lambda a: scipy.linalg.svd(a, **thin), svd_errors, a)


@pytest.mark.parametrize("n", [1, 2, 3, 8, 70])
@pytest.mark.parametrize("kind", KINDS)
def test_spectra_of_any_matrix(kind, n):
    a = matrix(kind, n, n).astype(np.complex64 if kind == "complex" else np.float32)
    as_accurate(fsl.schur, scipy.linalg.schur, schur_errors, a)
    as_accurate(fnp.linalg.eig, scipy.linalg.eig, eig_errors, a)
    hermitian = a @ adjoint(a) if kind == "tied" else a + adjoint(a)
    hermitian = (hermitian + adjoint(hermitian)) / 2
    as_accurate(fnp.linalg.eigh, lambda a: scipy.linalg.eigh(a, driver="evd"), eigh_errors, hermitian)


@pytest.mark.parametrize("shape", [(2, 2), (9, 5), (5, 9)])
@pytest.mark.parametrize("kind", ["plain", "complex"])
def test_generated_reflectors_are_lapacks(kind, shape):
    a = matrix(kind, *shape)
    for each in (a, np.triu(a), -np.triu(a)):
        for found, exact in zip(fnp.linalg.qr(each, "raw"), np.linalg.qr(wide(each), "raw")):
            close(found, exact, atol=1e-5)


DECOMPOSITIONS = {
    "qr": fnp.linalg.qr,
    "svd": fnp.linalg.svd,
    "eigh": fnp.linalg.eigh,
    "eig": fnp.linalg.eig,
    "schur": lax.linalg.schur,
    "cholesky": lambda a: [fnp.linalg.cholesky(a).diagonal(0, -2, -1)],
}


@pytest.mark.parametrize("n", [5, 70])
@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_each_matrix_of_a_stack_is_on_its_own(name, n):
    stack = rand(0, 13, n, n) + n * np.eye(n, dtype=np.float32)
    stack[3, 1, 0], stack[8, 2, 1] = np.nan, np.inf
    results = fn.jit(fn.vmap(DECOMPOSITIONS[name]))(stack)
    for member in (0, 4, 12):
        for found, alone in zip(results, DECOMPOSITIONS[name](stack[member])):
            close(found[member], alone, atol=1e-4)
    assert all(np.isnan(np.asarray(x)[[3, 8]]).all() for x in results)


@pytest.mark.parametrize("columns", [(), (1,), (5,)])
@pytest.mark.parametrize("trans", ["N", "T", "C"])
@pytest.mark.parametrize("lower", [False, True])
def test_large_triangular_solves_with_a_shared_or_a_mapped_matrix(lower, trans, columns):
    a = matrix("complex", 70, 70) + 30 * np.eye(70, dtype=np.float32)
    sides = rand(3, 3, 70, *columns).astype(a.dtype)
    expected = [scipy.linalg.solve_triangular(wide(a), b, trans, lower) for b in sides]

    def solve(a, b):
        return fsl.solve_triangular(a, b, trans, lower)

    close(fn.jit(fn.vmap(solve, (None, 0)))(a, sides), expected, atol=1e-5)
    close(fn.jit(fn.vmap(solve))(np.stack([a] * 3), sides), expected, atol=1e-5)


def test_a_routine_leaves_its_operand_as_it_was():
    a = rand(0, 70, 70) + 70 * np.eye(70, dtype=np.float32)

    def program(a):
        b = a * 2
        return (
            lax.linalg.cholesky(b, symmetrize_input=False),
            b,
            lax.linalg.triangular_solve(b, b, left_side=True),
        )

    given = fnp.asarray(a)
    _, doubled, solved = fn.jit(program)(given)
    close(given, a)
    close(doubled, 2 * a)
    close(solved, scipy.linalg.solve_triangular(wide(a), wide(a)), atol=1e-5)


@pytest.mark.skipif(fn.default_backend() != "cpu", reason="a GPU leaves these to the host")
@pytest.mark.parametrize("n", [4, 70])
def test_a_loop_of_decompositions_and_its_gradient_call_no_python(n):
    def step(a, _):
        symmetric = a @ a.T + fnp.eye(n)
        factors = [
            fnp.linalg.qr(a)[1],
            fnp.linalg.eigh(symmetric)[1],
            fnp.linalg.svd(a)[0],
            fsl.sqrtm(symmetric).real,
            fsl.expm(a),
        ]
        factors += [fnp.linalg.cholesky(symmetric), fnp.linalg.inv(symmetric), fnp.linalg.eigvals(a).real]
        return sum(factors) / n, None

    gradient = fn.jit(fn.grad(lambda a: lax.scan(step, a, length=3)[0].sum()))
    plan = gradient.lower(rand(0, n, n)).as_text("plan")
    assert "LAPACK" in plan and "python" not in plan


def test_the_threads_of_blas_are_as_they_were_after_a_call():
    decompose, stack = fn.jit(fnp.linalg.svdvals), rand(0, 8, 40, 40)
    decompose(stack)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        close(decompose(stack), np.linalg.svdvals(wide(stack)), atol=1e-4)
        assert threadpoolctl.threadpool_info() == before


def test_a_matrix_too_large_for_lapack_is_refused():
    with pytest.raises(ValueError, match="32 bits"):
        fn.jit(fnp.linalg.svd).lower(fn.ShapeDtypeStruct((20_000, 20_000), "float32")).compile()


def test_scipy_is_imported_only_when_a_routine_is_compiled():
    fresh_python(
        """
        import sys, tinyfn.numpy as fnp
        fnp.linalg.qr(fnp.eye(5)), fnp.linalg.inv(fnp.eye(5))
        assert "scipy" not in sys.modules
        fnp.linalg.svd(fnp.eye(50))
        assert "scipy" in sys.modules
        """
    )


def test_lapack_can_be_asked_for_and_gives_its_own_signs():
    a = matrix("plain", 4, 4)
    vectors, _ = lax.linalg.eigh(a + a.T, implementation=lax.linalg.EighImplementation.QR)
    close(vectors, scipy.linalg.eigh(a + a.T, driver="evd")[1], atol=1e-5)
    u, _, _ = lax.linalg.svd(a, algorithm=lax.linalg.SvdAlgorithm.DIVIDE_AND_CONQUER)
    close(u, scipy.linalg.svd(a)[0], atol=1e-5)


@pytest.mark.parametrize("scale", [3e3, 1e6])
def test_small_eigenvalues_are_accurate_beside_a_large_one(scale):
    features = rand(0, 40, 8) * np.float32([scale, *[1] * 7])
    covariance = features.T @ features
    close(fnp.linalg.eigvalsh(covariance), np.linalg.eigvalsh(wide(covariance)), rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-10, 1e-20])
def test_small_singular_values_are_accurate_beside_a_large_one(scale):
    a = scipy.linalg.block_diag(1, scale * rand(0, 7, 7)).astype(np.float32)
    close(fnp.linalg.svdvals(a)[1:] / scale, scipy.linalg.svdvals(wide(a)[1:, 1:]) / scale, rtol=1e-4)


@pytest.mark.parametrize("n", [3, 6, 12])
def test_a_gradient_at_a_tie_that_rounding_has_split_is_right_or_nan(n):
    weights, vectors = rand(0, n, n), np.random.default_rng(0).integers(1, 5, (20, n))

    def of_root(a):
        values, vectors = fnp.linalg.eigh(a)
        return ((vectors * fnp.sqrt(values)) @ vectors.T * weights).sum()

    stack = (np.eye(n) + vectors[:, :, None] * vectors[:, None]).astype(np.float32)
    for a, found in zip(stack, np.asarray(fn.jit(fn.vmap(fn.grad(of_root)))(stack))):
        root = scipy.linalg.sqrtm(wide(a))
        exact = scipy.linalg.solve_sylvester(root, root, (weights + weights.T) / 2)
        assert np.isnan(found).any() or relative(found, exact) < 0.1


def test_a_function_that_is_constant_on_nearly_tied_values_has_its_gradient():
    def clipped(x):
        values, vectors = fnp.linalg.eigh(fnp.outer(x, x))
        return ((vectors * fnp.maximum(values, 0.5)) @ vectors.T).sum()

    def exact(x):
        return 0.5 * len(x) + (1 - 0.5 / (x @ x)) * x.sum() ** 2

    x = rand(0, 5)
    close(fn.grad(clipped)(x), fn.grad(exact)(x), atol=1e-4)


def test_the_root_of_a_singular_matrix():
    close(fsl.sqrtm(np.ones((40, 40), np.float32)), np.full((40, 40), 40**-0.5), atol=1e-5)
    for x in np.random.default_rng(0).integers(1, 5, (40, 8)).astype(np.float32):
        close(fsl.sqrtm(np.outer(x, x)), np.outer(x, x) / np.linalg.norm(x), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("tiny", [slice(None), slice(7, 9)])
def test_a_large_determinant_with_subnormal_pivots(tiny, dtype):
    a = (rand(0, 40, 40) + 1j * rand(1, 40, 40) if dtype is np.complex64 else rand(0, 40, 40)).astype(dtype)
    a[:, tiny] *= 1e-40
    for found, exact in zip(fn.jit(fnp.linalg.slogdet)(a), np.linalg.slogdet(wide(a))):
        close(found, exact, atol=1e-2)
