"""The generated FFT, against SciPy in double precision. It may err four times as much as SciPy does in single."""

import numpy as np
import pytest
import scipy.fft
from checks import close, rand, wide

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

KINDS = ["fft", "ifft", "rfft", "irfft"]
# One stage, several, odd radices, the largest prime radix, and primes and their multiples that need a convolution.
LENGTHS = [1, 2, 3, 16, 48, 100, 127, 128, 131, 262, 514, 1001, 1048, 1310, 4096, 10007]


def given(kind, shape, axis, length, dtype=np.float32):
    shape = list(shape)
    shape[axis] = length // 2 + 1 if kind == "irfft" else length
    x = rand(0, *shape).astype(dtype)
    return x if kind == "rfft" else x + 1j * rand(1, *shape).astype(dtype)


def error(found, exact):
    return np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact)


def check(kind, shape, axis, length):
    x, reference = given(kind, shape, axis, length), getattr(scipy.fft, kind)
    found = fn.jit(lambda x: getattr(fnp.fft, kind)(x, length, axis))(x)
    single, exact = reference(x, length, axis), reference(wide(x), length, axis)
    assert (found.shape, found.dtype) == (single.shape, single.dtype)
    assert error(found, exact) <= 4 * max(error(single, exact), 2**-25)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_length(kind, length):
    check(kind, (3, 0), 1, length)


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), 0), ((0, 2), 0), ((0, 150), 0), ((70, 0), 1), ((5, 0, 24), 1)]
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_layout(kind, shape, axis):
    check(kind, shape, axis, 360)


@pytest.mark.parametrize(("shape", "axis"), [((211, 0), 1), ((0, 211), 0), ((3, 0, 75), 1)])
@pytest.mark.parametrize("kind", ["ifft", "rfft"])
def test_more_transforms_than_the_cache_holds(kind, shape, axis):
    check(kind, shape, axis, 2048)


@pytest.mark.parametrize(("kind", "length"), [("fft", 2**18), ("irfft", 50021)])
def test_angles_are_exact_in_long_transforms(kind, length):
    check(kind, (0,), 0, length)


@pytest.mark.parametrize("length", [96, 149])
@pytest.mark.parametrize("kind", KINDS)
def test_double_precision(kind, length):
    x = given(kind, (2, 0), 1, length, np.float64)
    with fn.enable_x64():
        found = fn.jit(lambda x: getattr(fnp.fft, kind)(x, length))(x)
    assert error(found, getattr(scipy.fft, kind)(x, length)) < 1e-15


def test_several_axes_in_any_order_and_real_input():
    x, axes = rand(0, 6, 5, 40, 3), (2, 0)
    for kind in ("fftn", "ifftn", "rfftn"):
        found = fn.jit(lambda x: getattr(fnp.fft, kind)(x, axes=axes))(x)
        assert error(found, getattr(scipy.fft, kind)(wide(x), axes=axes)) < 1e-6
    close(fn.jit(lambda x: fnp.fft.irfftn(fnp.fft.rfftn(x, axes=axes), axes=axes))(x), x, atol=1e-5)


@pytest.mark.parametrize("length", [6, 90, 131])
def test_the_ends_of_a_real_spectrum_are_real(length):
    ends = [0] if length % 2 else [0, -1]
    spectrum = np.array(fn.jit(fnp.fft.rfft)(rand(0, length)))
    assert not spectrum.imag[ends].any()
    spectrum.imag[ends] = np.nan
    close(fn.jit(lambda z: fnp.fft.irfft(z, length))(spectrum), rand(0, length), atol=1e-5)


@pytest.mark.parametrize("length", [48, 131])
def test_a_nan_stays_in_its_own_transform(length):
    x = rand(0, 20, length)
    x[7, 3] = np.nan
    assert np.isnan(fn.jit(fnp.fft.fft)(x)).any(1).tolist() == [row == 7 for row in range(20)]


@pytest.mark.parametrize("length", [1, 7, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_reverse_mode_gives_the_matrix_of_the_transform(kind, length):
    def on_reals(library):
        def transform(parts):
            result = getattr(library, kind)(parts[0] if kind == "rfft" else parts[0] + 1j * parts[1], length)
            return result.real + 2 * result.imag

        return transform

    count = length // 2 + 1 if kind == "irfft" else length
    columns = [on_reals(scipy.fft)(unit.reshape(2, count)) for unit in np.eye(2 * count)]
    found = fn.jit(fn.jacrev(on_reals(fnp.fft)))(rand(0, 2, count))
    close(found.reshape(-1, 2 * count), np.transpose(columns), atol=1e-5)


def test_a_mapped_loop_of_transforms_calls_no_python():
    def smoothed(library, x):
        return library.irfft(library.rfft(x) * 0.9) ** 2 / 3

    def program(x):
        return lax.fori_loop(0, 3, lambda _, x: smoothed(fnp.fft, x), x)

    x, mapped = rand(0, 40, 96), fn.jit(fn.vmap(program))
    assert "python" not in mapped.lower(x).as_text("plan")
    close(mapped(x), smoothed(scipy.fft, smoothed(scipy.fft, smoothed(scipy.fft, wide(x)))), atol=1e-4)
