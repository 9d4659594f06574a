"""Every elementwise operation on every pair of awkward values: compiled code beside the NumPy evaluator."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from native import EVERYTHING, MACHINES, PROCESSOR, run_native

from tinyfn.core.devices import current_device
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.ops import COMPARISONS, TRANSCENDENTAL, Op

REAL = [
    x
    for x in dtypes.NUMERIC
    if not x.is_complex and (PROCESSOR.backend.target.has_float64 or x is not dtypes.float64)
]
ANY = [Op.ADD, Op.MUL, Op.MAX, Op.MIN, *sorted(COMPARISONS)]
BITS = [Op.NOT, Op.AND, Op.OR, Op.XOR]
NUMBERS = [Op.NEG, Op.ABS, Op.SUB, Op.DIV, Op.REM]
FLOATS = [Op.FLOOR, Op.CEIL, Op.ROUND, Op.SQRT, Op.RSQRT, *sorted(TRANSCENDENTAL)]
# Below this, zero will do.
FLUSHED = float(np.finfo(np.float32).tiny) if current_device().backend == "metal" else 0
on_machines = pytest.mark.parametrize("machine", MACHINES if EVERYTHING else ["host"])


def edge_values(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        low, high = dtype.lowest, dtype.highest
        values = [0, 1, 2, 3, 7, 100, -1, -2, -7, dtype.bits - 1, dtype.bits, low, low + 1, high - 1, high]
        return np.array([dtype.round(value) for value in values], dtype.storage)
    info = ml_dtypes.finfo(dtype.storage)
    values = [0, 1e-9, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, np.pi, 20, 80, 128, 256, 700, 2**31, 2**32, 2**63, 1e12]
    values += [float(info.tiny) * 4, float(info.max), np.inf]
    with np.errstate(all="ignore"):
        return np.array([*values, *(-float(value) for value in values), np.nan]).astype(dtype.storage)


def operations(dtype):
    if dtype.is_float:
        return ANY + NUMBERS + FLOATS
    return ANY + BITS + (NUMBERS + [Op.SHL, Op.SHR, Op.POPCOUNT, Op.CLZ]) * dtype.is_integer


def compare(body, arguments, machine):
    for node, found, expected in zip(
        body.results, run_native(body, arguments, MACHINES[machine]), evaluate(body, arguments)
    ):
        if not node.dtype.is_float:
            np.testing.assert_array_equal(found, expected, err_msg=str(node))
            continue
        info, exact = ml_dtypes.finfo(node.dtype.storage), node.op not in {Op.RSQRT, *TRANSCENDENTAL}
        found, expected = found.astype(float), expected.astype(float)
        tolerances = (0, FLUSHED) if exact else (4 * float(info.eps), float(info.tiny))
        np.testing.assert_allclose(found, expected, *tolerances, err_msg=str(node))
        if node.op not in (Op.MAX, Op.MIN):  # Which of two zeros wins is left open.
            numbers = ~np.isnan(expected)
            np.testing.assert_array_equal(
                np.signbit(found[numbers]), np.signbit(expected[numbers]), err_msg=str(node)
            )


@on_machines
@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_operations(dtype, machine):
    pairs = [np.array(side) for side in zip(*itertools.product(edge_values(dtype), repeat=2))]
    inputs = params([Type(pairs[0].shape, dtype)] * 2)
    compare(
        Body(inputs, [build.elementwise(op, *inputs[: 1 + (op >= Op.ADD)]) for op in operations(dtype)]),
        pairs,
        machine,
    )


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.int32, dtypes.uint8], ids=str)
def test_operations_with_a_constant(dtype):
    values = edge_values(dtype)
    (x,) = params([Type(values.shape, dtype)])
    constants = [x.like(value.item()) for value in values[:: 1 if EVERYTHING else 3]]
    binary = [op for op in operations(dtype) if op >= Op.ADD and op is not Op.POW]
    results = [build.elementwise(op, *pair) for op in binary for c in constants for pair in ((x, c), (c, x))]
    compare(Body([x], results), [values], "host")


@on_machines
@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_casts(dtype, machine):
    values = edge_values(dtype)
    (x,) = params([Type(values.shape, dtype)])
    compare(Body([x], [build.cast(x, other) for other in REAL]), [values], machine)


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype.is_narrow_float], ids=str)
def test_every_narrow_float_widens_and_every_tie_rounds_to_even(dtype):
    every = np.arange(1 << dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.storage)
    with np.errstate(all="ignore"):
        ordered = np.sort(every.astype(np.float32))
        ties = ordered[:-1] / 2 + ordered[1:] / 2
        near = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        x, y = inputs = params([Type(every.shape, dtype), Type(near.shape, dtypes.float32)])
        compare(Body(inputs, [build.cast(x, dtypes.float32), build.cast(y, dtype)]), [every, near], "host")


@pytest.mark.parametrize("combiner", [Op.MAX, Op.MIN, Op.ADD])
@pytest.mark.parametrize("length", [5, 16, 67, 256])
def test_a_nan_anywhere_reaches_a_reduction(combiner, length):
    values = np.where(np.eye(length + 1, length), np.nan, 1).astype(np.float32)
    (x,) = params([Type(values.shape, dtypes.float32)])
    compare(Body([x], [build.reduce(x, combiner, [0]), build.reduce(x, combiner, [1])]), [values], "host")
