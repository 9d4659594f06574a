"""The example layers, against JAX's."""

import jax
import numpy as np
import pytest
from jax.example_libraries import stax as theirs

import tinyfn
from tinyfn.example_libraries import stax as ours


def _filled(key, shape):
    """Weights that depend on the key, and cost no compilation."""
    return np.random.default_rng(np.asarray(key)).normal(size=shape).astype("f")


INITS = {"W_init": _filled, "b_init": _filled}


def _images(s):
    branches = s.parallel(s.AvgPool((2, 2), padding="SAME"), s.MaxPool((3, 3), padding="SAME"))
    return s.serial(
        s.Conv(3, (2, 2), **INITS), s.BatchNorm(beta_init=_filled), s.FanOut(2), branches, s.FanInConcat(),
        s.ConvTranspose(1, (2, 2), (2, 1), **INITS), s.Flatten, s.Dropout(0.7), s.Dense(3, **INITS), s.LogSoftmax,
    )  # fmt: skip


def _channels_first(s):
    head = s.shape_dependent(lambda shape: s.Dense(shape[-1], **INITS))
    return s.serial(
        s.GeneralConv(("NCHW", "OIHW", "NCHW"), 2, (2, 1), **INITS), s.SumPool((2, 1), (2, 1), spec="NCHW"),
        s.FanOut(2), s.parallel(s.Identity, head), s.FanInSum, s.Gelu,
    )  # fmt: skip


@pytest.mark.parametrize("network", [_images, _channels_first])
def test_a_network_agrees_with_jax(network):
    def run(library, module):
        (init, apply), key = network(module), library.random.PRNGKey(1)
        shape, params = init(key, x.shape)
        shapes = [p.shape for p in library.tree.leaves(params)]
        return (tuple(shape), shapes), library.jit(apply)(params, x, rng=key)

    x = _filled([0], (2, 4, 5, 2))
    found, expected = run(tinyfn, ours), run(jax, theirs)
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-4)


def test_a_batch_may_have_any_size():
    assert _images(ours)[0](tinyfn.random.PRNGKey(0), (-1, 4, 5, 2))[0] == (-1, 3)


def test_dropout_needs_a_key():
    with pytest.raises(ValueError, match="rng=key"):
        ours.Dropout(0.5)[1]((), np.ones(3))


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_a_mean_is_right_where_its_sum_does_not_fit_the_dtype(dtype):
    assert ours.AvgPool((32, 32))[1]((), np.full((1, 32, 32, 1), 200, dtype)).item() == 200
