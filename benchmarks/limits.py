"""Measures this machine's multiply-add peak and memory bandwidth, and how near tinyfn's kernels come to them.

A shared machine changes speed from moment to moment, so each limit and its kernel are timed in turn, and each
keeps its best time. With TINYFN_CPU=avx2, both use that instruction set.
"""

import ctypes
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tinyfn
from tinyfn.backends.cpu.compiler import compile_text, load
from tinyfn.backends.cpu.host import HOST, THREADS

CHAINS = 12  # Independent sums: enough to hide the latency of two multiply-add units.
LANES = HOST.target(THREADS).lanes
VECTOR = f"<{LANES} x float>"
ROUNDS = 60
POOL = ThreadPoolExecutor(THREADS)


def native_loop(step):
    """`steps` times, each sum becomes `step(k)`, which may use %data, %at, %one and its old value %s<k>."""
    sums = range(CHAINS)
    text = "\n".join(
        [
            "define void @loop(ptr %data, i64 %steps, i64 %mask) {\nentry:",
            f"%one = load volatile {VECTOR}, ptr %data, align 4\nbr label %again\nagain:",
            "%i = phi i64 [0, %entry], [%next, %again]",
            *(f"%s{k} = phi {VECTOR} [splat (float {k}.0), %entry], [%t{k}, %again]" for k in sums),
            f"%wrapped = and i64 %i, %mask\n%at = getelementptr [{CHAINS} x {VECTOR}], ptr %data, i64 %wrapped",
            *map(step, sums),
            "%next = add i64 %i, 1\n%more = icmp ult i64 %next, %steps\nbr i1 %more, label %again, label %done\ndone:",
            f"%sink = alloca {VECTOR}",
            *(f"store volatile {VECTOR} %t{k}, ptr %sink" for k in sums),
            "ret void\n}",
        ]
    )
    library = load([compile_text(text, HOST)], ["loop"], {})
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(library["loop"])
    function.library = library
    return function


def on_all_threads(function, parts, steps):
    """The sum of the threads' steps per second."""

    def rate(part):
        start = time.perf_counter()
        function(part.ctypes.data, steps, -1)
        return steps / (time.perf_counter() - start)

    start = time.perf_counter()
    rates = list(POOL.map(rate, parts))
    overlapped = time.perf_counter() - start < 1.5 * steps / min(rates)
    return sum(rates) if overlapped else max(rates)


def compare(name, work, limit, unit):
    step, args = runpy.run_path(str(Path(__file__).parent / "kernels" / f"{name}.py"))["build"](
        np.random.default_rng(0)
    )
    step, args = tinyfn.jit(step), tinyfn.device_put(args)
    ours = best = 0.0
    for _ in range(ROUNDS):
        time.sleep(0.002)  # tinyfn's threads go to sleep.
        best = max(best, *(limit(args) for _ in range(3)))
        for _ in range(4):
            start = time.perf_counter()
            step(*args)
            ours = max(ours, work(args) / (time.perf_counter() - start))
    print(f"{name:14}{ours / 1e9:8.1f} of {best / 1e9:6.1f} {unit:8}{ours / best:5.0%}", flush=True)


def main():
    multiply = native_loop(
        lambda k: f"%t{k} = call {VECTOR} @llvm.fmuladd({VECTOR} %one, {VECTOR} %one, {VECTOR} %s{k})"
    )
    read = native_loop(
        lambda k: (
            f"%p{k} = getelementptr {VECTOR}, ptr %at, i64 {k}\n%x{k} = load {VECTOR}, ptr %p{k}, align 4\n"
            f"%t{k} = fadd {VECTOR} %s{k}, %x{k}"
        )
    )

    def peak(args):
        return on_all_threads(multiply, np.ones((THREADS, LANES), np.float32), 2_000_000) * 2 * CHAINS * LANES

    def bandwidth(args):
        """Of plain sequential reads of the kernel's own operand."""
        parts = np.array_split(np.asarray(args[0]).ravel(), THREADS)
        return on_all_threads(read, parts, len(parts[-1]) // (CHAINS * LANES)) * 4 * CHAINS * LANES

    compare("matmul_1024", lambda args: 2 * 1024**3, peak, "GFLOP/s")
    for name in ("matvec", "sum_rows", "sum_columns"):
        compare(name, lambda args: args[0].nbytes, bandwidth, "GB/s")


if __name__ == "__main__":
    main()
