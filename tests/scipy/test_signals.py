"""Convolutions, cosine transforms and interpolation against SciPy, in cases that JAX refuses."""

import numpy as np
import pytest
import scipy
from library.rows import floats
from numpy.testing import assert_allclose

from tinyfn.scipy import fft, ndimage, signal

X = floats(4, 5)


@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("name", ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"])
def test_neither_operand_needs_to_fit_in_the_other(name, mode):
    a, b = floats(2, 7), floats(4, 2)
    for pair in [(a, b), (b, a)]:
        assert_allclose(
            getattr(signal, name)(*pair, mode), getattr(scipy.signal, name)(*pair, mode), atol=1e-5
        )


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["dctn", "idctn"])
def test_cosine_transforms_take_every_norm_and_complex_numbers(name, norm):
    z = floats(2, 4, 5, dtype=np.complex64)
    got, want = (getattr(module, name)(z, s=(3, 7), norm=norm) for module in (fft, scipy.fft))
    assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: signal.convolve(X, X.T, "valid"), "valid"),
        (lambda: signal.convolve(X, X, "circular"), "mode"),
        (lambda: signal.correlate(X, X, method="quick"), "method"),
        (lambda: signal.convolve(X, X[0]), "rank"),
        (lambda: signal.convolve2d(X, X, boundary="wrap"), "boundary"),
        (lambda: signal.correlate2d(X, X, fillvalue=1), "fillvalue"),
        (lambda: fft.dct(X, type=1), "type"),
        (lambda: fft.idct(X, norm="unit"), "norm"),
        (lambda: fft.dct(X, n=0), "length"),
        (lambda: ndimage.map_coordinates(X, X[:2], 3), "order"),
        (lambda: ndimage.map_coordinates(X, X[:2], 1, "edge"), "mode"),
        (lambda: ndimage.map_coordinates(X, X[:3], 1), "coordinates"),
    ],
)
def test_an_error_names_the_argument(call, named):
    with pytest.raises((ValueError, NotImplementedError), match=named):
        call()
