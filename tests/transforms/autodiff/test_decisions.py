"""A value has one result, and a derivative follows the decisions that the forward pass took."""

import numpy as np
import pytest

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

ROWS = np.random.default_rng(0).random((64, 50), np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_arithmetic_under_jit_has_the_bits_of_eager_arithmetic(dtype):
    def f(x, y):
        return x * y + 0.3, 0.7 - x * y, x * x - y * y, fnp.sqrt(x * 1.1 + y) / (y * y + 1)

    x, y = fnp.asarray(ROWS, dtype), fnp.asarray(ROWS[::-1], dtype)
    for found, expected in zip(fn.jit(f)(x, y), f(x, y)):
        np.testing.assert_array_equal(found, expected)
    assert not fn.jit(f)(x, x)[2].any()


AROUND = {
    "scan": lambda term: lambda x: lax.scan(lambda total, row: (total + term(row), None), 0.0, x)[0],
    "cond": lambda term: lambda x: lax.cond(x[0, 0] >= 0, lambda: fn.vmap(term)(x).sum(), lambda: 0.0),
    "while": lambda term: (
        lambda x: lax.while_loop(
            lambda c: c[0] < len(x), lambda c: (c[0] + 1, c[1] + term(x[c[0]])), (0, 0.0)
        )[1]
    ),
    "checkpoint": lambda term: lambda x: lax.map(fn.checkpoint(term), x).sum(),
    "blocks": lambda term: lambda x: fn.vmap(term, batch_size=5)(x).sum(),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("around", AROUND)
def test_the_gradient_of_max_reaches_the_largest_element(around, compiled):
    def term(row):
        scaled = row * 1.1
        return (scaled + 0.3).max() + scaled.sum()

    both = fn.value_and_grad(AROUND[around](term))
    expected = np.full(ROWS.shape, 1.1)
    expected[np.arange(64), ROWS.argmax(1)] += 1.1
    np.testing.assert_allclose(
        (fn.jit(both) if compiled else both)(fnp.asarray(ROWS))[1], expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    "invariant", [fnp.exp, lambda w: fnp.tanh(w) * w.sum(), lambda w: abs(w * (1 + 2j) * w)]
)
def test_what_a_loop_computes_from_its_weights_alone_has_one_value_in_both_passes(invariant):
    """Eagerly, NumPy computes what is outside the loop, and its functions round otherwise than compiled ones."""
    w = fnp.asarray(ROWS[0])
    gradient = fn.grad(AROUND["scan"](lambda row: (row * invariant(w)).max()))(ROWS)
    scales = np.asarray(invariant(w))
    winners = (ROWS * scales).argmax(1)
    np.testing.assert_allclose(gradient, np.eye(50)[winners] * scales, rtol=1e-5)


def settle(r):
    """Iterates until a sum stops changing. The slope of `counted` is the number of steps."""

    def step(state):
        x, _, counted, count = state
        return r - x * x, x.sum(), counted + r[0], count + 1

    start = r * 0.25, -1.0, 0.0, 0
    _, _, counted, count = lax.while_loop(lambda s: (s[0].sum() != s[1]) & (s[3] < 500), step, start)
    return counted, count


@pytest.mark.parametrize("size", [1, 7, 100, 3000])
@pytest.mark.parametrize("wrap", [lambda f: f, fn.checkpoint, fn.jit], ids=["plain", "checkpoint", "jit"])
def test_the_derivative_of_a_while_loop_takes_the_steps_that_the_loop_took(wrap, size):
    rs = 0.3 + 0.2 * np.random.default_rng(size).random((6, size), np.float32)
    gradient = fn.jit(fn.grad(wrap(settle), has_aux=True))
    for slopes, count in [*map(gradient, rs), *zip(*fn.vmap(gradient)(rs))]:
        assert slopes[0] == count
    _, push, count = fn.linearize(wrap(settle), rs[0], has_aux=True)
    assert push(fnp.ones(size)) == count


def test_the_gradient_of_a_fixed_point_iteration_ends():
    def f(r):
        def step(state):
            x, _, energy = state
            square = x * x
            return r - square, x, energy + square

        x, _, energy = lax.while_loop(lambda s: s[0] != s[1], step, (0.1, 0.0, 0.0))
        return x, energy

    assert fn.jit(fn.grad(f, has_aux=True))(0.4)[0] == pytest.approx(1 / np.sqrt(2.6), rel=1e-3)


def by_cond(flag, y):
    return lax.cond(flag, lambda: y * y, lambda: 3 * y)


CHOICES = {
    "where": lambda test, y, x: fnp.where(test(x), y * y, 3 * y),
    "cond": lambda test, y, x: by_cond(test(x), y),
    "jit": lambda test, y, x: fn.jit(lambda y, x: by_cond(test(x), y))(y, x),
    "vmap": lambda test, y, x: fn.vmap(lambda x: by_cond(test(x), y))(fnp.stack([x, x])).mean(),
    "branch": lambda test, y, x: lax.cond(y > 0, lambda: by_cond(test(x), y), lambda: by_cond(y < -1, y)),
    "scan": lambda test, y, x: lax.map(lambda x: by_cond(test(x), y), fnp.stack([x, x])).mean(),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_a_checkpoint_takes_the_branch_that_the_forward_pass_took(choice):
    """The sum has other company in the forward pass, so its terms are added in another order there."""

    @fn.checkpoint
    def f(y, x, threshold):
        company = CHOICES[choice](lambda x: fnp.sin(x * x).sum(-1)[0] > 0, lax.stop_gradient(y), x)
        return CHOICES[choice](lambda x: (x * x).sum(-1)[0] >= threshold, y, x) + 0 * company

    both, second = fn.jit(fn.value_and_grad(f)), fn.jit(fn.grad(fn.grad(f)))
    for x in np.random.default_rng(0).random((12, 3, 5000), np.float32):
        exact = np.float32((x[0].astype(float) ** 2).sum())
        for threshold in exact + np.spacing(exact) * np.arange(-2, 3, dtype=np.float32):
            assert tuple(map(float, both(1.0, x, threshold))) in ((1, 2), (3, 3))
    assert second(1.0, x, exact / 2) == 2 and second(1.0, x, exact * 2) == 0


SUMS = {
    "sum": lambda x: x.sum(-1),
    "squares": lambda x: (x * x).sum(-1),
    "columns": lambda x: (x * 1.1).sum(0),
    "all": lambda x: (x * x).sum()[None],
    "softmax": lambda x: fn.nn.softmax(x)[:, 0],
    "product": lambda x: x @ x[0],
}


@pytest.mark.parametrize("shape", [(16, 100), (64, 1024), (3, 1000), (3, 5000)], ids=str)
@pytest.mark.parametrize("name", SUMS)
def test_a_sum_has_the_same_bits_when_a_derivative_computes_it_again(name, shape):
    """The slope in `y` is the sum as the backward pass has it. The forward pass takes it beside other sums."""

    def f(y, x):
        total = SUMS[name](x)
        return (total * y).sum() + fnp.sin(x * x).sum(-1).sum() + fnp.exp(x).sum(0).sum(), (total, x * x)

    def looped(y, x):
        start = 0.0, fn.tree.map(fnp.zeros_like, f(y, x))
        return lax.while_loop(lambda c: c[0] < x[0, 0], lambda c: (c[0] + 1, f(y, x + c[0])), start)[1]

    x = np.random.default_rng(0).random(shape, np.float32)
    for around in (fn.checkpoint(f), looped):
        (_, (total, _)), slope = fn.jit(fn.value_and_grad(around, has_aux=True))(
            fnp.ones_like(SUMS[name](x)), x
        )
        np.testing.assert_array_equal(slope, total)
