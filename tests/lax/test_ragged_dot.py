"""ragged_dot against a loop over the groups, and what it costs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinyfn
from tinyfn import lax


def by_group(lhs, rhs, sizes, weights):
    """The product, and the gradients of its weighted sum."""
    result, by_lhs, by_rhs = np.zeros(weights.shape), np.zeros(lhs.shape), np.zeros(rhs.shape)
    for group, end in enumerate(np.cumsum(sizes)):
        rows = slice(end - sizes[group], end)
        result[rows], by_lhs[rows] = lhs[rows] @ rhs[group], weights[rows] @ rhs[group].T
        by_rhs[group] = lhs[rows].T @ weights[rows]
    return result, by_lhs, by_rhs


def with_gradients(lhs, rhs, sizes, weights):
    result, pull = tinyfn.vjp(lambda lhs, rhs: lax.ragged_dot(lhs, rhs, sizes), lhs, rhs)
    return result, *pull(weights)


@pytest.mark.parametrize(("rows", "groups"), [(13, 4), (12, 3), (3, 7), (5, 1), (0, 2)])
def test_each_row_meets_the_matrix_of_its_group(rows, groups):
    generator, jitted = np.random.default_rng(0), tinyfn.jit(with_gradients)
    lhs, rhs, weights = (generator.standard_normal(shape) for shape in [(rows, 3), (groups, 3, 2), (rows, 2)])
    for total in [rows] * 10 + [0, rows // 2, rows + 3] * 3:
        sizes = generator.multinomial(total, generator.dirichlet(np.full(groups, 0.5)))
        for function in (with_gradients, jitted):
            for found, expected in zip(
                function(lhs, rhs, sizes, weights), by_group(lhs, rhs, sizes, weights)
            ):
                assert_allclose(found, expected, atol=1e-5)


def test_a_nan_in_one_group_stays_there():
    lhs, rhs, weights, sizes = np.ones((6, 2)), np.ones((3, 2, 2)), np.ones((6, 2)), np.array([1, 3, 1])
    rhs[1], lhs[2], lhs[5] = np.nan, np.nan, np.nan
    for found, expected in zip(with_gradients(lhs, rhs, sizes, weights), by_group(lhs, rhs, sizes, weights)):
        assert_array_equal(found, expected)


def test_the_work_does_not_grow_with_the_number_of_groups():
    rows, width, groups = 1024, 128, 32
    shapes = [((rows, width), "float32"), ((groups, width, width), "float32"), ((groups,), "int32")]
    lowered = tinyfn.jit(lax.ragged_dot).lower(*(tinyfn.ShapeDtypeStruct(*each) for each in shapes))
    assert lowered.cost_analysis()["flops"] < 2.5 * (2 * rows * width * width)
