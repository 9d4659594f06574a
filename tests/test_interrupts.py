"""Ctrl-C ends compiled loops, and the library goes on working."""

import pytest
from checks import fresh_python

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
            timers.append(threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)))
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
