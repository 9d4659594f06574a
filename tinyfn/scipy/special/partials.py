"""Makes an elementwise function differentiable in both modes, when it iterates until it converges.

Reverse mode cannot go through such a loop, but forward mode can. For an elementwise function, one forward
pass gives the whole partial derivative in an argument, and reverse mode has only to multiply by it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tinyfn.numpy as fnp
from tinyfn.core.array import Array
from tinyfn.transforms.autodiff.derivatives import jvp
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.functions import custom_jvp
from tinyfn.transforms.jit.jit import jit

Orders = tuple[int, ...]  # How often a function is differentiated in each of its arguments.
Elementwise = Callable[..., Array]


def _slope(function: Elementwise, position: int, *args: Array) -> Array:
    def of_one(x: Array) -> Array:
        return function(*args[:position], x, *args[position + 1 :])

    return jvp(of_one, (args[position],), (fnp.ones_like(args[position]),))[1]


def partial_derivative(function: Elementwise, orders: Orders) -> Elementwise:
    """By forward mode. The arguments must all have the shape of the result."""
    for position, order in enumerate(orders):
        for _ in range(order):
            function = functools.partial(_slope, function, position)
    return function


def from_partials(partial: Elementwise) -> Elementwise:
    """The function of `args` whose partial derivatives, and value at orders of 0, are `partial(orders, *args)`."""

    @functools.cache
    def derivative(orders: Orders) -> Elementwise:
        def value(*args: Array) -> Array:
            return partial(orders, *args)

        differentiable = custom_jvp(jit(value))

        def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
            result = differentiable(*primals)
            terms = (
                derivative((*orders[:k], orders[k] + 1, *orders[k + 1 :]))(*primals) * tangent
                for k, tangent in enumerate(tangents)
                if not isinstance(tangent, SymbolicZero)
            )
            return result, sum(terms, fnp.zeros_like(result))

        differentiable.defjvp(rule, symbolic_zeros=True)
        return differentiable

    return lambda *args: derivative((0,) * len(args))(*args)
