"""Derivatives with respect to sparse arrays. Each has its argument's indices, which are held fixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from tinyfn.core.tracebacks import hiding_frames
from tinyfn.experimental.sparse.base import JAXSparse
from tinyfn.transforms.autodiff import derivatives, jacobians
from tinyfn.transforms.staging import AnyFunction, positions, with_replaced, wraps
from tinyfn.tree_util import tree_flatten

_P = ParamSpec("_P")
_First = TypeVar("_First")
_Out = TypeVar("_Out")


class _ForwardOptions(TypedDict, total=False):
    holomorphic: bool


class _ReverseOptions(_ForwardOptions, total=False):
    allow_int: bool


def is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


class _ByValues:
    """A call whose chosen arguments are a list of arrays, in which a sparse one is represented by its values."""

    def __init__(self, caller: str, fun: AnyFunction, argnums: Any, args: Sequence[Any], kwargs: Any) -> None:
        numbers = positions(argnums, len(args), f"{caller}: argnums")
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"{caller}: argnums={argnums} names an argument twice.")
        self._function, self._is_single = (
            with_replaced(fun, args, kwargs, numbers),
            hasattr(argnums, "__index__"),
        )
        self._leaves, self._structure = tree_flatten(tuple([args[n] for n in numbers]), is_sparse)
        self.values = [x.data if is_sparse(x) else x for x in self._leaves]

    def _arguments(self, values: Sequence[Any]) -> Any:
        leaves = [x._with_data(new) if is_sparse(x) else new for x, new in zip(self._leaves, values)]
        return self._structure.unflatten(leaves)

    def __call__(self, values: Sequence[Any]) -> Any:
        return self._function(*self._arguments(values))

    def derivative(self, values: Sequence[Any]) -> Any:
        """Derivatives with respect to `self.values`, in the form of the chosen arguments."""
        return self._arguments(values)[0] if self._is_single else self._arguments(values)


@overload
def value_and_grad(
    fun: Callable[Concatenate[_First, _P], _Out],
    argnums: Literal[0] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> Callable[Concatenate[_First, _P], tuple[_Out, _First]]: ...
@overload
def value_and_grad(
    fun: Callable[_P, _Out],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> Callable[_P, tuple[_Out, Any]]: ...
def value_and_grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> AnyFunction:
    """`tinyfn.value_and_grad`, where the gradient of a sparse array is sparse and has the same indices."""

    @hiding_frames
    @wraps(fun)
    def differentiated(*args: Any, **keywords: Any) -> tuple[Any, Any]:
        call = _ByValues("sparse.grad", fun, argnums, args, keywords)
        value, gradients = derivatives.value_and_grad(call, has_aux=has_aux, **kwargs)(call.values)
        return value, call.derivative(gradients)

    return differentiated


@overload
def grad(
    fun: Callable[Concatenate[_First, _P], Any],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
    **kwargs: Unpack[_ReverseOptions],
) -> Callable[Concatenate[_First, _P], _First]: ...
@overload
def grad(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> Callable[_P, Any]: ...
def grad(
    fun: AnyFunction,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> AnyFunction:
    """`tinyfn.grad`, where the gradient of a sparse array is sparse and has the same indices.

    Only the stored values are varied, so an element that is not stored has no gradient.

    Examples:
        >>> from tinyfn.experimental import sparse
        >>> A = sparse.BCOO.fromdense(fnp.eye(2))
        >>> sparse.grad(lambda A: (A @ fnp.array([3.0, 4.0])).sum())(A).todense()
        Array([[3., 0.],
               [0., 4.]], dtype=float32)
    """
    both = value_and_grad(fun, argnums, has_aux, **kwargs)

    @hiding_frames
    @wraps(fun)
    def gradient(*args: Any, **keywords: Any) -> Any:
        value, gradients = both(*args, **keywords)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def _jacobian(
    transform: Callable[..., AnyFunction],
    fun: AnyFunction,
    argnums: Any,
    has_aux: bool,
    options: _ForwardOptions,
) -> AnyFunction:
    caller = f"sparse.{transform.__name__}"

    @hiding_frames
    @wraps(fun)
    def jacobian(*args: Any, **keywords: Any) -> Any:
        call, structures = _ByValues(caller, fun, argnums, args, keywords), []

        def flat(values: Sequence[Any]) -> tuple[list[Any], Any]:
            result, aux = call(values) if has_aux else (call(values), None)
            leaves, structure = tree_flatten(result, is_sparse)
            if any(map(is_sparse, leaves)):
                raise TypeError(
                    f"{caller}: the function's result must be dense. Return its .data or .todense()."
                )
            structures.append(structure)
            return leaves, aux

        rows, aux = transform(flat, has_aux=True, **options)(call.values)
        result = structures[0].unflatten([call.derivative(row) for row in rows])
        return (result, aux) if has_aux else result

    return jacobian


def jacfwd(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ForwardOptions],
) -> Callable[_P, Any]:
    """`tinyfn.jacfwd`. For a sparse argument the Jacobian is sparse, with the result's axes as batch axes."""
    return _jacobian(jacobians.jacfwd, fun, argnums, has_aux, kwargs)


def jacrev(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **kwargs: Unpack[_ReverseOptions],
) -> Callable[_P, Any]:
    """`tinyfn.jacrev`. For a sparse argument the Jacobian is sparse, with the result's axes as batch axes."""
    return _jacobian(jacobians.jacrev, fun, argnums, has_aux, kwargs)
