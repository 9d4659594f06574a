"""The options and edges of loops and branches, and reverse mode through loops of unknown length."""

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, i32, rand, same
from transforms.oracle import agrees_with_jax, trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_trees_of_mixed_dtypes(reverse):
    def program(lib):
        def step(carry, x):
            key, draw = lib.random.split(carry["key"])
            total = carry["total"] + x[0] * x[1]["weight"] + lib.random.uniform(draw)
            return {"key": key, "total": total, "none": None}, (total > 1, [x[1]["weight"], 7])

        def run(xs):
            init = {"key": lib.random.key(0), "total": lib.numpy.zeros(2), "none": None}
            carry, ys = lib.lax.scan(step, init, xs, reverse=reverse)
            return carry["total"], ys

        return run

    agrees_with_jax(program, (rand(0, 4, 2), {"weight": np.int8([1, -2, 3, 0])}))


@pytest.mark.parametrize("axis, reverse", [(0, True), (1, False), (-1, True)])
def test_associative_scan_along_any_axis(axis, reverse):
    def program(lib):
        def compose(f, g):
            return {"scale": f["scale"] * g["scale"], "shift": g["scale"] * f["shift"] + g["shift"]}

        return lambda elems: lib.lax.associative_scan(compose, elems, reverse, axis % 2)

    agrees_with_jax(program, {"scale": rand(0, 5, 6), "shift": rand(1, 5, 6)})


@pytest.mark.parametrize(
    "bounds", [(2, 5), (np.int8(-3), np.int8(2)), (np.uint8(250), np.uint8(255))], ids=str
)
def test_fori_loop_counts_in_the_dtype_of_its_bounds(bounds):
    def program(lib):
        return lambda lo, hi: lib.lax.fori_loop(lo, hi, lambda i, c: (i, c[1] * 3 + i), (lo, np.int32(0)))

    agrees_with_jax(program, *bounds)


@eager_and_jitted
def test_a_number_is_a_true_predicate_unless_it_is_zero(run):
    same([run(lambda p: lax.cond(p, lambda: 1, lambda: 0), p) for p in (0, -3, 0.0, 0.25)], [0, 1, 0, 1])


@eager_and_jitted
def test_a_carry_may_be_passed_on_unchanged_duplicated_or_replaced_by_a_captured_array(run):
    def f(a, b, outside):
        return lax.fori_loop(0, 3, lambda _, c: (c[0], c[0], c[1] + c[3], outside), (a, b, b, b))

    same(run(f, f32(1, 1), f32(2, 2), f32(5, 5)), [[1, 1], [1, 1], [6, 6], [5, 5]])
    same(run(fn.grad(lambda *xs: f(*xs)[2].sum(), (0, 1, 2)), f32(1), f32(2), f32(5)), [[1], [0], [1]])


@eager_and_jitted
def test_updating_a_large_carry_leaves_the_initial_value_and_earlier_outputs_alone(run):
    def f(x):
        return x, *lax.scan(lambda c, i: (c.at[i].add(c[i - 1]), c), x, fnp.arange(1, 4))

    start, final, history = run(f, np.ones(5000, np.int32))
    same(start, np.ones(5000))
    same(final[:5], [1, 2, 3, 4, 1])
    same(history[:, :4], [[1, 1, 1, 1], [1, 2, 1, 1], [1, 2, 3, 1]])


@eager_and_jitted
def test_gradients_of_loops_that_never_run(run):
    def f(x, n):
        x = lax.scan(lambda c, v: (c * v * x, None), x, fnp.ones(0))[0]
        return lax.fori_loop(0, n, lambda _, c: fnp.sqrt(-c), 2 * x)

    same(run(fn.grad(f), 3.0, 0), 2)


@pytest.mark.parametrize("steps", [1, 2, 31, 32, 33, 600, 7000])
def test_reverse_mode_through_a_while_loop_matches_a_scan_of_that_length(steps):
    """The lengths lie on both sides of those where the saved states run out."""

    def step(i, state, w):
        x, v = state
        return x + 0.002 * v, v - 0.002 * w * fnp.sin(x + 0.01 * i)

    def energy(w, x, steps):
        x, v = lax.fori_loop(0, steps, lambda i, state: step(i, state, w), (x, fnp.zeros(2)))
        return (x * x + v * v).sum()

    gradient, args = fn.grad(energy, (0, 1)), (f32(1.5, 0.5), f32(0.3, -1))
    trees_close(fn.jit(gradient)(*args, steps), fn.jit(gradient, static_argnums=2)(*args, steps), 1e-4)


def test_reverse_mode_through_a_while_loop_keeps_no_value_per_step():
    def f(x):
        return lax.while_loop(lambda c: c[0] < 1000, lambda c: (c[0] + 1, fnp.sin(c[1])), (0, x))[1]

    assert sum(x.size for x in fn.tree.leaves(fn.vjp(f, fnp.ones(10))[1])) < 100


@eager_and_jitted
def test_a_while_loops_condition_may_capture_a_differentiated_value(run):
    def f(limit, rate):
        return lax.while_loop(lambda v: v < limit, lambda v: v * rate, 1.0)

    same(run(fn.grad(f, (0, 1)), 10.0, 2.0), [0, 32])


@eager_and_jitted
def test_a_reverse_rule_applies_at_every_step_of_a_while_loop(run):
    f = fn.custom_vjp(lambda x: x + 1)
    f.defvjp(lambda x: (f(x), x), lambda x, ct: (x * ct,))
    same(run(fn.grad(lambda x: lax.while_loop(lambda v: v < 5, f, x)), 1.0), 24)


@eager_and_jitted
def test_branches_of_a_switch_may_depend_on_different_arguments(run):
    def f(i, a, b):
        return lax.switch(i, [lambda: (a * a, 1.0), lambda: (0.0, b * b), lambda: (a * b, a)])

    jacobian = run(fn.vmap(fn.jacrev(f, (1, 2)), (0, None, None)), i32(0, 1, 2), 2.0, 5.0)
    same(jacobian, [[[4, 0, 5], [0, 0, 2]], [[0, 0, 1], [0, 10, 0]]])


@eager_and_jitted
@pytest.mark.parametrize("batch_size", [None, 0, 2])
def test_map_takes_and_returns_trees(run, batch_size):
    def f(xs):
        return lax.map(lambda x: {"dot": x[0] @ x[1]}, xs, batch_size=batch_size)["dot"]

    a, b = rand(0, 5, 3), rand(1, 5, 3)
    close(run(f, (a, b)), (a * b).sum(1))
