"""Meshes of devices, and the mesh and named axes that are in scope."""

from __future__ import annotations

import enum
import math
import operator
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tinyfn.core.devices import Device, process_index
from tinyfn.core.devices import devices as all_devices
from tinyfn.ir.args import NamedAxis
from tinyfn.ir.assigning import Assigned, Assigning, SpecialMethod, UndoLog


class AxisType(enum.Enum):
    """JAX's kinds of mesh axis. Here all behave as `Auto`: the compiler chooses what is not specified."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()


class _NamedAxes:
    """What a mesh has with or without devices: a name and a size for each axis."""

    explicit_axes: tuple[Hashable, ...] = ()
    manual_axes: tuple[Hashable, ...] = ()
    are_all_axes_explicit = False
    are_all_axes_manual = False

    def _name_axes(self, sizes: Sequence[int], names: Any, types: Any) -> None:
        kind = type(self).__name__
        self.axis_names: tuple[Any, ...] = (names,) if isinstance(names, str) else tuple(names)
        self.axis_sizes: tuple[int, ...] = tuple(map(operator.index, sizes))
        self.axis_types: tuple[AxisType, ...] = (AxisType.Auto,) * len(self.axis_names)
        if not len({*self.axis_names} - {None}) == len(self.axis_names) == len(sizes):
            raise ValueError(
                f"{kind}: devices of shape {self.axis_sizes} need {len(sizes)} different axis names, "
                f"but got {self.axis_names}."
            )
        listed = types if isinstance(types, tuple | list) else [types or AxisType.Auto]
        if not all(isinstance(each, AxisType) for each in listed):
            raise TypeError(f"{kind}: axis_types must hold members of AxisType, but is {types!r}.")
        self._axes = {name: NamedAxis(name, size, self) for name, size in self.shape.items()}

    @property
    def shape(self) -> OrderedDict[Hashable, int]:
        return OrderedDict(self.shape_tuple)

    @property
    def shape_tuple(self) -> tuple[tuple[Hashable, int], ...]:
        return tuple(zip(self.axis_names, self.axis_sizes))

    @property
    def empty(self) -> bool:
        return not self.axis_names

    @property
    def auto_axes(self) -> tuple[Hashable, ...]:
        return self.axis_names

    @property
    def are_all_axes_auto(self) -> bool:
        return not self.empty


class Mesh(_NamedAxes, Assigning):
    """An array of devices with a name for each axis. In a `with` block, it is the current mesh."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices: np.ndarray[Any, Any] = np.array(devices, dtype=object)
        self.devices.flags.writeable = False
        self._name_axes(self.devices.shape, axis_names, axis_types)
        self._flat: tuple[Device, ...] = tuple(self.devices.flat) if devices is not None else ()
        kinds = {x.backend if isinstance(x, Device) else None for x in self._flat}
        has_repeats = len({*self._flat}) != len(self._flat)
        if devices is not None and (len(kinds) != 1 or None in kinds or has_repeats):
            raise ValueError(f"Mesh needs different devices of one backend, but got {list(self._flat)}.")
        self._key = self._flat, self.axis_names, self.axis_sizes
        self._hash = hash(self._key)

    @property
    def size(self) -> int:
        return len(self._flat)

    @property
    def abstract_mesh(self) -> AbstractMesh:
        """Its axes without its devices."""
        found = AbstractMesh(self.axis_sizes, self.axis_names)
        found._origin = self
        return found

    @property
    def device_ids(self) -> np.ndarray[Any, Any]:
        return np.array([device.id for device in self._flat]).reshape(self.axis_sizes)

    @property
    def local_devices(self) -> list[Device]:
        return [device for device in self._flat if device.process_index == process_index()]

    @property
    def is_multi_process(self) -> bool:
        return len(self.local_devices) != self.size

    @property
    def local_mesh(self) -> Mesh:
        """The mesh of this process's devices, which must fill a box within this one."""
        if not self.is_multi_process:
            return self
        own = self.local_devices
        box = self.devices[np.ix_(*(sorted({*along}) for along in zip(*map(self._coordinates, own))))]
        if not own or box.size != len(own):
            raise ValueError(f"local_mesh: this process's devices {own} do not fill a box within {self}.")
        return Mesh(box, self.axis_names)

    def update(self, devices: Any = None, axis_names: Any = None, axis_types: Any = None) -> Mesh:
        """A copy with other devices or axis names."""
        names = self.axis_names if axis_names is None else axis_names
        return Mesh(self.devices if devices is None else devices, names, axis_types)

    def _coordinates(self, device: Device) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self._flat.index(device), self.axis_sizes)))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Mesh) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self.devices if self._flat else None, self.axis_names)

    def __repr__(self) -> str:
        sizes = "".join(f"{name!r}: {size}, " for name, size in self.shape.items())
        return f"Mesh({sizes}devices={[device.id for device in self._flat]})"

    def __enter__(self) -> Self:
        self.assign((scope, "now", current_scope()._replace(mesh=self)))
        return self

    def undo_log(self) -> UndoLog:
        """Threads may share a mesh, so each thread has its own log of the `with` blocks that it has entered."""
        return scope.mesh_blocks


NO_MESH = Mesh(None, ())


class AbstractMesh(_NamedAxes):
    """The axes of a mesh, without devices. It gets them where it is used to lay out an array.

    They are those of the current mesh if that has the same axes, or else of the mesh whose `abstract_mesh` this is,
    or else the first devices in order.
    """

    _origin: Mesh | None = None

    def __init__(self, axis_sizes: Sequence[int], axis_names: Any, axis_types: Any = None) -> None:
        self._name_axes(axis_sizes, axis_names, axis_types)

    @property
    def size(self) -> int:
        return 0 if self.empty else math.prod(self.axis_sizes)

    @property
    def abstract_mesh(self) -> Self:
        return self

    @property
    def _flat(self) -> tuple[Device, ...]:
        raise ValueError(f"{self} has no devices. Use a Mesh, such as one from make_mesh.")

    devices: Any = _flat
    local_devices: Any = _flat

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractMesh) and self.shape_tuple == other.shape_tuple

    def __hash__(self) -> int:
        return hash(self.shape_tuple)

    def __reduce__(self) -> tuple[Any, ...]:
        return AbstractMesh, (self.axis_sizes, self.axis_names)

    def __repr__(self) -> str:
        return f"AbstractMesh({', '.join(f'{name!r}: {size}' for name, size in self.shape_tuple)})"


def with_devices(mesh: Any) -> Any:
    """The Mesh that an AbstractMesh stands for here. Anything else is returned as it is."""
    if not isinstance(mesh, AbstractMesh):
        return mesh
    if mesh.empty:
        return NO_MESH
    if get_mesh().shape_tuple == mesh.shape_tuple:
        return get_mesh()
    return mesh._origin or make_mesh(mesh.axis_sizes, mesh.axis_names)


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[Hashable],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Iterable[Device] | None = None,
) -> Mesh:
    """Arranges devices in a grid with named axes, over which arrays can be split.

    Args:
        axis_shapes: The number of devices along each axis.
        axis_names: The name of each axis.
        axis_types: Has no effect. Unlike in JAX, every axis behaves as `AxisType.Auto`.
        devices: Those to choose from; by default, all. The first ones are taken in order, so those of one process are
            neighbours along the last axes.

    Examples:
        >>> mesh = tinyfn.make_mesh((tinyfn.device_count(), 1), ("data", "model"))
        >>> mesh.shape["model"]
        1
    """
    available, size = list(all_devices() if devices is None else devices), math.prod(axis_shapes)
    if not 0 < size <= len(available):
        raise ValueError(
            f"make_mesh: the shape {tuple(axis_shapes)} needs {size} devices, but there are {len(available)}. "
            "TINYFN_NUM_CPU_DEVICES sets how many the CPU offers."
        )
    return Mesh(np.array(available[:size], dtype=object).reshape(axis_shapes), axis_names, axis_types)


class Binding(NamedTuple):
    """What an axis name means inside vmap, pmap or shard_map."""

    name: Hashable
    axis: NamedAxis
    checked: bool = False  # By check_vma: derivatives treat a replicated value as one value.
    in_local_rule: bool = False  # Suspends `checked`, in the custom rule of a function with no collective.


class Scope(NamedTuple):
    """The current mesh and axis names. Tracing depends on them, so they are part of the cache key of `jit`."""

    mesh: Mesh = NO_MESH
    bindings: tuple[Binding, ...] = ()  # The innermost is last.


class _Current(threading.local):
    now: Scope | None = None  # None when nothing is set, since that is quick to hash.

    def __init__(self) -> None:
        self.mesh_blocks: UndoLog = []


scope: _Current = _Current()


def current_scope() -> Scope:
    return scope.now or Scope()


def in_scope(new: Scope) -> Assigned[Scope | None]:
    return Assigned(scope, "now", None if new == Scope() else new)


def binding(*bindings: Binding) -> Any:
    """Inside the block, collectives can name these axes."""
    now = current_scope()
    return in_scope(now._replace(bindings=now.bindings + bindings))


def mapped_axes() -> list[NamedAxis]:
    """The mesh axes that a shard_map or a pmap around the caller has taken."""
    return [x.axis for x in scope.now.bindings if x.axis.mesh] if scope.now else []


def checked_axes() -> list[NamedAxis]:
    return [x.axis for x in scope.now.bindings if x.checked and not x.in_local_rule] if scope.now else []


class set_mesh(Assigning):
    """Makes `mesh` the one that a bare PartitionSpec refers to: from now on, or until the `with` block ends."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise ValueError(f"set_mesh needs a Mesh, but got {mesh!r}.")
        super().__init__()
        self._enter, self._exit = type(None), self.leaving()  # Calling `type(None)` does nothing.
        self.assign((scope, "now", current_scope()._replace(mesh=mesh or NO_MESH)))

    # The mesh is set before the block begins, so looking these up runs no Python: Ctrl-C there would leave it set.
    __enter__: Any = SpecialMethod(operator.attrgetter("_enter"))
    __exit__: Any = SpecialMethod(operator.attrgetter("_exit"))


def get_mesh() -> Mesh:
    """The current mesh. With none set, it is empty."""
    return current_scope().mesh


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh. With none set, it is empty."""
    return get_mesh().abstract_mesh


def use_abstract_mesh(mesh: AbstractMesh) -> Assigned[Scope | None]:
    """Inside the `with` block, a bare PartitionSpec refers to the axes of `mesh`."""
    if not isinstance(mesh, AbstractMesh):
        raise ValueError(
            f"use_abstract_mesh needs an AbstractMesh, but got {mesh!r}. For a Mesh, use set_mesh."
        )
    return in_scope(current_scope()._replace(mesh=with_devices(mesh)))
