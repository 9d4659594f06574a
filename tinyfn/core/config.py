"""Settings: a value for the process, which a `with` block overrides for its thread."""

from __future__ import annotations

import operator
import os
import threading
from typing import Any

from tinyfn.ir.assigning import Override

# JAX's values. All but "off" hide tinyfn's frames.
_FILTERINGS = ("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames")
_CHOICES = {
    "traceback_filtering": _FILTERINGS,
    "numpy_dtype_promotion": ("standard", "strict"),
    "numpy_rank_promotion": ("allow", "warn", "raise"),
}
# The settings that a trace depends on.
TRACED = ("enable_x64", "checked", "debug_nans", "profiling", "numpy_dtype_promotion", "numpy_rank_promotion")


class Settings(threading.local):
    """Class attributes hold the process's values, and instance attributes a thread's overrides."""

    enable_x64: bool = os.environ.get("TINYFN_ENABLE_X64", "").lower() in ("1", "true")
    disable_jit: bool = False
    log_compiles: bool = False
    explain_cache_misses: bool = False
    checked: bool = False
    debug_nans: bool = False
    profiling: bool = False  # Set by the profiler.
    default_device: Any = None
    traceback_filtering: str = os.environ.get("TINYFN_TRACEBACK_FILTERING", "auto").lower()
    numpy_dtype_promotion: str = "standard"
    numpy_rank_promotion: str = "allow"

    for_tracing = property(operator.attrgetter(*TRACED))

    @property
    def for_running(self) -> tuple[Any, ...]:
        """The settings that a jitted call depends on. Every call reads this, so it skips those never set."""
        return self.enable_x64, self.disable_jit, self.default_device, Tools.used and self.for_tracing


settings = Settings()


class Tools:
    # Whether a debugging tool has ever been on. Until then, a call of a library function need not ask if one is.
    used = False


def _converted(name: str, value: Any) -> Any:
    if Settings.__annotations__[name] == "bool":
        Tools.used |= bool(value) and name in ("checked", "debug_nans", "profiling")
        return bool(value)
    if name in _CHOICES:
        is_valid, wanted = value in _CHOICES[name], str(_CHOICES[name])
        Tools.used |= name in TRACED and value in _CHOICES[name][1:]
    else:
        is_valid = value is None or isinstance(value, str) or hasattr(value, "platform")
        wanted = "tinyfn.devices(), a backend's name or None"
    if not is_valid:
        raise ValueError(f"{name} must be one of {wanted}, but is {value!r}.")
    return value


def _overriding(name: str, value: Any) -> Override:
    return Override(lambda: (settings, name, _converted(name, value)))


def enable_x64(new_val: bool = True) -> Override:
    """Inside the block, 64-bit dtypes are kept and are the default."""
    return _overriding("enable_x64", new_val)


def disable_jit(disable: bool = True) -> Override:
    """Inside the block, jitted functions, loops and branches run as plain Python."""
    return _overriding("disable_jit", disable)


def log_compiles(new_val: bool = True) -> Override:
    """Inside the block, each compilation of a jitted function is reported to the `tinyfn` logger."""
    return _overriding("log_compiles", new_val)


def explain_cache_misses(new_val: bool = True) -> Override:
    """Inside the block, a jitted function that is traced again tells the `tinyfn` logger what has changed."""
    return _overriding("explain_cache_misses", new_val)


def checked(new_val: bool = True) -> Override:
    """Inside the block, a new NaN, an index out of bounds or an integer division by zero raises."""
    return _overriding("checked", new_val)


def debug_nans(new_val: bool = True) -> Override:
    """Like `checked`, for NaNs alone."""
    return _overriding("debug_nans", new_val)


def default_device(new_val: Any) -> Override:
    """Inside the block, new arrays and operations with no committed operand go to this device."""
    return _overriding("default_device", new_val)


def numpy_dtype_promotion(new_val: str) -> Override:
    """With "strict", only Python numbers and other weak values change dtype implicitly. The default is "standard"."""
    return _overriding("numpy_dtype_promotion", new_val)


def numpy_rank_promotion(new_val: str) -> Override:
    """Whether to "allow", "warn" of or "raise" at broadcasting that adds axes to anything but a scalar."""
    return _overriding("numpy_rank_promotion", new_val)


class Config:
    """`tinyfn.config`. A setting's name may start with `jax_` or `tinyfn_`."""

    def update(self, name: str, value: Any) -> None:
        setattr(Settings, self._setting(name), _converted(self._setting(name), value))

    def read(self, name: str) -> Any:
        return getattr(settings, self._setting(name))

    __getattr__ = read

    @property
    def x64_enabled(self) -> bool:
        return settings.enable_x64

    @staticmethod
    def _setting(name: str) -> str:
        short = name.removeprefix("jax_").removeprefix("tinyfn_")
        if short not in Settings.__annotations__:
            known = ", ".join(Settings.__annotations__)
            raise AttributeError(f"unknown setting {name!r}. There are: {known}.")
        return short


config = Config()
