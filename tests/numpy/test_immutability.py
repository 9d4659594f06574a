"""No other library can change an Array: neither through what it is given, nor through what it gave."""

import contextlib
import ctypes
import struct

import jax.numpy as jnp
import numpy as np
import pytest
from checks import same

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.ir import dtypes

POINTER_IN = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
ARRAYS = {
    "eager": lambda: fnp.ones(4),
    "literal": lambda: fnp.asarray(1.0),
    "pooled": lambda: fn.jit(lambda x: x + 1)(fnp.zeros(5000)),
    "bfloat16": lambda: fnp.ones(4, fnp.bfloat16),
    "float8": lambda: fnp.ones(4, fnp.float8_e5m2),
    "committed": lambda: fn.device_put(fnp.ones(4), fn.devices()[0]),
}
every_array = pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)


@every_array
@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_dlpack_consumer_that_ignores_the_read_only_flag_changes_nothing(make, version, copy):
    x = make()
    capsule = x.__dlpack__(max_version=version, dl_device=(1, 0), copy=copy)
    tensor = POINTER_IN(capsule, b"dltensor_versioned") + 32 if version else POINTER_IN(capsule, b"dltensor")
    data, offset = struct.unpack("Q32xQ", ctypes.string_at(tensor, 48))
    assert ctypes.string_at(data + offset, x.nbytes) == x.tobytes()
    ctypes.memset(data + offset, 0, x.nbytes)
    same(np.asarray(x, float), np.ones(x.shape))


def test_an_export_without_a_copy_is_refused():
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(fnp.ones(3), copy=False)


@pytest.mark.parametrize("dtype", [x.storage for x in dtypes.NUMERIC if x.bits < 64], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3)], ids=str)
def test_every_dtype_and_shape_crosses_dlpack_both_ways(dtype, shape):
    expected = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    assert type(fnp.zeros(shape, dtype).__dlpack__()).__name__ == "PyCapsule"
    theirs = jnp.from_dlpack(fnp.asarray(expected))
    for x in (theirs, fnp.from_dlpack(theirs)):
        same(x, expected, dtype)


@every_array
@pytest.mark.parametrize("export", [np.asarray, fn.device_get, lambda x: x.__array__()])
def test_numpys_view_and_its_bases_cannot_be_made_writable(make, export):
    x = make()
    view = export(x)
    while isinstance(view, np.ndarray):
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.setflags(write=True)
        view = view.base
    for part in view:
        with pytest.raises(TypeError):
            memoryview(part)
    np.array(x)[...] = 0
    same(np.asarray(x, float), np.ones(x.shape))


@pytest.mark.parametrize("export", [np.asarray, lambda x: np.from_dlpack(x, device="cpu")])
def test_donation_does_not_change_an_export(export):
    x = ARRAYS["pooled"]()
    exported = export(x)
    same(fn.jit(lambda x: x + 1, donate_argnums=0)(x), np.full(5000, 2))
    same(exported, np.ones(5000))


IMPORTS = {
    "asarray": fnp.asarray,
    "memoryview": lambda x: fnp.asarray(memoryview(x)),
    "from_dlpack": fnp.from_dlpack,
    "frombuffer": lambda x: fnp.frombuffer(x, np.float32),
    "device_put": fn.device_put,
    "device_put to a device": lambda x: fn.device_put(x, fn.devices()[0]),
    "ravel": fnp.ravel,
    "jit": fn.jit(lambda x: x),
    "donating jit": fn.jit(lambda x: x * 1, donate_argnums=0),
    "callback": lambda x: fn.pure_callback(lambda: x, fn.ShapeDtypeStruct(x.shape, x.dtype)),
    "blocks": lambda x: fn.make_array_from_callback(x.shape, fnp.ones(1).sharding, lambda index: x[index]),
}


@pytest.mark.parametrize("name", IMPORTS)
def test_a_producer_that_changes_its_memory_later_changes_nothing(name):
    source = np.ones(5000, np.float32)
    # The second call of a jitted function is another path.
    for x in [IMPORTS[name](source) for _ in range(2)]:
        source[:] = 0
        same(x, np.ones(5000))


@pytest.mark.parametrize("transform", [lambda f: f, fn.jit], ids=["eager", "jit"])
def test_a_callback_that_writes_to_its_argument_changes_nothing(transform):
    def overwrite(x):
        with contextlib.suppress(ValueError):
            x = np.asarray(x)
            x.setflags(write=True)
            x[...] = 0
        return np.float32(0)

    x = fnp.ones(4)
    transform(lambda x: fn.pure_callback(overwrite, fnp.zeros(()), x))(x)
    same(x, np.ones(4))
