"""Threads, forks, process pools, and leaving while work is under way."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import close, fresh_python, on_unix
from native import ON_GPU

import tinyfn as fn
import tinyfn.numpy as fnp

on_cpu = pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu")
BUSY = """
import itertools, os, signal, threading
started = threading.Event()
def compile_for_ever():
    for k in itertools.count():
        fn.jit(lambda x: fnp.tanh(x @ x + k).sum())(np.ones((150, 150)))
        started.set()
def loop_for_ever(transform):
    def step(c):
        fn.lax.cond(c > 1, lambda: fn.debug.callback(started.set), lambda: None)
        return fnp.minimum(c, 1)
    transform(lambda x: fn.lax.while_loop(lambda c: c > 0, step, x))(np.full(2, 2.0))
def generate_for_ever():
    from tinyfn.backends.cpu import compiler, runtime
    text = runtime.source(runtime.HOST, 2)
    while compiler.compile_text(text, runtime.HOST):
        started.set()
def flatten_for_ever():
    tree = [{"w": [k]} for k in range(100)]
    while fn.tree.leaves(tree):
        started.set()
def in_background(work):
    threading.Thread(target=work, daemon=True).start()
    started.wait()
"""


def test_threads_trace_compile_call_and_clear_caches_at_once():
    shared = fn.jit(fn.vmap(fn.grad(lambda x: fn.lax.fori_loop(0, 3, lambda i, c: c * x, 1.0))))

    def work(k):
        x = np.arange(1.0, 2 + k % 3)
        for _ in range(6):
            close(shared(x), 3 * x**2)
        close(fn.jit(lambda x: fnp.sin(x) + k)(x), np.sin(x) + k)
        if k % 8 == 0:
            fn.clear_caches()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(32)))
    finally:
        sys.setswitchinterval(interval)


@on_cpu
@on_unix
def test_a_fork_may_come_while_another_thread_compiles():
    script = """
in_background(compile_for_ever)
for k in range(4):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(fn.jit(lambda x: (x @ x).max() / 200 + k)(np.ones((200, 200)))))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert fresh_python(BUSY + script) == list("1234")


@on_cpu
@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_unix), "spawn"])
def test_a_process_pool_takes_and_returns_arrays(method):
    printed = fresh_python(f"""
        import multiprocessing
        double = fn.pmap(lambda x: fn.lax.psum(x, "i"), "i")
        double(np.ones(2))
        with multiprocessing.get_context("{method}").Pool(1) as pool:
            print(*pool.map(fn.jit(fnp.sum), [fnp.ones(3), fnp.ones(4)]))
    """)
    assert printed == ["3.0", "4.0"]


@on_cpu
@pytest.mark.parametrize(
    "work",
    [
        "generate_for_ever()",
        "flatten_for_ever()",
        "loop_for_ever(lambda f: fn.jit(fn.vmap(f)))",
        "loop_for_ever(fn.pmap)",
    ],
)
def test_the_process_ends_cleanly_while_a_daemon_works(work):
    assert fresh_python(BUSY + f"in_background(lambda: {work})\nprint('end')", timeout=60) == ["end"]


@on_cpu
def test_a_thread_may_use_a_mesh_after_the_main_thread_has_ended():
    printed = fresh_python("""
        import threading
        def late():
            threading.main_thread().join()
            print(fn.pmap(lambda x: fn.lax.psum(x, "i"), "i")(np.ones(2))[0])
        threading.Thread(target=late).start()
    """)
    assert printed == ["2.0"]
