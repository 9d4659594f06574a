"""The names at the top of the package that are not transforms."""

import importlib
import threading

import jax
import numpy as np
import pytest
from checks import f32, fresh_python, same

import tinyfn as fn
import tinyfn.numpy as fnp


def test_submodules_resolve_as_attributes_after_a_plain_import():
    source = """
        print(fn.nn.initializers.zeros.__name__, fn.scipy.special.erf.__name__, fn.optim.adam.__name__)
        print(fn.scipy.sparse.linalg.cg.__name__, fn.numpy.linalg.det.__name__, fn.core.Tracer.__name__)
    """
    assert fresh_python(source) == ["zeros", "erf", "adam", "cg", "det", "Tracer"]


def test_importing_tinyfn_and_compiling_loads_none_of_its_peers():
    source = "import sys; fn.jit(fnp.sin)(1.0); print(*{'jax', 'scipy', 'torch'} & set(sys.modules))"
    assert fresh_python(source) == []


def test_every_exported_name_resolves_and_few_are_not_jaxs():
    assert sorted(dir(fn)) == sorted(set(fn.__all__))
    for name in fn.__all__:
        getattr(fn, name)
    missing = [name for name in fn.__all__ if not hasattr(jax, name)]
    ours = {name for name in missing if not importlib.util.find_spec(f"jax.{name}")}
    assert ours == {"checked", "kernels", "load", "make_ir", "onnx", "optim", "save", "viz"}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no_such_thing"):
        _ = fn.no_such_thing


def test_the_default_devices():
    device, *others = fn.devices()
    assert fn.default_backend() == device.platform == "cpu"
    assert fn.device_count() == fn.local_device_count() == 1 + len(others)
    assert fn.local_devices() == [device, *others] and fnp.ones(2).devices() == {device}
    with pytest.raises(RuntimeError, match="tpu"):
        fn.devices("tpu")


def test_device_put_and_device_get_keep_the_tree():
    placed = fn.block_until_ready(fn.device_put({"a": np.arange(3.0), "b": [1, None]}, fn.devices()[0]))
    assert isinstance(placed["a"], fn.Array) and placed["b"][0].weak_type
    back = fn.device_get({**placed, "name": "text"})
    assert type(back["a"]) is np.ndarray and back["b"][1] is None and back["name"] == "text"
    same(back["a"], [0, 1, 2], np.float32)
    with pytest.raises(ValueError, match="'cpu'"):
        fn.device_put(1.0, "cpu")


@pytest.mark.parametrize("value", [1, 2.0, True, 1j, np.float64(1), np.ones((2, 0), np.int8)], ids=repr)
def test_typeof_matches_jax(value):
    ours, theirs = fn.typeof(value), jax.typeof(value)
    assert (ours.shape, ours.dtype, ours.weak_type) == (theirs.shape, theirs.dtype, theirs.weak_type)


def test_an_arrays_sharding_places_other_arrays():
    sharding = fnp.ones(2).sharding
    assert sharding == fn.sharding.SingleDeviceSharding(fn.devices()[0])
    assert isinstance(sharding, fn.sharding.Sharding) and sharding.device_set == {fn.devices()[0]}
    assert fn.device_put(1.0, sharding).sharding == fnp.zeros(3, device=sharding).sharding == sharding


@pytest.mark.parametrize("lib", [fn, jax], ids=["tinyfn", "jax"])
def test_a_traced_array_is_on_a_mesh_with_no_axes(lib):
    meshes = []
    lib.jit(lambda x: meshes.append(lib.typeof(x).sharding.mesh))(f32(1, 2))
    assert [(m.empty, m.axis_names, m.explicit_axes, m.are_all_axes_explicit) for m in meshes] == [
        (True, (), (), False)
    ]


def test_tracers_are_arrays_but_arrays_are_not_tracers():
    seen = []
    result = fn.jit(lambda x: seen.append(x) or x)(1.0)
    assert isinstance(seen[0], fn.core.Tracer) and isinstance(seen[0], fn.Array)
    assert not isinstance(result, fn.core.Tracer)


def test_a_setting_holds_for_the_process_and_a_block_for_its_thread():
    def dtype_in_another_thread():
        found = []
        thread = threading.Thread(target=lambda: found.append(fnp.ones(1).dtype))
        thread.start()
        thread.join()
        return found[0]

    with fn.enable_x64():
        assert fnp.ones(1).dtype == np.float64 and dtype_in_another_thread() == np.float32
    fn.config.update("jax_enable_x64", True)
    try:
        assert fn.config.jax_enable_x64 and dtype_in_another_thread() == np.float64
    finally:
        fn.config.update("jax_enable_x64", False)


def test_an_unknown_setting_is_refused_by_name():
    with pytest.raises(AttributeError, match="jax_no_such_option"):
        fn.config.update("jax_no_such_option", True)


def test_log_compiles_reports_each_compilation_once(caplog):
    @fn.jit
    def triple(x):
        return 3 * x

    triple(f32(1))
    assert not caplog.messages
    with fn.log_compiles():
        for x in (f32(1), f32(1, 2), f32(3, 4)):
            triple(x)
    (message,) = caplog.messages
    assert "compilation" in message and "triple" in message


@pytest.mark.parametrize("name", [None, "block"])
def test_named_call_labels_a_function_and_changes_nothing_else(name):
    def layer(x, *, scale):
        return (x / x * x * x).sum() * scale

    ours, theirs = fn.named_call(layer, name=name), jax.named_call(layer, name=name)
    assert ours.__name__ == theirs.__name__
    x = np.float32([1, 2])
    same(fn.jit(fn.grad(ours))(x, scale=3.0), jax.grad(theirs)(x, scale=3.0))
    with fn.debug_nans(), pytest.raises(FloatingPointError, match=f"in {name or 'layer'}\\)"):
        fn.jit(ours)(0 * x, scale=3.0)
    with pytest.raises(TypeError, match="named_scope"):
        fn.named_call("block")
