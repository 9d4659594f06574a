"""Whole Jacobians and Hessians: a derivative, mapped over a basis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, overload

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert
from tinyfn.core.promotion import FLOAT0
from tinyfn.core.pytree import flatten_sorted
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.uop import UOp
from tinyfn.transforms.autodiff.derivatives import check_differentiable, jvp, select_arguments, vjp
from tinyfn.transforms.function_types import Function, P, Untyped
from tinyfn.transforms.staging import AnyFunction, wraps
from tinyfn.transforms.vmap import vmap


def _unit_vectors(count: int, first: int, shape: Shape, dtype: DType) -> UOp:
    rows, columns = (build.iota(dtypes.int32, (count, math.prod(shape)), axis) for axis in (0, 1))
    return build.reshape(build.cast(rows.eq(columns + first), dtype), (count, *shape))


def _block(x: UOp, axis: int, first: int, shape: Shape) -> UOp:
    part = build.shrink_axis(x, axis, first, math.prod(shape))
    return build.reshape(part, x.shape[:axis] + shape + x.shape[axis + 1 :])


class _Basis:
    """One unit vector for each element of a pytree."""

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = flatten_sorted(tree)
        self.avals: list[Aval] = [aval_of(x) for x in leaves]
        *self.firsts, self.count = itertools.accumulate((math.prod(a.shape) for a in self.avals), initial=0)

    def vectors(self) -> Any:
        leaves = [apply(_unit_vectors, self.count, k, *a.type) for k, a in zip(self.firsts, self.avals)]
        return self.structure.unflatten(leaves)

    def blocks(self, x: Array, axis: int) -> list[Array]:
        """`x` has an entry per vector along `axis`. That axis becomes the shape of each leaf in turn."""
        parts = zip(self.firsts, self.avals)
        return [apply(_block, x, axis, first, aval.shape, weak=x._aval.weak) for first, aval in parts]


def _without_float0(derivatives: Any, values: Any) -> Any:
    """In a Jacobian, the block of an integer is zeros of its dtype."""
    leaves, structure = flatten_sorted(derivatives)
    pairs = zip(map(as_array, leaves), flatten_sorted(values)[0])
    blocks = [convert(d, aval_of(x).dtype) if d._aval.dtype is FLOAT0 else d for d, x in pairs]
    return structure.unflatten(blocks)


@overload
def jacfwd(
    fun: Untyped[P], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[Concatenate[Any, P], Any]: ...
@overload
def jacfwd(fun: Callable[Concatenate[Array, P], Array]) -> Callable[Concatenate[ArrayLike, P], Array]: ...
@overload
def jacfwd(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function[P, Any]: ...
def jacfwd(
    fun: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> AnyFunction:
    """Makes a function that returns the Jacobian of `fun`, in forward mode, which suits few inputs.

    Its shape is that of the result followed by that of the argument. For pytrees, it has the result's structure, with
    the argument's in place of each leaf. `argnums`, `has_aux` and `holomorphic` are as in `grad`.

    Examples:
        >>> tinyfn.jacfwd(fnp.cumsum)(fnp.zeros(2))
        Array([[1., 0.],
               [1., 1.]], dtype=float32)
    """

    @hiding_frames
    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        kind = "complex" if holomorphic else "real"
        partial, chosen = select_arguments("jacfwd", fun, argnums, args, kwargs, kind, allow_int=False)
        single = hasattr(argnums, "__index__")
        basis = _Basis(chosen[0] if single else tuple(chosen))

        def column(tangents: Any) -> tuple[Any, Any]:
            result, derivative, *aux = jvp(partial, chosen, [tangents] if single else tangents, has_aux)
            if holomorphic:
                check_differentiable("jacfwd", "result", result, kind)
            return _without_float0(derivative, result), aux

        columns, aux = vmap(column, out_axes=(-1, None), axis_size=basis.count)(basis.vectors())
        leaves, structure = flatten_sorted(columns)
        result = structure.unflatten([basis.structure.unflatten(basis.blocks(x, x.ndim - 1)) for x in leaves])
        return (result, *aux) if has_aux else result

    return jacobian


@overload
def jacrev(
    fun: Untyped[P],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Concatenate[Any, P], Any]: ...
@overload
def jacrev(fun: Callable[Concatenate[Array, P], Array]) -> Callable[Concatenate[ArrayLike, P], Array]: ...
@overload
def jacrev(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function[P, Any]: ...
def jacrev(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> AnyFunction:
    """Makes a function that returns the Jacobian of `fun`, in reverse mode, which suits few results.

    It is laid out as that of `jacfwd`: the result's axes come first. `argnums`, `has_aux` and `holomorphic` are as in
    `grad`. With `allow_int`, an argument may hold integers, whose blocks are integer zeros. `jacobian` is another name
    for this function.

    Examples:
        >>> tinyfn.jacrev(lambda x: x[:2] * x[2])(fnp.array([1.0, 2.0, 3.0]))
        Array([[3., 0., 1.],
               [0., 3., 2.]], dtype=float32)
    """

    @hiding_frames
    @wraps(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        kind = "complex" if holomorphic else "real or complex"
        partial, chosen = select_arguments("jacrev", fun, argnums, args, kwargs, kind, allow_int)
        value, pull, *aux = vjp(partial, *chosen, has_aux=has_aux)
        check_differentiable("jacrev", "result", value, "complex" if holomorphic else "real")
        basis = _Basis(value)
        rows = _without_float0(vmap(pull, axis_size=basis.count)(basis.vectors()), chosen)
        leaves, structure = flatten_sorted(rows[0] if hasattr(argnums, "__index__") else rows)
        blocks = [basis.blocks(x, 0) for x in leaves]
        by_result = [structure.unflatten([each[k] for each in blocks]) for k in range(len(basis.avals))]
        result = basis.structure.unflatten(by_result)
        return (result, *aux) if has_aux else result

    return jacobian


jacobian = jacrev


@overload
def hessian(
    fun: Untyped[P], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[Concatenate[Any, P], Any]: ...
@overload
def hessian(fun: Callable[Concatenate[Array, P], Array]) -> Callable[Concatenate[ArrayLike, P], Array]: ...
@overload
def hessian(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function[P, Any]: ...
def hessian(
    fun: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> AnyFunction:
    """Makes a function that returns the second derivatives of `fun`, as `jacfwd(jacrev(fun))` does.

    Their shape is that of the result, followed twice by that of the argument. The options are as in `grad`. For the
    Hessian's product with one vector, `jvp` of `grad` is far cheaper.

    Examples:
        >>> tinyfn.hessian(lambda x: x[0] ** 2 * x[1])(fnp.array([1.0, 3.0]))
        Array([[6., 2.],
               [2., 0.]], dtype=float32)
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
