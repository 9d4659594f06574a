"""pmap: a jitted shard_map over a mesh with one axis, which the function does not see."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.assembly import make_array_from_process_local_data
from tinyfn.core.convert import as_array, as_operand, normalize_axis
from tinyfn.core.devices import Device
from tinyfn.core.devices import devices as all_devices
from tinyfn.core.devices.mesh import Binding, Mesh, binding, current_scope, in_scope, mapped_axes
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.devices.storage import Placed
from tinyfn.core.placement import placed
from tinyfn.core.pytree import TreeDef, broadcast_prefix, flatten_sorted, map_leaves
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import build
from tinyfn.ir.flags import omit, pick
from tinyfn.transforms.function_types import P, R, Transformed
from tinyfn.transforms.jit.jit import jit
from tinyfn.transforms.jit.lowered import Lowered
from tinyfn.transforms.jit.signatures import typed
from tinyfn.transforms.shard.shard_map import shard_map
from tinyfn.transforms.staging import AnyFunction, argument_names, positions, wraps
from tinyfn.transforms.vmap import check_mapped_axes, vmap

_PMAP_AXIS = "pmap"
_MOST_SIGNATURES = 1024


def _along(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, _PMAP_AXIS)


def _without_axis(x: Array, axis: int) -> Array:
    return apply(build.reshape, x, x.shape[:axis] + x.shape[axis + 1 :], weak=x._aval.weak)


def _local_part(x: Array, mesh: Mesh) -> Array:
    """This process's blocks of `x`, as an array on a mesh of its own devices."""
    own, storage = Mesh(mesh.local_devices, _PMAP_AXIS), x._stored()
    assert isinstance(storage, Placed)
    names = [*x.sharding.spec, *[None] * x.ndim]
    shape = tuple([n * own.size // mesh.size if name else n for n, name in zip(x.shape, names)])
    sharding = NamedSharding(own, x.sharding.spec)
    return Array(x._aval._replace(shape=shape), Placed(sharding, shape, storage.blocks))


class _Pmap(Transformed[P, R]):
    def __init__(
        self,
        fun: AnyFunction,
        name: Hashable,
        in_axes: Any,
        out_axes: Any,
        static: Any,
        donated: Any,
        devices: Any,
        backend: str | None,
        size: int | None,
    ) -> None:
        wraps(fun)(self)
        self._fun, self._name, self._in_axes, self._out_axes = fun, name, in_axes, out_axes
        self._static, self._donated, self._devices, self._backend = static, donated, devices, backend
        self._size = size
        self._jitted: dict[Any, AnyFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds the function and the options. Traces and native code stay behind."""
        placement = self._static, self._donated, self._devices, self._backend, self._size
        return _Pmap, (self._fun, self._name, self._in_axes, self._out_axes, *placement)

    def _mesh(self, size: int) -> Mesh:
        """A mesh with `size` devices from each process."""
        by_process: dict[int, list[Device]] = {}
        for device in all_devices(self._backend) if self._devices is None else self._devices:
            by_process.setdefault(device.process_index, []).append(device)
        count = min(map(len, by_process.values()))
        if not 0 < size <= count or (self._devices is not None and size != count):
            raise ValueError(
                f"pmap needs a device for each of the {size} entries of the mapped axis, but has {count}. "
                "TINYFN_NUM_CPU_DEVICES sets how many the CPU offers."
            )
        return Mesh([device for each in by_process.values() for device in each[:size]], _PMAP_AXIS)

    def _sharded(self, mesh: Mesh, axes: Sequence[int | None], call: AnyFunction, *arrays: Array) -> Any:
        found: dict[str, Any] = {}
        outside = current_scope()

        def member(*blocks: Array) -> tuple[list[Array], list[Array]]:
            with in_scope(outside), binding(Binding(self._name, mesh._axes[_PMAP_AXIS])):
                result = call([x if at is None else _without_axis(x, at) for x, at in zip(blocks, axes)])
            leaves, found["structure"] = flatten_sorted(result)
            found["places"] = broadcast_prefix(self._out_axes, found["structure"], "pmap: out_axes")
            outputs = [as_array(x, "pmap's result") for x in leaves]
            shared = [at is None for at in found["places"]]
            rows = [apply(build.reshape, x, (1, *x.shape), weak=x._aval.weak) for x in omit(outputs, shared)]
            return rows, list(pick(outputs, shared))

        specs = {"in_specs": tuple(map(_along, axes)), "out_specs": (_along(0), _along(None))}
        mapped = shard_map(wraps(self._fun)(member), mesh=mesh, check_vma=False, **specs)
        stacked, shared = map(iter, mapped(*arrays))

        def moved(x: Array, at: int) -> Array:
            axis = normalize_axis(at, x.ndim, "pmap's out_axes")
            return apply(build.moveaxis, x, 0, axis, weak=x._aval.weak)

        leaves = [next(shared) if at is None else moved(next(stacked), at) for at in found["places"]]
        return found["structure"].unflatten(leaves)

    def _static_arguments(self, args: Sequence[Any]) -> dict[int, Any]:
        try:
            fixed = {n: args[n] for n in positions(self._static, len(args), "static_broadcasted_argnums")}
            hash(tuple(fixed.values()))
        except TypeError as error:
            raise ValueError(
                f"pmap: a static argument must be hashable, and given by position: {error}"
            ) from None
        return fixed

    def _mapped(
        self, fixed: dict[int, Any], structure: TreeDef, arrays: Sequence[Any]
    ) -> tuple[list[int | None], int]:
        """The mapped axis of each leaf of `(args, kwargs)`, and the size of those axes."""
        in_axes = self._in_axes
        if isinstance(in_axes, tuple):
            in_axes = tuple([None if n in fixed else at for n, at in enumerate(in_axes)])
        axes = broadcast_prefix(in_axes, structure.child(0), "pmap: in_axes")
        axes += [0] * (len(arrays) - len(axes))
        axes = [
            at if at is None else normalize_axis(at, x.ndim, "pmap's in_axes") for x, at in zip(arrays, axes)
        ]
        sizes = {x.shape[at] for x, at in zip(arrays, axes) if at is not None}
        if self._size is not None and sizes - {self._size}:
            raise ValueError(
                f"pmap: axis_size is {self._size}, but the mapped axes have sizes {sorted(sizes)}."
            )
        sizes |= set() if self._size is None else {self._size}
        if len(sizes) != 1:
            given: Any = structure.unflatten(arrays)
            names = argument_names(self._fun, *given)
            shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(names, arrays))
            raise ValueError(f"pmap needs mapped axes of one size, but got {shapes or 'no argument'}.")
        return axes, sizes.pop()

    @hiding_frames
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """What the compiler makes of this function for such arguments, which may be ShapeDtypeStructs."""
        fixed = self._static_arguments(args)
        leaves, structure = flatten_sorted(
            (tuple([None if n in fixed else x for n, x in enumerate(args)]), kwargs)
        )
        axes, size = self._mapped(fixed, structure, [ShapeDtypeStruct.like(x) for x in leaves])
        mesh = self._mesh(size)
        if len(mesh.local_devices) < mesh.size:
            raise NotImplementedError(
                "pmap: lower needs devices of one process. Use jit(shard_map(f)).lower."
            )
        donated = [n for n in positions(self._donated, len(args), "donate_argnums") if n not in fixed]
        traced = jit(self, static_argnums=list(fixed), donate_argnums=donated).trace(*args, **kwargs)
        traced._call = traced._call._replace(places=[NamedSharding(mesh, _along(at)) for at in axes])
        return traced.lower()

    @hiding_frames
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        fixed = self._static_arguments(args)
        traced = tuple([None if n in fixed else x for n, x in enumerate(args)])
        leaves, structure = flatten_sorted((traced, kwargs))
        arrays = [as_operand(x, "pmap") for x in leaves]
        axes, size = self._mapped(fixed, structure, arrays)

        def call(members: Sequence[Array]) -> Any:
            given: Any = structure.unflatten(members)
            return self._fun(*(fixed.get(n, x) for n, x in enumerate(given[0])), **given[1])

        if mapped_axes():
            # An outer pmap or shard_map has taken the devices, so each runs this map as a vmap.
            return vmap(call, (list(axes),), self._out_axes, self._name, size)(arrays)
        mesh = self._mesh(size)
        key = mesh, structure, tuple(axes), tuple([(n, typed(x)) for n, x in fixed.items()])
        if (jitted := self._jitted.get(key)) is None:
            if len(self._jitted) >= _MOST_SIGNATURES:
                self._jitted.clear()
            donated = positions(self._donated, len(args), "donate_argnums")
            flags = [n in donated for n, x in enumerate(traced) for _ in flatten_sorted(x)[0]]
            flat = functools.partial(self._sharded, mesh, axes, call)
            vars(flat).update(__signature__=inspect.signature(flat))  # It takes the leaves, unlike `fun`.
            donated_leaves = pick(range(len(flags)), flags)
            jitted = self._jitted[key] = jit(wraps(self._fun)(flat), donate_argnums=donated_leaves)
        shardings = [NamedSharding(mesh, _along(at)) for at in axes]
        if len(mesh.local_devices) < mesh.size:
            # Each process passes and gets back only its own devices' entries.
            results = jitted(*make_array_from_process_local_data(shardings, arrays))
            return map_leaves(lambda x: _local_part(x, mesh), results)
        return jitted(*(x if x.sharding == s else placed(x, s, "pmap") for x, s in zip(arrays, shardings)))


def pmap(
    fun: Callable[P, R],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> _Pmap[P, R]:
    """Like `vmap`, but compiled, and each entry of the mapped axis is on its own device.

    `jit` of sharded arrays, and `shard_map`, do this and more. Unlike in JAX, a `pmap` inside another is a `vmap` on
    each device.

    Args:
        fun: The function that each device runs.
        axis_name: A name for the axis, which collectives such as `lax.psum` can use.
        in_axes: As in `vmap`. The axis may have no more entries than this process has devices.
        out_axes: As in `vmap`.
        static_broadcasted_argnums: The positions of arguments that stay Python values, which all devices share.
        devices: The devices to use, with one for each entry. By default, the first ones.
        backend: The backend whose devices to use, if `devices` is not given.
        axis_size: The number of entries. It is needed only if no argument is mapped.
        donate_argnums: As in `jit`.

    Examples:
        >>> x = fnp.ones(tinyfn.local_device_count())
        >>> shares = tinyfn.pmap(lambda x: x / lax.psum(x, "i"), axis_name="i")(x)
        >>> round(float(shares.sum()))
        1
    """
    in_axes = check_mapped_axes("pmap", in_axes, out_axes)
    if devices is not None and not len(devices):
        raise ValueError("pmap: devices is empty. Leave it out to use all of them.")
    static, donated = (
        tuple(x) if isinstance(x, Iterable) else x for x in (static_broadcasted_argnums, donate_argnums)
    )
    return _Pmap(fun, axis_name, in_axes, out_axes, static, donated, devices, backend, axis_size)
