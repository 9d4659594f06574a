"""Interpolation on a grid, against SciPy's."""

import numpy as np
import pytest
import scipy.interpolate
from checks import INF, NAN, close, f32, numeric_jacobian, rand, wide

import tinyfn
from tinyfn.scipy.interpolate import RegularGridInterpolator

GRID, VALUES = (f32(-1, 0, 0.5, 2), f32(1, 0, -2)), rand(0, 4, 3, 2)
POINTS = np.concatenate([rand(1, 20, 2), f32([-1, 1], [2, -2], [0.25, 0.5], [NAN, 0])])


def reference(grid=GRID, values=VALUES, **options):
    return scipy.interpolate.RegularGridInterpolator(
        tuple(map(wide, grid)), wide(values), bounds_error=False, **options
    )


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("fill_value", [NAN, None, 7])
def test_values_are_scipys(method, fill_value):
    ours, theirs = (
        make(GRID, VALUES, method=method, fill_value=fill_value)
        for make in (RegularGridInterpolator, reference)
    )
    for xi in (POINTS, [0.1, 0.2], (POINTS[:3, :1], POINTS[:4, 1])):
        close(ours(xi), theirs(xi))


def test_an_axis_may_have_one_point():
    close(RegularGridInterpolator(([0, 2], [5]), [[1], [3]])([[1, 5], [1, 6]]), [2, NAN])


def test_it_passes_through_transforms_and_filled_points_have_no_gradient():
    ours, points = RegularGridInterpolator(GRID, VALUES, fill_value=0.0), f32([0.3, -1], [INF, 0])
    of_table, of_points = tinyfn.jit(tinyfn.grad(lambda f, x: f(x).sum(), (0, 1)))(ours, points)
    close(of_points, [numeric_jacobian(lambda x: reference()(x).sum(), points[0]), [0, 0]])
    close(of_table.values, numeric_jacobian(lambda v: reference(values=v)(points[0]).sum(), VALUES))
    close(of_table.grid[0], numeric_jacobian(lambda g: reference((g, GRID[1]))(points[0]).sum(), GRID[0]))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("outside the grid", lambda: RegularGridInterpolator(GRID, VALUES, bounds_error=True)([9, 0])),
        ("strictly", lambda: RegularGridInterpolator(([0, 2, 1],), [1, 2, 3])),
        ("leading axis", lambda: RegularGridInterpolator(GRID[::-1], VALUES)),
        ("cubic", lambda: RegularGridInterpolator(GRID, VALUES, "cubic")),
        ("2 axes", lambda: RegularGridInterpolator(GRID, VALUES)(np.ones((2, 3)))),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
