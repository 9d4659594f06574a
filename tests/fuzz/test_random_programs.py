"""Random programs with loops and branches, under random stacks of transforms: compiled, evaluated, and on JAX.

A program is a tree of `(rule, *arguments)`, and maps two vectors to a third. To cover another operation,
add it to one of the tables. It runs in float64 where there is any, so that rounding changes no branch.
"""

import functools

import jax
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from native import EVERYTHING, HAS_FLOAT64, ON_GPU

import tinyfn
from tinyfn.core.pytree import flatten
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.transforms.staging import abstract, stage

SIZE = 5
UNARY = {
    "sin": lambda m, x: m.numpy.sin(x),
    "softplus": lambda m, x: m.nn.softplus(x),
    "softmax": lambda m, x: m.nn.softmax(x),
    "roll": lambda m, x: m.numpy.roll(x, 2),
    "cumsum": lambda m, x: m.numpy.cumsum(x) / 3,
    "sort": lambda m, x: m.numpy.sort(x + 0.01 * m.numpy.arange(SIZE)),
    "pad": lambda m, x: m.numpy.pad(x, 2, mode="reflect")[1:-3],
    "stop": lambda m, x: x + m.lax.stop_gradient(x) / 2,
}
BINARY = {
    "add": lambda m, x, y: x + y / 2,
    "multiply": lambda m, x, y: m.numpy.tanh(x * y + 0.1),
    "where": lambda m, x, y: m.numpy.where(x > 0.123, x, y),
    "product": lambda m, x, y: m.numpy.cos(m.numpy.outer(x, y)) @ y / 3,
    "gather": lambda m, x, y: x[(7.3 * y + 0.37).astype(int) % SIZE],
    "scatter": lambda m, x, y: x.at[(7.3 * y + 0.37).astype(int)].add(y / 2),
    "update": lambda m, x, y: m.lax.dynamic_update_slice(x, y[:2], [(3.1 * y[0] + 0.37).astype(int)]),
}


def cond(m, f, g, x, y):
    return m.lax.cond(x.sum() > 0.123, f, g, x, y)


def switch(m, f, g, x, y):
    return m.lax.switch((2.3 * y[0] + 1.37).astype(int), [f, g, lambda x, y: f(y, x)], x, y)


def scan(m, f, g, x, y):
    last, rows = m.lax.scan(
        lambda c, row: (f(c, row), g(c, y)), x, m.numpy.stack([y, x, x * y]), reverse=True
    )
    return last + rows.mean(0) * rows[0]


def fori(m, f, g, x, y):
    a, b = m.lax.fori_loop(0, 3, lambda i, c: (c[1], f(c[0], c[1] / (i + 1))), (x, y))
    return g(a, b)


def until(m, f, g, x, y):
    """Takes up to three steps. JAX has no reverse mode for a while loop, so there it is a masked scan."""

    def going(c):
        return (c[0] < 3) & (c[1].sum() < 1.234)

    def step(c):
        return c[0] + 1, f(c[1], y)

    if m is jax:
        return g(
            jax.lax.fori_loop(0, 3, lambda _, c: jax.lax.cond(going(c), step, lambda c: c, c), (0, x))[1], y
        )
    return g(m.lax.while_loop(going, step, (0, x))[1], y)


def mapped(m, f, g, x, y):
    return g(m.vmap(f, (0, None))(m.numpy.stack([x, -x, y]), y).mean(0), x)


def inner_gradient(m, f, g, x, y):
    return g(m.numpy.tanh(m.grad(lambda x: f(x, y) @ y)(x)), x)


def checkpointed(m, f, g, x, y):
    return g(m.checkpoint(f)(x, y), m.jit(f)(y, x))


def run(m, program, x, y):
    rule, *parts = program
    functions = [functools.partial(run, m, part) for part in parts]
    if callable(rule):
        return rule(m, *functions, x, y)
    return {"x": x, "y": y}[rule] if not parts else (UNARY | BINARY)[rule](m, *(f(x, y) for f in functions))


def members(m, x, count):
    return x * m.numpy.cos(1.0 + m.numpy.arange(count))[:, None]


def in_blocks(m, f):
    options = {} if m is jax else {"batch_size": 2}
    return lambda x, y: m.vmap(f, (0, None), **options)(members(m, x, 5), y).mean(0)


def mesh():
    count = tinyfn.device_count()
    return tinyfn.make_mesh((2 if count > 1 else 1, 2 if count > 3 else 1), ("i", "j"))


def sharded(m, f):
    """JAX stays on one device, here and below."""

    def split(rows, *spec):
        return rows if m is jax else m.lax.with_sharding_constraint(rows, m.NamedSharding(mesh(), m.P(*spec)))

    return lambda x, y: m.vmap(f)(split(members(m, x, 4), ("j", "i")), split(members(m, y, 4), "i")).mean(0)


def by_hand(m, f):
    """`y` is marked as varying, so that a gradient inside `f` is each member's own."""

    def block(rows, y):
        return m.lax.pmean(m.vmap(f, (0, None))(rows, m.lax.pvary(y, ("i", "j"))).mean(0), ("i", "j"))

    if m is jax:
        return lambda x, y: m.vmap(f, (0, None))(members(m, x, 4), y).mean(0)
    whole = m.shard_map(block, mesh=mesh(), in_specs=(m.P(("i", "j")), m.P()), out_specs=m.P())
    return lambda x, y: whole(members(m, x, 4), y)


TRANSFORMS = {
    "jvp": lambda m, f: lambda x, y: m.jvp(f, (x, y), (y, x))[1],
    "grad": lambda m, f: lambda x, y: sum(m.grad(lambda x, y: m.numpy.sin(f(x, y)).sum(), (0, 1))(x, y)),
    "jacrev": lambda m, f: lambda x, y: m.jacrev(f)(x, y) @ y,
    "vmap": lambda m, f: lambda x, y: m.vmap(f, (0, None))(members(m, x, 3), y).mean(0),
    "wide vmap": lambda m, f: lambda x, y: m.vmap(f)(members(m, x, 70), members(m, y, 70)[::-1]).mean(0),
    "vmap in blocks": in_blocks,
    "sharded": sharded,
    "shard_map": by_hand,
    "checkpoint": lambda m, f: m.checkpoint(f),
}
STRUCTURES = [cond, switch, scan, fori, until, mapped, inner_gradient, checkpointed]


def first_order(parts):
    return st.tuples(st.sampled_from(list(UNARY)), parts) | st.tuples(
        st.sampled_from(list(BINARY)), parts, parts
    )


def structured(parts):
    return st.tuples(st.sampled_from(STRUCTURES), parts, parts)


LEAVES = st.sampled_from([("x",), ("y",)])
EXPRESSIONS = first_order(first_order(LEAVES) | LEAVES)
PROGRAMS = structured(structured(EXPRESSIONS) | EXPRESSIONS)


@settings(
    max_examples=150 if EVERYTHING else 5 if ON_GPU else 8,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    PROGRAMS,
    st.lists(st.sampled_from(list(TRANSFORMS)), min_size=1, max_size=3, unique=True),
    st.integers(0, 99),
)
def test_compiled_evaluated_and_jax_agree(program, transforms, seed):
    def transformed(m):
        return functools.reduce(
            lambda f, name: TRANSFORMS[name](m, f), transforms, functools.partial(run, m, program)
        )

    inputs = tuple(np.random.default_rng(seed).standard_normal((2, SIZE)))
    with jax.enable_x64(True), tinyfn.enable_x64(HAS_FLOAT64):
        expected = jax.jit(transformed(jax))(*inputs)
        inputs = tuple(x.astype(np.float64 if HAS_FLOAT64 else np.float32) for x in inputs)
        compiled = tinyfn.jit(transformed(tinyfn))(*inputs)
        staged = stage("test", transformed(tinyfn), flatten(inputs)[1], [abstract(x, "test") for x in inputs])
        operands = [*inputs, *map(np.asarray, staged.captured)]
        evaluated = [] if meshes_of(staged.body) else evaluate(staged.body, operands)  # It has one device.
    tolerances = (1e-7, 1e-9) if HAS_FLOAT64 else (1e-3, 1e-4)
    for found in (compiled, *evaluated):
        np.testing.assert_allclose(found, expected, *tolerances)
