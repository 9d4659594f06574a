"""Attention and its relatives on a GPU, against float64 NumPy. With a target of one core, small arrays are streamed."""

import dataclasses

import numpy as np
import pytest
from lowered import Lowered
from native import ON_GPU, PROCESSOR

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.core.compile import executable
from tinyfn.lower.analysis import launches
from tinyfn.lower.graph.simt.streaming import StreamedSum

pytestmark = pytest.mark.skipif(not ON_GPU, reason="the default device is not a GPU: see tests/emulator/run")


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    target = PROCESSOR.backend.target
    few = dataclasses.replace(target, threads=1024, simt=target.simt._replace(cores=1))
    monkeypatch.setattr(PROCESSOR.backend, "target", few)
    executable.clear_cache()


def normal(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(fnp.dtype(dtype))


def streamed_sums(function, *args):
    kernels = [step.kernel for step in launches(Lowered(function, *args).program.steps)]
    return sum(isinstance(x.arg, StreamedSum) for kernel in kernels for x in kernel.body.nodes)


def attention_by_hand(q, k, v, cotangent, mask):
    q, k, v, cotangent = (np.float64(x) for x in (q, k, v, cotangent))
    shared, scale = q.shape[2] // k.shape[2], q.shape[-1] ** -0.5
    keys, values = k.repeat(shared, 2), v.repeat(shared, 2)
    scores = np.where(mask, np.einsum("bthd,bshd->bhts", q, keys) * scale, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    pulled = np.einsum("bthd,bshd->bhts", cotangent, values)
    pulled = weights * (pulled - (weights * pulled).sum(-1, keepdims=True)) * scale
    of_keys, of_values = (
        np.einsum("bhts,bthd->bshd", *pair).reshape(*k.shape[:3], shared, -1).sum(3)
        for pair in ((pulled, q), (weights, cotangent))
    )
    result, of_queries = (np.einsum("bhts,bshd->bthd", *pair) for pair in ((weights, values), (pulled, keys)))
    return result, of_queries, of_keys, of_values


@pytest.mark.parametrize(
    ("dtype", "batch", "queries", "keys", "heads", "key_heads", "depth", "causal"),
    [
        ("bfloat16", 1, 192, 192, 2, 2, 64, True),
        ("bfloat16", 2, 131, 150, 2, 1, 24, False),
        ("float16", 1, 140, 260, 2, 2, 20, False),
        ("float32", 1, 133, 133, 4, 2, 9, True),
        ("float32", 1, 260, 256, 1, 1, 72, False),
    ],
)
def test_attention_and_its_gradient(dtype, batch, queries, keys, heads, key_heads, depth, causal):
    q, cotangent = (normal(seed, batch, queries, heads, depth, dtype=dtype) for seed in (0, 1))
    k, v = (normal(seed, batch, keys, key_heads, depth, dtype=dtype) for seed in (2, 3))
    mask = np.tri(queries, keys, dtype=bool) if causal else normal(4, batch, 1, queries, keys) < 0.5

    def f(q, k, v, cotangent, mask):
        options = {"is_causal": True} if causal else {"mask": mask}
        result, pullback = fn.vjp(lambda *xs: fn.nn.dot_product_attention(*xs, **options), q, k, v)
        return result, *pullback(cotangent)

    assert streamed_sums(f, q, k, v, cotangent, mask) == 7
    tolerance = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 5e-6}[dtype]
    for found, expected in zip(
        fn.jit(f)(q, k, v, cotangent, mask), attention_by_hand(q, k, v, cotangent, mask)
    ):
        np.testing.assert_allclose(np.float64(found), expected, atol=tolerance * abs(expected).max())


def test_float32_terms_stay_float32_beside_a_bfloat16_factor():
    x, y, v = normal(0, 300, 16) / 4, normal(1, 270, 16), normal(2, 270, 40, dtype="bfloat16")
    f = lambda x, y, v: fnp.exp(x @ y.T) @ v.astype("float32")
    assert streamed_sums(f, x, y, v) == 1
    expected = np.exp(np.float64(x) @ y.T) @ np.float64(v)
    np.testing.assert_allclose(fn.jit(f)(x, y, v), expected, atol=2e-6 * abs(expected).max())


def test_an_infinite_term_or_factor_gives_infinity():
    x, y, v = np.round(normal(0, 300, 16)), np.round(normal(1, 270, 16)), normal(2, 270, 16, dtype="bfloat16")
    v[3, 2] = np.inf
    f = lambda x, y, v: (1 / abs(x @ y.T + 7)) @ abs(v).astype("float32")
    assert streamed_sums(f, x, y, v) == 1
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(fn.jit(f)(x, y, v), f(np.float64(x), y, v), rtol=1e-5)


def test_distances_are_reduced_along_both_sides():
    x, y = np.round(normal(0, 300, 10) * 3), np.round(normal(1, 257, 10) * 3)
    x[7, 3] = np.nan

    def f(x, y):
        distances = (x * x).sum(1)[:, None] - 2 * (x @ y.T) + (y * y).sum(1)
        return distances.min(1), (distances.T < 60).sum(1), (distances < 20).any(0)

    assert streamed_sums(f, x, y) == 3
    for found, expected in zip(fn.jit(f)(x, y), f(x, y)):
        np.testing.assert_array_equal(found, expected)


def test_a_product_that_is_needed_in_memory_is_not_computed_again():
    x = normal(0, 300, 16)
    assert streamed_sums(lambda x: fn.nn.softmax(x @ x.T), x) == 0
