"""Keys behave as arrays do, and misuse of a key or a sampler is named."""

import copy
import pickle

import jax
import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as tnp
from tinyfn import lax, random

KEY = random.key(0)


def words(keys):
    return np.asarray(random.key_data(keys))


MOVEMENTS = {
    "index": lambda lib, keys: keys[2],
    "slice": lambda lib, keys: keys[::-2, None],
    "gather": lambda lib, keys: keys[lib.numpy.array([5, 0])],
    "unpack": lambda lib, keys: [*keys][-1],
    "reshape": lambda lib, keys: keys.reshape(2, 3).T,
    "stack": lambda lib, keys: lib.numpy.stack([keys, keys[::-1]]),
    "concatenate": lambda lib, keys: lib.numpy.concatenate([keys[:1], keys]),
    "broadcast": lambda lib, keys: lib.numpy.broadcast_to(keys, (2, 6)),
    "where": lambda lib, keys: lib.numpy.where(lib.numpy.arange(6) < 2, keys, keys[0]),
    "set": lambda lib, keys: keys.at[1].set(keys[4]),
    "asarray": lambda lib, keys: lib.numpy.asarray(keys),
    "array": lambda lib, keys: lib.numpy.array([keys[1], keys[0]]),
    "dynamic_slice": lambda lib, keys: lib.lax.dynamic_slice(keys, (1,), (2,)),
    "cond": lambda lib, keys: lib.lax.cond(keys[0] == keys[1], lambda: keys[2], lambda: keys[3]),
    "scan": lambda lib, keys: lib.lax.scan(lambda k, _: tuple(lib.random.split(k)), keys[0], keys)[1],
    "vmap": lambda lib, keys: lib.vmap(lib.random.split, out_axes=1)(keys),
}


@pytest.mark.parametrize("name", MOVEMENTS)
def test_key_arrays_move_as_in_jax(name):
    move = MOVEMENTS[name]
    expected = jax.random.key_data(move(jax, jax.random.split(jax.random.key(0), 6)))
    keys = random.split(KEY, 6)
    np.testing.assert_array_equal(words(move(tinyfn, keys)), expected, strict=True)
    np.testing.assert_array_equal(words(tinyfn.jit(lambda k: move(tinyfn, k))(keys)), expected, strict=True)


def test_a_typed_key_survives_copies_and_pickles():
    keys = random.split(KEY, 3)
    for twin in copy.deepcopy(keys), pickle.loads(pickle.dumps(keys)), random.wrap_key_data(words(keys)):
        assert tinyfn.dtypes.issubdtype(twin.dtype, tinyfn.dtypes.prng_key)
        np.testing.assert_array_equal(words(twin), words(keys))


def test_raw_keys_of_any_layout_give_the_typed_key_s_numbers():
    raw = words(random.key(5))
    expected = random.normal(random.key(5), (4,))
    for same in random.PRNGKey(5), raw, raw.astype(">u4"), raw[::-1].copy()[::-1]:
        np.testing.assert_array_equal(random.normal(same, [4]), expected)


def test_a_key_passes_through_grad():
    def loss(scale, key):
        return tnp.sum(scale * random.normal(key, (3,)))

    expected = random.normal(KEY, (3,)).sum()
    np.testing.assert_allclose(tinyfn.grad(loss)(2.0, KEY), expected, rtol=1e-6)
    np.testing.assert_allclose(tinyfn.grad(tinyfn.jit(loss))(2.0, KEY), expected, rtol=1e-6)


def test_a_loop_s_counter_folds_in():
    looped = lax.map(lambda step: random.fold_in(KEY, step), tnp.arange(3))
    np.testing.assert_array_equal(words(looped), [words(random.fold_in(KEY, step)) for step in range(3)])


MISUSES = [
    (TypeError, r"random.key\(3\)", lambda: random.normal(3)),
    (TypeError, "needs a key", lambda: random.split(tnp.zeros(2))),
    (TypeError, "list", lambda: random.uniform([0, 1])),
    (ValueError, "random.normal takes a single key", lambda: random.normal(random.split(KEY))),
    (ValueError, "single key", lambda: random.gamma(random.split(random.PRNGKey(0)), 1.0)),
    (TypeError, "seed", lambda: random.key(1.5)),
    (TypeError, "seed", lambda: random.key(np.arange(2))),
    (OverflowError, "64 bits", lambda: random.key(2**64)),
    (ValueError, "impl='rbg'", lambda: random.key(0, impl="rbg")),
    (OverflowError, "uint32", lambda: random.fold_in(KEY, -1)),
    (TypeError, "typed already", lambda: random.wrap_key_data(KEY)),
    (TypeError, "key", lambda: KEY + 1),
    (TypeError, "key", lambda: KEY + KEY),
    (TypeError, "key", lambda: tnp.sin(KEY)),
    (TypeError, "key_data", lambda: np.asarray(KEY)),
    (TypeError, "negative", lambda: random.uniform(KEY, (-1,))),
    (TypeError, r"random.uniform.*shape.*2\.5", lambda: random.uniform(KEY, (2.5,))),
    (ValueError, "out_sharding", lambda: random.uniform(KEY, out_sharding="x")),
    (ValueError, "dtype=int32", lambda: random.normal(KEY, (), np.int32)),
    (ValueError, "dtype=int32", lambda: random.bits(KEY, (), np.int32)),
    (TypeError, "dtype=float32", lambda: random.randint(KEY, (), 0, 5, np.float32)),
    (ValueError, r"shape=\(3,\)", lambda: random.uniform(KEY, (), minval=np.zeros(3))),
    (ValueError, "incompatible", lambda: random.bernoulli(KEY, np.ones(3) / 2, (2,))),
    (TypeError, "floating-point", lambda: random.bernoulli(KEY, 1)),
    (ValueError, "mode='fast'", lambda: random.gumbel(KEY, mode="fast")),
    (ValueError, "4 of 3", lambda: random.choice(KEY, 3, (4,), replace=False)),
    (ValueError, "0 items", lambda: random.choice(KEY, 0)),
    (ValueError, "one weight", lambda: random.choice(KEY, 3, p=np.ones(2))),
    (ValueError, "4 of 3", lambda: random.categorical(KEY, np.zeros(3), shape=(4,), replace=False)),
    (TypeError, "integer", lambda: random.permutation(KEY, 2.5)),
    (ValueError, "method='qr'", lambda: random.multivariate_normal(KEY, np.zeros(2), np.eye(2), method="qr")),
    (ValueError, "shapes", lambda: random.multivariate_normal(KEY, np.zeros(3), np.eye(2))),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
