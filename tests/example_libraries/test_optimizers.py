"""The example optimisers and schedules, against JAX's."""

import pickle

import numpy as np
import pytest
from jax.example_libraries import optimizers as theirs

import tinyfn
from tinyfn.example_libraries import optimizers as ours

RNG = np.random.default_rng(0)
PARAMS, *GRADS = ({"w": RNG.normal(size=(2, 3)).astype("f")} for _ in range(4))
GRADS[0]["w"][0] = 0


@pytest.mark.parametrize(
    "name", ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "rmsprop_momentum", "adam", "adamax", "sm3"]
)
def test_steps_agree_with_jax(name):
    def train(module, compiled):
        options = () if name == "sgd" else (0.8,)
        init, update, get_params = getattr(module, name)(lambda step: 0.1 / (1 + step), *options)
        state, update = init(PARAMS), compiled(update)
        for step, grads in enumerate(GRADS):
            state = update(step, grads, state)
        return get_params(state)["w"]

    np.testing.assert_allclose(train(ours, tinyfn.jit), train(theirs, lambda f: f), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("exponential_decay", (0.1, 4, 0.5)),
        ("inverse_time_decay", (0.1, 4, 0.5)),
        ("inverse_time_decay", (0.1, 4, 0.5, True)),
        ("polynomial_decay", (0.1, 4, 0.01, 2.0)),
        ("piecewise_constant", ([2, 5], [1.0, 0.5, 0.1])),
    ],
)
def test_schedules_agree_with_jax(name, args):
    found = tinyfn.jit(tinyfn.vmap(getattr(ours, name)(*args)))(np.arange(8))
    np.testing.assert_allclose(found, [getattr(theirs, name)(*args)(i) for i in range(8)], rtol=1e-5)


def test_only_long_gradients_are_clipped():
    np.testing.assert_allclose(ours.clip_grads([3.0, 4.0], 1.0), [0.6, 0.8], rtol=1e-6)
    np.testing.assert_array_equal(ours.clip_grads([3.0, 4.0], 6.0), [3, 4])


def test_an_unpacked_state_survives_pickling():
    init, update, get_params = ours.momentum(0.5, 1.0)
    state = update(0, {"a": 1.0}, init({"a": 2.0}))
    state = ours.pack_optimizer_state(pickle.loads(pickle.dumps(ours.unpack_optimizer_state(state))))
    assert get_params(update(1, {"a": 1.0}, state)) == {"a": 0.5}


def test_gradients_of_another_structure_are_refused():
    init, update, _ = ours.sgd(0.1)
    with pytest.raises(TypeError, match="gradients have the structure"):
        update(0, [1.0], init({"a": 2.0}))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["adam", "rmsprop", "sm3"])
def test_parameters_of_16_bits_move_as_those_of_32_do(name, dtype):
    def train(module, compiled, dtype):
        init, update, get_params = getattr(module, name)(0.05)
        state, update = init(np.ones(3, dtype)), compiled(update)
        for step in range(4):
            state = update(step, np.array([0, 2.0**-13, 512], dtype), state)
        return get_params(state)

    found = train(ours, tinyfn.jit, dtype)
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype("f"), train(theirs, lambda f: f, "f"), atol=0.01)


@pytest.mark.parametrize(("size", "dtype"), [(200, "float16"), (1e20, "float32")])
def test_gradients_whose_squares_overflow_are_clipped(size, dtype):
    (found,) = ours.clip_grads([np.full(4, size, dtype)], 1.0)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, 0.5, rtol=1e-6)


def test_the_length_of_a_tree_counts_every_kind_of_leaf():
    assert ours.l2_norm([]) == 0
    np.testing.assert_allclose(ours.l2_norm([np.int8([100, 100]), 100j, np.zeros(0), 100.0]), 200, rtol=1e-6)
