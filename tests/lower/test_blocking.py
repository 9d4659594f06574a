"""Chains on large arrays run block by block, give the same answers, and store less."""

import numpy as np
import pytest
from checks import rand

import tinyfn as fn
import tinyfn.numpy as fnp


def attention(x):
    q = x.reshape(4, -1, 64)[:, :512]
    return fn.nn.softmax(fnp.where(fnp.tri(512, dtype=bool), q @ q.mT / 8, -fnp.inf)) @ q


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


CHAINS = {
    "softmax": fn.nn.softmax,
    "softmax of columns": lambda x: fn.nn.softmax(x, 0),
    "attention": attention,
    "attention's gradient": fn.grad(lambda x: fnp.sin(attention(x)).sum()),
    "a norm's gradient": lambda x: fn.grad(lambda gain, x: fnp.sin(normalised(x) * gain).sum(), (0, 1))(
        x[0], x
    ),
    "rows and then columns": lambda x: normalised(normalised(x).T),
    "a convolution": lambda x: fn.nn.conv(
        fnp.tanh(x.reshape(-1, 16, 16, 16)), x[:9, :256].reshape(3, 3, 16, 16)
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_compiled_code_agrees_with_numpy(name):
    x = rand(0, 1536, 512)
    for found, expected in zip(*map(fn.tree.leaves, (fn.jit(CHAINS[name])(x), CHAINS[name](x))), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4 * float(abs(expected).max()))


def test_written_out_attention_does_not_store_its_scores():
    with fn.default_device("cpu"):
        memory = (
            fn.jit(lambda q: fn.nn.softmax(q @ q.mT) @ q)
            .lower(fnp.zeros((4, 2048, 32)))
            .compile()
            .memory_analysis()
        )
    threads = fn.core.devices.process.threads
    assert memory.temp_size_in_bytes < threads * 2048 * 2048 * 4 / 4
