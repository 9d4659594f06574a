"""Keeps a daemon thread that is in C++ code from aborting the interpreter's exit.

Before 3.14, Python ends such a thread with `pthread_exit` when it next asks for the GIL. With glibc that unwinds the
stack, and C++ calls `std::terminate` if it unwinds through a destructor. optree takes the GIL back in one, for each
node of a pytree. So a handler for `std::terminate` makes the thread sleep instead, as Python 3.14 does.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading

# optree's exit handler empties its registry of pytrees. Importing it first makes that run after ours, so that daemon
# threads do not meet an empty registry while ours compiles.
import optree  # noqa: F401

from tinyfn.backends.cpu.compiler import compile_text, keep_forever, load
from tinyfn.backends.cpu.host import HOST

# On the exiting thread, or while the interpreter still runs, the fault is a real one and goes to the earlier handler.
_HANDLER = """
@exiting = internal global ptr null
@earlier = internal global ptr null
declare ptr @set_terminate(ptr)
declare ptr @pthread_self()
declare i32 @Py_IsInitialized()
declare i32 @pause()

define internal void @handler() {
entry:
  %thread = call ptr @pthread_self()
  %exiting = load ptr, ptr @exiting
  %other = icmp ne ptr %thread, %exiting
  %running = call i32 @Py_IsInitialized()
  %ended = icmp eq i32 %running, 0
  %daemon = and i1 %other, %ended
  br i1 %daemon, label %sleep, label %fault
sleep:
  call i32 @pause()
  br label %sleep
fault:
  %earlier = load ptr, ptr @earlier
  call void %earlier()
  ret void
}

define void @tinyfn_install() {
  %thread = call ptr @pthread_self()
  store ptr %thread, ptr @exiting
  %earlier = call ptr @set_terminate(ptr @handler)
  store ptr %earlier, ptr @earlier
  ret void
}
"""


def _install() -> None:
    if threading.active_count() > 1:
        set_terminate = ctypes.cast(
            ctypes.CDLL("libstdc++.so.6")["_ZSt13set_terminatePFvvE"], ctypes.c_void_p
        )
        imports = {"set_terminate": set_terminate.value or 0}
        library = keep_forever(load([compile_text(_HANDLER, HOST)], ["tinyfn_install"], imports))
        ctypes.PYFUNCTYPE(None)(library["tinyfn_install"])()


def guard_exit() -> None:
    if sys.platform == "linux" and sys.version_info < (3, 14):
        atexit.register(_install)
