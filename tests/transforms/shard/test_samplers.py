"""Random samplers whose results are laid out by `out_sharding`."""

import inspect

import jax
import numpy as np
import pytest
from checks import close
from meshes import block_shapes, mesh_of, on

import tinyfn as fn
from tinyfn import random

DRAWS = {
    "bits": {"shape": (8, 3)},
    "normal": {"shape": (8, 3)},
    "randint": {"shape": (8, 3), "minval": 0, "maxval": 9},
    "categorical": {"logits": np.zeros(5, np.float32), "shape": (8, 3)},
    "permutation": {"x": np.arange(24).reshape(8, 3)},
}


def takes_out_sharding(module, name):
    return "out_sharding" in inspect.signature(getattr(module, name)).parameters


def test_the_same_samplers_take_out_sharding_as_in_jax():
    ours, theirs = ({n for n in random.__all__ if takes_out_sharding(m, n)} for m in (random, jax.random))
    assert ours == theirs


@pytest.mark.parametrize("name", DRAWS)
def test_a_sharded_sample_has_the_values_and_blocks_of_jaxs(name):
    def draw(m, key):
        return getattr(m.random, name)(key, **DRAWS[name], out_sharding=m.P("i"))

    with jax.set_mesh(jax.make_mesh((4,), ("i",), (jax.sharding.AxisType.Explicit,))):
        expected = draw(jax, jax.random.key(0))
    with fn.set_mesh(mesh_of(i=4)):
        for found in draw(fn, random.key(0)), fn.jit(lambda key: draw(fn, key))(random.key(0)):
            assert block_shapes(found) == block_shapes(expected) == {(2, 3)}
            close(found, np.asarray(expected))


def test_a_rejection_sampler_gives_the_same_values_in_any_layout():
    sharding = on(mesh_of(i=4), "i")
    found = fn.jit(lambda key: random.gamma(key, 2.0, (8,), out_sharding=sharding))(random.key(0))
    assert block_shapes(found) == {(2,)}
    close(found, np.asarray(random.gamma(random.key(0), 2.0, (8,))))
