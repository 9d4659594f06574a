"""A scan of logarithmic depth, for an associative operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, normalize_axis
from tinyfn.ir import build, dtypes
from tinyfn.ir.sizes import is_dynamic, maximum
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import Tree
from tinyfn.lax.control_flow.loops import scan
from tinyfn.lax.movement import expand_dims, squeeze
from tinyfn.transforms.staging import flatten_arrays

# A dynamic length is halved this many times, and what is left is scanned in order. Each halving adds code to compile.
_HALVINGS = 6


def _interleave(even: UOp, odd: UOp, axis: int, length: int) -> UOp:
    """`even` has as many entries as `odd`, or one more."""
    count = odd.shape[axis]
    before, after = odd.shape[:axis], odd.shape[axis + 1 :]
    if is_dynamic(count):
        positions = build.iota(dtypes.int32, (length,), 0)
        sources = (positions >> 1) + (positions & 1) * even.shape[axis]
        return build.take(build.concat([even, odd], axis), sources, axis)
    columns = [
        build.reshape(build.shrink_axis(x, axis, 0, count), (*before, count, 1, *after)) for x in (even, odd)
    ]
    pairs = build.reshape(build.concat(columns, axis + 1), (*before, 2 * count, *after))
    return (
        pairs
        if even.shape[axis] == count
        else build.concat([pairs, build.shrink_axis(even, axis, count, 1)], axis)
    )


@overload
def associative_scan(
    fn: Callable[[Array, Array], Array], elems: ArrayLike, reverse: bool = False, axis: int = 0
) -> Array: ...
@overload
def associative_scan(
    fn: Callable[[Tree, Tree], Tree], elems: Tree, reverse: bool = False, axis: int = 0
) -> Tree: ...
def associative_scan(fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """The running combination of `elems` along `axis`: entry k combines the entries from 0 to k by `fn`.

    Where `scan` takes one step for each entry, this combines many pairs at once, in a number of rounds that is the
    logarithm of the length. So `fn(earlier, later)` must be associative, and gets arrays that still have `axis`. It
    need not be commutative. `elems` may be a pytree, whose structure `fn` then takes and returns. With `reverse`,
    the combination runs from the last entry to the first.

    Examples:
        >>> lax.associative_scan(fnp.maximum, fnp.array([2, 1, 5, 3, 8]))
        Array([2, 2, 5, 5, 8], dtype=int32)
    """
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
            even = joined(even, rest)
        return [apply(_interleave, a, b, axis, length) for a, b in zip(even, odd)]

    def joined(a: list[Array], b: list[Array]) -> list[Array]:
        return [apply(build.concat, [x, y], axis) for x, y in zip(a, b)]

    def in_turn(first: list[Array], rest: list[Array]) -> list[Array]:
        def step(totals: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            totals = combine(totals, [expand_dims(x, (axis,)) for x in row])
            return totals, [squeeze(x, (axis,)) for x in totals]

        stacks = scan(step, first, [apply(build.moveaxis, x, axis, 0) for x in rest])[1]
        return [apply(build.moveaxis, x, 0, axis) for x in stacks]

    def following(first: list[Array], rest: list[Array], halvings: int) -> list[Array]:
        """The running combinations after the `first` entry. With that set apart, no length needs a special case."""
        if not halvings:
            return in_turn(first, rest)
        pairs, singles = rest[0].shape[axis] // 2, (rest[0].shape[axis] + 1) // 2
        odd = following(first, combine(part(rest, 0, pairs, 2), part(rest, 1, pairs, 2)), halvings - 1)
        even = combine(part(joined(first, odd), 0, singles), part(rest, 0, singles, 2))
        return [apply(_interleave, a, b, axis, rest[0].shape[axis]) for a, b in zip(even, odd)]

    def running_dynamic(xs: list[Array]) -> list[Array]:
        length = xs[0].shape[axis]
        first = part([apply(build.pad_axis, x, 0, axis, 0, 1) for x in xs], 0, 1)
        later = following(first, part(xs, 1, maximum(length - 1, 0)), _HALVINGS)
        return part(joined(first, later), 0, length)

    def ordered(xs: list[Array]) -> list[Array]:
        return [apply(build.flip, x, (axis,), weak=x.weak_type) for x in xs] if reverse else xs

    scanned = running_dynamic if is_dynamic(leaves[0].shape[axis]) else running
    return structure.unflatten(ordered(scanned(ordered(leaves))))
