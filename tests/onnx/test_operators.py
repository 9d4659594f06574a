"""Single operators against ONNX Runtime: at old opsets, and with random attributes that the node tests miss."""

import os

import numpy as np
import pytest

DRAWS = 60 if os.environ.get("TINYFN_TEST_ALL") == "1" else 4
OPSETS = [11, 13, 17]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def some(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draws():
    """For each draw, whether it is compiled too."""
    return [n % 10 == 1 for n in range(DRAWS)]


def padding(rng, sizes):
    if rng.random() < 0.3:
        return {"auto_pad": pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER")}
    return {"pads": [int(rng.integers(n)) for n in sizes * 2]}


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(check_node, rng, op):
    for jit in draws():
        rank, group, inputs, outputs = some(rng, 1, 3, 4)
        sizes = some(rng, 2, 3, rank)
        options = padding(rng, sizes) | {"strides": some(rng, 1, 2, rank), "group": group}
        if "pads" in options:
            options["dilations"] = some(rng, 1, 2, rank)
            if op == "ConvTranspose":
                options["output_padding"] = [int(rng.integers(n)) for n in options["strides"]]
        w = normal(rng, *((group * outputs, inputs) if op == "Conv" else (group * inputs, outputs)), *sizes)
        x = normal(rng, 2, group * inputs, *some(rng, 5, 7, rank))
        check_node(op, pick(rng, *OPSETS), x, w, normal(rng, group * outputs), jit=jit, **options)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(check_node, rng, op):
    for jit in draws():
        rank = pick(rng, 1, 2, 3)
        sizes = some(rng, 2, 3, rank)
        options = padding(rng, sizes) | {"kernel_shape": sizes, "strides": some(rng, 1, 2, rank)}
        options["ceil_mode"] = pick(rng, 0, 1)
        if op == "MaxPool":
            options |= {"outputs": 2, "storage_order": pick(rng, 0, 1)}
        else:
            options |= {"p": pick(rng, 1, 2, 3)} if op == "LpPool" else {"count_include_pad": pick(rng, 0, 1)}
        if "pads" in options and not (options.get("count_include_pad") and options["ceil_mode"]):
            options["dilations"] = some(rng, 1, 2, rank)
        check_node(op, 19, normal(rng, 2, 2, *some(rng, 5, 8, rank)), jit=jit, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(check_node, rng, mode):
    for jit in draws():
        x, options = normal(rng, 1, 2, *some(rng, 4, 9, 2)), {"mode": mode}
        ways = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"
        options["coordinate_transformation_mode"] = pick(rng, *ways)
        if mode == "nearest":
            options["nearest_mode"] = pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        elif mode == "cubic":
            options |= {"exclude_outside": pick(rng, 0, 1), "cubic_coeff_a": pick(rng, -0.5, -0.75)}
        if rng.random() < 0.5:
            scales = np.float32([1, 1, *rng.choice([0.5, 0.75, 1.5, 2, 3], 2)])
            check_node("Resize", 19, x, None, scales, jit=jit, **options)
        else:
            check_node("Resize", 19, x, None, None, [1, 2, *some(rng, 2, 13, 2)], jit=jit, **options)


def test_slice(check_node, rng):
    for jit in draws() * 3:
        starts, ends = (rng.choice([*range(-7, 8), -(2**63), 2**62], 2) for _ in range(2))
        axes, steps = rng.permutation(3)[:2] - pick(rng, 0, 3), rng.choice([-2, -1, 1, 2, 3], 2)
        check_node("Slice", pick(rng, *OPSETS), normal(rng, 4, 5, 6), starts, ends, axes, steps, jit=jit)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(check_node, rng, mode):
    for jit in draws():
        pads = some(rng, 0 if mode == "wrap" else -1, 2, 4)
        check_node("Pad", 19, normal(rng, 5, 2, 6), pads, np.float32(3), [0, -1], mode=mode, jit=jit)


def test_gathers_and_scatters(check_node, rng):
    for jit in draws():
        x, axis, reduction = normal(rng, 4, 4, 4), pick(rng, 0, 1, -1), pick(rng, "add", "mul", "max", "min")
        indices = rng.integers(-4, 4, some(rng, 1, 3, 3))
        check_node("Gather", 11, x, indices[0], axis=axis, jit=jit)
        check_node("GatherElements", 13, x, indices, axis=axis, jit=jit)
        check_node("GatherND", 13, x, indices, jit=jit)
        check_node("GatherND", 13, x, rng.integers(-4, 4, (4, 3, pick(rng, 1, 2))), batch_dims=1)
        updates = normal(rng, *indices.shape)
        check_node("ScatterElements", 18, x, indices, updates, axis=axis, reduction=reduction, jit=jit)
        updates = normal(rng, *indices.shape[:-1], *x.shape[indices.shape[-1] :])
        check_node("ScatterND", 18, x, indices, updates, reduction=reduction)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(check_node, rng, op, gates):
    for _ in range(DRAWS // 4):
        direction = pick(rng, "forward", "reverse", "bidirectional")
        n, options = 1 + (direction == "bidirectional"), {"direction": direction, "hidden_size": 3}
        operands = [normal(rng, n, 3 * gates, 2), normal(rng, n, 3 * gates, 3), normal(rng, n, 6 * gates)]
        operands += [np.int32([5, 2]), normal(rng, n, 2, 3)]
        options |= pick(rng, {}, {"clip": 0.8})
        if op == "LSTM":
            operands += [normal(rng, n, 2, 3), normal(rng, n, 9)]
            options["input_forget"] = pick(rng, 0, 1)
        elif op == "GRU":
            options |= {
                "linear_before_reset": pick(rng, 0, 1),
                "activations": ["HardSigmoid", "LeakyRelu"] * n,
            }
            options |= {"activation_alpha": [0.3, 0.1] * n, "activation_beta": [0.4] * n}
        check_node(op, 14, normal(rng, 5, 2, 2), *operands, outputs=2 + (op == "LSTM"), **options)


@pytest.mark.parametrize("opset", OPSETS)
def test_each_opset_has_its_own_meaning(check_node, rng, opset):
    x = normal(rng, 2, 1, 4)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        check_node(op, opset, normal(rng, 2, 3, 4))
        check_node(op, opset, x, axis=0)
    for op, name, value in [
        ("Squeeze", "axes", [1]),
        ("Unsqueeze", "axes", [-1, 0]),
        ("ReduceSum", "axes", [0, -1]),
    ]:
        check_node(op, opset, x, **{name: value}) if opset < 13 else check_node(op, opset, x, value)
    if opset < 13:
        check_node("Split", opset, x, axis=2, split=[1, 3], outputs=2)
        check_node("Resize", opset, x[None], np.float32([]), np.float32([]), [1, 2, 3, 6])
    check_node("Split", opset, x, axis=-1, outputs=2)
    check_node("Dropout", opset, x)
    check_node("Clip", opset, x, None, np.float32(0.1))
    for op in ("Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare"):
        check_node(f"Reduce{op}", opset, x, axes=[-1], keepdims=0)
    check_node("BatchNormalization", opset, x, *abs(normal(rng, 4, 1)))
    check_node("MeanVarianceNormalization", opset, normal(rng, 2, 3, 2, 2))


def test_integers_are_exact(check_node):
    x = np.array([2**62 + 1, -(2**53) - 1, 7, -7])
    for op in ("Div", "Mod", "Add", "Max"):
        check_node(op, 17, x, [3, 2, -2, 2], jit=op == "Div")
    check_node("Pow", 17, np.array([3, -2]), [20, 31])
    check_node("TopK", 17, np.array([3, -(2**63), 3, 1]), [3], largest=0, outputs=2)
    check_node("CumSum", 17, x, 0, exclusive=1, reverse=1)


@pytest.mark.parametrize("largest", [0, 1])
def test_zeros_of_both_signs_tie(check_node, largest):
    check_node("TopK", 17, np.float32([0, -0.0, 1, 0, -0.0, -1]), [4], largest=largest, outputs=2, jit=True)


def test_float16_does_not_overflow_inside_an_operator(check_node):
    x, large = np.full((2, 2), 256, np.float16), np.float16([40000, -40000])
    check_node("Gemm", 17, x, x, alpha=1 / 64, jit=True)
    check_node("Gemm", 17, x, x, -x, beta=512.0)
    check_node("Mean", 17, large, large)
    check_node("Sum", 17, large, large, -large)


def test_hardmax_of_nothing(check_node):
    check_node("Hardmax", 17, np.zeros((0, 3), np.float32), axis=0)


def test_quantised_operators_with_a_scale_for_each_channel(check_node, rng):
    x, w = rng.integers(0, 256, (1, 2, 5, 5), np.uint8), rng.integers(0, 256, (3, 2, 2, 2), np.uint8)
    scales, zeros, one = (
        np.float32([0.011, 0.023, 0.037]),
        np.uint8([120] * 3),
        (np.float32(0.13), np.uint8(128)),
    )
    check_node("QLinearConv", 13, x, *one, w, scales, zeros, *one[::1], np.int32([5, -900, 70]), pads=[1] * 4)
    check_node("MatMulInteger", 13, x, w.reshape(-1, 3)[:5], one[1], np.uint8([1, 2, 3]), jit=True)
    check_node("QuantizeLinear", 13, normal(rng, 3, 4), scales, zeros, axis=0)
