"""Memory that cannot be had, sizes that overflow, huge arrays, and large programs."""

import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from checks import close, eager_and_jitted, fresh_python, same
from native import EVERYTHING, ON_GPU

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.cpu.compiler import compile_text, load
from tinyfn.backends.cpu.executable import Native
from tinyfn.backends.cpu.host import HOST

pytestmark = pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")
CAPPED = """
import resource
def cap(megabytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), -1) if megabytes else (-1, -1))
def refused(f, *args):
    try:
        f(*args)
    except MemoryError as error:
        return str(error).replace(" ", "")
"""


@eager_and_jitted
def test_an_array_that_cannot_be_had_is_named(run):
    with pytest.raises(MemoryError, match=r"(4,503,599,627,370,496 bytes|4.00 PiB).*\(33554432, 33554432\)"):
        run(lambda x: fnp.full((2**25, 2**25), x), 1.0)
    same(run(lambda x: x + 1, 1.0), 2)


def test_so_is_an_intermediate_one():
    with pytest.raises(MemoryError, match=r"bytes for .* float..\[33554432,33554432\]"):
        fn.jit(lambda x: fnp.full((2**25, 2**25), x).cumsum(1).sum())(1.0)


@eager_and_jitted
@pytest.mark.parametrize(
    "make",
    [
        lambda x: fnp.full((2**32, 2**32), x).sum(),
        lambda x: fnp.zeros((0, 2**70)),
        lambda x: fnp.pad(x[None], 2**62),
        lambda x: fn.jit(fn.vmap(fn.vmap(lambda: x, axis_size=2**32), axis_size=2**32))(),
    ],
)
def test_a_size_that_overflows_is_refused(run, make):
    with pytest.raises(ValueError, match="too large"):
        run(make, 1.0)


@on_linux
def test_under_a_cap_allocating_and_compiling_raise_and_idle_memory_is_given_up():
    script = """
fills = [fn.jit(lambda x, n=n: fnp.full((n, 2**18), x)) for n in (100, 120, 1000)]
for fill in fills[:2]:
    fill(1.0)
fn.backends.cpu.buffers.POOL.clear()
cap(180)
print(refused(fills[0], 1.0), refused(fills[1], 1.0), refused(fills[2], 1.0))
cap(3)
print(refused(fn.jit(fnp.tanh), 1.0))
cap(0)
print(fn.jit(fnp.tanh)(0.0))
"""
    first, second, large, compiling, afterwards = fresh_python(CAPPED + script)
    assert (first, second, afterwards) == ("None", "None", "0.0")
    assert "1,048,576,000bytes" in large and "(1000,262144)" in large
    assert "compile" in compiling


@on_linux
def test_the_first_compilation_needs_no_room_for_a_thread():
    script = """
f, x = fn.jit(lambda x: x * 3.25), fnp.ones(2)
fn.eval_shape(f, x)
cap(22)
print(f(x)[0])
"""
    assert fresh_python(CAPPED + script) == ["3.25"]


@on_linux
def test_with_no_room_for_threads_the_caller_works_alone_and_a_mesh_raises(monkeypatch):
    monkeypatch.setenv("TINYFN_NUM_THREADS", "4")
    script = """
import os
x = fnp.ones((200, 200))
f = fn.jit(lambda go, x: fn.lax.cond(go, lambda: (x @ x).sum(), lambda: x[0, 0]))
f(False, x)
total = fn.pmap(lambda x: fn.lax.psum(x, "i"), "i")
total(np.ones(2))
if not os.fork():  # The child has the code, and none of the threads.
    import threading
    threading.stack_size(64 << 20)
    cap(2)
    print(float(f(True, x)), refused(total, np.ones(2)))
    cap(0)
    print(total(np.ones(2))[0], flush=True)
    os._exit(0)
os.wait()
"""
    alone, mesh, afterwards = fresh_python(CAPPED + script)
    assert (alone, afterwards) == ("8000000.0", "2.0")
    assert "thread" in mesh


@pytest.mark.skipif(not EVERYTHING, reason="takes 7 GB of memory: set TINYFN_TEST_ALL=1")
def test_arrays_of_more_than_two_to_the_31_elements():
    rows, columns = 2**15 + 1, 2**16 + 3
    down, across = (np.arange(n).astype(np.uint8) for n in (rows, columns))
    x = fn.jit(lambda a, b: a[:, None] * 3 + b)(down, across)
    same(np.asarray(x)[-1], down[-1:] * 3 + across)
    same(fn.jit(lambda x: x.sum(0, dtype=np.uint8))(x), np.asarray(x).sum(0, dtype=np.uint8))
    same(np.asarray(fn.jit(fnp.transpose)(x))[-1], np.asarray(x)[:, -1])
    same(fn.jit(lambda x, i: x[i])(x, np.array([rows - 1, 0])), np.asarray(x)[[-1, 0]])
    same(np.asarray(fn.jit(lambda x, i: x.at[i, -1].set(9))(x, rows - 1))[-1, -2:], [1, 9])
    flat, expected = x.reshape(-1), np.asarray(x).reshape(-1)
    same(np.asarray(fn.jit(lambda x: x[::-1] + 1)(flat))[[0, -1]], expected[[-1, 0]] + 1)
    for run in (lambda f: f(flat), lambda f: fn.jit(f)(flat)):
        same(run(lambda x: x[-1]), expected[-1])
        same(run(lambda x: x[2**31 + 5]), expected[2**31 + 5])
        same(run(lambda x: x[fnp.array([-1, -7])]), expected[[-1, -7]])
        same(run(lambda x: lax.dynamic_slice(x, [fnp.array(-3)], [3])), expected[-3:])


def test_code_is_freed_with_its_function():
    def natives():
        return weakref.WeakSet(x for x in gc.get_objects() if type(x) is Native)

    before = natives()
    for k in range(40):
        f = fn.jit(lambda x: x + (k + 0.123))
        for _ in range(5):
            f(fnp.ones(()))
    gc.collect()
    assert len(natives() - before) <= 16


def test_so_is_its_linker_but_not_while_other_code_needs_it():
    code = compile_text("define i32 @seven() { ret i32 7 }", HOST)
    kept, linkers = load([code], ["seven"], {}), weakref.WeakSet()
    for _ in range(200):
        linkers.add(load([code], ["seven"], {}).linker)
    assert len(linkers) <= 2
    assert ctypes.CFUNCTYPE(ctypes.c_int)(kept["seven"])() == 7


def test_a_program_of_many_loops_and_products_runs_on_a_small_stack():
    printed = fresh_python("""
        import threading
        def f(x, w):
            for k in range(20):
                x = fn.lax.fori_loop(0, 2, lambda i, c: c[::-1] + 1, x)
            for k in range(6):
                w = fn.lax.fori_loop(0, 2, lambda i, c: fnp.minimum(c @ c, 1), w)
            return x.sum() + w.sum()
        run = lambda f=fn.jit(f): print(f(np.zeros(64), np.ones((200, 200))))
        run()
        threading.stack_size(256 << 10)
        threading.Thread(target=run).start()
    """)
    assert printed == ["42560.0"] * 2


def test_hundreds_of_arrays_may_be_stacked_and_carried():
    xs = [np.full(3, k, np.float32) for k in range(600)]
    doubled = fn.jit(lambda xs: fnp.stack(lax.fori_loop(0, 2, lambda i, c: [2 * x for x in c], xs)))(xs)
    same(doubled, 4 * np.stack(xs))


def calls_made(function, *args):
    """A measure of work that does not depend on the machine's speed."""
    count = 0

    def count_calls(frame, event, argument):
        nonlocal count
        # A sweep of the interned nodes pays for what earlier tests left there.
        count += frame.f_code.co_name != "_sweep"

    sys.setprofile(count_calls)
    try:
        return function(*args), count
    finally:
        sys.setprofile(None)


def nested(wrap, depth):
    f = lambda x: x * x
    for _ in range(depth):
        f = wrap(f)
    return f


LARGE = {
    "nested jit": lambda n: nested(lambda f: fn.jit(lambda x: f(x) + 1), n),
    "nested vmap": lambda n: nested(lambda f: lambda x: fn.vmap(f)(x[None])[0], n),
    "nested cond": lambda n: nested(lambda f: lambda x: lax.cond(x > 0, f, fnp.cos, x), n),
    "nested scan": lambda n: nested(
        lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, None, 1)[0], n
    ),
    "arguments": lambda n: (
        lambda x: fn.jit(lambda *xs: sum(xs))(x * x, *[(x - x) * k for k in range(10 * n)])
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_work_grows_linearly(name):
    (_, small), (slope, large) = (calls_made(fn.jit(fn.grad(LARGE[name](n))), 3.0) for n in (5, 20))
    close(slope, 6)
    assert large < 6 * small
