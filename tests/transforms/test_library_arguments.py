"""Arguments and names that JAX's libraries use, and few programs do."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def test_each_branch_of_cond_may_have_its_own_operand():
    def f(pred, x):
        return lax.cond(pred, (x, 3.0), lambda pair: pair[0] * pair[1], {"y": x}, lambda d: d["y"] ** 2)

    values, slopes = fn.vmap(fn.value_and_grad(f, 1), (0, None))(fnp.array([True, False]), 5.0)
    assert (values.tolist(), slopes.tolist()) == ([15, 25], [3, 10])


def test_splitting_the_transpose_of_a_scan_keeps_its_gradient():
    def product(xs):
        return lax.scan(lambda carry, x: (carry * x, None), 1.0, xs, _split_transpose=True)[0]

    assert_array_equal(fn.grad(product)(fnp.array([2.0, 3.0, 4.0])), [12, 8, 6])


def test_the_scalar_type_of_a_key_is_an_extended_one():
    kind = fn.random.key(0).dtype.type
    assert issubclass(kind, fn.dtypes.prng_key) and fnp.issubdtype(kind, fn.dtypes.extended)


@pytest.mark.parametrize(
    ("name", "category"),
    [("float8_e4m3fnuz", np.floating), ("int4", np.signedinteger), ("uint2", np.unsignedinteger)],
)
def test_a_type_that_no_array_holds_can_still_be_asked_about(name, category):
    kind = getattr(fnp, name)
    assert kind == getattr(ml_dtypes, name) and fnp.issubdtype(kind, category)
    for make in (lambda: kind(1), lambda: fnp.zeros(2, kind), lambda: fnp.ones(2).astype(kind)):
        with pytest.raises(TypeError, match=f"{name} (is|are) not supported"):
            make()
