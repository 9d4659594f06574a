"""Four velocity-Verlet steps of 512 softened gravitating bodies, with forces from the energy's gradient."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

BODIES, STEPS, DT, SOFTENING = 512, 4, 0.05, 0.1


def pair_energy(x, m, other_x, other_m):
    return -m * other_m / fnp.sqrt(fnp.sum((x - other_x) ** 2) + SOFTENING**2)


def potential(positions, masses):
    against_all = fn.vmap(pair_energy, in_axes=(None, None, 0, 0))
    pairs = fn.vmap(against_all, in_axes=(0, 0, None, None))(positions, masses, positions, masses)
    return 0.5 * fnp.sum(fnp.where(fnp.eye(len(masses), dtype=bool), 0.0, pairs))


def step(positions, velocities, masses):
    def acceleration(x):
        return -fn.grad(potential)(x, masses) / masses[:, None]

    def verlet(_, state):
        x, v, a = state
        x = x + DT * v + DT**2 / 2 * a
        new_a = acceleration(x)
        return x, v + DT / 2 * (a + new_a), new_a

    x, v, a = fn.lax.fori_loop(0, STEPS, verlet, (positions, velocities, acceleration(positions)))
    return x, v, a, potential(x, masses)


def build(rng):
    positions, velocities = rng.standard_normal((2, BODIES, 3), np.float32)
    masses = rng.uniform(0.5, 1.5, BODIES).astype(np.float32) / BODIES
    return step, (positions, 0.3 * velocities, masses)
