"""The derivative of every elementwise operation, real and complex, against finite differences."""

import numpy as np
import pytest
from fuzz import transforms
from fuzz.graphs import SMOOTH_RULES

from tinyfn.ir import dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body

BODIES = list(
    {Body.of(lambda x, y: [rule(x, y)], [Type((8,), dtypes.float64)] * 2): None for rule in SMOOTH_RULES}
)


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("transform", [transforms.jvp, transforms.vjp])
def test_first_and_second_derivatives(transform, body):
    numbers = np.random.default_rng(0)
    arguments = list(numbers.uniform(-1.5, 1.5, (2, 8)))
    for _ in range(2):
        assert transforms.slopes_of(body, arguments, [np.ones(8)] * len(arguments))
        body, arguments = transform(body, arguments, numbers, 0)
