"""Discrete Fourier transforms, of any length. They are differentiable and batchable.

A compiled transform is generated code. An eager one is NumPy's, so their last bits may differ.
"""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from tinyfn.numpy.fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
_publish(globals())
