"""Each kind of program under stacks of transforms, against finite differences and Python loops."""

import functools

import jax
import numpy as np
import pytest
from checks import close, i32, numeric_jacobian, rand, wide
from transforms.oracle import looped, trees_close

import tinyfn as fn
from tinyfn.test_util import check_grads

# The members take different branches, and stop their loops after different numbers of steps.
MEMBERS = np.float32([[0.9, -0.4, 0.3, 1.3], [-0.7, 0.2, 1.1, -0.1], [0.15, 0.8, -1.2, 0.5]])
REPEATED = i32(2, 0, 2)


def scan(lib, x):
    def step(carry, v):
        h, count = carry
        return (lib.numpy.tanh(h * x[0] + v), count + 1), h.sum() * count

    (h, _), ys = lib.lax.scan(step, (x[:2], 1), x, reverse=True)
    return ys + h[0]


def while_loop(lib, x):
    def grow(v):
        return 1.4 * v + 0.1 * lib.numpy.sin(x[::-1] * v)

    return lib.lax.while_loop(lambda v: v[0] ** 2 < 1, grow, x)


def fori_loop(lib, x):
    return lib.lax.fori_loop(1, 4, lambda i, v: v.at[i].set(lib.numpy.sin(v[i - 1]) * v[i]), x)


def traced_fori_loop(lib, x):
    return lib.lax.fori_loop(0, x.argmax(), lambda i, v: lib.numpy.cos(v) * x[i], x)


def cond(lib, x):
    return lib.lax.cond(x[0] > 0, lambda v: v * lib.numpy.sqrt(x[0]), lambda v: v * v[::-1], x)


def switch(lib, x):
    return lib.lax.switch(x.argmin() % 3, [lambda: x**3, lambda: lib.numpy.ones_like(x), lambda: x * x[1]])


def mapped(lib, x):
    return lib.lax.map(lambda v: lib.numpy.sin(v * x).sum(), x)


def mapped_in_batches(lib, x):
    return lib.lax.map(lambda v: lib.numpy.sin(v * x).sum(), x, batch_size=3)


def associative_scan(lib, x):
    def compose(f, g):
        return f[0] * g[0], g[0] * f[1] + g[1]

    return lib.lax.associative_scan(compose, (x, x[::-1]), reverse=True)[1]


def custom_jvp(lib, x):
    f = lib.custom_jvp(lambda a, b: lib.numpy.sin(a) * b)
    f.defjvps(lambda d, _, a, b: d * lib.numpy.cos(a) * b, lambda d, _, a, b: d * lib.numpy.sin(a))
    return f(x, x[::-1])


def checkpoint(lib, x):
    return lib.checkpoint(lambda v: lib.numpy.tanh(v @ x) * v)(x * x)


def nested(outer, inner):
    """`inner` in the body of a scan, a while loop, a branch, a checkpoint or a map."""

    def program(lib, x):
        def body(v):
            return lib.numpy.sin(inner(lib, v)) + 0.1 * x

        match outer:
            case "scan":
                return lib.lax.scan(lambda c, _: (body(c), c), x, length=2)[1].sum(0) * x
            case "while_loop":
                return lib.lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, body(c[1])), (x[0], x))[1]
            case "cond":
                return lib.lax.cond(x[1] > 0, body, lambda v: v * v, x)
            case "checkpoint":
                return lib.checkpoint(body)(x)
        return lib.vmap(body)(lib.numpy.stack([x, 0.9 * x[::-1]])).prod(0)

    return program


def updated(method):
    indices = REPEATED[:2] if method in ("set", "multiply", "divide", "power") else REPEATED

    def program(lib, x):
        options = {"unique_indices": True} if len(indices) == 2 else {}
        return getattr((x * x + 0.5).at[indices], method)(x[: len(indices)] + 1.25, **options) * x

    return program


def padded(mode):
    return lambda lib, x: lib.numpy.pad(x * x[::-1] + x, (5, 2), mode) ** 2


BASIC = [scan, while_loop, fori_loop, traced_fori_loop, cond, switch, mapped, mapped_in_batches]
PROGRAMS = {f.__name__: f for f in [*BASIC, associative_scan, custom_jvp, checkpoint]}
PROGRAMS |= {
    f"{inner.__name__} in {outer}": nested(outer, inner)
    for outer in ("scan", "while_loop", "cond", "checkpoint", "vmap")
    for inner in (scan, while_loop, cond)
}
ARRAY_PROGRAMS = {
    "sort": lambda lib, x: lib.numpy.sort(x) ** 2 * x,
    "sort by key": lambda lib, x: lib.lax.sort((x, x**3), num_keys=1)[1],
    "repeat": lambda lib, x: lib.numpy.repeat(x, i32(2, 0, 1, 3), total_repeat_length=6) ** 3,
}
ARRAY_PROGRAMS |= {
    name: lambda lib, x, name=name: getattr(lib.lax, name)(x * x, reverse=True) * x
    for name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
}
ARRAY_PROGRAMS |= {
    f"at {method}": updated(method)
    for method in ("set", "add", "subtract", "multiply", "divide", "power", "min", "max")
}
ARRAY_PROGRAMS |= {
    f"pad {mode}": padded(mode)
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "mean", "maximum")
}


@pytest.fixture(params=PROGRAMS)
def program(request):
    return PROGRAMS[request.param]


@pytest.fixture
def f(program):
    return functools.partial(program, fn)


def test_values_and_forward_derivatives_match_jax(program, f):
    def with_slope(lib, f):
        return lib.jit(lib.vmap(lambda x: lib.jvp(f, (x,), (x[::-1],))))(MEMBERS)

    trees_close(with_slope(fn, f), with_slope(jax, functools.partial(program, jax)), 1e-4)


def test_vmap_equals_a_loop_inside_and_outside_grad(f):
    def total(x):
        return (f(x) * rand(0, 4)).sum()

    values, gradients = looped(fn.jit(fn.value_and_grad(total)))(MEMBERS)
    close(fn.vmap(total)(MEMBERS), values)
    close(fn.jit(fn.vmap(fn.grad(total)))(MEMBERS), gradients, 1e-4)
    close(fn.grad(lambda xs: fn.vmap(total)(xs).sum())(MEMBERS), gradients, 1e-4)


def test_both_modes_match_finite_differences_to_second_order(f):
    with fn.enable_x64():
        x, compiled = wide(MEMBERS[2]), fn.jit(f)
        gradient = fn.jit(fn.grad(lambda x: (f(x) ** 2).sum()))
        close(gradient(x), numeric_jacobian(lambda x: (wide(compiled(x)) ** 2).sum(), x))
        hessian, direction = numeric_jacobian(lambda x: wide(gradient(x)), x), wide(rand(0, 4))
        close(fn.jvp(gradient, (x,), (direction,))[1], hessian @ direction)
        close(fn.jit(fn.grad(lambda x: gradient(x) @ direction))(x), hessian @ direction)


@pytest.mark.parametrize("name", ARRAY_PROGRAMS)
def test_array_operations_have_second_derivatives_in_every_mix_of_modes(name):
    with fn.enable_x64():
        check_grads(functools.partial(ARRAY_PROGRAMS[name], fn), (wide(MEMBERS[0]),), 2)


@pytest.mark.parametrize("program", [scan, cond, custom_jvp, checkpoint])
def test_third_derivatives_in_every_mix_of_modes(f):
    with fn.enable_x64():
        check_grads(f, (wide(MEMBERS[0]),), 3)
