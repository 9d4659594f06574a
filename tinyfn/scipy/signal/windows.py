"""The windows that taper a segment of a signal, by SciPy's names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _cosines(u: np.ndarray, weights: Sequence[float]) -> Any:
    return sum(weight * np.cos(k * np.pi * u) for k, weight in enumerate(weights))


def _tukey(u: np.ndarray, n: int, alpha: float = 0.5) -> np.ndarray:
    tapered = min(alpha, 1)
    return np.sin(np.pi / 2 * np.minimum((1 - u) / tapered, 1)) ** 2 if tapered > 0 else np.ones_like(u)


def _parzen(u: np.ndarray, n: int) -> np.ndarray:
    v = u * n / (n + 1)
    return np.where(u <= 0.5, 1 - 6 * v**2 * (1 - v), 2 * (1 - v) ** 3)


# A window's height at the distance u from its centre, where u = 1 at its ends, which are n samples apart.
_SHAPES: dict[str, Callable[..., np.ndarray]] = {
    "barthann": lambda u, n: 0.62 - 0.24 * u + 0.38 * np.cos(np.pi * u),
    "bartlett": lambda u, n: 1 - u,
    "blackman": lambda u, n: _cosines(u, [0.42, 0.5, 0.08]),
    "blackmanharris": lambda u, n: _cosines(u, [0.35875, 0.48829, 0.14128, 0.01168]),
    "bohman": lambda u, n: (1 - u) * np.cos(np.pi * u) + np.sin(np.pi * u) / np.pi,
    "boxcar": lambda u, n: np.ones_like(u),
    "cosine": lambda u, n: np.cos(np.pi / 2 * u * n / (n + 1)),
    "flattop": lambda u, n: _cosines(u, [0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368]),
    "gaussian": lambda u, n, std: np.exp(-0.5 * (u * n / 2 / std) ** 2),
    "general_cosine": lambda u, n, weights: _cosines(u, weights),
    "general_gaussian": lambda u, n, power, std: np.exp(-0.5 * (u * n / 2 / std) ** (2 * power)),
    "general_hamming": lambda u, n, alpha: _cosines(u, [alpha, 1 - alpha]),
    "hamming": lambda u, n: _cosines(u, [0.54, 0.46]),
    "hann": lambda u, n: _cosines(u, [0.5, 0.5]),
    "kaiser": lambda u, n, beta: np.i0(beta * np.sqrt(1 - u * u)) / np.i0(beta),
    "lanczos": lambda u, n: np.sinc(u),
    "nuttall": lambda u, n: _cosines(u, [0.3635819, 0.4891775, 0.1365995, 0.0106411]),
    "parzen": _parzen,
    "triang": lambda u, n: 1 - u * n / (n + 2 - n % 2),
    "tukey": _tukey,
}


def named_window(caller: str, window: str | tuple[Any, ...], size: int) -> np.ndarray:
    """`size` samples of a periodic window. `window` is a name, or a tuple of a name and its parameters."""
    name, *parameters = (window,) if isinstance(window, str) else window
    if name not in _SHAPES:
        raise ValueError(
            f"{caller}: there is no window named {name!r}. Pass its samples as an array, "
            f"or use one of {', '.join(_SHAPES)}."
        )
    signature = inspect.signature(_SHAPES[name])
    try:
        signature.bind(None, size, *parameters)
    except TypeError:
        form = ", ".join([repr(name), *list(signature.parameters)[2:]])
        raise ValueError(f"{caller}: give this window as ({form}), not as {window!r}.") from None
    if size == 1:
        return np.ones(1)
    return _SHAPES[name](np.abs(2 * np.arange(size) / size - 1), size, *parameters)
