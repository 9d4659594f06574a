"""debug.print, debug.callback and pure_callback: each runs as often, and in the order, that Python would."""

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, i32, same

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import debug, lax
from tinyfn.experimental import io_callback


class Log(list):
    """`log(x)` records the value of `x` when the program gets there, and returns `x`."""

    def __call__(self, x):
        debug.callback(lambda value: self.append(value.tolist()), x)
        return x


@pytest.fixture
def log():
    return Log()


@eager_and_jitted
def test_print_formats_positions_names_trees_and_other_objects(run, capsys):
    run(lambda x: debug.print("{} {name} {:.2f} {t[0]}", x, x[0], name="text", t=(x.sum(),)), f32(1, 2))
    fn.effects_barrier()
    assert capsys.readouterr().out == "[1. 2.] text 1.00 3.0\n"


def test_equal_effects_are_neither_merged_nor_dropped_and_run_on_every_call(log):
    f = fn.jit(lambda x: (log(x), log(x + 1), log(x))[:0])
    f(1), f(5)
    assert log == [1, 2, 1, 5, 6, 5]


@eager_and_jitted
def test_effects_keep_their_order_across_loops_branches_and_calls(run, log):
    def step(c, x):
        lax.cond(x % 2 == 0, lambda: log(x), lambda: log(-x))
        return c + x, None

    def program(xs):
        total = lax.scan(step, log(fnp.array(0)), xs)[0]
        total = lax.while_loop(lambda v: v < 12, lambda v: log(v) + 1, total)
        return log(fn.jit(lambda v: log(100 * v))(total) + 1)

    run(program, i32(1, 2, 3, 4))
    assert log == [0, -1, 2, -3, 4, 10, 11, 1200, 1201]


@eager_and_jitted
def test_an_effect_in_a_while_loops_condition_runs_once_per_test(run, log):
    run(lambda x: lax.while_loop(lambda v: log(v) < 2, lambda v: log(v + 0.5) + 0.5, x), 0.0)
    assert log == [0, 0.5, 1, 1.5, 2]


@eager_and_jitted
def test_an_effect_that_ignores_the_carry_is_not_hoisted(run, log):
    run(lambda x, n: lax.fori_loop(0, n, lambda _, c: c + log(x), 0), 7, 3)
    run(lambda x, n: lax.fori_loop(0, n, lambda _, c: c + log(x), 0), 8, 0)
    assert log == [7, 7, 7]


@eager_and_jitted
@pytest.mark.parametrize("batch_size", [None, 2])
def test_under_vmap_only_members_that_get_there_have_the_effect(run, log, batch_size):
    def f(x):
        x = lax.cond(x > 1, log, lambda v: v, x)
        return lax.while_loop(lambda v: v < 2, lambda v: log(v - 10) + 11, x)

    same(run(fn.vmap(f, batch_size=batch_size), i32(0, 5, 1)), [2, 5, 2])
    assert sorted(log) == [-10, -9, -9, 5]


@eager_and_jitted
@pytest.mark.parametrize("transform", [fn.grad, fn.jacfwd, fn.hessian])
def test_differentiation_runs_an_effect_once(run, log, transform):
    def f(x):
        x = lax.scan(lambda c, _: (log(c) * c, None), log(x), length=2)[0]
        return lax.while_loop(lambda v: v < 100, lambda v: log(v) * v, x)

    run(transform(f), 2.0)
    assert log == [2, 2, 4, 16]


@eager_and_jitted
def test_a_checkpoint_does_not_repeat_an_effect(run, log):
    same(run(fn.grad(fn.checkpoint(lambda x: log(x * x) * x)), 2.0), 12)
    assert log == [4]


@eager_and_jitted
def test_a_reverse_rule_can_watch_the_cotangent_of_each_step(run, log):
    watch = fn.custom_vjp(lambda x: x)
    watch.defvjp(lambda x: (x, None), lambda _, ct: (log(ct),))
    run(fn.grad(lambda x: lax.fori_loop(0, 3, lambda _, c: 2 * watch(c), x)), 1.0)
    assert log == [2, 4, 8]


def test_a_callback_may_keep_its_argument_and_call_jitted_code():
    kept, double = [], fn.jit(lambda x: 2 * x)

    def step(_, c):
        debug.callback(lambda v: kept.extend([v, double(v)]), c)
        return c + 1

    fn.jit(lambda x: lax.fori_loop(1, 3, step, x))(np.ones(500, np.int32))
    same(kept, np.repeat([[1], [2], [2], [4]], 500, 1))


@eager_and_jitted
def test_pure_callback_takes_and_returns_trees_inside_a_loop(run):
    def host(pair, *, scale):
        return {"sorted": np.sort(pair[0] * scale), "count": int(pair[1]) + 1}

    def step(_, state):
        return fn.pure_callback(host, state, (state["sorted"], state["count"]), scale=-2.0)

    out = run(lambda x: lax.fori_loop(0, 3, step, {"sorted": x, "count": 0}), f32(1, 3, 2))
    same(out["sorted"], [-24, -16, -8], np.float32)
    same(out["count"], 3, np.int32)


def test_an_unused_or_untaken_pure_callback_does_not_run():
    def never(x):
        return fn.pure_callback(pytest.fail, x, x)

    same(fn.jit(lambda x: (never(x), lax.cond(x > 0, lambda v: v, never, x))[1])(1.0), 1)


@eager_and_jitted
@pytest.mark.parametrize("method", [None, "sequential", "broadcast_all", "expand_dims"])
def test_vmap_method_says_what_a_pure_callback_is_given(run, method):
    seen = []

    def host(x, k):
        seen.append((x.shape, k.shape))
        return np.asarray(x) * np.asarray(k)[..., None]

    f = fn.vmap(lambda x, k: fn.pure_callback(host, x, x, k, vmap_method=method), (0, None))
    same(run(f, np.ones((3, 2), np.float32), 4.0), np.full((3, 2), 4))
    stacks = {"broadcast_all": [((3, 2), (3,))], "expand_dims": [((3, 2), (1,))]}
    assert seen == stacks.get(method, [((2,), ())] * 3)


@eager_and_jitted
def test_an_io_callback_runs_for_each_member_and_step_even_if_its_result_is_unused(run):
    seen = []

    def count(x):
        seen.append(int(x))
        return np.int32(len(seen))

    def f(x):
        io_callback(count, x, -x)
        return fn.lax.scan(lambda c, _: (io_callback(count, c, c, ordered=True), None), x, length=2)[0]

    same(run(fn.vmap(f), np.array([7, 8], np.int32)), [5, 6])
    assert seen == [-7, -8, 7, 8, 3, 4]


@eager_and_jitted
def test_a_custom_rule_makes_a_pure_callback_differentiable(run):
    sinh = fn.custom_jvp(lambda x: fn.pure_callback(np.sinh, x, x))
    cosh = fn.custom_jvp(lambda x: fn.pure_callback(np.cosh, x, x))
    sinh.defjvps(lambda d, _, x: d * cosh(x))
    cosh.defjvps(lambda d, _, x: d * sinh(x))
    close(run(fn.grad(sinh), 1.0), np.cosh(1))
    close(run(fn.hessian(sinh), 1.0), np.sinh(1))


class Oops(Exception):
    pass


@pytest.mark.parametrize("wrap", [lambda f: f, fn.jit, lambda f: lambda x: fn.jit(fn.vmap(f))(x[None])[0]])
@pytest.mark.parametrize("pure", [False, True])
def test_an_exception_in_a_callback_stops_the_program_and_reaches_the_caller(wrap, pure):
    seen = []

    def host(v):
        seen.append(int(v))
        if v == 2:
            raise Oops("two")
        return v

    def step(v):
        return fn.pure_callback(host, v, v) + 1 if pure else debug.callback(host, v) or v + 1

    f = wrap(lambda x: lax.while_loop(lambda v: v < 5, step, x))
    with pytest.raises(Oops, match="two"):
        f(fnp.array(0))
    same(f(fnp.array(3)), 5)
    assert seen == [0, 1, 2, 3, 4]


@eager_and_jitted
def test_a_callback_may_take_and_return_float0(run):
    found = run(
        lambda x: fn.pure_callback(lambda v: np.zeros(v.shape, fn.float0), x, x), np.zeros(2, fn.float0)
    )
    assert (found.shape, found.dtype) == ((2,), fn.float0)
