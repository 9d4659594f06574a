"""Sizes that depend on data, under jit and the other transforms."""

import numpy as np
import pytest
from checks import close, rand, same
from poison import poisoned_padding

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.errors import InconclusiveDimensionOperation
from tinyfn.ir.body import all_bodies

X, XS = rand(0, 20), rand(1, 6, 20)


@pytest.fixture(autouse=True)
def poison():
    with poisoned_padding():
        yield


@pytest.mark.parametrize("threshold", [-9.0, 0.0, 9.0])
@pytest.mark.parametrize("shapes", [None, ("n, m", None)])
def test_results_have_their_true_shapes(threshold, shapes):
    def f(lib, x, t):
        rows = x[x[:, 0] > t]
        chosen = {"all": x[x > t], "rows": rows, "products": rows @ rows.T, "again": rows[rows > 0][::-1]}
        return chosen, lib.nonzero(x > t), x.sum()

    jitted = fn.jit(lambda x, t: f(fnp, x, t), dynamic_shapes=shapes)
    for _ in range(6):  # Later calls take the shortcut.
        fn.tree.map(close, jitted(fnp.asarray(XS), fnp.float32(threshold)), f(np, XS, threshold))


def test_one_mask_gives_one_size_in_every_trace_inside():
    def f(x, y):
        mask = x > 0
        chosen = x[mask]
        return lax.scan(lambda total, k: (total + k * y[mask], None), chosen * y[mask], fnp.arange(3))[0]

    close(fn.jit(f)(X, X + 1), ((X + 3) * (X + 1))[X > 0])


def test_slices_of_a_selection_fit_together():
    def f(lib, x):
        y = x[x > 0]
        even = y.size // 2 * 2
        return lib.concatenate([y[2:], y[:2]]) - y, y[-1:] - y[:1], y[1:] - y[:-1], y[0:even:2] + y[1:even:2]

    for count in (0, 1, 2, 20):
        fn.tree.map(close, fn.jit(lambda x: f(fnp, x))(X[:count]), f(np, X[:count]))


def positive_loss(x):
    return fnp.log(fn.nn.relu(x[x > 0])).mean()


SLOPES = np.where(XS > 0, 1 / XS, 0) / (XS > 0).sum(1, keepdims=True)
WAYS = {
    "vmap of grad": fn.vmap(fn.grad(positive_loss)),
    "grad of vmap": fn.grad(lambda xs: fn.vmap(positive_loss)(xs).sum()),
    "grad of scan": fn.grad(lambda xs: lax.map(positive_loss, xs).sum()),
    "grad of calls": fn.grad(lambda xs: sum(map(fn.jit(positive_loss), xs))),
    "grad of checkpoints": fn.grad(lambda xs: fn.vmap(fn.checkpoint(positive_loss))(xs).sum()),
    "vmap of jacfwd": fn.vmap(fn.jacfwd(positive_loss)),
    "returned from a call": fn.vmap(fn.grad(lambda x: fnp.log(fn.jit(lambda y: y[y > 0])(x)).mean())),
}


@pytest.mark.parametrize("jit", [fn.jit, lambda f: f])
@pytest.mark.parametrize("way", WAYS)
def test_members_and_steps_may_differ_in_size(way, jit):
    close(jit(WAYS[way])(XS), SLOPES)


@pytest.mark.parametrize("stack", [fn.vmap, lambda f: lambda xs: lax.map(f, xs)])
def test_sizes_that_differ_cannot_be_stacked(stack):
    with pytest.raises(TypeError, match=r"count@test_masks.py:\d+ depends on data.*Reduce over that axis"):
        fn.jit(stack(lambda x: x[x > 0]))(XS)


def test_a_mask_that_members_share_can_be_stacked():
    same(fn.jit(lambda xs: fn.vmap(lambda x: x[xs[0] > 0])(xs))(XS), XS[:, XS[0] > 0])


@pytest.mark.parametrize(("function", "error"), [(fnp.max, ValueError), (lambda y: y[0], IndexError)])
def test_an_empty_selection_raises_when_it_runs(function, error):
    f = fn.jit(lambda x, t: function(x[x > t]))
    same(f(X, 0.0), function(X[X > 0]))
    with pytest.raises(error, match="no elements"):
        f(X, 9.0)
    guarded = fn.jit(fn.vmap(lambda t: lax.cond((X > t).any(), lambda: f(X, t), lambda: 0.0)))
    same(guarded(fnp.array([9.0, 0.0])), np.array([0, function(X[X > 0])], np.float32))


@pytest.mark.parametrize(
    "question",
    [lambda y: y.size == 0, lambda y: y.shape[0] > 2, lambda y: y.size, len, lambda y: fnp.ones(y.size - 3)],
)
def test_python_cannot_ask_for_the_count(question):
    with pytest.raises(InconclusiveDimensionOperation, match=r"count@test_masks.py.*pass size="):
        fn.jit(lambda x: x if question(x[x > 0]) else -x)(X)


def test_the_count_is_a_value():
    same(fn.jit(lambda x: fnp.where(x[x > 0].size == 0, -1, x[x > 0].size))(X), np.int32((X > 0).sum()))


def test_many_masks_in_a_row_do_not_nest():
    def f(x):
        for k in range(300):
            x = x + 0.01 * x[x > k / 300].mean()
        return x

    body = fn.make_ir(f)(X).staged.body
    assert len(body.inner) == 300 and not any(inner.inner for inner in all_bodies(body)[1:])


def test_a_long_chain_of_slices():
    def f(x):
        x = x[x > 0]
        for _ in range(16):
            x = x[1:-1][::2]
        return x

    x = rand(0, 1 << 19)
    same(fn.jit(f)(x), f(x))
