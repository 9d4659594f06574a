"""A bad or unsupported argument raises the exception that JAX raises, and the message names the cause."""

import jax.numpy as jnp
import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp

X = np.ones((2, 3), np.float32)

MISTAKES = [
    (lambda xp: xp.sum([1, 2]), "numpy.array"),
    (lambda xp: xp.asarray(X) + [1, 2, 3], "numpy.array"),
    (lambda xp: xp.array([[1], [2, 3]]), "shape"),
    (lambda xp: xp.array("abc"), "str"),
    (lambda xp: xp.array([1, None]), "None"),
    (lambda xp: xp.array(2**40), "fit"),
    (lambda xp: xp.array([300], "uint8"), "300"),
    (lambda xp: xp.add(X, X.T), "broadcast"),
    (lambda xp: xp.add(X, X, out=X), "out"),
    (lambda xp: xp.sum(X, 2), "axis 2"),
    (lambda xp: xp.sum(X, (0, -2)), "repeated"),
    (lambda xp: xp.max(X[:0]), "initial"),
    (lambda xp: xp.max(X, where=X > 0), "initial"),
    (lambda xp: xp.argmax(X[:0]), "no elements"),
    (lambda xp: xp.reshape(xp.asarray(X), (4, -1)), "reshape"),
    (lambda xp: xp.reshape(xp.asarray(X), (4, 2)), "reshape"),
    (lambda xp: xp.transpose(X, (0, 0)), "0, 0"),
    (lambda xp: xp.squeeze(X, 0), "size 1"),
    (lambda xp: xp.broadcast_to(X, (3, 3)), "broadcast"),
    (lambda xp: xp.zeros((2, -1)), "negative"),
    (lambda xp: xp.zeros(2.0), "integers"),
    (lambda xp: xp.concatenate([X, X.T]), "shape"),
    (lambda xp: xp.concatenate([]), "at least one"),
    (lambda xp: xp.stack([X, X.T]), "different shapes"),
    (lambda xp: xp.split(X, 2, 1), "array_split"),
    (lambda xp: xp.matmul(X, X), r"\(2, 3\)"),
    (lambda xp: xp.dot(X, X), r"\(2, 3\)"),
    (lambda xp: xp.dot(X, X.T, precision="best"), "best"),
    (lambda xp: xp.einsum("ij,ij", X, X.T), "differ in size"),
    (lambda xp: xp.einsum("ij->k", X), "result"),
    (lambda xp: xp.einsum("i", X), "do not fit"),
    (lambda xp: xp.pad(X, -1), "negative"),
    (lambda xp: xp.pad(X, 1, "edge", constant_values=1), "constant_values"),
    (lambda xp: xp.where(X > 0, X, X, size=1), "size"),
    (lambda xp: xp.take(X, np.int32([0]), mode="raise"), "mode"),
    (lambda xp: xp.put(X, 0, 1), "inplace"),
    (lambda xp: xp.bitwise_and(X, X), "float32"),
    (lambda xp: xp.negative(X > 0), "bool"),
    (lambda xp: xp.power(np.int32(2), -1), "negative"),
    (lambda xp: xp.linspace(0, 1, -1), "negative"),
    (lambda xp: xp.asarray(X, "float8_e5m2") + X, "astype"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_raises_as_in_jax(mistake, message):
    with pytest.raises(Exception) as expected:
        mistake(jnp)
    builtin = next(kind for kind in expected.type.__mro__ if kind.__module__ == "builtins")
    with pytest.raises(builtin, match=message):
        mistake(fnp)


@pytest.mark.parametrize("function", [fnp.zeros, fnp.arange, fnp.asarray, fnp.ravel, fnp.ones_like])
def test_out_sharding_must_be_a_place_or_none(function):
    assert function(2, out_sharding=None).size
    with pytest.raises(ValueError, match="out_sharding"):
        function(2, out_sharding="x")


@pytest.mark.parametrize(
    "function", [fnp.zeros, fnp.arange, lambda n: fnp.repeat(X, n), lambda n: fnp.eye(n)]
)
def test_a_traced_size_is_explained(function):
    with pytest.raises(TypeError, match="static_argnums"):
        tinyfn.jit(function)(2)
