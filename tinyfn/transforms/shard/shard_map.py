"""shard_map: a function of one device's blocks, applied as a MAP over each axis of a mesh."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, overload

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import as_operand
from tinyfn.core.devices.mesh import (
    AbstractMesh,
    Binding,
    Mesh,
    binding,
    current_scope,
    get_mesh,
    in_scope,
    mapped_axes,
    with_devices,
)
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.placement import constrained
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted, leaf_names
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.trace import Trace, Tracer
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import dtypes
from tinyfn.ir.args import Across, Layout, NamedAxis, RangeKind, Type
from tinyfn.ir.body import Body, params
from tinyfn.ir.build import reshape
from tinyfn.ir.collectives import across
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.layouts import axes_in, block_shape, joined, rows_of, ways
from tinyfn.ir.nested import Function, Map, Role, multi_result
from tinyfn.ir.passes.batching import varying
from tinyfn.ir.rewrite import substitute
from tinyfn.ir.uop import UOp, toposort
from tinyfn.transforms.autodiff.replication import decided
from tinyfn.transforms.staging import AnyFunction, F, argument_names, flatten_arrays, wraps


def _cut(layout: Layout, axis: NamedAxis) -> tuple[int, int] | None:
    """The dimension that `axis` splits, and into how many parts earlier mesh axes split it. None if it splits none."""
    return next(((d, ways(axes[: axes.index(axis)])) for d, axes in enumerate(layout) if axis in axes), None)


def _over(
    axes: Sequence[NamedAxis],
    body: Body,
    operands: Sequence[UOp],
    inputs: Sequence[Layout],
    outputs: Sequence[Layout],
) -> list[UOp]:
    """Maps `body` over each axis in turn. A replicated result is the sum of every device's share of it."""
    if not axes:
        return body(*operands)
    axis = axes[0]
    cuts, joins = ([_cut(layout, axis) for layout in each] for each in (inputs, outputs))
    inner = [
        [tuple([tuple([a for a in d if a != axis]) for d in layout]) for layout in each]
        for each in (inputs, outputs)
    ]
    rows = [rows_of(x, cut[0], axis.size, cut[1]) if cut else x for x, cut in zip(operands, cuts)]

    def member(*xs: UOp) -> list[UOp]:
        results = _over(axes[1:], body, xs, *inner)
        return [
            x if join or x.dtype is dtypes.token else across(x, Across.SHARE, axis)
            for x, join in zip(results, joins)
        ]

    mapped = Body.of(member, [Type(x.shape[1:], x.dtype) if cut else x.type for x, cut in zip(rows, cuts)])
    taken, given = (tuple([Role.SLICE if cut else Role.WHOLE for cut in each]) for each in (cuts, joins))
    results = multi_result(Map((mapped,), taken, given, axis.size, kind=RangeKind.DEVICE, axis=axis), rows)
    return [joined(x, *join) if join else x for x, join in zip(results, joins)]


def _sharding(mesh: Mesh, spec: Any, axes: Sequence[NamedAxis], what: str) -> NamedSharding:
    if not isinstance(spec, PartitionSpec):
        raise TypeError(f"shard_map: the spec of {what} must be a PartitionSpec, but is {spec!r}.")
    mapped = [axis.name for axis in axes]
    for name in (name for names in spec._names() for name in names or () if name not in mapped):
        raise ValueError(
            f"shard_map: the spec {spec} of {what} names {name!r}, but it maps over {mapped} of {mesh}."
        )
    return NamedSharding(mesh, spec)


def _result_layout(sharding: NamedSharding, aval: Aval, name: str) -> Layout:
    if len(sharding.spec) > len(aval.shape):
        raise ValueError(
            f"shard_map: {name} is {aval} on each device, which has too few axes for {sharding.spec}."
        )
    return sharding._layout(tuple([n * sharding.num_devices for n in aval.shape]))


def _checked(
    body: Body, axis: NamedAxis, inputs: Sequence[Layout], outputs: Sequence[Layout], names: list[str]
) -> Body:
    mapped = tuple([axis in axes_in(layout) for layout in inputs])
    body = decided(body, mapped, axis)
    for x, layout, name in zip(body.results, outputs, names):
        if axis not in axes_in(layout) and x in varying(body, mapped, axis):
            raise ValueError(
                f"shard_map: out_specs says that {name} is equal along the mesh axis {axis}, but it may differ. "
                "Name that axis in its spec, reduce it with psum or pmean, or pass check_vma=False."
            )
    return body


def _on_devices(
    axes: Sequence[NamedAxis],
    body: Body,
    operands: list[Array],
    inputs: list[Layout],
    outputs: list[Layout],
    weak: Sequence[bool] = (),
) -> list[Array]:
    """Applies `body` to each device's blocks. Results beyond `outputs` are equal on all devices."""
    outputs = outputs + [()] * (len(body.results) - len(outputs))
    types = [Type(*x._aval[:2]) for x in operands]
    whole = Body.of(lambda *xs: _over(axes, body, xs, inputs, outputs), types)
    return apply_multi_result(Function.of(whole), operands, weak)


class _Blocks(NamedTuple):
    """One node's value on every device, stacked along a first axis that is split over the mesh axes in `varies`."""

    stacked: Array
    varies: tuple[NamedAxis, ...]


class _BlockTrace(Trace):
    """Traces a function of one device's blocks. Outside `jit`, Python can read a value that all devices share."""

    def __init__(
        self, f: AnyFunction, mesh: Mesh, axes: list[NamedAxis], arrays: list[Array], layouts: list[Layout]
    ) -> None:
        super().__init__("shard_map", f)
        self.mesh, self.axes, self.arrays, self.layouts = mesh, axes, arrays, layouts
        # Reading a value runs the mesh, which is ruled out under jit, and if other processes would have to join in.
        if len(mesh.local_devices) == mesh.size and not (self.parent and self.parent.stager):
            self.tracers = []
        self._computed: dict[UOp, _Blocks] = {}  # By earlier reads.
        self.blocks = [
            self.argument(x._aval._replace(shape=block_shape(x.shape, layout)))
            for x, layout in zip(arrays, layouts)
        ]

    @property
    def operands(self) -> list[Array]:
        return [*self.arrays, *self.captured]

    @property
    def inputs(self) -> list[Layout]:
        """The layout of each parameter. What the function has captured is whole on every device."""
        return self.layouts + [()] * len(self.captured)

    def resolve(self, node: UOp) -> Array | None:
        """Runs the part of the function that computes `node`, if that is equal on all devices.

        It also computes and keeps the value of every live tracer, so that the next read starts from those.
        """
        if node in self.values:
            return self.values[node]
        if self.tracers is None:
            return None
        alive = [tracer for reference in self.tracers if (tracer := reference()) is not None]
        self.tracers, held = [*map(weakref.ref, alive)], dict.fromkeys(x._node for x in alive)
        # An effect would happen a second time when the whole function runs.
        after_effects: set[UOp] = set()
        for x in toposort([node, *held], self._computed):
            if x.dtype is dtypes.token or not after_effects.isdisjoint(x.src):
                after_effects.add(x)
        if node in after_effects:
            return None
        kept = [x for x in held if x.src and x not in self._computed and x not in after_effects]
        body, operands, inputs = self._resumed([node, *kept])
        varies: list[tuple[NamedAxis, ...]] = [()] * len(body.results)
        for axis in self.axes:
            mapped = tuple([axis in axes_in(layout) for layout in inputs])
            body = decided(body, mapped, axis)
            differing = varying(body, mapped, axis)
            varies = [(*axes, axis) if x in differing else axes for x, axes in zip(body.results, varies)]
        if varies[0]:
            return None
        rows = [reshape(x, (1, *x.shape)) for x in body.results[1:]]
        body = Body(body.params, [body.results[0], *rows])
        with self.suspended():
            outputs = [(), *[(axes,) for axes in varies[1:]]]
            self.values[node], *stacked = _on_devices(self.axes, body, operands, inputs, outputs)
        self._computed = {x: blocks for x, blocks in self._computed.items() if x in held}
        self._computed.update(zip(kept, map(_Blocks, stacked, varies[1:])))
        return self.values[node]

    def _resumed(self, results: list[UOp]) -> tuple[Body, list[Array], list[Layout]]:
        """A body that computes `results` from what earlier reads kept, with its operands and their layouts."""
        used = dict.fromkeys([*results, *(x for node in toposort(results, self._computed) for x in node.src)])
        given = dict(zip(self.params, zip(self.operands, self.inputs)))
        given |= {x: (each.stacked, (each.varies,)) for x, each in self._computed.items()}
        known = [x for x in used if x in given]
        inputs = params([Type((1, *x.shape), x.dtype) if x in self._computed else x for x in known])
        replaced = substitute(results, {x: reshape(row, x.shape) for x, row in zip(known, inputs)})
        return Body(inputs, replaced), [given[x][0] for x in known], [given[x][1] for x in known]


def _axes_to_map(mesh: Mesh, names: set[Hashable]) -> list[NamedAxis]:
    """The mesh axes in `names`. If that is empty, all that no shard_map around this one has taken."""
    if unknown := names - set(mesh.axis_names):
        raise ValueError(f"shard_map: axis_names has {unknown}, which {mesh} lacks.")
    taken = mapped_axes()
    return [axis for axis in mesh._axes.values() if (axis.name in names if names else axis not in taken)]


@overload
def shard_map(
    f: F,
    /,
    *,
    out_specs: Any,
    in_specs: Any = ...,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Iterable[Hashable] = ...,
    check_vma: bool = True,
) -> F: ...
@overload
def shard_map(
    f: None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = ...,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Iterable[Hashable] = ...,
    check_vma: bool = True,
) -> Callable[[F], F]: ...
def shard_map(
    f: AnyFunction | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = ...,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Iterable[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Applies `f` to each device's blocks of the arguments, and joins its results. With no `f`, returns a decorator.

    Devices exchange values only where `f` calls a collective, such as `lax.psum`. Unlike in JAX, whether a loop's carry
    varies between devices is inferred, and devices that reach different collectives raise an error.

    Args:
        f: A function of one device's blocks, which takes its arguments by position.
        out_specs: A `PartitionSpec` for the result, or for each part of it: along which axes the blocks are joined.
        in_specs: Likewise, how the arguments are split. One with None is passed as it is. By default each keeps its
            own layout, which a traced argument does not have.
        mesh: The devices. By default, the mesh of `set_mesh`.
        axis_names: The mesh axes to map over. By default, all that no `shard_map` around this one has taken. The other
            axes stay with the compiler.
        check_vma: Checks that results are equal along the axes that their specs leave out, and makes the derivative
            with respect to such a value a sum over the devices.

    Examples:
        >>> mesh = tinyfn.make_mesh((1,), ("data",))  # With more devices, 2, 4 or 8 gives the same result.
        >>> @tinyfn.shard_map(mesh=mesh, in_specs=tinyfn.P("data"), out_specs=tinyfn.P())
        ... def total(block):
        ...     return lax.psum(block.sum(), "data")
        >>> print(total(fnp.arange(8)))
        28
    """
    if f is None:
        options = {"in_specs": in_specs, "mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
        return functools.partial(shard_map, out_specs=out_specs, **options)

    @hiding_frames
    @wraps(f)
    def mapped(*args: Any) -> Any:
        grid = get_mesh() if mesh is None else with_devices(mesh)
        if not isinstance(grid, Mesh) or grid.empty:
            raise ValueError(f"shard_map needs a Mesh with axes, from mesh= or set_mesh, but has {grid!r}.")
        axes = _axes_to_map(grid, set(axis_names))
        leaves, structure = flatten_sorted(args)
        names = argument_names(f, args, {})
        if in_specs is ...:
            specs = [_own_spec(x, name) for x, name in zip(leaves, names)]
        else:
            prefix = tuple(in_specs) if isinstance(in_specs, list) else in_specs
            specs = broadcast_prefix(prefix, structure, "shard_map: in_specs")
        is_split = [spec is not None for spec in specs]
        arrays, inputs, is_whole_mesh = [], [], len(axes) == len(grid.axis_names)
        for leaf, spec, name in pick(zip(leaves, specs, names), is_split):
            x, sharding = as_operand(leaf, "shard_map"), _sharding(grid, spec, axes, name)
            sharding._constraint(x.shape, f"shard_map: {name}")
            arrays.append(constrained(x, sharding, name) if isinstance(x, Tracer) and is_whole_mesh else x)
            inputs.append(sharding._layout(x.shape))

        trace = _BlockTrace(f, grid, axes, arrays, inputs)
        with trace, in_scope(current_scope()._replace(mesh=grid)):
            with binding(*(Binding(a.name, a, check_vma) for a in axes)):
                result = f(*structure.unflatten(merge(is_split, trace.blocks, omit(leaves, is_split))))
            blocks, out_structure = flatten_arrays(result, trace.name, "result")
            results = trace.finish(blocks)
        names = leaf_names(out_structure, "result")
        specs = broadcast_prefix(out_specs, out_structure, "shard_map: out_specs")
        outputs = [
            _result_layout(_sharding(grid, spec, axes, name), x._aval, name)
            for spec, x, name in zip(specs, blocks, names)
        ]
        body = Body(trace.params, results)
        for axis in axes if check_vma else ():
            body = _checked(body, axis, trace.inputs, outputs, names)
        weak = [x._aval.weak for x in blocks]
        return out_structure.unflatten(_on_devices(axes, body, trace.operands, trace.inputs, outputs, weak))

    return mapped


def _own_spec(x: Any, name: str) -> PartitionSpec:
    if isinstance(x, Tracer):
        raise TypeError(f"shard_map: {name} is traced, so its layout is not known yet. Give in_specs.")
    return x.sharding.spec if isinstance(x, Array) else PartitionSpec()
