"""Operations across the members of a named axis of `vmap`, `pmap` or `shard_map`. Each takes a pytree.

With `axis_index_groups`, a list of lists of members, a collective acts within each of those groups alone.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, convert, normalize_axis
from tinyfn.core.devices.mesh import checked_axes, current_scope
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Across, Axes, NamedAxis
from tinyfn.ir.collectives import across
from tinyfn.ir.layouts import MeshAxes, joined, rows_of, ways
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import HostValue, Tree
from tinyfn.lax.groups import Groups, IndexGroups, own_index, stacked
from tinyfn.tree_util import tree_map

AxisName = Hashable | Sequence[Hashable]  # Several names act as one axis, the first being the major one.


def _axes(caller: str, axis_name: AxisName) -> MeshAxes:
    bound = {each.name: each.axis for each in current_scope().bindings}
    names = axis_name if isinstance(axis_name, tuple | list) else [axis_name]
    for name in names:
        if name not in bound:
            known = {name: axis.size for name, axis in bound.items() if name is not None}
            raise NameError(
                f"{caller}: the axis name {name!r} is unbound. vmap's or pmap's axis_name or a shard_map's mesh "
                f"has to give it. The names here, with their sizes, are {known}."
            )
    if len(set(names)) < len(names):
        raise ValueError(f"{caller}: the axis names {axis_name} are not all different.")
    return tuple([bound[name] for name in names])


def _each(caller: str, tree: Any, function: Callable[[Array], Array]) -> Any:
    return tree_map(lambda x: function(as_array(x, caller)), tree)


def _in_turn(x: UOp, kind: Across, axes: MeshAxes) -> UOp:
    return functools.reduce(lambda x, axis: across(x, kind, axis), axes, x)


def axis_size(axis_name: AxisName) -> int:
    """How many members the axis named `axis_name` has, as a Python int. Several names give the product."""
    return ways(_axes("axis_size", axis_name))


def axis_index(axis_name: AxisName) -> Array:
    """This member's position along the axis named `axis_name`, as an int32 scalar.

    Examples:
        >>> tinyfn.vmap(lambda x: x * lax.axis_index("i"), axis_name="i")(fnp.array([5, 5, 5]))
        Array([ 0,  5, 10], dtype=int32)
    """
    return apply(own_index, _axes("axis_index", axis_name))


def _count(axes: MeshAxes, groups: Groups | None) -> Any:
    """How many members take part with this one. It is a Python int, unless the groups differ in size."""
    if groups is None:
        return ways(axes)
    return groups.size if groups.is_even else apply(Groups.own_size, groups, groups.tables(), weak=True)


def _reduced_within(groups: Groups, x: Array, combiner: Op) -> Array:
    return apply(Groups.reduced, groups, x, combiner, groups.tables(), weak=x._aval.weak)


def psum(x: Tree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Tree:
    """The sum of `x` over the members of a named axis. Every member gets the same result.

    Booleans are counted, and a Python number stays one, so `psum(1, name)` is the size of the axis.

    Args:
        x: An array or a pytree of them.
        axis_name: A name that `vmap`, `pmap` or the mesh of a `shard_map` gave to an axis, or a tuple of names.
        axis_index_groups: Lists of positions, which hold every member once. Each list then has a sum of its own.

    Examples:
        >>> tinyfn.vmap(lambda x: x / lax.psum(x, "i"), axis_name="i")(fnp.array([1.0, 1.0, 2.0]))
        Array([0.25, 0.25, 0.5 ], dtype=float32)
    """
    axes = _axes("psum", axis_name)
    groups = Groups.checked("psum", axes, axis_index_groups)

    def total(leaf: Any) -> Any:
        if type(leaf) in (bool, int, float, complex):
            return leaf * _count(axes, groups)
        x = as_array(leaf, "psum")
        x = convert(x, dtypes.int32) if x._aval.dtype.is_bool else x
        if groups:
            return _reduced_within(groups, x, Op.ADD)
        return apply(_in_turn, x, Across.SUM, axes, weak=x._aval.weak)

    return tree_map(total, x)


def pmean(x: Tree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Tree:
    """The mean of `x` over the members of a named axis. The arguments are as for `psum`.

    With `axis_index_groups` of unequal sizes, each group is divided by its own size. JAX uses the first group's.

    Examples:
        >>> tinyfn.vmap(lambda x: x - lax.pmean(x, "i"), axis_name="i")(fnp.array([1.0, 2.0, 6.0]))
        Array([-2., -1.,  3.], dtype=float32)
    """
    axes = _axes("pmean", axis_name)
    count = _count(axes, Groups.checked("pmean", axes, axis_index_groups))
    return tree_map(lambda total: total / count, psum(x, axis_name, axis_index_groups=axis_index_groups))


def _extreme(x: UOp, combiner: Op, axes: MeshAxes) -> UOp:
    return functools.reduce(
        lambda x, axis: build.reduce(across(x, Across.GATHER, axis), combiner, [0]), axes, x
    )


def _extremes(caller: str, tree: Any, combiner: Op, axis_name: AxisName, given: IndexGroups) -> Any:
    axes = _axes(caller, axis_name)
    if groups := Groups.checked(caller, axes, given):
        return _each(caller, tree, lambda x: _reduced_within(groups, x, combiner))
    return _each(caller, tree, lambda x: apply(_extreme, x, combiner, axes, weak=x._aval.weak))


def pmax(x: Tree | HostValue, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Tree:
    """The largest of the members' values, element by element. The arguments are as for `psum`.

    Its derivative is that of `max`. In JAX it has none.
    """
    return _extremes("pmax", x, Op.MAX, axis_name, axis_index_groups)


def pmin(x: Tree | HostValue, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Tree:
    """The smallest of the members' values, element by element. The arguments are as for `psum`.

    Its derivative is that of `min`. In JAX it has none.
    """
    return _extremes("pmin", x, Op.MIN, axis_name, axis_index_groups)


def _as_varying(x: Array, axes: Sequence[NamedAxis]) -> Array:
    checked = tuple([axis for axis in axes if axis in checked_axes()])
    return apply(_in_turn, x, Across.VARY, checked, weak=x._aval.weak)


def pcast(x: Tree | HostValue, axis_name: AxisName, *, to: str) -> Tree:
    """`x`, which `shard_map` now treats as differing between members, so a gradient with respect to it is not summed.

    `to` must be `"varying"`: JAX's other values raise. A loop's carry and a branch's result need no `pcast` here.
    """
    if to != "varying":
        raise NotImplementedError(f"pcast supports only to='varying', but got {to!r}.")
    axes = _axes("pcast", axis_name)
    return _each("pcast", x, lambda x: _as_varying(x, axes))


def pvary(x: Tree | HostValue, axis_name: AxisName) -> Tree:
    """`pcast(x, axis_name, to="varying")`."""
    return pcast(x, axis_name, to="varying")


def _put_rows(rows: UOp, axis: int, tiled: bool) -> UOp:
    return joined(rows, axis) if tiled else build.moveaxis(rows, 0, axis)


def _take_rows(
    caller: str, x: UOp, axes: MeshAxes, axis: int, tiled: bool, groups: Groups | None = None
) -> UOp:
    """With a leading axis for each of `axes`, or one for the members of a group."""
    sizes = [groups.size] if groups else [each.size for each in axes]
    count = math.prod(sizes)
    if x.shape[axis] % count if tiled else x.shape[axis] != count:
        needed = "a multiple of" if tiled else "equal, without tiled=True, to"
        whose = "each group" if groups else axes
        raise ValueError(
            f"{caller}: axis {axis} of shape {x.shape} must be {needed} the {count} members of {whose}."
        )
    rows = rows_of(x, axis, count) if tiled else build.moveaxis(x, axis, 0)
    return build.reshape(rows, (*sizes, *rows.shape[1:]))


def _even_groups(caller: str, axes: MeshAxes, given: IndexGroups) -> tuple[Groups | None, list[Array]]:
    """Groups of one size, with their tables."""
    groups = Groups.checked(caller, axes, given, even=True)
    return groups, groups.tables() if groups else []


def _all_gather(
    x: UOp, axes: MeshAxes, axis: int, tiled: bool, groups: Groups | None, tables: list[UOp]
) -> UOp:
    return _put_rows(groups.gathered(x, tables) if groups else stacked(x, axes), axis, tiled)


def all_gather(
    x: Tree | HostValue,
    axis_name: AxisName,
    *,
    axis_index_groups: IndexGroups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Tree:
    """Gives each member the values of all, stacked along a new `axis`, or with `tiled` concatenated along that one.

    `axis_name` and `axis_index_groups` are as for `psum`, and the groups must be of one size. With
    `to="invarying"`, `shard_map` knows that the result is the same for every member.

    Examples:
        >>> tinyfn.vmap(lambda x: lax.all_gather(x, "i"), axis_name="i")(fnp.array([7, 8]))
        Array([[7, 8],
               [7, 8]], dtype=int32)
    """
    axes = _axes("all_gather", axis_name)
    within = _even_groups("all_gather", axes, axis_index_groups)
    if to not in ("varying", "invarying"):
        raise NotImplementedError(f"all_gather supports to='varying' and to='invarying', but got {to!r}.")

    def gathered(x: Array) -> Array:
        place = normalize_axis(axis, x.ndim + (not tiled), "all_gather")
        result = apply(_all_gather, x, axes, place, bool(tiled), *within, weak=x._aval.weak)
        return _as_varying(result, axes) if to == "varying" else result

    return _each("all_gather", x, gathered)


def _psum_scatter(
    x: UOp, axes: MeshAxes, axis: int, tiled: bool, groups: Groups | None, tables: list[UOp]
) -> UOp:
    rows = _take_rows("psum_scatter", x, axes, axis, tiled, groups)
    return groups.scattered(rows, tables) if groups else _in_turn(rows, Across.SCATTER, axes)


def psum_scatter(
    x: Tree | HostValue,
    axis_name: AxisName,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> Tree:
    """Sums `x` over the members, and gives member k only row k of the sum along `scatter_dimension`.

    That axis must have one row for each member, and is dropped. With `tiled` it may have a multiple of that, and
    each member keeps a block. `axis_name` and `axis_index_groups` are as for `psum`, and the groups must be of one
    size.
    """
    axes = _axes("psum_scatter", axis_name)
    within = _even_groups("psum_scatter", axes, axis_index_groups)

    def scattered(x: Array) -> Array:
        place = normalize_axis(scatter_dimension, x.ndim, "psum_scatter")
        return apply(_psum_scatter, x, axes, place, bool(tiled), *within, weak=x._aval.weak)

    return _each("psum_scatter", x, scattered)


def _all_to_all(
    x: UOp, axes: MeshAxes, split: int, concat: int, tiled: bool, groups: Groups | None, tables: list[UOp]
) -> UOp:
    rows = _take_rows("all_to_all", x, axes, split, tiled, groups)
    if groups:
        return _put_rows(groups.exchanged(rows, tables), concat, tiled)
    for k, axis in enumerate(axes):
        rows = build.moveaxis(across(build.moveaxis(rows, k, 0), Across.ALL_TO_ALL, axis), 0, k)
    return _put_rows(build.reshape(rows, (ways(axes), *rows.shape[len(axes) :])), concat, tiled)


def all_to_all(
    x: Tree | HostValue,
    axis_name: AxisName,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> Tree:
    """Sends part k of `split_axis` to member k, and joins what arrives along `concat_axis`.

    `split_axis` must have one row for each member. It is dropped, and `concat_axis` is a new axis of the result.
    With `tiled`, the parts are equal blocks, which are concatenated along an axis that `x` has. `axis_name` and
    `axis_index_groups` are as for `psum`, and the groups must be of one size.
    """
    axes = _axes("all_to_all", axis_name)
    within = _even_groups("all_to_all", axes, axis_index_groups)

    def exchanged(x: Array) -> Array:
        split, concat = (normalize_axis(axis, x.ndim, "all_to_all") for axis in (split_axis, concat_axis))
        return apply(_all_to_all, x, axes, split, concat, bool(tiled), *within, weak=x._aval.weak)

    return _each("all_to_all", x, exchanged)


def _permute(x: UOp, axes: MeshAxes, sources: Axes, silent: Axes) -> UOp:
    """Over several axes at once, each member picks from all."""
    own = own_index(axes)
    if len(axes) == 1:
        moved = across(x, Across.PERMUTE, axes[0], sources)
    else:
        source = functools.reduce(
            UOp.__add__, [build.where(own.eq(k), own.like(n), 0) for k, n in enumerate(sources)]
        )
        moved = build.reshape(build.gather(stacked(x, axes), [source], (0,), (1, *x.shape)), x.shape)
    return build.where(functools.reduce(UOp.__or__, map(own.eq, silent)), 0, moved) if silent else moved


def ppermute(x: Tree | HostValue, axis_name: AxisName, perm: Sequence[tuple[int, int]]) -> Tree:
    """Sends `x` from one member to another, for each `(source, destination)` pair in `perm`.

    No two pairs may share a source or a destination. A member to which nothing is sent gets zeros.

    Examples:
        >>> pass_on = lambda x: lax.ppermute(x, "i", [(0, 1), (1, 2)])
        >>> tinyfn.vmap(pass_on, axis_name="i")(fnp.array([7, 8, 9]))
        Array([0, 7, 8], dtype=int32)
    """
    axes = _axes("ppermute", axis_name)
    count = ways(axes)
    pairs = [(int(source) % count, int(destination) % count) for source, destination in perm]
    heard = {destination: source for source, destination in pairs}
    if len(set(heard.values())) != len(pairs):
        raise ValueError(f"ppermute: no two pairs may share a source or a destination, but got {perm}.")
    silent = tuple([k for k in range(count) if k not in heard])
    heard.update(zip(silent, sorted(set(range(count)) - set(heard.values()))))
    sources = tuple([heard[k] for k in range(count)])
    return _each("ppermute", x, lambda x: apply(_permute, x, axes, sources, silent, weak=x._aval.weak))


def pshuffle(x: Tree | HostValue, axis_name: AxisName, perm: Sequence[int]) -> Tree:
    """Gives member k the value of member `perm[k]`."""
    if sorted(perm) != list(range(axis_size(axis_name))):
        raise ValueError(f"pshuffle: {perm} is not a permutation of the {axis_size(axis_name)} members.")
    return ppermute(x, axis_name, [(source, k) for k, source in enumerate(perm)])


def pswapaxes(
    x: Tree | HostValue, axis_name: AxisName, axis: int, *, axis_index_groups: IndexGroups = None
) -> Tree:
    """Swaps the named axis with `axis` of the array, which must be as long: member j's row k is member k's row j."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)
