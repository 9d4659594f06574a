"""Settings: a value for the process, which a `with` block overrides for its thread."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable
from typing import Any

from tinyfn.backends import cache
from tinyfn.core.config_table import HONOURED, OPTIONS, from_text, validated
from tinyfn.ir.assigning import Override

# The settings that a trace depends on.
TRACED = (
    "enable_x64", "checked", "debug_nans", "profiling", "numpy_dtype_promotion", "numpy_rank_promotion",
    "user_contexts",
)  # fmt: skip


class Settings(threading.local):
    """Class attributes hold the process's values, and instance attributes a thread's overrides.

    There is one for each row of `config_table.py`. Those that tinyfn reads are declared here.
    """

    enable_x64: bool
    disable_jit: bool
    log_compiles: bool
    explain_cache_misses: bool
    checked: bool
    debug_nans: bool
    # The profiler sets this.
    profiling: bool
    default_device: Any
    traceback_filtering: str
    numpy_dtype_promotion: str
    numpy_rank_promotion: str
    platforms: str | None
    platform_name: str | None
    num_cpu_devices: int
    # Each context from `make_user_context` that is not at its default, with its value.
    user_contexts: frozenset[tuple[Any, Any]] = frozenset()

    for_tracing: Any = property(operator.attrgetter(*TRACED))

    @property
    def for_running(self) -> tuple[Any, ...]:
        """The settings that a jitted call depends on. Every call reads this, so it skips those never set."""
        return self.enable_x64, self.disable_jit, self.default_device, Tools.used and self.for_tracing


settings: Settings = Settings()
# For a setting that acts outside this module, what to call with a new value. It may refuse the value by raising.
on_update: dict[str, Callable[[Any], None]] = {
    "compilation_cache_dir": lambda path: setattr(cache.Chosen, "folder", path),
    "compilation_cache_max_size": lambda nbytes: setattr(cache.Chosen, "most_bytes", nbytes),
    "enable_compilation_cache": lambda is_on: setattr(cache.Chosen, "is_on", is_on),
}


class Tools:
    # Whether any of TRACED but `enable_x64` has ever been on. Until then, a call need not ask if one is.
    used = False


def _converted(name: str, value: Any) -> Any:
    value = validated(name, value)
    Tools.used |= name in TRACED[1:] and value != OPTIONS[name].default
    return value


def overriding(name: str, value: Any) -> Override:
    """A `with` block, or a decorator, that gives a setting this value."""
    return Override(lambda: (settings, name, _converted(name, value)))


def enable_x64(new_val: bool = True) -> Override:
    """Inside the `with` block, 64-bit dtypes are kept and are the default. Otherwise they become 32-bit ones.

    For the whole process, call `config.update("enable_x64", True)`.

    Examples:
        >>> with tinyfn.enable_x64():
        ...     print(fnp.ones(2).dtype)
        float64
    """
    return overriding("enable_x64", new_val)


def disable_jit(disable: bool = True) -> Override:
    """Inside the `with` block, jitted functions, loops and branches run as plain Python, for `print` and `pdb`.

    Examples:
        >>> with tinyfn.disable_jit():
        ...     tinyfn.jit(print)(fnp.arange(3))
        [0 1 2]
    """
    return overriding("disable_jit", disable)


def log_compiles(new_val: bool = True) -> Override:
    """Inside the block, each compilation of a jitted function is reported to the `tinyfn` logger."""
    return overriding("log_compiles", new_val)


def explain_cache_misses(new_val: bool = True) -> Override:
    """Inside the block, a jitted function that is traced again tells the `tinyfn` logger what has changed."""
    return overriding("explain_cache_misses", new_val)


def checked(new_val: bool = True) -> Override:
    """Inside the `with` block, a new NaN, an index out of bounds or an integer division by zero raises an error.

    The error names the line that is at fault, under `jit` too. JAX has no such block.

    Examples:
        >>> with tinyfn.checked():
        ...     fnp.log(fnp.array([-1.0]))
        Traceback (most recent call last):
        FloatingPointError: ...
    """
    return overriding("checked", new_val)


def debug_nans(new_val: bool = True) -> Override:
    """Inside the `with` block, an operation that makes a NaN raises a `FloatingPointError`. `checked` finds more."""
    return overriding("debug_nans", new_val)


def default_device(new_val: Any) -> Override:
    """Inside the block, new arrays and operations with no committed operand go to this device.

    `new_val` is one of `devices()`, a backend's name such as "cpu", or None for the usual default.
    """
    return overriding("default_device", new_val)


def numpy_dtype_promotion(new_val: str) -> Override:
    """With "strict", only Python numbers and other weak values change dtype implicitly. The default is "standard"."""
    return overriding("numpy_dtype_promotion", new_val)


def numpy_rank_promotion(new_val: str) -> Override:
    """Whether to "allow", "warn" of or "raise" at broadcasting that adds axes to anything but a scalar."""
    return overriding("numpy_rank_promotion", new_val)


class Config:
    """`tinyfn.config`. A setting's name may start with `jax_` or `tinyfn_`."""

    def update(self, name: str, val: Any) -> None:
        """Changes a setting for the whole process."""
        name = self._setting(name)
        value = _converted(name, val)
        if name in on_update:
            on_update[name](value)
        setattr(Settings, name, value)

    def read(self, name: str) -> Any:
        """A setting's value in this thread."""
        return getattr(settings, self._setting(name))

    __getattr__ = _read = read

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(Config, name):
            raise AttributeError(f"settings cannot be assigned. Call config.update({name!r}, {value!r}).")
        super().__setattr__(name, value)

    @property
    def values(self) -> dict[str, Any]:
        """Every setting's value, by JAX's name for it."""
        return {f"jax_{name}": getattr(settings, name) for name in OPTIONS}

    @property
    def x64_enabled(self) -> bool:
        return settings.enable_x64

    def config_with_absl(self) -> None:
        """Makes each setting a flag of Abseil's, such as `--jax_enable_x64`, which `absl.app.run` applies."""
        from tinyfn.core import config_flags

        config_flags.define(self.update)

    def parse_flags_with_absl(self) -> None:
        """Like `config_with_absl`, but the flags in `sys.argv` take effect at once."""
        from tinyfn.core import config_flags

        config_flags.parse(self.update)

    @staticmethod
    def _setting(name: str) -> str:
        short = name.removeprefix("jax_").removeprefix("tinyfn_")
        if short not in OPTIONS:
            raise AttributeError(
                f"unknown setting {name!r}. Those with an effect are: {', '.join(HONOURED)}."
            )
        return short


config: Config = Config()


def _start() -> None:
    """Gives each setting its default, or the value of its variable. Devices and the cache read theirs later."""
    for name, option in OPTIONS.items():
        setattr(Settings, name, option.default)
    for name in (
        "enable_x64", "disable_jit", "log_compiles", "explain_cache_misses", "checked", "debug_nans",
        "traceback_filtering", "numpy_dtype_promotion", "numpy_rank_promotion",
    ):  # fmt: skip
        if text := os.environ.get(variable := f"TINYFN_{name.upper()}"):
            config.update(name, from_text(name, text, variable))


_start()
