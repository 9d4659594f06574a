"""lax, nn, random, linear algebra and signals on axes of dynamic size, against the same calls in static shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from poison import poisoned_padding

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import image, lax, nn, random
from tinyfn.scipy import fft, signal, stats

SIZES = (9, 8, 7, 2, 1, 0)


class Case(NamedTuple):
    function: Callable
    shapes: str  # Of each operand, apart by semicolons. The size m is 2 more than n.
    grad: bool = True
    traced_once_from: int = 1  # The sizes from here up share a trace.
    masked: bool = True  # Whether n can be counted at run time too.


def key():
    return random.key(3)


def definite(a):
    return a @ a.mT + 4 * fnp.eye(a.shape[-1])


def recurrence(x):
    return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (fnp.cos(x), x), axis=1)[1]


def thin_product(factors):
    u, s, vh = factors
    return (u * s**2) @ vh


CASES = {
    "slice": Case(lambda x: lax.slice_in_dim(x, 1, x.shape[1] - 1, 2, 1), "2 n", traced_once_from=3),
    "index_in_dim": Case(lambda x: lax.index_in_dim(x, -2, 1), "2 n", traced_once_from=2),
    "dynamic_slice": Case(lambda x, y: lax.dynamic_slice(y, (0, 5), x.shape), "2 n; 3 m", masked=False),
    "update_slice": Case(
        lambda x, y: lax.dynamic_update_slice(x, y, (0, -3)), "2 n; 1 2", traced_once_from=2
    ),
    "pad": Case(lambda x: lax.pad(x, 1.0, [(0, 0, 0), (x.shape[1], -1, 1)]), "2 n"),
    "split": Case(lambda x: lax.split(x, [1, x.shape[1] - 1], 1)[1], "2 n"),
    "top_k": Case(lambda x: lax.top_k(x, x.shape[1] // 2)[0], "2 n"),
    "associative_scan": Case(recurrence, "2 n", grad=False),
    "conv, same": Case(lambda x, w: nn.conv(x, w), "2 n 2; 3 2 3"),
    "conv, same, strided": Case(lambda x, w: nn.conv(x, w, 2), "2 n m 2; 3 2 2 3", masked=False),
    "conv, pointwise, strided": Case(lambda x, w: nn.conv(x, w, 2), "2 n 2; 1 2 3"),
    "conv, valid, dilated": Case(
        lambda x, w: nn.conv(x, w, 2, "VALID", dilation=2), "n 2; 2 2 3", traced_once_from=3
    ),
    "conv, dynamic kernel": Case(lambda w, x: nn.conv(x, w, 1, "VALID"), "n 1 2; 12 1"),
    "conv_transpose": Case(lambda x, w: lax.conv_transpose(x, w, (2,), "SAME"), "1 n 2; 3 2 2"),
    "max_pool": Case(lambda x: nn.max_pool(x, (3,), 2, "SAME"), "2 n 2"),
    "avg_pool": Case(lambda x: nn.avg_pool(x, (2,), padding="SAME", count_include_pad=False), "2 n 2"),
    "attention": Case(lambda q, k: nn.dot_product_attention(q, k, k, is_causal=True), "m n 2 3; m n 1 3"),
    "standardize": Case(lambda x: nn.standardize(x) + nn.log_softmax(x), "2 n"),
    "one_hot": Case(lambda x: nn.one_hot(fnp.arange(3), x.size), "n", grad=False),
    "resize": Case(lambda x: image.resize(x, (2, 2 * x.shape[1]), "linear"), "2 n"),
    "resize, nearest": Case(lambda x: image.resize(x, (2, 5), "nearest"), "2 n"),
    "normal": Case(lambda x: random.normal(key(), x.shape), "m 2 n", grad=False),
    "keys": Case(lambda x: random.key_data(random.split(key(), x.size)), "n", grad=False),
    "gamma": Case(lambda x: random.gamma(key(), 0.5 + x * x), "2 n", grad=False),
    "permutation": Case(lambda x: random.permutation(key(), x, 1), "2 n"),
    "choice": Case(lambda x: random.choice(key(), x.size, (5,), p=x * x), "n", grad=False),
    "choice, distinct": Case(lambda x: random.choice(key(), x, (2,), False), "n", traced_once_from=2),
    "categorical": Case(lambda x: random.categorical(key(), x), "m n", grad=False),
    "bit generator": Case(lambda x: lax.rng_bit_generator(np.ones(4, "u4"), x.shape)[1], "3 n", grad=False),
    "solve": Case(lambda a, b: fnp.linalg.solve(definite(a), b), "2 n n; n m"),
    "cholesky": Case(lambda a: fnp.linalg.cholesky(definite(a)), "n n"),
    "slogdet": Case(lambda a: fnp.linalg.slogdet(a)[1], "n n", grad=False),
    "qr": Case(lambda a: fnp.linalg.qr(a)[0], "n 2", traced_once_from=2),
    "svd": Case(lambda a: thin_product(fnp.linalg.svd(a, False)), "n 2", grad=False, traced_once_from=2),
    "eigvalsh": Case(fnp.linalg.eigvalsh, "2 n n"),
    "lstsq": Case(lambda a, b: fnp.linalg.lstsq(a, b)[0], "n 2; n", grad=False, traced_once_from=2),
    "rfft": Case(lambda x: fnp.fft.irfft(fnp.fft.rfft(x, norm="ortho") ** 2, x.shape[1]), "2 n"),
    "dct": Case(lambda x: fft.dct(x, norm="ortho"), "2 n", grad=False),
    "convolve2d": Case(lambda x, w: signal.convolve2d(x, w, "same"), "3 n; 2 2"),
    "rankdata": Case(lambda x: stats.rankdata(x.round(), axis=1), "2 n", grad=False),
}


def _axes(case):
    return [shape.split() for shape in case.shapes.split(";")]


def _operands(case, n, m):
    """Those of a smaller size are corners of the larger ones."""
    rng, cut = np.random.default_rng(0), {"n": slice(n), "m": slice(m)}
    return [
        rng.standard_normal([int(x) if x.isdigit() else 12 for x in axes], np.float32)[
            tuple(cut.get(x, slice(None)) for x in axes)
        ]
        for axes in _axes(case)
    ]


def _with_gradient(case):
    def both(*xs):
        y, pull_back = tinyfn.vjp(case.function, *xs)
        return y, *pull_back(fnp.cos(y))

    return both if case.grad else lambda *xs: [case.function(*xs)]


def _assert_same(dynamic, static):
    """Both raise, or they return the same."""
    try:
        expected = static()
    except (TypeError, ValueError, IndexError) as error:
        with pytest.raises((type(error), IndexError, ValueError)):
            dynamic()
        return
    for got, want in zip(dynamic(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_named_sizes_give_the_static_result_in_one_trace(name):
    case, traces = CASES[name], []
    function = _with_gradient(case)
    specs = tuple(", ".join("_" if x.isdigit() else x for x in axes) for axes in _axes(case))
    jitted = tinyfn.jit(lambda *xs: traces.append(None) or function(*xs), dynamic_shapes=specs)
    with poisoned_padding():
        for n in SIZES:
            xs = _operands(case, n, n + 2)
            _assert_same(lambda xs=xs: jitted(*xs), lambda xs=xs: function(*map(fnp.asarray, xs)))
            assert n < case.traced_once_from or len(traces) == 1


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.masked])
def test_counted_sizes_give_the_static_result(name):
    case = CASES[name]

    @tinyfn.jit
    def on_selected(mask, *xs):
        xs = list(xs)
        for k, axes in enumerate(_axes(case)):
            for axis in (axis for axis, x in enumerate(axes) if x == "n"):
                xs[k] = xs[k][(slice(None),) * axis + (mask,)]
        return [case.function(*xs)]

    with poisoned_padding():
        for n in SIZES:
            _assert_same(
                lambda n=n: on_selected(np.arange(9) < n, *_operands(case, 9, 3)),
                lambda n=n: [case.function(*map(fnp.asarray, _operands(case, n, 3)))],
            )


def test_a_long_associative_scan_goes_on_after_its_halvings():
    x = np.random.default_rng(0).standard_normal(300, np.float32)
    with poisoned_padding():
        found = tinyfn.jit(lambda x: lax.associative_scan(fnp.add, x), dynamic_shapes=("n",))(x)
    np.testing.assert_allclose(found, np.cumsum(x), atol=1e-4)


@pytest.mark.parametrize("count", [1625, 1626])
def test_a_counted_shuffle_sorts_as_often_as_a_static_one(count):
    shuffled = tinyfn.jit(lambda x: random.permutation(key(), x[x < count]))(fnp.arange(2000))
    np.testing.assert_array_equal(shuffled, random.permutation(key(), count))
