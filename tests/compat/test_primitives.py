"""Primitives that a library defines by JAX's protocol. Each is written once, and run on JAX and on tinyfn."""

import collections
from types import SimpleNamespace

import jax
import jax.extend.core
import numpy as np
import pytest
from checks import eager_and_jitted, same

import tinyfn as fn
from tinyfn.compat import primitives
from tinyfn.compat.declined import DeclinedError, stand_in

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
OURS = SimpleNamespace(
    lib=fn, Primitive=primitives.Primitive, ad=primitives, batching=primitives, mlir=primitives
)
THEIRS = SimpleNamespace(lib=jax, Primitive=jax.extend.core.Primitive, **vars(jax.interpreters))


def define(api, function, like=lambda x, *rest, **params: x):
    p = api.Primitive("example")
    p.def_impl(function)
    p.def_abstract_eval(like)
    api.mlir.register_lowering(p, api.mlir.lower_fun(function, multiple_results=False))
    return p


def product(api):
    """`scale * x * y`. Its transpose is 10 times too large, to show that it ran."""
    p, ad = define(api, lambda x, y, scale: scale * x * y), api.ad

    def jvp(primals, tangents, scale):
        (x, y), (dx, dy) = primals, tangents
        terms = [
            p.bind(*pair, scale=scale) for pair, d in (((dx, y), dx), ((x, dy), dy)) if type(d) is not ad.Zero
        ]
        return p.bind(x, y, scale=scale), sum(terms[1:], terms[0])

    def transpose(ct, x, y, scale):
        if ad.is_undefined_primal(x):
            return p.bind(ct, y, scale=10 * scale), None
        return None, p.bind(x, ct, scale=10 * scale)

    def batch(args, axes, scale):
        size = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
        stacks = [api.batching.bdim_at_front(x, axis, size) for x, axis in zip(args, axes)]
        return p.bind(*stacks, scale=scale).T, stacks[0].ndim - 1

    ad.primitive_jvps[p], ad.primitive_transposes[p] = jvp, transpose
    api.batching.primitive_batchers[p] = batch
    return lambda x, y: p.bind(x, y, scale=3.0)


PROGRAMS = {
    "plain": lambda lib, f: f,
    "jvp": lambda lib, f: lambda x, y: lib.jvp(f, (x, y), (y, x)),
    "grad of one": lambda lib, f: lib.grad(lambda x, y: f(x, y).sum(), 1),
    "grad of both": lambda lib, f: lib.grad(lambda x, y: (f(x, y) ** 2).sum(), (0, 1)),
    "grad of grad": lambda lib, f: lib.grad(lambda x, y: lib.grad(lambda v: f(v, v).sum())(x * y).sum()),
    "grad of scan": lambda lib, f: lib.grad(
        lambda x, y: lib.lax.scan(lambda c, v: (f(c, v), c), x[1], y)[1].sum()
    ),
    "vmap": lambda lib, f: lambda x, y: lib.vmap(f, (1, None))(x, y[:, 0]),
    "vmap of grad": lambda lib, f: lib.vmap(lib.grad(lambda x, y: f(x, y).sum())),
    "grad of vmap": lambda lib, f: lib.grad(lambda x, y: lib.vmap(f, (None, 0))(x[1], y).sum()),
    "transpose": lambda lib, f: lambda x, y: lib.linear_transpose(lambda v: f(x, v), y)(y),
}


@eager_and_jitted
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_rule_is_used_as_jax_uses_it(run, name):
    expected = PROGRAMS[name](jax, product(THEIRS))(*map(jax.numpy.asarray, (X, X + 1)))
    found = run(PROGRAMS[name](fn, product(OURS)), X, X + 1)
    for ours, theirs in zip(fn.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def any_member():
    p = define(OURS, fn.numpy.any)
    primitives.primitive_batchers[p] = lambda args, axes: (p.bind(*args), None)
    return p.bind


@eager_and_jitted
def test_a_batching_rule_may_read_across_members(run):
    f = any_member()
    same(run(fn.vmap(f), np.array([True, False])), [True, True])
    same(run(fn.vmap(fn.vmap(f), out_axes=None), np.eye(2, dtype=bool)[:1].repeat(3, 0)), [True, True])

    # Enough members and steps that the compiler would otherwise cut them into chunks for its threads.
    def steps(limit):
        return fn.lax.while_loop(lambda n: f(n < limit), lambda n: n + 1, 0)

    same(run(fn.vmap(steps), np.arange(1000)), np.full(1000, 999))


@eager_and_jitted
def test_a_rule_that_raises_does_so_only_when_its_transform_reaches_it(run):
    def refuse(*args):
        raise ValueError("not here")

    p = define(OURS, lambda x: x)
    primitives.primitive_batchers[p] = primitives.primitive_jvps[p] = refuse
    same(run(fn.vmap(lambda x, y: x * p.bind(y), (0, None)), X, 2.0), 2 * X)
    same(run(fn.grad(lambda x, y: x * p.bind(y)), 1.0, 2.0), 2)
    for transformed in (fn.vmap(fn.jit(p.bind)), fn.grad(lambda x: p.bind(x).sum())):
        with pytest.raises(ValueError, match="not here"):
            run(transformed, X)


def test_an_eager_call_uses_impl_and_a_traced_one_the_lowering():
    p = define(OURS, lambda x: x + 1)
    p.def_impl(lambda x: x + 2)
    assert (p.bind(0), fn.jit(p.bind)(0)) == (2, 1)


def test_without_a_lowering_impl_runs_on_the_host_and_a_missing_derivative_is_named():
    p = primitives.Primitive("cube")
    p.def_impl(lambda x: np.asarray(x) ** 3)
    p.def_abstract_eval(lambda x: x)
    same(fn.jit(fn.vmap(p.bind))(X), X**3)
    with pytest.raises(NotImplementedError, match="Differentiation rule for 'cube'"):
        fn.grad(p.bind)(2.0)
    primitives.defjvp(p, lambda d, x: 3 * x * x * d)
    assert fn.grad(p.bind)(2.0) == 12


def test_a_real_mlir_lowering_is_declined():
    p = define(OURS, lambda x: x)
    primitives.register_lowering(p, lambda context, x: [x])
    with pytest.raises(DeclinedError, match="lower_fun"):
        fn.jit(p.bind)(1.0)


def test_a_linear_and_an_elementwise_primitive_need_one_line_each():
    p = define(OURS, lambda x: 2 * x)
    primitives.deflinear(p, lambda ct: [p.bind(ct)])
    primitives.defvectorized(p)
    same(fn.vmap(fn.grad(lambda x: (p.bind(x) ** 2).sum()))(X), 8 * X)


def test_vmap_refuses_a_type_whose_own_rules_it_would_ignore():
    Rows = collections.namedtuple("Rows", "values")

    primitives.register_vmappable(Rows, int, int, None, None, None)
    with pytest.raises(NotImplementedError, match="register_vmappable"):
        fn.vmap(lambda x: x)([Rows(X)])
    del fn.transforms.vmap.AXIS_CHECKS[Rows]


@eager_and_jitted
def test_a_derivative_of_a_vmap_is_that_of_the_batching_rule(run):
    p = define(OURS, lambda x: x)
    OURS.ad.deflinear2(p, lambda cotangent, x: [cotangent])
    OURS.batching.primitive_batchers[p] = lambda args, axes: (p.bind(args[0].sum(0)), None)
    gradient = run(fn.grad(lambda x: fn.vmap(lambda row: p.bind(row) * row)(x).sum()), X)
    same(gradient, np.broadcast_to(2 * X.sum(0), X.shape))


@eager_and_jitted
def test_a_rule_that_knows_the_axis_is_run_although_no_operand_is_mapped(run):
    def program(api):
        p = define(api, lambda x: x)
        api.batching.fancy_primitive_batchers[p] = lambda axis, args, dims: (
            p.bind(args[0] * axis.size),
            dims[0],
        )
        return lambda y: api.lib.vmap(lambda x: x + p.bind(y), axis_name="members")(X)

    same(run(program(OURS), X[1]), jax.jit(program(THEIRS))(X[1]))


def test_the_abstract_evaluation_may_refuse_operands_and_decides_weakness():
    def like(x):
        if x.ndim:
            raise ValueError("only scalars")
        return x.update(weak_type=False)

    p = define(OURS, lambda x: x * 2, like)
    assert fn.jit(lambda x: p.bind(x) * fn.numpy.float16(1))(1.0).dtype == np.float32
    with pytest.raises(ValueError, match="only scalars"):
        fn.jit(p.bind)(X)


def test_a_jaxpr_names_a_librarys_primitive_and_refuses_a_search_for_jaxs_own():
    p, exp_p = define(OURS, lambda x, power: x**power), stand_in("jax.lax.exp_p", "")
    own, other = fn.make_jaxpr(lambda x: fn.numpy.exp(p.bind(x, power=2)))(X).eqns
    assert own.primitive is p and own.params == {"power": 2}
    with pytest.raises(DeclinedError, match="exp_p"):
        {exp_p: "rule"}.get(other.primitive)
    with pytest.raises(DeclinedError, match="custom_jvp"):
        OURS.ad.defjvp(exp_p, lambda tangent, x: tangent)


def test_symbolic_values_pass_through_vmap():
    aval = fn.typeof(X)
    given = primitives.Zero(aval), primitives.UndefinedPrimal(aval), X
    zero, undefined, _ = fn.vmap(lambda *xs: xs)(*given)
    assert (type(zero), type(undefined)) == (
        primitives.Zero,
        primitives.UndefinedPrimal,
    ) and zero.aval == aval
