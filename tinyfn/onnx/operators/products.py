"""Matrix products."""

from __future__ import annotations

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.onnx.formats import (
    is_float,
    is_integer,
    widened,
)
from tinyfn.onnx.rules import Flag, rule, rules

rules(
    MatMul=lambda a, b: a @ b,
    Einsum=lambda *xs, equation: fnp.einsum(equation, *xs).astype(xs[0].dtype),
    Det=lambda x: fnp.linalg.det(widened(x)).astype(x.dtype),
)


@rule("Gemm")
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: Flag, transB: Flag
) -> Array:
    """alpha * a @ b + beta * c. As in BLAS, `c` is not read if `beta` is 0."""
    if not a.ndim or b.ndim != 2:
        raise ValueError(f"it cannot multiply the shapes {a.shape} and {b.shape}.")
    summed = (max(a.ndim - 1 - transA, 0),), (transB,)
    wide = np.float32 if is_float(a.dtype) and a.itemsize < 4 else None  # The product alone may overflow.
    y = _scaled(lax.dot_general(a, b, (summed, ((), ())), preferred_element_type=wide), alpha)
    return (
        y if c is None or not beta else y + fnp.broadcast_to(_scaled(c.astype(y.dtype), beta), y.shape)
    ).astype(a.dtype)


def _scaled(x: Array, factor: float) -> Array:
    """A whole factor keeps integers exact."""
    if factor == 1:
        return x
    return x * (int(factor) if is_integer(x.dtype) and factor.is_integer() else factor)
