"""How many kernels a GPU's program has, and what they read. Lowering needs no GPU."""

import importlib

import pytest
from lowered import like, traced

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import nn
from tinyfn.backends.gpu.backend import GpuBackend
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


def kernels(gpu, function, *args):
    compiler = importlib.import_module(f"tinyfn.backends.{gpu}.compiler").Compiler(*GPUS[gpu])
    return [
        step.kernel for step in launches(compile(traced(function, *args), GpuBackend(compiler)).program.steps)
    ]


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("shape", [(4096, 3072), (8, 130, 77), (50_000, 10)])
@pytest.mark.parametrize("name", ROWS)
def test_a_function_of_rows_is_one_kernel_that_reads_them_once(name, shape, gpu):
    (kernel,) = kernels(gpu, ROWS[name], like(shape))
    reads = [x for x in toposort([kernel.root]) if x.op in (KernelOp.LOAD, KernelOp.MOVE)]
    assert sum(kernel.buffers[0] in x.src for x in reads) == 1
