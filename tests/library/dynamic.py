"""Runs one row of a table with a dynamic leading axis, and compares it with the same call in static shapes.

As a script it prints what becomes of every row whose name contains one of its arguments, or of all of them.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from library.harness import (
    TOLERANCES,
    _assert_close,
    _caller,
    _is_inexact,
    _is_traced,
    _map,
    _to_array,
    _to_numpy,
)
from library.rows import all_rows
from poison import poisoned_padding

import tinyfn
import tinyfn.numpy as fnp

NAME = "rows"
NO_AXIS, RIGHT, RETRACED, REFUSED = "has no axis to vary", "right", "right, in several traces", "refused"


def _choices(inputs):
    """The ways to name the first array's leading axis. Other axes of that size may have to share the name."""
    shapes = [getattr(x, "shape", ()) for x in inputs]
    first = next((k for k, shape in enumerate(shapes) if shape and shape[0]), None)
    if first is None:
        return []
    same = [
        (k, axis) for k, shape in enumerate(shapes) for axis, n in enumerate(shape) if n == shapes[first][0]
    ]
    ways = [
        [(k, axis) for k, axis in same if not axis],
        [(first, 0)],
        [
            (k, axis)
            for k, axis in same
            if (k, axis) == (first, 0) or (k != first and axis == len(shapes[k]) - 1)
        ],
        [(k, axis) for k, axis in same if k != first or not axis],
        same,
    ]
    return [*dict.fromkeys(map(tuple, ways))]


def _cut(inputs, axes, size):
    inputs = list(inputs)
    for k, axis in axes:
        inputs[k] = inputs[k][(slice(None),) * axis + (slice(size),)]
    return [_to_array(tinyfn, x) for x in inputs]


def _with_gradients(call):
    """Adds the gradient of a weighted sum of the results. The weights differ along every axis."""

    def weights(y):
        positions = sum(
            tinyfn.lax.broadcasted_iota(int, y.shape, axis) * (axis + 1) for axis in range(y.ndim)
        )
        return fnp.broadcast_to(0.5 + positions % 5 / 4, y.shape).astype(y.dtype)

    def both(*arrays):
        def of_inexact(*varied):
            remaining = iter(varied)
            return [*filter(_is_inexact, call(*[next(remaining) if _is_inexact(x) else x for x in arrays]))]

        outputs, pull_back = tinyfn.vjp(of_inexact, *filter(_is_inexact, arrays))
        return call(*arrays), list(pull_back([*map(weights, outputs)]))

    return both


def _static_function(row, arrays):
    """The row as a function that returns its results and their gradients. None if it cannot be traced at all."""
    call = _caller(tinyfn, row)

    def values(*arrays):
        return [y for y in call(*arrays) if isinstance(y, tinyfn.Array)]

    for function in [_with_gradients(values)] * row.grad + [lambda *arrays: (values(*arrays), [])]:
        try:
            return function if tinyfn.eval_shape(function, *arrays)[0] else None
        except (TypeError, ValueError, IndexError, NotImplementedError):
            continue
    return None


def _compare(function, dynamic, arrays, row, what):
    try:
        expected = function(*arrays)
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        try:
            # Nothing of an empty result is computed, or checked.
            if not any(y.size for y in dynamic(*arrays)[0]):
                return
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            return
        raise AssertionError(f"{what}: it has a result, where a static shape raises: {error}") from None
    for is_gradient, found, wanted in zip((False, True), dynamic(*arrays), expected):
        for got, want in zip(found, wanted, strict=True):
            got, want = _to_numpy(tinyfn, got), _to_numpy(tinyfn, want)
            # Both sides round, and an element's error goes with the largest, as in the inverse of a matrix.
            tol = max(row.tol or 0, 2 * TOLERANCES.get(str(want.dtype), 0))
            scale = (
                float(np.abs(want[np.isfinite(want)]).max(initial=1))
                if tol and row.name.count("linalg")
                else 1
            )
            _assert_close(
                got, want, row.but(tol=tol, atol=max(row.atol or 0, tol * scale)), what, is_gradient
            )


def _named(function, inputs, axes, traces):
    def shape(k, x):
        return ", ".join(NAME if (k, axis) in axes else "_" for axis in range(len(getattr(x, "shape", ()))))

    specs = tuple(shape(k, x) for k, x in enumerate(inputs))
    return tinyfn.jit(lambda *xs: traces.append(None) or function(*xs), dynamic_shapes=specs)


def _masked(function, axes):
    """The same function, but on the elements that a mask selects from longer arrays."""

    def on_selected(mask, *arrays):
        arrays = list(arrays)
        for k, axis in axes:
            arrays[k] = arrays[k][(slice(None),) * axis + (mask,)]
        return function(*arrays)

    return tinyfn.jit(on_selected)


def _is_refusal(error, name):
    """It must name the size. Only then can the user tell what to make static."""
    return isinstance(error, TypeError | ValueError | IndexError) and name in str(error)


def _attempt(row, function, inputs, axes, is_masked):
    """What becomes of the row when `axes` are dynamic, and the reason if it is refused."""
    length, traces = inputs[axes[0][0]].shape[0], []
    whole = _cut(inputs, axes, length)
    jitted = _masked(function, axes) if is_masked else _named(function, inputs, axes, traces)

    def at(size):
        return (lambda *_: jitted(np.arange(length) < size, *whole)) if is_masked else jitted

    in_one = None
    try:
        at(length)(*whole)
        for size in sorted({length, length - 1, min(length, 2), 1, 0}, reverse=True):
            _compare(function, at(size), _cut(inputs, axes, size), row, f"axes {axes} at size {size}")
            in_one = len(traces) <= 1 if size > 2 or in_one is None else in_one
    except Exception as error:
        if not _is_refusal(error, "count" if is_masked else NAME):
            raise
        return REFUSED, str(error)
    return RIGHT if in_one else RETRACED, ""


def outcome(row, is_masked=False):
    """What becomes of the row, and the reason if it is refused. It raises if a result is wrong."""
    inputs = []
    _map(lambda x: inputs.append(x) if _is_traced(x) else None, (row.args, row.kwargs))
    with tinyfn.enable_x64(row.x64), poisoned_padding(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        choices = _choices(inputs)
        function = choices and _static_function(row, [_to_array(tinyfn, x) for x in inputs])
        if not function:
            return NO_AXIS, ""
        reasons = []
        for axes in choices:
            found, reason = _attempt(row, function, inputs, axes, is_masked)
            if found != REFUSED:
                return found, reason
            reasons.append(reason)
        return REFUSED, next((x for x in reasons if "cannot take" in x), reasons[0])


def main(words):
    is_masked, counts = "--masked" in words, Counter()
    words = [word for word in words if word != "--masked"]
    for name, row in all_rows().items():
        if not words or any(word in name for word in words):
            try:
                found, reason = outcome(row, is_masked)
            except Exception as error:
                found, reason = "WRONG", f"{type(error).__name__}: {error}"
            counts[found] += 1
            if found not in (RIGHT, NO_AXIS):
                print(f"{name}: {found}: {' '.join(reason.split()):.260}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])
