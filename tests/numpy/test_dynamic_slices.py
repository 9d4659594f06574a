"""Indexing with ds."""

import jax
import numpy as np
import pytest

import tinyfn

USES = [
    lambda ds, x, i: x[:, ds(i, 3)],
    lambda ds, x, i: x[..., None, ds(i, 2, 2)],
    lambda ds, x, i: x[ds(i, 2), ds(i, 3)],
    lambda ds, x, i: x[np.array([1, 0]), ds(i, 2)],
    lambda ds, x, i: x.at[1, ds(i, 3)].get(mode="fill", fill_value=-1),
    lambda ds, x, i: x.at[:, ds(i, 3)].set(0),
    lambda ds, x, i: x.at[ds(i, 2)].add(x[0], mode="clip"),
]


@pytest.mark.parametrize("use", USES)
def test_a_traced_start_selects_what_jaxs_does(use):
    x = np.arange(24.0, dtype="float32").reshape(4, 6)
    ours, theirs = (lib.jit(lambda x, i, lib=lib: use(lib.ds, x, i)) for lib in (tinyfn, jax))
    for start in (0, 2):
        np.testing.assert_array_equal(ours(x, start), theirs(x, start))
        np.testing.assert_array_equal(use(tinyfn.ds, tinyfn.numpy.asarray(x), start), theirs(x, start))


def test_a_negative_start_counts_from_the_end_and_a_late_one_is_moved_or_dropped():
    x, ds = tinyfn.numpy.arange(5), tinyfn.ds
    assert x[ds(-3, 2)].tolist() == [2, 3] and x.at[ds(-3, 2)].set(9).tolist() == [0, 1, 9, 9, 4]
    assert x[ds(4, 2)].tolist() == [3, 4] and x.at[ds(4, 2)].set(9).tolist() == [0, 1, 2, 3, 4]
    assert x.at[ds(4, 2)].get(mode="fill", fill_value=-1).tolist() == [-1, -1]
