"""The vendors' real compilers, which need no GPU, on what the backends render. clang stands in for Metal's."""

import functools
import importlib
import os
import re
import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native import ON_GPU
from toolchains import missing

import tinyfn as fn
from tinyfn.backends.gpu.backend import GpuBackend
from tinyfn.core.pytree import flatten
from tinyfn.lower.pipeline import compile
from tinyfn.transforms.staging import abstract, stage

pytestmark = pytest.mark.skipif(
    ON_GPU, reason="`make test` runs these, and the emulator hides the real compilers"
)

HERE = Path(__file__).parent
WORKLOADS = ["mlp_train", "transformer_train", "convnet_train", "hmc"]
VENDORS = {"sm_80": "nv", "sm_90": "nv", "gfx942": "amd", "gfx1100": "amd", "apple7": "metal"}
NATIVE = [name for name, vendor in VENDORS.items() if vendor != "metal"]
# Instructions start at multiples of `step` bytes. The vendors' assemblers gave these bits of their first words.
# (step, mask, bits) for HMMA, v_mfma_f32_16x16x16_bf16 and v_wmma_f32_16x16x16_bf16:
MATRIX_OPCODES = {
    "sm_80": (16, 0xFFF, 0x23C),
    "sm_90": (16, 0xFFF, 0x23C),
    "gfx942": (4, 0xFFFF0000, 0xD3E10000),
    "gfx1100": (4, 0xFFFF0000, 0xCC410000),
}
# An option that logs each kernel's resources, and the figures in the log that count memory in place of registers.
SPILLS = {
    "nv": ("--ptxas-options=-v", r"(\d+) bytes (?:stack frame|spill)"),
    "amd": ("-Rpass-analysis=kernel-resource-usage", r"(?:Spill|ScratchSize \[bytes/lane\]): (\d+)"),
}
BUILD = """
import sys
from tinyfn.backends.{vendor}.compiler import Compiler
code, log = Compiler(sys.argv[1]).build(sys.stdin.read(), *sys.argv[2:])
sys.stdout.buffer.write(code)
sys.stderr.write(log)
"""


@functools.cache
def workload(name):
    build = runpy.run_path(HERE.parents[1] / "benchmarks" / "workloads" / f"{name}.py")["build"]
    return traced(*build(np.random.default_rng(0)))


def traced(function, arguments):
    leaves, structure = flatten(tuple(arguments))
    return stage("test", function, structure, [abstract(x, "test") for x in leaves]).body


def product(dtype):
    return traced(lambda a, b: a @ b, [fn.ShapeDtypeStruct((4096, 4096), dtype)] * 2)


def other_operations():
    """What the workloads leave out: the rest of the maths library, atomics, bits, and the other matrix units."""
    fnp = fn.numpy

    def function(x, n):
        unary = (fnp.floor, fnp.ceil, fnp.round, fnp.abs, fnp.sin, fnp.cos, fnp.tan, fnp.sort)
        scattered = x.at[n].add(x[0]), x.at[n].max(x[0]), n.at[n].add(1), n.at[n].min(n)
        half = x.astype(fnp.float16)
        return (
            [f(x) for f in unary] + [f(x, x.T) for f in (fnp.power, fnp.arctan2, fnp.fmod)],
            (scattered, fn.lax.clz(n), fn.lax.population_count(n), n // n[0], fnp.cumsum(x, 1)),
            (half @ half.T, fnp.dot(x, x, precision="high")),
        )

    return traced(function, [np.zeros((256, 256), np.float32), np.zeros(256, np.int32)])


def body_of(name):
    return other_operations() if name == "others" else workload(name)


def rendered(body, architecture):
    """The source, and the names of its kernels."""
    module = importlib.import_module(f"tinyfn.backends.{VENDORS[architecture]}.compiler")
    compiler = module.Compiler(architecture)
    script = compile(body, GpuBackend(compiler)).after("source")
    return script.text, list(script.source.texts)


def built(source, architecture, *options):
    """In a process of its own, since ROCm brings its own C++ library, and hiprtc's failures may be crashes."""
    vendor, environment = VENDORS[architecture], dict(os.environ)
    if vendor == "amd":
        folders = (
            os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib"),
            os.environ.get("LD_LIBRARY_PATH"),
        )
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    command = [sys.executable, "-c", BUILD.format(vendor=vendor), architecture, *options]
    result = subprocess.run(command, input=source.encode(), capture_output=True, env=environment)
    log = result.stderr.decode()
    if advice := re.search(r"RuntimeError: (.*compiler, \w+, is missing.*)", log):
        missing(advice[1])
    assert result.returncode == 0, log
    return result.stdout, log


def matrix_instructions(binary, architecture):
    """How many there are in the executable sections of a 64-bit ELF file."""
    (table,), (count,) = struct.unpack_from("<Q", binary, 0x28), struct.unpack_from("<H", binary, 0x3C)
    sections = struct.iter_unpack("<8xQ8xQQ24x", binary[table : table + 64 * count])
    code = b"".join(binary[start : start + size] for flags, start, size in sections if flags & 4)
    step, mask, bits = MATRIX_OPCODES[architecture]
    return np.count_nonzero(np.frombuffer(code, "<u4")[:: step // 4] & mask == bits)


@pytest.mark.parametrize("architecture", NATIVE)
@pytest.mark.parametrize("name", [*WORKLOADS, "others"])
def test_every_kernel_compiles(name, architecture):
    source, kernels = rendered(body_of(name), architecture)
    binary, _ = built(source, architecture)
    assert kernels and all(f"{kernel}\0".encode() in binary for kernel in kernels)


@pytest.mark.parametrize("architecture", NATIVE)
def test_the_bfloat16_product_uses_matrix_instructions_and_spills_nothing(architecture):
    option, pattern = SPILLS[VENDORS[architecture]]
    binary, log = built(rendered(product(fn.numpy.bfloat16), architecture)[0], architecture, option)
    assert matrix_instructions(binary, architecture) >= 8
    assert set(re.findall(pattern, log)) == {"0"}, log


def test_two_groups_of_the_bfloat16_product_fit_in_an_amd_cores_shared_memory():
    _, log = built(rendered(product(fn.numpy.bfloat16), "gfx942")[0], "gfx942", SPILLS["amd"][0])
    (nbytes,) = re.findall(r"LDS Size \[bytes/block\]: (\d+)", log)
    assert 2 * int(nbytes) <= 64 << 10


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])
def test_the_float32_product_uses_no_matrix_instructions(architecture):
    binary, _ = built(rendered(product(np.float32), architecture)[0], architecture)
    assert matrix_instructions(binary, architecture) == 0


def disassembled(body, tmp_path):
    """The instructions of its sm_90 binary, and the figures that count spilled bytes."""
    tools = [x for folder in sys.path for x in Path(folder).glob("nvidia/*/bin/nvdisasm")]
    if not tools:
        missing("nvdisasm is missing: pip install nvidia-cuda-nvdisasm")
    binary, log = built(rendered(body, "sm_90")[0], "sm_90", SPILLS["nv"][0])
    (path := tmp_path / "kernels.cubin").write_bytes(binary)
    listing = subprocess.run([tools[0], "-c", path], capture_output=True, text=True, check=True).stdout
    return listing, set(re.findall(SPILLS["nv"][1], log))


@pytest.mark.parametrize("side", [1000, 4096])
def test_a_fused_float32_product_moves_whole_words(side, tmp_path):
    body = traced(
        lambda a, b: fn.nn.relu(fn.numpy.tanh(a) @ b + 1), [fn.ShapeDtypeStruct((side, side), "float32")] * 2
    )
    listing, spills = disassembled(body, tmp_path)
    assert "FFMA" in listing and not re.search(r"PRMT|STS\.U8", listing) and spills == {"0"}


@pytest.mark.parametrize(("spec", "side"), [("ik,kj", 4096), ("ki,jk", 4096), ("ik,jk", 1000)])
def test_the_inner_loop_of_a_bfloat16_product_moves_whole_fragments(spec, side, tmp_path):
    body = traced(
        lambda a, b: fn.numpy.einsum(spec, a, b), [fn.ShapeDtypeStruct((side, side), "bfloat16")] * 2
    )
    listing, spills = disassembled(body, tmp_path)
    loop = listing[: listing.rindex("HMMA")]  # The results leave through shared memory after it.
    loop = re.sub(r"@!PT .*", "", loop)  # These never run. The assembler uses them as delays.
    assert "LDSM" in loop and "LDGSTS" in loop and not re.search(r"\bLDS[. ]", loop) and spills == {"0"}


def test_an_int8_product_uses_matrix_instructions(tmp_path):
    listing, spills = disassembled(product("int8"), tmp_path)
    assert "IMMA" in listing and spills == {"0"}


@functools.cache
def attention_gradient(depth):
    def loss(*xs):
        return fn.numpy.tanh(fn.nn.dot_product_attention(*xs, is_causal=True)).astype("float32").sum()

    return traced(fn.grad(loss, (0, 1, 2)), [fn.ShapeDtypeStruct((2, 4096, 8, depth), "bfloat16")] * 3)


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942", "gfx1100"])
@pytest.mark.parametrize("depth", [64, 128])
def test_attention_spills_nothing(depth, architecture):
    option, pattern = SPILLS[VENDORS[architecture]]
    binary, log = built(rendered(attention_gradient(depth), architecture)[0], architecture, option)
    assert matrix_instructions(binary, architecture) and set(re.findall(pattern, log)) == {"0"}, log


@pytest.mark.parametrize("architecture", ["sm_90", "gfx942"])
def test_a_row_kernel_spills_nothing(architecture):
    option, pattern = SPILLS[VENDORS[architecture]]
    body = traced(
        lambda x: fn.nn.log_softmax(fn.nn.standardize(x)), [fn.ShapeDtypeStruct((4096, 3072), "float32")]
    )
    assert set(re.findall(pattern, built(rendered(body, architecture)[0], architecture, option)[1])) == {"0"}


def metal_errors(source):
    """Metal copies a plain struct between address spaces. C++ for OpenCL does not, so those become vectors."""
    clang = os.environ.get("TINYFN_CLANG") or shutil.which("clang")
    if not clang or sys.platform == "darwin":
        missing("checking Metal's source needs LLVM's clang, on PATH or in TINYFN_CLANG")
    source = re.sub(r"\[\[.*?\]\]", "", source.replace("]] kernel void", "]] __kernel void"))
    source = re.sub(
        r"struct alignas\((\d+)\) (\w+) .*",
        r"typedef unsigned char \2 __attribute__((ext_vector_type(\1)));",
        source,
    )
    language = "-x clcpp -cl-std=clc++2021 -cl-no-stdinc -target spir64 -Xclang -cl-ext=-all".split()
    command = [clang, *language, "-fsyntax-only", "-w", f"-I{HERE}", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


@pytest.mark.parametrize("name", [*WORKLOADS, "others"])
def test_metal_source_respects_address_spaces(name):
    assert metal_errors(rendered(body_of(name), "apple7")[0]) == ""


def test_metal_source_for_attention_respects_address_spaces():
    assert metal_errors(rendered(attention_gradient(64), "apple7")[0]) == ""


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [("(SHARED Bytes16*)", "(GLOBAL Bytes16*)", "address space"), ("const i32 ", "const double ", "fp64")],
)
def test_the_check_of_metal_source_finds_a_planted_mistake(old, new, error):
    source, _ = rendered(product(fn.numpy.bfloat16), "apple7")
    assert metal_errors(source) == ""
    assert error in metal_errors(source.replace(old, new))
