"""Strict dtype promotion and forbidden rank promotion refuse what JAX's do."""

import warnings

import jax
import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp

EXPRESSIONS = """
x + np.ones(3); h + np.float64(1); x * True; b + 1; b & True; i ** 0.5; x ** i; 2 ** x; b ** 2; h ** np.int32(2)
m ** x; m + x; m + x[None]; m + x[0]; x * 1j; i / 2; i / 2.0; x / i; i > 0.5; m @ x; m @ i; n.add(x, h)
n.where(b, m, x); n.where(b, i, 1.0); n.where(i, x, 0); n.clip(m, x); x.clip(max=i); n.ldexp(x, i); n.ldexp(m, i)
n.einsum('i,i', x, i); n.einsum('i,i', x, x); n.dot(x, i, preferred_element_type='float32'); x.dot(h)
n.array([x, i]); n.array([x, i], 'float32'); n.array([1, 2.0]); n.stack([x, h]); n.stack([x, h], dtype='float32')
x.at[0].set(i[0]); x.at[0].add(1); m.at[:].add(x); n.result_type(x, i); n.result_type(x, float)
n.promote_types('float32', 'float64'); n.asarray(1) + n.asarray(1.0); n.isclose(m, x); n.linalg.solve(m, i)
n.vectorize(n.add)(m, x); n.vectorize(n.dot, signature='(n),(n)->()')(m, m); lib.jit(n.add)(x, i)
lib.vmap(n.add, (0, None))(m, x); lib.vmap(n.add)(x, i); lib.scipy.special.xlogy(i, x)
n.mean(i); n.var(m, axis=0, where=m > 0); lib.nn.softmax(m); lib.nn.one_hot(i, 3); n.linalg.norm(h); n.tril(m)
lib.grad(lambda x: n.sum(n.abs(x.astype('complex64')) ** 2))(x); lib.random.normal(lib.random.key(0), (2, 3))
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


def outcome(lib, expression):
    def run(x, h, i, b, m):
        eval(expression, {"lib": lib, "n": lib.numpy, "np": np, **locals()})

    arrays = [np.ones(3, dtype) for dtype in ("float32", "float16", "int32", "bool")]
    with lib.numpy_dtype_promotion("strict"), lib.numpy_rank_promotion("raise"):
        try:
            lib.eval_shape(run, *arrays, np.eye(3, dtype="float32"))
        except ValueError as error:
            return type(error).__name__
    return None


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_same_calls_are_refused_as_in_jax(expression):
    assert outcome(tinyfn, expression) == outcome(jax, expression)


def test_a_function_that_was_compiled_before_is_checked_again():
    add, x, i = tinyfn.jit(lambda x, y: x + y), fnp.ones((2, 3)), fnp.arange(3)
    for _ in range(20):
        add(x, i)
    with tinyfn.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="float32 and int32"):
        add(x, i)
    with tinyfn.numpy_rank_promotion("raise"), pytest.raises(ValueError, match=r"\(2, 3\) \(3,\)"):
        add(x, i)
    np.testing.assert_array_equal(add(x, i), [[1, 2, 3]] * 2)


def test_rank_promotion_warns_once_at_the_users_line():
    x, y = fnp.ones((2, 3)), fnp.ones(3)
    with tinyfn.numpy_rank_promotion("warn"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        total = x + y
    assert [each.filename for each in caught] == [__file__]
    np.testing.assert_array_equal(total, np.full((2, 3), 2))
