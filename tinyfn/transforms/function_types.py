"""What lets a type checker follow a function's signature through a transform."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Never,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Aux = TypeVar("Aux")


class Untyped(Protocol[P]):
    """A function whose first parameter has no type, such as a lambda. `P` is its other parameters.

    A transform whose type depends on that parameter has an overload for this case first. `__call__` is overloaded
    only because pyright would otherwise give a lambda's parameter the type that stands here, and reject its body.
    """

    @overload
    def __call__(self, first: Never, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def __call__(self, first: object, /, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class Function(Protocol[P, R]):
    """A wrapper of a function, for the last of several overloads that return functions.

    If an argument's type holds an `Any`, mypy merges the results of all overloads that match. Were this one a plain
    `Callable` like the others, it would make an untyped function of them, and `--strict` would refuse to call that.
    """

    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Transformed(Generic[P, R]):
    """An object that stands for a function with parameters `P` and result `R`. In a class, it binds as a method."""

    if TYPE_CHECKING:  # `wraps` sets these.
        __name__: str
        __qualname__: str
        __wrapped__: Callable[..., Any]

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload  # For a function of unknown type, from which mypy would remove every positional parameter.
    def __get__(self: Transformed[..., Never], instance: object, owner: Any = None) -> Callable[..., Any]: ...
    @overload
    def __get__(
        self: Transformed[Concatenate[Any, Rest], T], instance: object, owner: Any = None
    ) -> Callable[Rest, T]: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)
