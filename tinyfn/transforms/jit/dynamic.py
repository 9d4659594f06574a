"""`jit`'s `dynamic_shapes`: one trace in named sizes, and from it a static program for each of a few bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tinyfn.core.array import Array, Aval
from tinyfn.core.pytree import flatten
from tinyfn.core.trace import stack
from tinyfn.ir import dtypes, origins
from tinyfn.ir.args import Shape
from tinyfn.ir.body import Body, params, per_body
from tinyfn.ir.nested import Sized, multi_result
from tinyfn.ir.ops import NESTED, Op
from tinyfn.ir.sizes import Scope, Size, Symbol, evaluated, is_dynamic, largest
from tinyfn.transforms.jit.entries import Entry

_FREE_WORK = 1 << 16  # So many operations on elements take about as long as a call does.
_HEAVY_WORK = 1 << 28  # With so many, a tenth less padding repays a compilation in a few hundred calls.
_WHILE_STEPS = 1000  # A guess, on the high side.
_MOST_PLANS = 4096
_COUNT = Aval((), dtypes.int64)


def _rounded_up(size: int, digits: int) -> int:
    """To the next number with so many leading binary digits. With two, those are 1, 2, 3, 4, 6, 8, 12 and so on."""
    step = 1 << max((size - 1).bit_length() - digits, 0)
    return max(-(-size // step) * step, 1)


def _bounds(values: Mapping[Symbol, int], work: Size) -> tuple[int, ...]:
    """What to pad the sizes to. The more the padding would cost, the more programs it is worth compiling."""
    bounds = tuple([1 << -(-max((n - 1).bit_length(), 1) // 3) * 3 for n in values.values()])  # Powers of 8.
    for digits, most_work in ((2, _FREE_WORK), (3, _HEAVY_WORK)):
        if largest(work, dict(zip(values, bounds))) > most_work:
            bounds = tuple([_rounded_up(n, digits) for n in values.values()])
    return bounds


@per_body
def _work(body: Body, is_repeated: bool = False) -> Size:
    """Roughly how many elements a body touches that padding adds to: all of them, if a dynamic loop repeats it."""
    total: Size = 0
    for node in body.nodes:
        if node.op in NESTED:
            arg = node.arg
            inner = sum(_work(each, is_repeated or is_dynamic(arg.length)) for each in arg.bodies)
            steps = _WHILE_STEPS if node.op is Op.WHILE else arg.length
            total += steps * largest(inner, dict(zip(arg.sizes, arg.bounds)))
        elif is_repeated or is_dynamic(node.size):
            total += node.size
    return total


class Plan(NamedTuple):
    """How to call the function at some sizes."""

    entry: Entry  # In static shapes. It takes the padded leaves and `counts`, and returns a list of padded leaves.
    padded: Sequence[Shape]  # Of the arguments.
    counts: Sequence[Array]
    results: Sequence[Shape]  # The true shapes.


class Symbolic:
    """A function that was traced in named sizes. It serves every call whose sizes pass the guards of `scope`."""

    entry: Entry
    scope: Scope

    def __init__(self, entry: Entry, scope: Scope) -> None:
        self.entry, self.scope = entry, scope
        if stack.top is None:
            _ = entry.runnable  # Batching rules may add guards too.
        scope.hints = None
        self._by_bounds: dict[tuple[int, ...], Entry] = {}
        self._plans: dict[tuple[tuple[str, int], ...], Plan | None] = {}

    def plan(self, sizes: Mapping[str, int]) -> Plan | None:
        """None if this trace cannot serve the call."""
        derivatives = stack.top.derivatives if stack.top else ()
        if not (self.entry.suits(derivatives) and all(x._trace.is_open for x in self.entry.tracers)):
            return None
        try:
            return self._plans[key := tuple(sizes.items())]
        except KeyError:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
        return self._plans.setdefault(key, self._new_plan(sizes) if self.scope.admits(sizes) else None)

    def is_singled_out(self, sizes: Mapping[str, int]) -> bool:
        """Whether the function tests for equality with one of these sizes. No other trace would be told the truth."""
        values = self.scope.values(sizes)
        return not all(evaluated(x, values) for x in self.scope.not_zero)

    def _new_plan(self, sizes: Mapping[str, int]) -> Plan:
        staged, values = self.entry.staged, self.scope.values(sizes)
        bounds = _bounds(values, _work(staged.body))
        entry = self._by_bounds[bounds] = self._by_bounds.get(bounds) or self._padded(bounds)
        counts = [Array(_COUNT, np.array(n, np.int64)) for n in values.values()]
        results = [tuple([evaluated(n, values) for n in aval.shape]) for aval in staged.avals]
        return Plan(entry, [x.shape for x in entry.staged.body.params], counts, results)

    def _padded(self, bounds: tuple[int, ...]) -> Entry:
        staged, count = self.entry.staged, len(bounds)
        counts, leaves = [_COUNT.type] * count, len(staged.body.params) - len(staged.captured)
        with origins.recording(staged.origins):
            inner = Body.of(lambda *xs: staged.body(*xs[count:]), [*counts, *staged.body.params])
        arg = Sized.of(inner, tuple(self.scope.symbols.values()), bounds)
        types = list(map(arg.outer_type, staged.body.params, arg.inputs))
        given = params([*types[:leaves], *counts, *types[leaves:]])
        sources = *given[leaves : leaves + count], *given[:leaves], *given[leaves + count :]
        body = Body(given, multi_result(arg, sources))
        avals = [aval._replace(shape=x.shape) for aval, x in zip(staged.avals, body.results)]
        return Entry(staged._replace(body=body, structure=flatten([0] * len(avals))[1], avals=avals))
