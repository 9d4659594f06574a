"""Makes a vendor's source into C++. The headers do most of it; here is what no macro can. Lines keep their numbers."""

import re
from typing import NamedTuple

from emulator.settings import ARCHITECTURES
from emulator.toolchain import CompileError

_KERNEL = re.compile(r"^\s*KERNEL\((\w+), (\d+), (\w+)\)", re.MULTILINE)
_ASM = re.compile(r'\basm(?: volatile)?\("((?:[\w.]|" #\w+ ")+) ?([^"]*);"(.*?)\);', re.DOTALL)
_OPERAND = re.compile(r'"([=+]?[rfln])"\(((?:[^"])*)\)')
_REGISTERS = {"r": "(unsigned)", "f": "(float)", "l": "", "n": ""}
_METAL_INPUTS = {
    "buffer(0)": "",
    "threadgroup_position_in_grid": "= emulator::group()",
    "thread_index_in_threadgroup": "= emulator::thread_number()",
}


class Translation(NamedTuple):
    text: str
    options: tuple[str, ...]
    bounds: dict[str, int]  # The most threads that each kernel declares.


def _ptx_call(statement: re.Match[str]) -> str:
    """An instruction's vectors in braces become C++'s, so operands arrive in the order that the PTX names them."""
    instruction, template, constraints = statement.groups()
    operands = [
        f"({value})" if constraint[:-1] else f"{_REGISTERS[constraint]}({value})"
        for constraint, value in _OPERAND.findall(constraints)
    ]
    arguments = re.sub(r"%(\d+)", lambda number: operands[int(number[1])], re.sub(r"[][]", "", template))
    # In a macro, a parameter may be part of the instruction's name, and lines end with a backslash.
    name = re.sub(r'" #(\w+) "', r"##\1##", instruction).replace(".", "_")
    return f"ptx::{name}({arguments});" + "".join(re.findall(r"\\?\n", statement[0]))


def _metal_input(attribute: re.Match[str]) -> str:
    if attribute[1] not in _METAL_INPUTS:
        raise CompileError(f"the emulator passes nothing to {attribute[0]}")
    return _METAL_INPUTS[attribute[1]]


def _metal(source: str) -> str:
    if re.search(r"\blong long\b", source):
        raise CompileError("Metal has no long long")
    source = re.sub(r"\[\[max_total_threads_per_threadgroup\(\w+\)\]\] kernel\b", 'extern "C"', source)
    source = re.sub(r"\[\[(.*?)\]\]", _metal_input, source)
    return re.sub(r"\bthreadgroup (\w+ \w+\[)", r"EMULATED_SHARED \1", source)


def translate(source: str, architecture: str) -> Translation:
    """Each kernel gains a way in that takes its arguments by address, and an array as long as they are."""
    vendor, kernels = ARCHITECTURES[architecture].vendor, _KERNEL.findall(source)
    if vendor == "nv":
        source = _ASM.sub(_ptx_call, source)
        options: tuple[str, ...] = ("-include", "nv.h", f"-D__CUDA_ARCH__={architecture[3:]}0")
    elif vendor == "amd":
        options = ("-include", "amd.h", f"-D__{architecture}__")
    else:
        source, options = _metal(source), ()
    entries = "".join(
        f'\nextern "C" {{ char sizeof_{name}[sizeof({arguments})]; __attribute__((no_sanitize_thread)) '
        f"void enter_{name}(const {arguments}* p) {{ {name}(*p); }} }}"
        for name, _, arguments in kernels
    )
    return Translation(source + entries, options, {name: int(threads) for name, threads, _ in kernels})
