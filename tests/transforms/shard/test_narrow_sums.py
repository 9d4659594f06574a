"""A sum of 16-bit floats across devices is rounded once, whoever introduces it.

The terms are small whole numbers, so float32 adds them exactly, and the result has to equal float64's, rounded. Each
device's own share is too long for the dtype, and the shares nearly cancel, so rounding one of them would show.
"""

import numpy as np
import pytest
from meshes import mesh_of, on, place
from numpy.testing import assert_array_equal

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax

pytestmark = pytest.mark.parametrize("dtype", [fnp.bfloat16, np.float16])


def rows(dtype):
    """Four devices' worth, of 128 each."""
    signs = np.repeat([1, 1, -1, -1], 128)[:, None]
    return (signs * np.random.default_rng(0).integers(1, 128, (512, 8))).astype(dtype)


def rounded_once(found, exact, dtype):
    assert found.dtype == dtype
    assert_array_equal(np.asarray(found, np.float64), exact.astype(dtype).astype(np.float64))


def test_a_product_whose_summed_axis_is_split(dtype):
    mesh, x = mesh_of(i=4), rows(dtype)
    y = np.random.default_rng(1).integers(1, 4, (512, 8)).astype(dtype)
    exact, operands = (
        x.astype(np.float64).T @ y.astype(np.float64),
        (place(x, mesh, "i"), place(y, mesh, "i")),
    )

    def product(x, y):
        return x.T @ y

    for run in (product, fn.jit(product), fn.jit(product, out_shardings=on(mesh, "i"))):
        rounded_once(run(*operands), exact, dtype)


@pytest.mark.parametrize("spec", [[("i", "j")], ["i", "j"]])
def test_a_sum_or_a_mean_along_a_split_axis(dtype, spec):
    x, exact = place(rows(dtype), mesh_of(i=2, j=2), *spec), rows(dtype).astype(np.float64)

    def sums(x):
        return x.sum(0), x.sum(), x.mean(0)

    for run in (sums, fn.jit(sums)):
        for found, expected in zip(run(x), sums(exact)):
            rounded_once(found, expected, dtype)


@pytest.mark.parametrize("sizes", [{"i": 4}, {"i": 2, "j": 2}])
def test_collectives_over_one_axis_or_several(dtype, sizes):
    x, axes = np.repeat(np.array([[40960], [1], [-40960], [2]], dtype), 4, 1), tuple(sizes)

    def sums(x):
        return lax.psum(x, axes), lax.pmean(x, axes) * 4, lax.psum_scatter(x[0], axes, tiled=True)

    for found in fn.shard_map(sums, mesh=mesh_of(**sizes), in_specs=P(axes), out_specs=P(axes))(x):
        rounded_once(found, np.full(found.shape, 3), dtype)


def by_shard_map(f, sizes, **options):
    spec = P(tuple(sizes))
    return fn.shard_map(f, mesh=mesh_of(**sizes), in_specs=(P(), spec), out_specs=spec, **options)


SPREAD = {
    "shard_map": lambda f: by_shard_map(f, {"i": 4}),
    "unchecked": lambda f: by_shard_map(f, {"i": 4}, check_vma=False),
    "two axes": lambda f: by_shard_map(f, {"i": 2, "j": 2}),
    "pmap": lambda f: lambda w, x: fn.pmap(f, in_axes=(None, 0))(w, x.reshape(4, -1, 8)),
    "jit": lambda f: fn.jit(f, in_shardings=(on(mesh_of(i=4)), on(mesh_of(i=4), "i"))),
}
USES = {"scale": lambda w, x: x * w, "product": lambda w, x: x @ w}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("how", SPREAD)
def test_the_cotangent_of_a_replicated_weight(dtype, how, use):
    x, spread = rows(dtype), SPREAD[how](USES[use])
    gradient = fn.grad(lambda w, x: spread(w, x).sum())
    for run in (gradient, fn.jit(gradient)):
        rounded_once(run(np.ones(8, dtype), x), x.astype(np.float64).sum(0), dtype)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("sizes", [{"i": 4}, {"i": 2, "j": 2}])
def test_a_gradient_that_is_taken_inside_shard_map(dtype, sizes, use):
    x, axes = rows(dtype), tuple(sizes)
    gradient = fn.grad(lambda w, x: lax.psum(USES[use](w, x).sum(), axes))
    mapped = fn.shard_map(gradient, mesh=mesh_of(**sizes), in_specs=(P(), P(axes)), out_specs=P())
    rounded_once(mapped(np.ones(8, dtype), x), x.astype(np.float64).sum(0), dtype)
