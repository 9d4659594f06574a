"""Array's operators and methods: the one place where `core` reaches up into the library."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyfn.core.tracebacks import hide_frames, hiding_frames


class _Lazy:
    """A module that is imported on first use. Each name is then an ordinary attribute."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(importlib.import_module(self._module), name)
        return value


if TYPE_CHECKING:
    from tinyfn import numpy as library
    from tinyfn.core.array import Array
    from tinyfn.numpy import conversion, indexing
else:
    library = _Lazy("tinyfn.numpy")
    conversion = _Lazy("tinyfn.numpy.conversion")
    indexing = _Lazy("tinyfn.numpy.indexing")


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Array]:
    def operator(self: Any, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or hasattr(other, "__jax_array__"):
            function = getattr(library, name)
            try:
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


def _method(name: str) -> Callable[..., Array]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Array:
        try:
            return getattr(library, name)(self, *args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise

    method.__name__, method.__doc__ = name, f"`tinyfn.numpy.{name}` of this array."
    return method


class ArrayMethods:
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]  # `==` is elementwise, so arrays cannot be keys.

    __add__ = _operator("add")
    __sub__ = _operator("subtract")
    __mul__ = _operator("multiply")
    __truediv__ = _operator("true_divide")
    __floordiv__ = _operator("floor_divide")
    __mod__ = _operator("remainder")
    __divmod__: Callable[..., Any] = _operator("divmod")
    __pow__ = _operator("power")
    __matmul__ = _operator("matmul")
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__ = _operator("left_shift")
    __rshift__ = _operator("right_shift")

    __radd__ = _operator("add", reflected=True)
    __rsub__ = _operator("subtract", reflected=True)
    __rmul__ = _operator("multiply", reflected=True)
    __rtruediv__ = _operator("true_divide", reflected=True)
    __rfloordiv__ = _operator("floor_divide", reflected=True)
    __rmod__ = _operator("remainder", reflected=True)
    __rdivmod__: Callable[..., Any] = _operator("divmod", reflected=True)
    __rpow__ = _operator("power", reflected=True)
    __rmatmul__ = _operator("matmul", reflected=True)
    __rand__ = _operator("bitwise_and", reflected=True)
    __ror__ = _operator("bitwise_or", reflected=True)
    __rxor__ = _operator("bitwise_xor", reflected=True)
    __rlshift__ = _operator("left_shift", reflected=True)
    __rrshift__ = _operator("right_shift", reflected=True)

    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")

    __neg__ = _method("negative")
    __pos__ = _method("positive")
    __abs__ = _method("absolute")
    __invert__ = _method("invert")

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argpartition = _method("argpartition")
    argsort = _method("argsort")
    choose = _method("choose")
    conj = _method("conj")
    conjugate = _method("conjugate")
    copy = _method("copy")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    flatten = _method("ravel")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    prod = _method("prod")
    ptp = _method("ptp")
    ravel = _method("ravel")
    repeat = _method("repeat")
    round = _method("round")
    searchsorted = _method("searchsorted")
    sort = _method("sort")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")

    def __getitem__(self: Any, index: Any) -> Array:
        try:
            return indexing.read(self, index)
        except Exception as error:
            hide_frames(error)
            raise

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("arrays are immutable. In place of `x[i] = y`, write `x = x.at[i].set(y)`.")

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("a scalar array cannot be iterated over.")
        return (self[i] for i in range(self.shape[0]))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(library.any(library.equal(self, value)))

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        return library.round(self).astype(int) if ndigits is None else library.round(self, ndigits)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, library.__array_api_version__):
            raise ValueError(
                f"api_version={api_version!r} is not available; {library.__array_api_version__} is."
            )
        return importlib.import_module("tinyfn.numpy")

    @property
    def at(self: Any) -> indexing.Indexer:
        """Indexed updates that return a new array: `x.at[i].set(y)`, `.add(y)`, `.max(y)` and so on."""
        return indexing.Indexer(self)

    @property
    def T(self: Any) -> Array:
        """The array with its axes reversed."""
        return library.transpose(self)

    @property
    def mT(self: Any) -> Array:
        """The array with its last two axes swapped."""
        return library.matrix_transpose(self)

    @property
    def real(self: Any) -> Array:
        """The real part."""
        return library.real(self)

    @property
    def imag(self: Any) -> Array:
        """The imaginary part."""
        return library.imag(self)

    @hiding_frames
    def astype(self: Any, dtype: Any, copy: bool = False, device: Any = None) -> Array:
        """The array converted to `dtype`."""
        return library.astype(self, dtype, copy=copy, device=device)

    @hiding_frames
    def view(self: Any, dtype: Any = None, type: None = None) -> Array:
        """The same bytes as another dtype. The last axis grows or shrinks to fit."""
        return conversion.view(self, dtype, type)

    @hiding_frames
    def reshape(self: Any, *shape: Any, order: str = "C", out_sharding: None = None) -> Array:
        """The same elements in another shape, given as a tuple or as separate sizes."""
        return library.reshape(self, shape[0] if len(shape) == 1 else shape, order, out_sharding=out_sharding)

    @hiding_frames
    def transpose(self: Any, *axes: Any) -> Array:
        """The axes in another order, given as a tuple or one by one. By default they are reversed."""
        return library.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @hiding_frames
    def clip(self: Any, min: Any = None, max: Any = None, out: None = None) -> Array:
        """The elements limited to `[min, max]`."""
        if out is not None:
            raise NotImplementedError(
                "clip: `out` is not supported, as arrays are immutable. Use the result."
            )
        return library.clip(self, min, max)

    @hiding_frames
    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Array:
        """`tinyfn.numpy.compress(condition, self)`."""
        return library.compress(condition, self, *args, **kwargs)

    @hiding_frames
    def nonzero(self: Any, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
        """`tinyfn.numpy.nonzero` of this array."""
        return library.nonzero(self, size=size, fill_value=fill_value)

    def to_device(self: Any, device: Any, *, stream: None = None) -> Array:
        """The array on `device`."""
        if stream is not None:
            raise NotImplementedError("to_device: `stream` is not supported.")
        return library.asarray(self, device=device)


_OPERANDS = (ArrayMethods, float, int, np.ndarray, np.generic, complex)
