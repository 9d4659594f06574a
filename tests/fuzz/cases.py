"""A case is a random graph, a stack of transforms and a schedule. It follows from its seed."""

import random
from typing import NamedTuple
from unittest import mock

import numpy as np
from native import HAS_FLOAT64, MACHINES, ON_GPU, PROCESSOR, run_native

from fuzz import transforms
from fuzz.edges import Edges
from fuzz.graphs import Graph, Rows, Smooth, Views, keeping_calls
from tinyfn.ir import dtypes
from tinyfn.ir.body import Body, param
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.ops import Op
from tinyfn.ir.printer import format_body
from tinyfn.lower import costs
from tinyfn.lower.memory import side_by_side
from tinyfn.lower.target import Knobs, neighbours

DTYPES = [x for x in dtypes.NUMERIC if HAS_FLOAT64 or x not in (dtypes.float64, dtypes.complex128)]
# A narrow float cannot hold a long sum, so there the order of summation would show.
_FOR_SUMS = [x for x in DTYPES if not x.is_bool and not x.is_narrow_float] + [dtypes.float32] * 10


class Schedule(NamedTuple):
    machine: str = "host"
    threads: int = 1
    knobs: Knobs = Knobs()
    cache_bytes: int | None = None  # A tiny cache has small arrays cut into blocks.
    worth_threads: int = costs.WORTH_THREADS
    donate: bool = False
    guard_start: bool = False  # Which end of each buffer touches a guard page.
    cold: bool = False  # LLVM optimises nothing.


def random_schedule(rng):
    knobs = Knobs()
    for _ in range(rng.choice([0, 0, 1, 2, 4])):
        knobs = rng.choice(neighbours(knobs, PROCESSOR.backend.target))
    if ON_GPU:
        return Schedule(knobs=knobs)
    return Schedule(
        rng.choice(["host", *MACHINES]),
        rng.choice([1, 2, 2, 3, 5]),
        knobs,
        rng.choice([None, None, 64, 512, 4096]),
        rng.choice([10, costs.WORTH_THREADS]),
        rng.random() < 0.4,
        rng.random() < 0.3,
        rng.random() < 0.3,
    )


class Case(NamedTuple):
    seed: int
    body: Body
    arguments: list
    tolerance: float
    signed_zeros: bool
    transforms: tuple
    schedule: Schedule

    @staticmethod
    def of(seed):
        rng, numbers = random.Random(seed), np.random.default_rng(seed)
        stack, kind = (
            transforms.EXACT,
            rng.choice([Graph, Graph, Rows, Views, Edges, Edges, *[Smooth] * 2 * HAS_FLOAT64]),
        )
        if kind is Smooth:
            graph, stack = Smooth(rng, dtypes.float64), stack + 2 * transforms.DERIVATIVES
        else:
            graph = Edges(rng, DTYPES) if kind is Edges else kind(rng, rng.choice(_FOR_SUMS))
        chosen = rng.choices(
            stack, k=rng.choice([0, 1, 1, 1, 2, 3] if kind is Smooth else [0, 0, 0, 1, 1, 2])
        )
        body = graph.body(rng.randint(1, 10 // (1 + len(chosen))))
        arguments = [graph.data(numbers, x.type) for x in body.params]
        schedule = random_schedule(rng)
        if kind is Rows:
            largest = max(x.type.nbytes for x in body.nodes)
            schedule = schedule._replace(cache_bytes=max(largest // rng.choice([1, 2, 4, 16]), 64))
        signed_zeros = kind is Edges and not body.ops & {Op.MAX, Op.MIN}
        return Case(seed, body, arguments, 1e-8 * (kind is Smooth), signed_zeros, tuple(chosen), schedule)

    def transformed(self):
        body, arguments = self.body, self.arguments
        with np.errstate(all="ignore"):
            for transform in self.transforms if arguments else ():
                body, arguments = transform(body, arguments, np.random.default_rng(self.seed), self.tolerance)
        return body, arguments

    def check(self):
        (body, arguments), schedule = self.transformed(), self.schedule
        with (
            mock.patch.object(costs, "WORTH_THREADS", schedule.worth_threads),
            mock.patch.object(side_by_side, "_WORTH_SHARING", 0.01 if self.seed % 2 else 1e4),
            keeping_calls(random.Random(self.seed)),
        ):
            found = run_native(
                body,
                arguments,
                MACHINES[schedule.machine],
                schedule.threads,
                schedule.knobs,
                cache_bytes=schedule.cache_bytes,
                donate=schedule.donate,
                guard_start=schedule.guard_start,
                cold=schedule.cold,
            )
        expected = evaluate(body, arguments)
        transforms.assert_agree(found, expected, self.tolerance)
        for a, b in zip(found, expected) if self.signed_zeros else ():
            np.testing.assert_array_equal(*(np.signbit(x[b == 0].astype(float)) for x in (a, b)))

    def simpler(self):
        """Cases with one thing less, those that drop the most first."""
        body, results = self.body, self.body.results
        for k in range(len(self.transforms)):
            yield self._replace(transforms=self.transforms[:k] + self.transforms[k + 1 :])
        inner = [x for x in body.nodes if x.src and x.dtype is not dtypes.void]
        usable = [x for x in inner if not self.tolerance or x.dtype is dtypes.float64]
        for x in usable:
            if (x,) != results:
                yield self._with(body.params, [x], self.arguments)
        for x in reversed(usable):
            if x not in results:
                (value,) = evaluate(Body(body.params, [x]), self.arguments)
                yield self._with([*body.params, x], results, [*self.arguments, np.array(value, order="C")])
        for name, default in Schedule._field_defaults.items():
            if getattr(self.schedule, name) != default:
                yield self._replace(schedule=self.schedule._replace(**{name: default}))

    def _with(self, inputs, results, arguments):
        """Without the arguments that are no longer read."""
        body = Body.between(inputs, results)
        used = [k for k, x in enumerate(body.params) if x in body.nodes]
        body = Body.between([param(k, body.params[k]) for k in used], body.results)
        return self._replace(body=body, arguments=[arguments[k] for k in used])

    def __str__(self):
        names = [transform.__name__ for transform in self.transforms]
        with np.printoptions(threshold=20, edgeitems=1, precision=3):
            return (
                f"{format_body(self.body)}\narguments: {self.arguments}\ntransforms: {names}\n{self.schedule}"
            )


def shrunk(case, fails):
    """A case that still fails, and of which no simpler one does."""
    while (smaller := next(filter(fails, case.simpler()), None)) is not None:
        case = smaller
    return case
