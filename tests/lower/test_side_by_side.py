"""Small kernels that do not depend on each other run on separate threads, and give the same answers."""

import numpy as np
import pytest
from checks import rand
from lowered import traced
from native import ON_GPU, run_native

from tinyfn import lax
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.host import HOST
from tinyfn.lower.pipeline import compile
from tinyfn.lower.program import SideBySide, all_steps

pytestmark = pytest.mark.skipif(ON_GPU, reason="only a CPU does this")


def updates(*xs):
    return [x * 0.5 + x[::-1] - x.max() for x in xs]


def passed_round(*xs):
    """Each reads the buffer that its neighbour is about to overwrite."""
    return [x + y[:1] for x, y in zip(updates(*xs), (*xs[1:], xs[0]))]


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("step", [updates, passed_round])
def test_many_small_updates(step, steps, threads):
    xs = [rand(k, 9000 + k) for k in range(24)]
    body = traced(lambda xs: lax.fori_loop(0, steps, lambda _, xs: step(*xs), xs), xs)
    program = compile(body, CpuBackend(HOST, HOST.target(threads))).program
    assert step is passed_round or any(isinstance(each, SideBySide) for each in all_steps(program.steps))
    found = run_native(body, xs, threads=threads, donate=True)
    for _ in range(steps):
        xs = step(*xs)
    for a, b in zip(found, xs, strict=True):
        np.testing.assert_array_equal(a, b)
