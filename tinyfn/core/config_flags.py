"""Settings as command-line flags, such as `--jax_enable_x64`, for programs that use Abseil."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any

from tinyfn.core.config_table import OPTIONS, from_text

Update = Callable[[str, Any], None]


def _flags() -> Any:
    return importlib.import_module("absl.flags")


def _apply(update: Update) -> None:
    for name, option in OPTIONS.items():
        if (flag := _flags().FLAGS[f"jax_{name}"]).present:
            update(name, flag.value if option.kind is bool else from_text(name, flag.value, f"--jax_{name}"))
            flag.present = 0  # The program may change the setting before flags are next applied.


@functools.cache
def define(update: Update) -> None:
    """Defines a flag for each setting. Those that are given take effect once `absl.app.run` has parsed them."""
    flags = _flags()
    for name, option in OPTIONS.items():
        if f"jax_{name}" not in flags.FLAGS:
            definer = flags.DEFINE_bool if option.kind is bool else flags.DEFINE_string
            definer(f"jax_{name}", option.default if option.kind is bool else None, f"The setting {name}.")
    importlib.import_module("absl.app").call_after_init(lambda: _apply(update))


@functools.cache
def parse(update: Update) -> None:
    """Applies the settings among the program's arguments now. Other flags may not have been defined yet."""
    define(update)
    arguments = [*itertools.takewhile(lambda x: x != "--", sys.argv[1:])]
    ours = []
    for argument, following in itertools.pairwise([*arguments, ""]):
        if argument.startswith(("--jax_", "--nojax_")):
            option = OPTIONS.get(argument.removeprefix("--jax_"))
            ours.append(f"{argument}={following}" if option and option.kind is not bool else argument)
    _flags().FLAGS(["", *ours], known_only=True)
    _apply(update)
