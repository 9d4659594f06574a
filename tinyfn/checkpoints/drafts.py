"""The folder in which a file is written before it gets its name.

A save locks a file in its folder. The system releases the lock when the process ends, however it ends, so a
folder that can be locked belongs to no running save.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from tinyfn import system

_ATTEMPTS = 100
_LOCK, _DRAFT = "lock", "draft"
_CONTENTS = re.compile(rf"{_LOCK}|{_DRAFT}|\.tmp\w{{6}}")  # safetensors has a temporary file of its own.


def _prefix(target: Path) -> str:
    """It names one file, since some network file systems keep each machine's locks to that machine."""
    return f".tinyfn-save-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"


@contextlib.contextmanager
def _claim(folder: Path, without_locks: bool) -> Iterator[bool]:
    """Whether the folder is the caller's alone. If the file system cannot lock, `without_locks` is the answer."""
    with contextlib.ExitStack() as stack:
        try:
            lock = system.open_file(folder / _LOCK, os.O_RDWR | os.O_CREAT, private=False)
            stack.callback(os.close, lock)
            try:
                system.lock(lock)
                is_free = True
            except OSError as error:
                is_free = without_locks and not isinstance(error, BlockingIOError)
            # The previous holder may have removed the file between the opening and the locking.
            is_ours = is_free and os.path.samestat(os.fstat(lock), os.stat(folder / _LOCK))
        except FileNotFoundError:
            is_ours = False
        yield is_ours


def _remove_if_abandoned(folder: Path) -> None:
    if folder.is_symlink() or not all(map(_CONTENTS.fullmatch, os.listdir(folder))):
        return
    with _claim(folder, without_locks=False) as is_ours:
        if not is_ours:
            return
        # The lock goes last. A save that is only starting then makes a new one, which keeps its folder.
        for name in sorted(os.listdir(folder), key=_LOCK.__eq__):
            (folder / name).unlink()
    folder.rmdir()


def remove_abandoned(target: Path) -> None:
    """Removes the folders that killed saves of `target` left, as far as permissions allow."""
    pattern = re.compile(re.escape(_prefix(target)) + "[0-9a-f]{16}")
    with contextlib.suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(target.parent)):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(target.parent / name)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write, which becomes `target` in one step if the block succeeds."""
    for _ in range(_ATTEMPTS):  # Until the folder is locked, another save may take it for an abandoned one.
        folder = target.parent / (_prefix(target) + secrets.token_hex(8))
        try:
            folder.mkdir(0o700)
            with _claim(folder, without_locks=True) as is_ours:
                if is_ours:
                    yield folder / _DRAFT
                    # safetensors makes private files, whatever the umask. The lock has a new file's mode.
                    shutil.copymode(target if target.is_file() else folder / _LOCK, folder / _DRAFT)
                    system.replace(folder / _DRAFT, target)
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    raise OSError(errno.ENOLCK, "no temporary folder could be locked")
