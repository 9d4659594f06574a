"""Small kernels that do not depend on each other run on separate threads, and give the same answers."""

import numpy as np
import pytest
from checks import rand
from lowered import traced
from native import ON_GPU, run_native

import tinyfn as fn
from tinyfn import lax
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.host import HOST
from tinyfn.lower.memory.arena import Arena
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
    xs = [rand(k, 560 * HOST.target(1).lanes + k) for k in range(24)]  # Each too small for two threads.
    body = traced(lambda xs: lax.fori_loop(0, steps, lambda _, xs: step(*xs), xs), xs)
    program = compile(body, CpuBackend(HOST, HOST.target(threads))).program
    assert step is passed_round or any(isinstance(each, SideBySide) for each in all_steps(program.steps))
    found = run_native(body, xs, threads=threads, donate=True)
    for _ in range(steps):
        xs = step(*xs)
    for a, b in zip(found, xs, strict=True):
        np.testing.assert_array_equal(a, b)


def test_the_temporaries_of_two_shares_never_overlap():
    """The race would show in only a few calls of a hundred, so this also reads the addresses."""
    xs = [rand(k, 6000 + 16 * k) + k for k in range(32)]

    def centred(xs):
        return [x - x.mean() for x in xs]

    compilation = compile(traced(centred, xs), CpuBackend(HOST, HOST.target(2)))
    arena = Arena(compilation.program, compilation.target)
    shared = [step for step in all_steps(compilation.program.steps) if isinstance(step, SideBySide)]

    def own_offsets(share, step):
        return {arena.offsets[x] for launch in share for x in launch.buffers if arena.owners.get(x) is step}

    starts = [[own_offsets(share, step) for share in step.shares] for step in shared]
    assert any(first and second for first, second in starts)
    assert all(first.isdisjoint(second) for first, second in starts)
    compiled, on_device, expected = fn.jit(centred), fn.device_put(xs), np.concatenate(centred(xs))
    for _ in range(200):
        np.testing.assert_allclose(np.concatenate(compiled(on_device)), expected, atol=1e-4)
