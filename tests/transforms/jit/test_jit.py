"""jit's arguments and cache, eval_shape and disable_jit."""

import dataclasses
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import f32, same, same_with_sign

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def counted(f):
    """`f`, and a list that grows each time its Python runs."""
    runs = []
    return functools.wraps(f)(lambda *args, **kwargs: runs.append(1) or f(*args, **kwargs)), runs


def repeat(x, times, *, axis=0):
    return fnp.concatenate([x] * times, axis)


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnames": "times"}, {"static_argnames": ["times", "axis"]}]
)
def test_a_static_argument_may_come_by_position_or_by_name(options):
    f = fn.jit(repeat, **options)
    same([f(f32(1), 2), f(f32(1), times=2), f(times=2, x=f32(1))], [[1, 1]] * 3)


def test_static_argnums_count_from_the_end():
    same(fn.jit(repeat, static_argnums=-1)(f32(1), 3), [1, 1, 1])


def test_each_static_value_is_traced_once():
    f, runs = counted(repeat)
    f = fn.jit(f, static_argnums=1)
    assert [len(f(f32(1), times)) for times in (1, 2, 1, 2, 3)] == [1, 2, 1, 2, 3]
    assert len(runs) == 3


def test_static_zero_and_negative_zero_are_different_arguments():
    f = fn.jit(lambda x, k: x * k[0], static_argnums=1)
    same_with_sign([f(1.0, (0.0,)), f(1.0, (-0.0,))], f32(0.0, -0.0))


def test_jit_with_options_is_a_decorator_that_keeps_the_name_and_signature():
    f = fn.jit(static_argnames="times")(repeat)
    assert f.__name__ == "repeat" and inspect.signature(f) == inspect.signature(repeat)
    same(f(f32(2), 2), [2, 2])


def test_keywords_are_traced_and_their_order_does_not_matter():
    f, runs = counted(lambda a, b: a - b)
    f = fn.jit(f)
    same([f(a=5, b=1), f(b=2, a=5)], [4, 3])
    assert len(runs) == 1


def test_a_registered_dataclass_retraces_only_for_its_static_fields():
    @fn.tree_util.register_dataclass
    @dataclasses.dataclass
    class Power:
        base: object
        exponent: int = dataclasses.field(metadata={"static": True})

        @fn.jit
        def value(self):
            runs.append(self.exponent)
            return self.base**self.exponent

    runs = []
    same([Power(2.0, 2).value(), Power(3.0, 2).value(), Power(2.0, 3).value()], [4, 9, 8])
    assert runs == [2, 3]


def test_wrapping_one_function_again_does_not_trace_it_again():
    f, runs = counted(lambda x: x + 1)
    same([fn.jit(f)(k) for k in range(3)], [1, 2, 3])
    assert len(runs) == 1


def test_one_trace_serves_grad_and_vmap():
    f, runs = counted(lambda x: x * x)
    f, x = fn.jit(f), np.float32(3)
    same([f(x), fn.grad(f)(x), fn.vmap(f)(x[None])[0]], [9, 6, 9])
    assert len(runs) == 1


@pytest.mark.parametrize("clear", [lambda f: f.clear_cache(), lambda f: fn.clear_caches()])
def test_clearing_the_cache_picks_up_a_changed_closure(clear):
    offset = [1]
    f = fn.jit(lambda x: x + offset[0])
    same(f(0), 1)
    offset[0] = 2
    same(f(0), 1)
    clear(f)
    same(f(0), 2)


def test_a_jitted_closure_over_a_tracer_is_not_reused_by_a_later_transform():
    cell = []
    inner = fn.jit(lambda y: cell[-1] * y)

    def outer(x):
        cell.append(x)
        return inner(x)

    same([fn.grad(outer)(3.0), fn.grad(outer)(5.0)], [6, 10])


@pytest.mark.parametrize("options", [{"donate_argnums": 0}, {"donate_argnames": "state"}])
@pytest.mark.parametrize("by_name", [False, True])
def test_donation_deletes_every_leaf_of_that_argument_and_no_other(options, by_name):
    step = fn.jit(lambda state, rate: fn.tree.map(lambda x: x * rate, state), **options)
    state, rate = {"a": fnp.ones(3), "b": fnp.full(2, 2.0)}, fnp.array(3.0)
    new = step(state=state, rate=rate) if by_name else step(state, rate)
    same(fnp.concatenate([new["a"], new["b"]]), [3, 3, 3, 6, 6])
    assert state["a"].is_deleted() and state["b"].is_deleted() and not rate.is_deleted()


def test_donation_leaves_other_holders_of_the_same_memory_alone():
    bump = fn.jit(lambda x: x + 1, donate_argnums=0)
    source = np.zeros(5000, np.float32)
    same(bump(source), np.ones(5000))
    x = fnp.zeros(5000) + 0
    reshaped, viewed = x.reshape(50, 100), np.asarray(x)
    same(bump(x), np.ones(5000))
    same([source, reshaped.ravel(), viewed], np.zeros((3, 5000)))


def test_an_array_may_be_donated_and_passed_again_in_one_call():
    x = fnp.arange(1000.0)
    same(fn.jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x), np.full(1000, 999))


def test_donation_inside_another_transform_deletes_nothing():
    x = fnp.array(3.0)
    same(fn.grad(fn.jit(lambda x: x * x, donate_argnums=0))(x), 6)
    same(x, 3)


def test_threads_trace_and_call_independently():
    shared = fn.jit(fn.grad(lambda x: (x**2).sum()))

    def work(k):
        return fn.jit(lambda x: shared(x) + k)(np.full(k + 1, k, np.float32)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[3 * k] * (k + 1) for k in range(8)]


def test_a_long_chain_does_not_reach_the_recursion_limit():
    def chain(x):
        for _ in range(1500):
            x = fnp.sin(x)
        return x

    x, slope = 1.0, 1.0
    for _ in range(1500):
        x, slope = np.sin(x), slope * np.cos(x)
    np.testing.assert_allclose(fn.jit(fn.grad(chain))(1.0), slope, rtol=1e-3)


def test_eval_shape_computes_nothing():
    def f(x, scale):
        fn.debug.callback(pytest.fail, "ran")
        return {"gram": x.T @ x * scale, "top": x.argmax(0), "weak": scale + 1}

    huge = fn.ShapeDtypeStruct((10**6, 10**5), np.float16)
    assert fn.eval_shape(f, huge, scale=2.0) == {
        "gram": fn.ShapeDtypeStruct((10**5, 10**5), np.float16),
        "top": fn.ShapeDtypeStruct((10**5,), np.int32),
        "weak": fn.ShapeDtypeStruct((), np.float32, weak_type=True),
    }


def test_a_jitted_functions_eval_shape_respects_static_arguments():
    assert fn.jit(repeat, static_argnums=1).eval_shape(f32(1, 2), 3).shape == (6,)


def test_disable_jit_gives_loops_and_branches_concrete_values():
    seen = []

    def note(x):
        seen.append(int(x))
        return x + 1

    @fn.jit
    def program(x):
        x = lax.scan(lambda c, _: (note(c), None), note(x), length=2)[0]
        x = lax.while_loop(lambda v: v < 5, note, lax.fori_loop(0, 1, lambda _, c: note(c), x))
        return lax.cond(x > 0, note, pytest.fail, x)

    with fn.disable_jit():
        same(program(fnp.array(0)), 6)
    assert seen == [0, 1, 2, 3, 4, 5]
