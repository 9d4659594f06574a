"""A mistake raises JAX's exception type, and the message names the values involved and the way out."""

import inspect

import jax
import numpy as np
import pytest
from checks import f32, same

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

V, M = np.ones(3, np.float32), np.ones((4, 5), np.float32)


def leak(lib):
    kept = []
    lib.jit(kept.append)(V)
    return lib.numpy.sin(kept[0])


def custom(lib, kind, define):
    f = getattr(lib, kind)(lambda x: 2 * x)
    define(f)
    return lib.grad(lambda x: f(x).sum())(V)


def keep(carry, _):
    return carry, None


# Each mistake, as a function of the library, and what tinyfn's message must contain.
MISTAKES = {
    "if": (lambda j: j.jit(lambda x: 1 if x > 0 else 0)(1.0), ["bool[]", "lax.cond", "static_argnums"]),
    "if under vmap": (lambda j: j.vmap(lambda x: 1 if x > 0 else 0)(V), ["vmap of <lambda>", "lax.cond"]),
    "float": (lambda j: j.jit(lambda x: float(x))(1.0), ["Python float", "an argument"]),
    "float under grad": (lambda j: j.grad(lambda x: float(x) * x)(1.0), ["derivative", "stop_gradient"]),
    "range": (lambda j: j.jit(lambda n: range(n))(3), ["int32[]", "index or size"]),
    "numpy": (lambda j: j.jit(lambda x: np.sin(x))(V), ["float32[3]", "NumPy", "tinyfn.numpy"]),
    "leak": (leak, ["float32[3]", "jit of append", "must return"]),
    "assignment": (lambda j: j.jit(lambda x: x.__setitem__(0, 1))(V), [".at[i].set"]),
    "shapes": (lambda j: j.jit(lambda x, m: x + m[0])(V, M), ["(3,)", "(5,)"]),
    "product": (lambda j: j.jit(lambda x, m: m @ x)(V, M), ["(4, 5)", "(3,)"]),
    "string argument": (lambda j: j.jit(lambda opts: 0)({"mode": "a"}), ["opts['mode']", "static_argnums"]),
    "string result": (lambda j: j.jit(lambda: [1, "a"])(), ["result[1]", "str"]),
    "unhashable": (lambda j: j.jit(lambda k: 0, static_argnums=0)([1]), ["hashable", "list", "tuple"]),
    "static and donated": (lambda j: j.jit(lambda x: x, static_argnums=0, donate_argnums=0), ["both"]),
    "not a function": (lambda j: j.grad(V), ["needs a function", "ndarray"]),
    "vector loss": (lambda j: j.grad(lambda x: x)(V), ["float32[3]", "jacrev"]),
    "pair without has_aux": (lambda j: j.grad(lambda x: (x, x))(1.0), ["tuple", "has_aux"]),
    "has_aux without pair": (lambda j: j.grad(lambda x: x, has_aux=True)(1.0), ["has_aux", "pair"]),
    "integer input": (lambda j: j.grad(lambda p: 1.0)({"n": 1}), ["['n']", "int32", "float"]),
    "complex loss": (lambda j: j.grad(lambda x: x * 1j)(1.0), ["complex64", "holomorphic=True"]),
    "argnums": (lambda j: j.grad(lambda x: x, 1)(1.0), ["argnums=1"]),
    "bare primals": (lambda j: j.jvp(j.numpy.sin, V, V), ["tuples"]),
    "tangent shape": (lambda j: j.jvp(j.numpy.sin, (V,), (M,)), ["float32[4,5]", "float32[3]"]),
    "tangent dtype": (lambda j: j.jvp(j.numpy.sin, (V,), (np.float16(V),)), ["float16[3]", "float32[3]"]),
    "cotangent shape": (lambda j: j.vjp(j.numpy.sin, V)[1](M), ["float32[4,5]", "float32[3]"]),
    "sizes": (
        lambda j: j.vmap(lambda x, params: x)(V, {"w": M}),
        ["x has shape (3,)", "params['w'] has shape (4, 5)", "in_axes=None"],
    ),
    "scalar member": (lambda j: j.vmap(lambda x, rate: x)(V, 0.1), ["rate", "()", "in_axes=None"]),
    "in_axes": (lambda j: j.vmap(lambda a, b: a, (0,))(V, V), ["in_axes", "prefix"]),
    "nothing mapped": (lambda j: j.vmap(lambda x: x, None)(V), ["axis_size"]),
    "out_axes": (lambda j: j.vmap(lambda x: {"y": x}, out_axes=None)(V), ["result['y']", "differs"]),
    "carry dtype": (
        lambda j: j.lax.scan(lambda c, x: ({"h": c["h"] + x}, None), {"h": np.int32(0)}, V),
        ["carry['h']", "int32[]", "float32[]"],
    ),
    "carry shape": (
        lambda j: j.lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0], c[1][:2]), (0, V)),
        ["while_loop", "carry[1]", "float32[3]", "float32[2]"],
    ),
    "carry structure": (lambda j: j.lax.fori_loop(0, 2, lambda i, c: (c, c), 0), ["fori_loop", "structure"]),
    "no pair": (lambda j: j.lax.scan(lambda c, x: c, 0.0, V), ["pair (carry, y)"]),
    "lengths": (lambda j: j.lax.scan(keep, 0, [V, M]), ["xs[0] has shape (3,)", "xs[1] has shape (4, 5)"]),
    "no length": (lambda j: j.lax.scan(keep, 0), ["no xs and no length"]),
    "condition": (lambda j: j.lax.while_loop(lambda c: c < 1, lambda c: c, V), ["boolean scalar", "bool[3]"]),
    "predicate": (lambda j: j.lax.cond(V > 0, int, int), ["bool[3]", "where"]),
    "branch types": (
        lambda j: j.lax.cond(True, lambda: {"y": V}, lambda: {"y": M}),
        ["result['y']", "float32[3] in true_fun", "float32[4,5] in false_fun"],
    ),
    "branch structure": (lambda j: j.lax.switch(0, [lambda: V, lambda: (V,)]), ["branch 0", "branch 1"]),
    "branch is a value": (lambda j: j.lax.cond(True, 1, 2), ["must be a function"]),
    "float index": (lambda j: j.lax.switch(0.5, [int, int]), ["integer scalar", "float32"]),
    "no rule": (lambda j: custom(j, "custom_jvp", id), ["defjvp"]),
    "forward rule gives no pair": (
        lambda j: custom(j, "custom_jvp", lambda f: f.defjvp(lambda p, t: p[0])),
        ["pair"],
    ),
    "forward rule's shape": (
        lambda j: custom(j, "custom_jvp", lambda f: f.defjvp(lambda p, t: (p[0], t[0][:2]))),
        ["float32[2]", "float32[3]"],
    ),
    "backward rule's count": (
        lambda j: custom(j, "custom_vjp", lambda f: f.defvjp(lambda x: (x, None), lambda _, ct: (ct, ct))),
        ["backward rule", "structure"],
    ),
    "callback derivative": (lambda j: j.grad(lambda x: j.pure_callback(np.sin, x, x))(1.0), ["custom_jvp"]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_what_jax_raises_and_explains_itself(name):
    mistake, phrases = MISTAKES[name]
    with pytest.raises(Exception) as theirs:
        mistake(jax)
    with pytest.raises(Exception) as ours:
        mistake(fn)
    assert theirs.type.__name__ in [kind.__name__ for kind in ours.type.__mro__]
    assert [phrase for phrase in phrases if phrase not in str(ours.value)] == [], ours.value


@pytest.mark.parametrize(
    "error, phrase, mistake",
    [
        (ValueError, "batch_size", lambda: fn.vmap(abs, batch_size=0)),
        (TypeError, "linear", lambda: fn.linear_transpose(lambda x: x * x, 1.0)(1.0)),
        (ValueError, "vmap_method", lambda: fn.pure_callback(abs, V, V, vmap_method="all")),
        (RuntimeError, r"\(4, 5\)|4,5", lambda: fn.jit(lambda x: fn.pure_callback(lambda _: M, x, x))(V)),
        (RuntimeError, "int32", lambda: fn.jit(lambda x: fn.pure_callback(np.int32, x, x))(V)),
    ],
)
def test_other_mistakes_are_named(error, phrase, mistake):
    with pytest.raises(error, match=phrase):
        mistake()


def test_the_message_points_at_the_line_that_made_a_traced_value():
    def f(x):
        lines.append(inspect.currentframe().f_lineno + 1)
        positive = fnp.all(x > 0)
        return x if positive else -x

    lines = []
    with pytest.raises(fn.errors.TracerBoolConversionError) as raised:
        fn.jit(f)(V)
    assert f"{__file__}:{lines[0]} (f)" in str(raised.value)


def test_an_error_deep_in_transforms_leaves_no_trace_open():
    def body(carry, x):
        return lax.cond(x > 0, lambda: carry @ M, lambda: carry), None

    with pytest.raises(TypeError):
        fn.jit(fn.grad(lambda xs: fn.vmap(lambda x: lax.scan(body, x, x)[0])(xs).sum()))(V[None])
    assert not isinstance(fnp.ones(2) + 1, fn.core.Tracer)
    same(fn.grad(fnp.sum)(f32(1, 2)), [1, 1])
