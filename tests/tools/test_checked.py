"""Checked mode raises at the right fault, names it, and changes no result."""

import inspect

import numpy as np
import pytest
from checks import close, eager_and_jitted, f32, i32, rand, same

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax


def line_of(function, offset):
    return f"test_checked.py:{inspect.getsourcelines(function)[1] + offset} "


def fault(error, run, function, *args):
    with fn.checked(), pytest.raises(error) as raised:
        run(function, *args)
    return str(raised.value)


@eager_and_jitted
def test_the_first_nan_is_reported_with_its_operation_and_line(run):
    def f(x):
        y = x - 2
        z = fnp.log(y)
        return fnp.sqrt(z) + 1

    message = fault(FloatingPointError, run, f, f32(5, 1))
    assert message.startswith("NaN in log at") and line_of(f, 2) in message


@eager_and_jitted
def test_a_nan_that_is_later_masked_is_still_reported(run):
    assert "in log" in fault(FloatingPointError, run, lambda x: fnp.where(x > 0, fnp.log(x), 0), f32(1, -1))


@eager_and_jitted
def test_a_nan_in_the_backward_pass_names_the_forward_line(run):
    def f(x):
        return (fnp.sqrt(x) * 0).sum()

    message = fault(FloatingPointError, run, fn.grad(f), f32(0, 1))
    assert "in sqrt" in message and line_of(f, 1) in message


@eager_and_jitted
def test_the_step_and_the_member_are_named(run):
    def f(xs):
        return lax.scan(lambda c, x: (c + fnp.sqrt(x), c), 0.0, xs)

    xs = np.ones((3, 5), np.float32)
    xs[2, 3] = -1
    assert fault(FloatingPointError, run, fn.vmap(f), xs).endswith("member 2, step 3.")
    countdown = lambda x: lax.while_loop(lambda c: c[0] > -5, lambda c: (c[0] - 1, fnp.log(c[0])), (x, 0.0))
    assert fault(FloatingPointError, run, countdown, 2.5).endswith("step 3.")


@eager_and_jitted
def test_faults_inside_and_around_a_map_are_reported_in_order(run):
    message = fault(FloatingPointError, run, fn.vmap(lambda x: fnp.log(x)), f32(1, 2, -1))
    assert message.startswith("NaN in log") and message.endswith("member 2.")
    before_a_loop = lambda x: (fnp.sqrt(x), lax.map(fnp.log, x))
    assert "in sqrt" in fault(FloatingPointError, run, before_a_loop, f32(1, 2, -1))


@eager_and_jitted
@pytest.mark.parametrize(
    "access",
    [
        lambda x, i: x[i],
        lambda x, i: x[-i - 1],
        lambda x, i: x[i * 0] + x[4],
        lambda x, i: x.at[i].set(1),
        lambda x, i: x.at[fnp.stack([i, 0])].add(1),
        lambda x, i: fnp.take(x, i),
        lambda x, i: fnp.take_along_axis(x, i[None], 0),
        lambda x, i: lax.dynamic_slice(x, [i - 1], [2]),
        lambda x, i: lax.dynamic_update_slice(x, x[:2], [i - 1]),
        fn.grad(lambda x, i: x[i]),
    ],
)
def test_an_index_out_of_bounds_raises(run, access):
    assert "out of bounds" in fault(IndexError, run, access, fnp.arange(4.0), fnp.array(4))


@eager_and_jitted
@pytest.mark.parametrize(
    "divide", [lambda a, b: a // b, lambda a, b: a % b, fnp.divmod, fnp.fmod, lax.div, lax.rem]
)
def test_integer_division_by_zero_raises(run, divide):
    a = fnp.array([7, 8])
    assert "division by zero" in fault(ZeroDivisionError, run, divide, a, fnp.array([2, 0]))
    with fn.checked():
        found = run(divide, a, fnp.array([2, 3]))
    same(found, divide(a, fnp.array([2, 3])))


@eager_and_jitted
def test_what_is_deliberate_or_internal_does_not_raise(run):
    def f(x, i):
        return (
            fnp.logaddexp(x, x),
            fnp.sinc(x[:2]),
            fnp.nansum(x),
            fnp.where(x[:2] > 0, x[:2], np.nan),
            x[:2] * np.nan,
            x[:2].at[0].set(np.nan),
            x[:3] + fnp.full(3, fill_value=np.nan),
            fnp.gcd(i, 0),
            fnp.bincount(i, length=2),
            fnp.take(x, i, mode="clip"),
            x.at[i].set(0, mode="drop"),
            x.at[i].get(mode="fill", fill_value=0),
            1 / x[:2],
            fn.vmap(lambda v: lax.cond(v > 0, fnp.log, lambda v: v, v))(x[:2] - 0.5),
        )

    arguments = fnp.array([0, 1, -np.inf, np.nan]), fnp.array([0, 9])
    with fn.checked():
        found = run(f, *arguments)
    for a, b in zip(found, f(*arguments), strict=True):
        np.testing.assert_allclose(a, b, 1e-6)


def test_the_mode_is_part_of_the_key_of_jit():
    f = fn.jit(fnp.log)
    assert np.isnan(f(-1.0))
    with fn.checked(), pytest.raises(FloatingPointError):
        f(-1.0)
    assert np.isnan(f(-1.0))


def test_debug_nans_checks_only_for_nans():
    fn.config.update("jax_debug_nans", True)
    try:
        same(fn.jit(lambda x: x[9] // 0)(i32(1)), fn.jit(lambda x: x[0] // 0)(i32(1)))
        with pytest.raises(FloatingPointError):
            fn.jit(lambda x: x - x)(np.inf)
    finally:
        fn.config.update("jax_debug_nans", False)


def test_a_checked_training_step_gives_the_same_gradient():
    def loss(w, xs):
        rnn = lambda row: lax.scan(lambda h, x: (fnp.tanh(w @ h + x), None), fnp.zeros(4), row)[0]
        return fn.nn.log_softmax(fn.vmap(rnn)(xs))[:, 0].sum()

    w, xs = rand(0, 4, 4), rand(1, 3, 5, 4)
    with fn.checked():
        found = fn.jit(fn.grad(loss))(w, xs)
    close(found, fn.grad(loss)(w, xs))


def test_a_scope_is_named():
    def f(x):
        with fn.named_scope("encoder"), fn.named_scope("norm"):
            return fnp.sqrt(x)

    assert "encoder/norm" in fault(FloatingPointError, lambda f, x: fn.jit(f)(x), f, -1.0)


@eager_and_jitted
def test_every_public_module_is_checked_by_what_it_returns(run):
    with fn.checked():
        same(run(lambda ids: fn.ops.segment_sum(fnp.ones(3), ids, 2), i32(0, 5, -1)), f32(1, 0))
        same(run(fn.scipy.stats.gumbel_l.logpdf, f32(np.inf)), f32(-np.inf))
    assert "NaN in logpdf" in fault(
        FloatingPointError, run, lambda s: fn.scipy.stats.norm.logpdf(s, s), np.inf
    )
    assert "NaN in reduce" in fault(
        FloatingPointError, run, lambda x: fnp.add.reduce(x), f32(np.inf, -np.inf)
    )


@eager_and_jitted
def test_a_function_that_the_library_calls_keeps_its_own_line(run):
    def product(v):
        return fnp.log(-v)

    def root(x):
        return lax.custom_root(lambda v: v - x, x, lambda f, v: product(v), lambda g, y: y)

    for caller in (root, lambda x: fn.scipy.sparse.linalg.cg(product, x, x)):
        message = fault(FloatingPointError, run, caller, f32(1, 2))
        assert "NaN in log" in message and line_of(product, 1) in message


def test_a_nan_that_only_the_derivative_has_is_said_to_be_there():
    length = lambda x: fnp.sqrt(x * x)
    in_loop = lambda x: lax.scan(lambda c, _: (length(c), None), x, length=2)[0]
    for f in (fn.grad(length), fn.jit(fn.grad(in_loop)), fn.jacfwd(length)):
        with fn.checked(), pytest.raises(FloatingPointError, match="in its derivative"):
            f(0.0)
    with fn.checked(), pytest.raises(FloatingPointError) as raised:
        fn.jit(fn.value_and_grad(lambda x: fnp.log(x) * x))(-1.0)
    assert "derivative" not in str(raised.value)
