"""Resampling, MVDR beamforming and log-mel features for 3 seconds of speech on 6 microphones at 48 kHz."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

MICROPHONES, RATE, WINDOW, HOP, MELS = 6, 16000, 512, 128, 40


def decimate(audio):
    taps = fnp.sinc(fnp.arange(-24, 25) / 3) * fnp.hamming(49)
    return fn.lax.conv(audio[:, None], (taps / taps.sum())[None, None], (3,), "SAME")[:, 0]


def mel_filters():
    mels = np.linspace(0, 2595 * np.log10(1 + RATE / 2 / 700), MELS + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array([np.interp(hertz, corners[m : m + 3], [0, 1, 0]) for m in range(MELS)], np.float32)


def covariance(spectra, mask):
    return fnp.einsum("ft,cft,dft->fcd", mask / mask.sum(1, keepdims=True), spectra, spectra.conj())


def step(audio):
    audio = decimate(audio)
    frames = HOP * fnp.arange((audio.shape[1] - WINDOW) // HOP + 1)[:, None] + fnp.arange(WINDOW)
    window = fnp.hanning(WINDOW)
    spectra = fnp.fft.rfft(audio[:, frames] * window).transpose(0, 2, 1)

    # Speech is taken to be present where the smoothed power stands above each band's noise floor.
    power = fnp.mean(fnp.abs(spectra) ** 2, axis=0)
    power = fn.scipy.signal.convolve2d(power, fnp.ones((3, 5)) / 15, mode="same")
    floor = fnp.quantile(power, 0.2, axis=1, keepdims=True)
    mask = fn.nn.sigmoid(2 * fnp.log(power / floor) - 3)

    noise = covariance(spectra, 1 - mask)
    noise += 0.01 * fnp.trace(noise, axis1=1, axis2=2).real[:, None, None] * fnp.eye(MICROPHONES)
    ratio = fnp.linalg.solve(noise, covariance(spectra, mask))
    weights = ratio[:, :, 0] / fnp.trace(ratio, axis1=1, axis2=2)[:, None]
    enhanced = fnp.einsum("fc,cft->ft", weights.conj(), spectra) * fnp.maximum(mask, 0.1)

    silence = fnp.zeros(audio.shape[1])
    waveform = silence.at[frames].add(fnp.fft.irfft(enhanced.T) * window)
    waveform /= fnp.maximum(silence.at[frames].add(window**2), 0.1)
    features = fnp.log(mel_filters() @ fnp.abs(enhanced) ** 2 + 1e-4)
    return waveform, (features - features.mean(1, keepdims=True)) / features.std(1, keepdims=True)


def build(rng):
    time = np.arange(9 * RATE) / (3 * RATE)
    phase = 2 * np.pi * np.cumsum(rng.uniform(110, 180) + 25 * np.sin(5 * time)) / (3 * RATE)
    voice = sum(np.sin(k * phase) / k for k in range(1, 30)) * np.maximum(np.sin(11 * time), 0)
    interferer = 0.2 * rng.standard_normal(len(time))
    audio = np.array([np.roll(voice, 3 * m) + np.roll(interferer, -5 * m) for m in range(MICROPHONES)])
    return step, ((audio + 0.1 * rng.standard_normal(audio.shape)).astype(np.float32),)
