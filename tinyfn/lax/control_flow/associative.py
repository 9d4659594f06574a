"""A scan of logarithmic depth, for an associative operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import normalize_axis
from tinyfn.ir import build
from tinyfn.ir.uop import UOp
from tinyfn.transforms.staging import flatten_arrays


def _interleave(even: UOp, odd: UOp, axis: int) -> UOp:
    """`even` has as many entries as `odd`, or one more."""
    count = odd.shape[axis]
    before, after = odd.shape[:axis], odd.shape[axis + 1 :]
    columns = [
        build.reshape(build.shrink_axis(x, axis, 0, count), (*before, count, 1, *after)) for x in (even, odd)
    ]
    pairs = build.reshape(build.concat(columns, axis + 1), (*before, 2 * count, *after))
    return (
        pairs
        if even.shape[axis] == count
        else build.concat([pairs, build.shrink_axis(even, axis, count, 1)], axis)
    )


def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """The running combination of `elems` along `axis`. `fn` is associative and works on many pairs."""
    leaves, structure = flatten_arrays(elems, "associative_scan", "elems")
    if not leaves:
        return elems
    axis = normalize_axis(axis, leaves[0].ndim, "associative_scan")
    if any(x.shape[axis : axis + 1] != leaves[0].shape[axis : axis + 1] for x in leaves):
        raise ValueError(
            f"associative_scan: the shapes {[x.shape for x in leaves]} differ along axis {axis}."
        )

    def part(xs: list[Array], start: int, size: int, step: int = 1) -> list[Array]:
        return [apply(build.shrink_axis, x, axis, start, size, step, weak=x.weak_type) for x in xs]

    def combine(a: list[Array], b: list[Array]) -> list[Array]:
        return flatten_arrays(
            fn(structure.unflatten(a), structure.unflatten(b)), "associative_scan", "result"
        )[0]

    def running(xs: list[Array]) -> list[Array]:
        length = xs[0].shape[axis]
        if length < 2:
            return xs
        odd = running(combine(part(xs, 0, length // 2, 2), part(xs, 1, length // 2, 2)))
        even = part(xs, 0, 1)
        if later := (length - 1) // 2:
            rest = combine(part(odd, 0, later), part(xs, 2, later, 2))
            even = [apply(build.concat, [a, b], axis) for a, b in zip(even, rest)]
        return [apply(_interleave, a, b, axis) for a, b in zip(even, odd)]

    def ordered(xs: list[Array]) -> list[Array]:
        return [apply(build.flip, x, (axis,), weak=x.weak_type) for x in xs] if reverse else xs

    return structure.unflatten(ordered(running(ordered(leaves))))
