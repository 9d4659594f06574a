"""Evaluates a body with NumPy: for eager operations, constant folding, and as the compiler's reference."""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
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
# A view may keep alive so many times its own size, and so many bytes more.
_KEPT_BY_VIEW, _FEW_BYTES = 8, 4096


class _Step(NamedTuple):
    function: Any  # For a nested node, the node.
    operands: tuple[int, ...]  # Slots.
    shapes: tuple[Shape, ...] | None  # None where operands need only broadcast to their shapes.
    dead: tuple[int, ...]  # The slots that no later step reads.


# On complex numbers NumPy lacks these, or loses digits or overflows early. It leaves the other elementary
# functions to the C library, which is accurate.
_BY_FORMULA = frozenset({Op.RSQRT, Op.EXPM1, Op.LOG1P, Op.LOGISTIC, Op.ATAN2})


@functools.cache
def _complex_formula(op: Op, dtype: DType, arity: int) -> Callable[..., NDArray]:
    """The formula that compiled code uses. It is built on scalars, and NumPy broadcasts each step."""
    formula = complex_math.FORMULAS[op]
    body = Body.of(lambda *zs: [complex_math.of_parts(formula, *zs)], [Type((), dtype)] * arity)
    steps, ((last, _),) = _plan(body)
    return lambda *zs: _run_steps(steps, zs)[last]


def _complex_quotient(dtype: DType, x: NDArray, y: NDArray) -> NDArray:
    """`complex_math.divide` to the bit. Its steps for overflow and infinity run only where they are needed."""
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
    """An elementwise `function` of many steps, whose result has the dtype of its operands."""
    if max(x.size for x in operands) <= _IN_CACHE:
        return function(*operands)
    with np.nditer(
        [*operands, None], ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=_IN_CACHE
    ) as blocks:
        for *parts, out in blocks:
            out[...] = function(*parts)
        return blocks.operands[-1]


def _function(node: UOp) -> Any:
    if node.op is Op.DIV and node.dtype.is_complex:
        return functools.partial(_in_blocks, functools.partial(_complex_quotient, node.dtype))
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
        may_keep = node.op in NESTED or node.op is Op.CALL
        until = math.inf if may_keep else last_read.get(node, step) if node.op in _ALIASING else step
        for x in node.src:
            last_read[x] = max(last_read.get(x, step), until)
    return {
        node
        for node, step in steps.items()
        if node.op is Op.SCATTER and node.src[0].op is Op.SCATTER and last_read[node.src[0]] == step
    }


@per_body
def _plan(body: Body) -> tuple[list[_Step], list[tuple[int, Shape]]]:
    nodes = [node for node in body.nodes if node.op is not Op.PARAM]
    slots = {node: slot for slot, node in enumerate([*body.params, *nodes])}
    needed, in_place = set(body.results), _scatters_in_place(body)
    steps = []
    for node in reversed(nodes):
        shapes = None if node.op in ELEMENTWISE or node.op is Op.GET else tuple(x.shape for x in node.src)
        dead = tuple(slots[x] for x in node.src if x not in needed)
        needed.update(node.src)
        function = (
            functools.partial(numpy_ops.scatter_in_place, node) if node in in_place else _function(node)
        )
        steps.append(_Step(function, tuple(slots[x] for x in node.src), shapes, dead))
    return steps[::-1], [(slots[result], result.shape) for result in body.results]


def _full(value: Any, shape: Shape) -> NDArray:
    return np.asarray(value) if value.shape == shape else np.broadcast_to(value, shape)


def _run_steps(
    steps: list[_Step], arguments: Sequence[Any], run_nested: RunNested | None = None
) -> list[Any]:
    """The value in each slot. Those that no result needs have been dropped."""
    values = list(arguments)
    for function, slots, shapes, dead in steps:
        operands = [values[slot] for slot in slots]
        operands = operands if shapes is None else list(map(_full, operands, shapes))
        values.append(
            (run_nested or interpret)(function, operands) if type(function) is UOp else function(*operands)
        )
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
    """Without a broadcast that NumPy would do anyway."""
    is_trailing = x.op is Op.EXPAND and x.arg.axes == tuple(range(x.ndim - x.src[0].ndim, x.ndim))
    return x.src[0] if is_trailing else x


def compact(x: NDArray) -> NDArray:
    """`x` in row-major order, as native code reads it. A small view is copied, or it would keep a large array alive."""
    if x.base is not None and getattr(x.base, "nbytes", 0) > _KEPT_BY_VIEW * x.nbytes + _FEW_BYTES:
        return x.copy()
    return x if x.flags.c_contiguous else x.copy()


@per_body
def one_result(body: Body) -> Callable[..., NDArray]:
    """A quicker `evaluate`, for a first-order body with one result. That is dense."""
    steps, ((last, shape),) = _plan(body)
    (node,) = body.results
    operands = tuple(map(_unbroadcast, node.src)) if node.op in ELEMENTWISE else node.src
    is_one_step = steps and operands == body.params
    function = steps[-1].function if is_one_step else lambda *xs: _run_steps(steps, xs)[last]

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
    rows = iter(range(arg.length)[:: -1 if arg.reverse else 1])
    row: int | None = 0
    while state[0] if node.op is Op.WHILE else (row := next(rows, None)) is not None:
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
