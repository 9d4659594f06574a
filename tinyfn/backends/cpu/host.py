"""This machine, as LLVM and as lowering see it."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from tinyfn import system
from tinyfn.lower.target import Target

_USUAL_CACHE = 512 << 10


class Machine(NamedTuple):
    """A CPU, in LLVM's terms."""

    triple: str
    cpu: str
    features: str
    cache_bytes: int = _USUAL_CACHE  # The second level, or one core's share of it.

    @property
    def system(self) -> str:
        return "windows" if "-windows" in self.triple else "macos" if "-apple" in self.triple else "linux"

    def target(self, threads: int) -> Target:
        features = self.features.split(",")
        if "+avx512bw" in features:
            # Intel's chips with AMX also have the instruction for pairs, but run it no faster than two FMAs.
            pairs = "+avx512bf16" in features and "+amx-bf16" not in features
            return Target(64, 32, self.cache_bytes, threads, multiplies_pairs=pairs)
        registers = 16 if self.triple.startswith("x86") else 32
        return Target(32 if "+avx" in features else 16, registers, self.cache_bytes, threads)


def whole_number(variable: str) -> int | None:
    """The value of an environment variable, if it is set."""
    setting = os.environ.get(variable)
    if setting and (not setting.strip().isdecimal() or int(setting) < 1):
        raise ValueError(f"{variable} must be a whole number from 1 up, but is {setting!r}.")
    return int(setting) if setting else None


def cores() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """How many cores' worth of time the container may use, under either version of Linux's control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            allowed, period = map(int, " ".join((root / name).read_text() for name in names).split())
            return allowed / period if allowed > 0 else math.inf
    return math.inf


def second_level_cache(folder: Path = Path("/sys/devices/system/cpu/cpu0")) -> int:
    """The bytes of it that one core has, as Linux tells. Two threads of one core do not halve it."""

    def count(mask: str) -> int:
        return int((folder / mask).read_text().replace(",", ""), 16).bit_count()

    with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
        nbytes = int((folder / "cache/index2/size").read_text().strip().removesuffix("K")) << 10
        share = nbytes * count("topology/thread_siblings") // count("cache/index2/shared_cpu_map")
        return min(max(share, 256 << 10), 2 << 20)  # A virtual machine may make its figures up.
    return _USUAL_CACHE


def _machines() -> dict[str, Machine]:
    own = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    own = own._replace(cache_bytes=second_level_cache())
    if not system.HAS_JITLINK:  # The older linker is reliable only with ELF objects.
        own = own._replace(triple=own.triple + "-elf")
    machines = {"host": own}
    if "+avx2" in own.features.split(","):
        machines["avx2"] = own._replace(cpu="haswell", features="+avx,+avx2,+fma")
    if own.triple.startswith("x86"):
        machines["sse2"] = own._replace(cpu="x86-64", features="")
    return machines


def _chosen_machine() -> Machine:
    setting = os.environ.get("TINYFN_CPU", "").strip().lower() or "host"
    if setting not in MACHINES:
        raise ValueError(f"TINYFN_CPU is {setting!r}, but on this machine it can be one of {list(MACHINES)}.")
    return MACHINES[setting]


MACHINES = _machines()  # This CPU, and the lesser ones whose code it can run.
HOST = _chosen_machine()
THREADS = whole_number("TINYFN_NUM_THREADS") or math.ceil(min(len(cores()), quota()))
