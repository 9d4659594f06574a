"""Evaluates polynomials whose coefficients are constants."""

from __future__ import annotations

from collections.abc import Iterable

from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.lax import formulas


def polynomial(x: Array, coefficients: Iterable[float]) -> Array:
    """The coefficients start with the constant term."""
    return apply(formulas.polynomial, x, tuple(coefficients), weak=x.weak_type)
