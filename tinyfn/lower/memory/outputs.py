"""Decides where a program's results go: into new buffers, or into the memory of donated arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.ops import Op
from tinyfn.ir.passes.updates import lineage


class Outputs(NamedTuple):
    """A program's external buffers are its arguments, and then one new buffer for each of `fresh`."""

    fresh: Sequence[Type]
    reused: dict[int, int]  # For some computed results, by number: the argument that each overwrites.
    places: Sequence[int]  # For each result of the whole function, which external buffer holds it in the end.


def assign_outputs(body: Body, donated: tuple[int, ...]) -> tuple[Body, Outputs]:
    """Also gives `body` without the results that take no computing: arguments, and repeats of other results."""
    computed = list(dict.fromkeys(x for x in body.results if x.op is not Op.PARAM))
    spare = set(donated) - {x.arg.number for x in body.results if x.op is Op.PARAM}
    # A result that is an update of a donated argument takes that one. Any other takes the next one of its type.
    reused, updates = dict[int, int](), lineage(body) if spare else {}
    for o, x in enumerate(computed):
        if updates.get(x) in spare and body.params[updates[x]].type == x.type:
            spare.remove(reused.setdefault(o, updates[x]))
    by_type: dict[Type, list[int]] = {}
    for number in sorted(spare, reverse=True):
        by_type.setdefault(body.params[number].type, []).append(number)
    for o, x in enumerate(computed):
        if o not in reused and by_type.get(x.type):
            reused[o] = by_type[x.type].pop()
    fresh = [x for o, x in enumerate(computed) if o not in reused]
    places = {x: k for k, x in enumerate([*body.params, *fresh])}
    places |= {computed[o]: k for o, k in reused.items()}
    outputs = Outputs([x.type for x in fresh], reused, [places[x] for x in body.results])
    return Body(body.params, computed), outputs
