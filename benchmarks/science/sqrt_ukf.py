"""A square-root unscented Kalman filter on 8-variable Lorenz-96 for 400 steps, in float64: two small QRs a step."""

import tinyfn as fn
import tinyfn.numpy as fnp
import tinyfn.scipy.linalg as fsl

fn.config.update("jax_enable_x64", True)
D, M, STEPS = 8, 4, 400
TOLERANCE = 1e-7


def flow(x):
    return x + 0.01 * ((fnp.roll(x, -1) - fnp.roll(x, 2)) * fnp.roll(x, 1) - x + 2)


def triangular(a):
    r = fnp.linalg.qr(a.T, mode="r")
    return r.T * fnp.sign(fnp.diag(r))


def sigma(mean, root):
    return mean + D**0.5 * fnp.concatenate([root.T, -root.T])


def centred(points):
    mean = points.mean(0)
    return mean, (points - mean).T / (2 * D) ** 0.5


def step(mean, observations):
    def update(state, y):
        mean, dx = centred(fn.vmap(flow)(sigma(*state)))
        points = sigma(mean, triangular(fnp.hstack([dx, 0.1 * fnp.eye(D)])))
        (_, dx), (predicted, dy) = centred(points), centred(points[:, ::2] + 0.1 * fnp.sin(points[:, 1::2]))
        joint = triangular(fnp.block([[dy, 0.5 * fnp.eye(M)], [dx, fnp.zeros((D, M))]]))
        white = fsl.solve_triangular(joint[:M, :M], y - predicted, lower=True)
        mean = mean + joint[M:, :M] @ white
        return (mean, joint[M:, M:]), (mean, -0.5 * white @ white - fnp.log(fnp.diag(joint[:M, :M])).sum())

    means, logs = fn.lax.scan(update, (mean, fnp.eye(D)), observations)[1]
    return means, logs.sum()


def build(rng):
    return step, (rng.normal(size=D), 1 + 0.5 * rng.normal(size=(STEPS, M)))
