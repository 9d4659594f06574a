"""Signal processing: convolution and spectra."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from tinyfn.scipy.signal.spectra import csd, detrend, istft, stft, welch

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]
_publish(globals())
