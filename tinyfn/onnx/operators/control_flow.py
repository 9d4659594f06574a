"""If, Loop and Scan."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.counted_sizes import size_from
from tinyfn.ir.sizes import is_dynamic, maximum
from tinyfn.onnx.evaluate import Closure
from tinyfn.onnx.rules import Control, Raw, rule
from tinyfn.onnx.values import (
    ShapeDependsOnData,
    Value,
    as_array,
    constant,
    items_of,
)
from tinyfn.transforms.staging import eval_shape

# A loop that may stop early stacks its outputs up to its trip count. One above this stands for "no limit".
_MOST_STACKED_STEPS = 2**24


def _arrays(values: Sequence[Value]) -> list[Array]:
    return [as_array(x) for x in values]


def _scalar(x: Value) -> Array:
    return as_array(x).reshape(())


def _known(x: Value) -> Any:
    """The one element of a condition or a count, or None if it is traced."""
    if math.prod(x.shape) != 1:
        raise ValueError(f"a condition or a count must be one value, but has the shape {x.shape}.")
    return (items_of(x) or [None])[0]


@rule("If")
def branch(condition: Control, *, then_branch: Closure, else_branch: Closure) -> Sequence[Value]:
    if (answer := _known(condition)) is not None:
        return then_branch() if answer else else_branch()
    shapes = []

    def traced(body: Closure) -> list[Array]:
        results = _arrays(body())
        shapes.append([x.shape for x in results])
        if shapes[0] != shapes[-1]:
            raise ShapeDependsOnData(
                f"its condition is traced, but its branches give different shapes: {shapes[0]} and {shapes[-1]}."
            )
        return results

    return lax.cond(_scalar(condition), lambda: traced(then_branch), lambda: traced(else_branch))


def _carried(new: Sequence[Value], old: Sequence[Array]) -> list[Array]:
    for a, b in zip(old, new):
        if a.shape != b.shape:
            raise ShapeDependsOnData(
                f"a value that it carries changes its shape from {a.shape} to {b.shape}."
            )
    return _arrays(new[: len(old)])


class _Loop(NamedTuple):
    """The body takes the step's number, the condition and the carried values. It gives the last two, and rows."""

    body: Closure
    trips: Value | None
    condition: Value
    first: Sequence[Value]

    def step(self, number: Array, carried: Sequence[Array]) -> tuple[Array, list[Array], list[Array]]:
        """The condition for the next step, the carried values, and a row of each stacked output."""
        go_on, *results = self.body(number, self.true, *carried)
        return _scalar(go_on), _carried(results, carried), _arrays(results[len(carried) :])

    @property
    def true(self) -> Array:
        """The condition as the body sees it."""
        return constant(np.ones(self.condition.shape, bool))

    @property
    def never_stops_early(self) -> bool:
        graph = self.body.graph
        result = graph.outputs[0]
        is_kept = result is graph.inputs[1] or (result.value is not None and bool(result.value.all()))
        return is_kept and _known(self.condition) is True

    def as_one_loop(self) -> list[Array]:
        count = None if self.trips is None else _known(self.trips)
        first, go_on = _arrays(self.first), _scalar(self.condition)
        has_rows = len(self.body.graph.outputs) > 1 + len(first)
        if count is not None and (is_dynamic(count) or count <= _MOST_STACKED_STEPS):
            numbers = fnp.arange(maximum(count, 0))
            if self.never_stops_early:
                last, rows = lax.scan(lambda carried, number: self.step(number, carried)[1:], first, numbers)
                return [*last, *rows]
            if has_rows:
                return self.as_scan_with_exit(numbers, go_on, first)
        if has_rows:
            raise ShapeDependsOnData(
                "it stacks an output, so it needs a trip count that is known while tracing."
            )

        def continues(state: Any) -> Array:
            return state[1] if self.trips is None else state[1] & (state[0] < _scalar(self.trips))

        start = constant(np.int64(0)), go_on, first
        return lax.while_loop(
            continues, lambda state: (state[0] + 1, *self.step(state[0], state[2])[:2]), start
        )[2]

    def as_scan_with_exit(self, numbers: Array, go_on: Array, first: list[Array]) -> list[Array]:
        """Skips the steps after the condition fails. The stacked outputs get a size that is counted at run time."""
        blank = self.blank_rows(first)

        def step(state: Any, number: Array) -> Any:
            go_on, carried = state
            *new, rows = lax.cond(go_on, lambda: self.step(number, carried), lambda: (go_on, carried, blank))
            return tuple(new), (go_on, rows)

        (_, last), (has_run, stacked) = lax.scan(step, (go_on, first), numbers)
        count = size_from(has_run.sum(), numbers.shape[0])
        return [*last, *[x[:count] for x in stacked]]

    def blank_rows(self, carried: Sequence[Array]) -> list[Array]:
        def rows(number: Array, carried: Sequence[Array]) -> list[Array]:
            return _arrays(self.body(number, self.true, *carried)[1 + len(carried) :])

        return [fnp.zeros(x.shape, x.dtype) for x in eval_shape(rows, constant(np.int64(0)), carried)]

    def unrolled(self, reason: ShapeDependsOnData) -> list[Value]:
        """Runs the steps one by one in Python, where each may have shapes of its own."""
        count = math.inf if self.trips is None else _known(self.trips)
        go_on = _known(self.condition)
        carried, rows = list(self.first), []
        for number in itertools.count():
            if count is None or is_dynamic(count) or (go_on is None and number < count):
                raise reason
            if number >= count or not go_on:
                break
            condition, *results = self.body(constant(np.int64(number)), self.true, *carried)
            go_on = _known(condition)
            carried = results[: len(carried)]
            rows.append(_arrays(results[len(carried) :]))
        if not rows and len(self.body.graph.outputs) > 1 + len(carried):
            return [*carried, *[x[None][:0] for x in self.blank_rows(_arrays(carried))]]
        return [*carried, *map(fnp.stack, zip(*rows))]


@rule("Loop")
def loop(
    count: Control | None = None, condition: Control | None = None, *first: Raw, body: Closure
) -> Sequence[Value]:
    """Without a first condition, the body's still counts. ONNX ignores it, but ONNX Script's `break` needs it."""
    if len(body.graph.inputs) != 2 + len(first) or len(body.graph.outputs) < 1 + len(first):
        raise ValueError(f"its body does not take and give the {len(first)} values that it carries.")
    whole = _Loop(body, count, constant(True) if condition is None else condition, first)
    if count is None and whole.never_stops_early:
        raise ValueError("it has neither a trip count nor a condition that can fail, so it would never end.")
    try:
        return whole.as_one_loop()
    except ShapeDependsOnData as error:
        reason = error
    return whole.unrolled(reason)


@rule("Scan")
def scan(
    *operands: Array,
    body: Closure,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if not 0 < num_scan_inputs <= len(operands):
        raise ValueError(f"it cannot scan {num_scan_inputs} of its {len(operands)} inputs.")
    first, sequences = list(operands[:-num_scan_inputs]), operands[-num_scan_inputs:]

    def step(carried: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body(*carried, *rows)
        return _carried(results, carried), _arrays(results[len(carried) :])

    def layouts(xs: Sequence[Array], axes: Sequence[int], directions: Sequence[int]) -> Any:
        return zip(xs, axes or [0] * len(xs), directions or [0] * len(xs), strict=True)

    inputs = layouts(sequences, scan_input_axes, scan_input_directions)
    rows = [fnp.moveaxis(fnp.flip(x, axis) if is_backward else x, axis, 0) for x, axis, is_backward in inputs]
    last, stacked = lax.scan(step, first, rows)
    outputs = layouts(stacked, scan_output_axes, scan_output_directions)
    return [
        *last,
        *[fnp.moveaxis(x[::-1] if is_backward else x, 0, axis) for x, axis, is_backward in outputs],
    ]
