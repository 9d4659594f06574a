"""custom_vmap. The rules here differ from a loop over the function, so that a result shows which of the two ran."""

import jax
import numpy as np
import pytest
from checks import close, eager_and_jitted

import tinyfn as fn
from tinyfn import lax
from tinyfn import numpy as fnp
from tinyfn.custom_batching import custom_vmap, sequential_vmap
from tinyfn.experimental import checkify

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 8


def centring(lib):
    """The sine alone, but under vmap the sine less its mean over the members."""
    f = lib.custom_batching.custom_vmap(lib.numpy.sin)
    f.def_vmap(lambda size, batched, xs: (lib.numpy.sin(xs) - lib.numpy.sin(xs).sum(0) / size, True))
    return f


def centred(xs):
    return np.sin(xs) - np.sin(xs).mean(0)


@eager_and_jitted
def test_the_rule_runs_under_vmap_and_the_function_elsewhere(run):
    f = centring(fn)
    close(run(f, X), np.sin(X))
    close(run(fn.jacfwd(f), X[1]), np.diag(np.cos(X[1])))
    close(run(fn.vmap(f), X), centred(X))
    close(run(fn.vmap(f, 1, 1), X), centred(X.T).T)
    close(run(fn.vmap(lambda x, y: f(y) + x, (0, None)), X, X[0]), np.sin(X[0]) + X)


PROGRAMS = {
    "jit": lambda lib, f: lib.vmap(lib.jit(f)),
    "scan": lambda lib, f: lib.vmap(lambda x: lib.lax.scan(lambda c, v: (f(c + v), c), 0.0, x)),
    "while": lambda lib, f: lib.vmap(
        lambda x: lib.lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, f(c[1])), (0, x))
    ),
    "branch": lambda lib, f: lib.vmap(lambda x: lib.lax.cond(x[0] > 0.5, f, lambda v: -v, x)),
    "checkpoint": lambda lib, f: lib.vmap(lib.checkpoint(f)),
    "chunks": lambda lib, f: lambda x: lib.lax.map(f, x.reshape(-1), batch_size=5),
    "jvp of vmap": lambda lib, f: lambda x: lib.jvp(lib.vmap(f), (x,), (x * x,)),
    "vmap of jvp": lambda lib, f: lib.vmap(lambda x: lib.jvp(f, (x,), (x * x,))),
    "grad of vmap": lambda lib, f: lib.grad(lambda x: (lib.vmap(f)(x) ** 3).sum()),
    "hessian of vmap": lambda lib, f: lib.hessian(lambda x: (lib.vmap(f)(x) ** 3).sum()),
    "shared weight": lambda lib, f: (
        lambda x: lib.grad(lambda w: (lib.vmap(lambda v: f(v * w))(x) ** 3).sum())(x[1])
    ),
}


@eager_and_jitted
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_rule_composes_as_in_jax(run, name):
    expected = PROGRAMS[name](jax, centring(jax))(jax.numpy.asarray(X))
    for found, wanted in zip(
        fn.tree.leaves(run(PROGRAMS[name](fn, centring(fn)), X)), jax.tree.leaves(expected)
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@eager_and_jitted
def test_a_rule_that_calls_its_function_is_run_by_each_vmap(run):
    total = custom_vmap(fnp.sum)
    total.def_vmap(lambda size, batched, xs: (total(xs), False))
    close(run(fn.vmap(fn.vmap(total, out_axes=None), out_axes=None), X), X.sum())
    close(run(fn.vmap(total), X), np.full(4, X.sum()))


@eager_and_jitted
def test_the_rule_is_told_which_leaves_are_batched_and_may_close_over_arrays(run):
    seen, offset = [], fnp.asarray(X[1])
    f = custom_vmap(lambda pair, k: {"y": pair[0] * pair[1], "k": k})

    @f.def_vmap
    def rule(size, batched, pair, k):
        seen.append((size, batched))
        return {"y": pair[0] * pair[1] + offset, "k": k}, {"y": True, "k": False}

    found = run(fn.vmap(lambda x, w: f((x, w), k=2), (0, None)), X, X[2])
    close(found["y"], X * X[2] + X[1])
    close(found["k"], np.full(4, 2))
    assert seen == [(4, [(True, False), False])]


def test_a_rule_inside_a_derivative_rule_is_run():
    f, g = centring(fn), fn.custom_vjp(lambda x: x)
    g.defvjp(lambda x: (x, x), lambda x, ct: (ct * f(x),))
    close(fn.grad(lambda x: fn.vmap(g)(x).sum())(X), centred(X))


def test_each_member_has_its_own_gradient_of_a_shared_weight():
    f = sequential_vmap(lambda w, x: fnp.sin(w * x).sum())
    close(fn.vmap(fn.grad(f), (None, 0))(X[1], X), np.cos(X[1] * X) * X)


def test_sequential_vmap_calls_a_member_at_a_time():
    shapes = []

    def host(x):
        shapes.append(x.shape)
        return 2 * np.asarray(x)

    f = sequential_vmap(lambda x: fn.pure_callback(host, x, x, vmap_method="broadcast_all"))
    close(fn.vmap(f)(X), 2 * X)
    assert shapes == [(3,)] * 4


def test_a_rule_under_a_branch_that_few_members_take_leaves_the_others_as_they_were():
    f = custom_vmap(lambda x: x.at[0].set(1.0))
    f.def_vmap(lambda size, batched, xs: (xs.at[:, 0].set(2.0), True))
    found = fn.vmap(lambda p, x: lax.cond(p, f, lambda v: v, x))(
        np.array([True, False]), fnp.zeros((2, 4096))
    )
    close(found[:, 0], [2, 0])


def test_misuse_is_named():
    f = custom_vmap(fnp.sin)
    with pytest.raises(AttributeError, match="no rule yet"):
        f(X)
    f.def_vmap(lambda size, batched, xs: (xs[0], True))
    with pytest.raises(TypeError, match="for 4 members it must return"):
        fn.vmap(f)(X)

    def closing_over(x):
        g = custom_vmap(lambda y: x * y)
        g.def_vmap(lambda size, batched, ys: (ys, True))
        return g(x + 1)

    with pytest.raises(ValueError, match="closes over a value that vmap maps"):
        fn.vmap(closing_over)(X)


def test_an_update_that_a_rule_selects_costs_its_own_size_in_a_loop():
    choose = custom_vmap(lambda flag, new, old: new)
    choose.def_vmap(lambda size, batched, *args: (fn.vmap(lax.select)(*args), True))

    def fill(limit, xs):
        return lax.fori_loop(0, 1000, lambda i, v: choose(i < limit, v.at[i].set(1.0), v), xs)

    limits, xs = np.array([3, 700]), np.zeros((2, 20_000), np.float32)
    close(fn.jit(fn.vmap(fill))(limits, xs).sum(1), limits)
    assert "float32[2,20000] = where" not in fn.jit(fn.vmap(fill)).lower(limits, xs).as_text("simplify")


def with_rule(function, rule):
    f = custom_vmap(function)
    f.def_vmap(lambda size, batched, *xs: (rule(*xs), True))
    return f


@eager_and_jitted
@pytest.mark.parametrize("around", [lambda f: f, fn.jit, fn.checkpoint], ids=["plain", "jit", "checkpoint"])
def test_a_shared_weight_stays_shared_for_the_rule_under_a_gradient(run, around):
    f = around(with_rule(lambda w, x: x * w.sum(), lambda w, xs: xs * w.sum()))
    gradient = run(fn.grad(lambda w: (fn.vmap(f, (None, 0))(w, X) ** 2).sum()), X[1])
    close(gradient, np.full(3, 2 * X[1].sum() * (X**2).sum()))


@eager_and_jitted
def test_other_derivative_rules_and_idle_branches_hold_beside_a_batching_rule(run):
    doubled_slope = fn.custom_jvp(lambda x: x)
    doubled_slope.defjvp(lambda primals, tangents: (primals[0], 2 * tangents[0]))
    same = with_rule(lambda x: x, lambda xs: xs)

    def member(x):
        total = lax.scan(lambda c, _: (doubled_slope(same(c)), None), x, length=2)[0]
        return total + lax.cond(x > 0, fnp.sqrt, lambda x: x, x)

    close(run(fn.grad(lambda x: fn.vmap(member)(x).sum()), np.float32([-1, 0, 4])), [5, 5, 4.25])


def test_a_rule_reads_state_as_it_is_at_its_vmap_and_may_close_over_traced_values():
    state = {}

    def program(w):
        state["scale"], transposed = 1.0, w.T
        result = fn.vmap(with_rule(lambda x: w @ x, lambda xs: xs @ transposed * state["scale"]))(X)
        state["scale"] = 5.0
        return result

    close(fn.jit(program)(X[:2]), X @ X[:2].T)


def test_the_inner_vmap_runs_its_rule_first():
    total = custom_vmap(lambda x: x)
    total.def_vmap(lambda size, batched, xs: (xs.sum(0), False))
    ruled = fn.custom_jvp(total)
    ruled.defjvp(lambda primals, tangents: (total(*primals), total(*tangents)))
    close(fn.jit(fn.vmap(fn.vmap(ruled)))(X), np.broadcast_to(X.sum(1, keepdims=True), X.shape))


@pytest.mark.parametrize("size", [2, 2000])
def test_a_rule_sees_what_finished_members_would_compute_whatever_their_size(size):
    def program(lib):
        def step(state):
            buffer = state[1].at[0].add(state[0])
            return state[0] + 1, buffer, state[2] + centring(lib)(buffer[0])

        return lambda x: lib.lax.while_loop(lambda s: s[0] < 4, step, (x, lib.numpy.zeros(size), 0.0))[2]

    starts = np.float32([1, 2, 3, 4])
    close(fn.jit(fn.vmap(program(fn)))(starts), jax.vmap(program(jax))(starts))


@eager_and_jitted
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: fn.grad(lambda x: fn.vmap(f)(x).sum()),
        lambda f: lambda x: fn.jvp(fn.vmap(f), (x,), (x / x,))[1],
        lambda f: fn.vmap(fn.grad(lambda x: f(x).sum())),
        lambda f: fn.grad(lambda x: f(x).sum()),
    ],
    ids=["grad of vmap", "jvp of vmap", "vmap of grad", "grad"],
)
def test_an_effect_happens_once_under_a_derivative(run, transform):
    calls = []

    def square(x):
        fn.debug.callback(lambda: calls.append(1))
        return x * x

    close(run(transform(with_rule(square, square)), X + 1), 2 * (X + 1))
    fn.effects_barrier()
    assert calls == [1]


def test_a_check_in_a_rule_is_returned_by_checkify():
    def checked(x):
        checkify.check(x.max() < 1, "too large")
        return x

    error, _ = checkify.checkify(fn.vmap(with_rule(checked, checked)))(X)
    assert "too large" in error.get()
