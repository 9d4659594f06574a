"""shard_map: a function of one device's blocks, applied as a MAP over each axis of a mesh."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tinyfn.core.apply import apply_several
from tinyfn.core.array import Array, Aval, Tracer
from tinyfn.core.convert import as_array
from tinyfn.core.mesh import Binding, Mesh, binding, current_scope, get_mesh, in_scope
from tinyfn.core.placement import constrained
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted, leaf_names
from tinyfn.core.sharding import NamedSharding, PartitionSpec
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import dtypes
from tinyfn.ir.args import Across, Layout, NamedAxis, RangeKind, Type
from tinyfn.ir.batching import varying
from tinyfn.ir.body import Body, Nested, Role, once, several
from tinyfn.ir.collectives import across
from tinyfn.ir.flags import merge, omit, pick
from tinyfn.ir.layouts import axes_in, block_shape, joined, rows_of, ways
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.transforms.replication import decided
from tinyfn.transforms.staging import Function, argument_names, stage, wraps


def _cut(layout: Layout, axis: NamedAxis) -> tuple[int, int] | None:
    """The dimension that `axis` splits, and into how many runs the axes before it have cut that."""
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

    mapped = Body.of(member, [Type(x.shape[bool(cut) :], x.dtype) for x, cut in zip(rows, cuts)])
    taken, given = (tuple([Role.SLICE if cut else Role.WHOLE for cut in each]) for each in (cuts, joins))
    results = several(
        Op.MAP, Nested((mapped,), taken, given, axis.size, kind=RangeKind.DEVICE, axis=axis), rows
    )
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


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = ...,
    mesh: Mesh | None = None,
    axis_names: Iterable[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Any:
    """Applies `f` to each device's blocks of the arguments, and joins its results. With no `f`, a decorator.

    The specs are prefixes of the arguments and of the result. An argument with None is passed as it is, and
    without `in_specs` each keeps its own layout. Mesh axes that a non-empty `axis_names` leaves out stay with the
    compiler. `check_vma` checks that results are equal along the axes that their specs leave out, and makes the
    derivative with respect to such a value a sum over the devices.
    """
    if f is None:
        options = {"in_specs": in_specs, "mesh": mesh, "axis_names": axis_names, "check_vma": check_vma}
        return functools.partial(shard_map, out_specs=out_specs, **options)

    @hiding_frames
    @wraps(f)
    def mapped(*args: Any) -> Any:
        grid = get_mesh() if mesh is None else mesh
        if not isinstance(grid, Mesh) or grid.empty:
            raise ValueError(f"shard_map needs a Mesh with axes, from mesh= or set_mesh, but has {grid!r}.")
        if unknown := set(axis_names) - set(grid.axis_names):
            raise ValueError(f"shard_map: axis_names has {unknown}, which {grid} lacks.")
        axes = [axis for axis in grid._axes.values() if not axis_names or axis.name in axis_names]
        leaves, structure = flatten_sorted(args)
        names = argument_names(f, args, {})
        if in_specs is ...:
            specs = [_own_spec(x, name) for x, name in zip(leaves, names)]
        else:
            specs = broadcast_prefix(
                tuple(in_specs) if isinstance(in_specs, list) else in_specs, structure, "shard_map: in_specs"
            )
        is_split = [spec is not None for spec in specs]
        arrays, inputs = [], []
        for leaf, spec, name in pick(zip(leaves, specs, names), is_split):
            x, sharding = as_array(leaf, "shard_map"), _sharding(grid, spec, axes, name)
            sharding._constraint(x.shape, f"shard_map: {name}")
            arrays.append(constrained(x, sharding, name) if isinstance(x, Tracer) and not axis_names else x)
            inputs.append(sharding._layout(x.shape))

        @wraps(f)
        def on_blocks(*blocks: Array) -> Any:
            with (
                in_scope(current_scope()._replace(mesh=grid)),
                binding(*(Binding(a.name, a, check_vma) for a in axes)),
            ):
                return f(*structure.unflatten(merge(is_split, blocks, omit(leaves, is_split))))

        avals = [x._aval._replace(shape=block_shape(x.shape, layout)) for x, layout in zip(arrays, inputs)]
        staged = stage("shard_map", on_blocks, flatten_sorted(tuple(arrays))[1], avals)
        names = leaf_names(staged.structure, "result")
        outputs = [
            _result_layout(_sharding(grid, spec, axes, name), aval, name)
            for spec, aval, name in zip(
                broadcast_prefix(out_specs, staged.structure, "shard_map: out_specs"), staged.avals, names
            )
        ]
        body, operands = staged.body, [*arrays, *staged.captured]
        inputs += [()] * len(staged.captured)
        for axis in axes if check_vma else ():
            body = _checked(body, axis, inputs, outputs, names)
        outputs += [()] * (len(body.results) - len(outputs))
        whole = Body.of(
            lambda *xs: _over(axes, body, xs, inputs, outputs), [Type(*x._aval[:2]) for x in operands]
        )
        return staged.structure.unflatten(
            apply_several(Op.FUNCTION, once(whole), operands, [a.weak for a in staged.avals])
        )

    return mapped


def _own_spec(x: Any, name: str) -> PartitionSpec:
    if isinstance(x, Tracer):
        raise TypeError(f"shard_map: {name} is traced, so its layout is not known yet. Give in_specs.")
    return x.sharding.spec if isinstance(x, Array) else PartitionSpec()
