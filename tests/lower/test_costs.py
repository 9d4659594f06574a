"""Work, memory and compile time that must not grow faster than the job. No test here reads a clock."""

import functools
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.signal
from lowered import Lowered, like
from numpy.lib.stride_tricks import sliding_window_view

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.ir.uop import toposort
from tinyfn.lower.analysis import launches

MEGABYTE = 1 << 20


def peak_bytes(f, *args):
    """NumPy reports its arrays to tracemalloc, and compiled code works in those."""
    fn.clear_caches()
    tracemalloc.start()
    try:
        result = f(*args)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


STEPS = {
    "recurrence": lambda i, x: x.at[i].set(fnp.tanh(x[i - 1]) + 1),
    "add": lambda i, x: x.at[i].add(1),
    "colliding adds": lambda i, x: x.at[fnp.stack([i, i // 2])].add(x[i]),
    "maximum": lambda i, x: x.at[i].max(x[i - 1] * 2),
    "swap": lambda i, x: x.at[i].set(x[i // 2]).at[i // 2].set(x[i]),
    "branch": lambda i, x: lax.cond(x[i] > 0, lambda: x.at[i].set(x[0] * x[i]), lambda: x.at[0].add(1)),
    "choice": lambda i, x: fnp.where(x[i] > 0, x.at[i].set(x[i - 1] ** 2), x),
    "inner loop": lambda i, x: lax.fori_loop(0, 2, lambda j, x: x.at[i + j].mul(x[i - 1]), x),
}
TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lambda f: fn.grad(lambda x: f(x).astype("float32").sum()),
    "vmap": lambda f: lambda x: fn.vmap(f)(fnp.stack([x, -x])),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("step", STEPS)
def test_an_update_in_a_loop_costs_its_own_size(step, transform, dtype):
    n = 100_000
    lowered = Lowered(TRANSFORMS[transform](lambda x: lax.fori_loop(1, n, STEPS[step], x)), like((n,), dtype))
    assert lowered.work() < 300 * n and lowered.temporary_bytes < 300 * n


def test_the_gradient_of_a_while_loop_does_not_copy_its_carry_at_each_step():
    def loss(x, count):
        return lax.fori_loop(1, count, STEPS["recurrence"], x).sum()

    n = 100_000
    assert Lowered(fn.grad(loss), like((n,)), like((), "int32")).work(n) < 300 * n
    x = np.linspace(-1, 1, 3000, dtype=np.float32)
    for count in (0, 2, 700, 3000):
        expected, slope, value = np.ones(3000), 1.0, float(x[0])
        for i in range(1, count):
            slope, value = slope * (1 - np.tanh(value) ** 2), np.tanh(value) + 1
            expected[0], expected[i] = expected[0] + slope, 0
        np.testing.assert_allclose(fn.jit(fn.grad(loss))(x, count), expected, rtol=1e-5)


def test_weights_that_a_loop_only_passes_on_are_not_stacked():
    def loss(w, h):
        return lax.fori_loop(0, 1000, lambda _, c: (c[0], fnp.tanh(c[0] @ c[1])), (w, h))[1].sum()

    assert Lowered(fn.grad(loss), like((512, 512)), like((512,))).temporary_bytes < 20 * MEGABYTE


@pytest.mark.parametrize("around", ["scan", "blocks"])
def test_a_checkpoint_keeps_only_the_carries(around):
    def loss(w, x):
        layer = lambda h: fnp.tanh(h @ w) @ w.T
        if around == "blocks":
            return fn.vmap(layer, batch_size=4)(fnp.tile(x, (2000, 1))).sum()
        return lax.scan(fn.checkpoint(lambda h, _: (layer(h), None)), x, length=2000)[0].sum()

    assert Lowered(fn.grad(loss), like((16, 8192)), like((4, 16))).temporary_bytes < 8 * MEGABYTE


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_a_long_convolution_stores_no_windows(dtype):
    gradient = fn.grad(lambda x, k: (fnp.convolve(x, k) ** 2).sum(), (0, 1))
    assert Lowered(gradient, like((441_000,), dtype), like((4410,), dtype)).temporary_bytes < 30 * MEGABYTE


def pooled(combine, start):
    return lambda x, k: lax.reduce_window(x, start, combine, k.shape)


@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize(
    "f, reference",
    [
        (fn.scipy.signal.convolve2d, scipy.signal.fftconvolve),
        (pooled(lax.add, 0.0), lambda x, k: sliding_window_view(x, k.shape).sum((2, 3))),
        (pooled(lax.max, -np.inf), lambda x, k: sliding_window_view(x, k.shape).max((2, 3))),
        (
            pooled(fnp.logaddexp, -np.inf),
            lambda x, k: np.log(sliding_window_view(np.exp(x), k.shape).sum((2, 3))),
        ),
    ],
    ids=["convolve", "sum", "max", "any function"],
)
def test_eager_windows_are_not_stored(f, reference, differentiate):
    x, k = (np.random.default_rng(0).random(shape, np.float32) for shape in ((256, 256), (21, 27)))
    peak, found = peak_bytes(fn.grad(lambda x, k: f(x, k).sum()) if differentiate else f, x, k)
    assert peak < 40 * MEGABYTE  # The windows have 120.
    if differentiate:
        direction, h = np.cos(np.arange(x.size)).reshape(x.shape), 1e-7
        slope = (reference(x + h * direction, k) - reference(x - h * direction, k)).sum() / (2 * h)
        assert np.vdot(found, direction) == pytest.approx(slope, rel=1e-2)
    else:
        np.testing.assert_allclose(found, reference(x.astype(float), k), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size, stride, dilation", [(13, 1, 1), (32, 2, 1), (21, 1, 3)])
def test_long_windows_are_folded_in_order(size, stride, dilation):
    """Composing the maps `x -> a * x + b` is associative, but does not commute."""
    a, b = np.random.default_rng(0).uniform(0.8, 1.2, (2, 200)).astype(np.float32)
    compose = lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])
    found = lax.reduce_window((a, b), (1.0, 0.0), compose, (size,), (stride,), "VALID", None, (dilation,))
    windows = (sliding_window_view(x, (size - 1) * dilation + 1)[::stride, ::dilation].T for x in (a, b))
    np.testing.assert_allclose(found, functools.reduce(compose, zip(*windows)), rtol=1e-5)


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("order", [1, 2])
def test_eager_forward_mode_frees_earlier_steps(order, asks):
    def f(x):
        first = x * 2
        for _ in range(100):
            x = x * x / (x * fnp.full(x.shape, 1.001))
            if asks and x.max() < 1e-9:
                break
        return x + first

    x = fnp.ones(500_000)
    g = f if order == 1 else lambda x: fn.jvp(lambda x: f(x) ** 2, (x,), (fnp.ones_like(x),))[1]
    peak, (_, slope) = peak_bytes(fn.jvp, g, (x,), (x,))
    assert peak < 120 * MEGABYTE  # A copy of the state for each step would be 200.
    np.testing.assert_allclose(slope, order * (2 + 1.001**-100) ** order, rtol=1e-4)


def test_effects_happen_once_while_eager_forward_mode_drops_its_history():
    seen = []

    def f(x):
        for step in range(30):
            x = fn.jit(lambda x: x * 1.5)(x) / 1.5
            fn.debug.callback(lambda v, step=step: seen.append((step, float(v))), x[0])
        return x

    assert (fn.jvp(f, (fnp.ones(1_000_000),), (fnp.ones(1_000_000),))[1] == 1).all()
    assert seen == [(step, 1) for step in range(30)]


SHUFFLES = {
    "transposes": lambda x: x.reshape(8, 3, -1).swapaxes(1, 2).reshape(8, -1),
    "with arithmetic": lambda x: fnp.tanh(x.reshape(8, 3, -1).swapaxes(1, 2).reshape(8, -1)),
    "flips": lambda x: x.reshape(-1, 5)[:, ::-1].reshape(-1, 3)[:, ::-1].reshape(8, -1),
    "shifts": lambda x: (
        fnp.pad(x.reshape(-1, 5)[:, 1:], ((0, 0), (0, 1))).reshape(3, -1).T.reshape(8, -1) + 1
    ),
}


@pytest.mark.parametrize("source", ["argument", "arange"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_chain_of_reshapes_and_transposes_compiles_to_code_of_linear_size(shuffle, source):
    def f(x):
        x = x if source == "argument" else fnp.arange(480.0).reshape(8, 60)
        for _ in range(100):
            x = SHUFFLES[shuffle](x)
        return x

    x = fnp.arange(480.0).reshape(8, 60) / 480
    kernels = {launch.kernel.root for launch in launches(Lowered(f, x).program.steps)}
    assert sum(len(node.src) for node in toposort(kernels)) < 100 * 100
    np.testing.assert_allclose(fn.jit(f)(x), f(x), rtol=1e-4)


class Trainer:
    def __init__(self, kind):
        self.kind, self.data, self.step = kind, fnp.ones(1000), fn.jit(self._step)

    def log(self, x):
        pass

    def _step(self, x):
        if self.kind == "callback":
            fn.debug.callback(self.log, x)
            return x
        scale = fn.custom_jvp(lambda x: x * self.data[0])
        scale.defjvp(lambda primals, tangents: (scale(*primals), tangents[0] * self.data[0]))
        return scale(x)

    @fn.jit(static_argnums=0)
    def static_step(self, x):
        return x * self.data[0]


@pytest.mark.parametrize("use", ["call", "grad", "eager loop"])
@pytest.mark.parametrize("kind", ["callback", "custom rule"])
def test_an_object_whose_jitted_method_refers_back_to_it_is_freed(kind, use):
    references = []
    for _ in range(20):  # More than the 16 programs that are kept for a while.
        trainer = Trainer(kind)
        if use == "eager loop":
            lax.map(trainer.step, fnp.ones(2))
        else:
            (fn.grad(trainer.step) if use == "grad" else trainer.step)(1.0)
        references.append(weakref.ref(trainer))
    gc.collect()
    assert references[0]() is None


def test_a_static_self_is_freed_with_its_traces():
    trainer = Trainer("static")
    assert trainer.static_step(2.0) == 2
    references = weakref.ref(trainer), weakref.ref(trainer.data._buffer)
    del trainer
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_jit_of_one_function_in_a_loop_traces_once():
    traces = []

    def f(x):
        traces.append(fn.debug.callback(lambda _: None, x))
        return x

    for _ in range(3):
        fn.jit(f)(1.0)
        gc.collect()
    assert len(traces) == 1


def test_what_a_jitted_function_closes_over_goes_with_it_at_once():
    gc.disable()
    try:
        buffer = weakref.ref((x := fnp.arange(4.0) + 1)._buffer)
        f = fn.jit(functools.partial(lambda x: x * 2, x))
        assert f().tolist() == [2, 4, 6, 8]
        del f, x
        assert buffer() is None
    finally:
        gc.enable()


def test_eager_forward_mode_needs_no_tangent_of_a_large_array_that_is_cut_off():
    same = fn.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, ct: (ct,))

    def f(x):
        y = same(x)
        return (x * 3 + 1 + x) * lax.stop_gradient(y)

    x = fnp.ones(2_000_000)
    assert (fn.jvp(f, (x,), (x,))[1] == 4).all()


def test_lookups_inside_and_outside_a_branch_or_loop_add_up():
    def f(x, i):
        looped = lax.fori_loop(0, 3, lambda j, total: total + x[i + j], 0.0)
        return x[i + 1] * 2 + lax.cond(i > 0, lambda: x[i] ** 2, lambda: 0.0), looped + x[i] * 5

    for output, slopes in enumerate([[2, 2, 0], [6, 1, 1]]):
        gradient = fn.jit(fn.grad(lambda x, i: f(x, i)[output]))(fnp.ones(200), 3)
        np.testing.assert_array_equal(gradient, np.pad(slopes, (3, 194)))
    padded = fn.jit(lambda p, x: lax.cond(p, lambda: fnp.pad(x, (0, 199)), lambda: fnp.zeros(200)))
    assert np.signbit(padded(True, -fnp.zeros(1))[0])


def test_a_custom_rule_that_sets_one_element_of_zeros_costs_that_element():
    n, look = 100_000, fn.custom_vjp(lambda x, i: x[i])
    look.defvjp(lambda x, i: (x[i], i), lambda i, ct: (fnp.zeros(n).at[i].set(ct), None))
    gradient = fn.grad(lambda x: lax.fori_loop(0, n, lambda i, total: total + look(x, i // 2), 0.0))
    assert Lowered(gradient, like((n,))).work() < 300 * n
    np.testing.assert_array_equal(fn.jit(gradient)(fnp.ones(n)), np.repeat([2, 0], n // 2))


def test_the_gradient_of_a_lookup_in_a_scaled_table_costs_the_lookup():
    n = 100_000
    gradient = fn.grad(lambda x: lax.fori_loop(0, n, lambda i, total: total + (-x / 4)[i // 2], 0.0))
    assert Lowered(gradient, like((n,))).work() < 300 * n
    np.testing.assert_array_equal(fn.jit(gradient)(fnp.ones(n)), np.repeat([-0.5, 0], n // 2))


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: lambda x: fn.jvp(f, (x,), (x,))[1]], ids=["plain", "jvp"]
)
def test_one_element_does_not_keep_its_array_alive(wrap):
    def f(x):
        firsts = []
        for _ in range(100):
            x = x + x / 100
            firsts.append(x[0])
        return sum(firsts)

    peak, total = peak_bytes(wrap(f), fnp.ones(500_000))
    assert peak < 60 * MEGABYTE and total == pytest.approx((1.01 ** np.arange(1, 101)).sum(), rel=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_a_donated_argument_is_updated_in_place_whatever_the_order_of_the_results(order):
    f = fn.jit(lambda a, b: (a.at[0].set(2.0), b.at[1].set(3.0))[::order], donate_argnums=(0, 1))
    assert f.lower(like((10_000,)), like((10_000,))).cost_analysis()["bytes accessed"] < 100
    a, b = f(fnp.zeros(10_000), fnp.ones(10_000))[::order]
    assert (a.sum(), a[0], b.sum(), b[1]) == (2, 2, 10_002, 3)


@pytest.mark.parametrize("method", ["add", "max", "min"])
@pytest.mark.parametrize(("count", "row"), [(40_000, ()), (300_007, ()), (5_003, (24,))])
def test_many_updates_of_a_small_array_are_shared_between_threads(method, count, row):
    numbers = np.random.default_rng(0)
    at, updates = (
        numbers.integers(60, size=count),
        numbers.integers(-99, 99, (count, *row)).astype(np.float32),
    )
    at[at == 7] = 50  # Out of bounds, so that one row gets no update.
    base = np.full((50, *row), -0.0, np.float32)
    expected = base.copy()
    {"add": np.add, "max": np.maximum, "min": np.minimum}[method].at(expected, at[at < 50], updates[at < 50])
    found = fn.jit(lambda x, at, updates: getattr(x.at[at], method)(updates))(base, at, updates)
    np.testing.assert_array_equal(found, expected)
    assert np.signbit(found[7]).all()
