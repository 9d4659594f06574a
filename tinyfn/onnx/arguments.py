"""Checks what a user passes to a model against what the model declares, and converts it to the declared types."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.core.convert import as_array, convert
from tinyfn.core.promotion import exact_dtype
from tinyfn.core.trace import Tracer
from tinyfn.ir.sizes import are_equal, is_dynamic
from tinyfn.onnx.formats import DType, highest, holder, is_float, is_integer, is_narrow, lowest
from tinyfn.onnx.values import constant, on_host

_MOST_LISTED = 8


class Declared(NamedTuple):
    """What a model says of one of its inputs or outputs.

    A size is a number, a name, or None if it varies and has no name. The dtype or the whole shape is None if the model
    does not give it.

    Examples:
        >>> print(tinyfn.onnx.Declared("tokens", np.dtype("int64"), ("batch", 128, None)))
        tokens: int64[batch, 128, ?]
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.name}: {'?' if self.dtype is None else self.dtype}[{sizes}]"


def _identifier(name: str) -> str:
    """A size's name as one that Python's syntax allows."""
    name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
    return name if name[0].isalpha() and not keyword.iskeyword(name) else f"size_{name}"


def shape_text(declared: Declared) -> str | None:
    """Its shape as `jit`'s `dynamic_shapes` takes it, or None if no size has a name."""

    def text(size: int | str | None) -> str:
        if not isinstance(size, str):
            return "_"
        if re.fullmatch(r"\w+( *[+*] *\w+| +- +\w+)+", size):
            return re.sub(r"\w+", lambda word: word[0] if word[0].isdecimal() else _identifier(word[0]), size)
        return _identifier(size)

    shape = declared.shape or ()
    return ", ".join(map(text, shape)) if any(isinstance(n, str) for n in shape) else None


def _listed(names: Iterable[Any]) -> str:
    shown = [*map(repr, names)]
    more = f" and {len(shown) - _MOST_LISTED} more" if len(shown) > _MOST_LISTED else ""
    return ", ".join(shown[:_MOST_LISTED]) + more


def checked(kind: str, given: Any, declared: Mapping[str, Declared]) -> dict[str, Array]:
    """The arrays of `given` in the declared order and types. `kind` is "input" or "parameter"."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"the {kind}s must be a dict with the keys {_listed(declared)}, not {type(given).__name__}."
        )
    problems = []
    if missing := [name for name in declared if name not in given]:
        problems.append(f"needs the {kind} {_listed(missing)}")
    if unknown := [name for name in given if name not in declared]:
        problems.append(f"has no {kind} {_listed(unknown)}")
    if problems:
        raise ValueError(
            f"the model {', and '.join(problems)}. Its {kind}s are {_listed(declared) or 'none'}."
        )
    return {name: _as_declared(f"the {kind} {x}", given[name], x) for name, x in declared.items()}


def _kind(dtype: DType) -> str:
    return "float" if is_float(dtype) else "integer" if is_integer(dtype) else dtype.name.rstrip("0123456789")


def _as_declared(subject: str, x: Any, declared: Declared) -> Array:
    dtype, shape = np.dtype(declared.dtype), declared.shape
    x, is_python = _array_of(subject, x)
    # Python's numbers have no dtype of their own, so `[1, 2]` will do for floats, and `[]` for anything.
    is_adaptable = is_python and (not x.size or (is_integer(x.dtype) and is_float(dtype)))
    if _kind(x.dtype) != _kind(dtype) and not is_adaptable:
        raise TypeError(f"{subject} was given {x.dtype} values. If they are meant, convert them with astype.")
    if shape is not None:
        if len(shape) != x.ndim or not all(are_equal(n, m) for n, m in zip(shape, x.shape) if type(n) is int):
            raise ValueError(f"{subject} was given an array of the shape {x.shape}.")
    if isinstance(x, Array) and (x.dtype == dtype or _always_fits(x, dtype)):
        return convert(x, exact_dtype(holder(dtype)))
    contents = on_host(x) if isinstance(x, Array) else x
    if contents is None:
        raise TypeError(
            f"{subject} was given traced {x.dtype} values, which may not fit. Convert them with astype."
        )
    with np.errstate(all="ignore"):
        if is_integer(dtype):
            wide = contents.astype(holder(contents.dtype), copy=False)
            fits = not wide.size or (lowest(dtype) <= int(wide.min()) and int(wide.max()) <= highest(dtype))
        else:
            fits = (
                contents.dtype == dtype
                or (np.isfinite(contents.astype(dtype)) == np.isfinite(contents)).all()
            )
        if not fits:
            raise OverflowError(f"{subject} was given values that {dtype} cannot hold.")
        return constant(contents.astype(dtype, copy=False))


def _always_fits(x: Array, dtype: DType) -> bool:
    """Traced floats are rounded unchecked, and traced values of a narrow type are taken as they are."""
    if isinstance(x, Tracer) and (not is_integer(dtype) or x.dtype == holder(dtype)):
        return True
    return not is_narrow(dtype) and np.can_cast(x.dtype, dtype)


def _array_of(subject: str, x: Any) -> tuple[Any, bool]:
    """An Array or a NumPy array with the values of `x`, and whether those were Python numbers."""
    if isinstance(x, Array) or hasattr(x, "__jax_array__"):
        return as_array(x), as_array(x).weak_type
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{subject} was given a masked array, whose mask would be lost.")
    try:
        contents = np.asarray(x)
    except ValueError:
        raise ValueError(f"{subject} was given lists of unequal lengths.") from None
    except TypeError:  # `jit` makes a tracer of each number in a list.
        return fnp.asarray(x), True
    if contents.dtype == object and contents.size and all(isinstance(n, int) for n in contents.flat):
        raise OverflowError(f"{subject} was given integers that do not fit 64 bits.")
    return contents.astype(contents.dtype.newbyteorder("="), copy=False), not hasattr(x, "dtype")


def disagreement(inputs: Mapping[str, Array], declared: Mapping[str, Declared]) -> str | None:
    """Says which inputs give one named size two values, if some do."""
    first: dict[str, tuple[str, int]] = {}
    for name, x in inputs.items():
        for label, size in zip(declared[name].shape or (), x.shape):
            if isinstance(label, str) and not is_dynamic(size):
                other, expected = first.setdefault(label, (name, size))
                if size != expected:
                    return f"the size {label!r} is {expected} in the input {other!r}, but {size} in {name!r}"
    return None
