"""Proves that a dynamic size is never negative. A proof may be missed, but none is wrong.

A size here is an int or a `Dim` of `ir/sizes.py`, which imports this module.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable
from typing import Any

Size = Any  # An int or a Dim.
_STEPS = 3


def _is_number(size: Size) -> bool:
    return not hasattr(size, "terms")


def interval(size: Size) -> tuple[float, float]:
    """Bounds on a size, from those on each of its factors."""
    if _is_number(size):
        return size, size
    low = high = 0.0
    for term, k in size.terms.items():
        ends = [k * math.prod(each) if all(each) else 0 for each in zip((1, 1), *(x.interval for x in term))]
        low, high = low + min(ends), high + max(ends)
    return low, high


def newest(*sizes: Size) -> Any:
    """The symbol that keeps what is known about these sizes, so that it is freed with them."""
    return max((x for size in sizes if not _is_number(size) for x in size.symbols), key=lambda x: x.key)


def note_array_sizes(*sizes: Size) -> None:
    """An array has these sizes, so they are not negative. That may be hard to prove again from their formulas."""
    for size in sizes:
        if not _is_number(size):
            newest(size).array_sizes.add(size.key)


def _product(factors: Iterable[Any], k: int) -> Size:
    return math.prod([x.dim for x in factors], start=k)


def holds(size: Size, steps: int = _STEPS) -> bool:
    """Whether `size >= 0` can be proved. Each step replaces the size by one that is negative whenever it is."""
    low, high = interval(size)
    if low >= 0 or high < 0 or not steps:
        return low >= 0
    if size.key in newest(size).array_sizes:
        return True
    follows = functools.partial(holds, steps=steps - 1)
    for scope in {x.scope for x in size.symbols if x.scope}:
        for fact in scope.not_negative:
            scales = {-(-size.terms.get(term, 0) // k) for term, k in fact.terms.items() if term}
            if any(follows(size - scale * fact) for scale in scales if scale > 0):
                return True
    shared: Counter[Any] = functools.reduce(operator.and_, map(Counter, size.terms))  # No factor is negative.
    if shared and holds(
        sum(_product((Counter(t) - shared).elements(), k) for t, k in size.terms.items()), steps
    ):
        return True
    for term, k in size.terms.items():
        for place, x in enumerate(term):
            scale, rest = _product(term[:place] + term[place + 1 :], k), size - _product(term, k)
            if x.function == "floordiv":
                # Rounding takes at most (b - 1) / b from the quotient, and a whole number above -1 is at least 0.
                slack = (x.b - 1) * (1 - scale if k > 0 else 1)
                found = _is_number(x.b) and follows(x.b * rest + scale * x.a + slack)
            elif x.function == "mod":
                found = k < 0 and follows(rest + scale * x.a)
            elif x.function == "min":
                found = (all if k > 0 else any)(follows(rest + scale * each) for each in (x.a, x.b))
            else:
                found = k < 0 and x.scope is None and follows(rest + scale * x.bound)
            if found:
                return True
    return False
