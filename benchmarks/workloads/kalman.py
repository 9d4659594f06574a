"""A Kalman filter, RTS smoother and log-likelihood over 512 steps, with 8 states and 4 observations."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.scipy.linalg import cho_solve, solve_triangular

STATE, OBSERVED, STEPS = 8, 4, 512


def step(model, prior, observations):
    transition, process_noise, sensor, sensor_noise = model

    def predict(mean, cov):
        return transition @ mean, transition @ cov @ transition.T + process_noise

    def forward(belief, y):
        mean, cov = predict(*belief)
        innovation, spread = y - sensor @ mean, sensor @ cov @ sensor.T + sensor_noise
        root = fnp.linalg.cholesky(spread)
        gain = cho_solve((root, True), sensor @ cov).T
        white = solve_triangular(root, innovation, lower=True)
        log_density = -0.5 * (white @ white + OBSERVED * fnp.log(2 * fnp.pi)) - fnp.log(fnp.diag(root)).sum()
        cov = cov - gain @ spread @ gain.T
        belief = mean + gain @ innovation, (cov + cov.T) / 2
        return belief, (belief, log_density)

    def backward(later, belief):
        (mean, cov), (next_mean, next_cov) = belief, predict(*belief)
        gain = fnp.linalg.solve(next_cov, transition @ cov).T
        smoothed = mean + gain @ (later[0] - next_mean), cov + gain @ (later[1] - next_cov) @ gain.T
        return smoothed, smoothed

    last, (filtered, log_densities) = fn.lax.scan(forward, prior, observations)
    _, smoothed = fn.lax.scan(backward, last, fn.tree.map(lambda a: a[:-1], filtered), reverse=True)
    return log_densities.sum(), last, smoothed


def build(rng):
    def covariance(n):
        root = rng.standard_normal((n, n))
        return 0.1 * (root @ root.T / n + np.eye(n))

    transition = 0.95 * np.linalg.qr(rng.standard_normal((STATE, STATE)))[0]
    model = (
        transition,
        covariance(STATE),
        rng.standard_normal((OBSERVED, STATE)) / STATE**0.5,
        covariance(OBSERVED),
    )
    args = model, (rng.standard_normal(STATE), covariance(STATE)), rng.standard_normal((STEPS, OBSERVED))
    return step, fn.tree.map(lambda a: a.astype(np.float32), args)
