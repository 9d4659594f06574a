"""How a program for the CPU is divided into modules, which of them are optimised, and how threads compile them."""

import re
from unittest import mock

import pytest
from checks import fresh_python, same
from lowered import like
from native import ON_GPU

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.cpu import compiler
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.host import HOST
from tinyfn.core.pytree import flatten
from tinyfn.lower.pipeline import compile
from tinyfn.transforms.staging import abstract, stage

pytestmark = pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu")


def compilation_of(function, *args):
    leaves, structure = flatten(args)
    body = stage("a test", function, structure, [abstract(x, "a test") for x in leaves]).body
    return compile(body, CpuBackend(HOST, HOST.target(threads=2)))


def is_optimised(pattern, function, *args):
    """Whether the one module that has `pattern` in it is."""
    source = compilation_of(function, *args).after("source")
    (module,) = [x for x in source.modules if re.search(pattern, x.text)]
    return module.optimised


def roots(x):
    for _ in range(20):
        x = fnp.sqrt(x + 1)
    return x


def test_only_code_that_takes_almost_none_of_the_time_is_cold():
    def both(large, small):
        return fnp.floor(large), roots(small)

    assert is_optimised("llvm.floor", both, like((2000, 2000)), like((8,)))
    assert not is_optimised("llvm.sqrt", both, like((2000, 2000)), like((8,)))
    assert is_optimised("llvm.sqrt", both, like((2000, 2000)), like((100_000,)))


@pytest.mark.parametrize(
    "function",
    [
        lambda large, x: (fnp.floor(large), lax.fori_loop(0, 100_000, lambda i, c: roots(c), x)),
        lambda large, x: (fnp.floor(large), lax.while_loop(lambda c: c[0] > 0, roots, x)),
        lambda large, x: (lax.cond(x[0] > 0, lambda: fnp.floor(large).sum(), lambda: large[0, 0]), roots(x)),
    ],
    ids=["it runs often", "it may run often", "the rest may not run"],
)
def test_a_small_kernel_is_optimised_if_it_can_matter(function):
    assert is_optimised("llvm.sqrt", function, like((2000, 2000)), like((64,)))


def many_kernels(x):
    for k in range(30):
        x = fnp.tanh(x.cumsum(k % 2) * k)[1:]
    return x


def test_the_text_is_what_is_compiled_whether_or_not_threads_start_early():
    read = compilation_of(many_kernels, like((300, 40))).after("source")
    with mock.patch.object(compiler, "_generate", wraps=compiler._generate) as generate:
        compilation_of(many_kernels, like((300, 40))).build()
    compiled = [call.args[0] for call in generate.call_args_list]
    assert len(compiled) > 3
    assert sorted(compiled) == sorted(read.modules)
    assert read.text == "".join(module.text for module in read.modules)


def test_equal_loops_are_one_function_and_launches_are_rows_of_a_table():
    def layers(count):
        def function(x):
            for _ in range(count):
                x = fn.vmap(lambda row: lax.while_loop(lambda c: c[0] > 2, fnp.sqrt, row))(x).T
            return x

        return compilation_of(function, like((512, 512))).after("source").text

    short, long = layers(3), layers(30)
    assert long.count("define void @loop") == 1
    assert long.count("\ndefine ") == short.count("\ndefine ")
    assert long.count("  call ") == short.count("  call ")


def test_an_error_on_a_compiling_thread_reaches_the_caller():
    batch = compiler.Batch(HOST)
    batch.add([compiler.Module("define void @f() { ret void }"), compiler.Module("nonsense")])
    with pytest.raises(RuntimeError, match="cannot parse"):
        batch.objects()
    same(fn.jit(lambda x: x * 1.75)(2.0), 3.5)


@pytest.mark.parametrize("threads", [1, 3])
def test_no_more_threads_compile_at_once_than_may_run(threads, monkeypatch):
    monkeypatch.setenv("TINYFN_NUM_THREADS", str(threads))
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "0")
    script = """
        import threading
        from tinyfn.backends.cpu import compiler
        emit, inside, counts = compiler._emit, [], []
        together = threading.Barrier(compiler.THREADS, timeout=50)
        def counted(*arguments):
            inside.append(None)
            counts.append(len(inside))
            if len(counts) <= together.parties:
                together.wait()
            try:
                return emit(*arguments)
            finally:
                inside.pop()
        compiler._emit = counted
        batch = compiler.Batch(fn.backends.cpu.host.HOST)
        batch.add([compiler.Module(f"define i32 @f() {{ ret i32 {k} }}") for k in range(20)])
        print(len(set(batch.objects())), max(counts))
    """
    assert fresh_python(script) == ["20", str(threads)]


def test_a_vector_on_the_stack_may_be_written_last_part_first():
    """LLVM 22's SROA makes invalid IR of this, on which its code generator aborts."""
    fresh_python(
        '''
        import ctypes, numpy as np
        from tinyfn.backends.cpu import compiler
        from tinyfn.backends.cpu.host import HOST

        text = """
        define internal void @join(ptr %x, ptr %y) alwaysinline {
          %end = load <3 x float>, ptr %x, align 4
          %third = getelementptr float, ptr %y, i64 2
          store <3 x float> %end, ptr %third, align 4
          %start = load <2 x float>, ptr %x, align 4
          store <2 x float> %start, ptr %y, align 4
          ret void
        }
        define void @joined(ptr %x) {
          %y = alloca [20 x i8], align 64
          call void @join(ptr %x, ptr %y)
          %whole = load <5 x float>, ptr %y, align 4
          store <5 x float> %whole, ptr %x, align 4
          ret void
        }
        """
        library, x = compiler.load([compiler.compile_text(text, HOST)], ["joined"], {}), np.arange(5, dtype="f")
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["joined"])(x.ctypes.data)
        assert x.tolist() == [0, 1, 0, 1, 2]
        '''
    )
