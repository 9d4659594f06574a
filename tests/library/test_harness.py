"""The comparison with JAX notices each kind of difference. Each row gives the libraries different code."""

import numpy as np
import pytest
from library.harness import check
from library.rows import Key, f32, floats, row

import tinyfn


def differing(ours, theirs, *args):
    return row("differing", lambda lib, *args: (ours if lib is tinyfn else theirs)(lib, *args), *args)


def same(lib, x):
    return x


def doubled_when_traced(lib, x):
    return 2 * x if isinstance(x, lib.core.Tracer) else x


DIFFERENCES = {
    "eager.*Mismatch": differing(lambda lib, x: x * 1.001, same, floats(3)),
    "eager.*nan": differing(lambda lib, x: lib.numpy.nan_to_num(x), same, f32(np.nan)),
    "not equal.*eager": differing(lambda lib, key: lib.random.fold_in(key, 1), same, Key()),
    "dtype float16": differing(lambda lib, x: x.astype(np.float16), same, f32(1)),
    "shape": differing(lambda lib, x: x[None], same, floats(3)),
    "2 results": differing(lambda lib, x: (x, x), same, floats(3)),
    "is not an Array": differing(lambda lib, x: np.asarray(x), same, floats(3)),
    "weak_type": differing(lambda lib: lib.numpy.asarray(1.0), lambda lib: lib.numpy.ones(())),
    "eager, result 0": differing(lambda lib, x: -x, same, f32(0)).but(signed_zero=True, grad=False),
    "jit, result 0": differing(doubled_when_traced, same, floats(3)).but(grad=False),
    "grad, result 0": differing(lambda lib, x: lib.lax.stop_gradient(x), same, floats(3)),
}


@pytest.mark.parametrize("message", DIFFERENCES)
def test_a_difference_fails_the_row(message):
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        check(DIFFERENCES[message])


def test_a_wrong_batch_fails_the_row(monkeypatch):
    vmap = tinyfn.vmap
    monkeypatch.setattr(tinyfn, "vmap", lambda *how: lambda x: [y[::-1] for y in vmap(*how)(x)])
    with pytest.raises(AssertionError, match="vmap"):
        check(row("numpy.sin", floats(3)))


def test_a_call_that_jax_refuses_fails_the_row():
    with pytest.raises(TypeError):
        check(differing(same, lambda lib, x: x + x[:2], floats(3)))
