"""The photometric gradient of a 40^3 radiance grid on 512 rays, with 32 coarse and 32 importance samples each."""

import itertools

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3

GRID, RAYS, SAMPLES, NEAR, FAR = 40, 512, 32, 1.5, 3.5


def lookup(grid, points):
    position = fnp.clip((points + 1) / 2, 0, 1) * (GRID - 1)
    base = fnp.minimum(position.astype(fnp.int32), GRID - 2)
    fraction = position - base
    total = 0
    for corner in itertools.product((0, 1), repeat=3):
        x, y, z = (base + fnp.array(corner)).T
        weight = fnp.where(fnp.array(corner) == 1, fraction, 1 - fraction).prod(-1)
        total += weight[:, None] * grid[x, y, z]
    return total


def composite(density, points, edges):
    opacity = 1 - fnp.exp(-fn.nn.softplus(lookup(density, points)[:, 0]) * fnp.diff(edges))
    return opacity * fnp.concatenate([fnp.ones(1), fnp.cumprod(1 - opacity[:-1])])


def render(scene, origin, direction, key):
    def midpoints(edges):
        return origin + direction * (edges[1:] + edges[:-1])[:, None] / 2

    coarse = fnp.linspace(NEAR, FAR, SAMPLES + 1)
    weights = fn.lax.stop_gradient(composite(scene["density"], midpoints(coarse), coarse)) + 0.01
    cdf = fnp.concatenate([fnp.zeros(1), fnp.cumsum(weights / weights.sum())])
    fine = fnp.interp(fn.random.uniform(key, (SAMPLES,)), cdf, coarse)
    edges = fnp.sort(fnp.concatenate([coarse, fine]))
    points = midpoints(edges)
    weights = composite(scene["density"], points, edges)
    harmonics = fnp.concatenate([fnp.array([0.2821]), 0.4886 * direction])
    colours = fn.nn.sigmoid(lookup(scene["colour"], points).reshape(-1, 3, 4) @ harmonics)
    return weights @ colours + (1 - weights.sum())


def loss(scene, origins, directions, pixels, seed):
    keys = fn.random.split(fn.random.key(seed), RAYS)
    rendered = fn.vmap(render, (None, 0, 0, 0))(scene, origins, directions, keys)
    roughness = sum(fnp.mean(fnp.diff(scene["density"], axis=axis) ** 2) for axis in range(3))
    return fnp.mean((rendered - pixels) ** 2) + 1e-3 * roughness


def build(rng):
    radius = np.linalg.norm(np.indices((GRID,) * 3) * 2 / (GRID - 1) - 1, axis=0)[..., None]
    scene = {
        "density": (6 - 12 * radius + 0.5 * rng.standard_normal(radius.shape)).astype(np.float32),
        "colour": rng.standard_normal((GRID, GRID, GRID, 12), np.float32),
    }
    origins = rng.standard_normal((RAYS, 3), np.float32)
    origins *= 2.5 / np.linalg.norm(origins, axis=1, keepdims=True)
    directions = 0.3 * rng.standard_normal((RAYS, 3), np.float32) - origins
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    pixels = rng.random((RAYS, 3), np.float32)
    return fn.value_and_grad(loss), (scene, origins, directions, pixels, np.uint32(rng.integers(2**31)))
