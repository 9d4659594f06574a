"""The CPU's thread pool, the buffer pool and the disk cache, as programs meet them."""

import concurrent.futures
import os
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
from checks import on_unix
from native import ON_GPU

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.backends.cpu import buffers

pytestmark = pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu")
PRODUCT = """
import os, numpy as np, tinyfn
a = np.random.default_rng(0).integers(-3, 4, (300, 300)).astype(np.float32)
f = tinyfn.jit(lambda a: (a @ a + 1).sum(0))
def check():
    assert (np.asarray(f(a)) == (a @ a + 1).sum(0)).all()
"""


def python(code, **environment):
    command = [sys.executable, "-c", PRODUCT + textwrap.dedent(code)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("threads", ["1", "3", "16"])
def test_any_number_of_threads_gives_the_answer(threads):
    done = python("for _ in range(50): check()", TINYFN_NUM_THREADS=threads)
    assert done.returncode == 0, done.stderr


def test_a_bad_number_of_threads_is_named():
    assert "TINYFN_NUM_THREADS must be a whole number" in python("", TINYFN_NUM_THREADS="many").stderr


@on_unix
def test_a_forked_child_has_a_working_pool():
    done = python(
        """
        check()
        if not (child := os.fork()):
            check()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        check()
        """,
        TINYFN_NUM_THREADS="2",
    )
    assert done.returncode == 0, done.stderr


def test_python_threads_may_call_at_once():
    f = tinyfn.jit(lambda a: (a @ a).T @ a)

    def difference(seed):
        a = np.random.default_rng(seed).integers(-2, 3, (150, 150)).astype(np.float32)
        return max(abs(np.asarray(f(a)) - (a @ a).T @ a).max() for _ in range(10))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(difference, range(12))) == [0] * 12


@pytest.mark.parametrize("keep", [lambda x: np.asarray(x)[5:], lambda x: x.reshape(2, -1), np.from_dlpack])
def test_a_view_keeps_its_memory_from_being_reused(keep):
    fill = tinyfn.jit(lambda value: fnp.full(100_000, value))
    view = keep(fill(1.0))
    others = [fill(2.0) for _ in range(3)]
    assert (np.asarray(view) == 1).all()
    assert all((np.asarray(x) == 2).all() for x in others)


def test_donation_reuses_memory_that_nothing_else_sees():
    increment = tinyfn.jit(lambda x: x + 1, donate_argnums=0)
    x = increment(fnp.zeros(100_000))
    address = np.asarray(x).ctypes.data
    y = increment(x)
    assert np.asarray(y).ctypes.data == address
    view = np.asarray(y)
    assert (np.asarray(increment(y)) == 3).all()
    assert (view == 2).all()


def test_a_second_process_compiles_nothing(tmp_path):
    assert python("check()", TINYFN_CACHE_DIR=str(tmp_path)).returncode == 0
    done = python("tinyfn.backends.cpu.compiler._generate = None\ncheck()", TINYFN_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr


def test_no_more_than_the_bound_stays_idle_when_many_results_die_at_once():
    tinyfn.clear_caches()
    sizes = [(20 + 10 * (k % 5)) << 20 for k in range(40)]  # Their pages are never touched.
    arrays = [buffers.allocator((size,), np.dtype(np.uint8))() for size in sizes]
    blocks = [weakref.ref(x.base) for x in arrays]
    del arrays
    assert 256 << 20 < sum(len(block()) for block in blocks if block() is not None) <= 512 << 20
    tinyfn.clear_caches()
    assert all(block() is None for block in blocks)


def test_the_bound_holds_across_allocations_and_unwanted_blocks_make_way():
    def untouched(megabytes, count):
        return [buffers.allocator((megabytes << 20,), np.dtype(np.uint8))() for _ in range(count)]

    def megabytes_kept(blocks):
        return sum(len(block()) for block in blocks if block() is not None) >> 20

    tinyfn.clear_caches()
    first, second = untouched(64, 7), untouched(32, 14)
    blocks = [weakref.ref(x.base) for x in first + second]
    del first
    untouched(1, 1)
    del second
    assert 256 < megabytes_kept(blocks) <= 512
    wanted = [weakref.ref(x.base) for x in untouched(16, 20)]
    assert (megabytes_kept(blocks), megabytes_kept(wanted)) == (0, 320)
    tinyfn.clear_caches()
