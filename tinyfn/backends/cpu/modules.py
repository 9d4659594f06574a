"""Divides a program's functions into modules for LLVM's threads, and chooses which of them to optimise.

Much of a program's text takes almost none of its time: it works on a bias or a scalar, or only calls other functions.
Such code is cold, and is compiled at -O0. That takes a quarter of the time of -O1, and the code runs about 1.7 times
as long, with the same results. Every choice here follows from the program alone, and never from timing.

The attribute `optnone` would be a middle way, but LLVM 22 aborts on some blends of vectors in a function that has it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tinyfn.backends.cpu.compiler import Module
from tinyfn.backends.cpu.writer import Function

_COLD_SHARE = 0.005  # Together, the cold functions do at most this share of the program's work.
_DISPATCH_WORK = 5000  # Python's part of any call, in instructions.
# Sizes count characters. LLVM optimises a thousand in about the time that it takes to set up a module.
_MODULE_SIZE = 6000
_SMALLEST_COLD_MODULE = 1500
# While Python schedules and renders some kernels, one thread can optimise this share of their text.
_PACE = 0.25
_ASSUMED_TRIPS = 16  # Of a loop, before the program is known.


def _with_inlined(functions: Iterable[Function]) -> list[Function]:
    return list(dict.fromkeys(x for f in functions for x in [*(g for g in f.calls if g.is_inlined), f]))


def _size(functions: Iterable[Function]) -> int:
    return sum(len(function.definition) for function in _with_inlined(functions))


def _module(functions: Sequence[Function], optimised: bool) -> Module:
    defined = dict.fromkeys(_with_inlined(functions))
    outside = dict.fromkeys(g.declaration for f in defined for g in f.calls if g not in defined)
    head = "\n".join([f"; A module, compiled at -O{optimised:d}.", *outside])
    return Module("\n\n".join([head, *(f.definition for f in defined), ""]), optimised)


def _split(functions: Sequence[Function], most: int) -> list[list[Function]]:
    """At most `most` groups, of about equal size and none tiny. The largest comes first."""
    total = sum(sizes := [_size([function]) for function in functions])
    count, before, groups = min(max(total // _MODULE_SIZE, 1), most), 0, defaultdict(list)
    for function, own in zip(functions, sizes):
        groups[(before + own // 2) * count // total].append(function)
        before += own
    return sorted(groups.values(), key=_size, reverse=True)


def runs_of(functions: Sequence[Function]) -> dict[Function, float]:
    """How often each function runs, at most, in one call of the last."""
    runs = {functions[-1]: 1.0}
    for function in reversed(functions):
        for callee, times in function.calls.items() if function in runs else ():
            runs[callee] = runs.get(callee, 0) + runs[function] * times
    return runs


class Modules:
    """Is told of each kernel as it is written, and then of the whole program. Each time, it may give modules."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._placed: set[Function] = set()
        self._heat: dict[Function, float] = {}  # A guess at each unplaced function's work for each character.
        # In characters: the text that another thread has had time to compile, and how much of it has been placed.
        self._affordable, self._spent = _MODULE_SIZE / 3, 0

    def add(self, kernel: Function, in_loop: bool) -> list[Module]:
        """Keeps another thread busy with the functions that seem most sure not to be cold."""
        for function, times in [*kernel.calls.items(), (kernel, 1)]:
            if function.definition and not function.is_inlined and function not in self._placed:
                self._affordable += 0 if function in self._heat else _PACE * len(function.definition)
                work = times * function.own_work * (_ASSUMED_TRIPS if in_loop else 1)
                self._heat[function] = self._heat.get(function, 0) + work / len(function.definition)
        # In a large program the modules grow, so that there are few.
        if self._affordable - self._spent < max(_MODULE_SIZE, self._spent / 4):
            return []
        chosen = []
        for function in sorted(self._heat, key=self._heat.__getitem__, reverse=True):
            if self._spent + _MODULE_SIZE / 6 < self._affordable:
                chosen.append(function)
                self._spent += len(function.definition)
                del self._heat[function]
        self._placed.update(chosen)
        return [_module(chosen, optimised=True)]

    def finish(self, functions: Sequence[Function]) -> list[Module]:
        """The rest of what the last function needs. Those with the least work for their size are cold."""
        runs, total = runs_of(functions), functions[-1].least_work + _DISPATCH_WORK
        left = [f for f in functions if f in runs and not f.is_inlined and f not in self._placed]
        # A function's share of the program's time is at most its share of the time of its own calls.
        shares = {f: f.own_work * min(runs[f] / total, 1 / f.least_work) for f in left}
        cold, room = set(), _COLD_SHARE
        for function in sorted(left, key=lambda f: shares[f] / len(f.definition)):
            if shares[function] <= room:
                cold.add(function)
                room -= shares[function]
        if len(cold) < len(left) and _size(cold) < _SMALLEST_COLD_MODULE:
            cold.clear()
        # The cold modules are quick and come last, so they even out the threads.
        hot_groups = _split([f for f in left if f not in cold], self._threads)
        cold_groups = _split([f for f in left if f in cold], 2 * self._threads)
        return [*(_module(x, True) for x in hot_groups), *(_module(x, False) for x in cold_groups)]
