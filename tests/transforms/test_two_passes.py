"""fwd_and_bwd."""

import jax
import numpy as np
import pytest

import tinyfn

X, W = np.arange(6, dtype="float32").reshape(2, 3) / 7, np.arange(9, dtype="float32").reshape(3, 3) / 9


@pytest.mark.parametrize("argnums, jitted", [(1, True), ((1, 0), True), ((0,), False)])
def test_both_passes_give_what_jaxs_do(argnums, jitted):
    def run(lib):
        passes = lib.fwd_and_bwd(lambda x, w: (lib.numpy.sin(x @ w), x.sum()), argnums, True, jitted)
        y, residuals, aux = passes[0](X, W)
        return y, aux, passes[1](residuals, X)

    ours, theirs = run(tinyfn), run(jax)
    assert isinstance(ours[2], tuple) == isinstance(theirs[2], tuple)
    for a, b in zip(tinyfn.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def test_the_backward_pass_is_compiled_once(caplog):
    forward, backward = tinyfn.fwd_and_bwd(lambda x: tinyfn.numpy.tanh(x) * 3, 0)
    backward(forward(X)[1], X)
    with tinyfn.log_compiles():
        gradient = backward(forward(2 * X)[1], X)
    assert not caplog.records
    np.testing.assert_allclose(gradient, 3 * X / np.cosh(2 * X) ** 2, rtol=1e-5)
