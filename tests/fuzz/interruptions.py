"""Random programs that are interrupted, or fail to allocate: the call raises, and the next one is right.

Python runs a signal handler on entry to a function and after a call into C. A profile hook is told of just those
moments, so it stands in for the handler, with no clock. A first call lists the places that a program comes to, and
later calls each get an exception at one of them.
"""

import collections
import dis
import gc
import itertools
import os
import random
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.compile.executable import Executable

ROWS = 4
FAULTS_WHILE_RUNNING, FAULTS_WHILE_COMPILING, FAILED_ALLOCATIONS = 20, 3, 4
_RESUME = dis.opmap["RESUME"]
_EMULATOR = os.fspath(Path(__file__).parents[1] / "emulator")  # It stands for a driver, which is not Python.
_ALLOCATING = {"allocate", "array", "asarray", "ascontiguousarray", "astype", "copy", "empty", "zeros"}
_WITH = {"__enter__", "__exit__"}
_CALLED_FROM_C = {"callback", "__del__", "remove", "_remove", "returned"}  # Host calls, and finalisers.


# Programs


class Step(NamedTuple):
    name: str
    traced: Callable  # Of one device's matrix.
    plain: Callable  # The same in NumPy, of a stack with every device's.


def _simple_step(rng, devices, effects):
    c = rng.uniform(0.5, 1.5)
    square = np.eye(ROWS, dtype=np.float32) * 2 + np.float32(c / ROWS)
    ring = [(k, (k + 1) % devices) for k in range(devices)]

    def on_host(x):
        return np.cos(np.asarray(x)) + c

    def logged(x):
        fn.debug.callback(lambda _: effects.append(None), x[0, 0])
        return x + 1

    inner = fn.jit(lambda x: x * 0.5 + c)
    steps = [
        Step("tanh", lambda x: fnp.tanh(x) + c, lambda x: np.tanh(x) + c),
        Step("map", fn.vmap(lambda row: row - row.mean()), lambda x: x - x.mean(-1, keepdims=True)),
        Step("fft", lambda x: fnp.fft.ifft(fnp.fft.fft(x) * c).real, lambda x: x * c),
        Step(
            "svd",
            lambda x: x / (1 + fnp.linalg.svd(x, compute_uv=False)[0]) + c,
            lambda x: x / (1 + np.linalg.svd(x, compute_uv=False)[:, :1, None]) + c,
        ),
        Step("product", lambda x: square @ x / 3, lambda x: square @ x / 3),
        Step("callback", lambda x: fn.pure_callback(on_host, fn.typeof(x), x), on_host),
        Step("jit in a callback", lambda x: fn.pure_callback(inner, fn.typeof(x), x), lambda x: x * 0.5 + c),
        Step("effect", logged, lambda x: x + 1),
        Step("gradient", fn.grad(lambda x: fnp.sin(x).sum()), np.cos),
    ]
    collectives = [
        Step("pmean", lambda x: x - lax.pmean(x, "d") / 2, lambda x: x - x.mean(0) / 2),
        Step("ppermute", lambda x: lax.ppermute(x, "d", ring), lambda x: np.roll(x, 1, 0)),
        Step("all_gather", lambda x: x / 2 + lax.all_gather(x, "d")[-1], lambda x: x / 2 + x[-1]),
    ]
    return rng.choice(collectives if devices and rng.random() < 0.4 else steps)


def _step(rng, devices, effects, depth):
    if not depth or rng.random() < 0.5:
        return _simple_step(rng, devices, effects)
    name, body, plain = _steps(rng, devices, effects, depth - 1)
    twice, taken = (lambda x: plain(plain(x))), rng.random() < 0.8

    def scanned(x):
        return lax.scan(lambda x, _: (body(x), None), x, length=2)[0]

    def looped(x):
        return lax.while_loop(
            lambda state: state[0] < 2, lambda state: (state[0] + 1, body(state[1])), (0, x)
        )[1]

    def branched(x):
        return lax.cond((abs(x[0, 0]) < 1e9) == taken, body, lambda x: -x, x)

    return rng.choice(
        [
            Step(f"scan({name})", scanned, twice),
            Step(f"while({name})", looped, twice),
            Step(f"cond({name})", branched, plain if taken else np.negative),
        ]
    )


def _steps(rng, devices, effects, depth):
    first, second = (_step(rng, devices, effects, each) for each in (depth, 0))
    return Step(
        f"{first.name}, {second.name}",
        lambda x: second.traced(first.traced(x)),
        lambda x: second.plain(first.plain(x)),
    )


class Program:
    def __init__(self, rng):
        self.devices = min(rng.choice([0, 0, 2, 3]), fn.local_device_count())  # 0 has no mesh.
        self.donates = rng.random() < 0.3
        self.columns = rng.choice([8, 512])  # The larger comes from the pool of buffers.
        self.effects = []
        self.step = _steps(rng, self.devices, self.effects, depth=2)
        self._numbers = np.random.default_rng(rng.getrandbits(32))

    def __str__(self):
        return f"[{self.step.name}] on {self.devices} devices{', with donation' * self.donates}"

    def function(self):
        """A new one each time, which has to be traced."""
        donated = (0,) * self.donates
        if self.devices:
            return fn.pmap(lambda x: self.step.traced(x), "d", donate_argnums=donated)
        return fn.jit(lambda x: self.step.traced(x[0])[None], donate_argnums=donated)

    def argument(self):
        """Each differs from the last, so that what an earlier call left in a buffer is wrong."""
        return self._numbers.uniform(-1, 1, (self.devices or 1, ROWS, self.columns)).astype(np.float32)

    def assert_right(self, found, argument, when):
        expected = self.step.plain(argument.astype(np.float64))
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3, err_msg=f"{when}: {self}")


# Faults


class Place(NamedTuple):
    file: str
    function: str
    instruction: int
    event: str  # "call" and "c_return" are where a signal handler may run.
    is_main: bool  # The thread.
    block: str  # On entering or leaving a `with` block, the function that has it.


class Hook:
    """Counts the visits to each place. It raises `error` at one visit to `target`."""

    def __init__(self, target=None, visit=0, error=None):
        self.target, self.visit, self.error = target, visit, error
        self.visits, self.has_raised = collections.Counter(), False
        self._main, self._emulating = threading.get_ident(), {}

    def __call__(self, frame, event, called):
        code, thread = frame.f_code, threading.get_ident()
        if thread in self._emulating:
            if event == "return" and frame is self._emulating[thread]:
                del self._emulating[thread]
            return
        # Python drops an exception in the collector's callbacks. Those are other libraries', such as JAX's.
        is_collecting = any(getattr(each, "__code__", None) is code for each in gc.callbacks)
        if event == "call" and (is_collecting or code.co_filename.startswith(_EMULATOR)):
            self._emulating[thread] = frame
            return
        if event == "call":
            # A generator that is being closed, or is inside a `yield from`, does not look for signals.
            operation, argument = code.co_code[frame.f_lasti : frame.f_lasti + 2]
            if operation != _RESUME or argument & 2:
                return
        elif event != "c_return":
            if event != "c_call" or called.__name__ not in _ALLOCATING:
                return
        if code.co_name in ("hooked", "_hooked_too"):
            return
        block = frame.f_back.f_code.co_qualname if code.co_name in _WITH else ""
        place = Place(code.co_filename, code.co_name, frame.f_lasti, event, thread == self._main, block)
        self.visits[place] += 1
        if place == self.target and self.visits[place] > self.visit and not self.has_raised:
            self.has_raised = True
            raise self.error

    def hooked(self, work):
        """Runs `work` under this hook, and with it the programs of a mesh's other devices, on their threads."""
        call = Executable.__call__

        def _hooked_too(*arguments):
            if threading.get_ident() == self._main or sys.getprofile():
                return call(*arguments)
            sys.setprofile(self)
            try:
                return call(*arguments)
            finally:
                sys.setprofile(None)

        # Other code's garbage may have finalisers. An exception that one drops shows as a call that returns.
        with mock.patch.object(Executable, "__call__", _hooked_too), mock.patch("sys.unraisablehook", id):
            gc.collect(0)
            gc.disable()
            sys.setprofile(self)
            try:
                return work()
            finally:
                sys.setprofile(None)
                gc.enable()


def _is_signal_point(place):
    return place.is_main and place.event != "c_call"


def _is_allocation(place):
    return place.event == "c_call" or (place.event == "call" and place.function in _ALLOCATING)


def _chosen(rng, places, count):
    """Each is as likely to be where C enters Python, or at a `with` block or a lock, as anywhere at all."""
    kinds = [
        [x for x in places if x.function in _CALLED_FROM_C],
        [x for x in places if x.block or Path(x.file).stem in ("threading", "workers", "mail")],
        places,
    ]
    shuffled = [rng.sample(kind, min(len(kind), count)) for kind in kinds]
    return [x for each in itertools.zip_longest(*shuffled) for x in each if x][:count]


def _survives(program, function, hook, work):
    """The call raises the hook's error, harms no array, and leaves the next call right."""
    given = program.argument()
    x, when = fnp.array(given), f"{hook.error!r} at visit {hook.visit} to {hook.target}"
    try:
        found = hook.hooked(lambda: work(function, x))
    except BaseException as error:
        is_renamed = isinstance(error, MemoryError) and isinstance(hook.error, MemoryError)
        if not (error is hook.error or is_renamed):
            raise AssertionError(f"{when} became {error!r}: {program}") from error
    else:
        # An allocation may be tried again, once idle memory is freed.
        assert not hook.has_raised or isinstance(hook.error, MemoryError), f"{when} was lost: {program}"
        program.assert_right(found, given, when)
    hook.error = None
    if not (program.donates and x.is_deleted()):
        np.testing.assert_array_equal(x, given, err_msg=f"the argument, after {when}: {program}")
    program.effects.clear()
    given = program.argument()
    try:
        found = np.asarray(function(fnp.array(given)))
    except Exception as error:
        raise AssertionError(f"after {when}, the next call raised {error!r}: {program}") from error
    program.assert_right(found, given, f"after {when}")


def _call(function, x):
    """The result dies here, so the return of its memory can be interrupted too."""
    return np.array(function(x))


def _compile_and_drop(function, x):
    found = _call(function, x)
    fn.clear_caches()
    gc.collect(0)
    return found


def check(seed: int) -> None:
    rng = random.Random(seed)
    program, is_cold = Program(rng), rng.random() < 0.25
    function, given = program.function(), program.argument()
    program.assert_right(function(fnp.array(given)), given, "undisturbed")
    effects, work = len(program.effects), _compile_and_drop if is_cold else _call
    for _ in range(0 if is_cold else rng.choice([0, 1, 5])):  # Later calls take quicker ways.
        function(fnp.array(given))

    def prepared():
        if is_cold:
            fn.clear_caches()
        return program.function() if is_cold else function

    survey, first, x = Hook(), prepared(), fnp.array(given)
    survey.hooked(lambda: work(first, x))
    places = sorted(survey.visits)
    count = FAULTS_WHILE_COMPILING if is_cold else FAULTS_WHILE_RUNNING
    # Ctrl-C, and what an alarm's handler raises, which is an OSError.
    faults = [
        (place, rng.choice([KeyboardInterrupt, TimeoutError]))
        for place in _chosen(rng, list(filter(_is_signal_point, places)), count)
    ]
    allocations = list(filter(_is_allocation, places))
    count = min(len(allocations), 1 if is_cold else FAILED_ALLOCATIONS)
    faults += [(place, MemoryError) for place in rng.sample(allocations, count)]
    for place, kind in faults:
        hook = Hook(place, int(rng.random() * survey.visits[place]), kind())
        _survives(program, prepared(), hook, work)
        assert len(program.effects) == effects, f"after {place}, the next call had other effects: {program}"
