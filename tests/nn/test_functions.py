"""What the tables do not compare: second derivatives, derivatives at extremes, and errors."""

import jax
import numpy as np
import pytest
from library.rows import f32, floats

import tinyfn
from tinyfn import nn, random

SMOOTH = ["celu", "elu", "gelu", "log_sigmoid", "mish", "selu", "sigmoid", "silu", "softplus", "squareplus"]


@pytest.mark.parametrize("name", [*SMOOTH, "softmax", "log_softmax", "logsumexp", "standardize"])
def test_second_derivatives_match_jax(name):
    def hessian(lib):
        weighted = lambda x: (getattr(lib.nn, name)(x) * x[::-1]).sum()
        return lib.jit(lib.hessian(weighted))(f32(-4, -0.7, 1e-3, 0.4, 5))

    np.testing.assert_allclose(hessian(tinyfn), hessian(jax), rtol=1e-4, atol=2e-5)


def test_softplus_is_smooth_where_its_pieces_meet():
    assert tinyfn.grad(nn.softplus)(0.0) == 0.5
    assert tinyfn.grad(tinyfn.grad(nn.softplus))(0.0) == 0.25


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_are_finite_far_from_zero(name):
    assert np.isfinite(tinyfn.vmap(tinyfn.grad(getattr(nn, name)))(f32(-1e10, -200, 200, 1e10))).all()


@pytest.mark.parametrize("function", [nn.softmax, nn.log_softmax])
def test_masked_elements_do_not_reach_the_gradient(function):
    x, mask = f32([1, np.nan, 2], [np.inf, 0, 0]), np.array([[True, False, True], [False] * 3])
    gradient = tinyfn.grad(lambda x: function(x, where=mask)[0, 0])(x)
    first, last = tinyfn.grad(lambda x: function(x)[0])(f32(1, 2))
    np.testing.assert_allclose(gradient, [[first, 0, last], [0, 0, 0]], rtol=1e-6)


def test_one_hot_counts_more_classes_than_the_labels_dtype_can():
    assert np.flatnonzero(nn.one_hot(np.uint8(3), 600)).tolist() == [3]


KEY, Q = random.key(0), floats(2, 5, 4, 3)
MISUSES = [
    (TypeError, "nn.relu.*list", lambda: nn.relu([1.0])),
    (ValueError, "odd", lambda: nn.glu(floats(3))),
    (ValueError, "axis 2", lambda: nn.softmax(floats(3), 2)),
    (ValueError, "repeated", lambda: nn.logsumexp(floats(3), (0, -1))),
    (ValueError, "algorithm='slow'", lambda: nn.standardize(floats(3), algorithm="slow")),
    (ValueError, "num_classes", lambda: nn.one_hot(1, -1)),
    (tinyfn.errors.ConcretizationTypeError, "num_classes", lambda: tinyfn.jit(nn.one_hot)(1, 3)),
    (ValueError, "K divides N", lambda: nn.dot_product_attention(Q, Q[:, :, :3], Q[:, :, :3])),
    (TypeError, "one dtype", lambda: nn.dot_product_attention(Q, Q, Q.astype(np.float16))),
    (TypeError, "boolean", lambda: nn.dot_product_attention(Q, Q, Q, mask=np.ones((5, 5)))),
    (ValueError, "bias", lambda: nn.dot_product_attention(Q, Q, Q, bias=np.ones((3, 5, 5)))),
    (ValueError, "mask", lambda: nn.dot_product_attention(Q, Q, Q, mask=np.ones((5, 6), bool))),
    (
        ValueError,
        "query_seq_lengths",
        lambda: nn.dot_product_attention(Q, Q, Q, query_seq_lengths=np.ones(3, int)),
    ),
    (ValueError, "implementation='cudnn'", lambda: nn.dot_product_attention(Q, Q, Q, implementation="cudnn")),
    (ValueError, "mode='fan'", lambda: nn.initializers.variance_scaling(1, "fan", "normal")),
    (ValueError, r"shape \(3,\)", lambda: nn.initializers.he_normal()(KEY, (3,))),
    (ValueError, "two axes", lambda: nn.initializers.orthogonal()(KEY, (3,))),
    (ValueError, "as many outputs", lambda: nn.initializers.delta_orthogonal()(KEY, (3, 4, 2))),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_softmax_of_complex_numbers_does_not_overflow():
    z = np.array([[1 + 2j, 0.5j, -1], [500 + 1j, 499, 0]], np.complex64)
    terms = np.exp(z.astype(complex) - z.real.max(-1, keepdims=True))
    np.testing.assert_allclose(nn.softmax(z), terms / terms.sum(-1, keepdims=True), atol=1e-6)
