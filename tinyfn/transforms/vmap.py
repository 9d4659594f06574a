"""vmap: traces a function on one member, and applies it to all of them as a MAP."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsIndex, cast

from tinyfn.core.apply import apply, apply_multi_result
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, as_operand, normalize_axis
from tinyfn.core.devices.mesh import Binding, binding
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.placement import constrained
from tinyfn.core.pytree import broadcast_prefix, flatten, flatten_sorted, leaf_names
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.trace import Trace, Tracer, owner
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import build
from tinyfn.ir.args import NamedAxis, RangeKind
from tinyfn.ir.body import Body
from tinyfn.ir.collectives import meshes_of
from tinyfn.ir.flags import pick, unpick
from tinyfn.ir.nested import Function, Map, Role, has_batching_rules, multi_result
from tinyfn.ir.passes.batching import push, varying
from tinyfn.ir.passes.externals import with_externals_last
from tinyfn.ir.sizes import as_size, is_dynamic
from tinyfn.ir.uop import UOp
from tinyfn.transforms.rules import Checkpoint
from tinyfn.transforms.staging import F, argument_names, wraps

_HOW_TO_SHARE = "To share an argument, give it in_axes=None."

# For containers whose axes are not simply those of their leaves, such as sparse arrays: a function that is given one
# and its axis of members, and raises unless mapping that axis of each leaf is right.
AXIS_CHECKS: dict[type, Callable[[Any, int], None]] = {}


def vmap(
    fun: F,
    in_axes: SupportsIndex | Sequence[Any] | None = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Hashable | None = None,
    *,
    batch_size: int | None = None,
) -> F:
    """Turns a function of one example into a function of a batch of them.

    The result is that of a Python loop over an axis of the arguments, stacked, but it is computed on whole arrays.
    Each entry along that axis is called a member. Unlike in JAX, a branch of `lax.cond` that a member does not take
    has no effect on that member.

    Args:
        fun: The function of one member.
        in_axes: The axis to map over, or None for a value that all members share. A tuple has an entry for each
            positional argument, and an entry may be a pytree with one for each part of its argument. Keyword
            arguments are mapped over axis 0.
        out_axes: Where the members' axis goes in the result, or in each part of it. None is for a result that all
            members share.
        axis_name: A name for the axis, which collectives such as `lax.psum` can use.
        axis_size: The number of members. It is needed only if no argument is mapped.
        spmd_axis_name: If `fun` lays anything out on a mesh: the mesh axis, or a tuple of them, over which the members
            are split.
        batch_size: Keeps only this many members' intermediate values in memory at once, under `grad` too. JAX's `vmap`
            has no such option.

    Examples:
        >>> rows, weights = fnp.arange(6).reshape(3, 2), fnp.array([10, 1])
        >>> tinyfn.vmap(fnp.dot, in_axes=(0, None))(rows, weights)
        Array([ 1, 23, 45], dtype=int32)
    """
    in_axes = check_mapped_axes("vmap", in_axes, out_axes)
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"vmap: batch_size must be positive, but is {batch_size}.")

    @hiding_frames
    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten_sorted((args, kwargs))
        axes = broadcast_prefix(in_axes, structure.child(0), "vmap: in_axes")
        axes += [0] * (len(leaves) - len(axes))
        _check_containers((args, kwargs), axes)
        stacks, size = _stacks(leaves, axes, axis_size, lambda: argument_names(fun, args, kwargs))
        # A collective belongs inside the map even if its operand is shared, so a named map takes every operation.
        named = None if axis_name is None else NamedAxis(axis_name, size)
        bound = binding(Binding(axis_name, named)) if named else binding()
        with Trace("vmap", fun, staging=named is not None) as trace, bound:
            trace.peek = lambda param: None
            members = iter([trace.argument(x._aval._replace(shape=x.shape[1:])) for x in stacks])
            given = [x if axis is None else next(members) for x, axis in zip(leaves, axes)]
            member_args, member_kwargs = cast(Any, structure.unflatten(given))
            outputs, out_structure = flatten_sorted(fun(*member_args, **member_kwargs))
            inside = [type(x) is Tracer and x._trace is trace for x in outputs]
            results = trace.finish(pick(outputs, inside))
        places = broadcast_prefix(out_axes, out_structure, "vmap: out_axes")
        body = Body(trace.params, results)
        is_mapped = tuple(k < len(stacks) for k in range(len(body.params)))
        for number, (node, place) in enumerate(zip(unpick(results[: sum(inside)], inside), places)):
            if place is None and node and node in varying(body, is_mapped, named, size):
                name = leaf_names(out_structure, "result")[number]
                raise ValueError(f"vmap: out_axes is None for {name}, but it differs between members.")
        arg = _map(body, len(stacks), sum(inside), size, batch_size, named)
        weak = [x._aval.weak for x in pick(outputs, inside)]
        if spmd_axis_name is not None:
            stacks = [_split(x, body, spmd_axis_name) for x in stacks]
        stacked = iter(_applied(arg, [*stacks, *trace.captured], weak) if results else ())
        if spmd_axis_name is not None:
            stacked = (_split(x, body, spmd_axis_name) for x in stacked)
        each = zip(outputs, places, inside)
        placed = [_place(next(stacked), at) if flag else _repeat(x, at, size) for x, at, flag in each]
        _check_containers(result := out_structure.unflatten(placed), places)
        return result

    return cast(F, mapped)


def _applied(arg: Map, operands: Sequence[Array], weak: Sequence[bool]) -> list[Array]:
    """Inside another transform, the batching rules in the body are run now. See `ir/passes/custom_batching.py`."""
    if arg.block or not has_batching_rules(arg.body) or owner(operands) is None:
        return apply_multi_result(arg, operands, weak)
    types = list(map(arg.outer_type, arg.body.params, arg.inputs))
    body, closed_over = with_externals_last(Body.of(lambda *xs: push(arg, xs, differentiable=True), types))
    return apply_multi_result(
        Function.of(body), [*operands, *(x.arg.holder.array for x in closed_over)], weak
    )


def _split(stack: Array, body: Body, spmd_axis_name: Hashable) -> Array:
    """`stack` with its members split over that axis of the body's mesh, if it has one and they divide evenly."""
    mesh = next((mesh for mesh in meshes_of(body) if not mesh.empty), None)
    if mesh is None:
        return stack
    names = spmd_axis_name if isinstance(spmd_axis_name, tuple) else (spmd_axis_name,)
    if not set(names) <= set(mesh.axis_names):
        raise ValueError(f"vmap: spmd_axis_name is {spmd_axis_name!r}, but the function uses {mesh}.")
    if len(stack) % math.prod(mesh.shape[name] for name in names):
        return stack
    spec = PartitionSpec(names, *[PartitionSpec.UNCONSTRAINED] * (stack.ndim - 1))
    return constrained(stack, NamedSharding(mesh, spec), "vmap: spmd_axis_name")


def _check_containers(tree: Any, axes: Sequence[int | None]) -> None:
    """`axes` has an entry for each leaf."""
    remaining = iter(axes)
    for node in flatten(tree, lambda x: type(x) in AXIS_CHECKS)[0] if AXIS_CHECKS else ():
        check = AXIS_CHECKS.get(type(node))
        for axis in itertools.islice(remaining, len(flatten(node)[0]) if check else 1):
            if check and axis is not None:
                check(node, axis)


def _is_axis(x: Any) -> bool:
    return hasattr(x, "__index__") and not isinstance(x, bool) and not getattr(x, "ndim", 0)


def check_mapped_axes(caller: str, in_axes: Any, out_axes: Any) -> Any:
    """Raises unless both are trees of integers and None. Returns `in_axes` as a prefix of a tuple of arguments."""
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(map(_is_axis, flatten(axes)[0])):
            raise TypeError(f"{caller}: {name} must hold integers and None, but is {axes!r}.")
    if isinstance(in_axes, tuple | list):
        return tuple(in_axes)
    if in_axes is not None and not _is_axis(in_axes):
        raise TypeError(
            f"{caller}: in_axes must be an integer, None, or a tuple with an entry for each positional "
            f"argument, but is {in_axes!r}. For a function of one argument, write in_axes=({in_axes!r},)."
        )
    return in_axes


def _stacks(
    leaves: Sequence[Any], axes: Sequence[Any], axis_size: int | None, names: Callable[[], list[str]]
) -> tuple[list[Array], int]:
    """The mapped leaves with the members' axis first, and how many members there are."""
    stacks = []
    # For each size that was seen: the number, shape and axis of the first leaf that has it.
    sizes: dict[int, Any] = {} if axis_size is None else {as_size(axis_size): None}
    for number, (leaf, axis) in enumerate(zip(leaves, axes)):
        if axis is None:
            continue
        x = as_operand(leaf, "vmap")
        if not -x.ndim <= axis < x.ndim:
            name = f"{names()[number]}, which has shape {x.shape}"
            raise ValueError(f"vmap: cannot map over axis {axis} of {name}. {_HOW_TO_SHARE}")
        sizes.setdefault(x.shape[axis], (number, x.shape, axis))
        stacks.append(apply(build.moveaxis, x, axis % x.ndim, 0, weak=x._aval.weak) if axis else x)
    if len(sizes) > 1:
        found = [] if axis_size is None else [f"axis_size is {axis_size}"]
        for number, shape, axis in filter(None, sizes.values()):
            found.append(f"{names()[number]} has shape {shape}, so {shape[axis]} along axis {axis}")
        raise ValueError(f"vmap: mapped axes differ in size: {', but '.join(found)}. {_HOW_TO_SHARE}")
    if not sizes:
        raise ValueError("vmap needs at least one mapped argument, or axis_size.")
    return stacks, next(iter(sizes))


def _map(body: Body, mapped: int, stacked: int, size: int, block: int | None, axis: NamedAxis | None) -> Map:
    """The body's first `mapped` parameters and first `stacked` results differ between members."""
    if block is not None and (is_dynamic(size) or block < size):
        # Reverse mode would otherwise keep every member's residuals.
        body = Body(body.params, multi_result(Function.of(body, rule=Checkpoint()), body.params))
    else:
        block = None
    inputs = (Role.SLICE,) * mapped + (Role.WHOLE,) * (len(body.params) - mapped)
    outputs = (Role.SLICE,) * stacked + (Role.WHOLE,) * (len(body.results) - stacked)
    return Map((body,), inputs, outputs, size, kind=RangeKind.OUTER, block=block, axis=axis)


def _first_member(x: UOp) -> UOp:
    return build.reshape(build.shrink_axis(x, 0, 0, 1), x.shape[1:])


def _place(stacked: Array, axis: int | None) -> Array:
    """A result with its members along `axis`. With no axis they are all equal."""
    if axis is None:
        return apply(_first_member, stacked, weak=stacked._aval.weak)
    axis = normalize_axis(axis, stacked.ndim, "vmap's out_axes")
    return apply(build.moveaxis, stacked, 0, axis, weak=stacked._aval.weak) if axis else stacked


def _repeat(shared: Any, axis: int | None, size: int) -> Any:
    if axis is None:
        return shared
    x = as_array(shared, "vmap's result")
    axis = normalize_axis(axis, x.ndim + 1, "vmap's out_axes")
    return apply(build.unreduce, x, x.shape[:axis] + (size,) + x.shape[axis:], (axis,), weak=x._aval.weak)
