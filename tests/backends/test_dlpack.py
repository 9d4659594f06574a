"""DLPack on NVIDIA GPUs. The other library is played by this file, with offsets worked out from dlpack.h."""

import ctypes
import gc
import struct

import numpy as np
import pytest
from checks import rand, same

import tinyfn as fn
import tinyfn.numpy as fnp

if fn.devices()[0].backend != "nv":
    pytest.skip("the default device is not an NVIDIA GPU", allow_module_level=True)

from cuda.bindings import driver as cuda

from tinyfn.backends.gpu.bindings import checked

X = rand(0, 4, 6)
TENSOR = struct.Struct("QiiiBBHQQQ")  # data, device, ndim, dtype, shape, strides, byte_offset
POINTER_IN = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
double = fn.jit(lambda x: 2 * x)


@pytest.fixture
def stream():
    """The other library's, on the last GPU, which is the default meanwhile."""
    device = fn.devices()[-1]
    checked(cuda.cuCtxPushCurrent, checked(cuda.cuDevicePrimaryCtxRetain, device.local_hardware_id))
    with fn.default_device(device):
        yield int(checked(cuda.cuStreamCreate, 1))
    checked(cuda.cuCtxPopCurrent)


def fields(capsule):
    return TENSOR.unpack(ctypes.string_at(POINTER_IN(capsule, b"dltensor"), TENSOR.size))


def start_reading(capsule, like, stream):
    """The result is filled in once the stream has been waited for."""
    data, *_, offset = fields(capsule)
    found = np.empty_like(like)
    checked(cuda.cuMemcpyDtoHAsync, found.ctypes.data, data + offset, found.nbytes, stream)
    return found


def read(capsule, like, stream):
    found = start_reading(capsule, like, stream)
    checked(cuda.cuStreamSynchronize, stream)
    return found


class Foreign:
    """A view of a NumPy array, as a tensor on the GPU whose upload is still pending on its own stream."""

    def __init__(self, base, view, stream):
        self.view, self.stream, self.memory = view, stream, int(checked(cuda.cuMemAlloc, base.nbytes))
        self.offset = view.ctypes.data - base.ctypes.data
        checked(cuda.cuMemcpyHtoDAsync, self.memory, base.ctypes.data, base.nbytes, stream)

    def __dlpack_device__(self):
        return 2, fn.devices()[-1].local_hardware_id

    def __dlpack__(self, *, stream):
        event = checked(cuda.cuEventCreate, 2)
        checked(cuda.cuEventRecord, event, self.stream)
        checked(cuda.cuStreamWaitEvent, stream, event, 0)
        capsule = self.view.__dlpack__()
        tensor = TENSOR.pack(self.memory, *self.__dlpack_device__(), *fields(capsule)[3:-1], self.offset)
        ctypes.memmove(POINTER_IN(capsule, b"dltensor"), tensor, TENSOR.size)
        return capsule


@pytest.mark.parametrize(
    ("dtype", "type"),
    [("float32", (2, 32)), ("bfloat16", (4, 16)), ("int8", (0, 8)), ("bool", (6, 8)), ("complex64", (5, 64))],
)
def test_an_export_describes_the_array_and_follows_its_work(dtype, type, stream):
    x, expected = double(X).astype(dtype), (2 * X).astype(dtype)
    capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
    _, kind, ordinal, ndim, code, bits, lanes, shape, _, _ = fields(capsule)
    assert (kind, ordinal) == x.__dlpack_device__() == (2, x.device.local_hardware_id)
    assert ((code, bits), lanes, struct.unpack("2q", ctypes.string_at(shape, 8 * ndim))) == (type, 1, X.shape)
    assert read(capsule, expected, stream).tobytes() == expected.tobytes()


def test_a_consumer_that_writes_to_an_export_changes_nothing(stream):
    x = double(X)
    capsule = x.__dlpack__(stream=stream)
    zeros = np.zeros_like(X)
    checked(cuda.cuMemcpyHtoDAsync, fields(capsule)[0], zeros.ctypes.data, zeros.nbytes, stream)
    same(read(capsule, X, stream), zeros)
    same(x, 2 * X)
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(copy=False)


def test_exported_memory_survives_donation_and_deletion(stream):
    x = double(X)
    capsule = x.__dlpack__(stream=stream)
    same(fn.jit(lambda x: x + 1, donate_argnums=0)(x), 2 * X + 1)
    same([double(-X) for _ in range(3)], [-2 * X] * 3)
    same(read(capsule, X, stream), 2 * X)


def test_memory_is_reused_only_after_the_consumers_work(stream):
    capsule = double(X).__dlpack__(stream=stream)
    address, found = fields(capsule)[0], start_reading(capsule, X, stream)
    del capsule
    gc.collect()
    other = double(-X)
    others = [other.__dlpack__(stream=-1)]
    while fields(others[-1])[0] != address:
        others.append(other.__dlpack__(stream=-1))
        assert len(others) < 2000
    other.block_until_ready()
    checked(cuda.cuStreamSynchronize, stream)
    same(found, 2 * X)


def test_the_host_gets_a_copy_only_if_it_asks():
    x = double(X)
    same(np.from_dlpack(x, device="cpu"), 2 * X)
    with pytest.raises(BufferError, match="device_put"):
        x.__dlpack__(dl_device=(10, 0))


VIEWS = {
    "dense": lambda x: x,
    "offset": lambda x: x[1:],
    "transposed": lambda x: x.T,
    "backwards": lambda x: x[::-1, 1::2],
    "column": lambda x: x[:, 2:3],
    "repeated": lambda x: np.lib.stride_tricks.as_strided(x, (3, 6), (0, x.itemsize)),
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0].T,
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, np.float32) for name in VIEWS), ("backwards", np.float64), ("dense", np.uint8)],
)
def test_an_import_is_a_copy_on_the_same_gpu(name, dtype, stream):
    base = abs(9 * X).astype(dtype)
    source = Foreign(base, VIEWS[name](base), stream)
    x = fnp.from_dlpack(source)
    checked(cuda.cuMemFree, source.memory)
    assert x.device == fn.devices()[-1]
    same(x, source.view, np.float32 if dtype is np.float64 else dtype)


def test_an_import_without_a_copy_is_refused(stream):
    with pytest.raises(ValueError, match="must be copied"):
        fnp.from_dlpack(Foreign(X, X, stream), copy=False)
