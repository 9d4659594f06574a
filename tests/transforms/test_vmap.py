"""vmap's axes, batch_size, and members that take different paths."""

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, i32, rand, same
from transforms.oracle import agrees_with_jax, looped, trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def test_axes_are_prefixes_of_the_arguments_and_the_result():
    def program(lib):
        def f(tree, shared, *, keyword):
            return {"sum": tree["a"] + tree["b"][0] * tree["b"][1] + keyword, "same": [shared * 2, None]}

        mapped = lib.vmap(f, ({"a": 1, "b": (0, None)}, None), {"sum": 1, "same": None})
        return lambda tree, shared, keyword: mapped(tree, shared, keyword=keyword)

    agrees_with_jax(program, {"a": rand(0, 2, 3), "b": (rand(1, 3, 2), rand(2, 2))}, rand(3, 4), rand(4, 3))


def test_nested_maps_put_their_axes_where_jax_does():
    def program(lib):
        inner = lib.vmap(lambda a, b: a @ b, (2, None), 1)
        return lib.vmap(lib.vmap(inner, (None, 0), -1), (0, 2), 2)

    agrees_with_jax(program, rand(0, 2, 3, 4, 5), rand(1, 6, 4, 2))


@eager_and_jitted
def test_axis_size_stands_in_for_a_mapped_argument(run):
    same(run(fn.vmap(lambda w: w + 1, None, axis_size=3), f32(1, 2)), [[2, 3]] * 3)


def test_what_does_not_depend_on_a_member_stays_concrete():
    def f(x, n, mode):
        return x * int(n + 1) if mode == "scale" else x

    same(fn.vmap(f, (0, None, None))(f32(1, 2), fnp.array(2), "scale"), [3, 6])


@eager_and_jitted
def test_random_numbers_equal_those_of_each_key(run):
    def draw(key):
        first, second = fn.random.split(key)
        return fn.random.normal(first, (3,)), fn.random.permutation(second, 5)

    keys = fn.random.split(fn.random.key(0), 4)
    trees_close(run(fn.vmap(draw), keys), looped(draw)(keys))


@eager_and_jitted
@pytest.mark.parametrize("batch_size", [1, 3, 7, 20])
def test_batch_size_changes_neither_values_nor_gradients(run, batch_size):
    def total(w, xs, **options):
        ys, count = fn.vmap(lambda x: (fnp.tanh(w @ x), (x > 0).sum()), 1, (1, 0), **options)(xs)
        return (ys**2).sum(), (ys, count)

    both, args = fn.grad(total, (0, 1), has_aux=True), (rand(0, 2, 3), rand(1, 3, 7))
    trees_close(run(lambda *args: both(*args, batch_size=batch_size), *args), run(both, *args))


def test_batch_size_limits_how_many_members_exist_at_once():
    sizes = []

    def spy(x):
        return fn.pure_callback(lambda v: sizes.append(len(v)) or v, x, x, vmap_method="broadcast_all")

    same(fn.jit(fn.vmap(spy, batch_size=4))(np.arange(10.0)), np.arange(10))
    assert max(sizes) == 4


def test_under_batch_size_reverse_mode_keeps_no_intermediate_of_any_member():
    def kept(**options):
        f = fn.vmap(lambda x: fnp.sin(fnp.outer(x, x)).sum(), **options)
        return sum(x.size for x in fn.tree.leaves(fn.vjp(f, fnp.ones((8, 30)))[1]))

    assert kept(batch_size=2) <= 8 * 30 < 8 * 30 * 30 <= kept()


def collatz_steps(n):
    def step(carry):
        n, count = carry
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda carry: carry[0] > 1, step, (n, 0))[1]


@eager_and_jitted
@pytest.mark.parametrize("members", [0, 1, 37, 1000])
def test_divergent_members_give_the_result_of_a_python_loop(run, members):
    def reference(n):
        return 0 if n <= 1 else 1 + reference(3 * n + 1 if n % 2 else n // 2)

    starts = np.arange(members, dtype=np.int32)
    same(run(fn.vmap(collatz_steps), starts), [reference(n) for n in range(members)])


@eager_and_jitted
def test_a_finished_member_leaks_no_nan_into_a_shared_gradient(run):
    def descend(w, x):  # One step more would take the root of a negative number.
        return lax.while_loop(lambda v: v > 0, lambda v: fnp.sqrt(v) * w - 1, x)

    xs = f32(-1, 0.5, 30, 900)
    expected = looped(lambda x: fn.jacfwd(descend)(0.9, x))(xs).sum()
    close(run(fn.grad(lambda w: fn.vmap(descend, (None, 0))(w, xs).sum()), 0.9), expected)
    assert np.isfinite(expected)


@eager_and_jitted
def test_a_shared_predicate_with_mapped_operands(run):
    def f(p, n, x):
        return lax.cond(p, lambda: lax.fori_loop(0, n, lambda _, v: 2 * v, x), lambda: 7.0)

    mapped = fn.vmap(f, (None, None, 0))
    same([run(mapped, p, 3, f32(1, 2)) for p in (True, False)], [[8, 16], [7, 7]])


@eager_and_jitted
def test_each_member_gathers_and_scatters_with_its_own_indices(run):
    def f(table, i, v):
        return table.at[i].add(v)[i[::-1]], lax.dynamic_slice(table, (i[0],), (2,))

    table, indices, values = f32(1, 2, 3, 4), i32([0, 0], [3, 1], [9, -1]), rand(0, 3, 2)
    expected = looped(lambda i, v: f(fnp.asarray(table), i, v))(indices, values)
    trees_close(run(fn.vmap(f, (None, 0, 0)), table, indices, values), expected)
