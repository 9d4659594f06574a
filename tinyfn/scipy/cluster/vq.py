"""Vector quantization."""

from __future__ import annotations

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy.operands import ArrayOrList, as_inexact, widened
from tinyfn.transforms.jit.jit import jit

__all__ = ["vq"]


@jit
def _nearest(points: Array, codes: Array) -> Array:
    # The distances come from differences. Expanded into a matrix product, they would cancel far from the origin.
    return fnp.argmin(fnp.linalg.norm(points[:, None] - codes, axis=-1), axis=1)


def vq(obs: ArrayOrList, code_book: ArrayOrList, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the index of the nearest row of `code_book`, and its Euclidean distance.

    Two vectors are taken as columns. `check_finite` has no effect: a NaN shows in the distances.
    """
    obs, code_book = as_inexact("vq", fnp.asarray(obs), fnp.asarray(code_book))
    if (
        obs.ndim not in (1, 2)
        or obs.ndim != code_book.ndim
        or obs.shape[1:] != code_book.shape[1:]
        or not code_book.shape[0]
    ):
        raise ValueError(
            "vq needs two vectors, or two matrices with equally long rows, and at least one code, "
            f"but got shapes {obs.shape} and {code_book.shape}."
        )
    points, codes = (widened(x if x.ndim == 2 else x[:, None]) for x in (obs, code_book))
    nearest = _nearest(lax.stop_gradient(points), lax.stop_gradient(codes))
    return nearest, fnp.linalg.norm(points - codes[nearest], axis=-1).astype(obs.real.dtype)


_publish(globals())
