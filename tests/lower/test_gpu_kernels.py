"""How many kernels a GPU's program has, and what they read. Lowering needs no GPU."""

import importlib

import pytest
from lowered import like, traced

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax, nn
from tinyfn.backends.gpu.backend import GpuBackend
from tinyfn.backends.gpu.script import Batch, LibraryCall, Repeat
from tinyfn.ir.kernel.ops import KernelOp
from tinyfn.ir.ops import Op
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
@pytest.mark.parametrize(
    ("shape", "k"), [((8, 50257), 5), ((8, 50257), 50), ((1, 128_000), 1), ((300, 7000), 200)]
)
def test_top_k_takes_few_launches(shape, k, gpu):
    assert launch_count(gpu, lambda x: lax.top_k(x, k), like(shape)) <= 10


@pytest.mark.parametrize("gpu", ["nv", "amd", "metal"])
def test_a_small_scan_is_one_launch(gpu):
    def rnn(w, h, xs):
        return lax.scan(lambda h, x: (fnp.tanh(h @ w + x), h.sum()), h, xs)

    assert launch_count(gpu, rnn, like((64, 64)), like((16, 64)), like((1000, 16, 64))) == 1


@pytest.mark.parametrize("gpu", ["nv", "amd", "metal"])
def test_a_small_while_loop_takes_few_launches_a_step_and_can_be_interrupted(gpu):
    def relaxed(x):
        return lax.while_loop(lambda x: abs(x).max() > 1e-3, lambda x: (fnp.roll(x, 1) - x) / 3, x)

    (loop,) = [
        x for x in lowered(gpu, relaxed, like((2000,))).after("source").actions if isinstance(x, Repeat)
    ]
    assert loop.is_gated and sum(len(batch.launches) for batch in loop.actions) <= 4


def test_bfloat16_goes_to_a_library_only_where_there_is_a_matrix_unit_for_it():
    compiler = importlib.import_module("tinyfn.backends.nv.compiler").Compiler
    body = traced(lambda a: a @ a, like((4096, 4096), "bfloat16"))
    scripts = [
        compile(body, GpuBackend(compiler(x, 40, ("gemm",)))).after("source") for x in ("sm_75", "sm_90")
    ]
    assert [any(isinstance(x, LibraryCall) for x in each.actions) for each in scripts] == [False, True]


def written_out(q, k, v, mask):
    scores = fnp.einsum("bthd,bshd->bhts", q, k) / q.shape[-1] ** 0.5
    return fnp.einsum("bhts,bshd->bthd", nn.softmax(fnp.where(mask, scores, -1e4)), v)


ATTENTIONS = {
    "causal": lambda q, k, v, _: nn.dot_product_attention(q, k, v, is_causal=True),
    "masked": lambda q, k, v, mask: nn.dot_product_attention(q, k, v, mask=mask),
    "written out": written_out,
}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("shape", [(2, 4096, 8, 64), (3, 1500, 7, 128)])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_stores_no_scores(name, shape, gpu):
    attention, args = ATTENTIONS[name], (*[like(shape, "bfloat16")] * 3, like((shape[1],) * 2, "bool"))
    gradient = fn.grad(lambda *xs: fnp.sin(attention(*xs)).astype("float32").sum(), (0, 1, 2))
    for function, mebibytes in ((attention, 64), (gradient, 256)):
        compilation = lowered(gpu, function, *args)
        assert compilation.after("source").arena_bytes <= mebibytes << 20
        roots = [step.kernel.root for step in launches(compilation.program.steps)]
        uses = [{x.op for x in toposort([root])} for root in roots]
        if compilation.target.simt.matrix_units:  # No product is left to scalar code.
            assert not any(
                KernelOp.SYNC in ops and Op.FMA in ops and KernelOp.MULTIPLY not in ops for ops in uses
            )
            assert sum(KernelOp.MULTIPLY in ops for ops in uses) >= 3


@pytest.mark.parametrize("gpu", GPUS)
def test_an_int8_product_is_one_kernel_with_no_temporaries(gpu):
    compilation = lowered(
        gpu, lambda a: fnp.dot(a, a, preferred_element_type="int32"), like((4096, 4096), "int8")
    )
    assert len(launches(compilation.program.steps)) == 1 and compilation.after("source").arena_bytes <= 1024
