"""Gives the threads of a CPU separate kernels, where each is too small to divide among them.

An optimiser's update of many small arrays is the usual case. Consecutive launches form *chains*, between which no
written buffer is shared, and whole chains are dealt out to the threads.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyfn.lower.analysis import cycles_of
from tinyfn.lower.costs import WORTH_THREADS
from tinyfn.lower.program import Buffer, Launch, SideBySide, Step
from tinyfn.lower.target import Target

# In cycles. Beyond a launch on all threads, it has to repay moving the operands to another core's cache.
_WORTH_SHARING = 2 * WORTH_THREADS


class _Chains:
    """The launches since the last that had to wait for several chains."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: dict[Launch, int] = {}  # In order, each with the number of its chain.
        self.cycles: list[float] = []  # Of each chain.
        self._writer: dict[Buffer, int] = {}
        self._readers: dict[Buffer, set[int]] = {}

    def awaited(self, launch: Launch) -> set[int]:
        """The chains that it has to come after."""
        written = launch.buffers[len(launch.kernel.body.params) :]
        found = {self._writer[x.root] for x in launch.buffers if x.root in self._writer}
        return found.union(*(self._readers.get(x.root, ()) for x in written))

    def add(self, launch: Launch, chain: int | None) -> None:
        if chain is None:
            chain = len(self.cycles)
            self.cycles.append(0)
        self.launches[launch] = chain
        self.cycles[chain] += cycles_of(launch.kernel, self.target)
        inputs = len(launch.kernel.body.params)
        for buffer in launch.buffers[:inputs]:
            self._readers.setdefault(buffer.root, set()).add(chain)
        self._writer.update({buffer.root: chain for buffer in launch.buffers[inputs:]})

    def steps(self) -> Sequence[Step]:
        """The longest chain goes first to the thread with the least work."""
        count = min(self.target.threads, len(self.cycles), int(sum(self.cycles) // _WORTH_SHARING))
        if count < 2:
            return list(self.launches)
        loads, owners = [0.0] * count, dict[int, int]()
        for chain in sorted(range(len(self.cycles)), key=lambda k: -self.cycles[k]):
            owners[chain] = loads.index(min(loads))
            loads[owners[chain]] += self.cycles[chain]
        if sum(loads) - max(loads) < _WORTH_SHARING:
            return list(self.launches)
        shares: list[list[Launch]] = [[] for _ in loads]
        for launch, chain in self.launches.items():
            shares[owners[chain]].append(launch)
        return [SideBySide(shares)]


def side_by_side(steps: list[Step], target: Target) -> list[Step]:
    if target.simt or target.threads == 1 or len(steps) < 2:
        return steps
    done, chains = list[Step](), _Chains(target)
    for step in steps:
        if not isinstance(step, Launch) or step.kernel.parts > 1:
            done += [*chains.steps(), step]
            chains = _Chains(target)
            continue
        awaited = chains.awaited(step)
        # After a single chain it starts afresh too, since what follows may fan out from that chain's results.
        if len(awaited) > 1 or (awaited and len(chains.cycles) == 1):
            done += chains.steps()
            chains, awaited = _Chains(target), set()
        chains.add(step, next(iter(awaited), None))
    return [*done, *chains.steps()]
