"""Meshes of devices, and the mesh and named axes that are in scope."""

from __future__ import annotations

import enum
import math
import operator
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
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


class Mesh(Assigning):
    """An array of devices with a name for each axis. In a `with` block, it is the current mesh."""

    explicit_axes, are_all_axes_explicit = (), False

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, dtype=object)
        self.devices.flags.writeable = False
        self.axis_names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        self.axis_sizes: tuple[int, ...] = self.devices.shape
        self.axis_types = (AxisType.Auto,) * len(self.axis_names)
        self._flat: tuple[Device, ...] = tuple(self.devices.flat) if devices is not None else ()
        if not len({*self.axis_names} - {None}) == len(self.axis_names) == self.devices.ndim:
            raise ValueError(
                f"Mesh: devices of shape {self.axis_sizes} need {self.devices.ndim} different axis names, "
                f"but got {self.axis_names}."
            )
        kinds = {x.backend if isinstance(x, Device) else None for x in self._flat}
        has_repeats = len({*self._flat}) != len(self._flat)
        if devices is not None and (len(kinds) != 1 or None in kinds or has_repeats):
            raise ValueError(f"Mesh needs different devices of one backend, but got {list(self._flat)}.")
        types = axis_types if isinstance(axis_types, tuple | list) else [axis_types or AxisType.Auto]
        if not all(isinstance(each, AxisType) for each in types):
            raise TypeError(f"Mesh: axis_types must hold members of AxisType, but is {axis_types!r}.")
        self._key = self._flat, self.axis_names, self.axis_sizes
        self._hash = hash(self._key)
        self._axes = {name: NamedAxis(name, size, self) for name, size in self.shape.items()}

    @property
    def shape(self) -> OrderedDict[Hashable, int]:
        return OrderedDict(zip(self.axis_names, self.axis_sizes))

    @property
    def size(self) -> int:
        return len(self._flat)

    @property
    def empty(self) -> bool:
        return not self.axis_names

    @property
    def abstract_mesh(self) -> Self:
        return self

    @property
    def local_devices(self) -> list[Device]:
        return [device for device in self._flat if device.process_index == process_index()]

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


def make_mesh(
    axis_shapes: Sequence[int], axis_names: Sequence[Hashable], axis_types: Any = None, *, devices: Any = None
) -> Mesh:
    """A mesh of the first devices, in order, so that those of one process are neighbours along the last axes."""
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


scope = _Current()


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
