"""NumPy's functions with dynamic sizes on any axis and in their arguments, against the same calls in static shapes."""

import numpy as np
import pytest
from poison import poisoned_padding

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.flatten_util import ravel_pytree

# The first two keep n above m, so that one trace serves both.
SIZES = [(9, 7), (7, 5), (2, 7), (1, 1), (0, 2), (2, 0)]
ERRORS = (TypeError, ValueError, IndexError)


def _modes(x, width, *modes, **options):
    return [fnp.pad(x, ((0, 0), width), mode, **options) for mode in modes]


def _round_trip(x, y):
    vector, unravel = ravel_pytree({"x": x, "y": y})
    return vector, unravel(2 * vector)


# The shapes of a function's arguments, and the function.
CASES = {
    "ranges": ("n; m", lambda x, y: (fnp.linspace(1, 3, x.size, retstep=True), fnp.arange(1.0, y.size, 2))),
    "scales": ("n", lambda x: (fnp.geomspace(1, 8, x.size), fnp.hanning(x.size), fnp.mgrid[: x.size, :2])),
    "bands": ("n,m", lambda x: (fnp.eye(*x.shape, k=1), fnp.tri(4, k=x.shape[1] - 3), fnp.triu(x, -1))),
    "diagonals": ("2,n,m", lambda x: (fnp.diagonal(x, -1, 1, 2), fnp.trace(x), fnp.diag(x[0].sum(0), 2))),
    "triangle_indices": ("n,m", lambda x: (x[fnp.triu_indices_from(x, 1)], fnp.tril_indices_from(x))),
    "fill_diagonal": ("n,n; m", lambda x, y: fnp.fill_diagonal(x, y, inplace=False)),
    "einsum": ("n,n; n,m; m", lambda x, y, z: fnp.einsum("ii,ij,j->j", x, y, z)),
    "vander": ("n; m", lambda x, y: fnp.vander(x, y.size)),
    "reshape": ("3,n", lambda x: x[:, 1:].reshape(2, -1, order="F")),
    "roll": ("n,m", lambda x: (fnp.roll(x, (-11, 3), (0, 1)), fnp.roll(x, x.shape[1]))),
    "copies": ("n; m", lambda x, y: (fnp.resize(x, (2, y.size)), fnp.tile(x, y.size), x.repeat(y.size))),
    "split": ("2,n; m", lambda x, y: (fnp.array_split(x, 3, 1), fnp.split(x, [1, y.size], 1))),
    "split_evenly": ("2,n", lambda x: fnp.split(x[:, 1:], 2, 1)),
    "pad": ("2,n; m", lambda x, y: _modes(x, (y.size, 1), "constant", "edge", "wrap", "linear_ramp")),
    "pad_mirrors": ("2,n", lambda x: _modes(x, (3, 11), "reflect", "symmetric")),
    "pad_odd_mirrors": ("2,n", lambda x: _modes(x, (3, 11), "reflect", "symmetric", reflect_type="odd")),
    "pad_statistics": ("2,n", lambda x: _modes(x, (1, 2), "median", "maximum", stat_length=4)),
    "pad_to_a_length": ("n", lambda x: fnp.pad(x, (0, 8 - x[:-1].size))),
    "delete": ("2,n", lambda x: [fnp.delete(x, obj, 1) for obj in (-1, np.s_[::2], [0, -1], x[0] > 0)]),
    "insert": ("2,n", lambda x: (fnp.insert(x, 1, 5, 1), fnp.insert(x, np.s_[::2], 5, 1))),
    "trim_zeros": ("n,m", lambda x: (fnp.trim_zeros(x * (x > 2)), fnp.trim_zeros(x * (x > 2), "b", 1))),
    "put": ("n; m", lambda x, y: fnp.put(x, fnp.array([0, 3, 20]), y, "clip", inplace=False)),
    "place": ("n; m", lambda x, y: fnp.place(x, x > 0, y, inplace=False)),
    "take": ("2,n; m", lambda x, y: [fnp.take(x, y.astype(int), 1, mode=mode) for mode in ("fill", "wrap")]),
    "take_along_axis": ("2,n; 2,m", lambda x, y: fnp.take_along_axis(x, y.astype(int), 1, "clip")),
    "choose": ("n,m", lambda x: fnp.choose(x.sum(0).astype(int), x, mode="wrap")),
    "ds": ("2,n; m", lambda x, y: x[:, fn.ds(1, y.size)]),
    "nonzero": ("n,m", lambda x: (fnp.argwhere(x > 0), fnp.nonzero(x, size=3))),
    "compress": ("2,n; m", lambda x, y: fnp.compress(y > 0, x, 1)),
    "flat_indices": ("n,m", lambda x: fnp.unravel_index(fnp.arange(x.size), x.shape)),
    "searchsorted": ("n,3; m", lambda x, y: (fnp.searchsorted(x.sort(None), y), fnp.digitize(x, y.sort()))),
    "unique": ("n,m", lambda x: (fnp.unique_all(x), fnp.unique(x > 0, True, True, True, axis=1))),
    "unique_to_a_size": ("n; m", lambda x, y: fnp.unique(x, size=y.size)),
    "sets": ("n; m", lambda x, y: (fnp.intersect1d(x, y, return_indices=True), fnp.setxor1d(x, y))),
    "isin": ("n,9; m,9", lambda x, y: fnp.isin(x, abs(y))),
    "partition": ("2,n", lambda x: (fnp.partition(x, x.shape[1] // 2) - x, fnp.argpartition(x, -2))),
    "quantiles": ("2,n", lambda x: (fnp.median(x, 1), fnp.average(x, 1, returned=True))),
    "convolve": ("n; m", lambda x, y: [fnp.convolve(x, y, mode) for mode in ("full", "valid")]),
    "correlate": ("n; m", lambda x, y: fnp.correlate(x, y, "same")),
    "calculus": ("2,n", lambda x: (fnp.gradient(x, axis=1) + fnp.unwrap(x) * x, fnp.trapezoid(x))),
    "interp": ("n; m", lambda x, y: fnp.interp(x, fnp.arange(y.size), y)),
    "polynomials": ("n; m", lambda x, y: (fnp.polyval(x, y), fnp.polysub(x, y), fnp.polymul(x, y))),
    "polydiv": ("n; m", lambda x, y: fnp.polydiv(x, fnp.append(4, y))),
    "histogram": ("n; m", lambda x, y: fnp.histogram(x, 2 * y.size + 1, (-3.01, 3.02))),
    "bits": ("2,n", lambda x: fnp.unpackbits(fnp.packbits(x > 0, 1), 1, x.shape[1])),
    "ufunc_methods": ("2,n", lambda x: (fnp.subtract.accumulate(x, 1) + x, fnp.subtract.reduce(x, 1))),
    "array_equal": ("n; m", lambda x, y: fnp.array_equal(x * 0, y * 0)),
    "segments": ("n; m", lambda x, y: fn.ops.segment_sum(x, x.astype(int), y.size, bucket_size=2)),
    "trees": ("n,2; m", lambda x, y: (_round_trip(x, y), fn.tree.norm([x, y]))),
}


def _shapes(specs):
    return [spec.strip().split(",") for spec in specs.split(";")]


def _arguments(specs, n, m):
    """Small whole numbers, so that there are ties and zeros. Each is a corner of the array at the largest sizes."""
    rng, sizes = np.random.default_rng(0), {"n": n, "m": m}
    whole = [rng.integers(-3, 4, [9 if k in sizes else int(k) for k in shape]) for shape in _shapes(specs)]
    corners = [tuple(slice(sizes.get(k)) for k in shape) for shape in _shapes(specs)]
    return [fnp.asarray(x[corner], float) for x, corner in zip(whole, corners)]


def _with_named_sizes(function, specs):
    names = tuple(", ".join(k if k.isalpha() else "_" for k in shape) for shape in _shapes(specs))
    jitted = fn.jit(function, dynamic_shapes=names)
    return lambda n, m: jitted(*_arguments(specs, n, m))


def _with_counted_sizes(function, specs):
    @fn.jit
    def on_selected(masks, arrays):
        for k, shape in enumerate(_shapes(specs)):
            for axis, name in enumerate(shape):
                arrays[k] = arrays[k][(slice(None),) * axis + (masks.get(name, slice(None)),)]
        return function(*arrays)

    return lambda n, m: on_selected({"n": np.arange(9) < n, "m": np.arange(9) < m}, _arguments(specs, 9, 9))


def _assert_same(found, expected, message=""):
    for got, want in zip(fn.tree.leaves(found), fn.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), message
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, err_msg=message)


@pytest.mark.parametrize("dynamic", [_with_named_sizes, _with_counted_sizes], ids=["named", "counted"])
@pytest.mark.parametrize("name", CASES)
def test_a_dynamic_size_gives_what_a_static_one_does(name, dynamic):
    (specs, function), traces = CASES[name], []
    call = dynamic(lambda *arrays: traces.append(None) or function(*arrays), specs)
    with poisoned_padding():
        for sizes in SIZES:
            try:
                expected = function(*_arguments(specs, *sizes))
            except ERRORS:
                with pytest.raises(ERRORS):
                    fn.block_until_ready(call(*sizes))
            else:
                _assert_same(call(*sizes), expected, f"at sizes {sizes}")
            assert len(traces) == 1 or (dynamic is _with_named_sizes and sizes not in SIZES[:2])


@pytest.mark.parametrize("x", [[0, 0, 3, 1, 3, 0, 2, 0], [0] * 8, [5, 1, 2, 2, 9, 7, 1, 3]])
@pytest.mark.parametrize(
    "function",
    [
        lambda np, x: (np.where(x), np.extract(x > 1, x), np.compress(x > 1, x)),
        lambda np, x: (np.union1d(x, x + 1), np.setdiff1d(x, x[:3]), np.unique(x, return_counts=True)),
        lambda np, x: (np.trim_zeros(x), np.trim_zeros(x, "f"), np.delete(x, x[:3])),
    ],
)
def test_sizes_from_the_data_need_no_argument_under_jit(function, x):
    x = np.array(x, np.int32)
    for got, want in zip(*map(fn.tree.leaves, (fn.jit(function, static_argnums=0)(fnp, x), function(np, x)))):
        np.testing.assert_array_equal(got, want)


def test_array_equiv_broadcasts_a_named_size_of_one():
    equivalent = fn.jit(fnp.array_equiv, dynamic_shapes=("n", "m"))
    for n, m in [(3, 3), (3, 1), (1, 4), (3, 4)]:
        assert equivalent(np.ones(n), np.ones(m)) == np.array_equiv(np.ones(n), np.ones(m))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("unstack", fnp.unstack),
        ("squeeze", fnp.squeeze),
        ("poly", fnp.poly),
        ("arange", lambda x: fnp.arange(0, x.size, 0.5)),
    ],
)
def test_a_refusal_names_the_function_and_the_size(name, function):
    with pytest.raises(TypeError, match=f"{name} cannot take the dynamic size count"):
        fn.jit(lambda x: function(x[x > 0]))(np.ones(4))
