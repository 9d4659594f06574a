"""`export`'s symbolic shapes under `eval_shape`, against JAX, and the algebra of sizes against integers."""

import operator
import random

import jax
import numpy as np
import pytest

import tinyfn as fn
from tinyfn.ir import sizes

FUNCTIONS = [
    lambda j, x: j.numpy.concatenate([x, x]).reshape(-1),
    lambda j, x: x.reshape(x.shape[0], -1).T,
    lambda j, x: x[1:, ::2],
    lambda j, x: x[:4],
    lambda j, x: j.numpy.einsum("abc,dbc->ad", x, x),
    lambda j, x: j.numpy.pad(x, ((1, 2), (0, x.shape[0]), (0, 0))),
    lambda j, x: j.numpy.arange(2 * x.shape[1]) / x.shape[0],
    lambda j, x: j.vmap(lambda y: y.max(0))(x),
    lambda j, x: j.lax.conv_general_dilated(
        x, np.ones((3, 3, 5), "f"), (2,), "SAME", dimension_numbers=("NHC", "HIO", "NHC")
    ),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_symbolic_shape_holds_at_every_size(function):
    a, b, _ = shape = fn.export.symbolic_shape("a, b, 3")
    found = fn.eval_shape(lambda x: function(fn, x), fn.ShapeDtypeStruct(shape, "float32"))
    for given in [(1, 1), (2, 7), (9, 4)]:
        expected = jax.eval_shape(lambda x: function(jax, x), jax.ShapeDtypeStruct((*given, 3), "float32"))
        values = dict(zip([*sizes.symbols_in(a), *sizes.symbols_in(b)], given))
        assert tuple(sizes.evaluated(n, values) for n in found.shape) == expected.shape


@pytest.mark.parametrize("lib", [fn, jax])
def test_the_interface_is_that_of_jax(lib):
    export = lib.export
    a, b, c = export.symbolic_shape("(a, 2*b + 1, _)", like=(None, None, 4), constraints=("a >= b + 8",))
    assert [export.is_symbolic_dim(n) for n in (a, b, c)] == [True, True, False] and c == 4
    assert (str(b), str(a * a - 1), (b - 1) % 2, (6 * a) // 3) == ("2*b + 1", "a^2 - 1", 0, 2 * a)
    assert a >= 9 and 2 * a > b and a != b and a != 9 and not a < 1
    with pytest.raises(lib.errors.InconclusiveDimensionOperation):
        bool(a > 100)
    x, y = export.symbolic_args_specs((np.ones((2, 3), "f"), np.ones(2, "i")), ("n, ...", "n"))
    assert x.shape == (y.shape[0], 3) and y.dtype == np.int32
    scope = export.SymbolicScope()
    assert export.symbolic_shape("n", scope=scope) == export.symbolic_shape("n", scope=scope)
    for wrong in ["_", "a, ...", "a +"]:
        with pytest.raises(ValueError):
            export.symbolic_shape(wrong)


def _expression(rng, leaves, depth):
    """A size that is never negative."""
    if not depth:
        return rng.choice([*leaves, 0, 1, 3])
    a, b, k = _expression(rng, leaves, depth - 1), _expression(rng, leaves, depth - 1), rng.randint(1, 4)
    ways = [operator.add, operator.mul, sizes.minimum, sizes.maximum, lambda a, b: sizes.maximum(a - b, 0)]
    return rng.choice([*ways, lambda a, _: a // k, lambda a, _: a % k, lambda a, b: a // (b + 1)])(a, b)


@pytest.mark.parametrize("seed", range(8))
def test_arithmetic_bounds_and_proofs_hold_for_integers(seed):
    n = sizes.Symbol("n", sizes.Scope(least=0))
    count = sizes.Symbol("count", bound=n.dim)
    for case in range(100 * seed, 100 * seed + 100):
        a, b = (_expression(random.Random(case + k), [n.dim, count.dim], 1 + case % 3) for k in (0, 0.5))
        is_at_most, bound = sizes.is_at_most(a, b), sizes.largest(a, {n: 6, count: 6})
        for leaves in [(i, j) for i in range(7) for j in range(i + 1)]:
            x, y = (_expression(random.Random(case + k), leaves, 1 + case % 3) for k in (0, 0.5))
            assert sizes.evaluated(a, dict(zip((n, count), leaves))) == x <= bound
            assert is_at_most in (None, x <= y)
