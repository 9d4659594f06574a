"""What a custom rule or a callback takes from Python, it takes at the user's call."""

import types

import numpy as np
import pytest

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

SCALES = (2.0, 3.0, 5.0)


def scaling(kind, k):
    """`x * x * k()`, whose rule calls `k` too."""
    if kind == "custom_gradient":
        return fn.custom_gradient(lambda x: (x * x * k(), lambda ct: 2 * ct * x * k()))
    f = fn.custom_jvp(lambda x: x * x * k())
    if kind == "custom_vjp":
        f.defvjp(lambda x: (f(x), x), lambda x, ct: (2 * ct * x * k(),))
    else:
        f.defjvp(lambda xs, ds: (f(*xs), 2 * ds[0] * xs[0] * k()), symbolic_zeros=kind == "symbolic")
    return f


def in_a_loop(kind, source):
    """The sum of `x * x * k`, where each `k` reaches the rule through something that the loop then changes."""

    def f(x):
        total, holder, buffer = 0.0, types.SimpleNamespace(), np.zeros((), np.float32)
        for k in SCALES:
            holder.k = buffer[...] = k
            read = {"variable": lambda: k, "attribute": lambda: holder.k, "buffer": lambda: buffer}[source]
            total = total + scaling(kind, read)(x)
        return total

    return f


def after_a_plain_call(f):
    jitted = fn.jit(f)
    jitted(1.0)
    return jitted


AROUND = {
    "nothing": lambda f: f,
    "jit": fn.jit,
    "cached jit": after_a_plain_call,
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f: lambda x: lax.cond(x > 0, f, lambda x: x, x),
    "vmap": lambda f: lambda x: fn.vmap(f)(fnp.stack([x]))[0],
    "checkpoint": fn.checkpoint,
}


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("source", ["variable", "attribute", "buffer"])
@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp", "custom_gradient"])
def test_a_rule_made_in_a_python_loop_sees_its_own_step(kind, source, around):
    f = AROUND[around](in_a_loop(kind, source))
    assert tuple(map(float, fn.value_and_grad(f)(1.0))) == (10, 20)
    assert fn.grad(fn.grad(f))(1.0) == 20
    if kind == "custom_jvp":
        assert fn.jvp(f, (1.0,), (1.0,))[1] == 20 and fn.jit(fn.hessian(f))(1.0) == 20


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("source", ["variable", "buffer"])
def test_a_rule_with_symbolic_zeros_sees_its_own_step(source, around):
    assert fn.grad(AROUND[around](in_a_loop("symbolic", source)))(1.0) == 20


def test_a_backward_rule_that_branches_on_its_cotangent_sees_its_own_step_and_keeps_its_state():
    calls, seen = 0, np.zeros(3)

    def f(x):
        for step, k in enumerate(SCALES):

            def backward(_, ct):
                nonlocal calls
                factor = k if ct > 0 else 0.0
                calls, seen[step] = calls + 1, ct
                return (ct * factor,)

            scale = fn.custom_vjp(lambda x: x * k)
            scale.defvjp(lambda x: (x * k, None), backward)
            x = scale(x)
        return x

    assert fn.grad(f)(1.0) == 30 and calls == 3 and seen.tolist() == [15, 5, 1]


def test_a_buffer_that_changes_after_vjp_does_not_reach_the_pullback():
    buffer = np.float32([2, 3])
    f = fn.custom_vjp(lambda w, x: x * w, nondiff_argnums=(0,))
    f.defvjp(lambda w, x: (x * w, buffer), lambda w, saved, ct: (ct * (w + saved + buffer) / 3,))
    _, pull = fn.vjp(lambda x: f(buffer, x), fnp.ones(2))
    buffer[:] = 0
    assert pull(fnp.ones(2))[0].tolist() == [2, 3]


def test_a_linear_solve_made_in_a_python_loop_is_transposed_with_its_own_step():
    def f(b):
        holder = types.SimpleNamespace()
        for holder.k in SCALES:
            b = lax.custom_linear_solve(lambda v: v * holder.k, b, lambda _, b: b / holder.k, symmetric=True)
        return b

    assert fn.grad(f)(1.0) == pytest.approx(1 / 30)


def test_a_rule_may_close_over_a_traced_value_that_its_function_does_not():
    def f(x, limit):
        clipped = fn.custom_vjp(lambda x: x)
        clipped.defvjp(lambda x: (x, None), lambda _, ct: (fnp.minimum(ct, limit),))
        return 10 * clipped(x)

    assert fn.grad(fn.jit(f))(1.0, 2.0) == 2


def test_a_rule_that_no_derivative_needs_may_raise_or_call_itself():
    def unsupported(primals, tangents):
        raise NotImplementedError("no derivative")

    broken, circular = fn.custom_jvp(fnp.floor), fn.custom_jvp(fnp.sin)
    broken.defjvp(unsupported)

    @circular.defjvp
    def rule(primals, tangents):
        one = fn.grad(lambda y: y + circular(lax.stop_gradient(y)) + circular(lax.stop_gradient(2 * y)))
        return circular(*primals), tangents[0] * one(*primals)

    assert fn.grad(lambda x: x * broken(lax.stop_gradient(x)) + circular(x))(2.5) == 3
    with pytest.raises(NotImplementedError, match="no derivative"):
        fn.grad(broken)(2.5)


@pytest.mark.parametrize("around", sorted(AROUND.keys() - {"cached jit"}))
def test_a_callback_made_in_a_python_loop_sees_its_own_step(around):
    seen = []

    def f(x):
        buffer, total = np.zeros(1), 0.0
        for k in SCALES:
            buffer[0] = k
            fn.debug.callback(lambda _, given: seen.append((k, buffer[0], given[0])), x, buffer)
            total = total + x * fn.pure_callback(lambda _: np.float32(k + buffer[0]), x, lax.stop_gradient(x))
        return total

    assert AROUND[around](f)(fnp.float32(1)) == 20 and fn.grad(AROUND[around](f))(fnp.float32(1)) == 20
    assert seen == [(k, k, k) for k in SCALES] * 2


def test_a_callback_under_eager_grad_runs_at_its_call():
    def f(x):
        holder = types.SimpleNamespace()
        for holder.k in SCALES:
            x = x * fn.pure_callback(lambda _: np.float32(holder.k), x, lax.stop_gradient(x))
        return x

    assert fn.grad(f)(fnp.float32(1)) == 30


def test_a_callback_sees_what_changes_between_calls():
    epoch, table, seen = 0, np.zeros(2), []

    def log(x):
        table[epoch] = x
        seen.append(epoch)

    step = fn.jit(lambda x: fn.debug.callback(log, x))
    for epoch in range(2):
        step(epoch + 5.0)
    assert seen == [0, 1] and table.tolist() == [5, 6]


def test_a_callbacks_writes_reach_a_buffer_that_the_traced_function_writes_too():
    out = np.zeros(3)

    def write(v):
        out[0] += v

    @fn.jit
    def f(x):
        for _ in range(3):
            fn.debug.callback(write, x)
            out[2] += 1

    f(5.0), f(6.0)
    assert out.tolist() == [33, 0, 3]
    out[:] = 0
    f(1.0)
    assert out.tolist() == [3, 0, 0]


def test_a_backward_rule_that_branches_does_not_see_what_changes_after_vjp():
    k, buffer = 2.0, np.float32([3])
    f = fn.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, ct: (ct * k * buffer[0] if ct > 0 else ct,))
    _, pull = fn.vjp(f, 1.0)
    k = buffer[0] = 0.0
    assert pull(1.0)[0] == 6


@pytest.mark.parametrize("around", AROUND)
def test_the_effects_of_both_halves_of_a_reverse_rule_happen_once(around):
    seen = []
    f = fn.custom_vjp(lambda x: 2 * x)
    f.defvjp(
        lambda x: (2 * x, fn.debug.callback(lambda v: seen.append(("forward", v.item())), x)),
        lambda _, ct: (fn.debug.callback(lambda v: seen.append(("backward", v.item())), ct), (2 * ct,))[1],
    )
    assert fn.jit(fn.grad(AROUND[around](f)))(3.0) == 2 and seen == [("forward", 3), ("backward", 1)]


@pytest.mark.parametrize("around", AROUND)
def test_a_forward_rule_may_print_a_tangent_that_reverse_mode_never_has(around):
    f = fn.custom_jvp(lambda x: x * x)
    f.defjvp(lambda xs, ds: (xs[0] ** 2, fn.debug.callback(lambda _: None, ds[0]) or 2 * xs[0] * ds[0]))
    assert fn.grad(AROUND[around](f))(2.0) == fn.jvp(AROUND[around](f), (2.0,), (1.0,))[1] == 4
