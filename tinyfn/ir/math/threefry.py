"""The Threefry-2x32 block cipher with 20 rounds (Salmon et al., "Parallel random numbers", 2011)."""

from collections.abc import Callable
from typing import Any

from tinyfn.ir.dtypes import DType, uint32, uint64

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry(key: Any, counter: Any, cast: Callable[[Any, DType], Any]) -> Any:
    """Encrypts `counter`. Both are uint64, as NumPy arrays or as UOps, and `cast` converts one of those to a dtype."""
    key0, key1, x0, x1 = (cast(half, uint32) for x in (key, counter) for half in (x >> 32, x))
    keys = (key0, key1, key0 ^ key1 ^ _KEY_PARITY)
    x0, x1 = x0 + key0, x1 + key1
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << rotation | x1 >> 32 - rotation)
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return cast(x0, uint64) << 32 | cast(x1, uint64)
