"""Checked calls into NVIDIA's and AMD's bindings, whose functions return a status and then their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

OUT_OF_MEMORY = ("CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory", "hipErrorMemoryAllocation")


def checked(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """The one result of the call, or the tuple of them if there are none or several."""
    returned = function(*arguments)
    if status := returned[0]:
        error = MemoryError if status.name in OUT_OF_MEMORY else RuntimeError
        raise error(f"{function.__name__} failed with {status.name}")
    return returned[1] if len(returned) == 2 else returned[1:]


def text_of(characters: bytes | bytearray) -> str:
    """The C string at the start of a buffer."""
    return characters.partition(b"\0")[0].decode(errors="replace")
