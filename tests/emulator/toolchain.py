"""Builds shared libraries with g++, and keeps them on disk by their content."""

import hashlib
import os
import struct
import subprocess
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from emulator.settings import Settings

NATIVE = Path(__file__).with_name("native")
# A process may load thousands of modules, so each takes as few mappings as it can.
_COMMON = (
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-pipe",
    "-fcf-protection=none",
    "-Wl,-z,noseparate-code,-z,norelro",
)


class CompileError(Exception):
    pass


def _tool(*command: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@cache
def _folder() -> Path:
    digest = hashlib.sha256(repr((_COMMON, os.uname().machine)).encode())
    for path in sorted(NATIVE.iterdir()):
        digest.update(path.read_bytes())
    folder = Path(Settings.current().cache) / digest.hexdigest()[:16]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def build(source: str, options: Sequence[str]) -> Path:
    """The library. Its source stays beside it, for error messages to point at."""
    library = _folder() / f"{hashlib.sha256(f'{options}{source}'.encode()).hexdigest()[:32]}.so"
    if not library.exists():
        text, partial = (
            library.with_suffix(".cc"),
            library.with_suffix(f".{os.getpid()}.{threading.get_ident()}"),
        )
        partial.write_text(source)
        partial.replace(text)
        result = _tool("g++", *_COMMON, f"-I{NATIVE}", *options, text, "-o", partial)
        if result.returncode:
            raise CompileError(result.stderr)
        partial.replace(library)
    return library


def symbols(library: Path) -> Iterator[tuple[str, int, int]]:
    """The name, offset and size of each symbol in a 64-bit ELF file."""
    data = library.read_bytes()
    (table,), (count,) = struct.unpack_from("Q", data, 0x28), struct.unpack_from("H", data, 0x3C)
    sections = list(struct.iter_unpack("4xI16xQQI20x", data[table : table + 64 * count]))
    _, start, size, strings = next(section for section in sections if section[0] == 2)  # SHT_SYMTAB
    for name, offset, nbytes in struct.iter_unpack("I4xQQ", data[start : start + size]):
        first = sections[strings][1] + name
        yield data[first : data.index(0, first)].decode(), offset, nbytes


def line_at(source: str, options: Sequence[str], offset: int) -> str:
    """Debugging information slows the compiler and leaves the code alone, so it is made only now."""
    return (
        _tool("addr2line", "-e", build(source, (*options, "-g1")), hex(offset)).stdout.split(" ")[0].strip()
    )
