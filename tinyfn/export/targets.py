"""The machines that a function can be exported for."""

from __future__ import annotations

from typing import NamedTuple

from tinyfn.backends.cpu.host import HOST, Machine


class _Processor(NamedTuple):
    architecture: str
    cpu: str  # LLVM's name for it.
    features: str  # Those that lowering asks about. The name implies the rest.
    needs: str


_AVX2 = "+avx,+avx2,+fma"
_PROCESSORS = {
    "x86-64": _Processor("x86_64", "x86-64", "", "any x86-64 processor"),
    "x86-64-v2": _Processor("x86_64", "x86-64-v2", "", "an x86-64-v2 processor (SSE4.2)"),
    "x86-64-v3": _Processor("x86_64", "x86-64-v3", _AVX2, "an x86-64-v3 processor (AVX2 and FMA)"),
    "x86-64-v4": _Processor("x86_64", "x86-64-v4", f"{_AVX2},+avx512bw", "an x86-64-v4 processor (AVX-512)"),
    "aarch64": _Processor("aarch64", "generic", "+neon", "any AArch64 processor (Armv8-A with NEON)"),
}
# For each system: the rest of LLVM's triple, and how the header names it.
_SYSTEMS = {
    "linux": ("unknown-linux-gnu", "Linux"),
    "macos": ("apple-macosx11.0.0", "macOS 11 or later"),
    "windows": ("pc-windows-msvc", "Windows"),
}


def machine_for(target: str | None) -> tuple[Machine, str]:
    """The machine that `target` names, and a sentence on what code for it needs."""
    if target is None:
        features = sorted(x[1:] for x in HOST.features.split(",") if x.startswith("+"))
        architecture, system = HOST.triple.partition("-")[0], HOST.system
        needs = f"a processor like the one it was made on: {architecture} ({HOST.cpu})"
        needs += f", with {' '.join(features)}" if features else ""
        machine = HOST._replace(triple=HOST.triple.removesuffix("-elf"))
    else:
        name, _, system = str(target).lower().replace("_", "-").replace("arm64", "aarch64").rpartition("-")
        if system not in _SYSTEMS:
            name, system = f"{name}-{system}".removeprefix("-"), HOST.system
        if name not in _PROCESSORS:
            raise ValueError(
                f"to_c: target is {target!r}, but must be None for this machine, or one of {', '.join(_PROCESSORS)}. "
                f"For another operating system, add one of {', '.join(_SYSTEMS)}, as in 'aarch64-linux'."
            )
        architecture, cpu, known, needs = _PROCESSORS[name]
        machine = Machine(f"{architecture}-{_SYSTEMS[system][0]}", cpu, known)
    return machine, f"It needs {_SYSTEMS[system][1]}, and {needs}."
