"""scan, while_loop, fori_loop and map."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, overload

from tinyfn.core.apply import apply, apply_multi_result
from tinyfn.core.array import Array, Aval, Literal
from tinyfn.core.config import settings
from tinyfn.core.convert import ArrayLike, as_array, aval_of, convert, promote
from tinyfn.core.promotion import default_dtype, join
from tinyfn.core.pytree import TreeDef, flatten, leaf_names
from tinyfn.core.trace import TOKEN, Tracer, known
from tinyfn.ir import build, dtypes
from tinyfn.ir.nested import Role, Scan, While
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import as_size, is_valid_shape, maximum
from tinyfn.lax.annotations import Carry, Container, HostValue, Row, Tree
from tinyfn.lax.control_flow.forwarding import around_loop
from tinyfn.lax.movement import stacked
from tinyfn.transforms.staging import Staged, flatten_arrays, stage, wraps
from tinyfn.transforms.vmap import vmap
from tinyfn.tree_util import tree_map


class _Promoted(Exception):
    """A Python scalar in the carry took the dtype that the body gives it, so tracing starts again."""

    def __init__(self, types: dict[int, tuple[dtypes.DType, bool]]) -> None:
        self.types = types  # By the number of a leaf: its new dtype, and whether that is weak.


class _Carry:
    """A loop's first carry, and the check that its body keeps that type."""

    def __init__(self, loop: str, init: Any) -> None:
        self.loop = loop
        self.leaves, self.structure = flatten_arrays(init, loop, "init")

    def checked(self, carry: Any) -> list[Array]:
        leaves, structure = flatten_arrays(carry, self.loop, "carry")
        if structure != self.structure:
            raise TypeError(
                f"{self.loop}: the body must keep the carry's structure, but takes {self.structure} "
                f"and returns {structure}."
            )
        changed = [
            k for k, (old, new) in enumerate(zip(self.leaves, leaves)) if old._aval[:2] != new._aval[:2]
        ]
        promoted = {}
        for k in changed:
            old, new = self.leaves[k]._aval, leaves[k]._aval
            if (
                old.weak
                and new.dtype is not dtypes.key
                and (joined := join([old[1:], new[1:]]))[0] is not old.dtype
            ):
                promoted[k] = joined
        if promoted:
            raise _Promoted(promoted)
        if changed:
            names = leaf_names(structure, "carry")
            found = [
                f"{names[k]} goes in as {self.leaves[k]._aval} and comes out as {leaves[k]._aval}"
                for k in changed
            ]
            raise TypeError(
                f"{self.loop}: the body must keep the carry's shapes and dtypes, but {'; '.join(found)}. "
                "Give the initial value the type that the body returns."
            )
        return leaves

    def stage(self, step: Callable[..., Any], before: Sequence[Aval], after: Sequence[Aval]) -> Staged:
        """Traces `step` on flat arguments, of which the carry's leaves are in the middle."""
        while True:
            avals = [*before, *(x._aval for x in self.leaves), *after]
            try:
                return stage(self.loop, step, flatten(tuple(range(len(avals))))[1], avals)
            except _Promoted as promoted:
                for k, (dtype, weak) in promoted.types.items():
                    self.leaves[k] = convert(self.leaves[k], dtype, weak)


def _loop(
    kind: type[Scan | While], staged: Staged, carries: Sequence[Array], rows: Sequence[Array], **options: Any
) -> list[Array]:
    """Effects are one more carry."""
    carried = (Role.CARRY,) * len(carries)
    shared = tuple(Role.CARRY if x is TOKEN else Role.WHOLE for x in staged.captured)
    outputs = (
        carried + (Role.SLICE,) * (len(staged.avals) - len(carries)) + (Role.CARRY,) * (Role.CARRY in shared)
    )
    arg = kind((staged.body,), carried + (Role.SLICE,) * len(rows) + shared, outputs, **options)
    operands = [*carries, *rows, *staged.captured]
    return around_loop(arg, operands, apply_multi_result(arg, operands, [aval.weak for aval in staged.avals]))


def _count(name: str, value: Any) -> int:
    """An option that must be known while tracing, and cannot be negative."""
    count = as_size(value.item() if isinstance(value, Array) else value)
    if not is_valid_shape([count]):
        raise ValueError(f"{name} cannot be negative, but is {count}.")
    return count


def _length(rows: Sequence[Array], structure: TreeDef, length: Any) -> int:
    found = {} if length is None else {_count("scan: length", length): f"length is {length}"}
    for number, x in enumerate(rows):
        if not x.shape:
            raise ValueError(f"scan: {leaf_names(structure, 'xs')[number]} is a scalar, so it has no rows.")
        if x.shape[0] not in found:
            found[x.shape[0]] = f"{leaf_names(structure, 'xs')[number]} has shape {x.shape}"
    if len(found) != 1:
        lengths = ", and ".join(found.values()) or "has no xs and no length"
        raise ValueError(f"scan needs one number of steps, but {lengths}.")
    return next(iter(found))


def _pair(result: Any) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"scan: the body must return a pair (carry, y), but returned {result!r:.80}.")
    return result


def _scan_in_python(
    f: Callable[[Any, Any], Any], carry: _Carry, rows: Sequence[Array], structure: TreeDef, order: range
) -> tuple[Any, Any]:
    state, ys = carry.structure.unflatten(carry.leaves), {}
    for k in order:
        state, ys[k] = _pair(f(state, structure.unflatten([x[k] for x in rows])))

    def stack(*column: Any) -> Array:
        parts = promote("scan", *column)  # A carry that begins as a Python scalar may change its dtype.
        return apply(stacked, parts, 0, weak=parts[0]._aval.weak)

    return state, tree_map(stack, *(ys[k] for k in sorted(ys)))


@overload
def scan(
    f: Callable[[Array, Row], tuple[Array | HostValue, Tree]],
    init: ArrayLike,
    xs: Row | HostValue | Container | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Array, Tree]: ...
@overload
def scan(
    f: Callable[[Carry, Row], tuple[Carry, Tree]],
    init: Carry,
    xs: Row | HostValue | Container | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Carry, Tree]: ...
@overload
def scan(
    f: Callable[[Any, Row], tuple[Carry, Tree]],
    init: Container,
    xs: Row | HostValue | Container | None = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Carry, Tree]: ...
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`, and returns the last carry and the stacked `y`.

    `f` is traced into one native loop, so compiling takes as long for a million steps as for two. The carry, `xs`
    and `y` may each be an array, a pytree of arrays, or None.

    Args:
        f: The step. It must return a carry with the structure, shapes and dtypes of the one that it gets.
        init: The first carry. A Python scalar in it takes the dtype that `f` gives it.
        xs: What to step through, along the first axis of each array. With None, `f` gets None and `length` is
            needed.
        length: The number of steps, which cannot be traced. If there are `xs`, it must agree with them.
        reverse: Whether to visit the rows from last to first. Each `y` is still stored at the row of its `x`.
        unroll: Changes nothing, unlike in JAX: a step of a native loop has no overhead to spread.
        _split_transpose: Changes nothing, as the compiler decides which parts of the backward pass leave the loop.

    Examples:
        >>> def deposit(balance, amount):
        ...     return 2 * balance + amount, balance
        >>> final, history = lax.scan(deposit, fnp.zeros(()), fnp.array([1.0, 0.0, 3.0]))
        >>> final
        Array(7., dtype=float32)
        >>> history
        Array([0., 1., 2.], dtype=float32)
    """
    _count("scan: unroll", unroll)
    carry, wrapped = _Carry("scan", init), wraps(f)
    rows, structure = flatten_arrays(xs, "scan", "xs")
    steps, count = _length(rows, structure, length), len(carry.leaves)
    if settings.disable_jit and steps:
        return _scan_in_python(f, carry, rows, structure, range(steps)[:: -1 if reverse else 1])

    @wrapped
    def step(*leaves: Array) -> tuple[list[Array], Any]:
        state, y = _pair(f(carry.structure.unflatten(leaves[:count]), structure.unflatten(leaves[count:])))
        return carry.checked(state), y

    staged = carry.stage(step, [], [x._aval._replace(shape=x.shape[1:]) for x in rows])
    results = _loop(Scan, staged, carry.leaves, rows, length=steps, reverse=bool(reverse))
    final, outputs = staged.structure.unflatten(results)
    return carry.structure.unflatten(final), outputs


def _predicate(value: Any) -> Array:
    leaves, structure = flatten_arrays(value, "while_loop", "the condition")
    if not structure.is_leaf() or not leaves or leaves[0]._aval[:2] != ((), dtypes.bool_):
        shown = structure.unflatten([x._aval for x in leaves])
        raise TypeError(f"while_loop: the condition must return a boolean scalar, but returned {shown}.")
    return leaves[0]


@overload
def while_loop(
    cond_fun: Callable[[Array], ArrayLike], body_fun: Callable[[Array], ArrayLike], init_val: ArrayLike
) -> Array: ...
@overload
def while_loop(
    cond_fun: Callable[[Carry], ArrayLike], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry: ...
@overload
def while_loop(
    cond_fun: Callable[[Any], ArrayLike], body_fun: Callable[[Any], Carry], init_val: Container
) -> Carry: ...
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Starts from `init_val`, repeats `val = body_fun(val)` while `cond_fun(val)` is true, and returns `val`.

    Use it when the number of steps depends on traced values. `val` is an array or a pytree, whose structure, shapes
    and dtypes `body_fun` must keep. `cond_fun` returns a boolean scalar. Under `vmap`, each member stops at its own
    step.

    Unlike JAX's, this loop has a derivative in reverse mode too, in bounded memory.

    Examples:
        >>> def double_up_to_100(x):
        ...     return lax.while_loop(lambda v: v < 100, lambda v: 2 * v, x)
        >>> float(double_up_to_100(3.0))
        192.0
        >>> float(tinyfn.grad(double_up_to_100)(3.0))
        64.0
    """
    carry, first = _Carry("while_loop", init_val), None
    if settings.disable_jit:
        state = carry.structure.unflatten(carry.leaves)
        while (goes_on := known(first := as_array(cond_fun(state), "while_loop"))) is not None:
            if not goes_on:
                return state
            state = body_fun(state)
        # Members of a vmap may disagree, so the other steps are traced.
        carry, first = _Carry("while_loop", state), _predicate(first)

    @wraps(body_fun)
    def step(_: Array, *leaves: Array) -> list[Array]:
        new = carry.checked(body_fun(carry.structure.unflatten(leaves)))
        seen = [convert(x, *old._aval[1:]) for x, old in zip(new, leaves)]
        return [_predicate(cond_fun(carry.structure.unflatten(seen))), *new]

    staged = carry.stage(step, [Aval((), dtypes.bool_)], [])
    if first is None:
        first = _predicate(cond_fun(carry.structure.unflatten(carry.leaves)))
    return carry.structure.unflatten(_loop(While, staged, [first, *carry.leaves], [])[1:])


def _bounds(lower: Any, upper: Any) -> list[Array]:
    """In one dtype that holds both. Promotion alone would wrap 256 beside a uint8, and -1 beside a uint32."""
    bounds = promote("fori_loop", lower, upper)
    dtype = bounds[0]._aval.dtype
    if dtype.is_integer and any(type(x) is int and dtype.round(x) != x for x in (lower, upper)):
        return [convert(as_array(x), default_dtype(int)) for x in (lower, upper)]
    return bounds


# The index is an `Array`. It is `Any` here because programs written for JAX often declare it an `int`.
@overload
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, Array], ArrayLike],
    init_val: ArrayLike,
    *,
    unroll: int | bool | None = None,
) -> Array: ...
@overload
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, Carry], Carry],
    init_val: Carry,
    *,
    unroll: int | bool | None = None,
) -> Carry: ...
@overload
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, Any], Carry],
    init_val: Container,
    *,
    unroll: int | bool | None = None,
) -> Carry: ...
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Starts from `init_val`, repeats `val = body_fun(i, val)` for `i` in `range(lower, upper)`, and returns `val`.

    `i` is a traced scalar. `val` is an array or a pytree, whose structure, shapes and dtypes `body_fun` must keep.
    With bounds that are known this is a `scan`, and with traced ones a `while_loop`.

    Unlike in JAX, reverse mode works with traced bounds too, two float bounds visit every `lower + k` below
    `upper`, and `unroll` changes nothing.

    Examples:
        >>> int(lax.fori_loop(1, 5, lambda i, product: product * i, 1))
        24
    """
    start, stop = _bounds(lower, upper)
    _count("fori_loop: unroll", 0 if unroll is None else unroll)
    if all(not x.shape and x.dtype.is_float for x in (aval_of(lower), aval_of(upper))):
        return _over_floats(start, stop, body_fun, init_val)
    if start.shape or stop.shape or not start._aval.dtype.is_integer:
        raise TypeError(
            f"fori_loop: the bounds must be integer scalars, or both floats, but are {start._aval} and {stop._aval}."
        )
    carry = _Carry("fori_loop", init_val)
    one = Literal(1, start._aval.dtype, True)
    static = [as_size(x) for x in (lower, upper) if not isinstance(x, Tracer)]
    if settings.disable_jit and known(start) is not None and known(stop) is not None:
        state = carry.structure.unflatten(carry.leaves)
        for i in range(start, stop):
            state = body_fun(Literal(i, *start._aval[1:]), state)
        return state

    @wraps(body_fun)
    def step(i: Array, *leaves: Array) -> list[Array]:
        new = carry.checked(body_fun(i, carry.structure.unflatten(leaves)))
        return [i + one, *new]

    @wraps(body_fun)
    def step_and_test(_: Array, i: Array, *leaves: Array) -> list[Array]:
        following, *new = step(i, *leaves)
        return [following < stop, following, *new]

    if len(static) == 2:
        staged = carry.stage(step, [start._aval], [])
        results = _loop(Scan, staged, [start, *carry.leaves], [], length=maximum(static[1] - static[0], 0))[
            1:
        ]
    else:
        staged = carry.stage(step_and_test, [Aval((), dtypes.bool_), start._aval], [])
        results = _loop(While, staged, [start < stop, start, *carry.leaves], [])[2:]
    return carry.structure.unflatten(results)


def _over_floats(start: Array, stop: Array, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """Visits `start`, `start + 1` and so on below `stop`. An integer counts the steps: a float could stall."""
    wide = dtypes.float32 if start._aval.dtype.is_narrow_float else start._aval.dtype
    first = convert(start, wide)

    @wraps(body_fun)
    def step(k: Array, val: Any) -> Any:
        return body_fun(convert(first + convert(k, wide), *start._aval[1:]), val)

    if isinstance(start, Tracer) or isinstance(stop, Tracer):
        steps: Any = convert(apply(build.elementwise, Op.CEIL, convert(stop, wide) - first), dtypes.int32)
    else:
        steps = math.ceil(float(stop) - float(start))
    return fori_loop(0, steps, step, init_val)


@overload
def map(f: Callable[[Row], Tree | HostValue], xs: Row, *, batch_size: int | None = None) -> Tree: ...
@overload
def map(
    f: Callable[[Any], Tree | HostValue], xs: HostValue | Container, *, batch_size: int | None = None
) -> Tree: ...
def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Applies `f` to each row of `xs`, one after another, and stacks the results.

    It gives what `vmap(f)(xs)` gives, in the memory of one row. `xs` and the result of `f` may be pytrees. With
    `batch_size`, that many rows are computed together, and 0 means all of them.

    Examples:
        >>> lax.map(lambda row: row.max() - row.min(), fnp.array([[1, 5], [7, 4], [2, 2]]))
        Array([4, 3, 0], dtype=int32)
    """
    if batch_size is not None:
        return vmap(f, batch_size=batch_size or None)(xs)
    return scan(wraps(f)(lambda _, x: (None, f(x))), None, xs)[1]
