"""A load that padding masks off touches no memory, whatever the width of the last step of its loop."""

import numpy as np
import pytest
from native import HAS_FLOAT64, MACHINES, run_native

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.ops import Op
from tinyfn.lower.target import Knobs


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [dtypes.float32, *[dtypes.float64] * HAS_FLOAT64], ids=str)
@pytest.mark.parametrize("width", [9, 10, 12, 13, 20, 28])
@pytest.mark.parametrize("cold", [False, True])
def test_a_row_of_padding_is_not_read(width, dtype, machine, cold):
    def row(x, fill, i):
        padded = build.pad(x, fill, [(3, 2, 0), (0, 0, 0)])
        return [build.gather(padded.apply(Op.SIN), [i], (0,), (1, width))]

    body = Body.of(row, [Type((8, width), dtype), Type((), dtype), Type((), dtypes.int32)])
    x, fill = np.ones((8, width), dtype.storage), np.array(0.5, dtype.storage)
    for i, at_start in ((12, False), (0, True), (5, False)):  # Each buffer ends or starts at a guard page.
        (found,) = run_native(
            body, [x, fill, np.array(i, np.int32)], MACHINES[machine], guard_start=at_start, cold=cold
        )
        np.testing.assert_allclose(found, np.sin(1 if i == 5 else 0.5), rtol=1e-6)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [dtypes.float32, *[dtypes.float64] * HAS_FLOAT64], ids=str)
@pytest.mark.parametrize(
    "width, low, high", [(3, 0, 2), (3, 2, 0), (2, 1, 2), (7, 0, 2), (9, 3, 1), (17, 0, 4)]
)
@pytest.mark.parametrize("cold", [False, True])
def test_the_padding_of_a_row_is_not_read(width, low, high, dtype, machine, cold):
    def padded(x, fill):
        return [build.pad(x, fill, [(0, 0, 0), (low, high, 0)]).apply(Op.SIN)]

    body = Body.of(padded, [Type((2, width), dtype), Type((), dtype)])
    x, fill = np.ones((2, width), dtype.storage), np.array(0.5, dtype.storage)
    for at_start in (False, True):
        (found,) = run_native(body, [x, fill], MACHINES[machine], guard_start=at_start, cold=cold)
        expected = np.sin(np.pad(x, [(0, 0), (low, high)], constant_values=0.5))
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_dead_register_of_a_wide_step_is_not_read_in_cold_code(machine):
    """A step of 32 lanes has 18 live ones, and its mask combines paddings of each axis."""

    def minima(x, fill, i, j):
        padded = build.pad(x, fill, [(1, 0, 2), (0, 0, 2), (1, 0, 0)])
        padded = build.pad(padded, fill, [(1, 0, 0), (1, 0, 2), (0, 2, 2)])
        columns = build.gather(build.permute(padded, (2, 1, 0)), [j, i], (1, 2), (54, 1, 2))
        return [build.reduce(columns, Op.MIN, (0, 1))]

    arguments = [np.ones((12, 3, 17), np.float32), np.array(5, np.float32), *map(np.array, np.int32([22, 0]))]
    types = [Type((12, 3, 17), dtypes.float32), Type((), dtypes.float32), *[Type((), dtypes.int32)] * 2]
    body, knobs = Body.of(minima, types), Knobs(registers=4)
    for at_start in (False, True):
        (found,) = run_native(
            body, arguments, MACHINES[machine], knobs=knobs, guard_start=at_start, cold=True
        )
        np.testing.assert_array_equal(found, [5, 5])


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.float32, *[dtypes.float64] * HAS_FLOAT64], ids=str)
@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize("length, low, high", [(3, 0, 13), (5, 27, 0), (41, 20, 35), (29, 1, 1)])
@pytest.mark.parametrize("cold", [False, True])
def test_the_padding_of_a_strided_view_is_not_read(length, low, high, stride, dtype, machine, cold):
    def padded(x, fill):
        column = build.reshape(build.shrink_axis(x, 1, stride - 1, 1), (length,))
        return [build.pad(column, fill, [(low, high, 0)]) * 3]

    body = Body.of(padded, [Type((length, stride), dtype), Type((), dtype)])
    x = (np.arange(length * stride) % 37).reshape(length, stride).astype(dtype.storage)
    for at_start in (False, True):
        (found,) = run_native(
            body, [x, np.array(7, dtype.storage)], MACHINES[machine], guard_start=at_start, cold=cold
        )
        np.testing.assert_array_equal(found, np.pad(x[:, -1], (low, high), constant_values=7) * 3)
