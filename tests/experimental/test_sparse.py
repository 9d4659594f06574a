"""Sparse arrays against dense float64 NumPy, SciPy and JAX."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.experimental import sparse
from tinyfn.experimental.sparse import BCOO, BCSR

# Each is a pair of n_batch and n_dense, for an array with three axes.
LAYOUTS = [(0, 0), (2, 0), (0, 2), (1, 1), (2, 1)]
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    global rng
    rng = np.random.default_rng(0)


def numbers(shape, dtype=np.float32):
    x = rng.integers(-3, 4, shape)
    return (x + 1j * rng.integers(-3, 4, shape) if dtype == np.complex64 else x).astype(dtype)


def messy(shape, n_batch=0, n_dense=0, dtype=np.float32, nse=7):
    """A BCOO with duplicates, negative indices and padding that holds NaN; and the array that it stands for."""
    end = len(shape) - n_dense
    rows, extents = (*shape[:n_batch], nse), np.array(shape[n_batch:end], int)
    data = numbers(rows + shape[end:], dtype)
    indices = rng.integers(-1, extents + 1, (*rows, len(extents)))
    dense = np.zeros(shape, bool if dtype is bool else np.result_type(dtype, np.float64))
    for row in np.ndindex(rows):
        if (indices[row] < extents).all() and dense.size:
            dense[(*row[:-1], *indices[row])] += data[row]
        elif np.issubdtype(dtype, np.inexact):
            data[row] = np.nan
    return BCOO((data, indices), shape=shape), dense


def same(found, expected):
    """Also checks that a sparse result keeps the promises of its flags."""
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(
        np.asarray(sparse.todense(found)), expected, rtol=1e-5, atol=1e-6, equal_nan=False
    )
    if isinstance(found, sparse.JAXSparse):
        coo = found.to_bcoo() if isinstance(found, BCSR) else found
        extents, indices = coo.shape[coo.n_batch :], np.asarray(coo.indices)
        for batch in np.ndindex(indices.shape[:-2]):
            places = [tuple(i) for i in indices[batch] if all(k < n for k, n in zip(i, extents))]
            assert not found.unique_indices or len(set(places)) == len(places)
            assert not found.indices_sorted or places == sorted(places)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_conversions_keep_the_array(layout):
    mat, dense = messy((2, 3, 4), *layout)
    for found in (mat, mat.sum_duplicates(), mat.sum_duplicates(nse=9), mat.sort_indices()):
        same(found, dense)
    for nse in (None, 30):
        same(BCOO.fromdense(dense, nse=nse, n_batch=layout[0], n_dense=layout[1]), dense)
    for n_batch, n_dense in LAYOUTS:
        found = mat.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
        assert (found.n_batch, found.n_dense) == (n_batch, n_dense)
        same(found, dense)
    same((mat / 2).astype(int), (dense / 2).astype(int))
    other = numbers(dense.shape)
    same(
        sparse.bcoo_extract(mat, other),
        other * (BCOO((fnp.ones_like(mat.data), mat.indices), shape=mat.shape).todense() > 0),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_movement_matches_numpy(layout):
    mat, dense = messy((2, 3, 4), *layout)
    for axes in itertools.permutations(range(3)):
        same(mat.transpose(axes), dense.transpose(axes))
    for shape in [(24,), (6, 4), (2, -1), (4, 3, 2), (1, 2, 1, 3, 2, 2, 1)]:
        same(mat.reshape(shape), dense.reshape(shape))
    same(mat.reshape(4, 6, order="F"), dense.reshape(4, 6, order="F"))
    for axis in [None, 0, 1, -1, (0, 2)]:
        same(mat.sum(axis), dense.sum(axis))
    same(mat.sum(1, keepdims=True), dense.sum(1, keepdims=True))
    other, other_dense = messy((2, 3, 4), 1, 1, nse=3)
    for axis in range(3):
        same(
            sparse.bcoo_concatenate([mat, other], dimension=axis), np.concatenate([dense, other_dense], axis)
        )
    found = sparse.bcoo_broadcast_in_dim(mat[:, :1], shape=(2, 2, 3, 2, 4), broadcast_dimensions=(1, 2, 4))
    same(found, np.broadcast_to(dense[:, :1, None], (2, 2, 3, 2, 4)))
    same(sparse.bcoo_squeeze(mat[:, 1:2], dimensions=[1]), dense[:, 1])
    same(sparse.bcoo_rev(mat, (0, 2)), dense[::-1, :, ::-1])
    same(sparse.bcoo_dynamic_slice(mat, (5, -2, 1), (1, 2, 2)), dense[1:, 1:, 1:3])
    same(
        sparse.bcoo_slice(mat, start_indices=(0, 1, 0), limit_indices=(1, 3, 4), strides=(1, 1, 2)),
        dense[:1, 1:, ::2],
    )


@pytest.mark.parametrize("layout", [(0, 0), (1, 1), (3, 0)])
def test_indexing_matches_numpy(layout):
    mat, dense = messy((2, 3, 4), *layout, nse=20)
    s = np.s_
    indices = [
        1,
        (1, -1, 2),
        s[:, 1],
        s[..., ::-2],
        s[None, :, 2:0:-1, None],
        s[:, 2:1],
        [1, 1, 0],
        s[:, [[2], [-1]]],
    ]
    indices += [
        s[..., [3, 0]],
        s[[0, 1], :, [3, 3]],
        s[:, [0, 2], [1, 1]],
        s[0, :, [1, 2]],
        s[:, 0, [1, 2]],
        s[:, []],
    ]
    for index in [*indices, dense[..., 0] > 0]:
        same(mat[index], dense[index])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_match_einsum(layout):
    a, a_dense = messy((2, 3, 4), *layout)
    cases = {
        "abc,cd->abd": ((4, 2), (([2], [0]), ([], []))),
        "abc,acd->abd": ((2, 4, 3), (([2], [1]), ([0], [0]))),
        "abc,dca->cbd": ((3, 4, 2), (([0], [2]), ([2], [1]))),
        "abc,cba->": ((4, 3, 2), (([0, 1, 2], [2, 1, 0]), ([], []))),
        "abc,d->abcd": ((2,), (([], []), ([], []))),
    }
    for formula, (shape, axes) in cases.items():
        b, b_dense = messy(shape, min(layout[0], 1))
        for pair in ((a, b), (a, b_dense), (a_dense, b)):
            same(sparse.bcoo_dot_general(*pair, dimension_numbers=axes), np.einsum(formula, a_dense, b_dense))
    x, y = numbers((2, 3, 5)), numbers((2, 5, 4))
    found = sparse.bcoo_dot_general_sampled(x, y, a.indices, dimension_numbers=(([2], [1]), ([0], [0])))
    counts = BCOO((fnp.ones_like(a.data), a.indices), shape=a.shape).todense()
    same(BCOO((found, a.indices), shape=a.shape), (x @ y) * np.asarray(counts))


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((4, 3), (2, 3, 1)), ((2, 1, 4, 3), (2, 3, 2))]
)
def test_matmul_broadcasts(shapes):
    (a, x), (b, y) = messy(shapes[0], nse=15), messy(shapes[1], 1)
    for found in (a @ b, a @ y, x @ b, fnp.asarray(x) @ b):
        same(found, x @ y)


@pytest.mark.parametrize("layout", [(0, 0), (1, 1)])
def test_arithmetic_matches_numpy(layout):
    a, x = messy((2, 1, 4), *layout)
    for shape in [(2, 1, 4), (3, 1), (2, 2, 3, 4)]:
        b, y = messy(shape, 1)
        for found, expected in [
            (a + b, x + y),
            (a - b, x - y),
            (a * b, x * y),
            (y * a, y * x),
            (a / (y + 0.5), x / (y + 0.5)),
        ]:
            same(found, expected)
    for function in (
        lambda m: m**2,
        abs,
        lambda m: -m * 3,
        lambda m: m > 1,
        lambda m: sum([m, m]),
        lambda m: x * 3 - m,
    ):
        same(function(a), function(x))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.complex64, np.float16, bool])
def test_other_dtypes(dtype):
    (a, _), (b, _) = messy((3, 4), dtype=dtype, nse=15), messy((4, 3), dtype=dtype, nse=15)
    x, y = (np.asarray(m.todense()) for m in (a, b))
    for found, expected in [(a @ b, x @ y), (a @ y, x @ y), (a * b.T, x * y.T), (a + b.T, x + y.T)]:
        assert found.dtype == dtype
        same(found, expected)
    same(a.sum(0), x.sum(0))
    same(a[[2, 0]], x[[2, 0]])


def test_booleans_at_one_place_count_once():
    mat = BCOO(([False, True, True], [[1], [1], [1]]), shape=(2,))
    assert mat.sum() == mat @ np.ones(2) == sparse.bcoo_multiply_dense(mat, np.ones(2)).sum() == 1


def test_narrow_floats_are_summed_in_float32():
    mat = BCOO((fnp.ones(512, fnp.bfloat16), np.zeros((512, 2), int)), shape=(1, 1))
    assert mat.todense()[0, 0] == (mat @ fnp.ones(1, fnp.bfloat16))[0] == 512


def test_a_narrow_index_dtype_is_widened_when_it_must_be():
    mat = BCOO(([1.0, 2.0], np.array([[99, 99], [100, 0]], np.int8)), shape=(100, 100))
    assert mat.T.indices.dtype == np.int8
    same(mat.reshape(-1), np.eye(1, 10000, 9999)[0])


@pytest.mark.parametrize(("shape", "nse"), [((3, 4), 0), ((0, 4), 0), ((3, 0), 2)])
@pytest.mark.parametrize("convert", [lambda x: x, BCSR.from_bcoo])
def test_empty_matrices(shape, nse, convert):
    mat, dense = convert(messy(shape, nse=nse)[0]), np.zeros(shape)
    for found in (
        mat,
        mat + mat,
        mat * mat,
        mat * dense,
        mat.sum_duplicates(),
        mat.T.T,
        BCOO.fromdense(dense),
    ):
        same(found, dense)
    same(mat @ np.ones(shape[1]), np.zeros(shape[0]))
    same(mat @ mat.T, dense @ dense.T)
    same(sparse.empty(shape, nse=nse).reshape(-1), dense.ravel())


def test_scipy_matrices_come_across():
    a = scipy.sparse.coo_array(([1.0, 2, 3, 4], ([3, 0, 3, 1], [1, 2, 1, 0])), shape=(5, 3))
    for kind in (BCOO, BCSR):
        mat = kind.from_scipy_sparse(a)
        same(mat, a.toarray())
        same(mat @ mat.T, (a @ a.T).toarray())
    ours, theirs = BCSR.from_bcoo(BCOO.from_scipy_sparse(a)).sum_duplicates(), a.tocsr()
    for field in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))


@pytest.mark.parametrize("layout", [(0, 0), (1, 0), (1, 1)])
def test_compressed_rows(layout):
    coo, dense = messy((2,) * layout[0] + (3, 4) + (2,) * layout[1], *layout)
    mat, axis = BCSR.from_bcoo(coo), layout[0] + 1
    for found in (
        mat,
        mat.to_bcoo(),
        mat.sum_duplicates(),
        BCSR.fromdense(dense, nse=13, n_batch=layout[0], n_dense=layout[1]),
    ):
        same(found, dense)
    assert type(mat * 2) is type(mat + mat) is BCSR
    same(mat * 2 + mat, dense * 3)
    v = numbers(4)
    same(
        sparse.bcsr_dot_general(mat, v, dimension_numbers=(([axis], [0]), ([], []))),
        np.tensordot(dense, v, (axis, 0)),
    )
    same(sparse.bcsr_concatenate([mat, mat], dimension=axis), np.concatenate([dense, dense], axis))
    same(
        BCSR((sparse.bcsr_extract(mat.indices, mat.indptr, dense), mat.indices, mat.indptr), shape=mat.shape),
        dense,
    )


def test_eye():
    for k, (n_batch, n_dense) in itertools.product(
        (-5, -1, 0, 2), [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2)]
    ):
        same(sparse.eye(3, 4, k, n_batch=n_batch, n_dense=n_dense), np.eye(3, 4, k))
    same(sparse.eye(3, sparse_format="bcsr"), np.eye(3))


def test_a_random_matrix_is_that_of_jax():
    jax, theirs = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
    expected = jax.jit(lambda: theirs.random_bcoo(jax.random.key(3), (4, 5), dtype="float32"))()
    found = sparse.random_bcoo(tinyfn.random.key(3), (4, 5))
    assert repr(found) == repr(expected)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.data, expected.data)


def test_each_batch_of_a_random_array_has_its_own_distinct_places():
    mat = sparse.random_bcoo(tinyfn.random.key(0), (2, 4, 5), nse=0.5, n_batch=1, sorted_indices=True)
    is_taken = np.asarray(mat.todense()) != 0
    assert is_taken.sum((1, 2)).tolist() == [10, 10] and (is_taken[0] != is_taken[1]).any()
    same(mat, mat.todense())


@pytest.mark.parametrize("transform", [lambda f: f, tinyfn.jit])
def test_what_is_not_stored_never_meets_nan_or_infinity(transform):
    mat = BCOO(([2.0, np.nan, 3.0, np.inf], [[0, 1], [0, 3], [1, 1], [2, 0]]), shape=(2, 3))
    v = np.array([np.inf, 5.0, np.nan])

    def results(mat, v):
        loss = lambda m, v: (m @ v).sum() + (m * v).sum() + (m / v).sum()
        by_mat, by_v = sparse.grad(loss, (0, 1))(mat, v)
        return mat @ v, by_mat.data, by_v

    for found, expected in zip(transform(results)(mat, v), ([10, 15], [10.2, 0, 10.2, 0], [0, 9.8, 0])):
        same(found, expected)


def test_cost_follows_the_entries():
    """The dense matrix would take 4 TB."""
    n = 10**6
    mat = sparse.random_bcoo(tinyfn.random.key(0), (n, n), nse=20000)
    theirs = scipy.sparse.csr_array((np.asarray(mat.data, float), np.asarray(mat.indices).T), shape=(n, n))
    assert theirs.nnz == 20000
    v = rng.random(n)
    same(mat @ v, theirs @ v)
    square = mat @ mat
    assert square.nse == (theirs @ theirs).nnz
    same(square @ v, theirs @ (theirs @ v))
    same(((mat * v + mat) * mat).sum(), (theirs * v + theirs).multiply(theirs).sum())
    same(mat.reshape(1000, 1000, n).sum((0, 1)), theirs.sum(0))
    same(sparse.sparsify(lambda m: fnp.dot(fnp.tanh(m * v) / 2, v))(mat), (theirs * v).tanh() @ v / 2)


def test_gradients_have_the_indices_of_their_argument():
    (a, x), (b, y), v = messy((3, 4), nse=9), messy((4, 2)), numbers(2)
    value, found = tinyfn.jit(sparse.value_and_grad(lambda p: (((p["a"] @ b) @ p["v"]) ** 2).sum()))(
        {"a": a, "v": v}
    )
    same(value, ((x @ y @ v) ** 2).sum())
    same(found["v"], 2 * (x @ y).T @ (x @ y @ v))
    np.testing.assert_array_equal(found["a"].indices, a.indices)
    by_element = np.pad(2 * np.outer(x @ y @ v, y @ v), (0, 1))
    rows, columns = np.where(a.indices < 0, a.indices + np.array(a.shape), a.indices).T
    same(found["a"].data, by_element[rows, columns])
    plain = tinyfn.grad(lambda data: (((BCOO((data, a.indices), shape=a.shape) @ b) @ v) ** 2).sum())(a.data)
    same(plain, by_element[rows, columns])


@pytest.mark.parametrize("jacobian", [sparse.jacfwd, sparse.jacrev])
@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_jacobians_are_sparse(jacobian, kind):
    x, v = numbers((3, 4)), numbers(4)
    (by_mat, by_v), aux = jacobian(lambda m, v: (m @ v, 7), (0, 1), has_aux=True)(kind.fromdense(x), v)
    assert type(by_mat) is kind and aux == 7
    same(by_mat, np.eye(3)[:, :, None] * v * (x != 0))
    same(by_v, x)


@pytest.mark.parametrize("convert", [lambda x: x, BCSR.from_bcoo])
def test_vmap_and_scan_map_the_batch_axis(convert):
    (a, x), v = messy((2, 3, 4), 1), numbers((2, 4))
    a = convert(a)
    found = tinyfn.jit(tinyfn.vmap(lambda m, v: (m @ v, m @ m.T, m * v)))(a, v)
    for each, expected in zip(found, (np.einsum("bij,bj->bi", x, v), x @ x.mT, x * v[:, None])):
        same(each, expected)
    same(tinyfn.vmap(lambda v: a * v)(v), x * v[:, None, None])
    same(lax.map(lambda m: m @ v[0], a), x @ v[0])
    same(tinyfn.vmap(lambda d: type(a).fromdense(d, nse=8))(x), x)
    same(tinyfn.vmap(lambda i: a[i])(np.array([1, 0])), x[::-1])


def test_compiled_operations_match_numpy():
    (a, x), (b, y), rows = messy((5, 6), nse=20), messy((2, 6, 3), 1), np.array([4, 0, 0])
    found = tinyfn.jit(lambda a, b, rows: (a @ b, a[rows], a.reshape(3, 10).T ** 2))(a, b, rows)
    for each, expected in zip(found, (x @ y, x[rows], x.reshape(3, 10).T ** 2)):
        same(each, expected)


def test_indices_that_a_batch_shares_can_be_mapped():
    mat = BCOO((np.array([[1.0], [2.0]]), [[[1]]]), shape=(2, 3))
    same(tinyfn.vmap(lambda m: m.todense())(mat), [[0, 1, 0], [0, 2, 0]])


SPARSIFIED = [
    lambda xp, m, v: 2 * xp.dot(xp.log1p(xp.abs(m)), v) + 1,
    lambda xp, m, v: xp.einsum("ij,kj->ik", m, m * v),
    lambda xp, m, v: (xp.exp(m) - 1) + m * xp.cos(m) - xp.sign(m),
    lambda xp, m, v: xp.where(m <= 0, 0, m**3),
    lambda xp, m, v: xp.concatenate([m[1:, ::-2].reshape(-1), m.mean(0)]),
    lambda xp, m, v: xp.sqrt(xp.sum(m**2)) + m[1, 2] + (m[0, 0] + 1),
    lambda xp, m, v: m.astype("int32") * 2 + xp.outer(v[:3], v),
]


@pytest.mark.parametrize("function", SPARSIFIED)
@pytest.mark.parametrize("layout", [(0, 0), (1, 0), (0, 1)])
def test_sparsify_matches_the_dense_function(function, layout):
    (mat, dense), v = messy((3, 4), *layout), numbers(4)
    same(sparse.sparsify(lambda m, v: function(fnp, m, v))(mat, v=v), function(np, dense, v))


def test_sparsify_composes_with_other_transforms():
    (mat, dense), v, seen = messy((3, 4)), numbers(4), []

    @sparse.sparsify
    def loss(v, m):
        tinyfn.debug.callback(seen.append, v.sum())
        return tinyfn.jit(fnp.dot)(tinyfn.nn.relu(m), v).sum() + (sparse.todense(m) + 1).sum() * v[0]

    same(
        tinyfn.jit(tinyfn.grad(loss))(v, mat), np.maximum(dense, 0).sum(0) + (dense + 1).sum() * np.eye(4)[0]
    )
    tinyfn.effects_barrier()
    assert seen == [v.sum()]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda m: m + 1, NotImplementedError, "todense"),
        (lambda m: m + np.ones(4), NotImplementedError, "todense"),
        (lambda m: 1 / m, NotImplementedError, "todense"),
        (lambda m: m == 0, NotImplementedError, "todense"),
        (lambda m: m**0, NotImplementedError, "todense"),
        (np.asarray, TypeError, "todense"),
        (sparse.sparsify(fnp.cos), NotImplementedError, "cos would fill"),
        (sparse.sparsify(fnp.cumsum), NotImplementedError, "sparse.todense"),
        (
            lambda m: tinyfn.grad(sparse.sparsify(lambda t, m: fnp.where(m > 0, m, t).sum()))(0.0, m),
            NotImplementedError,
            "fill",
        ),
        (lambda m: m @ np.ones(3), TypeError, r"\(3, 4\) and \(3,\)"),
        (lambda m: m[3], IndexError, "out of range"),
        (lambda m: m.reshape(5, -1), TypeError, "cannot take the shape"),
        (lambda m: m.update_layout(n_batch=1), sparse.SparseEfficiencyError, "on_inefficient"),
        (lambda m: BCOO((m.data[1:], m.indices), shape=m.shape), ValueError, "data needs"),
        (lambda m: BCOO((m.data, m.indices * 1.0), shape=m.shape), TypeError, "integers"),
        (lambda m: tinyfn.jit(BCOO.fromdense)(np.eye(2)), tinyfn.errors.ConcretizationTypeError, "nse"),
        (tinyfn.vmap(lambda m: m.todense()), ValueError, "only along a batch axis"),
        (lambda m: tinyfn.vmap(lambda m: m.todense(), 1)(m[None]), ValueError, "only along a batch axis"),
        (lambda m: sparse.linalg.spsolve(m.data, m.indices, None, None), NotImplementedError, "gmres"),
    ],
)
def test_errors_name_the_way_out(call, error, text):
    with pytest.raises(error, match=text):
        call(messy((3, 4))[0])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.int8])
def test_duplicates_that_wrap_around_are_summed_before_they_widen(dtype):
    x, y = np.array([[5, 0], [100, 7]], dtype), np.array([[3, 0], [-100, 0]]).astype(dtype)
    a, dense = BCOO.fromdense(x) - BCOO.fromdense(y), (x - y).astype(np.float64)
    halves = BCOO((sparse.bcoo_multiply_dense(a, 0.5), a.indices), shape=a.shape)
    for found in (a.astype(np.float32) / 2, a / 2, a * 0.5, halves):
        np.testing.assert_allclose(found.todense(), dense / 2)
    np.testing.assert_allclose(a @ np.ones(2, np.float32), dense.sum(1))
