"""Fourier transforms, convolution and interpolation of empty, 16-bit and non-finite arrays."""

import numpy as np
import pytest
import scipy.ndimage
from checks import INF, NAN, close, eager_and_jitted, f32, rand, same, wide

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.scipy.ndimage import map_coordinates
from tinyfn.scipy.signal import fftconvolve


@eager_and_jitted
def test_the_transform_of_nothing(run):
    same(run(fnp.fft.fft, np.zeros(0, np.complex64)), [], np.complex64)
    same(run(lambda x: fnp.fft.fft(x, norm="ortho"), f32()), [], np.complex64)
    same(run(fnp.fft.rfft, f32()), [0], np.complex64)
    same(run(fnp.fft.irfft, f32(1)), [], np.float32)
    same(run(fnp.fft.irfft, f32()), [], np.float32)
    same(run(fftconvolve, f32(), f32(1, 2)), [], np.float32)


def test_16_bit_frequencies_of_a_long_signal():
    close(fnp.fft.fftfreq(100_000, dtype="float16"), np.fft.fftfreq(100_000), 1e-3, 1e-7)


def test_a_16_bit_convolution_by_transforms():
    a, b = rand(0, 50).astype(np.float16), rand(1, 9).astype(np.float16)
    assert fftconvolve(a, b).dtype == np.float16
    close(fftconvolve(a, b), np.convolve(wide(a), wide(b)), 1e-3)


@eager_and_jitted
def test_interpolation_on_an_element_ignores_its_neighbours(run):
    places = f32(0, 2, 2.5, -INF, NAN)
    same(run(lambda x: map_coordinates(x, [places], 1, cval=NAN), f32(1, INF, 3)), [1, 3, NAN, NAN, NAN])


@pytest.mark.parametrize("order", [0, 1])
def test_interpolation_far_outside_and_at_nan(order):
    x = f32(1, 2, 4)
    same(map_coordinates(x, [f32(-INF, INF, 1e20, NAN)], order, "nearest"), [1, 4, 4, NAN])
    same(map_coordinates(x, [f32(2**40, 2**41)], order, "wrap"), [x[2**40 % 3], x[2**41 % 3]])


def test_16_bit_coordinates_in_a_long_array():
    x, places = rand(0, 70_000), np.float16([0.1, 4098])
    close(map_coordinates(x, [places], 1), scipy.ndimage.map_coordinates(x, [wide(places)], order=1))


@eager_and_jitted
def test_a_missing_pixel_spoils_only_the_pixels_that_it_has_a_share_in(run):
    x = f32(1, 2, 3, NAN, 5, 6, INF, 8)
    close(run(lambda x: fn.image.resize(x, (4,), "area"), x), x.reshape(4, 2).mean(1))
    want = np.interp(np.arange(16) / 2 - 0.25, np.arange(8), x)
    close(run(lambda x: fn.image.resize(x, (16,), "linear"), x), want)
