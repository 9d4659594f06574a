"""`einsum` with a product of the user's in place of `lax.dot_general`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

CASES = [
    ("ij,jk->ik", [(2, 3), (3, 4)]),
    ("ij,jk->ki", [(2, 3), (3, 4)]),
    ("...qhd,...khd->...hqk", [(2, 3, 4, 5), (2, 6, 4, 5)]),
    ("iij,jkl->ik", [(2, 2, 3), (3, 4, 5)]),
    ("bij,bjk->bik", [(1, 2, 3), (5, 3, 4)]),
    ("i,j->", [(2,), (3,)]),
    ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
]


def operands_of(shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


@pytest.mark.parametrize(("subscripts", "shapes"), CASES)
def test_every_product_goes_through_the_given_function(subscripts, shapes):
    operands = operands_of(shapes)
    doubled = fnp.einsum(subscripts, *operands, _dot_general=lambda *a, **k: 2 * lax.dot_general(*a, **k))
    assert_allclose(doubled, 2 ** (len(shapes) - 1) * np.einsum(subscripts, *operands), atol=1e-4)


@pytest.mark.parametrize(("subscripts", "shapes"), CASES[:5])
def test_the_function_gets_its_operands_in_the_order_that_jax_gives(subscripts, shapes):
    jax = pytest.importorskip("jax")

    def result(library):
        def rounding_the_left(lhs, rhs, *args, **kwargs):
            return library.lax.dot_general(lhs.round(), rhs, *args, **kwargs)

        return library.numpy.einsum(subscripts, *operands_of(shapes), _dot_general=rounding_the_left)

    assert_allclose(result(fn), result(jax), atol=1e-4)


def test_the_function_is_differentiated_and_compiled():
    a, b = operands_of([(2, 3), (3, 4)])

    def total(a):
        return fnp.einsum(
            "ij,jk", a, b, _dot_general=lambda x, *r, **k: lax.dot_general(x * x, *r, **k)
        ).sum()

    assert_allclose(fn.jit(fn.grad(total))(a), 2 * a * b.sum(1), atol=1e-5)
