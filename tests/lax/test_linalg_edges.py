"""Linear algebra at ties, singular matrices, extreme scales, 16 bits and long sides, against float64 NumPy."""

import math

import numpy as np
import pytest
import scipy.linalg
from checks import close, eager_and_jitted, numeric_jacobian, rand, wide
from library.matrices import definite, general

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.ir.ops import NESTED, Op
from tinyfn.scipy import linalg

W = np.array([0.3, 0.5, 0.7])
TIED = np.diag([1.0, 1, 4])
ROTATION = np.linalg.qr(wide(rand(0, 3, 3)))[0]
TALL_TIED = np.vstack([TIED, np.zeros((1, 3))])
ORTHOGONAL_COLUMNS = np.vstack([np.eye(3), np.eye(3)])
GRADED = np.linalg.qr(wide(rand(1, 4, 3)))[0] * [2, 1, 0.3] @ ROTATION


def eigenvectors(xp, a):
    return xp.linalg.eigh((a + a.T) / 2)[1]


def leading_term(xp, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return s[0] * (u[:3, 0] @ W) * (vh[0, :3] @ W[::-1])


def isometry(xp, a):
    u, _, vh = xp.linalg.svd(a, full_matrices=False)
    return (u @ vh)[:3, :3] @ W @ W[::-1]


def fit(xp, a, rcond=1e-5):
    return xp.linalg.lstsq(a, np.arange(len(a), dtype=float), rcond)[0]


# A function of the array library and a matrix, and where to differentiate it.
IN_BOTH_MODES = {
    "simple eigenvector": (lambda xp, a: (eigenvectors(xp, a)[:, -1] @ W) ** 2, TIED),
    "leading singular term": (leading_term, TALL_TIED),
    "leading term of rank one": (leading_term, np.diag([2.0, 0, 0])),
    "lstsq with orthogonal columns": (fit, ORTHOGONAL_COLUMNS),
    "lstsq with orthogonal rows": (fit, ORTHOGONAL_COLUMNS.T),
    "lstsq of low rank": (lambda xp, a: fit(xp, a, 1e-3), np.diag([1.0, 1, 0, 0])),
    "truncated lstsq": (lambda xp, a: fit(xp, a, 0.3), GRADED),
    "truncated pinv": (lambda xp, a: xp.linalg.pinv(a, 0.3), GRADED.T),
    "pinv": (lambda xp, a: xp.linalg.pinv(a), ORTHOGONAL_COLUMNS),
    "nuclear norm": (lambda xp, a: xp.linalg.norm(a, "nuc"), TALL_TIED),
    "squared length at zero": (lambda xp, a: xp.linalg.norm(a) ** 2, np.zeros((2, 2))),
    "cubed 3-norm at zero": (lambda xp, a: xp.linalg.norm(a[0], 3) ** 3, np.zeros((1, 2))),
}
IN_REVERSE = {
    "projector": (lambda xp, a: ((W @ eigenvectors(xp, a)[:, :2]) ** 2).sum(), TIED),
    "rotated projector": (
        lambda xp, a: ((W @ eigenvectors(xp, a)[:, :2]) ** 2).sum(),
        ROTATION @ TIED @ ROTATION.T,
    ),
    "isometry": (isometry, TALL_TIED),
}


@pytest.mark.parametrize("name", IN_BOTH_MODES | IN_REVERSE)
def test_a_differentiable_quantity_has_its_derivative_at_ties(name):
    function, a = (IN_BOTH_MODES | IN_REVERSE)[name]
    want, ours = numeric_jacobian(lambda a: function(np, a), a), lambda a: function(fnp, a)
    close(fn.jacrev(ours)(fnp.asarray(a)), want, 1e-4, 1e-4)
    close(fn.jit(fn.jacrev(ours))(a), want, 1e-4, 1e-4)
    if name in IN_BOTH_MODES:
        close(fn.jit(fn.jacfwd(ours))(a), want, 1e-4, 1e-4)


def test_a_simple_eigenvector_of_a_general_matrix_ignores_ties():
    def ours(a):
        return abs(lax.linalg.eig(a, compute_left_eigenvectors=False, enable_eigvec_derivs=True)[1][:, 2] @ W)

    def reference(a):
        values, vectors = np.linalg.eig(a)
        return abs(vectors[:, values.real.argmax()] @ W)

    close(fn.grad(ours)(TIED), numeric_jacobian(reference, TIED))


@pytest.mark.parametrize("jacobian", [fn.jacfwd, fn.jacrev])
@pytest.mark.parametrize("function", [fnp.log, fnp.exp])
def test_a_derivative_that_the_eigenvectors_cannot_carry_is_not_a_wrong_number(function, jacobian):
    def spectral(a):
        values, vectors = fnp.linalg.eigh(a)
        return ((vectors * function(values)) @ vectors.T).sum()

    assert not np.isfinite(jacobian(spectral)(fnp.eye(2))).all()


def test_a_zero_singular_value_of_a_tall_matrix_gives_no_wrong_gradient():
    def rebuilt(a):
        u, s, vh = fnp.linalg.svd(a, full_matrices=False)
        return ((u * s) @ vh).sum()

    assert np.isnan(fn.grad(rebuilt)(TALL_TIED * [0, 1, 1])).any()


def test_eigenvalues_alone_have_a_gradient_at_ties():
    close(fn.grad(lambda a: (fnp.linalg.eigh(a)[0] ** 2).sum())(TIED), 2 * TIED)


@pytest.mark.parametrize(
    ("ours", "reference", "a"),
    [
        (lambda a: linalg.polar(a)[0], lambda a: scipy.linalg.polar(a)[0], TALL_TIED),
        (lambda a: fit(fnp, a), lambda a: fit(np, a), ORTHOGONAL_COLUMNS),
        (lambda a: fnp.linalg.pinv(a, 0.3), lambda a: np.linalg.pinv(a, 0.3), GRADED),
    ],
)
def test_second_derivatives_at_ties_and_past_a_cutoff(ours, reference, a):
    d, step = wide(rand(2, *a.shape)), 1e-4
    want = (reference(a + step * d) - 2 * reference(a) + reference(a - step * d)) / step**2
    with fn.enable_x64():
        close(fn.jvp(lambda a: fn.jvp(ours, (a,), (d,))[1], (a,), (d,))[1], want, 1e-4, 1e-4)


def test_the_hessian_of_a_squared_length_at_zero_is_not_silently_zero():
    assert np.isnan(fn.hessian(lambda x: fnp.linalg.norm(x) ** 2)(fnp.zeros(2))).any()


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (linalg.cholesky, scipy.linalg.cholesky),
        (lambda a: linalg.solve(a, W, assume_a="pos"), lambda a: scipy.linalg.solve(a, W, assume_a="pos")),
        (lambda a: fnp.linalg.eigvalsh(a, symmetrize_input=False), np.linalg.eigvalsh),
    ],
)
def test_what_reads_one_triangle_has_no_derivative_in_the_other(ours, reference):
    a = definite(3, 3)
    close(fn.jacrev(ours)(a), numeric_jacobian(reference, a))


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_derivatives_from_singular_values_do_not_depend_on_scale(scale):
    def results(a):
        return (
            fnp.linalg.svd(a, full_matrices=False)[0] ** 2,
            fnp.linalg.pinv(a),
            fnp.linalg.lstsq(a, a[:, 0] + a[0, 0])[0],
        )

    a, d = general(5, 3), rand(0, 5, 3)
    (u, p, x), (su, sp, sx) = (fn.jvp(results, (a * k,), (d * k,))[1] for k in (1, scale))
    close(su, u)
    close(sp * scale, p)
    close(sx, x)


def test_a_relative_tolerance_for_the_rank_is_relative():
    a = np.diag([1e-3, 1e-4, 1e-7])
    assert fnp.linalg.matrix_rank(a, rtol=1e-2) == np.linalg.matrix_rank(a, rtol=1e-2) == 2


def test_small_and_large_matrices_have_roots_pivots_and_updates():
    a = general(3, 3, dtype=np.float64)
    close(
        linalg.solve_sylvester(1e-10 * TIED, 1e-10 * TIED, 1e-10 * a),
        scipy.linalg.solve_sylvester(TIED, TIED, a),
    )
    close(fnp.linalg.eigvalsh(3e38 * fnp.eye(2)), [3e38, 3e38])
    close(lax.linalg.cholesky_update(3e25 * fnp.eye(1), fnp.array([4e25])), [[5e25]])
    with fn.enable_x64():
        close(linalg.sqrtm(1e200 * a) / 1e100, scipy.linalg.sqrtm(a))
        close(
            linalg.qr(1e-200 * GRADED[:, ::-1], pivoting=True)[2],
            scipy.linalg.qr(GRADED[:, ::-1], pivoting=True)[2],
        )


# Determinants


def cofactors(a):
    n = len(a)
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(n)] for i in range(n)]
    return np.array(minors) * (-1) ** np.add.outer(range(n), range(n))


DENSE = wide(general(5, 5))
SPREAD = np.array([1e25, 1e25, 1e-25, 1e-25, 1])
FIVES = [
    np.diag([1e-8] * 4 + [0]),
    np.diag([1e9] * 4 + [0]),
    np.diag(SPREAD),
    SPREAD[:, None] * DENSE,
    SPREAD * DENSE,
    np.eye(5, k=1),
    np.eye(5, k=1) + 1e-9 * np.eye(5),
    np.zeros((5, 5)),
    DENSE * [1, 1, 0, 1, 1],
    1e-9 * DENSE,
]


@eager_and_jitted
def test_determinants_and_cofactors_that_are_in_range_are_right(run):
    values, slopes = run(fn.vmap(fn.value_and_grad(fnp.linalg.det)), np.float32(FIVES))
    close(values, np.linalg.det(FIVES), 1e-4, 1e-38)
    close(slopes, [cofactors(a) for a in FIVES], 1e-3, 1e-37)
    close(run(fnp.linalg.slogdet, np.float32(FIVES)), np.linalg.slogdet(FIVES), 1e-5, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_hessian_of_a_determinant_at_any_rank(dtype):
    a, direction = general(4, 4, dtype=dtype), general(4, 4, dtype=dtype)[::-1].T
    stack = [
        a,
        a * np.float32([1, 0, 1, 1]),
        a[:, :3] @ a[:3],
        a[:, :2] @ a[:2],
        np.diag([1, 1, 1, 0]),
        0 * a,
    ]
    gradient = fn.grad(fnp.linalg.det, holomorphic=dtype is np.complex64)

    @fn.jit
    def both_modes(a):
        return fn.jvp(gradient, (a,), (direction,))[1], fn.vjp(gradient, a)[1](direction)[0]

    for x in np.array(stack, dtype):
        step = 1e-5 * wide(direction)
        expected = (cofactors(wide(x) + step) - cofactors(wide(x) - step)) / 2e-5
        for got in both_modes(x):
            close(got, expected, 1e-3, 1e-5 * max(abs(expected).max(), 1))


def test_a_singular_complex_determinant_has_its_cofactors():
    a = general(4, 4, dtype=np.complex64) * np.float32([1, 0, 1, 1])
    close(fn.grad(fnp.linalg.det, holomorphic=True)(a), cofactors(wide(a)))


@eager_and_jitted
def test_partial_products_of_a_determinant_may_leave_the_range(run):
    rows = np.array([[1e-30, 1e30, 1e30], [1e30, 1e-30, 1e-30], [1e30, 1e30, 1e-30], [1, 1, 1]])
    threes = rows[..., None] * general(3, 3)
    close(run(fnp.linalg.det, np.float32(threes)), np.linalg.det(threes), 1e-5, 0)
    close(run(fnp.linalg.det, np.diag(np.float32([16] * 70 + [1 / 16] * 70))), 1)
    close(run(fnp.linalg.det, np.float32([[2e19, 2e19], [2e19, 3e19]])), 2e38)
    close(run(fnp.linalg.det, np.float16([[300, 299], [301, 300]])), 1)


@pytest.mark.parametrize("function, a", [(fnp.exp, np.eye(3)), (fnp.log, np.eye(3)), (fnp.exp, TIED)])
def test_an_entry_between_tied_eigenvalues_has_no_false_gradient_of_zero(function, a):
    def entry(a):
        values, vectors = fnp.linalg.eigh(a)
        return ((vectors * function(values)) @ vectors.T)[0, 1]

    assert np.isnan(fn.grad(entry)(np.float32(a))[0, 1])


# The exponential


@eager_and_jitted
def test_the_exponential_of_a_large_matrix(run):
    decay, flow, turn = math.exp(-1), np.array([[-1, 1], [2, -2]]), np.array([[0, 1], [-1, 0]])
    cases = [
        (-1e6 * np.eye(2), np.zeros((2, 2))),
        (-3e38 * (np.eye(2) + np.eye(2, k=1)), np.zeros((2, 2))),
        (np.diag([-1e30, -1]), np.diag([0, decay])),
        (np.diag([-60, 60]), np.diag(np.exp([-60, 60]))),
        (np.array([[-1, 1e12], [0, -1]]), decay * np.array([[1, 1e12], [0, 1]])),
        (1e9 * flow, [[2 / 3, 1 / 3]] * 2),
        (300 * flow, [[2 / 3, 1 / 3]] * 2),
        (1e6 * turn, math.cos(1e6) * np.eye(2) + math.sin(1e6) * turn),
        (np.diag([np.inf, 1]), np.full((2, 2), np.nan)),
    ]
    close(run(linalg.expm, np.float32([a for a, _ in cases])), [want for _, want in cases], 1e-4, 1e-37)
    with fn.enable_x64():
        close(run(linalg.expm, np.diag([-1e200, -1, -40])), np.diag(np.exp([-np.inf, -1, -40])), 1e-13, 0)


def test_the_derivative_of_a_large_exponential():
    a, d = np.float32([[-1e6, 1e6], [2e6, -2e6 - 1]]), rand(0, 2, 2)
    close(linalg.expm_frechet(a, d)[1], scipy.linalg.expm_frechet(wide(a), wide(d))[1])
    gradient = fn.grad(lambda a: (linalg.expm(a) * d).sum())
    close(fn.jit(gradient)(a), scipy.linalg.expm_frechet(wide(a).T, wide(d))[1])
    want = numeric_jacobian(lambda a: scipy.linalg.expm_frechet(a.T, wide(d))[1], a, 1e-2)
    close(fn.jacrev(gradient)(a), want, 1e-3, 1e-4)


# Norms


@eager_and_jitted
@pytest.mark.parametrize("n", [3, 300])
@pytest.mark.parametrize("order", [2, 3, -2, 60])
def test_a_norm_whose_powers_leave_the_range(run, n, order):
    units, scales = 1 + abs(wide(rand(0, n))), np.array([1e-30, 1e-21, 1, 1e20, 1e36])
    size = np.linalg.norm(units, order)
    norms = fn.vmap(fn.value_and_grad(lambda x: fnp.linalg.norm(x, order)))
    values, slopes = run(norms, np.float32(scales[:, None] * units))
    close(values, scales * size, 1e-5, 0)
    close(slopes, np.tile((units / size) ** (order - 1), (5, 1)), 1e-4, 1e-6)


@eager_and_jitted
def test_norms_of_special_and_complex_values(run):
    x = np.float32([[0, 0], [np.inf, 1], [np.nan, 1], [np.nan, np.inf]])
    for order in (2, 3):
        close(run(lambda x: fnp.linalg.norm(x, order, axis=1), x), [0, np.inf, np.nan, np.nan])
    close(run(fnp.linalg.norm, np.complex64([3e30j, 4e30])), 5e30)
    close(run(fn.tree.norm, [np.full(400, 1.5e-31, "f"), np.complex64(4e-30j)]), 5e-30, atol=0)


@eager_and_jitted
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_norm_is_rounded_once(run, dtype):
    x, orders = fnp.asarray([[300], [1e-4]] * abs(rand(0, 3000)), dtype), (0, 2, 3)
    for order, got in zip(orders, run(lambda x: [fnp.linalg.norm(x, p, 1) for p in orders], x)):
        assert got.dtype == dtype
        close(got, np.linalg.norm(wide(x), order, 1), float(fnp.finfo(dtype).eps), 0)


# Cost and empty arrays

LONG = 100_000
THIN = {
    "pinv": fnp.linalg.pinv,
    "lstsq": lambda a: fnp.linalg.lstsq(a, a[:, 0])[0],
    "svd": lambda a: fnp.linalg.svd(a, full_matrices=False)[0],
    "qr": lambda a: linalg.qr(a, mode="r")[0],
    "lu": lambda a: linalg.lu(a, permute_l=True)[0],
    "polar": lambda a: linalg.polar(a)[0],
    "norm": lambda a: fnp.linalg.norm(a, 2),
    "resize": lambda a: fn.image.resize(a, (a.shape[0] * 3 // 2, a.shape[1] // 2), "cubic"),
}


def largest_array(body):
    inner = [largest_array(each) for node in body.nodes if node.op in NESTED for each in node.arg.bodies]
    return max([node.size for node in body.nodes if node.op not in NESTED | {Op.CALL}] + inner)


@pytest.mark.parametrize("shape", [(2, LONG), (LONG, 2)])
@pytest.mark.parametrize("name", THIN)
def test_a_gradient_needs_no_square_of_the_long_side(name, shape):
    traced = fn.make_jaxpr(fn.grad(lambda a: THIN[name](a).sum()))(fnp.zeros(shape))
    assert largest_array(traced.jaxpr._body) < 100 * LONG


def test_eigenvalues_of_a_long_tridiagonal_matrix_need_no_square():
    def lowest(d, e):
        return linalg.eigh_tridiagonal(d, e, eigvals_only=True, select="i", select_range=(1, 3))

    d, e = rand(0, 300), rand(1, 299)
    values, vectors = scipy.linalg.eigh_tridiagonal(wide(d), wide(e), select="i", select_range=(1, 3))
    close(lowest(1e25 * d, 1e25 * e), 1e25 * values)
    close(fn.grad(lambda d: lowest(d, e)[0])(d), vectors[:, 0] ** 2)
    assert largest_array(fn.make_jaxpr(lowest)(d, e).jaxpr._body) < 10 * len(d)


EMPTY_SAFE = [
    *(
        getattr(fnp.linalg, name)
        for name in "cholesky eigh eigvals svd svdvals qr pinv inv det slogdet norm".split()
    ),
    *(getattr(linalg, name) for name in "lu polar expm sqrtm".split()),
    lambda a: linalg.solve_sylvester(a, a, a),
    fnp.fft.fft2,
]


@pytest.mark.parametrize("shape", [(0, 0), (0, 4, 4), (2, 0, 0)])
def test_empty_matrices_and_stacks_have_empty_gradients(shape):
    def total(a):
        return sum(x.real.sum() for function in EMPTY_SAFE for x in fn.tree.leaves(function(a)))

    assert fn.grad(total)(fnp.zeros(shape)).shape == fn.jit(fn.grad(total))(fnp.zeros(shape)).shape == shape
