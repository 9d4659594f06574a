"""Decides where a program's results go: into new buffers, or into the memory of donated arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.ops import Op


class Outputs(NamedTuple):
    """A program's external buffers are its arguments, and then one new buffer for each of `fresh`."""

    fresh: Sequence[Type]
    reused: dict[int, int]  # For some computed results, by number: the argument that each overwrites.
    places: Sequence[int]  # For each result of the whole function, which external buffer holds it in the end.


def assign_outputs(body: Body, donated: tuple[int, ...]) -> tuple[Body, Outputs]:
    """Also gives `body` without the results that take no computing: arguments, and repeats of other results."""
    computed = list(dict.fromkeys(x for x in body.results if x.op is not Op.PARAM))
    spare: dict[Type, list[int]] = {}
    for number in sorted(set(donated) - {x.arg.number for x in body.results if x.op is Op.PARAM}):
        spare.setdefault(body.params[number].type, []).append(number)
    reused = {o: spare[x.type].pop(0) for o, x in enumerate(computed) if spare.get(x.type)}
    fresh = [x for o, x in enumerate(computed) if o not in reused]
    places = {x: k for k, x in enumerate([*body.params, *fresh])}
    places |= {computed[o]: k for o, k in reused.items()}
    outputs = Outputs([x.type for x in fresh], reused, [places[x] for x in body.results])
    return Body(body.params, computed), outputs
