"""shard_map with control flow, custom rules and the other transforms, against JAX."""

import jax
import numpy as np
import pytest
from checks import close, eager_and_jitted, rand, same
from meshes import block_shapes, mesh_of, on, place
from native import EVERYTHING
from transforms.oracle import agrees_with_jax, trees_close

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax

W, X = rand(0, 3) / 2, rand(1, 8, 3)


def varying(m, x):
    return m.lax.pcast(x, "i", to="varying")


# Each is a loss of a replicated `w` and a block `x`, and is equal on all devices.


def plain(m, w, x):
    return m.lax.pmean(m.numpy.sin(x @ w).sum(), "i") * (w @ w) + m.lax.psum(w[0] ** 2, "i")


def twice(m, w, x):
    return m.lax.psum((m.numpy.tanh(m.lax.psum(x * w, "i")) * x).sum(), "i")


def gathered(m, w, x):
    rows = m.lax.psum_scatter(m.lax.all_gather(x * w, "i", tiled=True) * x[0], "i", tiled=True)
    return m.lax.pmean((rows**2).mean(), "i")


def in_scan(m, w, x):
    def step(carry, row):
        shared, own = carry
        own = m.lax.ppermute(m.numpy.sin(own + row * shared), "i", [(k, (k + 1) % 4) for k in range(4)])
        return (m.lax.pmean(own * w, "i") + shared, own), shared.sum()

    (shared, own), sums = m.lax.scan(step, (w, varying(m, w)), x)
    return shared @ sums[np.array([0, 1, 1])] + m.lax.psum(own.sum(), "i")


def in_cond(m, w, x):
    branches = (lambda: m.lax.psum((x @ w).sum() ** 2, "i"), lambda: w @ w)
    return m.lax.cond(w[0] > 0, *branches) + m.lax.cond(w[0] < 0, *branches)


def in_while(m, w, x):
    def step(v):
        return m.numpy.sin(v + m.lax.pmean((x * v).sum(0), "i"))

    if m is jax:  # It has no reverse mode for a while loop.
        return step(step(w)).sum()
    return m.lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, step(c[1])), (0, w))[1].sum()


def checkpointed(m, w, x):
    return m.checkpoint(lambda w, x: twice(m, w, x))(w, x) + m.jit(lambda w: plain(m, w, x))(w)


def clipped(m):
    f = m.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (m.numpy.tanh(g),))
    return f


def local_rule(m, w, x):
    return m.lax.psum(clipped(m)(x * w).sum() ** 2, "i")


def replicated_rule(m, w, x):
    return clipped(m)(m.lax.psum((x @ clipped(m)(w)).sum(), "i")) ** 2 / 50


def rule_with_collective(m, w, x):
    total = m.custom_vjp(lambda x: m.lax.psum(x, "i"))
    total.defvjp(lambda x: (total(x), None), lambda _, g: (varying(m, 3 * g),))
    return (total(x * w) ** 2).sum()


def rule_that_sums(m, w, x):
    scaled = m.custom_vjp(lambda w, x: x * m.numpy.sin(w))
    scaled.defvjp(
        lambda w, x: (scaled(w, x), (m.numpy.cos(w) * x, m.numpy.sin(w))),
        lambda saved, g: (m.lax.psum((saved[0] * g).sum(0), "i"), saved[1] * g),
    )
    return m.lax.psum((scaled(w, x) ** 2).sum(), "i")


def rule_with_residuals(m, w, x):
    sine = m.custom_vjp(m.numpy.sin)
    sine.defvjp(lambda x: (sine(x), m.numpy.cos(x)), lambda slope, g: (slope * g,))
    return sine(m.lax.psum(sine(x @ sine(w)).sum(), "i"))


def forward_rule(m, w, x):
    total = m.custom_jvp(lambda x: m.lax.psum(x, "i"))
    total.defjvp(lambda xs, ts: (total(*xs), 3 * m.lax.psum(*ts, "i")))
    return (total(x * w) ** 2).sum() + m.nn.relu(w).sum()


def in_vmap(m, w, x):
    return m.vmap(lambda row: m.lax.psum((row @ w) ** 2, "i"))(x).sum()


def marked_varying(m, w, x):
    return m.lax.psum(m.grad(lambda w: m.numpy.sin(x @ w).sum())(varying(m, w)) ** 2, "i").sum()


def inner_gradient(m, w, x):
    value, gradient = m.value_and_grad(lambda w: m.numpy.sin(x @ w).sum())(w)
    unrelated = m.value_and_grad(lambda v: w @ w)(1.0)[0]
    return m.lax.psum(value, "i") * (gradient**2).sum() + unrelated + m.grad(lambda v: (v * x).sum())(1.0)


LOSSES = [
    *[plain, twice, gathered, in_scan, in_cond, in_while, checkpointed, in_vmap],
    *[local_rule, replicated_rule, rule_with_collective, rule_that_sums, forward_rule, marked_varying],
]


def sharded(m, f, out_specs, check_vma=True):
    specs = {"in_specs": (m.P(), m.P("i")), "out_specs": out_specs}
    return m.shard_map(f, mesh=mesh_of(m, i=4), check_vma=check_vma, **specs)


def jitted_agree(program, *args):
    trees_close(fn.jit(program(fn))(*args), jax.jit(program(jax))(*args), 1e-4)


UNCHECKED = LOSSES if EVERYTHING else [plain, gathered, replicated_rule]


@pytest.mark.parametrize(("loss", "check_vma"), [(f, True) for f in LOSSES] + [(f, False) for f in UNCHECKED])
def test_gradients_inside_and_outside_agree_with_jax(loss, check_vma):
    def program(m):
        def own(w, x):
            return loss(m, w, x)

        outside = m.value_and_grad(sharded(m, own, m.P(), check_vma), (0, 1))
        inside = sharded(m, m.grad(own, (0, 1)), m.P("i"), check_vma)
        return lambda w, x: (outside(w, x), inside(w, x))

    jitted_agree(program, W, X)


@pytest.mark.parametrize("loss", [inner_gradient, *[twice, in_scan] * EVERYTHING])
def test_second_derivatives_and_vmaps_agree_with_jax(loss):
    def program(m):
        f = sharded(m, lambda w, x: loss(m, w, x), m.P())
        inside = sharded(m, m.hessian(lambda w, x: loss(m, w, x)), m.P())

        def mean(w, x):
            return m.vmap(f, (None, 1))(w, m.numpy.stack([x, -x, x * x], 1)).mean()

        return lambda w, x: (m.hessian(f)(w, x), inside(w, x), m.value_and_grad(mean)(w, x))

    jitted_agree(program, W, X)


@pytest.mark.parametrize("loss", [rule_with_collective, rule_that_sums, rule_with_residuals])
def test_a_gradient_of_a_gradient_through_custom_rules_agrees_with_jax(loss):
    def program(m):
        def steepness(f):
            return lambda w, x: (m.grad(f)(w, x) ** 2).sum() + f(w, x)

        def own(w, x):
            return loss(m, w, x)

        ways = [
            m.grad(steepness(sharded(m, own, m.P()))),
            m.grad(sharded(m, steepness(own), m.P())),
            sharded(m, m.grad(steepness(own)), m.P()),
        ]
        return lambda w, x: [way(w, x) for way in ways]

    jitted_agree(program, W, X)


def branching(w, x):
    return lax.cond(x[0, 0] > 0, lambda: fnp.sin(x @ w).sum(), lambda: w @ w)


def with_unsummed_rule(w, x):
    scaled = fn.custom_vjp(lambda w, x: x * w)
    scaled.defvjp(lambda w, x: (x * w, (w, x)), lambda saved, g: ((saved[1] * g).sum(0), saved[0] * g))
    return fnp.sin(scaled(w, x)).sum()


def with_closure(w, x):
    scaled = fn.custom_vjp(lambda v: v * w)
    scaled.defvjp(lambda v: (v * w, None), lambda _, g: (g * w,))
    return fnp.sin(x @ scaled(w * w)).sum()


@pytest.mark.beyond_jax("it sums inside the branch, and refuses such rules")
@pytest.mark.parametrize("term", [branching, with_unsummed_rule, with_closure])
def test_gradients_equal_those_of_a_loop_over_the_blocks(term):
    def loss(w, x):
        return lax.psum(term(w, x), "i")

    expected = sum(fn.grad(term)(W, block) for block in np.split(X, 4))
    close(fn.jit(fn.grad(sharded(fn, loss, P())))(W, X), expected)
    close(sharded(fn, fn.grad(loss), P())(W, X), expected)


@pytest.mark.parametrize("loss", [plain, replicated_rule, *[in_scan] * EVERYTHING])
def test_a_gradient_without_jit_agrees_with_jax(loss):
    agrees_with_jax(lambda m: m.grad(sharded(m, lambda w, x: loss(m, w, x), m.P()), (0, 1)), W, X)


@pytest.mark.parametrize("inputs", [(("i", "j"),), (("j", "i"),), ("j", "i"), (None, "j"), ()], ids=str)
def test_specs_on_two_axes_agree_with_jax(inputs):
    def program(m):
        def block(x):
            own = m.numpy.sin(x) * (1 + m.lax.axis_index("i") + 2 * m.lax.axis_index("j"))
            return own, own, own, m.lax.psum(own, "i"), m.lax.psum(own, ("i", "j"))

        outputs = m.P("i", "j"), m.P(("j", "i")), m.P(None, ("i", "j")), m.P("j"), m.P()
        f = m.shard_map(block, mesh=mesh_of(m, i=2, j=2), in_specs=m.P(*inputs), out_specs=outputs)
        return lambda x: (f(x), m.grad(lambda x: sum(m.numpy.sin(y).sum() for y in f(x)))(x))

    jitted_agree(program, rand(0, 4, 4))


def test_axes_that_are_left_out_stay_with_the_compiler_or_an_inner_shard_map():
    mesh, x = mesh_of(i=2, j=2), rand(0, 4, 6)

    def block(x):
        assert x.shape == (2, 6)
        inner = fn.shard_map(
            lambda x: lax.psum(x, ("i", "j")), in_specs=P(None, "j"), out_specs=P(), axis_names={"j"}
        )
        centred = lax.with_sharding_constraint(x - lax.psum(x.sum(1, keepdims=True), "i"), P(None, "j"))
        return centred, inner(x)

    f = fn.shard_map(block, mesh=mesh, in_specs=P("i"), out_specs=(P("i"), P()), axis_names={"i"})

    def whole(x):
        return x - fnp.tile(x.reshape(2, 2, 6).sum((0, 2)), 2)[:, None], x.reshape(2, 2, 2, 3).sum((0, 2))

    def with_gradient(f):
        return fn.jit(lambda x: (f(x), fn.grad(lambda x: sum(fnp.sin(y).sum() for y in f(x)))(x)))

    result = with_gradient(f)(place(x, mesh, "i", "j"))
    trees_close(result, with_gradient(whole)(x))
    assert block_shapes(result[0][0]) == {(2, 3)}


@pytest.mark.parametrize("sizes", [{"i": 3}, {"i": 2, "j": 2}], ids=str)
def test_replicated_results_are_exact_under_any_transform(sizes):
    """Dividing them between the devices and adding up the shares would round, or overflow."""

    def block(x):
        total = lax.psum(x, "i")
        return total, total.astype(int), total > 12, fn.random.key(total[0].astype(int))

    f = fn.shard_map(block, mesh=mesh_of(**sizes), in_specs=P("i"), out_specs=P())
    x = np.arange(5 * 6, dtype=np.float32).reshape(5, 6)
    total = x.reshape(5, sizes["i"], -1).sum(1)

    def diverging(x):
        return lax.cond(x[0] > 7, f, lambda x: f(x + 0), x)

    for g in (fn.vmap(f), fn.vmap(f, batch_size=2), fn.vmap(diverging), lambda x: lax.map(f, x)):
        floats, integers, flags, keys = fn.jit(g)(x)
        same(floats, total)
        same(integers, total)
        same(flags, total > 12)
        same(fn.random.key_data(keys)[:, 1], total[:, 0])


@eager_and_jitted
def test_closures_and_arguments_without_a_spec_are_whole_on_each_device(run):
    def f(w, x):
        def block(x, power):
            return (x * w) ** len(power)

        return fn.shard_map(block, mesh=mesh_of(i=4), in_specs=(P("i"), None), out_specs=P("i"))(
            x, "ab"
        ).sum()

    close(run(fn.grad(f), W, X), 2 * W * (X * X).sum(0))


def test_the_mesh_and_in_specs_may_be_left_out():
    mesh = mesh_of(i=4)
    with fn.set_mesh(mesh):
        result = fn.shard_map(out_specs=P("i"))(lambda x, w: x.sum(0) * w)(fn.device_put(X, P("i")), W)
    close(result, (X.reshape(4, 2, 3).sum(1) * W).ravel())
    assert result.sharding == on(mesh, "i")


def test_an_effect_happens_once_on_each_device():
    seen = []

    def block(x):
        fn.debug.callback(
            lambda i, j, x: seen.append((int(i), int(j), x.item())), *map(lax.axis_index, "ij"), x
        )
        return fn.pure_callback(np.negative, fn.typeof(x), x)

    f = fn.shard_map(block, mesh=mesh_of(i=2, j=2), in_specs=P("i", "j"), out_specs=P("i", "j"))
    same(f(np.float32([[1, 2], [3, 4]])), [[-1, -2], [-3, -4]])
    assert sorted(seen) == [(0, 0, 1), (0, 1, 2), (1, 0, 3), (1, 1, 4)]
