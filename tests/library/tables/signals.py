"""tinyfn.scipy's signal, fft, ndimage, integrate and optimize."""

import numpy as np
from library.harness import resolve
from library.rows import bfloat16, each, f32, floats, ints, over, row

MODES = ("full", "same", "valid")
IMAGE, KERNEL = floats(5, 6), floats(2, 3)
Z, W = floats(4, 5, dtype=np.complex64), floats(2, 2, dtype=np.complex64)
PLACES = [floats(3, 7, low=-9, high=12), f32(-1, -0.5, 0, 0.5, 2.5, 5, 5.5)]
EDGES = ("constant", "nearest", "wrap", "mirror", "reflect")


def minimum(lib, start, centre):
    bowl = lambda x, centre: lib.numpy.cosh(x - centre).sum() + x[0] * x[1] / 4
    found = resolve(lib, "scipy.optimize").minimize(
        bowl, start, (centre,), method="BFGS", options={"gtol": 1e-3}
    )
    return found.x, found.fun, found.success, found.status


ROWS = [
    *[
        over(
            "scipy.signal.convolve correlate convolve2d correlate2d fftconvolve",
            [(IMAGE, KERNEL), (KERNEL, IMAGE), (Z, W)],
            mode=mode,
        )
        for mode in MODES
    ],
    over("scipy.signal.convolve correlate", [(ints(7), ints(3)), (floats(3, 4, 2), floats(2, 2, 2))]),
    each("scipy.signal.convolve correlate", IMAGE, KERNEL, "same", "fft"),
    row("scipy.signal.fftconvolve", IMAGE, floats(5, 3), "same", axes=[1]),
    over("scipy.fft.dct idct dctn idctn", [IMAGE, ints(4), floats(1)]),
    each("scipy.fft.dct idct dctn idctn", floats(2, 3, 4), norm="ortho"),
    *[each("scipy.fft.dct idct", IMAGE, n=n, axis=0) for n in (3, 8)],
    each("scipy.fft.dctn idctn", floats(2, 3, 4), s=(6, 2), axes=(2, 1)),
    row("scipy.fft.dct", floats(5, dtype=np.float64)).but(x64=True),
    [
        row("scipy.ndimage.map_coordinates", IMAGE, PLACES, order, mode, 2.0)
        for order in (0, 1)
        for mode in EDGES
    ],
    [row("scipy.ndimage.map_coordinates", floats(1, 6), PLACES, 1, mode) for mode in EDGES[2:]],
    over("scipy.ndimage.map_coordinates", [(ints(5, 6), PLACES, 1), (IMAGE, ints(2, 4), 1)]),
    row("scipy.ndimage.map_coordinates", floats(5, 6, dtype=bfloat16), PLACES, 1),
    row("scipy.integrate.trapezoid", IMAGE, floats(6)),
    row("scipy.optimize.minimize", lambda lib, *xs: minimum(lib, *xs), floats(3), floats(3, seed=1)).but(
        tol=2e-3
    ),
]
