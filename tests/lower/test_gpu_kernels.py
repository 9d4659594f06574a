"""How many kernels a GPU's program has, and what they read. Lowering needs no GPU."""

import importlib

import pytest
from lowered import like, traced

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax, nn
from tinyfn.backends.gpu.backend import GpuBackend
from tinyfn.backends.gpu.script import Batch, Repeat
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.uop import toposort
from tinyfn.lower.analysis import launches
from tinyfn.lower.pipeline import compile

GPUS = {"nv": ["sm_90"], "amd": ["gfx942"], "metal": [], "opencl": []}
ROWS = {
    "softmax": nn.softmax,
    "log_softmax of a norm": lambda x: nn.log_softmax(nn.standardize(x)),
    "rms norm": lambda x: x / fnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6),
    "softmax's gradient": fn.grad(lambda x: fnp.sin(nn.softmax(x)).sum()),
    "a norm's gradient": fn.grad(lambda x: fnp.sin(nn.standardize(x)).sum()),
    "a loss for each row": lambda x: -(nn.log_softmax(x) * (fnp.arange(x.shape[-1]) == 3)).sum(-1),
}


def lowered(gpu, function, *args):
    compiler = importlib.import_module(f"tinyfn.backends.{gpu}.compiler").Compiler(*GPUS[gpu])
    return compile(traced(function, *args), GpuBackend(compiler))


def kernels(gpu, function, *args):
    return [step.kernel for step in launches(lowered(gpu, function, *args).program.steps)]


def launch_count(gpu, function, *args):
    """Of a program in which the host decides nothing."""

    def count(actions):
        assert all(isinstance(x, Batch) or (isinstance(x, Repeat) and not x.condition) for x in actions)
        return sum(len(x.launches) if isinstance(x, Batch) else x.times * count(x.actions) for x in actions)

    return count(lowered(gpu, function, *args).after("source").actions)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("shape", [(4096, 3072), (8, 130, 77), (50_000, 10)])
@pytest.mark.parametrize("name", ROWS)
def test_a_function_of_rows_is_one_kernel_that_reads_them_once(name, shape, gpu):
    (kernel,) = kernels(gpu, ROWS[name], like(shape))
    reads = [x for x in toposort([kernel.root]) if x.op in (KernelOp.LOAD, KernelOp.MOVE)]
    assert sum(kernel.buffers[0] in x.src for x in reads) == 1


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("shape", [(1 << 20,), (900_001,), (64, 5000), (10_000, 50)])
@pytest.mark.parametrize("sort", [fnp.sort, fnp.argsort])
def test_a_sort_takes_few_launches(sort, shape, gpu):
    assert launch_count(gpu, sort, like(shape)) <= 40


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("shape", "k"), [((8, 50257), 5), ((1, 128_000), 1)])
def test_top_k_of_a_few_takes_few_launches(shape, k, gpu):
    assert launch_count(gpu, lambda x: lax.top_k(x, k), like(shape)) <= 10


@pytest.mark.parametrize("gpu", GPUS)
def test_a_small_scan_is_one_launch(gpu):
    def rnn(w, h, xs):
        return lax.scan(lambda h, x: (fnp.tanh(h @ w + x), h.sum()), h, xs)

    assert launch_count(gpu, rnn, like((64, 64)), like((16, 64)), like((1000, 16, 64))) == 1


@pytest.mark.parametrize("gpu", GPUS)
def test_a_small_while_loop_does_not_wait_for_the_host(gpu):
    def relaxed(x):
        return lax.while_loop(lambda x: abs(x).max() > 1e-3, lambda x: (fnp.roll(x, 1) - x) / 3, x)

    assert launch_count(gpu, relaxed, like((2000,))) == 1
