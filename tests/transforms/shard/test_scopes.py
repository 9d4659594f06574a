"""What Python sees inside shard_map, nested maps, and specs that do not fit."""

import numpy as np
import pytest
from meshes import lowered_programs, mesh_of, on
from numpy.testing import assert_array_equal

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax

X = np.arange(8, dtype="float32").reshape(2, 4)


def over_rows(f, **options):
    return fn.shard_map(f, mesh=mesh_of(i=2), in_specs=P("i"), out_specs=P("i"), **options)


@pytest.mark.parametrize("check_vma", [True, False])
def test_python_can_loop_on_a_value_that_all_devices_share(check_vma):
    def halve(x):
        while lax.psum(x.sum(), "i") > 10:
            x = x / 2
        return x * int(lax.pmax(lax.axis_index("i") + 2, "i"))

    halved = over_rows(halve, check_vma=check_vma)
    assert_array_equal(halved(X), X / 4 * 3)
    assert_array_equal(fn.grad(lambda x: halved(x).sum())(X), np.full_like(X, 3 / 4))


@pytest.mark.parametrize("check_vma", [True, False])
def test_each_read_goes_on_from_the_last(check_vma):
    seen = []

    def relax(x):
        rate, shift = 1.0, lax.psum(x, "j")  # It differs along "i" alone.
        while (total := lax.psum(x.sum() + shift.sum(), ("i", "j"))) > 0:
            seen.append(int(total))
            x, rate = x - rate, rate + total * 0 + 1
            shift = lax.psum(x, "j")
        return x

    spec, x = P("i", "j"), 10 * X
    options = {"mesh": mesh_of(i=2, j=2), "in_specs": spec, "out_specs": spec, "check_vma": check_vma}
    with lowered_programs() as programs:
        found = fn.shard_map(relax, **options)(x)
    steps = np.arange(8).cumsum()
    assert seen == [3 * (x - step).sum() for step in steps]
    assert_array_equal(found, x - 36)
    # Recomputing would make a new and longer program for each read.
    assert len(programs) < len(steps)


def test_python_cannot_read_what_differs_between_devices_or_is_jitted():
    with pytest.raises(fn.errors.TracerBoolConversionError):
        over_rows(lambda x: x if x.sum() > 10 else -x)(X)
    with pytest.raises(fn.errors.TracerBoolConversionError):
        fn.jit(over_rows(lambda x: x if lax.psum(x.sum(), "i") > 10 else -x))(X)


def test_reading_a_shared_value_does_not_drop_its_derivative():
    with pytest.raises(fn.errors.ConcretizationTypeError, match="derivative would be lost"):
        fn.grad(lambda x: over_rows(lambda x: x * float(lax.psum(x.sum(), "i")))(x).sum())(X)


def test_reading_a_shared_value_does_not_repeat_an_effect():
    seen = []

    def noisy(x):
        fn.debug.callback(seen.append, x)
        return x if lax.psum(x.sum(), "i") > 0 else -x

    assert_array_equal(over_rows(noisy)(X), X)
    assert len(seen) == 2


@pytest.mark.parametrize("check_vma", [True, False])
def test_an_inner_shard_map_takes_the_axes_that_the_outer_one_left(check_vma):
    inner = fn.shard_map(lambda x: x * lax.psum(x, "j"), in_specs=P(None, "j"), out_specs=P(None, "j"))
    outer = fn.shard_map(inner, in_specs=P("i"), out_specs=P("i"), axis_names={"i"}, check_vma=check_vma)
    sums = np.tile(X[:, :2] + X[:, 2:], 2)
    with fn.set_mesh(mesh_of(i=2, j=2)):
        assert_array_equal(outer(X), X * sums)
        assert_array_equal(fn.jit(fn.grad(lambda x: outer(x).sum()))(X), 2 * sums)


@pytest.mark.parametrize(
    "use",
    [
        lambda mesh, x: fn.shard_map(fnp.ravel, mesh=mesh, in_specs=P("i", None), out_specs=P("i"))(x),
        lambda mesh, x: fn.device_put(x, on(mesh, "i", None)),
        lambda mesh, x: fn.jit(fnp.sum, out_shardings=on(mesh, None))(x),
        lambda mesh, x: fn.ShapeDtypeStruct(x.shape, x.dtype, sharding=on(mesh, None, None)),
    ],
)
def test_a_spec_cannot_be_longer_than_the_rank(use):
    with pytest.raises(ValueError, match="too few axes"):
        use(mesh_of(i=2), fnp.ones(2))


def test_a_constraint_leaves_a_block_whole_along_its_own_axis():
    constrained = over_rows(lambda x: lax.with_sharding_constraint(x, P(None, "i")))
    np.testing.assert_array_equal(constrained(X), X)


def test_local_data_takes_a_prefix_of_shapes_and_any_placement():
    with fn.set_mesh(mesh_of(i=2)):
        tree = fn.make_array_from_process_local_data((P("i"), fn.devices()[1]), (X, X), X.shape)
    assert_array_equal(tree, [X, X])
    assert tree[0].sharding.spec == P("i") and tree[1].device == fn.devices()[1]


def test_a_constraint_under_jit_may_name_an_axis_that_does_not_divide():
    def squares(x):
        return lax.with_sharding_constraint(x * x, on(mesh_of(i=2, j=2), "i", "j"))

    assert_array_equal(fn.jit(squares)(X[:, :3]), X[:, :3] ** 2)
    assert_array_equal(fn.jit(fn.grad(lambda x: squares(x).sum()))(X[:, :3]), 2 * X[:, :3])
