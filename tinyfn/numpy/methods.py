"""Array's operators and methods, which are NumPy's functions by other names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.array_annotations import Placement
from tinyfn.core.array_methods import ArrayMethods
from tinyfn.core.call_sites import call_in_scope, promotion_checks
from tinyfn.core.config import Tools
from tinyfn.core.tracebacks import hide_frames, hiding_frames
from tinyfn.numpy import (
    arithmetic,
    conversion,
    diagonals,
    dlpack,
    indexing,
    logic,
    manipulation,
    moments,
    products,
    reductions,
    searching,
    selection,
    sorting,
    strictness,
)
from tinyfn.numpy.array_api import __array_api_version__

_OPERANDS = (Array, float, int, np.ndarray, np.generic, complex)


def _operator(module: ModuleType, name: str, reflected: bool = False) -> Callable[[Any, Any], Array]:
    function = getattr(module, name)

    def operator(self: Any, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or hasattr(other, "__jax_array__"):
            try:
                if Tools.used:
                    return call_in_scope(function, (other, self) if reflected else (self, other), {})
                return function(other, self) if reflected else function(self, other)
            except Exception as error:
                hide_frames(error)
                raise
        # Python would repeat a list, or compare identities. A subclass may have an operator of its own.
        if type(other) in (list, tuple, set, dict):
            raise TypeError(
                f"{name} needs arrays or scalars, but got a {type(other).__name__}. "
                "Convert it with tinyfn.numpy.array."
            )
        return NotImplemented

    return operator


def _operators(module: ModuleType, name: str) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """For `array + other`, and for `other + array`."""
    return _operator(module, name), _operator(module, name, reflected=True)


def _method(module: ModuleType, name: str) -> Callable[..., Array]:
    method = hiding_frames(getattr(module, name))
    method.__name__ = name
    return method


class _Methods:
    """`install` copies these to Array. `ArrayMethods` has their signatures and docstrings."""

    __add__, __radd__ = _operators(arithmetic, "add")
    __sub__, __rsub__ = _operators(arithmetic, "subtract")
    __mul__, __rmul__ = _operators(arithmetic, "multiply")
    __truediv__, __rtruediv__ = _operators(arithmetic, "true_divide")
    __floordiv__, __rfloordiv__ = _operators(arithmetic, "floor_divide")
    __mod__, __rmod__ = _operators(arithmetic, "remainder")
    __divmod__, __rdivmod__ = _operators(arithmetic, "divmod")
    __pow__, __rpow__ = _operators(arithmetic, "power")
    __matmul__, __rmatmul__ = _operators(products, "matmul")
    __and__, __rand__ = _operators(logic, "bitwise_and")
    __or__, __ror__ = _operators(logic, "bitwise_or")
    __xor__, __rxor__ = _operators(logic, "bitwise_xor")
    __lshift__, __rlshift__ = _operators(logic, "left_shift")
    __rshift__, __rrshift__ = _operators(logic, "right_shift")
    __eq__ = _operator(logic, "equal")  # type: ignore[assignment]
    __ne__ = _operator(logic, "not_equal")  # type: ignore[assignment]
    __lt__ = _operator(logic, "less")
    __le__ = _operator(logic, "less_equal")
    __gt__ = _operator(logic, "greater")
    __ge__ = _operator(logic, "greater_equal")

    __neg__ = _method(arithmetic, "negative")
    __pos__ = _method(arithmetic, "positive")
    __abs__ = _method(arithmetic, "absolute")
    __invert__ = _method(logic, "invert")

    all = _method(reductions, "all")
    any = _method(reductions, "any")
    argmax = _method(reductions, "argmax")
    argmin = _method(reductions, "argmin")
    argpartition = _method(sorting, "argpartition")
    argsort = _method(sorting, "argsort")
    choose = _method(selection, "choose")
    conj = _method(arithmetic, "conj")
    conjugate = _method(arithmetic, "conjugate")
    copy = _method(conversion, "copy")
    cumprod = _method(reductions, "cumprod")
    cumsum = _method(reductions, "cumsum")
    diagonal = _method(diagonals, "diagonal")
    dot = _method(products, "dot")
    flatten = _method(manipulation, "ravel")
    max = _method(reductions, "max")
    mean = _method(reductions, "mean")
    min = _method(reductions, "min")
    prod = _method(reductions, "prod")
    ptp = _method(reductions, "ptp")
    ravel = _method(manipulation, "ravel")
    repeat = _method(selection, "repeat")
    round = _method(arithmetic, "round")
    searchsorted = _method(searching, "searchsorted")
    sort = _method(sorting, "sort")
    squeeze = _method(manipulation, "squeeze")
    std = _method(moments, "std")
    sum = _method(reductions, "sum")
    swapaxes = _method(manipulation, "swapaxes")
    take = _method(selection, "take")
    trace = _method(diagonals, "trace")
    var = _method(moments, "var")

    T = property(_method(manipulation, "transpose"))
    mT = property(_method(manipulation, "matrix_transpose"))
    real = property(_method(arithmetic, "real"))
    imag = property(_method(arithmetic, "imag"))

    __getitem__ = hiding_frames(indexing.read)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("arrays are immutable. In place of `x[i] = y`, write `x = x.at[i].set(y)`.")

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("a scalar array cannot be iterated over.")
        return (self[i] for i in range(self.shape[0]))

    @hiding_frames
    def __contains__(self: Any, value: Any) -> bool:
        return bool(reductions.any(logic.equal(self, value)))

    @hiding_frames
    def __round__(self: Any, ndigits: int | None = None) -> Array:
        return arithmetic.round(self).astype(int) if ndigits is None else arithmetic.round(self, ndigits)

    def __dlpack__(self: Any, **options: Any) -> Any:
        return dlpack.capsule(self, options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return dlpack.dlpack_device(self)

    @property
    def at(self: Any) -> indexing.Indexer:
        return indexing.Indexer(self)

    @hiding_frames
    def astype(
        self: Any, dtype: DTypeLike | None, copy: bool = False, device: Placement | None = None
    ) -> Array:
        return conversion.astype(self, dtype, copy=copy, device=device)

    @hiding_frames
    def view(self: Any, dtype: DTypeLike | None = None, type: None = None) -> Array:
        return conversion.view(self, dtype, type)

    @hiding_frames
    def byteswap(self: Any) -> Array:
        size = self.itemsize // 2 if self._aval.dtype.is_complex else self.itemsize
        if size == 1:
            return conversion.copy(self)
        swapped = self.reshape(-1).view(np.uint8).reshape(-1, size)[:, ::-1]
        return swapped.reshape(-1).view(self.dtype).reshape(self.shape)

    @hiding_frames
    def reshape(self: Any, *shape: Any, order: str = "C", out_sharding: Placement | None = None) -> Array:
        return manipulation.reshape(
            self, shape[0] if len(shape) == 1 else shape, order, out_sharding=out_sharding
        )

    @hiding_frames
    def transpose(self: Any, *axes: Any) -> Array:
        return manipulation.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @hiding_frames
    def clip(self: Any, min: Any = None, max: Any = None, out: None = None) -> Array:
        if out is not None:
            raise NotImplementedError(
                "clip: `out` is not supported, as arrays are immutable. Use the result."
            )
        return arithmetic.clip(self, min, max)

    @hiding_frames
    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Array:
        return searching.compress(condition, self, *args, **kwargs)

    @hiding_frames
    def nonzero(self: Any, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
        return searching.nonzero(self, size=size, fill_value=fill_value)

    @hiding_frames
    def to_device(self: Any, device: Placement | None, *, stream: None = None) -> Array:
        if stream is not None:
            raise NotImplementedError("to_device: `stream` is not supported.")
        return conversion.asarray(self, device=device)


def install(namespace: ModuleType) -> None:
    """Gives Array its operators and methods. `namespace` is what the array API standard has an array lead to."""

    def __array_namespace__(self: Array, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, __array_api_version__):
            raise ValueError(f"api_version={api_version!r} is not available; {__array_api_version__} is.")
        return namespace

    promotion_checks.append(strictness.check_call)
    for name, member in (vars(_Methods) | {"__array_namespace__": __array_namespace__}).items():
        if isinstance(member, FunctionType | property):
            member.__doc__ = getattr(vars(ArrayMethods).get(name), "__doc__", None)
            setattr(Array, name, member)
