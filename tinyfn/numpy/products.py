"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.array_annotations import Placement
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, normalize_axis
from tinyfn.core.placement import placing
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes
from tinyfn.ir.dtypes import DType
from tinyfn.ir.uop import UOp
from tinyfn.lax.products import PrecisionLike, apply_product, check_precision
from tinyfn.numpy.arithmetic import conjugate, multiply
from tinyfn.numpy.joining import stack
from tinyfn.numpy.manipulation import moveaxis, ravel, reshaped
from tinyfn.numpy.operands import pair, reject_out, to_axes, to_sizes, widened, wrong_dtype


def working_dtype(operands: DType, result: DType) -> DType:
    """The dtype that products are summed in: the result's, unless that would lose part of an operand."""
    wider = result.itemsize > operands.itemsize or (result.is_inexact and not operands.is_inexact)
    loses_kind = operands.is_complex > result.is_complex or operands.is_inexact > result.is_inexact
    working = result if wider and not loses_kind else operands
    return dtypes.int32 if working.is_bool else working


def contracted(a: UOp, b: UOp, left: Axes, right: Axes, out: Axes, dtype: DType) -> UOp:
    """`build.contract` with a result of `dtype`."""
    working = working_dtype(a.dtype, dtype)
    return build.cast(build.contract(build.cast(a, working), build.cast(b, working), left, right, out), dtype)


def with_mixed_float8(caller: str, operands: Sequence[Any]) -> Sequence[Any]:
    """float8 promotes with no other float. A product whose dtype is given may mix them, by way of float32."""
    floats = {aval.dtype for x in operands if (aval := aval_of(x, caller)).dtype.is_inexact and not aval.weak}
    if len(floats) > 1 and any(dtype.bits == 8 for dtype in floats):
        return [widened(as_array(x, caller)) for x in operands]
    return operands


def _operands(
    caller: str, a: Any, b: Any, precision: PrecisionLike, preferred: DTypeLike | None
) -> tuple[Array, Array, DType, bool]:
    check_precision(precision)
    if preferred is not None:
        a, b = with_mixed_float8(caller, [a, b])
    a, b, dtype, weak = pair(caller, a, b)
    if dtype is dtypes.key:
        raise wrong_dtype(caller, dtype)
    return (a, b, dtype, weak) if preferred is None else (a, b, to_dtype(preferred), False)


def _matmul(a: UOp, b: UOp, dtype: DType) -> UOp:
    """Batch axes are labelled from the end. One that is only broadcast is dropped from its operand."""
    rows, columns, summed = (-1,) * (a.ndim > 1), (-2,) * (b.ndim > 1), (-3,)
    if a.ndim <= 2 and b.ndim <= 2:
        return contracted(a, b, rows + summed, summed + columns, rows + columns, dtype)
    try:
        batch = build.broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    except TypeError:
        raise ValueError(
            f"matmul: the leading axes of shapes {a.shape} and {b.shape} do not broadcast."
        ) from None

    def batched(x: UOp) -> tuple[UOp, Axes]:
        leading = x.shape[:-2]
        labels = [label for label, n in enumerate(leading, len(batch) - len(leading)) if n == batch[label]]
        return build.reshape(x, (*[batch[label] for label in labels], *x.shape[-2:])), tuple(labels)

    (a, left), (b, right) = batched(a), batched(b)
    out = (*range(len(batch)), *rows, *columns)
    return contracted(a, b, left + rows + summed, right + summed + columns, out, dtype)


@placing
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """`a @ b`: matrix products over the last two axes, broadcast over the others.

    A vector is taken as a row on the left and as a column on the right, and the result lacks that axis.

    Args:
        precision: A `lax.Precision` or its name. "high" allows TF32 on a GPU. Otherwise, unlike in JAX, a
            product always has the full precision of its dtype.
        preferred_element_type: The dtype of the result. If it is wider than the operands', the sums are made in
            it.
        out_sharding: How the result is laid out over devices.

    Examples:
        >>> fnp.matmul(fnp.array([[1, 2], [3, 4]]), fnp.array([10, 1]))
        Array([12, 34], dtype=int32)
    """
    a, b, dtype, weak = _operands("matmul", a, b, precision, preferred_element_type)
    if not (a._aval.shape and b._aval.shape):
        raise ValueError(f"matmul does not take scalars, got shapes {a.shape} and {b.shape}. Use *.")
    return apply_product(precision, _matmul, a, b, dtype, weak=weak)


def _summed_over(
    caller: str,
    a: Any,
    b: Any,
    first: Any,
    second: Any,
    precision: PrecisionLike,
    preferred: DTypeLike | None,
) -> Array:
    a, b, dtype, weak = _operands(caller, a, b, precision, preferred)
    first, second = to_sizes(caller, first), to_sizes(caller, second)
    if len(first) != len(second):
        raise TypeError(f"{caller}: axes {first} and {second} must pair up, but differ in number.")
    first, second = to_axes(caller, first, a.ndim), to_axes(caller, second, b.ndim)
    shared = dict(zip(second, first))
    left, right = tuple(range(a.ndim)), tuple([shared.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    out = tuple([label for label in left + right if label not in first])
    return apply_product(precision, contracted, a, b, left, right, out, dtype, weak=weak)


@placing
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Sums over the last axis of `a` and the second to last (or only) axis of `b`. Scalars multiply.

    For vectors and matrices it is `matmul`, and it takes the same keywords. Further axes do not broadcast: the
    result has those of `a`, and then those of `b`.

    Examples:
        >>> fnp.dot(fnp.array([1, 2, 3]), fnp.array([100, 10, 1]))
        Array(123, dtype=int32)
    """
    a, b = as_array(a, "dot"), as_array(b, "dot")
    first, second = (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else ((), ())
    return _summed_over("dot", a, b, first, second, precision, preferred_element_type)


def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Sums products over the last axis of each array. Scalars multiply.

    The result has the other axes of `a`, and then those of `b`. The keywords are as for `matmul`.
    """
    a, b = as_array(a, "inner"), as_array(b, "inner")
    axis = -1 if a.ndim and b.ndim else ()
    return _summed_over("inner", a, b, axis, axis, precision, preferred_element_type)


def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The dot product of the flattened arrays, with `a` conjugated.

    The keywords are as for `matmul`.
    """
    return _summed_over("vdot", ravel(conjugate(a)), ravel(b), 0, 0, precision, preferred_element_type)


@placing
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: int | Sequence[Any] = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Placement | None = None,
) -> Array:
    """Sums products over pairs of axes. The result has the other axes of `a`, and then those of `b`.

    `axes` is a pair of a list for `a` and a list for `b`. A number `n` pairs the last `n` axes of `a` with the
    first `n` of `b`. The keywords are as for `matmul`.

    Examples:
        >>> fnp.tensordot(fnp.ones((2, 3, 4)), fnp.ones((3, 5)), ([1], [0])).shape
        (2, 4, 5)
    """
    a, b = as_array(a, "tensordot"), as_array(b, "tensordot")
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise TypeError(f"tensordot: cannot sum over {axes} axes of shapes {a.shape} and {b.shape}.")
        axes = range(-axes, 0), range(axes)
    if len(axes) != 2:
        raise TypeError(f"tensordot: axes must be a number or a pair, got {axes}.")
    return _summed_over("tensordot", a, b, axes[0], axes[1], precision, preferred_element_type)


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Dot products along `axis`, with `x1` conjugated, broadcast over the other axes."""
    x1, x2 = moveaxis(conjugate(x1), axis, -1), moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot: axis {axis} has size {x1.shape[-1]} in x1, but {x2.shape[-1]} in x2.")
    rows, columns = x1[..., None, :], x2[..., None]
    return matmul(rows, columns, precision=precision, preferred_element_type=preferred_element_type)[
        ..., 0, 0
    ]


def _check_ranks(caller: str, matrix: Array, vector: Array) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError(
            f"{caller} needs matrices and vectors, got shapes {matrix.shape} and {vector.shape}."
        )


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors, broadcast over the leading axes."""
    x1, x2 = as_array(x1, "matvec"), as_array(x2, "matvec")
    _check_ranks("matvec", x1, x2)
    return matmul(x1, x2[..., None])[..., 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices, broadcast over the leading axes."""
    x1, x2 = conjugate(x1), as_array(x2, "vecmat")
    _check_ranks("vecmat", x2, x1)
    return matmul(x1[..., None, :], x2)[..., 0, :]


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of every element of `a` times every element of `b`.

    Both are flattened first.

    Examples:
        >>> fnp.outer(fnp.array([1, 2]), fnp.array([1, 10]))
        Array([[ 1, 10],
               [ 2, 20]], dtype=int32)
    """
    reject_out("outer", out)
    return multiply(ravel(a)[:, None], ravel(b))


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    a, b = as_array(a, "kron"), as_array(b, "kron")
    rank = max(a.ndim, b.ndim)
    coarse, fine = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = reshaped(a, tuple([size for n in coarse for size in (n, 1)]))
    b = reshaped(b, tuple([size for n in fine for size in (1, n)]))
    return reshaped(a * b, tuple([n * m for n, m in zip(coarse, fine)]))


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of size 3 or 2. For two of size 2, only its third component.

    The vectors lie along `axisa` of `a`, `axisb` of `b` and `axisc` of the result. `axis` sets all three. The
    other axes broadcast.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b, dtype, weak = pair("cross", a, b)
    u, v = list(moveaxis(widened(a), axisa, 0)), list(moveaxis(widened(b), axisb, 0))
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError(f"cross needs vectors of size 2 or 3, got {len(u)} and {len(v)}.")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return convert(z, dtype, weak)
    u2, v2 = (w[2] if len(w) == 3 else 0 for w in (u, v))
    components = [u[1] * v2 - u2 * v[1], u2 * v[0] - u[0] * v2, z]
    return convert(stack(components, normalize_axis(axisc, z.ndim + 1, "cross")), dtype, weak)
