"""Shape gradient of a 2-D boundary-element Laplace problem with 900 panels, in float64: one dense LU solve."""

import tinyfn as fn
import tinyfn.numpy as fnp

fn.config.update("jax_enable_x64", True)
N = 900
TOLERANCE = 1e-8


def potential(shape, probe):
    def curve(t):
        radius = 1 + shape @ fnp.cos(fnp.arange(2, 2 + len(shape)) * t)
        return radius * fnp.array([fnp.cos(t), fnp.sin(t)])

    t = fnp.arange(N) * 2 * fnp.pi / N
    x, tangent = fn.vmap(curve)(t), fn.vmap(fn.jacfwd(curve))(t)

    def double_layer(p):
        d = x - p
        return (d[:, 0] * tangent[:, 1] - d[:, 1] * tangent[:, 0]) / (fnp.sum(d**2, 1) + 1e-9) / N

    density = fnp.linalg.solve(0.5 * fnp.eye(N) + fn.vmap(double_layer)(x), fnp.exp(x[:, 0]) * x[:, 1] ** 2)
    return double_layer(probe) @ density


def build(rng):
    return fn.value_and_grad(potential), (0.03 * rng.normal(size=6), rng.uniform(-0.3, 0.3, 2))
