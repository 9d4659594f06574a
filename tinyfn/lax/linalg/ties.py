"""How eigenvalues and eigenvectors move when their matrix does, also where some eigenvalues are equal.

Take the matrix's tangent in the basis of its eigenvectors. Its diagonal moves the eigenvalues, and entry
(i, j) turns vector j towards vector i by `change[i, j] / (values[j] - values[i])`. Tied vectors are an
arbitrary basis of their space, and have no derivative one by one. Much that is computed from them has:

- What does not use them, such as another eigenvector, is right in both modes.
- What uses only the space that they span, such as its projector, is right in reverse mode.
- `vectors @ diag(f(values)) @ vectors.T` needs the slope of `f` between the tied values, which no rule for
  the decomposition can know. Its derivative is NaN, where a finite one would be wrong.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from tinyfn.core.array import Array
from tinyfn.lax.creation import full
from tinyfn.lax.linalg.matrices import adjoint, choose, diagonal_of, identity_like
from tinyfn.transforms.custom.functions import linear_call

_ROUNDINGS = 16  # A difference counts as noise up to this many rounding errors of what it was computed from.


def shifts_and_turns(values: Array, change: Array, hermitian: bool) -> tuple[Array, Array]:
    """The tangent of the eigenvalues, and the matrix `turns` such that the vectors' is `vectors @ turns`."""
    backward = functools.partial(_backward, hermitian)
    shifts, turns, *flags = linear_call(_forward, backward, values, change)
    shifts, turns = (linear_call(_unflagged, _raise_flag, (), pair) for pair in zip((shifts, turns), flags))
    return shifts, turns


def _unflagged(_: tuple[()], pair: tuple[Array, Array]) -> Array:
    return pair[0]


def _raise_flag(_: tuple[()], cotangent: Array) -> tuple[Array, Array]:
    """Runs only if the result is used. A cotangent of zero would not tell, as `log` at the identity shows."""
    return cotangent, full((), 1, "float32")


def _forward(values: Array, change: Array) -> tuple[Array, Array, Array, Array]:
    """The last two results are flags. Their cotangents say whether the values, and the vectors, are used."""
    flag = full((), 0, "float32")
    return diagonal_of(change), _over_gaps(change, values, change), flag, flag


def _backward(hermitian: bool, values: Array, cotangents: tuple[Array, Array, Array, Array]) -> Array:
    shifts, turns, values_used, vectors_used = cotangents
    identity = identity_like(turns)
    pulls = (turns - adjoint(turns)) * 0.5 if hermitian else turns
    equal = _gaps(values) == 0
    tied = equal & (identity == 0)
    # The result depends on a tied pair if it has a cotangent, or if there are no other values to depend on.
    involved = (shifts != 0) | (tied & (turns != 0)).any(-2) | equal.all(-1)
    # Rounding seldom leaves tied values equal. Between those, a turn that is dropped as noise hides the slope too.
    nearly_tied = _is_noise(pulls, values, turns) & (identity == 0) & (turns != 0)
    is_lost = (tied.any(-1) & involved) | (nearly_tied.any(-2) & (shifts != 0))
    unknown = is_lost & (values_used != 0) & (vectors_used != 0)
    return _over_gaps(pulls, values, turns) + identity * choose(unknown, math.nan, shifts)[..., None]


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., :, None]


def _is_noise(x: Array, values: Array, source: Array) -> Array:
    """Whether both `x[i, j]` and the gap between values i and j are rounding noise.

    `x` was computed from `source`, whose columns tell how large that noise is.
    """
    noise, columns = _ROUNDINGS * float(np.finfo(values.dtype).eps), abs(source).max(-2, initial=0)
    tied = abs(_gaps(values)) <= noise * abs(values).max(-1, initial=0)[..., None, None]
    return tied & (abs(x) <= noise * (columns[..., None, :] + columns[..., :, None]))


def _over_gaps(x: Array, values: Array, source: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, but zero on the diagonal and where both are noise."""
    skipped = _is_noise(x, values, source) | (identity_like(x) != 0)
    return choose(skipped, 0, x / choose(skipped, 1, _gaps(values)))
