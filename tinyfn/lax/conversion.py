"""Conversions between dtypes: by value, or by reading the same bits anew."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, from_numpy
from tinyfn.core.promotion import canonical, exact_dtype, public_dtype, to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import param
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval import numpy_ops
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.lax.formulas import bits_of


def dtype(x: ArrayLike | DTypeLike) -> np.dtype[Any]:
    """The dtype that `x` has as an array. A dtype or a scalar type stands for its values."""
    if x is None:
        raise ValueError("dtype needs an array, a scalar or a dtype, but got None.")
    if isinstance(x, type | str | np.dtype | DType):
        return public_dtype(canonical(exact_dtype(x)))
    return public_dtype(aval_of(x, "dtype").dtype)


def _from_host(data: Any, target: DType) -> Array:
    """NumPy's real numbers in `target`, not by way of 32 bits, which could round or overflow."""
    if data.dtype.kind == "f" and target.is_integer and not np.ma.isMaskedArray(data):
        cast = build.cast(param(0, Type((), dtypes.float64)), target)  # NumPy's own does not saturate.
        data = numpy_ops.elementwise(cast)(data.astype(np.float64))[()]
    return from_numpy(data, target)


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """`operand` with its values converted to `new_dtype`. The result is never weakly typed.

    A float becomes an integer by dropping its fraction, and stops at the ends of the range. An integer that does
    not fit wraps.

    Examples:
        >>> lax.convert_element_type(fnp.array([-1.9, 2.5, 1000.0]), fnp.int8)
        Array([ -1,   2, 127], dtype=int8)
    """
    if new_dtype is None:
        raise ValueError("convert_element_type needs a dtype, but got None.")
    target = to_dtype(new_dtype)
    if type(operand) is int or (type(operand) is float and target.is_inexact):
        return Literal(operand, target, False)
    data = np.float64(operand) if type(operand) is float else operand
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "iuf" and target is not dtypes.key:
        return _from_host(data, target)
    array = as_array(operand, "convert_element_type")
    if (array._aval.dtype is dtypes.key) != (target is dtypes.key):
        raise ValueError(f"cannot convert {array.dtype} to {target}. Use random.key_data or wrap_key_data.")
    return convert(array, target)


def _bitcast(x: UOp, dtype: DType) -> UOp:
    """Where sizes differ, the pieces of an element lie along the last axis, lowest bits first."""
    if x.dtype.bits == dtype.bits:
        return build.bitcast(x, dtype)
    source, target = bits_of(x), dtypes.UNSIGNED[dtype.itemsize]
    if x.dtype.bits > dtype.bits:
        shape = (*x.shape, x.dtype.bits // dtype.bits)
        shifts = build.iota(source.dtype, shape, x.ndim) * dtype.bits
        return build.bitcast(build.cast(build.unreduce(source, shape, (x.ndim,)) >> shifts, target), dtype)
    shifts = build.iota(target, x.shape, x.ndim - 1) * x.dtype.bits
    return build.bitcast(build.reduce(build.cast(source, target) << shifts, Op.OR, (x.ndim - 1,)), dtype)


def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The bits of `operand`, read as `new_dtype`. Both dtypes are integers or real floats.

    A narrower type adds a last axis with the pieces of each element, lowest bits first. A wider one consumes such
    an axis.

    Examples:
        >>> hex(int(lax.bitcast_convert_type(fnp.float32(1), fnp.uint32)))
        '0x3f800000'
    """
    x, target = as_array(operand, "bitcast_convert_type"), to_dtype(new_dtype)
    source = x._aval.dtype
    if source is not target and not all(d.is_integer or d.is_float for d in (source, target)):
        raise TypeError(
            f"bitcast_convert_type works between integers and real floats, not {source} and {target}."
        )
    if source.bits < target.bits and x.shape[-1:] != (target.bits // source.bits,):
        raise ValueError(
            f"bitcast_convert_type: one {target} takes {target.bits // source.bits} of {source}, so that "
            f"must be the size of the last axis, but the shape is {x.shape}."
        )
    return apply(_bitcast, x, target)
