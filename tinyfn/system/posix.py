"""Linux and macOS."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path

# For each GPU backend, files of which one exists where such a GPU does. WSL has no device file for NVIDIA's.
GPU_SIGNS: dict[str, list[str]] = {
    "nv": ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"],
    "amd": ["/dev/kfd"],
    "metal": ["/System/Library/Frameworks/Metal.framework"],
    "opencl": ["/etc/OpenCL/vendors"],
}
HAS_JITLINK: bool = True  # Whether llvmlite offers LLVM's newer linker here.

if sys.platform == "darwin":
    _CLOCK, _CACHES = (
        time.CLOCK_UPTIME_RAW,
        "~/Library/Caches",
    )  # Its CLOCK_MONOTONIC counts whole microseconds.
else:
    _CLOCK, _CACHES = time.CLOCK_MONOTONIC, "~/.cache"


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`."""
    os.register_at_fork(**handlers)


def now() -> int:
    """The time in nanoseconds, on the clock that native code reads."""
    return time.clock_gettime_ns(_CLOCK)


def give_way() -> None:
    """Lets another thread or process have this core."""
    os.sched_yield()


def has_room(nbytes: int, *, to_write: bool) -> bool:
    """Whether the process's limits allow so many more bytes of memory, or unless `to_write`, of addresses."""
    try:
        mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE if to_write else 0).close()
    except OSError as error:
        if error.errno != errno.ENOMEM:  # A signal handler's TimeoutError is an OSError too.
            raise
        return False
    return True


def c_library_has(name: str) -> bool:
    """Whether the C library, or libm, defines a symbol."""
    return hasattr(ctypes.CDLL(None), name)


def cache_home() -> Path:
    """The folder in which this user's programs keep their caches."""
    return Path(os.environ.get("XDG_CACHE_HOME") or _CACHES)


def open_file(path: str | Path, flags: int, *, private: bool = True) -> int:
    """As `os.open`, but it follows no link and waits for no pipe. Only this user can write a new `private` file."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600 if private else 0o666)


def is_private(descriptor: int) -> bool:
    """Whether this is an ordinary file that only this user can have written."""
    status = os.fstat(descriptor)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def lock(descriptor: int) -> None:
    """Locks a file until it is closed or the process ends. If another holds the lock, it raises BlockingIOError."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def sync(descriptor: int) -> None:
    """Returns when the file's data is on the disk."""
    os.fsync(descriptor)
    if (
        sys.platform == "darwin"
    ):  # There it is now only in the drive's cache. Not every file system can do more.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def replace(source: Path, target: Path) -> None:
    """Renames a file in one step, so that a reader of `target` finds either the old one or the new."""
    source.replace(target)
