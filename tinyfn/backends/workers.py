"""Python threads for tasks that wait for one another, so that each needs a thread at once.

Unlike those of `concurrent.futures`, they neither hold up the interpreter's exit, nor refuse work once the main
thread has ended.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_idle: list[Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: Inbox) -> None:
    while True:
        task, future = inbox.get()
        result = task()
        _idle.append(inbox)
        future.set_result(result)
        del task, future, result  # Their arrays must not live until the next task comes.


def _recruit() -> Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: Inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="tinyfn-device", daemon=True).start()
        return inbox


def start_all(tasks: Sequence[Callable[[], T]]) -> list[Future[T]]:
    """Starts every task, or none. A task must not raise."""
    inboxes: list[Inbox] = []
    try:
        for _ in tasks:
            inboxes.append(_recruit())
    except RuntimeError as error:
        _idle.extend(inboxes)
        raise MemoryError(f"cannot start a thread for each of {len(tasks) + 1} devices: {error}.") from None
    futures: list[Future[T]] = [Future() for _ in tasks]
    for inbox, task, future in zip(inboxes, tasks, futures):
        inbox.put((task, future))
    return futures
