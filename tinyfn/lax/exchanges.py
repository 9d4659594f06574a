"""Collectives that are written on the basic ones: a broadcast, and an exchange of slices of any length."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.lax.annotations import HostValue, Tree
from tinyfn.lax.collectives import AxisName, all_gather, all_to_all, axis_index, axis_size, psum, pvary
from tinyfn.lax.creation import full_like, iota
from tinyfn.lax.elementwise import select
from tinyfn.lax.movement import broadcast_in_dim, stack
from tinyfn.lax.operands import INTEGER, NUMBER, checked, is_empty
from tinyfn.tree_util import tree_map


def pbroadcast(x: Tree | HostValue, axis_name: AxisName, source: int) -> Tree:
    """Gives every member of the named axis the `x` of the member at position `source`."""
    count = axis_size(axis_name)
    if not 0 <= operator.index(source) < count:
        raise ValueError(f"pbroadcast: source={source} is not one of the {count} members of {axis_name!r}.")

    def received(leaf: Any) -> Array:
        x = as_array(leaf, "pbroadcast")
        if x._aval.dtype not in NUMBER.members:
            return all_gather(x, axis_name)[source]
        # A sum takes no more memory than one value, however many members there are.
        return pvary(psum(select(axis_index(axis_name) == source, x, full_like(x, 0)), axis_name), axis_name)

    return cast(Tree, tree_map(received, x))


def ragged_all_to_all(
    operand: ArrayLike,
    output: ArrayLike,
    input_offsets: ArrayLike,
    send_sizes: ArrayLike,
    output_offsets: ArrayLike,
    recv_sizes: ArrayLike,
    *,
    axis_name: AxisName,
    axis_index_groups: Sequence[Sequence[int]] | None = None,
) -> Array:
    """`output`, with some of its rows replaced by slices of the members' operands.

    The four vectors have the same number of entries for each member, in the members' order. Entry i sends
    `send_sizes[i]` rows from `input_offsets[i]` on, and they land at `output_offsets[i]` in the receiver.
    `recv_sizes` holds the sizes of the slices that arrive.

    Shapes are static, so the whole of each operand travels, as in `all_gather`.
    """
    name = "ragged_all_to_all"
    x, out = as_array(operand, name), as_array(output, name)
    if not x.ndim or not out.ndim or x.shape[1:] != out.shape[1:] or x.dtype != out.dtype:
        raise ValueError(
            f"{name}: operand {x._aval} and output {out._aval} may differ only in their first axis."
        )
    vectors = [checked(name, INTEGER, v) for v in (input_offsets, send_sizes, output_offsets, recv_sizes)]
    over: dict[str, Any] = {"axis_name": axis_name, "axis_index_groups": axis_index_groups}
    everyones = all_gather(x, **over)
    count = vectors[0].size
    if {v.shape for v in vectors} != {(count,)} or count % len(everyones):
        raise ValueError(
            f"{name}: the offsets and sizes must be vectors of one length, a multiple of the {len(everyones)} "
            f"members, but have shapes {[v.shape for v in vectors]}."
        )
    if not count or is_empty(x) or is_empty(out):
        return out
    starts, _, places, sizes = (v.astype("int32") for v in vectors)
    starts, places = all_to_all(stack([starts, places]), split_axis=1, concat_axis=1, tiled=True, **over)
    # How far each row of the output lies into each slice that arrives.
    depths = iota("int32", out.shape[0])[:, None] - places
    is_inside = (depths >= 0) & (depths < sizes)
    entry = is_inside.argmax(1)
    rows = (iota("int32", out.shape[0]) + (starts - places)[entry]).clip(0, x.shape[0] - 1)
    arrived = everyones[entry // (count // len(everyones)), rows]
    return select(broadcast_in_dim(is_inside.any(1), out.shape, (0,)), arrived, out)
