"""What describes a layout: abstract meshes, types, formats, memory kinds, and jit's and vmap's options."""

import pickle

import jax
import numpy as np
import pytest
from checks import close, rand
from meshes import block_shapes, exchanges, lowered_programs, mesh_of, on, place

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax
from tinyfn.experimental import mesh_utils
from tinyfn.experimental.layout import Format, Layout
from tinyfn.lower.program import all_steps
from tinyfn.sharding import AbstractMesh, Mesh, get_abstract_mesh, use_abstract_mesh


def test_an_abstract_mesh_has_the_axes_and_no_devices():
    abstract = mesh_of(i=2, j=2).abstract_mesh
    assert abstract == AbstractMesh((2, 2), ("i", "j")) == pickle.loads(pickle.dumps(abstract))
    theirs = mesh_of(jax, i=2, j=2).abstract_mesh
    for name in ("shape", "shape_tuple", "size", "empty", "auto_axes", "are_all_axes_auto"):
        assert getattr(abstract, name) == getattr(theirs, name)
        assert getattr(get_abstract_mesh(), name) == getattr(jax.sharding.get_abstract_mesh(), name)
    assert on(AbstractMesh((64,), ("i",)), "i").shard_shape((128, 3)) == (2, 3)
    with pytest.raises(ValueError, match="has no devices"):
        abstract.devices  # noqa: B018


def test_an_abstract_mesh_takes_the_devices_of_the_current_mesh_or_of_its_own():
    backwards, x = Mesh(fn.devices()[::-1], "i"), np.arange(4.0)
    abstract = AbstractMesh((4,), ("i",))
    assert place(x, abstract, "i").sharding == on(mesh_of(i=4), "i")
    assert place(x, backwards.abstract_mesh, "i").sharding == on(backwards, "i")
    with fn.set_mesh(backwards):
        assert get_abstract_mesh() == abstract
        total = fn.shard_map(lambda x: lax.psum(x, "i"), mesh=abstract, in_specs=P("i"), out_specs=P())
        assert total(place(x, backwards, "i")).tolist() == [6]
    with use_abstract_mesh(abstract):
        assert block_shapes(fn.jit(lambda x: lax.with_sharding_constraint(x, P("i")))(x)) == {(1,)}
    assert get_abstract_mesh().empty


def test_a_type_has_a_spec_entry_for_each_axis_and_its_sharding_can_be_used():
    plain, split = fnp.ones((4, 2)), place(np.ones((4, 2)), mesh_of(i=4), "i")
    assert plain.aval.sharding.spec == fn.typeof(plain).sharding.spec == P(None, None)
    assert fn.typeof(split).sharding.spec == P("i", None)
    row = type(plain.aval)((2,), np.float32, sharding=plain.aval.sharding.update(spec=P(None)))
    assert row.sharding.spec == P(None)
    for x in (plain, split, fn.device_put(plain, fn.devices()[2])):
        assert fnp.zeros((4, 2), device=fn.typeof(x).sharding).sharding.is_equivalent_to(x.sharding, 2)


def test_a_format_places_an_array_as_its_sharding_does():
    sharding, x = on(mesh_of(i=4), "i"), rand(0, 4, 3)
    placed = fn.device_put(x, Format(Layout((1, 0)), sharding))
    assert placed.format == Format(Layout((0, 1), ()), sharding)
    assert np.array_equal(placed, x)
    assert fn.jit(fnp.sin, out_shardings=placed.format)(x).sharding == sharding
    assert fn.jit(fnp.sin, out_shardings=Format(Layout.AUTO))(placed).sharding == sharding


def test_an_array_is_assembled_under_a_format_and_its_dtype_is_checked():
    x, where = rand(0, 4, 3), Format(None, on(mesh_of(i=4), "i"))
    assembled = fn.make_array_from_callback(x.shape, where, x.__getitem__, np.float32)
    assert np.array_equal(assembled, x) and assembled.sharding == where.sharding
    with pytest.raises(ValueError, match="its blocks have float32"):
        fn.make_array_from_callback(x.shape, where, x.__getitem__, np.int32)


def test_an_array_remembers_its_memory_kind():
    sharding = on(mesh_of(i=4), "i")
    x = fn.device_put(np.arange(4.0), sharding.with_memory_kind("pinned_host"))
    assert (sharding.memory_kind, x.sharding.memory_kind) == ("device", "pinned_host")
    assert (x + fn.device_put(x, sharding)).tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match="memory_kind is 'disk'"):
        sharding.with_memory_kind("disk")


def test_global_shards_and_sizes_are_those_of_jax():
    def described(m):
        x = m.device_put(np.ones((4, 6), np.float32), m.NamedSharding(mesh_of(m, i=2, j=2), m.P(None, "j")))
        x.copy_to_host_async()
        shards = [(s.device.id, s.index, s.replica_id, s.data.shape) for s in x.global_shards]
        return shards, x.on_device_size_in_bytes(), x.block_until_ready().is_ready()

    assert described(fn) == described(jax)


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float32, np.complex64])
def test_byteswap_is_numpys(dtype):
    for shape in [(), (2, 3), (0, 2)]:
        x = np.asarray(
            np.arange(1, 1 + np.prod(shape)).reshape(shape) * (1.7 + 2j if dtype is np.complex64 else 1.7),
            dtype,
        )
        found = fn.jit(lambda x: x.byteswap())(x)
        assert (found.shape, found.dtype, found.tobytes()) == (shape, x.dtype, x.byteswap().tobytes())


def test_shardings_that_are_all_none_share_the_plain_functions_trace():
    traces = []

    def f(x):
        traces.append(x)
        return x, {"y": x + 1}

    fn.jit(f)(1.0)
    assert fn.jit(f, in_shardings=(None,), out_shardings=(None, {"y": None}))(1.0)[1]["y"] == 2
    assert len(traces) == 1


@pytest.mark.parametrize(
    "spec", [("i", "j"), ("i", P.UNCONSTRAINED), (P.UNCONSTRAINED, P.UNCONSTRAINED)], ids=str
)
def test_out_shardings_cost_nothing_where_they_leave_an_axis_as_it_is(spec):
    mesh = mesh_of(i=2, j=2)

    def steps(**options):
        with lowered_programs() as programs:
            fn.clear_caches()
            y = fn.jit(lambda x: x * 3 + 1, donate_argnums=0, **options)(x)
        assert block_shapes(y) == {(4, 3)}
        return [type(step) for step in all_steps(programs[-1].steps)]

    x = place(rand(0, 8, 6), mesh, "i", "j")
    plain = steps()
    x = place(rand(0, 8, 6), mesh, "i", "j")
    assert steps(out_shardings=on(mesh, *spec)) == plain


def test_spmd_axis_name_splits_the_members():
    mesh, x = mesh_of(i=2, j=2), rand(0, 4, 6)

    def f(row):
        return lax.with_sharding_constraint(fnp.sin(row), on(mesh, "j"))

    split = fn.vmap(f, spmd_axis_name="i")
    with lowered_programs() as programs:
        y = fn.jit(split)(x)
    assert not [*exchanges(programs[-1].steps)]
    assert block_shapes(y) == block_shapes(split(x)) == {(2, 3)}
    close(y, np.sin(x))
    close(fn.grad(lambda x: split(x).sum())(x), np.cos(x))
    close(split(x[:3]), np.sin(x[:3]))
    assert not fn.vmap(fnp.sin, spmd_axis_name="i")(x).committed
    with pytest.raises(ValueError, match="spmd_axis_name is 'k'"):
        fn.vmap(f, spmd_axis_name="k")(x)


def test_device_meshes_keep_each_process_in_a_tile():
    assert Mesh(mesh_utils.create_device_mesh((2, 2)), ("i", "j")) == mesh_of(i=2, j=2)
    devices = [fn.Device("cpu", k, k // 2, k % 2, "cpu") for k in range(8)]
    grid = mesh_utils.create_hybrid_device_mesh((2, 1), (2, 2), devices)
    assert Mesh(grid, ("i", "j")).device_ids.tolist() == [[0, 2], [1, 3], [4, 6], [5, 7]]
    with pytest.raises(ValueError, match="takes 3 devices, but there are 4"):
        mesh_utils.create_device_mesh((3,))
