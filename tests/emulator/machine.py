"""The emulated hardware, the same for every vendor: memory, compiled modules and launches."""

import ctypes
import itertools
import sys
import threading
from ctypes import c_bool, c_size_t
from functools import cache

from emulator import toolchain
from emulator.dialects import translate
from emulator.settings import ARCHITECTURES, MOST_ARGUMENT_BYTES, MOST_THREADS, Settings
from emulator.toolchain import CompileError

LOCK = threading.RLock()  # The runtime does one thing at a time.

# Compiling a module takes longer than running it, so nothing is optimised.
_OPTIONS = (
    *("-O0", "-w", "-Wno-psabi", "-nostdinc", "-nostdlib", "-ffp-contract=off", "-fno-stack-protector"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-gnu-unique", "-Wl,-Bsymbolic"),
)
_OWN_CHECKS = ("-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0")


class Fault(Exception):
    """A kernel did what no GPU allows."""


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("kernel", "arguments", "argument_bytes", "shared", "shared_count")),
        *((name, c_size_t) for name in ("groups", "threads", "warp", "key", "flushes", "fault_site")),
        ("fault", ctypes.c_char * 256),
    )


@cache
def _runtime() -> ctypes.CDLL:
    source = "".join(f'#include "{name}.cc"\n' for name in ("threads", "memory", "matrices"))
    options = ("-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-Wl,-Bsymbolic", "-Wl,--no-as-needed")
    runtime = ctypes.CDLL(str(toolchain.build(source, options)), ctypes.RTLD_GLOBAL)
    runtime.emulator_allocate.restype, runtime.emulator_holds.restype = c_size_t, c_bool
    for name, count in (("allocate", 2), ("free", 1), ("set_key", 2), ("holds", 3)):
        getattr(runtime, f"emulator_{name}").argtypes = [c_size_t] * count
    return runtime


_keys = itertools.count(1)


def new_key() -> int:
    return next(_keys)


def set_key(address: int, key: int) -> None:
    """A launch may touch only the allocations that have its key."""
    _runtime().emulator_set_key(address, key)


class Heap:
    """A device's memory. What is new is filled with NaNs."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used, self.key = capacity, 0, new_key()
        self.sizes: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        """The address, or 0 if there is no room."""
        address = _runtime().emulator_allocate(nbytes, self.key) if self.used + nbytes <= self.capacity else 0
        if address:
            self.sizes[address] = nbytes
            self.used += nbytes
        return address

    def free(self, address: int) -> None:
        self.used -= self.sizes.pop(address)
        _runtime().emulator_free(address)

    def holds(self, address: int, nbytes: int) -> bool:
        return bool(_runtime().emulator_holds(address, nbytes, self.key))


class Binary:
    """Compiled source. A kernel's shared arrays are its static variables, which the symbol table lists."""

    def __init__(self, source: str, architecture: str) -> None:
        self.text, options, self.bounds = translate(source, architecture)
        self.gpu = ARCHITECTURES[architecture]
        self.options = (
            *_OPTIONS,
            *options,
            *(["-fsanitize=address"] if Settings.current().asan else _OWN_CHECKS),
        )
        self.path = toolchain.build(self.text, self.options)
        self.symbols = {name: (offset, size) for name, offset, size in toolchain.symbols(self.path)}
        statics = [name for name in self.symbols if name.startswith("_ZZ")]
        self.shared = {
            kernel: [self.symbols[name] for name in statics if name.startswith(f"_ZZ{len(kernel)}{kernel}E")]
            for kernel in self.bounds
        }
        for kernel, threads in self.bounds.items():
            for what, used, most in (
                ("threads", threads, MOST_THREADS),
                (
                    "bytes of shared memory",
                    sum(size for _, size in self.shared[kernel]),
                    self.gpu.shared_bytes,
                ),
                ("bytes of arguments", self.symbols[f"sizeof_{kernel}"][1], MOST_ARGUMENT_BYTES),
            ):
                if used > most:
                    raise CompileError(f"{kernel} uses {used} {what}, and {architecture} allows {most}")


class Module:
    def __init__(self, binary: Binary) -> None:
        _runtime()
        self.binary = binary
        self.library: ctypes.CDLL | None = ctypes.CDLL(str(binary.path))

    def unload(self) -> None:
        if self.library:
            _runtime().dlclose(ctypes.c_void_p(self.library._handle))
        self.library = None


class Kernel:
    def __init__(self, module: Module, name: str) -> None:
        binary, entry = module.binary, f"enter_{name}"
        self.module, self.name, self.most_threads = module, name, binary.bounds[name]
        self.argument_bytes = binary.symbols[f"sizeof_{name}"][1]
        self._entry = ctypes.cast(getattr(module.library, entry), ctypes.c_void_p).value or 0
        self._base = self._entry - binary.symbols[entry][0]
        words = [word for offset, size in binary.shared[name] for word in (self._base + offset, size)]
        self._shared = (c_size_t * len(words))(*words)

    def run(self, groups: int, threads: int, arguments: bytes, key: int) -> None:
        """A driver's status says little, so a fault is also printed."""
        binary, copy = self.module.binary, ctypes.create_string_buffer(arguments, len(arguments))
        if not self.module.library:
            raise self._fault("its module was unloaded before it ran")
        spans = ctypes.addressof(copy), len(copy), ctypes.addressof(self._shared), len(self._shared) // 2
        launch = _Launch(
            self._entry, *spans, groups, threads, binary.gpu.warp, key, binary.gpu.vendor == "metal"
        )
        _runtime().emulator_run(ctypes.byref(launch))
        if launch.fault:
            where = str(binary.path.with_suffix(".cc"))
            if launch.fault_site:
                where = toolchain.line_at(binary.text, binary.options, launch.fault_site - self._base - 1)
            raise self._fault(f"{launch.fault.decode()}, in {where}")

    def _fault(self, problem: str) -> Fault:
        print(f"emulator: {self.name}: {problem}", file=sys.stderr, flush=True)
        return Fault(f"{self.name}: {problem}")
