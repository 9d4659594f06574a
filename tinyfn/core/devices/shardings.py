"""How an array is laid out over devices."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tinyfn.core.devices import Device, current_device
from tinyfn.core.devices.mesh import AbstractMesh, Mesh, get_mesh, with_devices
from tinyfn.core.sharding import PartitionSpec
from tinyfn.ir.args import Layout, Shape, Shard
from tinyfn.ir.layouts import block_shape, ways, whole


class Sharding:
    """The base class of every layout."""

    mesh: Mesh
    spec: PartitionSpec
    memory_kind: str | None

    def with_memory_kind(self, kind: str) -> Self:
        """The same layout in another of the devices' memories."""
        return replace(self, memory_kind=kind)  # type: ignore[type-var]

    def _settle_memory_kind(self) -> None:
        """A CPU has one memory, which goes by all three of JAX's names. A GPU's arrays are always in its own."""
        kind = vars(self)["memory_kind"] = self.memory_kind or "device"
        if kind == "device":
            return
        on_gpus = isinstance(self.mesh, Mesh) and any(x.backend != "cpu" for x in self.mesh._flat)
        if on_gpus or kind not in ("pinned_host", "unpinned_host"):
            raise ValueError(
                f"{type(self).__name__}: memory_kind is {kind!r}, but {self.mesh} has no such memory. Use 'device'. "
                "To keep an array in the host's memory, put it on one of devices('cpu')."
            )

    def _constraint(self, shape: Shape, what: str = "the array") -> Shard:
        """This sharding as the argument of a SHARD node. Raises unless an array of `shape` can be laid out this way."""
        names = self.spec._names()
        if len(names) > len(shape):
            raise ValueError(f"{what} has shape {shape}, which has too few axes for {self.spec}.")
        split = [None if each is None else tuple([self.mesh._axes[x] for x in each]) for each in names]
        layout = (*split, *whole(len(shape) - len(names)))
        for number, (extent, axes) in enumerate(zip(shape, layout)):
            if extent % (count := ways(axes or ())):
                raise ValueError(
                    f"{what} has shape {shape}, and {self.spec} splits its axis {number} {count} ways over "
                    f"{self.mesh}. But {extent} is not divisible by {count}."
                )
        return Shard(self.mesh, layout, None if None in layout else self)

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def _layout(self, shape: Shape) -> Layout:
        return tuple([axes or () for axes in self._constraint(shape).layout])

    @property
    def device_set(self) -> set[Device]:
        return set(self.mesh._flat)

    @property
    def addressable_devices(self) -> set[Device]:
        return set(self.mesh.local_devices)

    # Libraries read the devices in order under these two names.
    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return self.mesh._flat

    @property
    def _addressable_device_assignment(self) -> tuple[Device, ...]:
        return tuple(self.mesh.local_devices)

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    @property
    def has_addressable_devices(self) -> bool:
        return bool(self.mesh.local_devices)

    @property
    def is_fully_addressable(self) -> bool:
        return len(self.mesh.local_devices) == self.mesh.size

    @property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for names in self.spec._names() for name in names or ())

    def shard_shape(self, global_shape: Shape) -> Shape:
        """The shape of each device's block."""
        return block_shape(global_shape, self._layout(tuple(global_shape)))

    def devices_indices_map(self, global_shape: Shape) -> dict[Device, tuple[slice, ...]]:
        """Which block of the array each device holds."""
        layout, sizes = self._layout(tuple(global_shape)), self.shard_shape(global_shape)

        def index(device: Device) -> tuple[slice, ...]:
            at, parts = dict(zip(self.mesh.axis_names, self.mesh._coordinates(device))), []
            for axes, size in zip(layout, sizes):
                number = functools.reduce(lambda n, axis: n * axis.size + at[axis.name], axes, 0)
                parts.append(slice(number * size, (number + 1) * size) if ways(axes) > 1 else slice(None))
            return tuple(parts)

        return {device: index(device) for device in self.mesh._flat}

    def addressable_devices_indices_map(self, global_shape: Shape) -> dict[Device, tuple[slice, ...]]:
        blocks = self.devices_indices_map(global_shape)
        return {device: blocks[device] for device in self.mesh.local_devices}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether each device would hold the same block of an array with `ndim` axes."""
        shape = (self.num_devices * other.num_devices,) * ndim
        return self.devices_indices_map(shape) == other.devices_indices_map(shape)


@dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array is on `device`. Its mesh has no axes."""

    device: Device
    memory_kind: str | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        vars(self).update(mesh=_mesh_of(self.device), spec=PartitionSpec())
        self._settle_memory_kind()


def make_single_device_sharding(device: Device, *, memory_kind: str | None = None) -> Sharding:
    """The sharding that puts a whole array on `device`."""
    return SingleDeviceSharding(device, memory_kind=memory_kind)


@functools.cache
def _mesh_of(device: Device) -> Mesh:
    return Mesh(device, ())


@dataclass(frozen=True)
class NamedSharding(Sharding):
    """The array is split over `mesh` as `spec` says, and repeated along the mesh axes that it leaves out."""

    mesh: Mesh
    spec: PartitionSpec
    memory_kind: str | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.mesh, Mesh | AbstractMesh) or not isinstance(self.spec, PartitionSpec):
            raise TypeError(
                f"NamedSharding needs a Mesh and a PartitionSpec, but got {self.mesh!r} and {self.spec!r}."
            )
        used = [name for names in self.spec._names() for name in names or ()]
        for name in used:
            if name not in self.mesh._axes:
                raise ValueError(f"{self.spec} names the axis {name!r}, which is not in {self.mesh}.")
            if used.count(name) > 1:
                raise ValueError(f"{self.spec} uses the mesh axis {name!r} more than once.")
        self._settle_memory_kind()

    def update(self, *, mesh: Any = None, spec: Any = None, memory_kind: str | None = None) -> NamedSharding:
        """A copy with another mesh, spec or memory kind."""
        spec = self.spec if spec is None else PartitionSpec(*spec)
        return NamedSharding(mesh or self.mesh, spec, memory_kind=memory_kind or self.memory_kind)


@dataclass(frozen=True)
class ElementOrder:
    """The order of a block's elements in memory, which JAX calls a Layout. tinyfn's arrays are always row-major."""

    major_to_minor: tuple[int, ...]
    tiling: tuple[tuple[int, ...], ...] | None = None
    sub_byte_element_size_in_bits: int = 0

    AUTO = "auto"  # Leaves the order to the compiler.

    def __post_init__(self) -> None:
        tiling = None if self.tiling is None else tuple(map(tuple, self.tiling))
        vars(self).update(major_to_minor=tuple(self.major_to_minor), tiling=tiling)
        if sorted(self.major_to_minor) != [*range(len(self.major_to_minor))]:
            raise ValueError(
                f"Layout: major_to_minor must list each axis once, but is {self.major_to_minor}."
            )

    def update(self, **changes: Any) -> ElementOrder:
        """A copy with other fields."""
        return replace(self, **changes)


@dataclass(frozen=True)
class Format:
    """A sharding, with the order of the elements within each block. Only the sharding has an effect."""

    layout: ElementOrder | str | None = None
    sharding: Any = None

    def __post_init__(self) -> None:
        if not (self.layout in (None, ElementOrder.AUTO) or isinstance(self.layout, ElementOrder)):
            raise TypeError(f"Format: layout must be a Layout, Layout.AUTO or None, but is {self.layout!r}.")


def is_unspecified(place: Any) -> bool:
    return place is None or (type(place) is Format and place.sharding is None)


@functools.cache
def _whole_on(device: Device) -> Sharding:
    """Always the same object, which is quick to compare."""
    return SingleDeviceSharding(device)


def sharding_of(mesh: Mesh, layout: Layout) -> Sharding:
    if mesh.empty:
        return _whole_on(mesh._flat[0])
    end = max((number + 1 for number, axes in enumerate(layout) if axes), default=0)
    return NamedSharding(mesh, PartitionSpec(*(tuple([axis.name for axis in axes]) for axes in layout[:end])))


def to_sharding(place: Any, what: str) -> Sharding:
    """A sharding with devices, from a device, a sharding, a Format, or a PartitionSpec over the current mesh."""
    if isinstance(place, Format):
        place = place.sharding
    if isinstance(place, NamedSharding):
        if place.mesh.empty:  # As `typeof` describes an array on one device.
            return SingleDeviceSharding(place.mesh._flat[0] if place.mesh.size else current_device())
        if isinstance(place.mesh, AbstractMesh):
            return place.update(mesh=with_devices(place.mesh))
    if isinstance(place, Device):
        return SingleDeviceSharding(place)
    if isinstance(place, PartitionSpec):
        if get_mesh().empty:
            raise ValueError(f"{what} is {place}, which needs a mesh. Use set_mesh, or pass a NamedSharding.")
        return NamedSharding(get_mesh(), place)
    if not isinstance(place, Sharding):
        raise ValueError(
            f"{what} must be one of tinyfn.devices(), a Sharding or a PartitionSpec, but is {place!r}."
        )
    return place
