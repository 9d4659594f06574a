"""Statistics and calculus on integers that differ only in their last digits, against float64 NumPy."""

import numpy as np
import pytest
from checks import close, eager_and_jitted

import tinyfn.numpy as fnp

OFFSETS = np.int32([0, 1, 3, 6, 10])


def results(xp, t):
    spreads = xp.var(t), xp.std(t), xp.nanstd(t, where=OFFSETS > 0), xp.cov(t), xp.corrcoef(t, OFFSETS**2)
    calculus = xp.gradient(t), xp.gradient(t[::-1], t), xp.trapezoid(OFFSETS, t)
    return *spreads, *calculus, xp.interp(t + 1, t, OFFSETS**2)


@eager_and_jitted
@pytest.mark.parametrize(
    "times",
    [
        1_700_000_000 + OFFSETS,
        np.uint32(4_000_000_000) + np.uint32(OFFSETS),
        np.int32([-2_000_000_000, 2_000_000_000, 2_000_000_001, 2_000_000_003, 2_000_000_007]),
    ],
)
def test_integers_are_subtracted_before_they_are_rounded(run, times):
    for got, expected in zip(run(lambda t: results(fnp, t), times), results(np, np.float64(times))):
        close(got, expected, 1e-4, 1e-5)
