"""Applying a Python function across an array: by element or by slice."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from tinyfn.core.array import Array
from tinyfn.core.call_sites import is_users_call
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.numpy import manipulation
from tinyfn.numpy.conversion import asarray
from tinyfn.numpy.manipulation import broadcast_shapes, expand_dims, squeeze
from tinyfn.numpy.strictness import check_ranks
from tinyfn.transforms.vmap import vmap

P = ParamSpec("P")
R = TypeVar("R")
Core = tuple[str, ...]  # The names of an operand's trailing axes.

_OPERAND = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_OPERAND}(?:,{_OPERAND})*->{_OPERAND}(?:,{_OPERAND})*"


def _parse(signature: str) -> list[list[Core]]:
    text = re.sub(r"\s", "", signature)
    if not re.fullmatch(_SIGNATURE, text):
        raise ValueError(f"vectorize: {signature!r} is not a signature. One looks like '(m,n),(n)->(m)'.")
    return [[tuple(re.findall(r"\w+", x)) for x in re.findall(_OPERAND, side)] for side in text.split("->")]


def _bind_sizes(sizes: dict[str, int], core: Core, shape: tuple[int, ...], what: str) -> None:
    if len(shape) != len(core):
        raise ValueError(f"vectorize: {what} needs the core axes {core}, but has shape {shape}.")
    for name, size in zip(core, shape):
        if sizes.setdefault(name, size) != size:
            raise ValueError(f"vectorize: core axis {name!r} has size {sizes[name]}, but {size} in {what}.")


def _check_results(results: Any, cores: list[Core], sizes: dict[str, int]) -> None:
    each = results if isinstance(results, tuple) else (results,)
    if len(cores) != len(each):
        raise TypeError(
            f"vectorize: the signature has {len(cores)} results, but the function gave {len(each)}."
        )
    for core, result in zip(cores, each):
        _bind_sizes(sizes, core, manipulation.shape(result), "a result")


def vectorize(
    pyfunc: Callable[P, R], *, excluded: Collection[int | str] = frozenset(), signature: str | None = None
) -> Callable[P, R]:
    """Makes a function of scalars, or of the core axes in `signature`, broadcast over all other axes.

    It uses `vmap`, so `pyfunc` must be traceable, and runs as fast as batched code.

    Args:
        excluded: The positions and names of arguments that are passed as they are. Only these may be keywords.
        signature: Names the trailing axes that `pyfunc` itself takes and returns, as in "(m,n),(n)->(m)".

    Examples:
        >>> dots = fnp.vectorize(fnp.dot, signature="(n),(n)->()")
        >>> dots(fnp.array([[1, 2], [3, 4]]), fnp.array([10, 1]))
        Array([12, 34], dtype=int32)
    """
    if not all(isinstance(each, int | str) for each in excluded):
        raise TypeError(f"vectorize: excluded holds positions and names of arguments, but got {excluded!r}.")
    if any(isinstance(each, int) and each < 0 for each in excluded):
        raise ValueError(f"vectorize: the positions in excluded must not be negative, but got {excluded!r}.")
    inputs, outputs = (None, None) if signature is None else _parse(signature)
    on_values: Callable[..., Any] = pyfunc

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if unlisted := [name for name in kwargs if name not in excluded]:
            raise TypeError(f"vectorize maps positional arguments only. Add {unlisted} to excluded.")
        places = [n for n in range(len(args)) if n not in excluded]
        if inputs is not None and len(inputs) != len(places):
            raise TypeError(f"vectorize: {signature!r} has {len(inputs)} arguments, but got {len(places)}.")
        cores = {
            n: core for n, core in zip(places, inputs or [()] * len(places)) if core or args[n] is not None
        }
        arrays = [asarray(args[n]) for n in cores]
        sizes: dict[str, int] = {}
        batches = [x.shape[: max(x.ndim - len(core), 0)] for x, core in zip(arrays, cores.values())]
        for x, own, (n, core) in zip(arrays, batches, cores.items()):
            _bind_sizes(sizes, core, x.shape[len(own) :], f"argument {n}")

        if is_users_call(sys._getframe(1)):
            check_ranks("vectorize", batches)

        def on_cores(*values: Array) -> Any:
            given = dict(zip(cores, values))
            results = on_values(*[given.get(n, x) for n, x in enumerate(args)], **kwargs)
            if outputs is not None:
                _check_results(results, outputs, sizes)
            return results

        # An axis along which an argument only repeats is not mapped, so what depends on it alone runs once.
        batch, mapped = broadcast_shapes(*batches), on_cores
        for back in range(1, len(batch) + 1):
            axes = tuple([0 if len(own) >= back and own[-back] == batch[-back] else None for own in batches])
            mapped = vmap(mapped, axes)
        repeats = [tuple([k for k, n in enumerate(own) if n != batch[k - len(own)]]) for own in batches]
        return mapped(*map(squeeze, arrays, repeats))

    return vectorized


def apply_along_axis(
    func1d: Callable[Concatenate[Array, P], ArrayLike],
    axis: int,
    arr: ArrayLike,
    *args: P.args,
    **kwargs: P.kwargs,
) -> Array:
    """Calls `func1d` on each vector along `axis`. The axes of its result take that axis's place.

    The call is `func1d(vector, *args, **kwargs)`. It is mapped with `vmap`, so it must be traceable.
    """
    arr = as_array(arr, "apply_along_axis")
    axis = normalize_axis(axis, arr.ndim, "apply_along_axis")

    def mapped(vector: Array) -> Any:
        return func1d(vector, *args, **kwargs)

    for later in range(1, arr.ndim - axis):
        mapped = vmap(mapped, later, -1)
    for _ in range(axis):
        mapped = vmap(mapped)
    return mapped(arr)


def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    """Applies the reduction `func(a, axis=axis)` for each of `axes` in turn, keeping them with size 1."""
    a = as_array(a, "apply_over_axes")
    for axis in axes:
        result = func(a, axis=axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError(
                f"apply_over_axes: func may drop one axis, but made {a.shape} into {result.shape}."
            )
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a
