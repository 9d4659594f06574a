"""Filtered back-projection of 60 parallel-beam views onto 96x96 pixels, then three steps of TV-regularised descent."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

SIZE, VIEWS = 96, 60
CENTRE = (SIZE - 1) / 2


def project(image, angles):
    offset, depth = fnp.meshgrid(fnp.arange(SIZE) - CENTRE, fnp.arange(SIZE) - CENTRE, indexing="ij")

    def view(angle):
        x = offset * fnp.cos(angle) - depth * fnp.sin(angle)
        y = offset * fnp.sin(angle) + depth * fnp.cos(angle)
        return fn.scipy.ndimage.map_coordinates(image, [x + CENTRE, y + CENTRE], order=1).sum(1)

    return fn.vmap(view)(angles)


def filtered_back_projection(sinogram, angles):
    frequency = fnp.fft.rfftfreq(256)
    ramp = frequency * fnp.sinc(frequency)
    filtered = fnp.fft.irfft(fnp.fft.rfft(sinogram, 256) * ramp)[:, :SIZE]
    axis = fnp.arange(SIZE) - CENTRE

    def smear(row, angle):
        return fnp.interp(axis[:, None] * fnp.cos(angle) + axis * fnp.sin(angle), axis, row)

    image = fn.vmap(smear)(filtered, angles).sum(0) * fnp.pi / len(angles)
    return fnp.where(fnp.hypot(axis[:, None], axis) < CENTRE, image, 0)


def objective(image, sinogram, angles):
    dx, dy = fnp.diff(image, axis=0)[:, :-1], fnp.diff(image, axis=1)[:-1]
    misfit = 0.5 * fnp.sum((project(image, angles) - sinogram) ** 2)
    return misfit + 5 * fnp.sqrt(dx**2 + dy**2 + 1e-3).sum()


def step(sinogram, angles):
    def descend(image, _):
        value, gradient = fn.value_and_grad(objective)(image, sinogram, angles)
        return fnp.maximum(image - gradient / (SIZE * VIEWS), 0), value

    return fn.lax.scan(descend, filtered_back_projection(sinogram, angles), length=3)


def build(rng):
    angles = np.linspace(0, np.pi, VIEWS, endpoint=False)
    sinogram = 0.2 * rng.standard_normal((VIEWS, SIZE))
    for x, y, radius, density in rng.uniform([-20, -20, 4, 0.2], [20, 20, 16, 1], (10, 4)):
        distance = np.arange(SIZE) - CENTRE - (x * np.cos(angles) + y * np.sin(angles))[:, None]
        sinogram += 2 * density * np.sqrt(np.maximum(radius**2 - distance**2, 0))
    return step, (sinogram.astype(np.float32), angles.astype(np.float32))
