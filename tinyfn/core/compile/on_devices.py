"""Runs a body where its operands are: on one device of any backend, or on every device of a mesh."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tinyfn.backends import timeline
from tinyfn.backends.interface import Buffer, Exchanger, Processor
from tinyfn.backends.team import Link, Seat, Team
from tinyfn.core.array import Array
from tinyfn.core.compile.executable import Executable, Reserved, executables
from tinyfn.core.devices import Device, current_device, first_device, process, processor_of
from tinyfn.core.devices.mesh import Mesh
from tinyfn.core.devices.shardings import Sharding, SingleDeviceSharding, sharding_of
from tinyfn.core.devices.storage import Placed, Storage, moved
from tinyfn.ir.args import Layout
from tinyfn.ir.body import Body
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.layouts import whole
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.inline import inline
from tinyfn.ir.passes.strip import Numbering
from tinyfn.ir.uop import UOp, users_of
from tinyfn.lower.pipeline import Options

Commitments = tuple[Sharding | None, ...]  # Each operand's sharding, or None if it is free to move.
# Where each operand is committed, and the default device. None: plain NumPy arrays, on the CPU.
Placement = tuple[Commitments, Device] | None


class MeshMismatch(ValueError):
    """Each of `places` is an operand's number and its mesh. None stands for a mesh that the function itself names."""

    body: Body
    places: Sequence[tuple[int | None, Mesh]]

    def __init__(
        self, body: Body, places: Sequence[tuple[int | None, Mesh]], names: Sequence[str] = ()
    ) -> None:
        self.body, self.places = body, places

        def described(number: int | None, mesh: Mesh) -> str:
            where = mesh._flat[0] if mesh.empty else mesh
            if number is None:
                return f"the function uses {where}"
            unnamed = "an array that it captured" if names else "an operand"
            name = names[number] if number < len(names) else unnamed
            return f"{name}, {body.params[number].type}, is on {where}"

        super().__init__(
            f"a computation runs on one device or one mesh, but {', and '.join(described(*x) for x in places)}. "
            "Move arrays with device_put."
        )


def _mesh(body: Body, commitments: Commitments) -> Mesh | None:
    """The one mesh that the body and its committed operands are on. A replicated operand needs only its devices."""
    places: list[tuple[int | None, Mesh]] = [(None, mesh) for mesh in meshes_of(body)]
    given = [(number, each) for number, each in enumerate(commitments) if each]
    given.sort(key=lambda pair: pair[1].is_fully_replicated)
    places += [(number, each.mesh) for number, each in given]
    for number, mesh in places:
        sharding = None if number is None else commitments[number]
        is_whole = sharding is not None and sharding.is_fully_replicated
        if mesh != places[0][1] and not (is_whole and set(mesh._flat) == set(places[0][1]._flat)):
            raise MeshMismatch(body, [places[0], (number, mesh)])
    return places[0][1] if places else None


@functools.cache
def _team(mesh: Mesh) -> Team:
    local = mesh.local_devices
    processors = {device: processor_of(device, local) for device in local}
    seats = [Seat(x.process_index, x.local_hardware_id, processors.get(x)) for x in mesh._flat]
    link: Link | None = None
    if all(device.backend == "nv" for device in mesh._flat):
        from tinyfn.backends.nv.nccl import NcclLink

        link = NcclLink(process.job, seats)
    elif process.job and len(local) < mesh.size:
        from tinyfn.backends.mpi import MpiLink

        link = MpiLink(process.job, seats)
    return Team(seats, Numbering(mesh._axes.values()).mesh_axes, link)


def _layouts(body: Body, commitments: Commitments, mesh: Mesh) -> tuple[Layout, ...]:
    """Each operand's layout. An uncommitted one is replicated, unless its only use is a sharding constraint."""
    users = users_of(inline(body).nodes) if Op.SHARD in body.ops and not all(commitments) else {}
    layouts = []
    for x, sharding in zip(body.params, commitments):
        if sharding and sharding.mesh == mesh:
            layouts.append(sharding._layout(x.shape))
        elif not sharding and [user.op for user in users.get(x, ())] == [Op.SHARD]:
            layouts.append(tuple([axes or () for axes in users[x][0].arg.layout]))
        else:
            layouts.append(whole(x.ndim))
    return tuple(layouts)


class Located(NamedTuple):
    """Where a body will run."""

    mesh: Mesh
    committed: bool  # Whether the operands or the function chose the mesh, and not the default device.
    commitments: Commitments
    processors: list[Processor]  # For this process's devices.
    options: Options  # With the mesh's axes, and the layouts of the operands.


def located(body: Body, where: Placement, options: Options) -> Located:
    commitments, default = where or ((None,) * len(body.params), current_device())
    found = _mesh(body, commitments)
    mesh = found or SingleDeviceSharding(default).mesh
    if not (local := mesh.local_devices):
        raise ValueError(f"none of the devices of {mesh} belongs to this process.")
    if not mesh.empty or meshes_of(body):
        layouts = _layouts(body, commitments, mesh)
        options = options._replace(mesh_axes=tuple(mesh._axes.values()), layouts=layouts)
    return Located(mesh, found is not None, commitments, [processor_of(x, local) for x in local], options)


def _constraint_on(x: UOp) -> Any:
    """The sharding that the user gave a result, perhaps inside a function."""
    while x.op is Op.GET and x.src[0].op is Op.FUNCTION:
        call, x = x.src[0], x.src[0].arg.body.results[x.arg]
        x = call.src[x.arg.number] if x.op is Op.PARAM else x
    return x.op is Op.SHARD and x.arg.sharding


def _run(device: str, code: Executable, reserved: Reserved, exchanger: Exchanger | None) -> list[Buffer]:
    with timeline.on_device(device):
        return code(reserved, exchanger)


def _releasing(storage: Storage, blocks: Sequence[Buffer]) -> Storage:
    """`storage` without its blocks, if they are `blocks`. A donated block with another reference would be copied."""
    if isinstance(storage, Placed) and [*map(id, storage.blocks)] == [*map(id, blocks)]:
        return replace(storage, blocks=())
    return storage


class OnDevices:
    committed: bool

    def __init__(self, body: Body, place: Located) -> None:
        mesh, self.committed, commitments, processors, options = place
        local, self._donated = mesh.local_devices, options.donated
        self._shapes = [x.shape for x in body.results]
        self._executables = executables(body, processors, options)
        code = self._executables[0]
        axes = dict(zip(Numbering(options.mesh_axes).mesh_axes, options.mesh_axes))
        layouts = options.layouts or [whole(x.ndim) for x in body.params]
        results = [tuple([tuple([axes[a] for a in each]) for each in x]) for x in code.layouts]
        on_mesh = [each if each and each.mesh == mesh else None for each in commitments]
        self._inputs = [each or sharding_of(mesh, layout) for each, layout in zip(on_mesh, layouts)]
        # Several specs can mean one layout. A result with an operand's layout gets that operand's sharding.
        by_layout = {layout: each for layout, each in zip(layouts, on_mesh) if each}
        self._outputs = [
            _constraint_on(x) or by_layout.get(layout) or sharding_of(mesh, layout)
            for x, layout in zip(body.results, results)
        ]
        self._coordinates = [
            [processor.upload(np.array(k, np.int32)) for k in mesh._coordinates(device)]
            for device, processor in zip(local, processors)
        ]
        self._names = [f"{device.backend}:{device.id}" for device in local]
        self._reads_host_memory = mesh.size == 1 and local[0].backend == "cpu"
        self._team = _team(mesh) if mesh.size > 1 else None
        # The other processes that wait for this one during a run.
        self._partners = {x.process_index for x in mesh._flat if x not in local and code.has_collectives}

    def _blocks(self, x: Array, sharding: Sharding) -> Sequence[Buffer]:
        storage = x._stored()
        if isinstance(storage, Placed):
            if storage.sharding is sharding or storage.sharding == sharding:
                return storage.blocks
            return moved(storage, sharding).blocks
        if self._reads_host_memory:
            return [storage]
        placed = moved(storage, sharding, committed=False)
        if sharding == x.sharding:  # It stays there, so that an array is uploaded only once.
            x._buffer = placed
        return placed.blocks

    def _reserve(self, operands: Sequence[Array]) -> list[Reserved]:
        """Deletes the donated operands, and allocates on every device. If that fails, the caller gets them back."""
        blocks = list(map(self._blocks, operands, self._inputs))
        buffers = [[each[k] for each in blocks] + position for k, position in enumerate(self._coordinates)]
        kept = {number: _releasing(operands[number]._stored(), blocks[number]) for number in self._donated}
        blocks.clear()
        try:
            for number in kept:
                operands[number].delete()
            return [code.reserve(each) for code, each in zip(self._executables, buffers)]
        except BaseException:
            for number, storage in kept.items():
                if isinstance(storage, Placed) and not storage.blocks:
                    storage = replace(storage, blocks=[each[number] for each in buffers])
                operands[number]._buffer = storage
            raise

    def __call__(self, operands: Sequence[Array]) -> list[Storage]:
        try:
            reserved = self._reserve(operands)
        except BaseException as error:
            if process.job and self._partners:
                process.job.give_up(self._partners, error)
            raise
        tasks = [functools.partial(_run, *each) for each in zip(self._names, self._executables, reserved)]
        if self._team is None:
            results = [tasks[0](None)]
        elif process.job and self._partners:
            results = self._team.run(process.job.begin(self._partners, tasks))
        else:
            results = self._team.run(tasks)
        return [Placed(*each, self.committed) for each in zip(self._outputs, self._shapes, zip(*results))]


class OnOneDevice(OnDevices):
    """The usual case on a GPU, in far less Python: no mesh, and no profiler. Its operands are mostly there already."""

    native: Executable
    sharding: Sharding
    commitments: list[bool]

    def __init__(self, body: Body, place: Located) -> None:
        super().__init__(body, place)
        (self.native,) = self._executables
        self.sharding = sharding_of(place.mesh, ())
        self.commitments = [each is not None for each in place.commitments]
        self._upload = place.processors[0].upload if place.mesh.local_devices[0] == first_device() else None

    def fits(self, operands: Sequence[Array]) -> bool:
        """Whether the same operands are committed, to the same device, as when it was compiled."""
        for x, committed in zip(operands, self.commitments):
            storage = x._buffer
            if type(storage) is Placed and storage.committed:
                if not committed or (
                    storage.sharding is not self.sharding and storage.sharding != self.sharding
                ):
                    return False
            elif committed:
                return False
        return True

    def block(self, x: Array) -> Buffer:
        storage = x._buffer
        if type(storage) is Placed and storage.sharding is self.sharding:
            return storage.blocks[0]
        if type(storage) is np.ndarray and self._upload and not self._reads_host_memory:
            x._buffer = placed = Placed(self.sharding, storage.shape, (self._upload(storage),), False)
            return placed.blocks[0]
        return self._blocks(x, self.sharding)[0]

    def __call__(self, operands: Sequence[Array]) -> list[Storage]:
        buffers = [*map(self.block, operands)]
        results = self.native(
            self._after_donating(operands, buffers) if self._donated else self.native.reserve(buffers)
        )
        sharding, committed = self.sharding, self.committed
        return [Placed(sharding, shape, (x,), committed) for shape, x in zip(self._shapes, results)]

    def _after_donating(self, operands: Sequence[Array], buffers: list[Buffer]) -> Reserved:
        """Deletes the donated operands, and allocates. If that fails, the caller gets their values back."""
        try:
            for number in self._donated:
                operands[number]._buffer = None
            return self.native.reserve(buffers)
        except BaseException:
            for number in self._donated:
                x = operands[number]
                x._buffer = Placed(self.sharding, x.shape, (buffers[number],), self.commitments[number])
            raise


def on_devices(body: Body, where: Placement, options: Options) -> OnDevices:
    place = located(body, where, options)
    is_plain = place.mesh.empty and not (meshes_of(body) or options.timed or Op.SHARD in body.ops)
    is_plain = is_plain and all(each in (None, sharding_of(place.mesh, ())) for each in place.commitments)
    return (OnOneDevice if is_plain else OnDevices)(body, place)
