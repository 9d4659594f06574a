"""cond and switch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVarTuple, overload

from tinyfn.core.apply import apply, apply_multi_result
from tinyfn.core.array import Array
from tinyfn.core.config import settings
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.pytree import TreeDef, leaf_names
from tinyfn.core.trace import TOKEN, Trace, known
from tinyfn.ir import build, dtypes
from tinyfn.ir.body import Body
from tinyfn.ir.nested import Cond
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import Container, HostValue, Tree
from tinyfn.lax.control_flow.forwarding import around_branches
from tinyfn.lax.operands import ORDERED, checked
from tinyfn.transforms.staging import flatten_arrays, wraps

Branch = Callable[..., Any]
_Operands = TypeVarTuple("_Operands")
_NOT_GIVEN: Any = object()


def _truth(x: UOp) -> UOp:
    return build.cast(build.cast(x, dtypes.bool_), dtypes.int32)


def _in_range(x: UOp, count: int) -> UOp:
    return build.cast(build.clamp(x, 0, min(count - 1, int(x.dtype.highest.real))), dtypes.int32)


def _check_agree(caller: str, names: Sequence[str], outputs: Sequence[tuple[list[Array], TreeDef]]) -> None:
    first, structure = outputs[0]
    for name, (leaves, other) in zip(names, outputs):
        if other != structure:
            raise TypeError(
                f"{caller}: {names[0]} returns the structure {structure}, but {name} returns {other}."
            )
        for number, (a, b) in enumerate(zip(first, leaves)):
            if a._aval[:2] != b._aval[:2]:
                raise TypeError(
                    f"{caller}: the branches must return equal shapes and dtypes, but "
                    f"{leaf_names(structure, 'result')[number]} is {a._aval} in {names[0]} "
                    f"and {b._aval} in {name}."
                )


def _branch(caller: str, index: Array, branches: dict[str, Branch], operands: Sequence[Any]) -> Any:
    """The branches share one trace, so that they have the same parameters."""
    leaves, structure = flatten_arrays(tuple(operands), caller, "operands")
    functions = list(branches.values())
    for name, function in branches.items():
        if not callable(function):
            raise TypeError(f"{caller}: {name} must be a function, but is {type(function).__name__}.")
    if settings.disable_jit and (chosen := known(index)) is not None:  # Members of a vmap may disagree.
        return functions[chosen](*structure.unflatten(leaves))
    outputs, tokens = [], []
    with Trace(caller, functions[-1]) as trace:
        trace.argument(index._aval)
        for name, function in branches.items():
            trace.token = TOKEN
            outputs.append(
                flatten_arrays(function(*structure.unflatten(leaves)), f"{caller}'s {name}", "result")
            )
            tokens.append(trace.token)
        _check_agree(caller, list(branches), outputs)
        has_effects = any(token is not TOKEN for token in tokens)
        results = [
            trace.closed(arrays + [token] * has_effects) for (arrays, _), token in zip(outputs, tokens)
        ]
    # As in JAX, the first branch decides, which for `cond` is the false one. A check that returns its operand
    # unless it raises then leaves that weak.
    weak = [x._aval.weak for x in outputs[0][0]]
    arg = Cond.of(*(Body(trace.params, each) for each in results))
    sources = [index, *trace.captured]
    return outputs[0][1].unflatten(around_branches(arg, sources, apply_multi_result(arg, sources, weak)))


def _of_operand(function: Branch, number: int) -> Branch:
    return wraps(function)(lambda *operands: function(operands[number]))


# The second and third forms admit operands that hold Python or NumPy values, which a branch gets as arrays.
@overload
def cond(
    pred: ArrayLike,
    true_fun: Callable[[*_Operands], Tree | HostValue],
    false_fun: Callable[[*_Operands], Tree | HostValue],
    *operands: *_Operands,
) -> Tree: ...
@overload
def cond(
    pred: ArrayLike,
    true_fun: Callable[[Any], Tree | HostValue],
    false_fun: Callable[[Any], Tree | HostValue],
    x: HostValue | Container,
    /,
) -> Tree: ...
@overload
def cond(
    pred: ArrayLike,
    true_fun: Callable[..., Tree | HostValue],
    false_fun: Callable[..., Tree | HostValue],
    x: object,
    y: object,
    /,
    *operands: object,
) -> Tree: ...
@overload
def cond(
    pred: ArrayLike,
    true_fun: Callable[[Any], Tree | HostValue],
    false_fun: Callable[[Any], Tree | HostValue],
    *,
    operand: object,
) -> Tree: ...
def cond(pred: Any, true_fun: Any, false_fun: Branch, *operands: Any, operand: Any = _NOT_GIVEN) -> Any:  # type: ignore[misc]
    """Returns `true_fun(*operands)` if the scalar `pred` is true or not zero, and otherwise `false_fun(*operands)`.

    This is an `if` whose condition may be traced. Both functions are traced, and must return the same structure,
    shapes and dtypes, but only the chosen one runs. They may also close over arrays. Under `vmap`, a branch that a
    member does not take has no effect on that member, whereas JAX runs both.

    Two older forms work too: `operand=x` for one operand, and `cond(pred, x, true_fun, y, false_fun)`, where each
    branch has its own.

    Examples:
        >>> @tinyfn.jit
        ... def collatz(n):
        ...     return lax.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n)
        >>> int(collatz(10)), int(collatz(5))
        (5, 16)
    """
    if not callable(true_fun) and callable(false_fun) and len(operands) == 2 and callable(operands[1]):
        branches = _of_operand(false_fun, 0), _of_operand(operands[1], 1)
        (true_fun, false_fun), operands = branches, (true_fun, operands[0])
    pred = as_array(pred, "cond")
    if pred.shape:
        raise TypeError(f"cond: the predicate must be a scalar, but is {pred._aval}. For arrays, use where.")
    checked("cond", ORDERED, pred)
    operands = operands if operand is _NOT_GIVEN else (*operands, operand)
    return _branch("cond", apply(_truth, pred), {"false_fun": false_fun, "true_fun": true_fun}, operands)


@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[[*_Operands], Tree | HostValue]], *operands: *_Operands
) -> Tree: ...
@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[[Any], Tree | HostValue]], x: HostValue | Container, /
) -> Tree: ...
@overload
def switch(
    index: ArrayLike,
    branches: Sequence[Callable[..., Tree | HostValue]],
    x: object,
    y: object,
    /,
    *operands: object,
) -> Tree: ...
@overload
def switch(
    index: ArrayLike, branches: Sequence[Callable[[Any], Tree | HostValue]], *, operand: object
) -> Tree: ...
def switch(index: Any, branches: Sequence[Branch], *operands: Any, operand: Any = _NOT_GIVEN) -> Any:  # type: ignore[misc]
    """Returns `branches[index](*operands)`, for an integer scalar `index` that may be traced.

    An index out of range is clamped, so a negative one picks the first branch. Every branch is traced, and all must
    return the same structure, shapes and dtypes, but only the chosen one runs. `operand=x` is an older way to pass
    one operand.

    Examples:
        >>> branches = [fnp.min, fnp.sum, fnp.max]
        >>> lax.switch(1, branches, fnp.array([2, 3, 4]))
        Array(9, dtype=int32)
        >>> lax.switch(99, branches, fnp.array([2, 3, 4]))
        Array(4, dtype=int32)
    """
    index, named = as_array(index, "switch"), {f"branch {k}": branch for k, branch in enumerate(branches)}
    if index.shape or not index._aval.dtype.is_integer:
        raise TypeError(f"switch: the index must be an integer scalar, but is {index._aval}.")
    if not named:
        raise ValueError("switch needs at least one branch.")
    operands = operands if operand is _NOT_GIVEN else (*operands, operand)
    return _branch("switch", apply(_in_range, index, len(named)), named, operands)
