"""Forty D2Q9 lattice Boltzmann steps of flow past a cylinder on a 256x96 lattice, and the drag at each."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

VELOCITIES = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
INFLOW, TAU = 0.06, 0.62


def equilibrium(density, velocity):
    along = velocity @ VELOCITIES.T.astype(np.float32)
    speed2 = fnp.sum(velocity**2, axis=-1, keepdims=True)
    return WEIGHTS * density[..., None] * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed2)


def moments(f):
    density = f.sum(-1)
    return density, f @ VELOCITIES.astype(np.float32) / density[..., None]


def stream(f):
    return fnp.stack([fnp.roll(f[..., i], tuple(c), axis=(0, 1)) for i, c in enumerate(VELOCITIES)], -1)


def step(velocity, solid):
    width = solid.shape[1]
    inlet = equilibrium(fnp.ones(width), fnp.tile(fnp.array([INFLOW, 0.0]), (width, 1)))
    # Populations that have just crossed from a fluid node into the cylinder.
    hits = solid[..., None] & stream(fnp.repeat(~solid[..., None], 9, axis=-1))

    def advance(f, _):
        relaxed = f - (f - equilibrium(*moments(f))) / TAU
        f = stream(fnp.where(solid[..., None], f[..., OPPOSITE], relaxed))
        f = f.at[0].set(inlet).at[-1].set(f[-2])
        return f, 2 * fnp.sum(fnp.where(hits, f, 0) * VELOCITIES[:, 0])

    f, drag = fn.lax.scan(advance, equilibrium(fnp.ones(solid.shape), velocity), length=40)
    density, velocity = moments(f)
    velocity = fnp.where(solid[..., None], 0, velocity)
    vorticity = fnp.gradient(velocity[..., 1], axis=0) - fnp.gradient(velocity[..., 0], axis=1)
    return density, velocity, vorticity, drag


def build(rng):
    x, y = np.mgrid[:256, :96]
    solid = np.hypot(x - 64, y - rng.uniform(44, 52)) < 11
    velocity = np.array([INFLOW, 0]) + 0.002 * rng.standard_normal((256, 96, 2))
    velocity[solid] = 0
    return step, (velocity.astype(np.float32), solid)
