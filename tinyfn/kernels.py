"""Custom kernels: you say what happens at each point of a grid, and the compiler keeps to that division of work."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tinyfn import lax, tree
from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.call_sites import needs_lines
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.pytree import flatten
from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import RangeKind
from tinyfn.ir.nested import Map, Role
from tinyfn.transforms.custom.functions import custom_vjp
from tinyfn.transforms.function_types import R
from tinyfn.transforms.staging import stage, wraps

__all__ = ["Kernel", "kernel", "load", "loop"]

Grid = int | Sequence[int] | Callable[..., int | Sequence[int]]
Carry = TypeVar("Carry")


class Kernel(Generic[R]):
    """What `kernel` makes. Without a rule of its own, it is differentiated as it is written."""

    def __init__(self, body: Callable[..., R], grid: Grid) -> None:
        if not callable(body):
            raise TypeError("kernel takes a grid, and then decorates a function: write @kernel(grid).")
        wraps(body)(self)
        self._body, self._grid = body, grid
        self._call: Callable[..., Any] = self._launch

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Sets the gradient rule, as on a `custom_vjp` function. Either half may call kernels."""
        launch = functools.partial(self._launch)  # Unlike a method, it can take the kernel's name.
        vars(launch)["__name__"] = getattr(self._body, "__name__", "kernel")
        self._call = rule = custom_vjp(launch)
        rule.defvjp(fwd, bwd)

    def __call__(self, *operands: Any) -> R:
        return self._call(*operands)

    def _launch(self, *operands: Any) -> Any:
        # A NumPy array cannot be indexed by a point.
        operands = tree.map(lambda x: as_array(x) if isinstance(x, np.ndarray) else x, operands)
        given = self._grid(*operands) if callable(self._grid) else self._grid
        grid = tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
        if min(grid, default=0) < 0:
            raise ValueError(f"a kernel's grid needs sizes from 0 up, but is {grid}.")

        @wraps(self._body)
        def at(number: Array) -> Any:
            strides = [max(math.prod(grid[axis + 1 :]), 1) for axis in range(len(grid))]
            point = [
                lax.rem(lax.div(number, stride), max(extent, 1)) for stride, extent in zip(strides, grid)
            ]
            return self._body(tuple(point), *operands)

        with origins.recording(origins.Origins(complete=True) if needs_lines() else origins.active.table):
            staged, count = stage("kernel", at, flatten((0,))[1], [Aval((), dtypes.int32)]), math.prod(grid)
        inputs = (Role.SLICE,) + (Role.WHOLE,) * len(staged.captured)
        outputs = tuple([Role.WHOLE if x.dtype is dtypes.token else Role.SLICE for x in staged.body.results])
        arg = Map((staged.body,), inputs, outputs, count, kind=RangeKind.THREAD, block=1)
        numbers = lax.iota("int32", count)
        with origins.of_new_use(staged.origins):
            stacked = apply_multi_result(arg, [numbers, *staged.captured])
        return staged.structure.unflatten([x.reshape(grid + x.shape[1:]) for x in stacked])


def kernel(grid: Grid) -> Callable[[Callable[..., R]], Kernel[R]]:
    """Decorates `body(point, *operands)`, which returns the tiles for one point of the grid.

    `grid` gives the extent of each range, or is a function of the operands that does. Calling the kernel on the
    operands gives arrays of shape `(*grid, *tile)`. Each point runs on one thread, from start to end.

    Examples:
        >>> from tinyfn import kernels
        >>> @kernels.kernel(lambda x: len(x) // 2)
        ... def pair_sums(point, x):
        ...     return kernels.load(x, (2 * point[0], 2)).sum()
        >>> pair_sums(fnp.arange(6))
        Array([1, 5, 9], dtype=int32)
    """
    return functools.partial(Kernel, grid=grid)


def load(x: ArrayLike, *parts: Any) -> Array:
    """A block of `x`. For each leading axis, give an index, a pair of a start and a fixed size, or `slice(None)`."""
    x = as_array(x, "load")
    if len(parts) > x.ndim:
        raise IndexError(f"load got {len(parts)} indices for an array of shape {x.shape}.")
    parts = tuple(
        [(0, n) if isinstance(p, slice) and p == slice(None) else p for p, n in zip(parts, x.shape)]
    )
    if any(isinstance(part, slice) for part in parts):
        raise TypeError("load takes a part of an axis as (start, size), since its start may be traced.")
    spans = [
        *(part if isinstance(part, tuple) else (part, 1) for part in parts),
        *((0, n) for n in x.shape[len(parts) :]),
    ]
    block = lax.dynamic_slice(
        x, [start for start, _ in spans], [size for _, size in spans], allow_negative_indices=False
    )
    return lax.squeeze(block, [axis for axis, part in enumerate(parts) if not isinstance(part, tuple)])


def loop(count: ArrayLike, step: Callable[[Array, Carry], Carry], initial: Carry) -> Carry:
    """A serial range: `carry = step(i, carry)` for each `i` below `count`, which may depend on the point."""
    return lax.fori_loop(0, count, step, initial)
