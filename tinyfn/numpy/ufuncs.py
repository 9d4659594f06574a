"""The class of elementwise functions that can also reduce, accumulate and update in place."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tinyfn import lax
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.call_sites import call_in_scope
from tinyfn.core.config import Tools
from tinyfn.core.convert import ArrayLike, as_array, normalize_axis
from tinyfn.core.resizing import trimmed
from tinyfn.core.tracebacks import hide_frames, hiding_frames
from tinyfn.ir import build, dtypes
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import minimum
from tinyfn.numpy import reductions
from tinyfn.numpy.conversion import asarray, astype
from tinyfn.numpy.creation import arange, full
from tinyfn.numpy.indexing import read, write
from tinyfn.numpy.joining import concatenate
from tinyfn.numpy.manipulation import broadcast_arrays, broadcast_to, expand_dims, moveaxis, ravel, reshaped
from tinyfn.numpy.operands import ArrayOrList, Axis, reject_out, required, to_axes, truth, widened
from tinyfn.transforms.staging import eval_shape
from tinyfn.transforms.vmap import vmap


class _Definition(NamedTuple):
    func: Callable[..., Any]
    nin: int
    nout: int
    identity: Any


class ufunc:
    """An elementwise function, such as `add`. One of two arguments has `reduce`, `accumulate`, `outer` and more.

    To make your own, use `frompyfunc`.

    The methods are single operations where the function is one of the IR's combiners. Otherwise they combine
    neighbours in rounds if it is `associative`, and are loops if it is not. With `widens`, the partial results
    of narrow floats are kept in float32.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        identity: ArrayLike | None = None,
        combiner: Op | None = None,
        associative: bool = False,
        widens: bool = False,
    ) -> None:
        functools.update_wrapper(self, func)
        self.__name__: str = name or getattr(func, "__name__", "ufunc")
        self._definition = _Definition(func, nin, nout, identity)
        self._combiner, self._associative, self._widens = combiner, associative, widens

    _func = property(operator.attrgetter("_definition.func"))

    @property
    def nin(self) -> int:
        """The number of arguments."""
        return self._definition.nin

    @property
    def nargs(self) -> int:
        """The same as `nin`."""
        return self._definition.nin

    @property
    def nout(self) -> int:
        """The number of results."""
        return self._definition.nout

    @property
    def identity(self) -> ArrayLike | None:
        """The value that a reduction starts from, or None if the function has none."""
        return self._definition.identity

    def __eq__(self, other: object) -> bool:
        """By definition, so that `jit` compiles once for equal static arguments."""
        return isinstance(other, ufunc) and self._definition == other._definition

    def __hash__(self) -> int:
        return hash(self._func)

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def __reduce__(self) -> str:
        return self.__name__

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Array:
        if out is not None or where is not None:
            reject_out(self.__name__, out)
            raise NotImplementedError(
                f"{self.__name__}: `where` is not supported. Use numpy.where on the result."
            )
        try:
            if Tools.used:
                return call_in_scope(self._definition.func, args, {}, self.__name__)
            return self._definition.func(*args)
        except Exception as error:
            hide_frames(error)
            raise

    def _operand(self, method: str, a: ArrayLike, dtype: DTypeLike | None = None, out: None = None) -> Array:
        caller = f"{self.__name__}.{method}"
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{caller}: only a function of two arguments and one result has this method.")
        reject_out(caller, out)
        a = truth(caller, a) if self.__name__.startswith("logical_") else as_array(a, caller)
        return a if dtype is None else astype(a, dtype)

    def _closed(self, a: Array) -> Array:
        """`a` in the dtype that the function returns for it, so that a loop can carry results."""
        scalar = full((), 1, a.dtype)
        return astype(a, eval_shape(self, scalar, scalar).dtype)

    def _carried(self, a: Array) -> Array:
        """`a` in the dtype of the partial results."""
        return widened(a) if self._widens else a

    @hiding_frames
    def reduce(
        self,
        a: ArrayLike,
        axis: Axis = 0,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Folds the function over `axis`, from the left.

        `axis` is 0 by default, and None is all axes. The other arguments are as for `sum`. If the function has
        no `identity`, then `where` or an empty axis needs `initial`.

        Examples:
            >>> fnp.subtract.reduce(fnp.array([10, 1, 2]))
            Array(7, dtype=int32)
        """
        a, caller = self._operand("reduce", a, dtype, out), f"{self.__name__}.reduce"
        if self._combiner in (Op.ADD, Op.MUL):
            total = reductions.sum if self._combiner is Op.ADD else reductions.prod
            return total(a, axis, dtype, None, keepdims, initial, where)
        if self._combiner is not None:
            self(a, a)  # Raises for a dtype that the function does not take.
            return reductions.reduce(caller, self._combiner, a, axis, a._aval.dtype, keepdims, initial, where)
        a, axes = self._closed(a), to_axes(caller, axis, a.ndim)
        rest = tuple([n for each, n in enumerate(a.shape) if each not in axes])
        count = math.prod([a.shape[each] for each in axes])

        def rows(x: ArrayLike) -> Array:
            return reshaped(moveaxis(broadcast_to(x, a.shape), axes, range(len(axes))), (count, *rest))

        initial = self.identity if initial is None else initial
        xs = rows(self._carried(a))
        if initial is None:
            message = f"{caller} has no identity, so `where` or an empty axis needs `initial`."
            if where is not None:
                raise ValueError(message)
            xs = required(xs, 1, count, ValueError, message)
        mask = None if where is None else rows(reductions.to_mask(caller, where))
        first, xs = (xs[0], xs[1:]) if initial is None else (full(rest, initial, xs.dtype), xs)

        def step(total: Array, row: tuple[Array, Array | None]) -> tuple[Array, None]:
            x, wanted = row
            folded = self(total, x)
            return (folded if wanted is None else apply(build.where, wanted, folded, total)), None

        if self._associative:
            identity = full((), self._definition.identity, xs.dtype)
            xs = xs if mask is None else apply(build.where, mask, xs, identity)
            result = self(first, lax.reduce(xs, identity, self, (0,)))
        else:
            result, _ = lax.scan(step, first, (xs, mask))
        result = astype(result, a.dtype)
        return expand_dims(result, axes) if keepdims else result

    @hiding_frames
    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: None = None
    ) -> Array:
        """Every partial result of `reduce` along `axis`, in an array of the shape of `a`.

        Examples:
            >>> fnp.maximum.accumulate(fnp.array([1, 3, 2, 5]))
            Array([1, 3, 3, 5], dtype=int32)
        """
        a, caller = self._operand("accumulate", a, dtype, out), f"{self.__name__}.accumulate"
        axis = normalize_axis(axis, a.ndim, caller)
        if self._combiner in (Op.ADD, Op.MUL):
            running = reductions.cumulative_sum if self._combiner is Op.ADD else reductions.cumulative_prod
            return running(a, axis=axis, dtype=dtype)
        if self._combiner is not None:
            self(a, a)
            return reductions.cumulate(caller, self._combiner, a, axis, a._aval.dtype)
        a = self._closed(a)
        xs = moveaxis(self._carried(a), axis, 0)
        if self._associative:
            xs = lax.associative_scan(self, xs)
        elif xs.shape[0] not in (0, 1):
            _, later = lax.scan(lambda total, x: (self(total, x),) * 2, read(xs, 0, if_empty=1), xs[1:])
            xs = trimmed(concatenate([xs[:1], later]), xs.shape)
        return astype(moveaxis(xs, 0, axis), a.dtype)

    @hiding_frames
    def reduceat(
        self,
        a: ArrayLike,
        indices: ArrayOrList,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Array:
        """Reduces from each of `indices` up to the next; where the next is not larger, takes one element."""
        a, starts = self._closed(self._operand("reduceat", a, dtype, out)), asarray(indices)
        if starts.ndim != 1:
            raise ValueError(f"{self.__name__}.reduceat: indices must be a vector, got shape {starts.shape}.")
        xs, starts = moveaxis(self._carried(a), axis, 0), astype(starts, int)
        last = full(minimum(1, starts.size), xs.shape[0], starts.dtype)
        stops = trimmed(concatenate([starts[1:], last]), starts.shape)
        low, high = (expand_dims(bound, range(1, a.ndim)) for bound in (starts, stops))

        def step(i: Array, totals: Array) -> Array:
            return apply(build.where, (low < i) & (i < high), self(totals, xs[i]), totals)

        return astype(moveaxis(lax.fori_loop(0, xs.shape[0], step, xs[starts]), 0, axis), a.dtype)

    @hiding_frames
    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        """The function of every element of `A` with every element of `B`.

        The result's shape is `A.shape + B.shape`.
        """
        A, B = self._operand("outer", A), self._operand("outer", B)
        return self(reshaped(A, A.shape + (1,) * B.ndim), B)

    @hiding_frames
    def at(self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True) -> Array:
        """`a` after the function is applied at `indices`, once per occurrence. Needs `inplace=False`.

        That is because arrays are immutable: the result is a new one. `b` is the second operand, if the
        function takes two.
        """
        caller = f"{self.__name__}.at"
        if inplace:
            raise NotImplementedError(
                f"{caller}: arrays are immutable. Pass inplace=False and use the result."
            )
        if (b is None) != (self.nin == 1):
            raise ValueError(f"{caller}: `b` is needed exactly when the function takes two arguments.")
        a = as_array(a, caller)
        if b is None:
            return a.at[indices].apply(self)
        if self._combiner is not None:
            a, b = self._operand("at", a), self._operand("at", b)
            return write(a, indices, astype(b, a.dtype), self._combiner, None, False)
        numbered = reshaped(arange(a.size, dtype=dtypes.int32), a.shape)
        places = numbered.at[indices].get(mode="fill", fill_value=a.size)  # An update there is dropped.

        def step(flat: Array, update: tuple[Array, Array]) -> tuple[Array, None]:
            place, value = update
            return flat.at[place].set(astype(self(flat[place], value), flat.dtype)), None

        updates = ravel(places), ravel(self._carried(broadcast_to(b, places.shape)))
        return astype(reshaped(lax.scan(step, ravel(self._carried(a)), updates)[0], a.shape), a.dtype)


if TYPE_CHECKING:

    class BinaryUfunc(ufunc):
        """With this, a type checker counts the arguments."""

        def __call__(self, x: ArrayLike, y: ArrayLike, /) -> Array: ...  # type: ignore[override]

else:
    BinaryUfunc = ufunc


def unary_ufunc(func: Callable[[ArrayLike], Array]) -> ufunc:
    return ufunc(func, 1, 1)


def binary_ufunc(
    identity: Any = None, combiner: Op | None = None, *, associative: bool = False
) -> Callable[[Callable[..., Array]], BinaryUfunc]:
    return lambda func: BinaryUfunc(
        func, 2, 1, identity=identity, combiner=combiner, associative=associative, widens=True
    )


@dataclass(frozen=True)
class _OverElements:
    """A function of scalars, applied to each element of arrays that broadcast."""

    on_scalars: Callable[..., Any]

    def __call__(self, *args: ArrayLike) -> Any:
        arrays, function = broadcast_arrays(*args), self.on_scalars
        for _ in arrays[0].shape:
            function = vmap(function)
        return function(*arrays)


def frompyfunc(
    func: Callable[..., Any], /, nin: int, nout: int, *, identity: ArrayLike | None = None
) -> ufunc:
    """A ufunc from a traceable function of `nin` scalars.

    `func` returns `nout` scalars, and is mapped with `vmap`. `identity` is the value that `reduce` starts from.
    """
    return ufunc(_OverElements(func), nin, nout, name=getattr(func, "__name__", None), identity=identity)
