"""The loops of samplers that need an unknown number of draws. All elements step together."""

from __future__ import annotations

from collections.abc import Callable

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.random.keys import split

_State = tuple[Array, Array, Array]


def first_accepted(key: Array, like: Array, propose: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
    """For each element, the first proposal that is not rejected.

    `propose` takes two fresh keys, and returns values of the type of `like` and which of them it rejects.
    Comparisons with NaN are false, so an invalid parameter ends the loop.
    """

    def step(state: _State) -> _State:
        key, values, pending = state
        key, first, second = split(key, 3)
        proposals, rejected = propose(first, second)
        return key, fnp.where(pending, proposals, values), pending & rejected

    start = key, fnp.zeros_like(like), fnp.ones(like.shape, bool)
    return lax.while_loop(lambda state: fnp.any(state[2]), step, start)[1]


def count_arrivals(key: Array, duration: Array, gap: Callable[[Array], Array]) -> Array:
    """How many events happen within `duration`, if `gap(key)` draws the time from one to the next."""

    def step(state: _State) -> _State:
        key, count, left = state
        key, fresh = split(key)
        left = left - gap(fresh)
        return key, count + (left >= 0), left

    return lax.while_loop(
        lambda state: fnp.any(state[2] > 0), step, (key, fnp.zeros_like(duration), duration)
    )[1]
