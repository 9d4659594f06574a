"""top_k selects without sorting everything. NumPy's stable sort says what it must give."""

import numpy as np
import pytest
from checks import eager_and_jitted

from tinyfn import lax


@eager_and_jitted
@pytest.mark.parametrize(
    ("shape", "axis", "k"), [((5000,), 0, 7), ((3, 1001), 1, 40), ((333, 4), 0, 2), ((2, 90), 1, 1)]
)
@pytest.mark.parametrize("distinct", [1, 5, 10_000])
def test_values_and_positions_with_ties(run, shape, axis, k, distinct):
    x = np.random.default_rng(0).integers(distinct, size=shape).astype(np.float32) - 2
    values, positions = run(lambda x: lax.top_k(x, k, axis=axis), x)
    expected = np.argsort(-x, axis, kind="stable").take(range(k), axis)
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, axis))
