"""Python threads that stay for reuse, for two kinds of task.

Tasks that wait for one another each need a thread at once. And a task that must not be cut short needs a thread
other than the main one, where Python runs signal handlers and so may raise an exception between any two calls.

Unlike those of `concurrent.futures`, these threads neither hold up the interpreter's exit, nor refuse work once the
main thread has ended. They use only locks and queues that are written in C: an interrupt can leave those that are
written in Python, such as a Condition, locked for ever.
"""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from tinyfn import system

T = TypeVar("T")
# Only the main thread runs signal handlers, and a signal that goes to another does not wake it. So it wakes this often.
_WAKE_SECONDS = 0.05
# The address space for a thread's stack, and for glibc to reserve a heap for it. With no heap, each of the thread's
# allocations takes a whole page, and LLVM would soon end the process for lack of memory.
_THREAD_BYTES = 160 << 20


class Task(Generic[T]):
    """One call of a function, and what it returned or raised."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self.is_started = self.is_done = False
        self._outcome: list[T | BaseException] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def wait(self) -> None:
        while self.is_started and not self.is_done:
            self._unfinished.acquire(timeout=_WAKE_SECONDS)

    def take(self) -> T | BaseException:
        """Waits for the outcome, and lets go of it. Otherwise an exception would be in a cycle with its frames."""
        self.wait()
        return self._outcome.pop()


Inbox = SimpleQueue[Task[Any]]
_idle: list[Inbox] = []
system.at_fork(after_in_child=_idle.clear)


def _serve(inbox: Inbox) -> None:
    while True:
        task = inbox.get()
        try:
            task._outcome.append(task._function())
        except BaseException as error:
            task._outcome.append(error)
        del task._function  # Its arrays must not live until the next task comes.
        _idle.append(inbox)
        task.is_done = True
        task._unfinished.release()
        del task


def _recruit() -> Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: Inbox = SimpleQueue()
    try:
        _thread.start_new_thread(_serve, (inbox,))
    except RuntimeError as error:
        raise MemoryError(f"cannot start a thread for each device: {error}.") from None
    return inbox


def start_all(tasks: Sequence[Task[Any]]) -> None:
    """Starts every task, or none if there are too few threads. After an interrupt, see `is_started`."""
    inboxes: list[Inbox] = []
    try:
        for _ in tasks:
            inboxes.append(_recruit())
        for task in tasks:
            # No signal handler can run between these statements, so a task that is marked is really started.
            inbox, task.is_started = inboxes[-1], True
            del inboxes[-1]
            inbox.put(task)
    finally:
        _idle.extend(inboxes)


def try_start(task: Task[Any]) -> bool:
    """Starts a task, unless there is no room for a thread or the interpreter is exiting."""
    if not sys.is_finalizing() and system.has_room(_THREAD_BYTES, to_write=False):
        with contextlib.suppress(MemoryError):
            start_all([task])
    return task.is_started


def uninterrupted(function: Callable[[], T]) -> T:
    """Calls `function` where no signal handler runs. An interrupt ends the caller's wait, and not the function."""
    if threading.get_ident() != threading.main_thread().ident or not try_start(task := Task(function)):
        return function()
    if isinstance(outcome := task.take(), BaseException):
        try:
            raise outcome
        finally:
            del outcome
    return outcome
