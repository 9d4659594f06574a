"""Arrays on meshes, and jitted or eager operations on them."""

import pickle
import threading

import numpy as np
import pytest
from checks import close, eager_and_jitted, rand, same
from meshes import block_shapes, mesh_of, on, place
from transforms.oracle import trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax, random

SPECS = [(), ("i",), (None, "i"), ("i", "j"), ("j", "i"), (("i", "j"),), (("j", "i"),), (None, ("i", "j"))]


@pytest.fixture
def grid():
    return mesh_of(i=2, j=2)


def holds(x, expected):
    """Every copy of every block is right."""
    for shard in x.addressable_shards:
        close(shard.data, np.asarray(expected)[shard.index])


@pytest.mark.parametrize("source", SPECS, ids=str)
def test_an_array_moves_between_any_two_layouts(source, grid):
    x = rand(0, 4, 8)
    shardings = [on(grid, *spec) for spec in SPECS]
    copies = fn.jit(lambda x: [x] * len(SPECS), out_shardings=shardings)(place(x, grid, *source))
    for copy, sharding in zip(copies, shardings):
        assert copy.sharding == sharding
        holds(copy, x)


def test_an_array_moves_between_meshes_and_devices(grid):
    x = y = rand(0, 4, 8)
    backwards = fn.sharding.Mesh(fn.devices()[3::-1], "i")
    for sharding in [on(grid, "i"), on(grid, None, "j"), on(backwards, "i"), on(mesh_of(i=2)), on(grid)]:
        y = fn.device_put(y, sharding)
        assert y.sharding == sharding and y.committed
        holds(y, x)
    assert fn.device_put(y, fn.devices()[2]).devices() == {fn.devices()[2]}
    same(pickle.loads(pickle.dumps(place(x, grid, "j", "i"))), x)


def test_arrays_are_made_from_blocks(grid):
    x, sharding = rand(0, 4, 6), on(grid, "j", "i")
    holds(fn.make_array_from_callback(x.shape, sharding, x.__getitem__), x)
    holds(fn.make_array_from_process_local_data(sharding, x), x)
    blocks = [shard.data for shard in fn.device_put(x, sharding).addressable_shards]
    holds(fn.make_array_from_single_device_arrays(x.shape, sharding, blocks[::-1]), x)


def test_in_shardings_lay_out_host_arrays_and_skip_static_arguments(grid):
    def f(x, power, tree):
        return x**power, tree["b"] + 1, tree["a"] + 1

    shardings = on(grid, "i"), {"a": on(grid, None, "j"), "b": None}
    x = rand(0, 4, 6)
    results = fn.jit(f, in_shardings=shardings, static_argnums=1)(x, 2, {"b": x, "a": -x})
    assert [block_shapes(y) for y in results] == [{(2, 6)}, {(4, 6)}, {(4, 3)}]
    trees_close(results, (x * x, x + 1, 1 - x))


def test_a_result_has_the_sharding_that_was_asked_for_as_it_was_spelt(grid):
    for sharding in (on(grid, "i", None), on(grid, "i")):
        assert fn.jit(lambda: fnp.ones((4, 4)), out_shardings=sharding)().sharding == sharding


def test_a_constraint_holds_for_the_value_its_cotangent_and_under_vmap(grid):
    def f(x):
        return lax.with_sharding_constraint(2 * x, on(grid, "j", "i"))

    x = rand(0, 4, 6)
    value, gradient = fn.jit(lambda x: (f(x), fn.grad(lambda x: f(x).sum())(x)))(x)
    assert block_shapes(value) == block_shapes(gradient) == {(2, 3)}
    holds(gradient, 0 * x + 2)
    assert block_shapes(fn.jit(fn.vmap(f))(np.stack([x] * 3))) == {(3, 2, 3)}
    loose = fn.jit(lambda x: lax.with_sharding_constraint(x, on(grid, P.UNCONSTRAINED, "j")))
    assert block_shapes(loose(place(x, grid, "i"))) == {(2, 3)}


def test_bare_specs_refer_to_the_current_mesh(grid):
    double = fn.jit(lambda x: fn.reshard(2 * x, P("i")))
    for mesh, rows in [(grid, 2), (mesh_of(i=4), 1)]:
        with fn.set_mesh(mesh):
            assert block_shapes(double(rand(0, 4, 3))) == {(rows, 3)}
            assert block_shapes(fnp.zeros((4, 3), out_sharding=P("i"))) == {(rows, 3)}


def test_types_are_equal_where_layouts_are(grid):
    x = rand(0, 4, 4)
    long, short, whole = (fn.typeof(place(x, grid, *spec)).sharding for spec in [("i", None), ("i",), ()])
    assert long == short != whole
    with fn.set_mesh(grid):
        assert fn.typeof(fnp.asarray(x)).sharding == whole


LIBRARY = {
    "softmax": lambda x: fn.nn.log_softmax(x, 0) + fn.nn.softmax(x),
    "extremes": lambda x: (x.argmin(), x.max(0), (x > 0).all(1), (x > 1).any(), (x / 2 + 1).prod(0)),
    "sorting": lambda x: (fnp.argsort(x, 0), lax.top_k(x, 2), fnp.median(x)),
    "indexing": lambda x: (fnp.take_along_axis(x, x.argsort(1), 1), x.at[x.argmax(0)].add(x), x[::-2, 3]),
    "linalg": lambda x: fnp.linalg.solve(x @ x.T + 8 * fnp.eye(8), x),
    "complex": lambda x: (fnp.fft.fft(x, axis=0), (x + 1j * x.T) @ (x - 2j), (1j * x).sum(0)),
    "convolution": lambda x: lax.conv(x.reshape(4, 2, 8), x[:4, :4].reshape(4, 2, 2), (1,), "SAME"),
    "vmapped loop": fn.vmap(lambda v: lax.while_loop(lambda v: abs(v).sum() < 40, lambda v: 2 * v, v)),
    "scan gradient": fn.grad(lambda x: lax.scan(lambda h, row: (fnp.tanh(h @ x + row), 0), x, x)[0].sum()),
    "checkpoint": fn.grad(lambda x: fn.checkpoint(lambda x: fnp.sin(x @ x))(x).sum()),
    "branch": lambda x: lax.cond(x.sum() > 0, lambda: x.T, lambda: x @ x),
    "random": lambda x: x + random.normal(random.key(0), x.shape),
    "empty": lambda x: (x[:0] @ x, x[:, :0] @ x[:0], x[:, :0].sum(0)),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_library_functions_equal_those_on_one_device(name, grid):
    f, x = fn.jit(LIBRARY[name]), rand(0, 8, 8)
    for spec in [(("i", "j"),), ("j", "i")]:
        fn.tree.map(holds, f(place(x, grid, *spec)), f(x))


def test_an_eager_gradient_may_branch_on_a_sharded_value(grid):
    x = rand(0, 4, 4)
    gradient = fn.grad(lambda x: (x * x).sum() if (x * x).sum() > 0 else 0.0)(place(x, grid, "i", "j"))
    holds(gradient, 2 * x)


def test_sharded_keys_give_the_same_numbers(grid):
    keys, draw = random.split(random.key(0), 8), fn.jit(fn.vmap(lambda k: random.bits(k, (3,))))
    sharded = draw(place(keys, grid, ("i", "j")))
    same(sharded, draw(keys))
    assert block_shapes(sharded) == {(2, 3)}


@pytest.mark.parametrize("dtype", [fnp.bfloat16, np.float16])
def test_narrow_floats_are_summed_as_widely_as_on_one_device(dtype):
    """Each device's term is too large, or too long, for the dtype. The sum is not."""
    x = np.array([[40960, 40960, 256, 1, -40960, -40960, -256, 0]], dtype)

    @fn.jit
    def sums(x):
        return x.sum(), x.mean()

    for found, expected in zip(sums(place(x, mesh_of(i=4), None, "i")), sums(x)):
        same(found, expected, dtype)


@eager_and_jitted
def test_an_empty_array_can_be_sharded(run, grid):
    x = place(np.zeros((0, 4), np.float32), grid, "i", "j")
    same(run(lambda x: x.sum(0) + 1, x), np.ones(4))


@pytest.mark.parametrize("spec", [(), ("i",), ("i", "j")], ids=str)
def test_donation_deletes_the_argument_and_spares_whatever_shares_its_memory(spec, grid):
    data, step = rand(0, 4, 4), fn.jit(lambda x: x + x.sum(), donate_argnums=0)
    source = fnp.asarray(data)
    x = place(source, grid, *spec)
    shard = x.addressable_shards[-1]
    once = step(x)
    assert x.is_deleted()
    holds(step(once), data + 18 * data.sum())
    same(source, data)
    same(shard.data, data[shard.index])


def test_an_effect_happens_once_in_order_and_sees_the_whole_array(grid):
    seen, x = [], rand(0, 4, 4)

    @fn.jit
    def f(x):
        fn.debug.callback(seen.append, x)
        return lax.fori_loop(0, 2, lambda k, y: (fn.debug.callback(seen.append, y.sum()), y + 1)[1], x)

    holds(f(place(x, grid, "i", "j")), x + 2)
    trees_close(seen, [x, x.sum(), x.sum() + 16])
    holds(fn.jit(lambda x: fn.pure_callback(np.flipud, fn.typeof(x), x))(place(x, grid, "i")), x[::-1])


@eager_and_jitted
def test_a_committed_array_decides_where_an_operation_runs(run):
    _, second, third, _ = fn.devices()[:4]
    x = rand(0, 3)
    with fn.default_device(third):
        free, bound = run(fnp.sin, x), run(fnp.add, fn.device_put(x, second), x)
    assert (free.device, free.committed, bound.device, bound.committed) == (third, False, second, True)
    assert run(fnp.add, free, bound).device == second
    close(run(fnp.add, free, place(x, mesh_of(i=3), "i")), np.sin(x) + x)


def test_threads_may_share_a_mesh(grid):
    f, totals = fn.jit(lambda x: x.sum()), {}

    def work(k):
        x = place(np.full((4, 4), k, np.float32), grid, "i", "j")
        totals[k] = {float(f(x)) for _ in range(20)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {0: {0}, 1: {16}, 2: {32}}
