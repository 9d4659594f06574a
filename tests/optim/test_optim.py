"""The optimisers against their published update rules, written out in NumPy on one float64 vector."""

import math
import pickle

import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import lax, optim, tree

START = np.array([1.0, -2.0, 0.5, 3.0, -1.5])
GRADIENTS = np.random.default_rng(0).normal(size=(8, 5)) * np.array([3, 0.1] * 4)[:, None]


def as_tree(vector):
    return {"bias": fnp.asarray(vector[0], "float32"), "w": fnp.asarray(vector[1:], "float32").reshape(2, 2)}


def descent(rate, momentum=0.0, nesterov=False, prepare=lambda g: g):
    x, velocity = START, 0
    for step, g in enumerate(map(prepare, GRADIENTS)):
        velocity = momentum * velocity + g
        x = x - rate(step) * (g + momentum * velocity if nesterov else velocity)
    return x


def adaptive(rate, b1=0.9, b2=0.999, eps=1e-8, eps_root=0.0, decay=0.0, nesterov=False):
    x, m, v = START, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        mean = b1 * m / (1 - b1 ** (t + 1)) + (1 - b1) * g / (1 - b1**t) if nesterov else m / (1 - b1**t)
        x = x - rate(t - 1) * (mean / (np.sqrt(v / (1 - b2**t) + eps_root) + eps) + decay * x)
    return x


def tenth(step):
    return 0.1


def falling(step):
    return 0.5 / (1 + step)


NO_BIAS = np.array([0, 1, 1, 1, 1])
CASES = {
    "sgd": (optim.sgd(0.1), descent(tenth)),
    "momentum": (optim.sgd(0.1, 0.9), descent(tenth, 0.9)),
    "nesterov": (optim.sgd(falling, 0.9, nesterov=True), descent(falling, 0.9, True)),
    "adam": (optim.adam(0.1), adaptive(tenth)),
    "adam with options": (optim.adam(falling, 0.5, 0.9, 0.1, 0.2), adaptive(falling, 0.5, 0.9, 0.1, 0.2)),
    "adam without a mean": (optim.adam(0.1, b1=0.0), adaptive(tenth, b1=0.0)),
    "nadam": (optim.adam(0.1, nesterov=True), adaptive(tenth, nesterov=True)),
    "adamw": (optim.adamw(0.1), adaptive(tenth, decay=1e-4)),
    "adamw with a mask": (
        optim.adamw(0.1, weight_decay=0.3, mask={"bias": False, "w": True}),
        adaptive(tenth, decay=0.3 * NO_BIAS),
    ),
    "adamw with a mask function": (
        optim.adamw(falling, weight_decay=0.3, mask=lambda params: tree.map(lambda p: p.ndim > 1, params)),
        adaptive(falling, decay=0.3 * NO_BIAS),
    ),
    "clip": (
        optim.chain(optim.clip(0.5), optim.scale(-0.1)),
        descent(tenth, prepare=lambda g: g.clip(-0.5, 0.5)),
    ),
    "clip_by_global_norm": (
        optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(0.1, 0.5)),
        descent(tenth, 0.5, prepare=lambda g: g / max(np.linalg.norm(g), 1)),
    ),
}


def stepper(optimizer):
    def step(carry, gradients):
        updates, state = optimizer.update(gradients, carry[1], carry[0])
        return (optim.apply_updates(carry[0], updates), state), None

    return step


@pytest.mark.parametrize("scanned", [False, True], ids=["eager", "scan"])
@pytest.mark.parametrize("name", CASES)
def test_steps_follow_the_update_rule(name, scanned):
    (optimizer, expected), gradients = CASES[name], [as_tree(g) for g in GRADIENTS]
    carry = as_tree(START), optimizer.init(as_tree(START))
    if scanned:
        carry, _ = lax.scan(stepper(optimizer), carry, tree.map(lambda *gs: fnp.stack(gs), *gradients))
    else:
        for g in gradients:
            carry, _ = stepper(optimizer)(carry, g)
    np.testing.assert_allclose(np.append(carry[0]["bias"], carry[0]["w"]), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("name", ["nesterov", "nadam", "adamw with a mask function", "clip_by_global_norm"])
def test_a_step_keeps_the_types_of_parameters_and_state(name, dtype):
    optimizer, params = CASES[name][0], {"w": fnp.ones((2, 2), dtype)}
    carry = params, optimizer.init(params)
    after, _ = stepper(optimizer)(carry, params)
    assert tree.map(tinyfn.typeof, after) == tree.map(tinyfn.typeof, carry)
    assert np.all(abs(np.asarray(after[0]["w"], complex)) < 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_momentum_of_16_bit_gradients_reaches_its_limit(dtype):
    g = fnp.ones(2, dtype)
    for optimizer, limit in (optim.trace(0.99), 100), (optim.scale_by_adam(0.99), 1):
        _, updates = lax.scan(lambda s, _, o=optimizer: o.update(g, s)[::-1], optimizer.init(g), length=1500)
        assert updates.dtype == dtype
        np.testing.assert_allclose(np.asarray(updates[-1], float), limit, rtol=1e-3)


def test_schedules_keep_their_digits_and_take_unsigned_counts():
    got = [
        optim.cosine_decay_schedule(1, 100_000)(99_990),
        optim.exponential_decay(1, 1, 0.9999999)(10**7),
        optim.linear_schedule(3, 1, 10, 5)(np.uint32(2)),
        optim.piecewise_constant_schedule(1.0, {300: 0.1})(np.uint8(100)),
    ]
    np.testing.assert_allclose(got, [(1 + np.cos(np.pi * 0.9999)) / 2, 0.9999999**10**7, 3, 1], rtol=1e-5)


@pytest.mark.parametrize(("factor", "x"), [(1e-9, 1e4), (1e5, 1e-3)])
def test_a_float16_tree_scaled_by_a_number_beyond_its_range(factor, x):
    (got,) = tree.scale(factor, [fnp.float16(x)])
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, factor * x, rtol=5e-3)


def test_moments_can_be_kept_in_another_dtype():
    optimizer, params = (
        optim.chain(optim.adam(0.1, mu_dtype="bfloat16"), optim.trace(0.9, False, "float16")),
        fnp.ones(2),
    )
    updates, state = optimizer.update(params, optimizer.init(params))
    assert [
        str(x.dtype) for x in tree.leaves((updates, state))
    ] == "float32 int32 bfloat16 float32 float16".split()


def test_adam_leaves_float16_parameters_finite_when_gradients_are_zero_or_tiny():
    optimizer, gradients = optim.adam(0.1), fnp.array([0, 1e-3], "float16")
    updates, _ = optimizer.update(gradients, optimizer.init(gradients))
    np.testing.assert_allclose(updates, [0, -0.1], rtol=1e-2)


def test_clipping_a_zero_gradient_gives_zero():
    optimizer = optim.clip_by_global_norm(1.0)
    np.testing.assert_array_equal(optimizer.update(fnp.zeros(2), optimizer.init(None))[0], [0, 0])


def test_a_learning_rate_can_be_differentiated():
    def after_a_step(rate):
        optimizer = optim.adam(rate)
        return stepper(optimizer)((1.0, optimizer.init(1.0)), 4.0)[0][0]

    np.testing.assert_allclose(tinyfn.grad(after_a_step)(0.1), -1, rtol=1e-5)


def test_a_pickled_state_continues_the_run():
    optimizer, params = optim.adam(falling), as_tree(START)
    _, state = optimizer.update(params, optimizer.init(params))
    expected, restored = (optimizer.update(params, s)[0] for s in (state, pickle.loads(pickle.dumps(state))))
    np.testing.assert_array_equal(restored["w"], expected["w"])


def test_weight_decay_asks_for_the_parameters():
    optimizer = optim.adamw(0.1)
    with pytest.raises(ValueError, match="params"):
        optimizer.update(1.0, optimizer.init(1.0))


def wave(fraction):
    return (1 + math.cos(math.pi * min(fraction, 1))) / 2


SCHEDULES = {
    "constant": (optim.constant_schedule(0.3), lambda n: 0.3),
    "linear": (optim.linear_schedule(1.0, 0.2, 4, 2), lambda n: np.interp(n, [2, 6], [1, 0.2])),
    "linear without steps": (optim.linear_schedule(1.0, 0.2, 0), lambda n: 1),
    "cosine": (optim.cosine_decay_schedule(2.0, 8, 0.1, 2), lambda n: 0.2 + 1.8 * wave(n / 8) ** 2),
    "exponential": (optim.exponential_decay(2.0, 3, 0.5, 1), lambda n: 2 * 0.5 ** (max(n - 1, 0) / 3)),
    "stairs": (optim.exponential_decay(2.0, 3, 0.5, 0, True, 0.3), lambda n: max(2 * 0.5 ** (n // 3), 0.3)),
    "growth": (optim.exponential_decay(1.0, 1, 2.0, end_value=20.0), lambda n: min(2**n, 20)),
    "piecewise": (
        optim.piecewise_constant_schedule(1.0, {7: 0.1, 3: 0.5}),
        lambda n: 1 if n < 3 else 0.5 if n < 7 else 0.05,
    ),
    "joined": (
        optim.join_schedules([falling, tenth, falling], [2, 5]),
        lambda n: 0.1 if 2 <= n < 5 else falling(n if n < 2 else n - 5),
    ),
    "warmup": (
        optim.warmup_cosine_decay_schedule(0.0, 1.0, 3, 9, 0.2),
        lambda n: n / 3 if n < 3 else 0.2 + 0.8 * wave((n - 3) / 6),
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_follow_their_formulas(name):
    schedule, formula = SCHEDULES[name]
    for call in (schedule, tinyfn.jit(schedule)):
        np.testing.assert_allclose([call(n) for n in range(12)], [formula(n) for n in range(12)], rtol=1e-5)


@pytest.mark.parametrize("period", [41, 47, 1000])
def test_a_stair_begins_exactly_at_its_step(period):
    schedule = tinyfn.jit(optim.exponential_decay(1.0, period, 0.5, staircase=True))
    np.testing.assert_allclose([schedule(3 * period - 1), schedule(3 * period)], [0.25, 0.125])


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_clipping_measures_gradients_whose_squares_are_out_of_range(size):
    optimizer = optim.clip_by_global_norm(size / 10)
    for update in (optimizer.update, tinyfn.jit(optimizer.update)):
        clipped, _ = update([fnp.full(900, size / 10), fnp.array(4 * size)], optimizer.init(None))
        np.testing.assert_allclose(clipped[1], 0.08 * size, rtol=1e-5)


def test_a_factor_is_not_rounded_to_the_16_bits_of_the_updates():
    gradients = fnp.array([4e4], "float16")
    for optimizer in (optim.sgd(1e-8), optim.sgd(1e-8, 0.9)):
        np.testing.assert_allclose(
            optimizer.update(gradients, optimizer.init(gradients))[0], -4e-4, rtol=1e-3
        )


def test_a_sum_of_many_16_bit_trees_does_not_stall():
    total = tree.add(*[fnp.ones((), "bfloat16")] * 300)
    assert total == 300 and total.dtype == "bfloat16"


def test_adam_has_a_derivative_at_a_zero_gradient():
    optimizer = optim.adam(1.0, eps=0.5)
    np.testing.assert_allclose(
        tinyfn.grad(lambda g: optimizer.update(g, optimizer.init(g))[0])(0.0), -2, rtol=1e-5
    )
