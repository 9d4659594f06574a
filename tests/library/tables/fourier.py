"""tinyfn.lax.fft and tinyfn.numpy.fft."""

import numpy as np
from library.rows import each, floats, ints, over, row

REAL, COMPLEX = floats(3, 4, 5), floats(3, 4, 5, dtype=np.complex64)

ROWS = [
    [row("lax.fft", COMPLEX, kind, (4, 5)) for kind in ("fft", "IFFT")],
    row("lax.fft", lambda lib, x: lib.lax.fft(x, lib.lax.FftType.RFFT, (5,)), REAL),
    [row("lax.fft", COMPLEX, "irfft", (n,)) for n in (8, 9)],
    each("numpy.fft.fft ifft irfft hfft fft2 ifft2 irfft2 fftn ifftn irfftn", COMPLEX),
    each("numpy.fft.fft rfft ihfft rfft2 rfftn", REAL),
    each("numpy.fft.fft ifft irfft hfft", COMPLEX, 7, 0, "ortho"),
    each("numpy.fft.fft ifft rfft irfft hfft ihfft", REAL, 2, -2, "forward"),
    each("numpy.fft.fftn ifft2 rfftn irfftn", REAL, (6, 2), (2, 0), "ortho"),
    row("numpy.fft.fftn", REAL, axes=()),
    over("numpy.fft.fft rfft", [ints(6), np.zeros((0, 4), np.float32)]),
    each("numpy.fft.fft rfft irfft", floats(6, dtype=np.float64)).but(x64=True),
    over("numpy.fft.fftfreq rfftfreq", [5, (6, 0.1), (1, floats())]),
    row("numpy.fft.fftfreq", 4, dtype=np.float16),
    over("numpy.fft.fftshift ifftshift", [REAL, (ints(3, 5), -1), (REAL, (0, 2))]),
]
