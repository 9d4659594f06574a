"""Windows. posix.py says what each function is for."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import msvcrt
import os
import stat
import sys
import time
from collections.abc import Callable
from ctypes.wintypes import DWORD, HANDLE, LPVOID, LPWSTR
from pathlib import Path

assert sys.platform == "win32"  # A type checker skips the rest on other systems.

_SYSTEM = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
GPU_SIGNS: dict[str, list[str]] = {
    "nv": [os.path.join(_SYSTEM, "nvcuda.dll")],
    "amd": [],
    "metal": [],
    "opencl": [os.path.join(_SYSTEM, "OpenCL.dll")],
}
HAS_JITLINK: bool = False

_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
_kernel.CreateFileW.restype = _kernel.GetCurrentProcess.restype = HANDLE

# The constants of the Windows API, by their names there.
_GENERIC_READ, _GENERIC_WRITE = 0x80000000, 0x40000000
_FILE_SHARE_READ_WRITE_DELETE = 7
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_FILE_FLAG_OPEN_REPARSE_POINT = 0x00200000
_INVALID_HANDLE_VALUE = HANDLE(-1).value
_TOKEN_QUERY, _TOKEN_USER = 8, 1
_SE_FILE_OBJECT, _OWNER_SECURITY_INFORMATION, _SDDL_REVISION_1 = 1, 1, 1

_TOKEN_USER_BYTES = 256  # A security identifier has at most 68.
_REPLACING_WAITS = 0.001, 0.01, 0.1, 0.5, 1.0  # In seconds.


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("is_inherited", ctypes.c_int))


def at_fork(**handlers: Callable[[], object]) -> None:
    """Windows does not fork."""


def now() -> int:
    return time.perf_counter_ns()


def give_way() -> None:
    time.sleep(0)


def has_room(nbytes: int, *, to_write: bool) -> bool:
    """Windows limits memory, and not addresses."""
    try:
        if to_write:
            mmap.mmap(-1, nbytes).close()
    except OSError as error:
        if error.winerror is None:  # It came from a signal handler.
            raise
        return False
    return True


def c_library_has(name: str) -> bool:
    return hasattr(ctypes.cdll.ucrtbase, name)


def cache_home() -> Path:
    return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local")


def _check(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def _spelt(identifier: LPVOID) -> str:
    """A security identifier as text, such as "S-1-5-21-..."."""
    text = LPWSTR()
    _check(_security.ConvertSidToStringSidW(identifier, ctypes.byref(text)))
    try:
        return str(text.value)
    finally:
        _kernel.LocalFree(text)


@functools.cache
def _user() -> str:
    token, record = HANDLE(), ctypes.create_string_buffer(_TOKEN_USER_BYTES)
    _check(_security.OpenProcessToken(HANDLE(_kernel.GetCurrentProcess()), _TOKEN_QUERY, ctypes.byref(token)))
    try:
        _check(_security.GetTokenInformation(token, _TOKEN_USER, record, len(record), ctypes.byref(DWORD())))
    finally:
        _kernel.CloseHandle(token)
    return _spelt(LPVOID.from_buffer(record))


@functools.cache
def _for_this_user_alone() -> _SecurityAttributes:
    """The user is the owner and has all access. The file inherits no permission from its folder."""
    descriptor, rules = LPVOID(), f"O:{_user()}D:P(A;;FA;;;{_user()})"
    convert = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    _check(convert(rules, _SDDL_REVISION_1, ctypes.byref(descriptor), None))
    return _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)


def open_file(path: str | Path, flags: int, *, private: bool = True) -> int:
    """Unlike `os.open`, it also lets the file be deleted while it is open."""
    handle = _kernel.CreateFileW(
        os.fspath(path),
        DWORD(_GENERIC_READ | (_GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0)),
        _FILE_SHARE_READ_WRITE_DELETE,
        ctypes.byref(_for_this_user_alone()) if private else None,
        _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING,
        _FILE_FLAG_OPEN_REPARSE_POINT,
        None,
    )
    _check(handle != _INVALID_HANDLE_VALUE)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def is_private(descriptor: int) -> bool:
    """`open_file` gives nobody else access to a file that this user makes, so the owner tells."""
    file, owner, record = HANDLE(msvcrt.get_osfhandle(descriptor)), LPVOID(), LPVOID()
    places = ctypes.byref(owner), None, None, None, ctypes.byref(record)
    if code := _security.GetSecurityInfo(file, _SE_FILE_OBJECT, _OWNER_SECURITY_INFORMATION, *places):
        raise ctypes.WinError(code)
    try:
        return stat.S_ISREG(os.fstat(descriptor).st_mode) and _spelt(owner) == _user()
    finally:
        _kernel.LocalFree(record)


def lock(descriptor: int) -> None:
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except PermissionError:
        raise BlockingIOError(errno.EAGAIN, "the file is locked") from None


def sync(descriptor: int) -> None:
    os.fsync(descriptor)


def replace(source: Path, target: Path) -> None:
    """Windows refuses while another program, such as a virus scanner, has either file open. So this waits a little."""
    for seconds in _REPLACING_WAITS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(seconds)
    return os.replace(source, target)
