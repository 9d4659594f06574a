"""Evaluates polynomials whose coefficients are constants."""

from __future__ import annotations

from collections.abc import Iterable

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.ir.uop import UOp


def _horner(x: UOp, coefficients: tuple[float, ...]) -> UOp:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def polynomial(x: Array, coefficients: Iterable[float]) -> Array:
    """The coefficients start with the constant term."""
    return apply(_horner, x, tuple(coefficients), weak=x.weak_type)
