"""SciPy's interface. Each submodule is imported when it is first used."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "cluster",
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]


if TYPE_CHECKING:
    from tinyfn.scipy import (
        cluster,
        fft,
        integrate,
        interpolate,
        linalg,
        ndimage,
        optimize,
        signal,
        sparse,
        spatial,
        special,
        stats,
    )
else:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"tinyfn.scipy has no {name!r}. Its submodules are {', '.join(__all__)}.")
        return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
