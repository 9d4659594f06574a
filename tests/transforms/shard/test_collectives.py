"""Each collective's values and derivatives under vmap, pmap and shard_map, against NumPy and JAX."""

import jax
import numpy as np
import pytest
from checks import close, f32, rand, same
from meshes import mesh_of
from transforms.oracle import agrees_with_jax, trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax

# For each: the collective on one member's (4, 8) array, and every member's result from the stack of four.
COLLECTIVES = {
    "psum": (lambda x, a: lax.psum(x, a), lambda s: [s.sum(0)] * 4),
    "pmean": (lambda x, a: lax.pmean(x, a), lambda s: [s.mean(0)] * 4),
    "pmax": (lambda x, a: lax.pmax(x, a), lambda s: [s.max(0)] * 4),
    "pmin": (lambda x, a: lax.pmin(x, a), lambda s: [s.min(0)] * 4),
    "axis_index": (lambda x, a: x * lax.axis_index(a), lambda s: [k * x for k, x in enumerate(s)]),
    "all_gather": (lambda x, a: lax.all_gather(x, a, axis=1), lambda s: [np.stack(s, 1)] * 4),
    "tiled all_gather": (
        lambda x, a: lax.all_gather(x, a, axis=-1, tiled=True),
        lambda s: [np.hstack(s)] * 4,
    ),
    "psum_scatter": (lambda x, a: lax.psum_scatter(x, a), lambda s: s.sum(0)),
    "tiled psum_scatter": (
        lambda x, a: lax.psum_scatter(x, a, scatter_dimension=1, tiled=True),
        lambda s: np.hsplit(s.sum(0), 4),
    ),
    "all_to_all": (lambda x, a: lax.all_to_all(x, a, 0, 1), lambda s: s.transpose(1, 2, 0)),
    "tiled all_to_all": (
        lambda x, a: lax.all_to_all(x, a, 1, 0, tiled=True),
        lambda s: np.hsplit(np.vstack(s), 4),
    ),
    "ppermute": (
        lambda x, a: lax.ppermute(x, a, [(0, 2), (2, 3), (3, 1)]),
        lambda s: [0 * s[0], s[3], s[0], s[2]],
    ),
    "pshuffle": (lambda x, a: lax.pshuffle(x, a, [1, 3, 0, 2]), lambda s: s[[1, 3, 0, 2]]),
    "pswapaxes": (lambda x, a: lax.pswapaxes(x, a, 0), lambda s: s.swapaxes(0, 1)),
}


def by_shard_map(f, names, check_vma=True, **sizes):
    def block(x):
        return fn.tree.map(lambda y: y[None], f(x[0], names))

    return fn.shard_map(
        block, mesh=mesh_of(**sizes), in_specs=P(names), out_specs=P(names), check_vma=check_vma
    )


def by_vmap_inside_pmap(f):
    paired = fn.pmap(fn.vmap(lambda x: f(x, ("i", "j")), axis_name="j"), "i")
    return lambda s: fn.tree.map(lambda y: y.reshape(4, *y.shape[2:]), paired(s.reshape(2, 2, *s.shape[1:])))


MAPS = {
    "vmap": lambda f: fn.vmap(lambda x: f(x, "i"), axis_name="i"),
    "pmap": lambda f: fn.pmap(lambda x: f(x, "i"), "i"),
    "vmap inside pmap": by_vmap_inside_pmap,
    "shard_map": lambda f: by_shard_map(f, "i", i=4),
    "two mesh axes": lambda f: by_shard_map(f, ("i", "j"), i=2, j=2),
    "two mesh axes, reversed and unchecked": lambda f: by_shard_map(f, ("j", "i"), False, i=2, j=2),
}


def every_collective(x, axis):
    return {name: collective(x, axis) for name, (collective, _) in COLLECTIVES.items()}


def on_numpy(stack):
    return {name: np.stack(whole(stack)) for name, (_, whole) in COLLECTIVES.items()}


@pytest.mark.parametrize("how", MAPS)
def test_values_and_both_derivatives_equal_numpy(how):
    x, direction, step = rand(0, 4, 4, 8), rand(1, 4, 4, 8), 1e-6
    expected, moved = on_numpy(x.astype(float)), on_numpy(x + step * direction.astype(float))
    weights = {name: rand(2, *y.shape) for name, y in expected.items()}
    f = MAPS[how](every_collective)

    @fn.jit
    def derivatives(x):
        zeros, pull = fn.tree.map(fnp.zeros_like, weights), fn.vjp(f, x)[1]
        return *fn.jvp(f, (x,), (direction,)), {k: pull(zeros | {k: w})[0] for k, w in weights.items()}

    values, tangents, cotangents = derivatives(x)
    for name, value in expected.items():
        slope = (moved[name] - value) / step
        close(values[name], value)
        close(tangents[name], slope)
        close(np.vdot(cotangents[name], direction), np.vdot(weights[name], slope), atol=1e-3)


@pytest.mark.parametrize("how", ["vmap", "pmap", "two mesh axes"])
def test_values_without_jit_and_with_another_vmap_on_either_side(how):
    x = rand(0, 3, 4, 4, 8)
    expected = fn.tree.map(lambda *ys: np.stack(ys), *map(on_numpy, x))
    outside = fn.vmap(MAPS[how](every_collective))(x)
    inside = MAPS[how](lambda x, axis: fn.vmap(lambda x: every_collective(x, axis))(x))(x.swapaxes(0, 1))
    for name, value in expected.items():
        close(outside[name], value)
        close(np.swapaxes(inside[name], 0, 1), value)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, fnp.bfloat16, np.complex64])
def test_other_dtypes(dtype):
    x = np.random.default_rng(0).integers(0, 9, (4, 4, 8))
    x = (x + 1j * x[::-1] if dtype is np.complex64 else x).astype(dtype)
    names = ["psum", "all_gather", "psum_scatter", "tiled all_to_all", "ppermute"]
    results = MAPS["pmap"](lambda x, axis: [COLLECTIVES[name][0](x, axis) for name in names])(x)
    for name, result in zip(names, results):
        same(result, np.stack(COLLECTIVES[name][1](x)).astype(dtype), dtype)


def test_booleans_python_numbers_and_empty_arrays():
    def program(m):
        def member(x):
            moved = m.lax.ppermute(x > 0, "i", [(0, 1), (1, 0)])
            counts = m.lax.psum(x > 0, "i"), m.lax.psum(2, "i"), m.lax.axis_size("i"), m.lax.pmean(3.0, "i")
            return moved, counts, m.lax.all_gather(x > 0, "i"), m.lax.psum(x[:0], "i")

        return m.pmap(member, "i")

    agrees_with_jax(program, rand(0, 4, 3))


def test_keys_move_between_devices():
    keys = fn.random.split(fn.random.key(0), 4)
    words = np.asarray(fn.random.key_data(keys))
    moved = fn.pmap(lambda k: (lax.all_gather(k, "i"), lax.ppermute(k, "i", [(0, 1), (1, 2)])), "i")(keys)
    same(fn.random.key_data(moved[0]), [words] * 4)
    same(fn.random.key_data(moved[1]), [[0, 0], words[0], words[1], [0, 0]])


@pytest.mark.parametrize("count", [3, 4])
def test_a_large_sum_has_the_same_bits_on_every_device(count):
    x = rand(0, count, 70_001)
    total = np.asarray(fn.pmap(lambda x: lax.psum(x, "i"), "i")(x))
    close(total[0], x.sum(0))
    same(total, [total[0]] * count)


def test_combined_sums_may_depend_on_each_other_through_other_collectives():
    def program(m):
        def member(x, n):
            first, count = m.lax.psum((x, n), "i")
            second = m.lax.psum(m.lax.ppermute(first * x, "i", [(0, 1), (1, 2)]), "i")
            return m.lax.psum(second * x[0] + m.lax.psum(x[1], "i") * count, "i"), m.lax.psum(x * x, "i")

        return m.pmap(member, "i")

    agrees_with_jax(program, rand(0, 4, 3), np.arange(4, dtype=np.int32))


def test_an_inner_axis_hides_an_outer_one_of_its_name():
    x = rand(0, 4, 4)
    inner = fn.vmap(lambda x: lax.psum(x, "i"), axis_name="i")
    for outer in (fn.vmap, fn.pmap):
        result = outer(lambda x: inner(x) + 10 * lax.psum(x, "i"), axis_name="i")(x)
        close(result, x.sum(1)[:, None] + 10 * x.sum(0))


def test_a_jitted_function_follows_the_axis_that_it_is_called_under():
    mean = fn.jit(lambda x: lax.pmean(x, "i"))
    for outer, x in [(fn.pmap, f32(1, 2, 3, 6)), (fn.pmap, f32(1, 5)), (fn.vmap, f32(1, 2, 6))]:
        same(outer(mean, axis_name="i")(x), [3] * len(x))


PMAPS = {
    "axes": lambda m: m.pmap(lambda x, y: (x * y.sum(), y), in_axes=(1, None), out_axes=(1, None)),
    "trees": lambda m: (
        lambda x, y: m.pmap(lambda t, k: {"s": t["x"] + k}, in_axes=({"x": 0},))({"x": x}, k=y)
    ),
    "static": lambda m: lambda x, y: m.pmap(lambda x, n: x[:n], static_broadcasted_argnums=1)(x, 3),
    "captured": lambda m: lambda x, y: m.grad(lambda y: (m.pmap(lambda x: x * y)(x) ** 2).sum())(y),
    "grad inside": lambda m: m.pmap(m.grad(lambda x, y: m.lax.psum(x @ x * y, "i") * y), "i"),
    "shared weight": lambda m: m.pmap(m.grad(lambda x, y: (x @ y) ** 2, 1), in_axes=(0, None)),
}


@pytest.mark.parametrize("name", PMAPS)
def test_pmap_agrees_with_jax(name):
    x, y = rand(0, 4, 4), rand(1, 4)
    trees_close(PMAPS[name](fn)(x, y), PMAPS[name](jax)(x, y))


def test_pmaps_nest():
    x = rand(0, 2, 2, 3)
    nested = fn.pmap(
        fn.pmap(lambda x: lax.psum(x, "i") * lax.psum(x, "j") + lax.psum(x, ("i", "j")), "j"), "i"
    )
    close(nested(x), x.sum(0) * x.sum(1, keepdims=True) + x.sum((0, 1)))


def test_pmap_puts_each_entry_on_its_device_and_deletes_a_donated_argument():
    devices = fn.devices()[:2][::-1]
    double = fn.pmap(lambda x: 2 * x, devices=devices, donate_argnums=0)
    once = double(f32(1, 2))
    twice = double(once)
    assert once.is_deleted()
    assert {x.device: x.data.item() for x in twice.addressable_shards} == dict(zip(devices, [4, 8]))


def test_pmap_tells_apart_static_arguments_that_are_equal_but_trace_differently():
    x = np.ones(2, np.int32)
    scale = fn.pmap(lambda x, factors: x * factors[0], static_broadcasted_argnums=1)
    assert [scale(x, factors).dtype for factors in [(1,), (1.0,)]] == [np.int32, np.float32]
    divide = fn.pmap(lambda x, divisor: x / divisor, static_broadcasted_argnums=1)
    assert [divide(x, zero).tolist() for zero in (0.0, -0.0)] == [[np.inf] * 2, [-np.inf] * 2]
