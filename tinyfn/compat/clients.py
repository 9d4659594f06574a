"""What libraries ask about backends and about the job: JAX's clients, and its distributed state."""

from __future__ import annotations

from dataclasses import dataclass

import tinyfn
from tinyfn.core import devices
from tinyfn.core.devices import Device

# JAX's names for tinyfn's backends, where they differ.
_PLATFORMS = {"nv": "cuda", "amd": "rocm"}


@dataclass(frozen=True)
class Client:
    """One backend, with its devices."""

    _backend: str

    runtime_type = "tinyfn"
    platform_version: str = f"tinyfn {tinyfn.__version__}"

    @property
    def platform(self) -> str:
        return self.devices()[0].platform

    def devices(self) -> list[Device]:
        return devices.devices(self._backend)

    def local_devices(self) -> list[Device]:
        return devices.local_devices(backend=self._backend)

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def process_index(self) -> int:
        return devices.process_index()


def get_backend(platform: str | Client | None = None) -> Client:
    """The client of `platform`, or of the default devices."""
    return platform if isinstance(platform, Client) else Client(devices.devices(platform)[0].backend)


def backends() -> dict[str, Client]:
    """The backends in use, by JAX's names for them."""
    return {_PLATFORMS.get(name, name): Client(name) for name in ("cpu", get_backend()._backend)}


class _Job:
    # JAX's client of a coordination service. MPI starts tinyfn's jobs, so there is none.
    client = None

    @property
    def process_id(self) -> int:
        return devices.process_index()

    @property
    def num_processes(self) -> int:
        return devices.process_count()


global_state: _Job = _Job()
