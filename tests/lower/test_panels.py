"""Products that pack their own operand, that join short rows, or whose tiles are unrolled, against NumPy."""

import random

import numpy as np
import pytest
from native import EVERYTHING, MACHINES, ON_GPU, run_native

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.ir.args import Product
from tinyfn.lower import pipeline
from tinyfn.lower.kernel.simd import tiles
from tinyfn.transforms.jit.lowered import trace_completely

pytestmark = pytest.mark.skipif(ON_GPU, reason="these are the CPU's kernels")


def layer(rng, numbers):
    """A product with a wide matrix in either layout, perhaps a slice of one, and perhaps a stack."""
    rows, depth = rng.choice([17, 49, 50, 64, 128, 256]), rng.choice([5, 8, 36, 67, 132, 523])
    columns = rng.choice([256, 259, 272, 530, 1024])
    stack, is_transposed, skip = rng.choice([(), (), (3,)]), rng.random() < 0.5, rng.choice([0, 0, 3])

    def f(x, w, b):
        w = w.swapaxes(-1, -2) if is_transposed else w
        y = x @ w[..., skip:, skip:]
        return (y, abs(y + b)) if skip else (y,)

    sides = (depth + skip, columns + skip)[:: -1 if is_transposed else 1]
    return f, f, [numbers(*stack, rows, depth), numbers(*stack, *sides), numbers(columns)]


def convolution(rng, numbers):
    """On a small image, with many filters, in either usual layout."""
    batch, channels, filters = rng.choice([1, 1, 2]), rng.choice([3, 16, 37]), rng.choice([64, 256, 275])
    height, width, side = rng.randint(5, 14), rng.randint(5, 14), rng.choice([1, 2, 3, 3, 5])
    stride, border = rng.choice([1, 1, 2]), side // 2
    layouts = rng.choice([("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")])
    sizes = dict(N=batch, C=channels, I=channels, O=filters)

    def f(x, w):
        return (
            lax.conv_general_dilated(x, w, [stride] * 2, [(border, border)] * 2, dimension_numbers=layouts),
        )

    def plain(x, w):
        x = np.pad(np.einsum(f"{layouts[0]}->NCHW", x), [(0, 0)] * 2 + [(border, border)] * 2)
        windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (2, 3))[:, :, ::stride, ::stride]
        result = "NOyx" if layouts[0] == "NCHW" else "NyxO"
        return (np.einsum(f"NIyxHW,{layouts[1]}->{result}", windows, w, optimize=True),)

    x = numbers(*((sizes | dict(H=height, W=width))[letter] for letter in layouts[0]))
    return f, plain, [x, numbers(*(sizes.get(letter, side) for letter in layouts[1]))]


@pytest.mark.parametrize("kind", [layer, convolution])
def test_small_whole_numbers_give_exact_products(kind, monkeypatch):
    products = []

    def note(stage, body):
        if stage == "specialise":
            products.extend(x.arg for x in body.nodes if isinstance(x.arg, Product))

    monkeypatch.setattr(pipeline, "observers", [*pipeline.observers, note])
    for seed in range(150 if EVERYTHING else 10):
        rng, draw = random.Random(seed), np.random.default_rng(seed).integers
        dtype = rng.choice([np.float32, np.float32, np.float64])
        monkeypatch.setattr(tiles, "_PRODUCTS_WORTH_UNROLLING", rng.choice([0, 0, 1 << 40]))
        f, plain, arguments = kind(rng, lambda *shape: draw(-3, 4, shape).astype(dtype))
        with fn.enable_x64():
            body = trace_completely(f, list(map(fnp.asarray, arguments)), {}).staged.body
        machine, options = (
            rng.choice(list(MACHINES.values())),
            dict(cache_bytes=rng.choice([None, 1 << 14, 1 << 16])),
        )
        found = run_native(body, arguments, machine, rng.choice([1, 2, 3]), guard_start=seed % 2, **options)
        for x, expected in zip(found, plain(*arguments), strict=True):
            np.testing.assert_array_equal(x, expected, f"seed {seed}")
    assert any(x.column_stride is not None and (kind is layer or x.runs) for x in products)
