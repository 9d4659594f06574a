"""The polar decomposition by Halley's iteration with dynamic weights.

From Nakatsukasa, Bai and Gygi, "Optimizing Halley's iteration for computing the matrix polar decomposition" (2010).
"""

from __future__ import annotations

import math
import operator

import numpy as np

from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, from_numpy
from tinyfn.lax.control_flow import while_loop
from tinyfn.lax.creation import iota
from tinyfn.lax.directives import stop_gradient
from tinyfn.lax.elementwise import sqrt
from tinyfn.lax.linalg.lengths import length
from tinyfn.lax.linalg.matrices import adjoint, as_matrices, choose, hermitian_part, identity_like, real_dtype
from tinyfn.lax.linalg.orthogonal import qr
from tinyfn.lax.movement import concatenate

_State = tuple[Array, Array, Array]  # The iterate, the steps taken, and whether it has converged.


def _weights(low: float) -> list[tuple[float, float, float]]:
    """Each step's `a`, `b` and `c`, which bring singular values between `low` and 1 to 1 the fastest.

    A step maps a singular value `s` to `s * (a + b * s**2) / (1 + c * s**2)`. The last is Halley's own.
    """
    steps, rounding = [], 5 * low
    while 1 - low > rounding:
        d = math.cbrt(4 * (1 - low**2) / low**4)
        a = math.sqrt(1 + d) + math.sqrt(2 - d + 2 * (2 - low**2) / (low**2 * math.sqrt(1 + d)))
        b = (a - 1) ** 2 / 4
        steps.append((a, b, a + b - 1))
        low *= (a + b * low**2) / (1 + (a + b - 1) * low**2)
    return [*steps, (3, 1, 3)]


def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[ArrayLike, ArrayLike] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """An isometry `u` and a positive `h` with `x == u @ h`, the number of steps, and whether they converged.

    `x` is one matrix of full rank, with no more columns than rows. `eps` is the accuracy wanted, by default the
    dtype's. With `dynamic_shape`, only that many rows and columns count, and the rest are taken as zeros.
    `is_hermitian` is a hint that changes nothing.
    """
    x = as_matrices(x, "qdwh")
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        raise ValueError(
            f"qdwh needs a shape (m, n) with m >= n, but got {x.shape}. Use vmap, or transpose it."
        )
    m, n = x.shape
    limit = 10 if max_iterations is None else operator.index(max_iterations)
    accuracy = float(np.finfo(x.dtype).eps if eps is None else eps)
    if not 0 < accuracy < 1:
        raise ValueError(f"qdwh: eps must lie between 0 and 1, but got {eps}.")
    if dynamic_shape is not None:
        x = choose(
            (iota("int32", m)[:, None] < dynamic_shape[0]) & (iota("int32", n) < dynamic_shape[1]), x, 0
        )
    weights = from_numpy(np.array(_weights(float(np.finfo(x.dtype).eps)), float), real_dtype(x))
    last = len(weights) - 1

    def step(state: _State) -> _State:
        u, count, _ = state
        a, b, c = weights[choose(count < last, count, last)]
        q, _ = qr(concatenate([sqrt(c) * u, identity_like(u[:n])], 0), full_matrices=False)
        new = b / c * u + (a - b / c) / sqrt(c) * (q[:m] @ adjoint(q[m:]))
        # Convergence is cubic, so the error left is about the cube of this step's change.
        return new, count + 1, (count + 1 >= last) & (length([new - u]) < math.cbrt(4 * accuracy))

    size = stop_gradient(length([x]))
    start = x / choose(size == 0, 1, size), 0, False
    u, count, converged = while_loop(lambda state: ~state[2] & (state[1] < limit), step, start)
    return u, hermitian_part(adjoint(u) @ x), count, converged
