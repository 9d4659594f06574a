"""Shared libraries whose functions are written in Python, for the vendors' own bindings to load."""

import ctypes
import enum
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from emulator import machine, toolchain

Int = Annotated[int, ctypes.c_int]
Unsigned = Annotated[int, ctypes.c_uint]
Word = Annotated[int, ctypes.c_size_t]  # A size, an address or a handle.
Text = Annotated[bytes, ctypes.c_char_p]

# All are integers or pointers, so one signature can forward any call.
_MOST_PARAMETERS = 16
_callbacks: list[Any] = []  # They live as long as the process.


class Status(enum.IntEnum):
    """CUDA and HIP number these alike. The last two are the compilers'."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_CONFIGURATION = 9  # Only HIP has it.
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    PEER_ACCESS_ALREADY_ENABLED = 704
    PEER_ACCESS_NOT_ENABLED = 705
    LAUNCH_FAILED = 719
    CAPTURE_UNSUPPORTED = 900
    UNKNOWN = 999
    INVALID_OPTION = 5
    COMPILATION = 6


class Refusal(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def require(condition: object, status: int = Status.INVALID_VALUE) -> None:
    if not condition:
        raise Refusal(status)


def put_word(address: int, value: int) -> None:
    ctypes.c_size_t.from_address(address).value = value


def put_int(address: int, value: int) -> None:
    ctypes.c_int.from_address(address).value = value


def word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def callback(function: Callable[..., int | None]) -> int:
    """The address of a C function that returns a status, by default 0. The annotations give its parameters."""

    def call(*arguments: Any) -> int:
        try:
            with machine.LOCK:
                return function(*arguments) or 0
        except Refusal as refusal:
            return refusal.status
        except machine.Fault:
            return Status.LAUNCH_FAILED
        except BaseException:  # ctypes would print it too, and then return an arbitrary status.
            traceback.print_exc(file=sys.stderr)
            return Status.UNKNOWN

    types = [x.annotation.__metadata__[0] for x in inspect.signature(function).parameters.values()]
    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(call))
    return ctypes.cast(_callbacks[-1], ctypes.c_void_p).value or 0


def provide(name: str, functions: Mapping[str, Callable[..., None]], more_source: str = "") -> None:
    """Loads a library of that name. Whoever asks for the name afterwards gets this one."""
    arguments = ", ".join(f"p{k}" for k in range(_MOST_PARAMETERS))
    parameters = arguments.replace("p", "long p")
    source = f"int (*table[{len(functions)}])({parameters});\n" + "".join(
        f'extern "C" int {function}({parameters}) {{ return table[{k}]({arguments}); }}\n'
        for k, function in enumerate(functions)
    )
    library = ctypes.CDLL(
        str(toolchain.build(source + more_source, ("-nostdlib", "-Wl,-Bsymbolic", f"-Wl,-soname,{name}")))
    )
    (ctypes.c_size_t * len(functions)).in_dll(library, "table")[:] = list(map(callback, functions.values()))
