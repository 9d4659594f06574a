"""A breakpoint in compiled code: the Python frames are noted while tracing, and shown with real values later."""

from __future__ import annotations

import cmd
import linecache
import pprint
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import IO, Any, NamedTuple

from tinyfn.core.call_sites import is_own, users_frame
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.trace import Tracer
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.transforms.callbacks import effect

_LINES_AROUND = 5
_one_at_a_time = threading.RLock()  # Several threads may reach a breakpoint, but there is one terminal.


class _Frame(NamedTuple):
    """A Python frame as it was while tracing."""

    file: str
    line: int
    function: str
    globals: dict[str, Any]
    locals: dict[str, Any]


class _Prompt(cmd.Cmd):
    """Reads commands until `continue`. Anything that is not a command is evaluated as an expression."""

    prompt = "(tdb) "

    def __init__(self, frames: list[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None
        self._frames, self._depth = frames, 0

    def _say(self, text: str) -> None:
        self.stdout.write(text + "\n")

    def _evaluate(self, expression: str, show: Callable[[Any], str]) -> None:
        frame = self._frames[self._depth]
        try:
            self._say(show(eval(expression, frame.globals | frame.locals)))
        except Exception as error:
            self._say("".join(traceback.format_exception_only(error)).rstrip())

    def _move(self, steps: int) -> None:
        if 0 <= self._depth + steps < len(self._frames):
            self._depth += steps
            self.do_list("")
        else:
            self._say(f"This is the {'outermost' if steps > 0 else 'innermost'} frame.")

    def default(self, line: str) -> None:
        self._evaluate(line, repr)

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: prints its value."""
        self._evaluate(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: prints its value, laid out over lines."""
        self._evaluate(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """u, up: goes to the frame that called this one."""
        self._move(1)

    def do_down(self, _: str) -> None:
        """d, down: goes to the frame that this one called."""
        self._move(-1)

    def do_list(self, _: str) -> None:
        """l, list: shows the source around this frame's line."""
        frame = self._frames[self._depth]
        self._say(f"> {frame.file}({frame.line})")
        for number in range(max(frame.line - _LINES_AROUND, 1), frame.line + _LINES_AROUND + 1):
            if text := linecache.getline(frame.file, number):
                self._say(f"{'->' if number == frame.line else '  '} {text.rstrip()}")

    def do_where(self, _: str) -> None:
        """w, bt, where: lists the frames, the innermost last."""
        for depth, frame in reversed(list(enumerate(self._frames))):
            self._say(
                f"{'>' if depth == self._depth else ' '} {frame.file}({frame.line}) in {frame.function}"
            )

    def do_continue(self, _: str) -> bool:
        """c, continue: lets the program go on. So does the end of the input."""
        return True

    def do_quit(self, _: str) -> None:
        """q, quit: ends the program."""
        sys.exit(0)

    do_u, do_d, do_l, do_w, do_bt = do_up, do_down, do_list, do_where, do_where
    do_c = do_cont = do_EOF = do_continue
    do_q = do_exit = do_quit


def _frames(filtered: bool) -> Iterator[FrameType]:
    """From the caller of `breakpoint` outwards."""
    frame = users_frame()[0]
    while frame is not None:
        if not (filtered and is_own(frame)):
            yield frame
        frame = frame.f_back


class _Variable(NamedTuple):
    """A local variable that holds traced values, without them. It is rebuilt around the real ones."""

    depth: int
    name: str
    structure: TreeDef
    is_traced: list[bool]  # For each leaf.
    others: Sequence[Any]


def _take_traced(frames: list[_Frame]) -> tuple[list[_Variable], list[tuple[Tracer, ...]]]:
    """Removes the variables that hold traced values from the frames. Returns them, and the tracers of each."""
    variables, tracers = [], []
    for depth, frame in enumerate(frames):
        for name, value in list(frame.locals.items()):
            try:
                leaves, structure = flatten(value)
            except Exception:
                # A container may hold itself, or be only half built. It is then shown as it is.
                continue
            if any(is_traced := [isinstance(x, Tracer) and x._trace.is_open for x in leaves]):
                variables.append(_Variable(depth, name, structure, is_traced, omit(leaves, is_traced)))
                tracers.append(pick(leaves, is_traced))
                del frame.locals[name]
    return variables, tracers


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Opens a prompt each time the program gets here, where variables have their real values. `help` lists commands.

    It shows the innermost `num_frames` frames, and with `filter_frames` none of tinyfn's own. Effects keep their
    order and are never dropped, so `ordered` changes nothing, and `token` is simply returned.
    """
    if backend not in (None, "cli"):
        raise ValueError(f"debug.breakpoint: backend is {backend!r}, but the only one is 'cli'.")
    if num_frames is not None and num_frames < 1:
        raise ValueError(f"debug.breakpoint: num_frames must be at least 1, but is {num_frames}.")
    frames = [
        _Frame(x.f_code.co_filename, x.f_lineno, x.f_code.co_name, x.f_globals, dict(x.f_locals))
        for x in list(_frames(filter_frames))[:num_frames]
    ]
    variables, tracers = _take_traced(frames)

    def stop(*values: Sequence[Any]) -> None:
        shown = [frame._replace(locals=dict(frame.locals)) for frame in frames]
        for x, arrays in zip(variables, values):
            shown[x.depth].locals[x.name] = x.structure.unflatten(merge(x.is_traced, arrays, x.others))
        with _one_at_a_time:
            _Prompt(shown, stdin, stdout).cmdloop(f"Stopped at {frames[0].file}({frames[0].line}).")

    effect(stop, tracers, {})
    return token
