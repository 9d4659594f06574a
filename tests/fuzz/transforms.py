"""Each transform, as a function from one body and its arguments to another, checked against its definition."""

import numpy as np

import tinyfn as fn
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import replay
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.transforms.staging import abstract, stage

_STEP = 1e-6


def assert_agree(found, expected, tolerance):
    """Relative to the largest element. With no tolerance, NaN equals NaN."""
    for a, b in zip(found, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype.kind == "V" or a.dtype.kind == "f":
            a, b = a.astype(np.float64), b.astype(np.float64)
        if tolerance:
            np.testing.assert_allclose(a, b, 0, tolerance * (1 + np.abs(b).max(initial=0)), equal_nan=False)
        else:
            np.testing.assert_array_equal(a, b)


def _function(body):
    return lambda *xs: replay(body.results, dict(zip(body.params, xs)))


def _staged(function, arguments):
    with fn.enable_x64():
        staged = stage(
            "fuzz", function, flatten(tuple(arguments))[1], [abstract(x, "fuzz") for x in arguments]
        )
    return staged.body, [*arguments, *map(np.asarray, staged.captured)]


def _shuffled(numbers, x):
    return np.asarray(
        numbers.permutation(x.ravel()).reshape(x.shape) if x.size > 1 else numbers.choice([x, x * x])
    )


def vmap(body, arguments, numbers, tolerance):
    largest = max(x.size for x in body.nodes)
    count = int(numbers.choice([1, 2, 3, 5] + [8, 19] * (largest < 2000)))
    axes = [int(numbers.integers(x.ndim + 1)) if numbers.random() < 0.7 else None for x in arguments]
    members = [
        [x if axis is None else _shuffled(numbers, x) for x, axis in zip(arguments, axes)]
        for _ in range(count)
    ]
    stacked = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*members), axes)]
    block = int(numbers.choice([2, 4])) if numbers.random() < 0.3 else None
    mapped = _staged(fn.vmap(_function(body), tuple(axes), axis_size=count, batch_size=block), stacked)
    assert_agree(
        evaluate(*mapped), [np.stack(xs) for xs in zip(*(evaluate(body, x) for x in members))], tolerance
    )
    return mapped


def checkpoint(body, arguments, numbers, tolerance):
    wrapped = _staged((fn.checkpoint if numbers.random() < 0.7 else fn.jit)(_function(body)), arguments)
    assert_agree(evaluate(*wrapped), evaluate(body, arguments), tolerance)
    return wrapped


def slopes_of(body, arguments, tangents):
    """Central differences, or None near a kink or a jump, where the two sides differ."""
    before, at, after = (
        evaluate(body, [np.asarray(x + step * d) for x, d in zip(arguments, tangents)])
        for step in (-_STEP, 0, _STEP)
    )
    if any((np.abs(a - 2 * b + c) > 1e-4 * _STEP).any() for a, b, c in zip(before, at, after)):
        return None
    return [np.asarray((c - a) / (2 * _STEP)) for a, c in zip(before, after)]


def _directions(numbers, values):
    return [np.asarray(numbers.uniform(-1, 1, x.shape)) for x in values]


def jvp(body, arguments, numbers, tolerance):
    count, tangents = len(arguments), _directions(numbers, arguments)
    pushed = _staged(lambda *xs: fn.jvp(_function(body), xs[:count], xs[count:])[1], [*arguments, *tangents])
    if slopes := slopes_of(body, arguments, tangents):
        assert_agree(evaluate(*pushed), slopes, 1e-4)
    return pushed


def vjp(body, arguments, numbers, tolerance):
    """For any direction, the gradient's component along it is the cotangent's along the slope."""
    count, tangents, cotangents = (
        len(arguments),
        *(_directions(numbers, x) for x in (arguments, body.results)),
    )
    pulled = _staged(
        lambda *xs: fn.vjp(_function(body), *xs[:count])[1](list(xs[count:])), [*arguments, *cotangents]
    )
    if slopes := slopes_of(body, arguments, tangents):
        found = sum(map(np.vdot, evaluate(*pulled), tangents))
        scale = 1 + sum(np.linalg.norm(x.ravel()) for x in slopes)
        assert abs(found - sum(map(np.vdot, slopes, cotangents))) <= 1e-4 * scale
    return pulled


EXACT = [vmap, vmap, checkpoint]
DERIVATIVES = [jvp, vjp, vjp]
