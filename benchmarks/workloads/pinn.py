"""The loss gradient of a physics-informed network for Poisson's equation on a square, at 1024 points."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp


def solution(params, x):
    for w, b in params[:-1]:
        x = fnp.tanh(x @ w + b)
    w, b = params[-1]
    return (x @ w + b)[0]


def residual(params, x):
    hessian = fn.jacfwd(fn.jacrev(solution, argnums=1), argnums=1)(params, x)
    return fnp.trace(hessian) + 2 * fnp.pi**2 * fnp.prod(fnp.sin(fnp.pi * x))


def loss(params, interior, boundary):
    inside = fn.vmap(residual, in_axes=(None, 0))(params, interior)
    edge = fn.vmap(solution, in_axes=(None, 0))(params, boundary)
    return fnp.mean(inside**2) + 10 * fnp.mean(edge**2)


def step(params, interior, boundary):
    return fn.value_and_grad(loss)(params, interior, boundary)


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    sizes = [(2, 64), (64, 64), (64, 64), (64, 1)]
    params = [(normal(m, n, scale=1.5 * m**-0.5), normal(n, scale=0.3)) for m, n in sizes]
    boundary = rng.random((256, 2), np.float32)
    boundary[np.arange(256), rng.integers(2, size=256)] = rng.integers(2, size=256)
    return step, (params, rng.random((1024, 2), np.float32), boundary)
