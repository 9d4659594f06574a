"""Products and convolutions on CPUs with various registers and caches. Sums of small integers are exact."""

import itertools
import random

import numpy as np
import pytest
from checks import rand
from lowered import Lowered, traced
from native import EVERYTHING, MACHINES, ON_GPU, run_native

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.cpu.host import HOST
from tinyfn.ir import dtypes
from tinyfn.ir.ops import Op
from tinyfn.lower.analysis import launches

pytestmark = pytest.mark.skipif(ON_GPU, reason="tests/backends/test_tiles.py has a GPU's products")
seeds = pytest.mark.parametrize("seed", range(150 if EVERYTHING else 20))
needs_pairs = pytest.mark.skipif(not HOST.target(1).multiplies_pairs, reason="this CPU has no VDPBF16PS")
LAYOUTS = [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")]


def whole_numbers(rng, shape, dtype):
    return np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, shape).astype(fnp.dtype(dtype))


def on_some_machine(rng, function, *args):
    machine, cache = (
        rng.choice([HOST, *MACHINES.values()]),
        rng.choice([4 << 10, 32 << 10, 256 << 10, 2 << 20]),
    )
    options = {"cache_bytes": cache, "guard_start": rng.random() < 0.5}
    return run_native(traced(function, *args), args, machine, rng.choice([1, 2, 3]), **options)


def in_float32(a, b):
    return fnp.matmul(a, b, preferred_element_type="float32")


@seeds
def test_a_product_with_a_narrow_operand(seed):
    rng = random.Random(seed)
    extents = {"b": rng.choice([1, 1, 3]), "i": rng.choice([1, 3, 8, 14, 17, 70, 128])}
    extents |= {"j": rng.choice([5, 17, 64, 65, 200]), "k": rng.choice([16, 33, 100, 1100])}
    left, right, out = (rng.choice(x.split()) for x in ("bik bki ik", "bkj bjk kbj", "bij bji ibj"))
    spec, dtype = f"{left},{right}->{out}", rng.choice(["bfloat16"] * 3 + ["float16", "int8", "float8_e5m2"])
    a, b = (whole_numbers(rng, [extents[x] for x in each], dtype) for each in (left, right))
    steps = rng.choice([1, 1, 2])

    def f(a, b):
        def step(total, a):
            return total + fnp.einsum(spec, a.astype("float32"), b.astype("float32")), None

        return lax.scan(step, fnp.zeros([extents[x] for x in out]), fnp.stack([a] * steps))[0]

    (found,) = on_some_machine(rng, f, a, b)
    np.testing.assert_array_equal(found, steps * np.einsum(spec, a.astype(float), b.astype(float)))


def convolved_and_gradients(x, w, back, strides, pads, dilation):
    """In NHWC and HWIO, tap by tap. `back` makes the result's cotangent."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)])
    sizes = [(padded.shape[1 + k] - (w.shape[k] - 1) * dilation - 1) // strides[k] + 1 for k in (0, 1)]
    y = np.zeros((len(x), *sizes, w.shape[3]))
    dy, dx, dw = back(y.shape), np.zeros_like(padded), np.zeros_like(w)
    for tap in itertools.product(*map(range, w.shape[:2])):
        rows, columns = (
            slice(at * dilation, at * dilation + (n - 1) * step + 1, step)
            for at, n, step in zip(tap, sizes, strides)
        )
        y += padded[:, rows, columns] @ w[tap]
        dx[:, rows, columns] += dy @ w[tap].T
        dw[tap] = np.tensordot(padded[:, rows, columns], dy, ([0, 1, 2], [0, 1, 2]))
    (top, _), (left, _) = pads
    return dy, [y, dx[:, top : top + x.shape[1], left : left + x.shape[2]], dw]


@seeds
def test_a_convolution_and_its_gradients(seed):
    rng = random.Random(seed)
    channels, features = rng.choice([1, 3, 16, 34]), rng.choice([4, 16, 48])
    x = whole_numbers(
        rng, (rng.choice([1, 1, 4, 6]), rng.choice([14, 32]), rng.choice([9, 32]), channels), float
    )
    w = whole_numbers(rng, (rng.choice([1, 3, 5]), rng.choice([2, 3, 5]), channels, features), float)
    strides, dilation = [rng.choice([1, 1, 1, 2, 3]) for _ in "hw"], rng.choice([1, 1, 1, 2])
    pads = [(size // 2, (size - 1) // 2) for size in w.shape[:2]]
    pads = pads if rng.random() < 0.6 else [(rng.randrange(6), rng.randrange(6)) for _ in "hw"]
    dy, expected = convolved_and_gradients(
        x, w, lambda shape: whole_numbers(rng, shape, float), strides, pads, dilation
    )
    layout, dtype = rng.choice(LAYOUTS), rng.choice(["float32", "bfloat16"])
    image, kernel = ([old.index(letter) for letter in new] for old, new in zip(LAYOUTS[0], layout[:2]))

    def f(x, w, dy):
        def convolve(x, w):
            return lax.conv_general_dilated(x, w, strides, pads, None, (dilation,) * 2, layout)

        y, back = fn.vjp(convolve, x, w)
        return y, *back(dy)

    given = [
        np.ascontiguousarray(a.transpose(order), fnp.dtype(dtype))
        for a, order in zip((x, w, dy), (image, kernel, image))
    ]
    for found, each, order in zip(
        on_some_machine(rng, f, *given), expected, (image, image, kernel), strict=True
    ):
        np.testing.assert_array_equal(found, each.transpose(order).astype(found.dtype))


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_convolution_and_its_gradients_make_no_padded_copy(layout, batch):
    extents = {"N": batch, "C": 16, "H": 16384 // batch, "W": 64}
    x = fn.ShapeDtypeStruct([extents[letter] for letter in layout[0]], "float32")
    w = fn.ShapeDtypeStruct([16 if letter in "IO" else 3 for letter in layout[1]], "float32")

    def f(x, w, dy):
        y, back = fn.vjp(
            lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout), x, w
        )
        return y, *back(dy)

    kernels = [step.kernel.body for step in launches(Lowered(f, x, w, x).program.steps)]
    assert max(node.size for body in kernels for node in body.results) <= x.size


def products_in(function, *args):
    bodies = [step.kernel.body for step in launches(Lowered(function, *args).program.steps)]
    return [node for body in bodies for node in body.nodes if node.op is Op.PRODUCT]


@needs_pairs
def test_a_large_bfloat16_product_takes_pairs():
    a = fn.ShapeDtypeStruct((256, 256), "bfloat16")
    assert "dpbf16ps" in fn.jit(fnp.matmul).lower(a, a).as_text("source")


@pytest.mark.parametrize(("left", "right"), [(1e-39, 1e30), (1e30, 1e-39), (1e-20, 1e-20), (1e-15, 1e-15)])
def test_subnormal_factors_and_sums_count(left, right):
    a, b = (
        (rand(k, 96, 96) * np.float64(scale)).astype(fnp.bfloat16) for k, scale in enumerate((left, right))
    )
    exact = a.astype(float) @ b.astype(float)
    np.testing.assert_allclose(fn.jit(in_float32)(a, b), exact, 0, 1e-4 * abs(exact).max())


def test_an_infinite_factor_reaches_only_its_own_row():
    a, b = np.ones((64, 65), fnp.bfloat16), np.ones((65, 64), fnp.bfloat16)
    a[3, 32] = np.inf  # Its partner in a pair is padding.
    np.testing.assert_array_equal(fn.jit(in_float32)(a, b), a.astype("f4") @ b.astype("f4"))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_decoding_loop_makes_no_wide_copy_of_its_weights(transposed):
    x, w = fn.ShapeDtypeStruct((1, 4096), "bfloat16"), fn.ShapeDtypeStruct((4096, 4096), "bfloat16")

    def f(x, w):
        return lax.fori_loop(0, 5, lambda _, x: fnp.tanh(x @ (w.T if transposed else w)), x)

    assert Lowered(f, x, w).temporary_bytes < w.size // 8


def test_few_rows_widen_the_other_operand_in_registers():
    x, w = fn.ShapeDtypeStruct((8, 512), "bfloat16"), fn.ShapeDtypeStruct((512, 512), "bfloat16")
    assert [node.src[1].dtype for node in products_in(fnp.matmul, x, w)] == [dtypes.bfloat16]
