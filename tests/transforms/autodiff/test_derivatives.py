"""The interfaces of grad, jvp, vjp, linearize, linear_transpose, the Jacobians and check_grads."""

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, i32, rand, same
from transforms.oracle import agrees_with_jax

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.test_util import check_grads

PARAMS, X = {"w": rand(0, 2, 3), "b": (rand(1, 2), rand(2))}, rand(3, 3)


def model(lib, params, x):
    h = lib.numpy.tanh(params["w"] @ x + params["b"][0])
    return {"h": h, "energy": (h * h).sum() * params["b"][1]}


@pytest.mark.parametrize("argnums", [0, -1, (1,), (1, 0)], ids=str)
@pytest.mark.parametrize("transform", ["grad", "value_and_grad", "hessian"])
def test_derivatives_of_a_scalar_have_jaxs_structure(transform, argnums):
    def program(lib):
        return getattr(lib, transform)(lambda p, x: model(lib, p, x)["energy"], argnums)

    agrees_with_jax(program, PARAMS, X)


@pytest.mark.parametrize("argnums", [0, (1, 0)], ids=str)
@pytest.mark.parametrize("transform", ["jacfwd", "jacrev", "hessian"])
def test_jacobians_of_a_tree_with_aux_have_jaxs_structure(transform, argnums):
    def program(lib):
        return getattr(lib, transform)(lambda p, x: (model(lib, p, x), [x.argmax(), 2 * x]), argnums, True)

    agrees_with_jax(program, PARAMS, X)


@pytest.mark.parametrize("transform", ["grad", "jacfwd", "jacrev", "hessian"])
def test_holomorphic_derivatives(transform):
    def program(lib):
        return getattr(lib, transform)(lambda z: (lib.numpy.sin(z) * z[::-1]).sum(), holomorphic=True)

    agrees_with_jax(program, np.complex64([1 + 0.5j, -0.3j]))


def test_jvp_vjp_and_linearize_return_aux_last():
    def program(lib):
        def f(p, x):
            return model(lib, p, x), x.sum()

        def every(p, x):
            y, push, linearize_aux = lib.linearize(f, p, x, has_aux=True)
            _, pull, vjp_aux = lib.vjp(f, p, x, has_aux=True)
            return lib.jvp(f, (p, x), (p, x), has_aux=True), push(p, x), linearize_aux, pull(y), vjp_aux

        return every

    agrees_with_jax(program, PARAMS, X)


@pytest.mark.parametrize("transform", [fn.jacfwd, fn.jacrev, fn.grad])
def test_keywords_and_other_arguments_pass_through_undifferentiated(transform):
    f = transform(lambda name, x, *, power: len(name) * x**power, 1)
    same(f("ab", 2.0, power=3), 24)


def test_aux_may_hold_objects_that_are_not_arrays():
    gradient, aux = fn.grad(lambda x: (x * x, {"label": "text", "x": x + 1}), has_aux=True)(3.0)
    assert gradient == 6 and aux == {"label": "text", "x": 4}


def test_an_outer_derivative_sees_through_aux():
    same(fn.grad(lambda x: fn.grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0), 12)


def test_integers_have_float0_derivatives():
    for_x, for_i = fn.grad(lambda x, i: x[i].sum(), (0, 1), allow_int=True)(fnp.ones(3), i32(0, 0))
    same(for_x, [2, 0, 0])
    assert (for_i.shape, for_i.dtype) == ((2,), fn.float0)
    _, (product, index) = fn.jvp(lambda x, i: (x * i, i + 1), (2.0, 3), (1.0, np.zeros((), fn.float0)))
    assert product == 3 and index.dtype == fn.float0


def test_a_pullback_is_a_pytree_that_crosses_jit():
    pull = fn.jit(lambda x: fn.vjp(fnp.sin, x)[1])(X)
    close(fn.jit(lambda pull, ct: pull(ct))(pull, f32(1, 2, 3))[0], np.cos(X) * [1, 2, 3])


LINEAR = {
    "product": lambda lib, x: PARAMS["w"] @ x / 4,
    "movement": lambda lib, x: lib.numpy.pad(lib.numpy.tile(x[::-1], (2, 1)).T, 1),
    "indexing": lambda lib, x: lib.numpy.zeros(4).at[i32(3, 3, 0)].add(x[i32(2, 2, 1)]),
    "cumsum": lambda lib, x: -x.cumsum() - x.sum(),
    "jit": lambda lib, x: lib.jit(lambda a, b: a * b)(x, X),
    "scan": lambda lib, x: lib.lax.scan(lambda c, v: (2 * c + v, c), x[0], x)[1],
    "cond": lambda lib, x: lib.lax.cond(X[0] > 0, lambda v: v[::-1], lambda v: 3 * v, x),
    "vmap": lambda lib, x: lib.vmap(lambda row: row * x)(PARAMS["w"]),
}


@eager_and_jitted
@pytest.mark.parametrize("name", LINEAR)
def test_linear_transpose_gives_the_transposed_matrix(run, name):
    def f(x):
        return LINEAR[name](fn, x)

    columns = np.stack([f(unit) for unit in fnp.eye(3)])
    ct = rand(4, *columns.shape[1:])
    transposed = fn.linear_transpose(f, fn.ShapeDtypeStruct((3,), np.float32))
    close(run(transposed, ct)[0], columns.reshape(3, -1) @ ct.ravel())
    close(run(fn.linear_transpose(lambda c: transposed(c)[0], ct), X)[0], f(fnp.asarray(X)))


@eager_and_jitted
def test_stop_gradient_holds_for_a_tree_at_every_order(run):
    def f(x):
        held = lax.stop_gradient({"a": x, "b": [x * x]})
        return x * x * held["a"] + held["b"][0]

    same([run(g, 3.0) for g in (f, fn.grad(f), fn.jacfwd(f), fn.hessian(f))], [36, 18, 18, 6])


def test_a_jacobian_with_an_empty_side():
    for jacobian in (fn.jacfwd, fn.jacrev):
        assert jacobian(lambda x: x.sum() + fnp.ones(2))(fnp.ones(0)).shape == (2, 0)
        assert jacobian(lambda x: x[:0])(fnp.ones(3)).shape == (0, 3)


def sine_with_slope(slope):
    f = fn.custom_jvp(fnp.sin)
    f.defjvp(lambda primals, tangents: (f(*primals), slope(*primals) * tangents[0]))
    return f


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_notices_a_wrong_rule_at_the_order_where_it_goes_wrong(mode):
    check_grads(sine_with_slope(fnp.cos), (X,), 3, [mode])
    frozen = sine_with_slope(lambda x: lax.stop_gradient(fnp.cos(x)))
    check_grads(frozen, (X,), 1, [mode])
    with pytest.raises(AssertionError):
        check_grads(frozen, (X,), 2, [mode])
    with pytest.raises(AssertionError):
        check_grads(sine_with_slope(lambda x: 1.1 * fnp.cos(x)), (X,), 1, [mode])
