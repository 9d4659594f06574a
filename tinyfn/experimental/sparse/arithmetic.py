"""Elementwise arithmetic and sums of sparse arrays. What would fill in the zeros is refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.trace import ensure_compile_time_eval, known
from tinyfn.experimental.sparse import movement
from tinyfn.experimental.sparse.entries import Entries, elements_at, masked, to_dense
from tinyfn.experimental.sparse.ordering import distinct, may_wrap
from tinyfn.experimental.sparse.products import Operand, astype, broadcast_contract, promoted


def would_be_dense(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{what} would fill in the zeros of a sparse array. If that is intended, call .todense() on it first."
    )


def negative(x: Any) -> Any:
    return replace(x, values=-x.values) if isinstance(x, Entries) else -x


def add(a: Any, b: Any) -> Operand:
    """Two sparse arrays add up to the entries of both. With a dense array of the full shape, the sum is dense."""
    a, b = (a, b) if isinstance(a, Entries) else (b, a)
    # Python's `sum` starts from 0.
    if type(b) is int and b == 0:
        return promoted("add", a, b)[0]
    a, b = promoted("add", a, b)
    shape = fnp.broadcast_shapes(a.shape, b.shape)
    if isinstance(b, Entries):
        both = movement.alike([movement.broadcast_to(e, shape) for e in (a, b)], len(shape))
        return movement.chained(both, both[0].n_batch, shape, is_unique=False)
    if (1,) * (len(shape) - b.ndim) + b.shape != shape:
        raise would_be_dense(f"Adding a dense array of shape {b.shape} to one of shape {a.shape}")
    return to_dense(a) + b


def subtract(a: Any, b: Any) -> Operand:
    x, y = promoted("subtract", a, b)
    return add(a if type(a) is int else x, negative(b if type(b) is int else y))


def multiply(a: Any, b: Any) -> Operand:
    """An element that is not stored stays zero, even where the other factor is infinite or NaN."""
    a, b = promoted("multiply", *((a, b) if isinstance(a, Entries) else (b, a)))
    if isinstance(b, Entries):
        return broadcast_contract(a, [], b, [], [])
    a = movement.broadcast_to(a, fnp.broadcast_shapes(a.shape, b.shape))
    return replace(a, values=a.values * elements_at(a, b))


def divide(a: Any, b: Any) -> Entries:
    """An element that is not stored stays zero, even where the divisor is zero."""
    if isinstance(b, Entries):
        raise would_be_dense("Dividing by a sparse array")
    a, b = promoted("divide", a, b)
    a = movement.broadcast_to(a, fnp.broadcast_shapes(a.shape, b.shape))
    a = distinct(a) if may_wrap(a) else a
    return replace(a, values=a.values / elements_at(a, b, fill=1))


def mapped(name: str, function: Callable[[Array], Array], e: Entries) -> Entries:
    """An elementwise function of `e`, which must take zero to zero."""
    with ensure_compile_time_eval():
        at_zero = known(function(fnp.zeros((), e.dtype)))
        if at_zero is None:
            raise would_be_dense(f"For some values of its traced operand, {name}")
        if at_zero.ndim or at_zero != 0:
            raise would_be_dense(name)
    e = distinct(e)
    return e.with_values(function(masked(e.values, e.stored, fill=1)))


def summed(e: Entries, axes: Sequence[int], dtype: Any = None) -> Operand:
    """A sum in NumPy's dtype for it. The sum of all elements is a dense scalar."""
    dtype = dtype or fnp.zeros(0, e.dtype).sum().dtype
    e = movement.reduce_sum(e if e.dtype == dtype else astype(e, dtype), axes)
    return e if e.ndim else to_dense(e)
