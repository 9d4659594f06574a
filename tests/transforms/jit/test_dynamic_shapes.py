"""`jit(dynamic_shapes=...)`: one trace serves every size, and gives what the function gives at that size."""

import copy
import logging
from unittest import mock

import numpy as np
import pytest
from checks import close, rand, same
from poison import poisoned_padding

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.custom_batching import custom_vmap
from tinyfn.errors import InconclusiveDimensionOperation
from tinyfn.experimental import checkify

SIZES = [9, 0, 1, 2, 7, 33]


@pytest.fixture(autouse=True)
def poison():
    with poisoned_padding():
        yield


class Counted:
    """A function that counts how often it is traced."""

    def __init__(self, function, shapes, **options):
        self.traces = 0

        def counted(*args):
            self.traces += 1
            return function(*args)

        self.jitted = fn.jit(counted, dynamic_shapes=shapes, **options)

    def __call__(self, *args):
        return self.jitted(*args)


def agree(found, expected):
    fn.tree.map(lambda a, b: close(a, b, 1e-4, 1e-4), found, expected)


@custom_vmap
def less_the_mean(x):
    return x


@less_the_mean.def_vmap
def _(size, is_mapped, xs):
    return xs - xs.sum(0) / size, True


def halvings(row):
    return lax.while_loop(lambda x: ~(abs(x).sum() < 0.1), lambda x: x / 2, row)  # On NaN it never ends.


W = rand(9, 4, 4)
FUNCTIONS = {
    "attention": lambda x: fn.nn.softmax(fnp.where(fnp.tri(x.shape[0], dtype=bool), x @ x.T, -fnp.inf)) @ x,
    "flip": lambda x: x[::-1] * fnp.arange(x.shape[0])[:, None],
    "concatenate": lambda x: fnp.concatenate([x, 2 * x]).cumsum(0),
    "flatten": lambda x: x.T.reshape(-1),
    "products": lambda x: (x.cumprod(0), x.prod(0)),
    "sort": lambda x: fnp.sort(x, 0),
    "scale": lambda x: x * (x.shape[0] + 1) ** -0.5 + x.size / 4 + (x.size >> 3) + (x.shape[0] & 1),
    "random": lambda x: x * fn.random.normal(fn.random.key(1), x.T.shape).T,
    "scan": lambda x: lax.scan(lambda h, row: (fnp.tanh(h @ W + row), h), fnp.zeros(4), x, reverse=True),
    "fori_loop": lambda x: lax.fori_loop(0, x.shape[0], lambda i, y: y * 0.5 + x.mean() * i, 1.0),
    "shared weight": lambda x: fn.vmap(lambda row: fnp.log(abs(row @ x.T @ x)))(x),
    "loop for each member": lambda x: fn.vmap(halvings)(x),
    "collective": lambda x: fn.vmap(
        lambda row: row - lax.pmean(row, "i") * lax.axis_index("i"), axis_name="i"
    )(x),
    "batching rule": lambda x: fn.vmap(less_the_mean)(x),
    "checkpoint": fn.checkpoint(lambda x: fnp.sin(x - x.sum(0))),
    "test of a size": lambda x: lax.cond(x.shape[0] > 5, fnp.sin, fnp.cos, x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_trace_gives_the_values_and_gradients_of_each_size(name):
    f = FUNCTIONS[name]

    def both(x):
        return f(x), fn.grad(lambda x: sum(fnp.sin(y).sum() for y in fn.tree.leaves(f(x))))(x)

    dynamic = Counted(both, ("n, _",))
    for n in SIZES:
        x = fnp.asarray(rand(n, n, 4))
        agree(dynamic(x), both(x))
    assert dynamic.traces == 1


def test_two_hundred_sizes_take_few_compilations(caplog):
    f = Counted(lambda w, x: fnp.tanh(x @ w).mean(), (None, "n, _"))
    with fn.log_compiles(), caplog.at_level(logging.DEBUG, "tinyfn"):
        for n in range(1, 201):
            close(f(W, rand(n, n, 4)), np.tanh(rand(n, n, 4) @ W).mean())
    assert f.traces == 1 and 1 <= len(caplog.records) <= 4


def test_a_large_array_is_padded_by_less_than_half(monkeypatch):
    extents = []
    monkeypatch.setattr(
        fn.transforms.jit.jit, "extended", lambda x, shape: extents.append(shape[0]) or fnp.zeros(shape)
    )
    f = fn.jit(fnp.sum, dynamic_shapes=("n, _",))
    for n in range(1, 20):
        f(np.ones((n, 50_000), np.float32))
        assert n <= extents[-1] < 1.5 * n


def test_several_names_in_a_tree_with_keywords_and_static_arguments():
    def f(batch, scale, *, shift, bias=None):
        return (batch["x"] * batch["mask"][..., None]).reshape(-1, 3)[:, :scale] + shift

    def g(x, y):
        return x[:, None] * y

    shapes = {"x": "b, t, ...", "mask": "b, t"}, None
    jitted = fn.jit(f, static_argnums=1, dynamic_shapes=shapes)
    for b, t in [(2, 5), (3, 0), (1, 9)]:
        batch = {"x": rand(0, b, t, 3), "mask": rand(1, b, t)}
        close(jitted(batch, 2, shift=1.0), f(batch, 2, shift=1.0))
        close(copy.deepcopy(jitted)(batch=batch, scale=2, shift=1.0), f(batch, 2, shift=1.0))
        close(fn.jit(g, dynamic_shapes=("a", "b"))(rand(0, b), y=rand(1, t)), g(rand(0, b), rand(1, t)))


def test_a_size_may_be_an_expression():
    f = Counted(lambda x, y: x[1:].reshape(-1, 2).sum(1) + y, ("2*n + 1", "n"))
    for n in (3, 0, 8):
        close(f(rand(0, 2 * n + 1), rand(1, n)), rand(0, 2 * n + 1)[1:].reshape(n, 2).sum(1) + rand(1, n))
    assert f.traces == 1
    with pytest.raises(ValueError, match=r"size 4, which is 2\*n \+ 1 for no size n"):
        f(np.ones(4), np.ones(2))


@pytest.mark.parametrize(
    ("function", "traces"),
    [
        (lambda x: x[:3], 2),
        (lambda x: fnp.arange(8.0)[: x.shape[0]].sum() + x, 2),
        (lambda x: -x if x.shape[0] == 2 else x, 2),
        (lambda x: x if x.size else x + 1, 2),
        (lambda x: x[:, None].squeeze(), 3),
        (lambda x: fnp.pad(x, (0, 1)) if x.size % 2 else x, 2),
        (lambda x: x * (-1) ** x.size * (1 << x.size) * (x.size + 1) ** -1, 1),
    ],
)
def test_a_size_at_which_python_goes_another_way_is_traced_again(function, traces):
    f = Counted(function, ("n",))
    for n in [5, 0, 1, 2, 3, 4, 8, 9, 12] * 2:
        close(f(rand(n, n)), function(fnp.asarray(rand(n, n))))
    assert f.traces == traces


def test_an_assertion_about_a_size_holds_where_it_is_true():
    def f(x):
        assert x.shape == (3,)
        return x + 1

    same(fn.jit(f, dynamic_shapes=("n",))(np.zeros(3, np.float32)), np.ones(3, np.float32))
    with pytest.raises(AssertionError):
        fn.jit(f, dynamic_shapes=("n",))(np.zeros(4))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (fnp.max, ValueError),
        (fnp.argmin, ValueError),
        (lambda x: x[-1], IndexError),
        (lambda x: x.reshape(-1, 2), TypeError),
    ],
)
def test_what_a_static_shape_refuses_is_refused(function, error):
    f = fn.jit(function, dynamic_shapes=("n",))
    same(f(rand(0, 4)), function(fnp.asarray(rand(0, 4))))
    with pytest.raises(error):
        f(rand(0, 3 if error is TypeError else 0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] > 5 else -x,
        lambda x: x / len(x),
        lambda x: x * {3: 7.0}.get(x.shape[0], 1.0),
        lambda x: [row for row in x],
        lambda x: x / np.sqrt(x.shape[0]),
        lambda x: x * float(x.shape[0] / 2),
        lambda x: np.zeros(x.shape),
        lambda x: fnp.unstack(x),
    ],
)
def test_an_error_names_the_size_the_line_and_the_way_out(function):
    line = f"test_dynamic_shapes.py:{function.__code__.co_firstlineno}"
    with pytest.raises(InconclusiveDimensionOperation, match=f"rows.*{line}.*make rows static"):
        fn.jit(function, dynamic_shapes=("rows",))(fnp.ones(3))


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        (
            ("rows", "rows"),
            ValueError,
            "axis 0 of y has size 4, but should have rows = 3, as axis 0 of x has size 3",
        ),
        (("a", "b"), TypeError, r"\(a,\), \(b,\)"),
        (("a, b", None), ValueError, "does not fit x: the shape 'a, b' has 2 axes"),
        (("a",), ValueError, "an entry for each positional argument"),
        (("a*b", None), ValueError, "cannot solve a\\*b"),
        (("5", "a"), ValueError, "has size 3, but should have 5"),
        (("a b", None), ValueError, "cannot read 'a b'"),
        (("__import__('os')", None), ValueError, "is not a size"),
        ((0, None), TypeError, "must be a tuple"),
    ],
)
def test_shapes_that_do_not_fit_are_explained(shapes, error, message):
    with pytest.raises(error, match=message):
        fn.jit(lambda x, y: x + y, dynamic_shapes=shapes)(fnp.ones(3), fnp.ones(4))


@pytest.mark.parametrize("transform", [fn.grad, fn.jacfwd, fn.hessian, lambda f: fn.jit(fn.grad(f))])
def test_a_transform_from_outside(transform):
    def f(x):
        return fnp.log(abs(x)).mean() * x[-1] + fn.nn.relu(x).sum()

    dynamic = fn.jit(f, dynamic_shapes=("n",))
    for n in (1, 3, 5, 9):
        agree(transform(dynamic)(rand(n, n)), transform(f)(rand(n, n)))


def test_a_gradient_from_outside_traces_once():
    f = Counted(lambda x: (x**2).mean(), ("n",))
    for n in range(1, 12):
        close(fn.grad(f)(rand(n, n)), 2 * rand(n, n) / n)
        close(fn.vmap(f)(rand(n, 3, n)), (rand(n, 3, n) ** 2).mean(1))
    assert f.traces == 1


def test_a_callback_sees_no_padding():
    seen = []

    def f(x):
        fn.debug.callback(lambda y, n: seen.append((y.shape, int(n))), x, x.size)
        lax.map(lambda row: fn.debug.callback(lambda y: seen.append("step"), row), x)
        fn.vmap(lambda row: fn.debug.callback(lambda y: seen.append("member"), row))(x)

    fn.jit(f, dynamic_shapes=("n, _",))(np.ones((3, 2)))
    assert seen == [((3, 2), 6), *["step"] * 3, *["member"] * 3]


def test_donation_deletes_a_padded_argument():
    f = fn.jit(lambda w, x: (w + x.sum(), x * 2), donate_argnums=(0, 1), dynamic_shapes=(None, "n"))
    w, x = fnp.ones(2), fnp.ones(3)
    agree(f(w, x), (np.full(2, 4), np.full(3, 2)))
    assert w.is_deleted() and x.is_deleted()


def test_checks_ignore_padding_and_use_the_true_bounds():
    def f(x, i):
        return fn.vmap(fnp.log)(x).sum() + (6 // x.astype(int)).sum() + fnp.sqrt(x[x > 1] - 2).sum() + x[i]

    jitted, x = fn.jit(f, dynamic_shapes=("n", None)), np.array([1, 2, 3], np.float32)
    with fn.checked():
        agree(jitted(x, 2), f(fnp.asarray(x), 2))
        agree(fn.grad(jitted)(x + 2, 2), fn.grad(f)(x + 2, 2))
        with pytest.raises(IndexError, match=r"indexing at .*test_dynamic_shapes.py"):
            jitted(x, 3)
        with pytest.raises(FloatingPointError, match=r"sqrt at .*test_dynamic_shapes.py"):
            jitted(x + 0.5, 0)
    checked = fn.jit(checkify.checkify(f, checkify.all_checks), dynamic_shapes=("n", None))
    assert checked(x, 2)[0].get() is None and "index" in checked(x, 3)[0].get()


def test_the_static_axes_may_be_sharded():
    if fn.device_count() < 4:
        pytest.skip("it needs four devices")
    mesh = fn.make_mesh((4,), ("data",))
    by_row = fn.NamedSharding(mesh, fn.P("data"))

    def f(x):
        own = fn.shard_map(
            lambda y: lax.psum(y[y > 0].sum() + y.mean(), "data"),
            mesh=mesh,
            in_specs=fn.P("data"),
            out_specs=fn.P(),
        )
        return fn.nn.softmax(x, 1) + x.mean(0) + own(x)

    dynamic = Counted(f, ("_, t",))
    for t in (5, 1, 9):
        x = fn.device_put(rand(t, 8, t), by_row)
        found = dynamic(x)
        agree(found, f(x))
        assert found.sharding.is_equivalent_to(by_row, 2)
    assert dynamic.traces == 1
    with pytest.raises(ValueError, match="Shard only the axes that are static"):
        fn.jit(fnp.sum, dynamic_shapes=("n, _",))(fn.device_put(rand(0, 20, 3), by_row))


def test_the_tools_show_a_dynamic_program(tmp_path):
    f, x = fn.jit(lambda x: x[x > 0].sum(), dynamic_shapes=("n",)), rand(0, 5)
    assert "sized" in f.lower(x).as_text("trace") and "sized" not in f.lower(x).as_text("pad")
    close(f.lower(x).compile()(x), x[x > 0].sum())
    with fn.profiler.trace(tmp_path) as profile:
        f(x)
    assert "test_dynamic_shapes.py" in profile.table()


def test_an_axis_that_int32_cannot_count_is_refused():
    f = fn.jit(lambda x: (x[:, None] * x).ravel().argmax(), dynamic_shapes=("n",))
    with pytest.raises(ValueError, match=r"n\^2 would be padded to 2,415,919,104"):
        f(np.ones(47_000, np.float32))


def test_costly_members_are_not_padded_coarsely():
    members = []
    f = fn.jit(fn.vmap(lambda x: fnp.sin(x * fnp.arange(1e5)).sum()), dynamic_shapes=("n",))
    with mock.patch.object(fn.transforms.jit.jit, "trimmed", lambda x, shape: members.append(len(x)) or x):
        f(np.ones(9))
    assert members == [12]


def test_a_size_from_elsewhere_is_refused():
    (n,) = fn.export.symbolic_shape("n")
    with pytest.raises(TypeError, match="the size n has no value here"):
        fn.jit(lambda x: x * n)(1.0)


def test_a_comparison_of_sizes_does_not_overflow():
    f = fn.jit(lambda x: fnp.stack([x.size**2 > 10**6, x.size < 2**32]), dynamic_shapes=("n",))
    assert f(np.ones(50_000)).tolist() == [True, True]


def test_a_batching_rule_is_run_or_refused():
    xs = rand(0, 3, 5)
    close(fn.vmap(fn.jit(less_the_mean, dynamic_shapes=("n",)))(xs), xs - xs.mean(0))
    with pytest.raises(TypeError, match="its own batching rule"):
        fn.vmap(lambda x: less_the_mean(x[x > 0]).sum())(xs)


def test_an_inner_function_keeps_no_trace_in_sizes_that_are_gone():
    traces = []
    inner = fn.jit(lambda x: traces.append(None) or x + 1)
    for _ in range(3):
        close(fn.jit(lambda x: inner(inner(x)), dynamic_shapes=("n",))(np.ones(3)), np.full(3, 3))
    assert len(traces) == 3 and not inner._entries
