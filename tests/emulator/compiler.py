"""Stands in for NVRTC and hiprtc. A binary is the source itself, once it is known to compile."""

import ctypes
import itertools
from dataclasses import dataclass

from emulator.library import Int, Status, Text, Word, put_int, put_word, require, word_at
from emulator.machine import Binary
from emulator.settings import ARCHITECTURES
from emulator.toolchain import CompileError

_MAGIC = b"emulated binary for "


def read_binary(address: int) -> tuple[str, str]:
    """The architecture and the source."""
    image = ctypes.string_at(address)
    require(image.startswith(_MAGIC), Status.INVALID_IMAGE)
    architecture, _, source = image.removeprefix(_MAGIC).decode().partition("\n")
    return architecture, source


@dataclass
class _Program:
    source: bytes
    log: bytes = b"\0"
    code: bytes = b""


class Compiler:
    def __init__(self, version: tuple[int, int], architecture_option: str) -> None:
        self._version, self._architecture_option = version, architecture_option
        self._programs: dict[int, _Program] = {}
        self._handles = itertools.count(1)

    def version(self, major: Word, minor: Word) -> None:
        put_int(major, self._version[0])
        put_int(minor, self._version[1])

    def create(self, out: Word, source: Text, name: Text, headers: Int, texts: Word, names: Word) -> None:
        self._programs[handle := next(self._handles)] = _Program(source)
        put_word(out, handle)

    def destroy(self, program: Word) -> None:
        del self._programs[word_at(program)]

    def compile(self, handle: Word, count: Int, addresses: Word) -> None:
        program = self._programs[handle]
        options = [ctypes.string_at(word_at(addresses + 8 * k)).decode().partition("=") for k in range(count)]
        architecture = {name: value for name, _, value in options}.get(self._architecture_option, "")
        require(architecture in ARCHITECTURES, Status.INVALID_OPTION)
        try:
            Binary(program.source.decode(), architecture)
            program.code = _MAGIC + architecture.encode() + b"\n" + program.source + b"\0"
        except CompileError as error:
            program.log = str(error).encode() + b"\0"
        require(program.code, Status.COMPILATION)

    def log_size(self, program: Word, out: Word) -> None:
        put_word(out, len(self._programs[program].log))

    def log(self, program: Word, out: Word) -> None:
        ctypes.memmove(out, log := self._programs[program].log, len(log))

    def code_size(self, program: Word, out: Word) -> None:
        put_word(out, len(self._programs[program].code))

    def code(self, program: Word, out: Word) -> None:
        ctypes.memmove(out, code := self._programs[program].code, len(code))
