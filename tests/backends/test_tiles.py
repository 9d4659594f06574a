"""Random products, reductions and scatters on a GPU, in sizes and dtypes that the random graphs do not reach.

A target with few cores takes the large tiles for small operands. The data are small whole numbers, so sums are exact.
"""

import dataclasses
import random

import numpy as np
import pytest
from native import EVERYTHING, HAS_FLOAT64, ON_GPU, PROCESSOR

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.core.compile import executable

pytestmark = pytest.mark.skipif(not ON_GPU, reason="the default device is not a GPU: see tests/emulator/run")
seeds = pytest.mark.parametrize("seed", range(150 if EVERYTHING else 12))
WIDE = ["int64", "float64"] if HAS_FLOAT64 else ["int64"]


@pytest.fixture
def rng(seed, monkeypatch):
    rng, target = random.Random(seed), PROCESSOR.backend.target
    cores = rng.choice([1, 1, 4, target.simt.cores])
    few = dataclasses.replace(target, threads=1024 * cores, simt=target.simt._replace(cores=cores))
    monkeypatch.setattr(PROCESSOR.backend, "target", few)
    executable.clear_cache()
    with fn.enable_x64():
        yield rng


def data(rng, shape, dtype):
    return np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, shape).astype(fnp.dtype(dtype))


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected.astype(found.dtype), strict=True)


@seeds
def test_a_product_and_its_epilogue(rng):
    dtype = rng.choice(["bfloat16", "bfloat16", "float16", "float32", "float32", *WIDE[1:]])
    sides = [8, 20, 33, 64, 72, 128, 130, 136]
    extents = {
        "b": rng.choice([1, 1, 2]),
        "i": rng.choice(sides),
        "j": rng.choice(sides),
        "k": rng.choice(sides),
    }
    if rng.random() < 0.15:
        extents |= {"i": 12, "j": 16, "k": 1280}
    elif rng.random() < 0.3:
        extents["b"], extents["j"] = 3, rng.choice([12, 20])
    left = rng.choice(["bik", "bki", "ik", "ki"])
    right, out = rng.choice(["bkj", "bjk", "kbj"]), rng.choice(["bij", "bji", "ibj"])
    a, b, bias = (
        data(rng, [extents[x] for x in each], dtype) for each in (left, right, out[rng.randrange(3) :])
    )
    spec, precision = f"{left},{right}->{out}", rng.choice([None, "high"])

    def f(a, b, bias):
        total = fnp.einsum(
            spec, a, b, precision=precision, preferred_element_type=fnp.promote_types(dtype, "f4")
        )
        return fnp.maximum(total + bias, -5).astype(dtype)

    exact = np.einsum(spec, a.astype(float), b.astype(float)) + bias.astype(float)
    assert_equal(fn.jit(f)(a, b, bias), np.maximum(exact, -5))


@seeds
def test_reductions_running_totals_and_sorts(rng):
    shape = rng.choice([(70_001,), (1 << 16,), (3, 9000), (5000, 7), (2100, 32), (4, 600, 20), (300, 260)])
    dtype, axis = rng.choice(["int8", "int16", "float32", "float32", *WIDE]), rng.randrange(len(shape))
    x = data(rng, shape, dtype)
    x.flat[rng.randrange(x.size)] = 9

    def f(m, x):
        line = x.reshape(-1)[:3000]
        return (
            x.sum(axis),
            x.max(axis),
            x.argmax(axis),
            (x > 8).any(axis),
            m.cumsum(x, axis),
            m.sort(line),
            x.T,
        )

    for found, expected in zip(fn.jit(lambda x: f(fnp, x))(x), f(np, x), strict=True):
        assert_equal(found, expected)


@seeds
def test_scatters_whose_places_collide(rng):
    dtype, row = (
        rng.choice(["int8", "uint16", "bfloat16", "int32", "float32", *WIDE]),
        rng.choice([(), (5,), (64,)]),
    )
    x, updates = data(rng, (40, *row), dtype), data(rng, (300, *row), dtype)
    if fnp.issubdtype(x.dtype, fnp.floating):
        x, updates = x / x.dtype.type(4), updates / x.dtype.type(4)
    places = np.array([rng.randrange(40) for _ in updates])

    def f(x, places, updates):
        return [getattr(x.at[places], name)(updates) for name in ("add", "min", "max", "set")]

    expected = [x.copy() for _ in range(4)]
    for each, combiner in zip(expected, (np.add, np.minimum, np.maximum)):
        combiner.at(each, places, updates)
    expected[-1][places] = updates
    for found, each in zip(fn.jit(f)(x, places, updates), expected, strict=True):
        assert_equal(found, each)


@seeds
def test_reductions_that_feed_their_own_rows(rng):
    shape = rng.choice([(3, 9000), (70, 3072), (300, 10), (5, 7, 33), (9, 20, 4, 5), (40, 1024), (3, 12_001)])
    axes = (-2, -1) if len(shape) == 4 else -1
    dtype = rng.choice(["float32", "float32", "int32", *WIDE])
    x, gain = data(rng, shape, dtype), data(rng, shape[-1:], dtype)

    def f(m, x, gain):
        centred = x * gain - x.max(axes, keepdims=True)
        total = m.where(centred == centred.min(axes, keepdims=True), x, 1).sum(axes, keepdims=True)
        return centred, m.minimum(total, 3) * centred - x, total, (x - total).max(axes), centred.sum(0)

    for found, expected in zip(fn.jit(lambda *xs: f(fnp, *xs))(x, gain), f(np, x, gain), strict=True):
        assert_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int8", "float32", *WIDE[:1]])
@pytest.mark.parametrize(("shape", "axis"), [((20_001,), 0), ((3, 5000), 1), ((300, 7), 0), ((90, 11), 1)])
def test_sorts_in_shared_memory(shape, axis, dtype):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    with fn.enable_x64():
        assert_equal(fn.jit(lambda x: fnp.sort(x, axis))(x), np.sort(x, axis))


@seeds
def test_a_product_of_integers(rng):
    narrow, wide = rng.choice(
        [("int8", "int32")] * 3 + [("int8", "int8"), ("uint8", "int32"), ("int16", "int64")]
    )
    extents = {x: rng.choice([8, 20, 33, 64, 130, 144]) for x in "ijk"}
    left, right = rng.choice(["ik", "ki"]), rng.choice(["kj", "jk"])
    numbers = np.random.default_rng(rng.getrandbits(32))
    a, b = (numbers.integers(-128, 128, [extents[x] for x in each]).astype(narrow) for each in (left, right))
    spec = f"{left},{right}->ij"
    found = fn.jit(lambda a, b: fnp.einsum(spec, a, b, preferred_element_type=wide) + 1)(a, b)
    assert_equal(found, np.einsum(spec, a.astype("int64"), b.astype("int64")) + 1)
