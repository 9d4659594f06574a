"""Compiled code on disk, found by the hash of a key. Any file in it may be deleted at any time.

The code will be run, so an entry counts only if nobody but this user could have written it. It begins with a
checksum of its name and contents, so one that is damaged or renamed is made again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from tinyfn import system
from tinyfn.backends.workers import uninterrupted

_DEFAULT_MEGABYTES = 512
_BLOCK_BYTES = 4096  # A file takes whole blocks of the disk.
_TRIMS_PER_FILL = 64  # How often the folder is listed, on average, while as much as it may hold is written.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\d+\.\d+)?")  # An entry, or one that is being written.
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Chosen:
    """What the program's settings ask for. They come before the environment's variables."""

    folder: str | None = None
    most_bytes = -1
    is_on = True


def folder() -> Path:
    if Chosen.folder and "://" not in Chosen.folder:  # Code is never loaded from a remote store.
        return Path(os.path.expanduser(Chosen.folder))
    return Path(os.path.expanduser(os.environ.get("TINYFN_CACHE_DIR") or system.cache_home() / "tinyfn"))


def _most_bytes() -> int:
    if not Chosen.is_on or Chosen.most_bytes >= 0:
        return Chosen.most_bytes if Chosen.is_on else 0
    setting = os.environ.get("TINYFN_CACHE_MEGABYTES") or str(_DEFAULT_MEGABYTES)
    if not setting.strip().isdecimal():
        raise ValueError(f"TINYFN_CACHE_MEGABYTES must be a whole number, but is {setting!r}.")
    return int(setting) << 20


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError), open(path, "rb", opener=system.open_file) as file:
        if system.is_private(file.fileno()):
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(path, code):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return code
    return None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    try:
        with open(partial, "xb", opener=system.open_file) as file:
            file.write(_checksum(path, code) + code)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _trim(where: Path, room: int) -> None:
    """Deletes the least recently used entries, until the rest fit in `room` bytes."""
    entries = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(where)):
        with contextlib.suppress(OSError):
            status = (where / name).lstat()
            entries.append((status.st_mtime_ns, status.st_size, name))
    for _, nbytes, name in sorted(entries, reverse=True):
        room -= _on_disk(nbytes)
        if room < 0:
            with contextlib.suppress(OSError):
                (where / name).unlink()


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(key.encode()).hexdigest()


# Disk errors are ignored, as they cost only a compilation. So reads and writes run `uninterrupted`: otherwise a
# TimeoutError from the user's signal handler, which is an OSError, would be ignored too.


def read(key: str) -> bytes | None:
    return uninterrupted(lambda: _read(_path(key))) if _most_bytes() else None


def write(key: str, code: bytes) -> None:
    def store() -> None:
        with contextlib.suppress(OSError):
            _write(path, code)
            # Trim at random, by the hash, so that short-lived processes do their share without a common counter.
            if int(path.name, 16) % most < _TRIMS_PER_FILL * _on_disk(_CHECKSUM_BYTES + len(code)):
                _trim(path.parent, most * 3 // 4)

    path, most = _path(key), _most_bytes()
    if most:
        uninterrupted(store)


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, or returned for the same key before."""
    if (code := read(key)) is None:
        write(key, code := make())
    return code
