"""Functions of complex upper triangular matrices, each of which is triangular too.

An entry follows from those to its left and below it. So a loop fills in one diagonal at each step, working outwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.config import enable_x64
from tinyfn.core.devices import current_device, processor_of
from tinyfn.ir.sizes import maximum
from tinyfn.lax.linalg.matrices import diagonal_of
from tinyfn.transforms.jit.jit import jit


def widest_complex() -> str:
    """These recurrences magnify rounding errors, so they work in double precision if the default device has it."""
    return "complex128" if processor_of(current_device()).backend.target.has_float64 else "complex64"


def _along(x: Array, y: Array, distance: Array) -> Array:
    """The terms of that diagonal of `x @ y`: row i has those of entry `(i, i + distance)`. Later rows mean nothing."""
    return x * fnp.roll(y.mT, -distance, -2)


def _outwards(step: Callable[..., Any], diagonals: tuple[Array, ...]) -> tuple[Array, ...]:
    """Matrices with these main diagonals. `step(distance, *matrices)` gives the next diagonal of each."""
    n = diagonals[0].shape[-1]
    distances = fnp.arange(n) - fnp.arange(n)[:, None]

    def filled(distance: Any, matrices: Any, entries: Any) -> tuple[Array, ...]:
        return tuple(
            [fnp.where(distances == distance, new[..., None], x) for x, new in zip(matrices, entries)]
        )

    start = filled(0, [0] * len(diagonals), diagonals)
    return lax.fori_loop(1, maximum(n, 1), lambda d, matrices: filled(d, matrices, step(d, *matrices)), start)


@jit
def principal_root(t: Array) -> Array:
    """The square root whose eigenvalues have no negative real part."""
    values = diagonal_of(t)
    noise = abs(t).max((-2, -1), initial=0)[..., None] * (t.shape[-1] * float(fnp.finfo(t.dtype).eps))
    # A negative eigenvalue has the root above the real axis, whichever sign its imaginary zero has.
    roots = fnp.sqrt(fnp.where(values.imag == 0, values.real, values))

    def step(distance: Array, root: Array) -> list[Array]:
        rest = diagonal_of(fnp.roll(t, -distance, -1)) - _along(root, root, distance).sum(-1)
        sums = roots + fnp.roll(roots, -distance, -1)
        # Between two zero eigenvalues, rounding noise would be divided by next to nothing.
        is_noise = (abs(rest) <= noise) & (abs(rest) >= abs(sums) * fnp.sqrt(noise))
        return [fnp.where(is_noise | (rest == 0), 0, rest / sums)]

    return _outwards(step, (roots,))[0]


def _separated(t: Array, eps: float) -> Array:
    """The diagonal, with each repeat of an eigenvalue moved by one more rounding error."""
    diagonal = diagonal_of(t)
    repeats = fnp.tril(diagonal[..., :, None] == diagonal[..., None, :], -1).sum(-1)
    largest = abs(t).max((-2, -1), initial=0)[..., None]
    size = fnp.where(diagonal == 0, fnp.where(largest == 0, 1, largest), abs(diagonal))
    return diagonal + repeats.astype(size.dtype) * size * (eps * 2j)


def parlett(t: Array, values: Array) -> tuple[Array, Array]:
    """The function of `t` that has `values` on its diagonal, and an estimate of its relative error.

    The rest follows, since the two matrices commute. That divides by differences of eigenvalues, which magnifies the
    rounding in the values and in the sums. So a second run, on noise of that size, measures the error.
    """
    with enable_x64():
        working = widest_complex()
        result, error = _recurrence(t.astype(working), values.astype(working), float(fnp.finfo(t.dtype).eps))
        return result.astype(t.dtype), error.astype(t.real.dtype)


@functools.partial(jit, static_argnames="eps")
def _recurrence(t: Array, values: Array, eps: float) -> tuple[Array, Array]:
    """`eps` is the precision that the operands had."""
    own_eps, largest = float(fnp.finfo(t.dtype).eps), abs(values).max(-1, initial=0)
    unit, diagonal = fnp.where(largest == 0, 1, largest), _separated(t, eps)
    # Whole numbers of radians never repeat, so no two eigenvalues get the same noise.
    phases = fnp.exp(2j * fnp.arange(t.shape[-1], dtype=unit.dtype) ** 2)

    def step(distance: Array, result: Array, noise: Array) -> list[Array]:
        gaps = fnp.roll(diagonal, -distance, -1) - diagonal
        left, right = _along(t, result, distance), _along(result, t, distance)
        rounding = own_eps * (abs(left) + abs(right)).sum(-1) * fnp.roll(phases, -distance)
        carried = (_along(t, noise, distance) - _along(noise, t, distance)).sum(-1)
        return [(left - right).sum(-1) / gaps, (carried + rounding) / gaps]

    result, noise = _outwards(step, (values, eps * unit[..., None] * phases))
    size, error = (abs(x).max((-2, -1), initial=0) for x in (result, noise))
    return result, error / fnp.maximum(size, unit)
