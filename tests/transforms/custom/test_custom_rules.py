"""custom_jvp, custom_vjp, custom_gradient and closure_convert.

Most rules here are deliberately not the true derivative, so that a result shows which was used.
"""

import functools

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, rand, same
from transforms.oracle import agrees_with_jax

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.custom_derivatives import SymbolicZero


def with_forward_rule(lib):
    @lib.custom_jvp
    def f(x, scale):
        return lib.numpy.sin(x) * scale

    @f.defjvp
    def rule(primals, tangents):
        return f(*primals), 3 * primals[0] * tangents[0] + f(*primals) * tangents[1]

    return f


def with_reverse_rule(lib):
    @lib.custom_vjp
    def f(x, scale):
        return lib.numpy.sin(x) * scale

    def forward(x, scale):
        y = f(x, scale)
        return y, {"x": x, "y": y}

    f.defvjp(forward, lambda kept, ct: (3 * kept["x"] * ct, kept["y"] * ct))
    return f


def with_gradient(lib):
    @lib.custom_gradient
    def f(x, scale):
        return lib.numpy.sin(x) * scale, lambda ct: (3 * x * ct, scale * ct)

    return f


PLACES = {
    "plain": lambda lib, f, x: f(x, x * x),
    "constant argument": lambda lib, f, x: f(x, np.float32(2)) * x,
    "jit": lambda lib, f, x: lib.jit(f)(x, x * x),
    "vmap": lambda lib, f, x: lib.vmap(f)(x * f32(1, 2), x + f32(3, 4)).prod(),
    "scan": lambda lib, f, x: lib.lax.scan(lambda c, v: (f(c, v * x), c), x, f32(1, 2))[0],
    "cond": lambda lib, f, x: lib.lax.cond(x > 0, f, lambda a, b: a, x, x * x),
    "checkpoint": lambda lib, f, x: lib.checkpoint(f)(x, x * x) ** 2,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("define", [with_forward_rule, with_reverse_rule])
def test_a_rule_is_used_wherever_its_function_is_called(define, place):
    def program(lib):
        return lib.vmap(lib.value_and_grad(functools.partial(PLACES[place], lib, define(lib))))

    agrees_with_jax(program, f32(0.7, -0.4))


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("define", [with_forward_rule, with_reverse_rule, with_gradient])
def test_a_rule_can_itself_be_differentiated(define, outer):
    def program(lib):
        return getattr(lib, outer)(lib.grad(lambda x: define(lib)(x, x * x)))

    if define is with_reverse_rule and outer == "jacfwd":  # The forward pass calls a reverse-only function.
        with pytest.raises(TypeError, match="defjvp"):
            program(fn)(0.7)
    else:
        agrees_with_jax(program, np.float32(0.7))


@eager_and_jitted
@pytest.mark.parametrize("kind", [fn.custom_jvp, fn.custom_vjp])
def test_a_function_with_both_rules_uses_the_one_for_the_mode(run, kind):
    f = kind(lambda x: x + 1)
    f.defjvp(lambda primals, tangents: (f(*primals), 10 * tangents[0]))
    f.defvjp(lambda x: (f(x), None), lambda _, ct: (100 * ct,))

    def twice(x):
        return lax.fori_loop(0, 2, lambda _, v: f(v), x)

    same([run(g, 0.0) for g in (twice, fn.jacfwd(twice), fn.grad(twice))], [2, 100, 10_000])
    same(run(lambda x: fn.linearize(f, x)[1](1.0), 0.0), 10)


@eager_and_jitted
@pytest.mark.parametrize("options", [{"nondiff_argnums": (1,)}, {"nondiff_argnames": ("activation",)}])
def test_nondiff_arguments_reach_the_rules_first_and_need_not_be_arrays(run, options):
    forward = fn.custom_jvp(lambda x, activation: activation(x), **options)
    forward.defjvp(
        lambda activation, primals, tangents: (activation(*primals), activation(7.0) * tangents[0])
    )
    reverse = fn.custom_vjp(lambda x, activation: activation(x), **options)
    reverse.defvjp(lambda x, activation: (activation(x), x), lambda activation, x, ct: (activation(x) * ct,))
    same(run(fn.grad(lambda x: forward(x, fnp.square)), 3.0), 49)
    same(run(fn.grad(lambda x: reverse(x, activation=fnp.square)), 3.0), 9)


@eager_and_jitted
def test_defaults_and_keywords_reach_a_rule_by_position(run):
    f = fn.custom_jvp(lambda x, a=2.0, b=3.0: x)
    f.defjvp(lambda primals, tangents: (primals[0], primals[1] * primals[2] * tangents[0]))
    same(run(fn.grad(lambda x: f(x) + f(b=50.0, x=x)), 1.0), 106)


@eager_and_jitted
def test_trees_integers_and_unused_results_pass_through_a_reverse_rule(run):
    @fn.custom_vjp
    def f(tree, index):
        return {"picked": tree["a"][index], "index": index + 1, "unused": tree["b"]}

    def backward(index, ct):
        assert ct["index"].dtype == fn.float0
        return {"a": fnp.zeros(3).at[index].set(5 * ct["picked"] + ct["unused"]), "b": None}, None

    f.defvjp(lambda tree, index: (f(tree, index), index), backward)
    gradient = run(fn.grad(lambda tree, i: f(tree, i)["picked"]), {"a": f32(1, 2, 3), "b": 4.0}, 1)
    same(gradient["a"], [0, 5, 0])
    same(gradient["b"], 0)


def test_symbolic_zeros_tell_a_forward_rule_which_arguments_vary():
    seen, f = [], fn.custom_jvp(lambda a, b: a * b)

    def rule(primals, tangents):
        seen.append([isinstance(d, SymbolicZero) for d in tangents])
        return f(*primals), sum(d for d in tangents if not isinstance(d, SymbolicZero))

    f.defjvp(rule, symbolic_zeros=True)
    same(fn.grad(f, 1)(2.0, 3.0), 1)
    assert seen == [[True, False]]


def test_rules_may_branch_on_values_outside_jit():
    f = fn.custom_vjp(lambda x: x if x > 0 else -x)
    f.defvjp(lambda x: (f(x), x), lambda x, ct: (ct * (2 if x > 0 else 3) if ct > 0 else ct,))
    same([fn.grad(f)(1.0), fn.grad(f)(-1.0), fn.grad(lambda x: -f(x))(1.0)], [2, 3, -1])
    with pytest.raises(fn.errors.TracerBoolConversionError):
        fn.jit(lambda ct: fn.vjp(f, 1.0)[1](ct))(1.0)


@eager_and_jitted
def test_two_calls_on_one_value_each_apply_a_nonlinear_reverse_rule(run):
    clip = fn.custom_vjp(lambda x: x)
    clip.defvjp(lambda x: (x, None), lambda _, ct: (fnp.clip(ct, -1, 1),))
    same(run(fn.grad(lambda x: 5 * clip(x) + 7 * clip(x)), 1.0), 2)


@eager_and_jitted
def test_a_rule_may_close_over_a_mapped_value(run):
    def f(slope, x):
        g = fn.custom_vjp(lambda v: v * slope)
        g.defvjp(lambda v: (g(v), None), lambda _, ct: (ct * slope * 10,))
        return fn.grad(g)(x)

    same(run(fn.vmap(f), f32(1, 2), f32(5, 5)), [10, 20])


@eager_and_jitted
def test_closure_convert_lets_a_reverse_rule_reach_captured_values(run):
    @functools.partial(fn.custom_vjp, nondiff_argnums=(0,))
    def fixed_point(step, *values):
        return lax.fori_loop(0, 40, lambda _, x: step(x, *values), 1.0)

    def forward(step, *values):
        x = fixed_point(step, *values)
        return x, (x, values)

    def backward(step, kept, ct):
        x, values = kept
        slope, *others = fn.vjp(step, x, *values)[1](ct)
        return tuple(d / (1 - slope / ct) for d in others)

    fixed_point.defvjp(forward, backward)

    def root(a):
        step, values = fn.closure_convert(lambda x: (x + a / x) / 2, 1.0)
        return fixed_point(step, *values)

    close(run(fn.value_and_grad(root), 9.0), [3, 1 / 6])


@eager_and_jitted
def test_custom_gradient_of_one_array_returns_it_bare(run):
    @fn.custom_gradient
    def reverse_gradient(x):
        return x, lambda ct: -ct * x

    x = rand(0, 3)
    same(run(fn.grad(lambda x: reverse_gradient(x).sum()), x), -x)


def test_rules_are_not_traced_unless_a_derivative_is_taken():
    f = fn.custom_vjp(lambda x: 2 * x)
    f.defvjp(pytest.fail, pytest.fail)
    same(fn.jit(fn.vmap(f))(f32(1, 2)), [2, 4])
    same(fn.grad(lambda x: x * f(3.0))(1.0), 6)
