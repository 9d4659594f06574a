"""A sum that a transform introduces is taken in float32, however narrow its terms."""

import numpy as np
import pytest

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

COUNT = 6000


def in_steps(term, w, xs):
    return lax.scan(lambda _, x: (None, term(w, x)), None, xs)[1]


def carried(term, w, xs):
    return lax.scan(lambda w, x: (fn.jit(lambda w: w)(w), term(w, x)), w, xs)[1]


def updated(term, w, xs):
    return lax.scan(lambda w, x: (w + 0 * x, term(w, x)), w, xs)[1]


def in_while(term, w, xs):
    def step(i, total):
        return total + term(w, xs[i]).astype("float32")

    return lax.fori_loop(0, fnp.int32(len(xs)) + (xs[0] < 0), step, 0.0)


def in_branches(term, w, xs):
    return fn.vmap(lambda x: lax.cond(x > 0, lambda: in_steps(term, w, x[None])[0], lambda: x))(xs)


SHARINGS = {
    "scan": in_steps,
    "carry": carried,
    "updated carry": updated,
    "while": in_while,
    "vmap": lambda term, w, xs: fn.vmap(term, (None, 0))(w, xs),
    "blocks": lambda term, w, xs: fn.vmap(term, (None, 0), batch_size=2)(w, xs),
    "branches": in_branches,
    "nested scans": lambda term, w, xs: in_steps(lambda w, row: in_steps(term, w, row), w, xs.reshape(-1, 2)),
    "checkpoint": lambda term, w, xs: in_steps(fn.checkpoint(term), w, xs),
}
TERMS = {
    "product": lambda w, x: (w * x)[0, 0],
    "matrix": lambda w, x: (fnp.full(9, x) @ w)[0],
    "lookup": lambda w, x: w[x.astype(int) - 1, 0],
}


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_gradient_of_a_shared_weight_counts_every_use(sharing, term):
    dtype = "float16" if term == "matrix" else "bfloat16"

    def loss(w):
        return SHARINGS[sharing](TERMS[term], w, fnp.ones(COUNT, dtype)).astype("float32").sum()

    gradient = fn.grad(loss)
    for f in [fn.jit(gradient), gradient][: 1 + (term == "product")]:
        found = f(fnp.ones((9, 9), dtype))
        assert found.dtype == dtype and found[0, 0] == fnp.asarray(COUNT, dtype) and found[0, 1] == 0


@pytest.mark.parametrize("wrap", [lambda f: f, fn.jit])
def test_the_gradient_of_a_weight_in_a_python_loop_counts_every_use(wrap):
    def loss(w):
        return sum((w * x).astype("float32") for x in fnp.ones(600, w.dtype))

    assert wrap(fn.grad(loss))(fnp.bfloat16(1)) == 600


def test_ties_are_counted_past_the_range_of_float16():
    gradient = fn.jit(fn.grad(lambda x: x.max() * 1000))(fnp.ones(100_000, "float16"))
    np.testing.assert_allclose(np.asarray(gradient, float), 0.01, rtol=1e-3)


@pytest.mark.parametrize("shapes", [((), ()), ((4,), (1,)), ((8,), (8,))], ids=str)
@pytest.mark.parametrize("wrap", [lambda f: f, fn.jit])
def test_a_long_product_does_not_drift(wrap, shapes):
    n = 20_000_000 // max(sum(shapes[0]), 1)
    found = wrap(fnp.matmul)(fnp.full((*shapes[0], n), 0.1), fnp.ones((n, *shapes[1])))
    np.testing.assert_allclose(found, n / 10, rtol=1e-5)


@pytest.mark.parametrize("count", [5, 40, 3000])
@pytest.mark.parametrize("how", ["add", "multiply", "max"])
def test_colliding_updates_of_a_large_narrow_array_are_rounded_once(how, count):
    rng = np.random.default_rng(count)
    x, index = fnp.ones((60_000, 2), "bfloat16"), rng.choice([3, 59_999, 70_000, 17], count)
    values = fnp.asarray(1 + rng.integers(0, 2, (count, 2)) / 128, "bfloat16")
    expected, inside = np.ones(x.shape), index < len(x)
    {"add": np.add, "multiply": np.multiply, "max": np.maximum}[how].at(
        expected, index[inside], np.asarray(values, float)[inside]
    )
    found = fn.jit(lambda x: getattr(x.at[index], how)(values))(x)
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=2**-8)


def test_the_gradient_of_a_float32_weight_that_is_used_as_float16_is_not_rounded():
    loss = lambda w: (w.astype("float16") * fnp.ones(100_001, "float16")).astype("float32").sum()
    assert fn.grad(loss)(1.0) == fn.jit(fn.grad(loss))(1.0) == 100_001
