"""Compiled code on disk, found by the hash of its source. Any file in it may be deleted at any time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path


def _folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tinyfn"
    return Path(os.path.expanduser(os.environ.get("TINYFN_CACHE_DIR") or default))


def cached(source: str, make: Callable[[], bytes]) -> bytes:
    """A file begins with a checksum, so a damaged one is made again. A folder that cannot be written is skipped."""
    name = hashlib.sha256(source.encode())
    path = _folder() / name.hexdigest()

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(name.digest() + code).digest()

    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[: name.digest_size] == checksum(stored[name.digest_size :]):
            return stored[name.digest_size :]
    code = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        partial.write_bytes(checksum(code) + code)
        partial.replace(path)
    return code
