"""Conditions on sizes that an operation needs, such as that there is an element to take the maximum of."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Axes, Callback, Shape
from tinyfn.ir.body import Body, params
from tinyfn.ir.nested import Cond, multi_result
from tinyfn.ir.sizes import Size, exact_quotient, is_at_most, is_dynamic, minimum, surely_less
from tinyfn.ir.uop import UOp, const


def _raise(error: type[Exception], message: str, *_: Any) -> NoReturn:
    raise error(message)


def requiring(x: UOp, least: Size, size: Size, error: type[Exception], message: str) -> UOp:
    """`x`, provided that `least <= size`. If tracing cannot tell, the program raises when it runs."""
    if (holds := is_at_most(least, size)) is not None:
        return x if holds else _raise(error, message)
    token = const(0, dtypes.token)
    operands = [build.cast(const(size - least, dtypes.int64) < 0, dtypes.int32), token]
    inputs, report = params(operands), Callback(functools.partial(_raise, error, message), (token.type,))
    bodies = Body(inputs, inputs[1:]), Body(inputs, multi_result(report, inputs[1:]))
    return build.barrier(x, multi_result(Cond.of(*bodies), operands))


def looked_up(found: UOp, count: Size, among: Size) -> UOp:
    """`found`, which holds `count` lookups `among` so many places, provided that there is a place if it needs one."""
    if exact_quotient(count, among) is not None or surely_less(count - 1, among):
        return found
    message = f"an axis of size {among} is empty, and has no elements to index."
    return requiring(found, minimum(1, count), among, IndexError, message)


def chosen(found: UOp, shape: Shape, axes: Axes, name: str) -> UOp:
    """`found`, which picks an element along the `axes` of `shape`, provided that there is one."""
    for size in filter(is_dynamic, [shape[axis] for axis in axes]):
        message = f"{name} has no identity, and an axis of size {size} has no elements."
        found = requiring(found, 1, size, ValueError, message)
    return found
