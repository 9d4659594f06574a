"""Ctrl-C ends compiled loops, and the library goes on working."""

import numpy as np
import pytest
from checks import fresh_python, on_unix
from native import ON_GPU

import tinyfn as fn
import tinyfn.numpy as fnp

ENDLESS = {
    "while": "fn.jit(lambda x: fn.lax.while_loop(lambda c: c >= 0, lambda c: c * 1.5, x))(1.0)",
    "scan": "fn.jit(lambda x: fn.lax.fori_loop(0, 2**31 - 1, lambda i, c: fnp.tanh(c @ c), x))(np.eye(50))",
    "nested": "fn.lax.fori_loop(0, 10**6, lambda i, c: fn.lax.fori_loop(0, 10**6, lambda j, c: fnp.sin(c), c), 1.0)",
    "last member": "fn.jit(fn.vmap(lambda x: fn.lax.while_loop(lambda c: c > 0, fnp.sqrt, x)))(np.arange(999.0) - 997)",
    "one device": "fn.pmap(lambda x: fn.lax.while_loop(lambda c: c > 0, fnp.sqrt, x))(np.arange(2.0))",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_interrupt_stops_an_endless_loop(name):
    printed = fresh_python(
        f"""
        import os, signal, threading
        from tinyfn.backends.cpu.executable import Native
        run, timers = Native.__call__, []
        def interrupted_soon(*args):
            timers.append(threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]))
            if len(timers) == 1:
                timers[0].start()
            return run(*args)
        Native.__call__ = interrupted_soon
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with fn.default_device("cpu"):
                {ENDLESS[name]}
        except KeyboardInterrupt:
            print("stopped", float(fn.jit(lambda x: (x @ x).sum())(np.ones((200, 200)))))
        """,
        timeout=60,
    )
    assert printed == ["stopped", "8000000.0"]


# The timer counts the process's own work, so it goes off inside the call however busy the machine is.
ALARM = """
import signal
class Alarm(Exception): ...
def ring(*_): raise Alarm
signal.signal(signal.SIGVTALRM, ring)
def stopped(seconds, function, *arguments):
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        function(*arguments)
    except Alarm:
        return True
    return False
"""


@pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default")
@on_unix
def test_a_signal_that_waits_for_a_host_call_is_raised_and_the_call_is_not_skipped():
    script = """
def step(x):
    return fnp.fft.ifft(fnp.fft.fft((fnp.eye(256) @ (x * fnp.ones((256, 256)))).mean(0) + 1)).real
f = fn.jit(lambda x, n: fn.lax.fori_loop(0, n, lambda i, x: step(x), x))
f(fnp.zeros(256), 1)
print(all(stopped(0.004 + 0.001 * k, f, fnp.zeros(256), 10**9) for k in range(20)))
print(round(float(f(fnp.zeros(256), 30)[0])))
"""
    assert fresh_python(ALARM + script, timeout=60) == ["True", "30"]


@pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default")
@on_unix
def test_a_long_kernel_stops_between_its_parts(monkeypatch):
    """The result overwrites the argument, whose memory then shows how far the kernel got."""
    monkeypatch.setenv("TINYFN_NUM_THREADS", "2")
    script = """
from tinyfn.backends.cpu import executable, runtime
runtime._POLL_NANOSECONDS = 0
def slow(x):
    for _ in range(24):
        x = fnp.sin(x) + 1
    return x
f, run, seen = fn.jit(slow, donate_argnums=0), executable.Native.__call__, []
def watched(native, buffers, *rest):
    seen.append(buffers[0])
    print(stopped(0.01, run, native, buffers, *rest))
executable.Native.__call__ = watched
f(fnp.array(np.zeros(2**23, np.float32)))
print(0 < np.count_nonzero(seen[0]) < 2**23)
executable.Native.__call__ = run
print(np.count_nonzero(f(fnp.array(np.zeros(2**23, np.float32)))) == 2**23)
"""
    assert fresh_python(ALARM + script, timeout=60) == ["True"] * 3


@pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default")
def test_the_exit_waits_for_an_interrupted_compilation():
    script = """
        import atexit, os, signal, threading
        from tinyfn.backends.cpu import compiler
        emit, is_exiting, first = compiler._emit, threading.Event(), threading.Lock()
        def interrupted(*arguments):
            if not first.acquire(blocking=False):
                return emit(*arguments)
            signal.raise_signal(signal.SIGINT)
            is_exiting.wait()
            code = emit(*arguments)
            print("emitted", flush=True)
            return code
        def long(x):
            for _ in range(60):
                x = fnp.sin(x).cumsum()[:-1]
            return x
        fn.jit(abs)(1.0)
        compiler._emit = interrupted
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit.register(is_exiting.set)
        try:
            fn.jit(long)(np.ones(300))
        except KeyboardInterrupt:
            print("stopped", flush=True)
    """
    assert fresh_python(script, timeout=60) == ["stopped", "emitted"]


def test_a_device_that_fails_ends_another_ones_endless_loop():
    def member(x):
        x = fn.pure_callback(lambda x: x if x else 1 // 0, fn.typeof(x), x)
        wide = fnp.full(10_000, x)  # A GPU would run a loop over few elements as one kernel.
        return fn.lax.while_loop(lambda c: c.sum() > 0, fnp.sqrt, wide)

    if fn.local_device_count() < 2:
        pytest.skip("this needs two devices")
    for members in ([0.0, 1.0], [1.0, 0.0]):
        with pytest.raises(ZeroDivisionError):
            fn.pmap(member)(np.array(members))
