"""tinyfn.scipy's spectra, statistics of samples, rotations, interpolation and iterated special functions."""

import numpy as np
from library.harness import resolve
from library.rows import each, f32, floats, i32, ints, over, positive, row, unit

SIGNAL = floats(2, 40)


def rotate(lib, vectors, angles):
    rotation = resolve(lib, "scipy.spatial.transform").Rotation
    r = rotation.from_rotvec(vectors) * rotation.from_euler("zyx", angles).inv()
    return r.as_quat(), r.as_euler("XYZ"), r.as_mrp(), r.magnitude(), r.apply(vectors)


def interpolate(lib, values, points):
    grid = lib.numpy.arange(3.0), lib.numpy.array([0, 0.5, 2, 3])
    return resolve(lib, "scipy.interpolate").RegularGridInterpolator(grid, values, fill_value=0.0)(points)


ROWS = [
    over("scipy.signal.stft welch", [SIGNAL, ints(40)], nperseg=8),
    row("scipy.signal.csd", SIGNAL, floats(2, 40, seed=1), nperseg=8, fs=2.0),
    row("scipy.signal.istft", floats(5, 6, dtype=np.complex64)),
    row("scipy.signal.detrend", SIGNAL, bp=[10]),
    over("scipy.stats.mode rankdata sem", [ints(6, 3, low=0, high=3), floats(5)]),
    row("scipy.stats.poisson.entropy", f32(0.5, 3, 200)).but(tol=1e-4),
    row(
        "scipy.stats.gaussian_kde",
        lambda lib, x, at: lib.scipy.stats.gaussian_kde(x)(at),
        floats(2, 9),
        unit(2, 3),
    ),
    row("scipy.cluster.vq.vq", floats(6, 2), floats(3, 2)),
    row("scipy.spatial.transform.Rotation", lambda *args: rotate(*args), floats(4, 3), floats(3)),
    row(
        "scipy.interpolate.RegularGridInterpolator",
        lambda *args: interpolate(*args),
        floats(3, 4),
        positive(6, 2),
    ),
    row("scipy.special.bessel_jn", 2 + positive(4), v=3, n_iter=20),
    each("scipy.special.fresnel", floats(3, 4)),
    row("scipy.special.owens_t", floats(3, 1), floats(4)),
    row("scipy.special.hyp1f1", positive(4), positive(4, seed=1), unit(4)).but(grad=False, vmap=False),
    row("scipy.special.hyp2f1", unit(4), unit(4, seed=1), positive(4), unit(4, seed=2) / 2).but(
        grad=False, vmap=False
    ),
    row("scipy.special.sph_harm_y", i32(0, 2, 3), i32(0, -1, 2), 3 * unit(3), positive(3), n_max=3),
]
