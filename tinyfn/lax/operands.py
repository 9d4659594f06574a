"""Checks the arguments of lax's functions, which unlike those of tinyfn.numpy do not promote."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, promote
from tinyfn.ir import dtypes
from tinyfn.ir.args import Axes, Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.requirements import requiring
from tinyfn.ir.sizes import as_size, is_at_most, is_valid_shape


class Kinds(NamedTuple):
    """The dtypes that a function accepts, and their name in an error."""

    name: str
    members: frozenset[DType]


def _kinds(name: str, *flags: str) -> Kinds:
    return Kinds(name, frozenset(d for d in dtypes.NUMERIC if any(getattr(d, flag) for flag in flags)))


FLOAT = _kinds("real floating", "is_float")
COMPLEX = _kinds("complex", "is_complex")
INEXACT = _kinds("floating or complex", "is_inexact")
INTEGER = _kinds("integer", "is_integer")
BITS = _kinds("integer or boolean", "is_integer", "is_bool")
REAL = _kinds("integer or real floating", "is_integer", "is_float")
NUMBER = _kinds("numeric", "is_integer", "is_inexact")
NUMBER_OR_BOOL = _kinds("numeric or boolean", "is_integer", "is_inexact", "is_bool")
ORDERED = _kinds("real or boolean", "is_integer", "is_float", "is_bool")
ANY = Kinds("any", frozenset(dtypes.BY_NAME.values()))


def checked(name: str, kinds: Kinds, x: Any) -> Array:
    """`x` as an array whose dtype is among `kinds`."""
    array = x if isinstance(x, Array) else as_array(x, name)
    if array._aval.dtype not in kinds.members:
        raise TypeError(f"{name} needs {kinds.name} operands, got {array._aval.dtype}. Convert with astype.")
    return array


def matched(name: str, kinds: Kinds, *operands: Any) -> list[Array]:
    """The operands with one dtype and weakness. Only weak ones, such as Python scalars, may change dtype."""
    arrays = [x if isinstance(x, Array | int | float | complex) else as_array(x, name) for x in operands]
    strong = {x._aval.dtype for x in arrays if isinstance(x, Array) and not x._aval.weak}
    if len(strong) <= 1:
        promoted = promote(name, *arrays)
        if strong <= {promoted[0]._aval.dtype}:
            checked(name, kinds, promoted[0])
            return promoted
    raise TypeError(
        f"{name} needs operands of one dtype, got {', '.join(str(as_array(x).dtype) for x in arrays)}. "
        "Convert them with astype, or use tinyfn.numpy, which promotes."
    )


def integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple([operator.index(value) for value in values])


def as_sizes(values: Iterable[Any]) -> tuple[int, ...]:
    """As `integers`, but dynamic sizes may be among them."""
    return tuple([value if type(value) is int else as_size(value) for value in values])


def as_shape(name: str, shape: Any) -> Shape:
    """A size or a sequence of sizes as a shape."""
    is_sequence = isinstance(shape, Iterable) and getattr(shape, "ndim", None) != 0
    sizes = as_sizes(shape if is_sequence else [shape])
    if not is_valid_shape(sizes):
        raise TypeError(f"{name}: sizes cannot be negative, got {sizes}.")
    return sizes


def is_empty(x: Array) -> bool:
    """Whether `x` has no elements, under a guard if need be. A size that is counted at run time may still be 0."""
    return is_at_most(x.size, 0) is True


def provided(
    x: Array, pairs: Iterable[tuple[int, int]], error: type[Exception], message: Callable[[], str]
) -> Array:
    """`x`, provided that `a <= b` for each pair of sizes. If tracing cannot tell, the program raises when it runs."""
    for a, b in pairs:
        if (holds := is_at_most(a, b)) is None:
            x = apply(requiring, x, a, b, error, message(), weak=x._aval.weak)
        elif not holds:
            raise error(message())
    return x


def distinct_axes(name: str, axes: Iterable[Any], ndim: int, error: type[Exception] = ValueError) -> Axes:
    """Axes that count from the start, none of them twice."""
    found = integers(axes)
    if len(set(found)) != len(found) or not all(0 <= axis < ndim for axis in found):
        raise error(f"{name}: axes {found} must be distinct, and each at least 0 and below {ndim}.")
    return found


def unsupported(name: str, **arguments: Any) -> None:
    """Raises for any of JAX's `arguments` that is neither None nor False."""
    for argument, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{name} does not support {argument}={value!r}. Leave it out.")
