"""Printing and callbacks that work inside jit, loops, branches and vmap."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tinyfn.transforms.callbacks import effect

__all__ = ["callback", "print"]


def callback(callback: Callable[..., Any], *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Calls `callback(*args, **kwargs)` with real values each time the program gets here.

    Effects always keep their order, so `ordered` changes nothing.
    """
    if not callable(callback):
        raise TypeError(f"debug.callback needs a function, but got {type(callback).__name__}.")
    effect(callback, args, kwargs)


def print(fmt: str, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Prints `fmt.format(*args, **kwargs)` with real values each time the program gets here."""
    effect(lambda *args, **kwargs: sys.stdout.write(fmt.format(*args, **kwargs) + "\n"), args, kwargs)
