"""Short-time transforms and spectra against SciPy's."""

import numpy as np
import pytest
import scipy.signal
from checks import close, rand, wide

from tinyfn.scipy import signal
from tinyfn.scipy.signal.windows import named_window

X, Y = rand(0, 2, 300), rand(1, 2, 280)
WINDOWS = [
    *[
        "barthann",
        "bartlett",
        "blackman",
        "blackmanharris",
        "bohman",
        "boxcar",
        "cosine",
        "flattop",
        "hamming",
    ],
    *["hann", "lanczos", "nuttall", "parzen", "triang", "tukey", ("tukey", 0), ("tukey", 2), ("kaiser", 8)],
    *[("gaussian", 2), ("general_gaussian", 1.5, 3), ("general_hamming", 0.7), ("general_cosine", [1, 2, 3])],
]


def agree(name, *signals, **options):
    got = getattr(signal, name)(*signals, **options)
    for ours, theirs in zip(got, getattr(scipy.signal, name)(*map(wide, signals), **options), strict=True):
        close(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_windows_are_scipys(window):
    for size in (1, 2, 7, 8, 33):
        close(named_window("", window, size), scipy.signal.get_window(window, size), atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nperseg": 31, "noverlap": 7, "nfft": 41, "fs": 8.0, "detrend": "linear"},
        {"nperseg": 20, "window": np.arange(1.0, 21), "noverlap": 0, "return_onesided": False},
        {"nperseg": 16, "window": ("kaiser", 4), "detrend": lambda x: x - x[..., :1]},
    ],
)
def test_spectra_are_scipys(options):
    agree("stft", X, **options)
    agree("welch", X.T, axis=0, average="median", **options)
    agree("csd", X, Y, scaling="spectrum", **options)
    agree("csd", X, Y, average="median", **options)


@pytest.mark.parametrize("boundary", [None, "even", "odd", "constant"])
def test_the_ends_are_extended_as_in_scipy(boundary):
    agree("stft", X.T, nperseg=33, boundary=boundary, padded=boundary == "odd", axis=0)


def test_a_complex_signal_has_negative_frequencies():
    z = X[0] + 1j * X[1]
    close(signal.welch(z)[1], scipy.signal.welch(wide(z), return_onesided=False)[1])


@pytest.mark.parametrize(
    "options",
    [{}, {"nperseg": 31, "noverlap": 20}, {"nperseg": 20, "nfft": 33}, {"window": "boxcar", "noverlap": 0}],
)
def test_istft_recovers_the_signal(options):
    times, x = signal.istft(signal.stft(X.T, axis=0, **options)[2], fs=2, freq_axis=0, **options)
    close(x[:, :300], X)
    close(times, np.arange(x.shape[1]) / 2)


def test_istft_of_any_array_is_scipys():
    z = rand(2, 5, 8) + 1j * rand(3, 5, 8)
    agree("istft", z, window="hamming", input_onesided=False, boundary=False, time_axis=0, freq_axis=1)


@pytest.mark.parametrize("options", [{}, {"type": "constant"}, {"bp": [100, 101, 250]}, {"axis": 0}])
def test_detrend_keeps_what_is_small_beside_an_offset(options):
    x = X + np.float32(1e5)
    close(signal.detrend(x, **options), scipy.signal.detrend(wide(x), **options))


def test_a_segment_is_cut_to_a_short_signal():
    with pytest.warns(UserWarning, match="only 10 samples"):
        assert signal.stft(list(range(10)))[2].shape == (6, 3)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("as an array", lambda: signal.welch(X, window=("dpss", 3))),
        ("'kaiser', beta", lambda: signal.welch(X, window="kaiser")),
        ("noverlap < nperseg", lambda: signal.stft(X, nperseg=8, noverlap=8)),
        ("nperseg=256", lambda: signal.stft(X, window=np.ones(8))),
        ("boundary", lambda: signal.stft(X, boundary="wrap")),
        ("cannot be recovered", lambda: signal.istft(np.ones((5, 4)), noverlap=0)),
        ("breakpoints", lambda: signal.detrend(X, bp=301)),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
