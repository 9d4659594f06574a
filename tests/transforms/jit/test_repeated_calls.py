"""After a few calls, a jitted function takes a shortcut. It must notice everything that the long way does."""

import collections

import numpy as np
import pytest
from checks import same

import tinyfn as fn
import tinyfn.numpy as fnp

Pair = collections.namedtuple("Pair", "left right")
X = fnp.arange(3.0)


def warmed(function, *args, **kwargs):
    jitted = fn.jit(function)
    for _ in range(6):
        jitted(*args, **kwargs)
    return jitted


def doubled(*args, **kwargs):
    return fn.tree.map(lambda x: x + x, (args, kwargs))


TREES = [
    {"b": [X, None], "a": Pair(X, (X,))},
    {"b": [X, X], "a": Pair(X, (X,))},
    {"b": (X, None), "a": Pair(X, (X,))},
    {"b": [X, None], "a": (X, (X,))},
    {"b": [X, None], "c": Pair(X, (X,))},
    {"b": [X, None], "a": Pair(X, (X,)), "'): raise SystemExit #": X},
    {"b": [X[:2], None], "a": Pair(X, (X,))},
    {"b": [X.astype(int), None], "a": Pair(X, (X,))},
    {"b": [np.ones(3), None], "a": Pair(2, (X,))},
    collections.OrderedDict(b=[X, None], a=Pair(X, (X,))),
    [fn.tree_util.Partial(abs, X), {}],
]


@pytest.mark.parametrize("first", range(len(TREES)))
def test_any_tree_may_follow_any_other(first):
    jitted = warmed(doubled, TREES[first], named=X)
    for tree in [TREES[first], *TREES]:
        found, expected = jitted(tree, named=X), doubled(tree, named=X)
        assert fn.tree.structure(found) == fn.tree.structure(expected)
        for a, b in zip(*map(fn.tree.leaves, (found, expected))):
            np.testing.assert_array_equal(a, b)
        for _ in range(2):
            jitted(TREES[first], named=X)


def test_settings_traces_and_placement_are_noticed():
    jitted = warmed(lambda x: fnp.sqrt(x - 1) * fnp.ones(3), X)
    with fn.checked(), pytest.raises(FloatingPointError):
        jitted(X)
    jitted(X)
    with fn.enable_x64():
        assert jitted(X).dtype == np.float64
    jitted(X)
    assert "sqrt" in str(fn.make_ir(lambda: jitted(X))())
    other = fn.devices("cpu")[1]
    assert jitted(fn.device_put(X, other)).device == other
    gone = X + 1
    gone.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        jitted(gone)


def test_clearing_the_cache_traces_again():
    scale = [1]
    jitted = warmed(lambda x: x * scale[0], X)
    scale[0] = 5
    jitted.clear_cache()
    same(jitted(X), [0, 5, 10])
