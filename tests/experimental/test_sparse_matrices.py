"""The formats COO, CSR and CSC, against SciPy's and dense NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import tinyfn
from tinyfn.experimental import sparse

M = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 4, 0, 0]], np.float32)
each_format = pytest.mark.parametrize("name", ["coo", "csr", "csc"])


@each_format
def test_the_vectors_are_those_of_scipy(name):
    kind, theirs = getattr(sparse, name.upper()), getattr(scipy.sparse, f"{name}_array")(M)
    fields = ("data", "row", "col") if name == "coo" else ("data", "indices", "indptr")
    for field in fields:
        assert_array_equal(getattr(kind.fromdense(M), field), getattr(theirs, field))
    assert_array_equal(kind([getattr(theirs, field) for field in fields], shape=M.shape).todense(), M)


@each_format
def test_operators_work_with_padding_under_jit(name):
    def results(a):
        return a.T, a + 2 * a, a @ a.T, a[1:, ::2], a[2], a.sum(0), abs(-a)

    a = getattr(sparse, name.upper()).fromdense(M, nse=6)
    for found, expected in zip(tinyfn.jit(results)(a), results(M), strict=True):
        assert_array_equal(found.todense(), expected)


@each_format
def test_a_gradient_has_the_same_format_and_places(name):
    a, v = getattr(sparse, name.upper()).fromdense(M), np.arange(4.0)
    gradient = sparse.grad(lambda a: (a @ v).sum())(a)
    assert type(gradient) is type(a)
    assert_array_equal(gradient.todense(), (M != 0) * v)


@each_format
def test_vmap_makes_and_takes_a_stack_of_matrices(name):
    stack = np.stack([M, M[::-1]])
    a = tinyfn.vmap(lambda x: getattr(sparse, name.upper()).fromdense(x, nse=4))(stack)
    assert_array_equal(a.todense(), stack)
    assert_array_equal(tinyfn.vmap(lambda a: a.T @ M)(a), stack.mT @ M)


@pytest.mark.parametrize("name", ["coo", "csr"])
def test_the_functions_multiply_by_a_matrix_or_its_transpose(name):
    fromdense, todense, matvec, matmat = (
        getattr(sparse, f"{name}_{x}") for x in ("fromdense", "todense", "matvec", "matmat")
    )
    a = fromdense(M)
    assert_array_equal(todense(a), M)
    assert_array_equal(matvec(a, M[2]), M @ M[2])
    assert_array_equal(matvec(a, [1, 2, 3], transpose=True), M.T @ [1, 2, 3])
    assert_array_equal(matmat(a, M.T), M @ M.T)
    assert_array_equal(matmat(a, M[:, :2], transpose=True), M.T @ M[:, :2])
    with pytest.raises(TypeError, match="must be a vector"):
        matvec(a, M.T)


@each_format
def test_eye_and_empty_make_each_format(name):
    a = sparse.eye(3, 4, 1, sparse_format=name)
    assert type(a) is getattr(sparse, name.upper())
    assert_array_equal(a.todense(), np.eye(3, 4, 1))
    assert_array_equal(sparse.empty((2, 3), sparse_format=name).todense(), np.zeros((2, 3)))
    with pytest.raises(ValueError, match="for a matrix"):
        sparse.empty((2, 3, 4), sparse_format=name)
    with pytest.raises(ValueError, match="needs a matrix"):
        type(a).fromdense(M[0])
