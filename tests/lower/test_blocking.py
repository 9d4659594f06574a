"""Chains on large arrays run block by block, give the same answers, and store less."""

import numpy as np
import pytest
from checks import rand

import tinyfn as fn
import tinyfn.numpy as fnp


def attention(x):
    q = x.reshape(4, -1, 64)[:, :512]
    return fn.nn.softmax(fnp.where(fnp.tri(512, dtype=bool), q @ q.mT / 8, -fnp.inf)) @ q


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


CHAINS = {
    "softmax": fn.nn.softmax,
    "softmax of columns": lambda x: fn.nn.softmax(x, 0),
    "attention": attention,
    "attention's gradient": fn.grad(lambda x: fnp.sin(attention(x)).sum()),
    "a norm's gradient": lambda x: fn.grad(lambda gain, x: fnp.sin(normalised(x) * gain).sum(), (0, 1))(
        x[0], x
    ),
    "rows and then columns": lambda x: normalised(normalised(x).T),
    "a last reshape to rows that blocks do not divide": lambda x: fn.nn.softmax(x).reshape(3, -1),
    "a convolution": lambda x: fn.nn.conv(
        fnp.tanh(x.reshape(-1, 16, 16, 16)), x[:9, :256].reshape(3, 3, 16, 16)
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_compiled_code_agrees_with_numpy(name):
    x = rand(0, 1536, 512)
    for found, expected in zip(*map(fn.tree.leaves, (fn.jit(CHAINS[name])(x), CHAINS[name](x))), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4 * float(abs(expected).max()))


def test_written_out_attention_does_not_store_its_scores():
    with fn.default_device("cpu"):
        memory = (
            fn.jit(lambda q: fn.nn.softmax(q @ q.mT) @ q)
            .lower(fnp.zeros((4, 2048, 32)))
            .compile()
            .memory_analysis()
        )
    threads = fn.core.devices.process.threads
    assert memory.temp_size_in_bytes < threads * 2048 * 2048 * 4 / 4


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 700, 1000), (3, 301, 4200), (4, 1030, 300)])
def test_a_few_rows_times_a_large_matrix(rows, depth, columns):
    a, b = (np.round(rand(0, *shape)) for shape in [(rows, depth), (depth, columns)])
    np.testing.assert_array_equal(fn.jit(fnp.matmul)(a, b), a @ b)
    np.testing.assert_array_equal(fn.jit(lambda a, b: a @ b + 1)(a, b), a @ b + 1)


@pytest.mark.parametrize("shape", [(40, 300), (1024, 2048), (6, 50, 1000)])
def test_reductions_down_long_rows(shape):
    x = np.round(3 * rand(0, *shape))
    found = fn.jit(lambda x: (x.sum(-2) + 1, (x * x).max(-2), (x > 9).any(-2), x * x))(x)
    for a, b in zip(found, (x.sum(-2) + 1, (x * x).max(-2), (x > 9).any(-2), x * x)):
        np.testing.assert_array_equal(a, b)


def test_per_example_gradients_are_clipped_without_being_stored():
    def clipped_sum(w, xs):
        grads = fn.vmap(fn.grad(lambda w, x: fnp.tanh(x @ w).sum()), (None, 0))(w, xs)
        return (grads / fnp.sqrt((grads**2).sum((1, 2), keepdims=True))).sum(0)

    w, xs = rand(0, 200, 120) / 20, rand(1, 192, 200)
    with fn.default_device("cpu"):
        compiled = fn.jit(clipped_sum).lower(w, xs).compile()
        np.testing.assert_allclose(compiled(w, xs), clipped_sum(w, xs), 1e-3, 1e-5)
    assert compiled.memory_analysis().temp_size_in_bytes < 192 * w.nbytes / 4


@pytest.mark.parametrize(("shape", "axis"), [((301, 1000), 1), ((1000, 301), 0), ((7, 500, 40), 1)])
def test_rows_that_are_sorted_block_by_block(shape, axis):
    x = np.round(30 * rand(0, *shape))
    values, order = fn.jit(lambda x: (fnp.sort(x, axis), fnp.argsort(x, axis)))(x)
    np.testing.assert_array_equal(values, np.sort(x, axis))
    np.testing.assert_array_equal(order, np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "order"), [((37, 50), (1, 0)), ((20, 33, 2), (1, 2, 0)), ((3, 9, 70), (0, 2, 1))]
)
def test_transposes_in_squares(shape, order, dtype):
    x = rand(0, *shape).astype(dtype)
    with fn.enable_x64():
        np.testing.assert_array_equal(fn.jit(lambda x: x.transpose(order))(x), x.transpose(order))


@pytest.mark.parametrize("length", [1, 5, 16, 37])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_interleaved_results(count, length):
    x = rand(0, length)
    found = fn.jit(lambda x: fnp.stack([x + k for k in range(count - 1)] + [fnp.ones_like(x)], -1))(x)
    np.testing.assert_array_equal(found, np.stack([x + k for k in range(count - 1)] + [np.ones_like(x)], -1))
