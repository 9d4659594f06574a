"""Evaluates a body with NumPy: for eager operations, constant folding, and as the compiler's reference."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from tinyfn.ir.args import Shape, Type
from tinyfn.ir.body import Body, per_body
from tinyfn.ir.dtypes import DType
from tinyfn.ir.eval import numpy_ops
from tinyfn.ir.eval.callbacks import call_host
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.math import complex_math
from tinyfn.ir.nested import Nested, Role
from tinyfn.ir.ops import ELEMENTWISE, NESTED, VIEWS, Op
from tinyfn.ir.uop import UOp

RunNested = Callable[[UOp, Sequence[NDArray]], Sequence[NDArray]]
# A view is copied if the array that it keeps alive is larger than this many times its own size, plus this many bytes.
_KEPT_BY_VIEW, _FEW_BYTES = 8, 4096


class _Step(NamedTuple):
    """Computes one node. Values are kept in numbered slots: first the parameters, then one for each step."""

    function: Any  # What to call on the operands. For a nested node, the node itself.
    operands: tuple[int, ...]  # Their slots.
    shapes: tuple[Shape, ...] | None  # They are broadcast to these first. None if the function does that.
    dead: tuple[int, ...]  # The slots that no later step reads.


# The complex functions that use `complex_math`, since NumPy lacks them, loses digits or overflows early. It leaves
# the others to the C library, which is accurate.
_BY_FORMULA = frozenset({Op.RSQRT, Op.EXPM1, Op.LOG1P, Op.LOGISTIC, Op.ATAN2})


@cache
def _complex_formula(op: Op, dtype: DType, arity: int) -> Callable[..., NDArray]:
    """The formula that compiled code uses. It is built on scalars, and NumPy broadcasts each step."""
    formula = complex_math.FORMULAS[op]
    body = Body.of(lambda *zs: [complex_math.of_parts(formula, *zs)], [Type((), dtype)] * arity)
    steps, ((last, _),) = _plan(body)
    return lambda *zs: _run_steps(steps, zs)[last]


def _complex_quotient(dtype: DType, x: NDArray, y: NDArray) -> NDArray:
    """Equals `complex_math.divide` to the bit, but runs its steps for overflow and infinity only where needed."""
    a, b, c, d = x.real, x.imag, y.real, y.imag
    large = np.where(abs(c) >= abs(d), c, d)
    u, v = c / large, d / large  # One of these is 1, and the other Smith's ratio.
    scale = c * u + d * v
    quotient = numpy_ops.from_parts((a * u + b * v) / scale, (b * u - a * v) / scale)
    sound = np.isfinite(quotient) & np.isfinite(scale)
    if not sound.all():
        doubtful = (np.broadcast_to(z, quotient.shape)[~sound] for z in (x, y))
        quotient[~sound] = _complex_formula(Op.DIV, dtype, 2)(*doubtful)
    return quotient


_IN_CACHE = 8192  # Elements. A dozen temporaries of this size fit the second-level cache.


def _in_blocks(function: Callable[..., NDArray], *operands: NDArray) -> NDArray:
    """Applies an elementwise `function` of many steps a block at a time, so that its temporaries stay in cache."""
    if max(x.size for x in operands) <= _IN_CACHE:
        return function(*operands)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([*operands, None], flags, order="C", buffersize=_IN_CACHE) as blocks:
        for *parts, out in blocks:
            out[...] = function(*parts)
        return blocks.operands[-1]


def _function(node: UOp) -> Any:
    if node.op is Op.DIV and node.dtype.is_complex:
        return partial(_in_blocks, partial(_complex_quotient, node.dtype))
    if node.op in _BY_FORMULA and node.dtype.is_complex:
        return _complex_formula(node.op, node.dtype, len(node.src))
    if node.op in ELEMENTWISE:
        return numpy_ops.elementwise(node)
    if node.op is Op.GET:
        return lambda results: results[node.arg]
    if node.op is Op.CALL:
        return lambda *operands: call_host(node.arg, operands)
    return node if node.op in NESTED else numpy_ops.structural(node)


# The operations for which NumPy may return the memory of an operand.
_ALIASING = VIEWS | {Op.BITCAST, Op.REAL, Op.IMAG, Op.STOP_GRADIENT, Op.BARRIER}


def _scatters_in_place(body: Body) -> set[UOp]:
    """The SCATTERs that may overwrite their operand: another SCATTER made it, and no later step reads it."""
    if Op.SCATTER not in body.ops:
        return set()
    steps = {node: step for step, node in enumerate(body.nodes)}
    last_read: dict[UOp, float] = dict.fromkeys(body.results, math.inf)  # Directly, or through a view.
    for node, step in reversed(steps.items()):
        until = last_read.get(node, step) if node.op in _ALIASING else step
        if node.op in NESTED or node.op is Op.CALL:  # It may keep its operands, or return them.
            until = math.inf
        for x in node.src:
            last_read[x] = max(last_read.get(x, step), until)
    chained = [node for node in steps if node.op is Op.SCATTER and node.src[0].op is Op.SCATTER]
    return {node for node in chained if last_read[node.src[0]] == steps[node]}


@per_body
def _plan(body: Body) -> tuple[list[_Step], list[tuple[int, Shape]]]:
    """The steps that compute a body, and the slot and shape of each result."""
    nodes = [node for node in body.nodes if node.op is not Op.PARAM]
    slots = {node: slot for slot, node in enumerate([*body.params, *nodes])}
    needed, in_place = set(body.results), _scatters_in_place(body)
    steps = []
    for node in reversed(nodes):
        shapes = None if node.op in ELEMENTWISE or node.op is Op.GET else tuple(x.shape for x in node.src)
        dead = tuple(slots[x] for x in node.src if x not in needed)
        needed.update(node.src)
        function = partial(numpy_ops.scatter_in_place, node) if node in in_place else _function(node)
        steps.append(_Step(function, tuple(slots[x] for x in node.src), shapes, dead))
    return steps[::-1], [(slots[result], result.shape) for result in body.results]


def _full(value: Any, shape: Shape) -> NDArray:
    return np.asarray(value) if value.shape == shape else np.broadcast_to(value, shape)


def _run_steps(steps: list[_Step], inputs: Sequence[Any], run_nested: RunNested | None = None) -> list[Any]:
    """The value in each slot. Those that no result needs have been dropped."""
    values, run_nested = list(inputs), run_nested or interpret
    for function, slots, shapes, dead in steps:
        operands = [values[slot] for slot in slots]
        operands = operands if shapes is None else list(map(_full, operands, shapes))
        values.append(run_nested(function, operands) if type(function) is UOp else function(*operands))
        for slot in dead:
            values[slot] = None
    return values


@np.errstate(all="ignore")
def evaluate(body: Body, arguments: Sequence[NDArray], run_nested: RunNested | None = None) -> list[NDArray]:
    """The results may be views of the arguments. Nested nodes go to `run_nested`, or are interpreted."""
    steps, results = _plan(body)
    values = _run_steps(steps, arguments, run_nested)
    return [_full(values[slot], shape) for slot, shape in results]


with np.errstate(all="ignore"):
    _QUIET = contextvars.copy_context()  # Entering a copy of this takes a tenth of the time of `errstate`.


def _unbroadcast(x: UOp) -> UOp:
    """`x` without its outer EXPAND, if NumPy's own broadcasting would do the same."""
    is_trailing = x.op is Op.EXPAND and x.arg.axes == tuple(range(x.ndim - x.src[0].ndim, x.ndim))
    return x.src[0] if is_trailing else x


def compact(x: NDArray) -> NDArray:
    """`x` in row-major order, as native code reads it. A small view is copied, or it would keep a large array alive."""
    if x.base is not None and getattr(x.base, "nbytes", 0) > _KEPT_BY_VIEW * x.nbytes + _FEW_BYTES:
        return x.copy()
    return x if x.flags.c_contiguous else x.copy()


def _as_expression(body: Body) -> Callable[..., NDArray] | None:
    """If the result is one step on the parameters, combined with a constant, as a mean is: those two calls alone."""
    (node,) = body.results
    if node.op not in ELEMENTWISE or len(node.src) != 2 or node.src[1].op is not Op.CONST:
        return None
    first, second = node.src
    if first.src != body.params or first.op is Op.PARAM:
        return None
    inner, outer, constant = _function(first), _function(node), _function(second)()
    return lambda *arguments: outer(inner(*arguments), constant)


@per_body
def one_result(body: Body) -> Callable[..., NDArray]:
    """A quicker `evaluate`, for a body with one result and no nested node. The result is in row-major order."""
    steps, ((last, shape),) = _plan(body)
    (node,) = body.results
    operands = tuple(map(_unbroadcast, node.src)) if node.op in ELEMENTWISE else node.src
    is_one_step = steps and operands == body.params

    def in_turn(*arguments: NDArray) -> NDArray:
        return _run_steps(steps, arguments)[last]

    function = steps[-1].function if is_one_step else _as_expression(body) or in_turn

    def run(*arguments: NDArray) -> NDArray:
        result = _QUIET.copy().run(function, *arguments)
        if type(result) is not np.ndarray or result.shape != shape:
            result = _full(result, shape)
        return compact(result)

    return run


def interpret(node: UOp, operands: Sequence[NDArray]) -> list[NDArray]:
    """Runs a nested node as the Python loop or branch that defines it."""
    arg: Nested = node.arg
    if node.op is Op.FUNCTION or node.op is Op.COND:
        return evaluate(arg.bodies[int(operands[0]) if node.op is Op.COND else 0], operands)
    state = list(operands)
    outputs = [np.zeros(type.shape, type.dtype.storage) for type in arg.results]
    rows: Iterable[int] = reversed(range(arg.length)) if arg.reverse else range(arg.length)
    for row in takewhile(lambda _: state[0], count()) if node.op is Op.WHILE else rows:
        inputs = [x[row, ...] if role is Role.SLICE else x for x, role in zip(state, arg.inputs)]
        results = evaluate(arg.body, inputs)
        for output, result, role in zip(outputs, results, arg.outputs):
            if role is Role.SLICE:
                output[row] = result
            elif role is Role.WHOLE:
                output += result
        for i, o in arg.carries:
            state[i] = results[o]
    for i, o in arg.carries:
        outputs[o] = state[i]
    return outputs
