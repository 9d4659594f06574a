"""A large function with several uses is compiled once, and its calls give the results of the inlined function."""

import numpy as np
import pytest
from checks import close, rand, wide
from lowered import Lowered, like
from meshes import mesh_of
from native import ON_GPU

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.ir.body import all_bodies
from tinyfn.ir.ops import Op
from tinyfn.lower.program import Call, all_steps

DEPTH = 12
WS, X = rand(0, DEPTH, 16, 16) / 4, rand(1, 8, 16)


def block(x, w, m=fnp):
    for k in range(6):
        h = m.tanh(x @ w)
        x = x * 0.5 + (h - h.mean(-1, keepdims=True)) / (k + 1)
    return x


def stack(step):
    def model(ws, x):
        for w in ws:
            x = step(x, w)
        return x

    return model


def calls_in(lowered):
    """The FUNCTIONs that are left when kernels are formed, and how many different bodies they have."""
    bodies = all_bodies(lowered.compilation.after("specialise"))
    called = [x.arg.body for body in bodies for x in body.nodes if x.op is Op.FUNCTION]
    return len(called), len(set(called))


@pytest.mark.parametrize("wrap", [fn.jit, fn.checkpoint])
def test_repeated_layers_are_lowered_once(wrap):
    lowered = Lowered(stack(wrap(block)), list(WS), X)
    assert calls_in(lowered) == (DEPTH, 1)
    procedures = [step.procedure for step in all_steps(lowered.program.steps) if isinstance(step, Call)]
    assert ON_GPU or (len(procedures), len(set(procedures))) == (DEPTH, 1)
    close(fn.jit(stack(wrap(block)))(list(WS), X), stack(lambda x, w: block(x, w, np))(wide(WS), wide(X)))


def test_a_small_function_or_a_single_use_is_inlined():
    assert calls_in(Lowered(stack(fn.jit(lambda x, w: fnp.tanh(x @ w))), list(WS) * 20, X)) == (0, 0)
    assert calls_in(Lowered(fn.jit(stack(block)), list(WS), X)) == (0, 0)


AROUND = {
    "grad": lambda f: fn.grad(lambda ws, x: (f(ws, x) ** 2).sum(), (0, 1)),
    "vmap": lambda f: fn.vmap(lambda ws, row: f(ws, row[None]), (None, 0)),
    "per-example gradients": lambda f: fn.vmap(fn.grad(lambda ws, row: f(ws, row[None]).sum()), (None, 0)),
    "branch": lambda f: lambda ws, x: fn.lax.cond(x[0, 0] > 0, f, lambda ws, x: x, ws, x),
    "loop": lambda f: lambda ws, x: fn.lax.fori_loop(0, 2, lambda _, x: f(ws * 5, x), x),
}


@pytest.mark.parametrize("name", AROUND)
def test_calls_stay_calls_under_a_transform(name):
    shared = AROUND[name](stack(fn.jit(block)))
    count, distinct = calls_in(Lowered(shared, list(WS), X))
    assert count >= DEPTH - 1 and distinct <= 3
    with fn.disable_jit():
        expected = AROUND[name](stack(block))(list(WS), X)
    for a, b in zip(*map(fn.tree.leaves, (fn.jit(shared)(list(WS), X), expected)), strict=True):
        close(a, b, 1e-3, 1e-3 * float(abs(b).max()))


def test_functions_that_each_call_the_next_twice_take_linear_time():
    f = fn.jit(lambda x: x * 3 + 1)
    for _ in range(18):
        f = fn.jit(lambda x, inner=f: inner(inner(x)))
    expected = 1
    for _ in range(1 << 18):
        expected = (expected * 3 + 1) % (1 << 32)
    assert (
        sum(
            len(body.nodes) for body in all_bodies(Lowered(f, like((), "uint32")).compilation.after("inline"))
        )
        < 2000
    )
    assert ON_GPU or f(np.uint32(1)) == expected


def test_an_update_inside_a_call_costs_its_own_size():
    @fn.jit
    def step(state, w):
        table, x, i = state
        x = block(x, w)
        return table.at[i].set(x[0]), x, i + 1

    def work(rows):
        lowered = Lowered(stack(step), list(WS), (like((rows, 16)), X, 0))
        assert calls_in(lowered)[0] >= DEPTH - 1
        return lowered.work()

    assert work(20_000) - work(10_000) <= 10_000 * 16  # One copy, since the argument is not donated.
    table, x = np.zeros((1000, 16)), wide(X)
    found = fn.jit(stack(step))(list(WS), (table, X, 0))[0]
    for i, w in enumerate(WS):
        x = block(x, wide(w), np)
        table[i] = x[0]
    close(found, table)


def test_a_broadcast_is_not_stored_for_the_sake_of_a_call():
    spread = fn.jit(lambda x, w: block(x, w).ravel()[:, None] * fnp.arange(4096.0))

    def model(ws, x):
        return sum(spread(x, w).max() for w in ws)

    assert Lowered(model, list(WS), X).temporary_bytes < X.size * 4096 * 4 / 8


def test_effects_inside_calls_keep_their_order():
    seen = []

    @fn.jit
    def step(x, w):
        fn.debug.callback(lambda v: seen.append(float(v)), w[0, 0])
        return block(x, w)

    fn.jit(stack(step))(list(WS), X)
    assert seen == WS[:, 0, 0].tolist()


def test_an_error_in_a_call_stops_the_program():
    seen = []

    def refuse(v):
        seen.append(v)
        raise KeyError("refused")

    step = fn.jit(lambda x, w: block(x, fn.pure_callback(refuse, w, w)))
    with pytest.raises(KeyError, match="refused"):
        fn.jit(stack(step))(list(WS), X)
    assert len(seen) == 1


def test_calls_are_partitioned():
    x = fn.device_put(X, fn.NamedSharding(mesh_of(data=2), fn.P("data")))
    gradient = AROUND["grad"](stack(fn.jit(block)))
    assert fn.jit(gradient).lower(list(WS), x).as_text("specialise").count("= function(") >= DEPTH
    for a, b in zip(*(fn.tree.leaves(f(list(WS), y)) for f, y in [(fn.jit(gradient), x), (gradient, X)])):
        close(a, b, 1e-3, 1e-3 * float(abs(b).max()))
