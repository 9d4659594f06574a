"""The gradient of a variational autoencoder on a batch of 200, with sampling."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def loss(params, x):
    mean, log_scale = fnp.split(fn.nn.relu(x @ params[0]) @ params[1], 2, 1)
    z = mean + fnp.exp(log_scale) * fn.random.normal(fn.random.key(0), mean.shape)
    logits = fn.nn.relu(z @ params[2]) @ params[3]
    return (fn.nn.softplus(logits) - x * logits).sum(1).mean() + (
        mean**2 / 2 + fnp.exp(2 * log_scale) / 2 - log_scale
    ).mean()


def build(rng):
    params = [
        rng.standard_normal((m, n), np.float32) * m**-0.5
        for m, n in [(600, 300), (300, 40), (20, 300), (300, 600)]
    ]
    return fn.value_and_grad(loss), (params, rng.random((200, 600), np.float32))
