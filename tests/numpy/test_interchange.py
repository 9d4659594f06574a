"""Arrays crossing to and from other code: DLPack, pickle, files, NumPy and the array API."""

import copy
import inspect
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinyfn
import tinyfn.numpy as fnp

X = np.arange(12, dtype=np.float32).reshape(3, 4)
LAYOUTS = [X.T, X[::-1, ::2], np.broadcast_to(X[0], (3, 4)), X.astype(">f4"), X.astype(np.float64)]


@pytest.mark.parametrize("x", LAYOUTS)
def test_any_numpy_layout_is_read_by_value(x):
    assert_array_equal(fnp.asarray(x), x.astype(np.float32), strict=True)
    assert_array_equal(fnp.array([x, x]), np.stack([x, x]))
    assert_array_equal(x @ fnp.asarray(x).T, x @ x.T)


def test_dlpack_goes_both_ways_and_imports_a_copy():
    source = X.copy()
    imported = fnp.from_dlpack(source.T)
    source[:] = 0
    assert_array_equal(imported, X.T)
    assert_array_equal(np.from_dlpack(imported), X.T, strict=True)
    assert_array_equal(jnp.from_dlpack(imported), X.T)
    assert_array_equal(fnp.from_dlpack(jnp.asarray(X)), X)


@pytest.mark.parametrize("value", [1.5, True, X, X.astype(fnp.bfloat16), X[:0], 1j])
@pytest.mark.parametrize("clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.copy, copy.deepcopy])
def test_pickling_and_copying_keep_the_value_and_its_type(value, clone):
    x = fnp.asarray(value)
    y = clone(x)
    assert (y.dtype, y.shape, y.weak_type, y.tobytes()) == (x.dtype, x.shape, x.weak_type, x.tobytes())


def test_functions_and_scalar_types_pickle_by_name():
    for name in ["add", "negative", "sum", "float32", "bool_", "int_"]:
        assert pickle.loads(pickle.dumps(getattr(fnp, name))) is getattr(fnp, name)


@pytest.mark.parametrize("dtype", [fnp.float32, fnp.bfloat16, fnp.bool_])
def test_a_saved_array_loads_back(tmp_path, dtype):
    x = fnp.asarray(X, dtype)
    fnp.save(tmp_path / "x.npy", x)
    loaded = fnp.load(tmp_path / "x.npy")
    assert isinstance(loaded, tinyfn.Array) and loaded.dtype == dtype and loaded.tobytes() == x.tobytes()


def test_archives_raw_files_and_iterators_are_read(tmp_path):
    fnp.savez(tmp_path / "x.npz", x=fnp.asarray(X))
    with fnp.load(tmp_path / "x.npz") as archive:
        assert_array_equal(archive["x"], X)
    X.tofile(tmp_path / "raw")
    assert_array_equal(fnp.fromfile(tmp_path / "raw", np.float32), X.ravel())
    assert_array_equal(fnp.fromiter(iter([1, 2]), int), np.int32([1, 2]), strict=True)


def test_print_options_apply_to_arrays():
    with fnp.printoptions(precision=2):
        assert str(fnp.array([1 / 3])) == "[0.33]"


def test_the_array_api_namespace_describes_itself_as_jax_does():
    assert fnp.ones(1).__array_namespace__() is fnp
    assert fnp.__array_api_version__ == jnp.__array_api_version__
    ours, theirs = fnp.__array_namespace_info__(), jnp.__array_namespace_info__()
    assert ours.capabilities() == theirs.capabilities()
    assert ours.default_dtypes() == theirs.default_dtypes()
    assert ours.dtypes(kind="integral") == theirs.dtypes(kind="integral")
    assert fnp.ones(1, device=ours.default_device()).to_device(ours.devices()[0]).device == ours.devices()[0]
    with pytest.raises(ValueError, match="api_version"):
        fnp.ones(1).__array_namespace__(api_version="1999.01")


def test_the_namespace_has_exactly_the_functions_of_jax():
    def functions(module, names):
        values = {name: getattr(module, name) for name in names if not name.startswith("_")}
        return {name for name, value in values.items() if callable(value) and not inspect.isclass(value)}

    assert functions(fnp, fnp.__all__) == functions(jnp, dir(jnp))
    assert set(fnp.__all__) <= set(dir(jnp))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_floats_that_numpy_lacks_cross_to_jax_and_back_by_dlpack(name):
    values = [[1.5, -2.0, 0.25], [3.0, 0.0, -0.5]]
    for crossed in (jnp.from_dlpack(fnp.array(values, name)), fnp.from_dlpack(jnp.array(values, name))):
        assert (crossed.dtype.name, crossed.astype("float32").tolist()) == (name, values)
