"""Users' kernels, on the default backend."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from checks import close, eager_and_jitted, rand, wide

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import kernels

ATTENTION = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fused_attention.py"))


def triangular():
    @kernels.kernel(lambda a, x: a.shape[:1])
    def product(point, a, x):
        (row,) = point
        return kernels.loop(
            row + 1, lambda j, total: total + kernels.load(a, row, j) * kernels.load(x, j), fnp.zeros(())
        )

    return product


@eager_and_jitted
def test_a_kernel_runs_alone_and_under_vmap_and_grad(run):
    a, xs = rand(0, 9, 9), rand(1, 3, 9)
    close(run(triangular(), a, xs[0]), np.tril(wide(a)) @ xs[0])
    close(run(fn.vmap(triangular(), (None, 0)), a, xs), xs @ np.tril(wide(a)).T)
    close(run(fn.grad(lambda x: triangular()(a, x).sum()), xs[0]), np.tril(wide(a)).sum(0))


def test_a_gradient_rule_replaces_the_derivative():
    product = triangular()
    product.defvjp(lambda a, x: (product(a, x), None), lambda _, ct: (None, 7 * ct))
    close(fn.jit(fn.grad(lambda x: product(rand(0, 4, 4), x).sum()))(rand(1, 4)), [7] * 4)


@pytest.mark.parametrize("grid", [(2, 3), (0, 3), ()])
def test_tiles_are_stacked_by_their_point(grid):
    found = fn.jit(kernels.kernel(grid)(lambda point: fnp.array([*point, 5])))()
    assert found.shape == (*grid, len(grid) + 1)
    assert all(found[point].tolist() == [*point, 5] for point in np.ndindex(grid))


def test_fused_attention_and_its_gradient_match_the_written_out_form():
    operands = rand(0, 2, 3, 1, 128, 8)
    found, expected = (
        fn.jit(fn.vmap(fn.value_and_grad(lambda x: fnp.sin(ATTENTION[name](*x)).sum())))(operands)
        for name in ("fused", "written_out")
    )
    for a, b in zip(found, expected):
        np.testing.assert_allclose(a, b, 1e-4, 1e-4)


def test_a_grid_may_be_one_number_and_an_operand_a_numpy_array():
    x = rand(0, 4, 4)
    cross = kernels.kernel(len)(lambda point, x: x[point] + kernels.load(x, slice(None), *point))
    close(cross(x), x + x.T)


def test_a_missing_grid_and_a_partial_slice_are_refused():
    with pytest.raises(TypeError, match=r"@kernel\(grid\)"):
        kernels.kernel(lambda point, x: x)(rand(0, 2))
    with pytest.raises(TypeError, match="start, size"):
        kernels.load(rand(0, 4), slice(1, 3))
