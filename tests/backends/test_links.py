"""Collectives between GPUs, in one process and under mpiexec, and what happens when a GPU or a process drops out."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checks import fresh_python, same
from native import ON_GPU
from toolchains import missing

import tinyfn as fn
from tinyfn import lax

pytestmark = pytest.mark.skipif(not ON_GPU or fn.device_count() < 4, reason="this needs four GPUs")
on_nvidia = pytest.mark.skipif(fn.devices()[0].backend != "nv", reason="only NVIDIA's GPUs use NCCL")
RING = [(k, (k + 1) % 4) for k in range(4)]
JOB = """
import sys, numpy as np, tinyfn as fn
fn.distributed.initialize()
mesh = fn.make_mesh((2, 2), ("host", "gpu"))
x, spec = np.arange(8, dtype=np.float32), fn.P(("host", "gpu"))
def body(x):
    turned = fn.lax.ppermute(fn.lax.psum(x, "gpu"), "host", [(0, 1), (1, 0)])
    return fn.lax.all_gather(turned, ("host", "gpu"))
f = fn.jit(fn.shard_map(body, mesh=mesh, in_specs=spec, out_specs=fn.P(), check_vma=False))
for step in range(2):
    if sys.argv[1:] == [str(step)] and fn.process_index() == 1:
        sys.exit()
    assert f(x + step).tolist() == (np.array([[10, 12], [10, 12], [2, 4], [2, 4]]) + 2 * step).tolist()
print("done")
"""


def under_mpiexec(*arguments):
    """The two processes share out the four GPUs."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if not mpiexec.exists():
        missing("this needs the mpich wheel")
    command = [mpiexec, "-n", "2", sys.executable, "-c", JOB, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.skipif(fn.device_count() != 4, reason="this needs exactly four GPUs")
@pytest.mark.parametrize("leaves", [None, 0, 1], ids=["stays", "leaves at once", "leaves later"])
def test_two_processes_finish_or_the_one_that_waits_raises(leaves):
    done = under_mpiexec(str(leaves))
    if leaves is None:
        assert (done.returncode, done.stdout.count("done")) == (0, 2), done.stderr
    else:
        assert done.returncode and "process 1 ended without joining a collective" in done.stderr, done.stderr


def test_a_gpu_that_skips_a_collective_is_an_error_and_does_no_harm():
    def body(x, joins):
        return lax.cond(joins, lambda x: lax.ppermute(x, "d", RING), lambda x: x, x)

    f, x = fn.pmap(body, axis_name="d"), np.arange(4)
    with pytest.raises(RuntimeError, match="ended without joining a collective"):
        f(x, x < 3)
    same(f(x, x < 4), [3, 0, 1, 2])


@on_nvidia
def test_nccl_carries_every_byte(monkeypatch):
    monkeypatch.setattr("tinyfn.backends.gpu.processor.Gpu.copy", None)
    same(fn.pmap(lambda x: lax.psum(x, "d"), axis_name="d")(np.arange(4)), [6] * 4)


@on_nvidia
def test_only_a_collective_needs_nccl_and_its_error_says_what_to_install():
    said = fresh_python(
        """
        import sys
        sys.modules["nccl.bindings.nccl"] = None
        print(fn.pmap(lambda x: x + 1)(np.arange(2)).tolist())
        try:
            fn.pmap(lambda x: fn.lax.psum(x, "d"), axis_name="d")(np.arange(2))
        except RuntimeError as error:
            print(error)
        """
    )
    assert said[:2] == ["[1,", "2]"] and said[-3:] == ["pip", "install", "'tinyfn[nccl]'"]
