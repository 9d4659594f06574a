"""What is emulated: the architectures' documented limits, and the choices that `run` passes on."""

import json
import os
from typing import NamedTuple

VARIABLE = "TINYFN_EMULATOR"
MOST_THREADS = 1024
MOST_ARGUMENT_BYTES = 4096


class Architecture(NamedTuple):
    vendor: str
    warp: int
    cores: int
    shared_bytes: int


# A vendor's first is its default.
ARCHITECTURES = {
    "sm_80": Architecture("nv", 32, 108, 48 << 10),
    "sm_75": Architecture("nv", 32, 40, 48 << 10),
    "sm_70": Architecture("nv", 32, 80, 48 << 10),  # Too old for NVRTC.
    "gfx942": Architecture("amd", 64, 304, 64 << 10),
    "gfx1030": Architecture("amd", 32, 40, 64 << 10),
    "gfx1100": Architecture("amd", 32, 48, 64 << 10),
    "apple7": Architecture("metal", 32, 8, 32 << 10),
}


class Settings(NamedTuple):
    architecture: str
    devices: int
    memory: int  # Bytes on each device.
    asan: bool
    cache: str

    @staticmethod
    def current() -> "Settings":
        return Settings(*json.loads(os.environ[VARIABLE]))

    @property
    def gpu(self) -> Architecture:
        return ARCHITECTURES[self.architecture]
