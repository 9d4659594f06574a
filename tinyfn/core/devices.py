"""The devices that arrays live on."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """One place where arrays are stored and computed."""

    platform: str
    id: int
    process_index: int = 0

    @property
    def device_kind(self) -> str:
        return self.platform

    def __repr__(self) -> str:
        return f"{self.platform.capitalize()}Device(id={self.id})"


CPU = Device("cpu", 0)


def devices(backend: str | None = None) -> list[Device]:
    """The devices of `backend`, or of the default one."""
    if backend not in (None, "cpu"):
        raise RuntimeError(f"unknown backend {backend!r}. The available one is 'cpu'.")
    return [CPU]


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The devices of one process; by default, this one."""
    return [device for device in devices(backend) if process_index in (None, device.process_index)]


def device_count(backend: str | None = None) -> int:
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    return len(local_devices(backend=backend))


def default_backend() -> str:
    return devices()[0].platform
