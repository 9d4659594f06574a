"""What a program sees of a GPU: where arrays are, how they move, and what the host launches and waits for."""

import collections
import concurrent.futures
import gc
import os

import numpy as np
import pytest
from checks import close, f32, rand, same, wide
from emulator.settings import VARIABLE, Settings
from native import HAS_FLOAT64, ON_GPU, PROCESSOR

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.gpu import members, source, statements
from tinyfn.backends.gpu.driver import Dispatch

pytestmark = pytest.mark.skipif(not ON_GPU, reason="the default device is not a GPU: see tests/emulator/run")
X = rand(0, 3, 5)


@pytest.fixture
def gpus():
    if fn.device_count() < 2:
        pytest.skip("there is only one GPU")
    return fn.devices()[:2]


@pytest.fixture
def calls(monkeypatch):
    """Counts what the first GPU's driver is asked to do."""
    counts, driver = collections.Counter(), PROCESSOR.driver

    def watch(name, kinds):
        real = getattr(driver, name)
        monkeypatch.setattr(driver, name, lambda *xs: (counts.update(kinds(*xs)), real(*xs))[1])

    for name in ("download", "synchronize", "allocate", "record"):
        watch(name, lambda *_, name=name: [name])
    watch("submit", lambda work, _: ["launch" if isinstance(x, Dispatch) else "replay" for x in work])
    return counts


def address(x):
    return x._buffer.blocks[0].memory.address


def test_the_gpu_is_the_default_and_the_cpu_is_still_there():
    first = fn.devices()[0]
    assert fn.devices() == fn.devices("gpu") == fn.devices(first.backend)
    assert (fn.default_backend(), first.platform, fn.devices("cpu")[0].platform) == ("gpu", "gpu", "cpu")
    assert {x.device for x in (fnp.ones(3), fnp.asarray(X), fn.jit(fnp.sin)(X), fnp.float32(2) + 1)} == {
        first
    }


def test_default_device_moves_what_is_not_committed(gpus):
    f, committed = fn.jit(lambda x: 2 * x), fn.device_put(X, gpus[0])
    for device in (gpus[1], fn.devices("cpu")[0], gpus[0]):
        with fn.default_device(device):
            results = f(X), fnp.asarray(X) + X, f(committed)
        assert [x.device for x in results] == [device, device, gpus[0]]
        same(np.stack(results), [2 * X] * 3)


@pytest.mark.parametrize("value", [X, X.T, X[:0], X > 0, X.astype(fnp.bfloat16), X * 1j, np.int8([1, 2, 3])])
def test_an_array_arrives_unchanged_at_every_kind_of_device(gpus, value):
    x, cpu = value, fn.devices("cpu")[0]
    for device in (gpus[0], gpus[1], cpu, gpus[1], gpus[0], cpu):
        x = fn.device_put(x, device)
        assert (x.device, x.committed, x.tobytes()) == (device, True, value.tobytes())


def test_a_transfer_between_gpus_follows_the_work_and_avoids_the_host(gpus, calls):
    double = fn.jit(lambda x: 2 * x)
    there = double(fn.device_put(double(fn.device_put(X, gpus[0])), gpus[1]))
    double(fn.device_put(-X, gpus[0]))  # It may reuse the memory that was sent.
    assert calls["download"] == (gpus[0].backend == "metal")
    assert there.device == gpus[1]
    same(there, 4 * X)


def test_operands_on_two_devices_are_an_error(gpus):
    for other in (gpus[1], fn.devices("cpu")[0]):
        with pytest.raises(ValueError, match="device_put"):
            fn.device_put(X, gpus[0]) + fn.device_put(X, other)


def test_donation_reuses_memory_that_nothing_else_sees():
    increment = fn.jit(lambda x: x + 1, donate_argnums=0)
    x = increment(fnp.zeros(1000))
    before = address(x)
    y = increment(x)
    assert x.is_deleted() and address(y) == before
    twin = fn.device_put(y, y.device)
    same(increment(y), np.full(1000, 3))
    same(twin, np.full(1000, 2))


def test_a_steady_loop_allocates_nothing_and_never_waits(calls):
    step = fn.jit(lambda x: x - x.mean(0))
    x = step(step(step(X)))
    calls.clear()
    for _ in range(5):
        x = step(x)
    assert set(calls) <= {"launch", "replay"}
    close(x, X - X.mean(0))


def test_python_threads_may_call_one_function_at_once():
    f = fn.jit(lambda x: lax.fori_loop(0, 3, lambda _, x: x + x.max(0), x))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: np.asarray(f(np.full((30, 20), k))), range(24)))
    same(found, [np.full((30, 20), 8 * k) for k in range(24)])


def test_float64_is_computed_or_refused_with_advice():
    with fn.enable_x64():
        x = np.array([1 + 2.0**-40])
        same(fn.jit(lambda x: x - 1)(fn.device_put(x, fn.devices("cpu")[0])), [2.0**-40])
        same(fnp.asarray(np.array([2**40])) + 1, [2**40 + 1])
        for f in (
            fn.jit(lambda x: x - 1),
            lambda x: fnp.subtract(x, 1),
            lambda x: fnp.asarray(x + 0j).real - 1,
        ):
            if HAS_FLOAT64:
                same(f(x), [2.0**-40])
            else:
                with pytest.raises(TypeError, match=r"no float64.*Use float32"):
                    f(x)


def test_exhausted_memory_gets_advice_and_does_no_harm():
    with pytest.raises(MemoryError, match=r"no room for 4,398,046,511,104 more bytes.*smaller batch"):
        fn.jit(lambda x: fnp.full((1 << 20, 1 << 20), x))(1.0)
    same(fnp.asarray(X) * 2, 2 * X)


def test_the_pool_gives_way_when_the_gpu_is_full():
    if VARIABLE not in os.environ or (memory := Settings.current().memory) > 1 << 28:
        pytest.skip("this needs a small emulated GPU")
    for eighths in (5, 6, 4):
        x = fn.device_put(np.full(memory // 8 * eighths, eighths, np.uint8), fn.devices()[0])
        assert np.asarray(x)[-1] == eighths
        cycle = [x]
        cycle.append(cycle)
        del x, cycle


def test_memory_that_a_dead_cycle_gave_back_can_be_used():
    cycle = [fnp.arange(777) + 1]
    cycle.append(cycle)
    del cycle
    gc.collect()
    same([fnp.arange(777) + 2 for _ in range(4)], [np.arange(777) + 2] * 4)


def test_a_scan_does_not_wait_for_the_host(calls):
    w, rows = rand(0, 64, 64) / 8, rand(1, 12, 2048, 64)
    last, sums = fn.jit(lambda: lax.scan(lambda h, row: (fnp.tanh(h @ w + row), h.sum()), rows[0], rows))()
    assert not calls["download"] + calls["synchronize"] and calls["replay"] == len(rows) - 1
    expected = [wide(rows[0])]
    for row in rows:
        expected.append(np.tanh(expected[-1] @ w + row))
    close(last, expected[-1], 1e-4, 1e-4)
    close(sums, np.sum(expected[:-1], (1, 2)), 1e-3, 1e-3)


@pytest.mark.parametrize("steps", [0, 1, 2, 45])
def test_a_large_while_loop_seldom_waits_for_the_host(steps, calls):
    def f(x, steps):
        def twice(x, _):
            k, a, b = lax.while_loop(
                lambda s: s[0] < steps, lambda s: (s[0] + 1, s[2], s[1][::-1] + k0), (0, x, -x)
            )
            return a - b, k

        k0 = x[0]
        return lax.scan(twice, x, length=2)

    x = np.arange(3, 200_003, dtype=np.int32)
    g = fn.jit(f)
    for _ in range(2):
        calls.clear()
        found, counts = g(x, steps)
        waits = steps.bit_length() if PROCESSOR.backend.target.simt.nests_barriers else steps
        assert calls["download"] <= 2 * (waits + 1)
        expected = x
        for _ in range(2):
            a, b = expected, -expected
            for _ in range(steps):
                a, b = b, a[::-1] + 3
            expected = a - b
        same(found, expected)
        same(counts, [steps] * 2)


def collatz(n):
    step = lambda state: (fnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1)
    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def collatz_in_python(n):
    return 0 if n == 1 else 1 + collatz_in_python(3 * n + 1 if n % 2 else n // 2)


def test_a_mapped_small_loop_is_one_kernel(calls):
    steps = fn.jit(fn.vmap(collatz))(np.arange(1, 300))
    assert (calls["launch"], calls["replay"], calls["download"]) == (1, 0, 0)
    same(steps, [collatz_in_python(n) for n in range(1, 300)])


def test_work_beyond_the_largest_grid_is_done_in_turns(monkeypatch):
    for module in (members, source, statements):
        monkeypatch.setattr(module, "MOST_GROUPS", 2)
    x = np.arange(1, 2000, dtype=np.int32)
    a = (x[: 7 * 97] % 5).astype(np.float32).reshape(97, 7).repeat(3, 1)
    found = fn.jit(lambda x, a: (fn.vmap(collatz)(x), x * 3, a @ a.T, a.sum(1)))(x, a)
    for each, expected in zip(found, (list(map(collatz_in_python, x.tolist())), x * 3, a @ a.T, a.sum(1))):
        same(each, expected)


def test_later_calls_replay_one_recording_on_new_arrays(calls):
    f = fn.jit(lambda x: (x - x.sum(0)).T @ (x - x.max(1, keepdims=True)))
    inputs = [rand(seed, 40, 30) for seed in range(4)]
    results = [f(inputs[0])]
    assert calls.pop("launch") > 1
    results += map(f, inputs[1:])
    assert (calls["launch"], calls["record"], calls["replay"]) == (0, 1, 3)
    for x, found in zip(map(wide, inputs), results):
        close(found, (x - x.sum(0)).T @ (x - x.max(1, keepdims=True)), 1e-4, 1e-3)


@pytest.mark.parametrize("precision", [None, "highest", "high"])
def test_only_high_precision_rounds_the_factors_to_tf32(precision):
    """TF32 has ten bits after the point."""
    has_tf32 = any(unit.dtype.name == "float32" for unit in PROCESSOR.backend.target.simt.matrix_units)
    a, eye = np.full((32, 32), 1 + 2.0**-15, np.float32), np.eye(32, dtype=np.float32)
    product = lambda a, b: fnp.matmul(a, b, precision=precision)
    gradient = fn.grad(lambda x, a: (product(x, eye) * a).sum())
    for found in (product(a, eye), fn.jit(product)(a, eye), fn.jit(gradient)(eye, a)):
        same(found, np.ones_like(a) if precision == "high" and has_tf32 else a)


@pytest.mark.parametrize("dtype", [fnp.bfloat16, fnp.float16, fnp.float32])
@pytest.mark.parametrize("spec", ["ik,kj", "ki,jk"])
def test_matrix_units_handle_ragged_edges_in_either_layout(dtype, spec):
    rng, extents = np.random.default_rng(0), {"i": 70, "j": 44, "k": 52}
    a, b = (rng.integers(-3, 4, [extents[x] for x in side]).astype(dtype) for side in spec.split(","))
    f = lambda a, b: fnp.einsum(f"{spec}->ij", a, b, precision="high", preferred_element_type=fnp.float32) + 1
    same(fn.jit(f)(a, b), np.einsum(f"{spec}->ij", wide(a), wide(b)) + 1)


def test_host_operations_run_between_kernels(calls):
    found = fn.jit(lambda x: 2 * fnp.linalg.eigvals(x + 1).real.sort())(f32([1, 2], [2, 8]))
    assert calls["download"] and found.device == fn.devices()[0]
    close(found, 2 * np.linalg.eigvalsh([[2, 3], [3, 9]]))


def test_a_finaliser_in_a_cycle_still_finds_its_array():
    seen = []

    class Logger:
        def __del__(self):
            others = [fnp.full(1000, 7.0) + k for k in range(8)]
            seen.append((np.asarray(self.x), others))

    logger = Logger()
    logger.x, logger.itself = fnp.ones(1000) * 2, logger
    del logger
    gc.collect()
    same(seen[0][0], np.full(1000, 2, np.float32))


def test_donating_a_scalar_leaves_its_equals_alone():
    grow, x, y = (
        fn.jit(lambda x: x + 1, donate_argnums=0),
        fnp.asarray(np.float32(5)),
        fnp.asarray(np.float32(5)),
    )
    same([y * 1, grow(x), y * 1, fnp.ones(()) * np.float32(5)], np.float32([5, 6, 5, 5]).tolist())
