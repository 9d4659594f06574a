"""Index arithmetic beside Python's, at every point of small ranges."""

import itertools
import random

import numpy as np
import pytest

from tinyfn.ir.kernel.index import Index, combine, divide, restrided
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.lower.kernel.rangeify import new_range, position_in


def value(index, point):
    def atom(node):
        if node.op is KernelOp.RANGE:
            return point[node.arg.number]
        return divmod(value(Index.of(node.src[0]), point), node.arg)[node.op is KernelOp.MOD]

    return index.offset + sum(atom(node) * weight for node, weight in index.terms)


@pytest.mark.parametrize("seed", range(100))
def test_division_and_bounds(seed):
    rng = random.Random(seed)
    extents = [rng.randint(2, 6) for _ in range(3)]
    weights = [rng.choice([-12, -3, -1, 1, 2, 3, 4, 6, 12, 24]) for _ in extents]
    index = combine(
        [(Index.of(new_range(k, n)), w) for k, (n, w) in enumerate(zip(extents, weights))], rng.randint(-9, 9)
    )
    first, second = rng.choice([2, 3, 4, 6, 12, 25]), rng.choice([2, 3, 5])
    quotient, remainder = divide(index, first)
    results = [quotient, remainder, *divide(quotient, second)]
    for point in itertools.product(*map(range, extents)):
        q, r = divmod(value(index, point), first)
        assert [value(x, point) for x in results] == [q, r, *divmod(q, second)]
        assert all(x.bounds[0] <= value(x, point) <= x.bounds[1] for x in results)


def test_a_transpose_needs_no_division_when_the_ranges_are_its_axes():
    transposed = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    ranges = [new_range(k, n) for k, n in enumerate(transposed.shape)]
    offset = restrided(
        position_in(ranges), transposed.shape, [s // transposed.itemsize for s in transposed.strides], None
    )
    assert {atom.op for atom, _ in offset.terms} == {KernelOp.RANGE}
    assert all(value(offset, point) == transposed[point] for point in np.ndindex(transposed.shape))
