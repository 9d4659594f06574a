"""Traces a Python function over pytrees into a body: what jit, loops and custom rules begin with."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, ArrayType, Aval, Placeholder, ShapeDtypeStruct
from tinyfn.core.compile import driver
from tinyfn.core.convert import as_operand, aval_of
from tinyfn.core.counted_sizes import in_static_shapes
from tinyfn.core.pytree import TreeDef, flatten, flatten_sorted, leaf_names, with_sorted_keys
from tinyfn.core.trace import Trace
from tinyfn.ir import origins
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Function
from tinyfn.ir.origins import Origins

AnyFunction = Callable[..., Any]
F = TypeVar("F", bound=AnyFunction)
_Peek = Callable[[int], Array | None]  # Finds the value of the leaf with this number, if Python asks for it.


class Staged(NamedTuple):
    """A traced function."""

    body: Body  # From the arguments' leaves and `captured`, to the result's leaves and any effect's token.
    captured: list[Array]  # The arrays that the function closed over.
    structure: TreeDef  # Of the result.
    avals: list[Aval]  # Of the result's leaves.
    origins: Origins | None  # The user's lines, if a debugging tool was on.

    def apply(self, arguments: Sequence[Array], rule: Any = None) -> Any:
        """The function's result, as one FUNCTION node."""
        operands, weak = [*arguments, *self.captured], [aval.weak for aval in self.avals]
        with origins.of_new_use(self.origins):
            results = apply_multi_result(Function.of(self.body, rule=rule), operands, weak)
        return self.structure.unflatten(results)

    def runnable(self) -> Staged:
        """The function as it is compiled, which can no longer be differentiated. See `driver.runnable`."""
        with origins.recording(self.origins):
            body, constants = driver.runnable(self.body)
        return self._replace(body=body, captured=[*self.captured, *constants])


def flatten_arrays(tree: Any, caller: str, root: str) -> tuple[list[Array], TreeDef]:
    """The leaves as arrays. `root` is what an error calls the tree."""
    leaves, structure = flatten_sorted(tree)
    arrays = []
    for number, leaf in enumerate(leaves):
        try:
            arrays.append(as_operand(leaf))
        except TypeError:
            raise TypeError(
                f"{caller}: {leaf_names(structure, root)[number]} must be an array or a scalar, but is "
                f"{type(leaf).__name__}: {leaf!r:.60}. Other values can be closed over, or made static."
            ) from None
    return arrays, structure


def stage(
    transform: str,
    fun: AnyFunction,
    structure: TreeDef,
    avals: Sequence[Aval],
    peek: _Peek | None = None,
    *,
    is_call: bool = False,
) -> Staged:
    """Traces `fun` on positional arguments with this structure and these types of leaves.

    With `is_call`, the body will only be applied once for each call, as `jit`'s is. The sizes of its result may then
    depend on data.
    """
    with Trace(transform, fun) as trace:
        if peek is not None:
            trace.peek = lambda param: peek(param.arg.number)
        result = fun(*with_sorted_keys(structure).unflatten([trace.argument(aval) for aval in avals]))
        outputs, out_structure = flatten_arrays(result, trace.name, "result")
        if is_call and trace.sizes and (padded := in_static_shapes(trace, outputs, out_structure)):
            outputs, out_structure = flatten(padded)
        results = trace.finish(outputs)
    body, lines = Body(trace.params, results), trace.origins if trace.origins.complete else None
    return Staged(body, trace.captured, out_structure, [x._aval for x in outputs], lines)


def stage_call(
    transform: str, function: AnyFunction, structure: TreeDef, avals: Sequence[Aval], *, is_call: bool = False
) -> Staged:
    """Like `stage`, for a call with keyword arguments. `structure` is that of `(args, kwargs)`."""
    call = wraps(function)(lambda args, kwargs: function(*args, **kwargs))
    return stage(transform, call, structure, avals, is_call=is_call)


def wraps(function: Callable[..., Any]) -> Callable[[F], F]:
    """Gives a transformed function the name, docstring and signature of the original."""
    if not callable(function):
        raise TypeError(f"a transform needs a function, but got {type(function).__name__}: {function!r:.60}.")

    def decorate(transformed: F) -> F:
        if type(transformed) is FunctionType:  # It also shows the attributes that were given to the original.
            given = getattr(function, "__dict__", {})
            vars(transformed).update({name: x for name, x in given.items() if not name.startswith("_")})
        for name in functools.WRAPPER_ASSIGNMENTS:
            with contextlib.suppress(AttributeError, TypeError):  # A callable object may answer to any name.
                setattr(transformed, name, getattr(function, name))
        vars(transformed)["__wrapped__"] = function
        return transformed

    return decorate


def positional_names(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that can be given by position, as far as the function tells."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A builtin.
        return []
    return [p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]


def argument_names(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[str]:
    """What an error calls each leaf of `(args, kwargs)`."""
    names = dict(enumerate(positional_names(function)))
    named = [(names.get(n, f"args[{n}]"), x) for n, x in enumerate(args)] + sorted(kwargs.items())
    return [path for name, x in named for path in leaf_names(flatten(x)[1], name)]


def positions(argnums: Any, count: int, what: str) -> tuple[int, ...]:
    """One or several argument numbers, which may count from the end, among `count` positional arguments."""
    numbers = [n.__index__() for n in ([argnums] if hasattr(argnums, "__index__") else argnums)]
    if not all(-count <= n < count for n in numbers):
        raise TypeError(f"{what}={argnums} names an argument that is not among the {count} positional ones.")
    return tuple(n % count for n in numbers)


def with_replaced(function: AnyFunction, args: Sequence[Any], kwargs: Any, numbers: Sequence[int]) -> Any:
    """`function` of just the arguments at `numbers`, with the others fixed."""

    @wraps(function)
    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(numbers, chosen))
        return function(*(replaced.get(n, x) for n, x in enumerate(args)), **kwargs)

    return partial


def abstract(leaf: Any, caller: str) -> Aval:
    """The type of an array, a scalar, or any object with a shape and a dtype."""
    if not isinstance(leaf, Array | ArrayType) and hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        leaf = ShapeDtypeStruct(leaf.shape, leaf.dtype)
    return aval_of(leaf, caller)


def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Finds the shapes and dtypes that `fun(*args, **kwargs)` would return, without computing anything.

    An argument's leaf may be a `ShapeDtypeStruct` in place of an array, and each leaf of the result is one.

    Examples:
        >>> x = tinyfn.ShapeDtypeStruct((10**6, 3), "float32")
        >>> tinyfn.eval_shape(lambda x: x @ x.T, x).shape
        (1000000, 1000000)
    """
    leaves, structure = flatten((args, kwargs))

    avals = [abstract(x, "eval_shape") for x in leaves]
    with Trace("eval_shape", wraps(fun)(lambda: None)) as trace:
        given: Any = with_sorted_keys(structure).unflatten(map(trace.argument, avals))
        results, outline = flatten(fun(*given[0], **given[1]))
        # A type among the results stands for itself.
        result = outline.unflatten([Placeholder(x._aval) if isinstance(x, ArrayType) else x for x in results])
        outputs, outline = flatten_arrays(result, trace.name, "result")
        for x in outputs:
            trace.lift(x)  # It raises at a tracer that has escaped from another transform.
        trace.finish(())
    return outline.unflatten([ShapeDtypeStruct._of(x._aval) for x in outputs])
