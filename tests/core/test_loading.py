"""Native code loads whatever the state of the process's address space."""

import subprocess
import sys

import pytest

FRAGMENTED = """
import ctypes, mmap, numpy as np, tinyfn
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def reserve(nbytes):
    return libc.mmap(None, ctypes.c_size_t(nbytes), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
x = np.ones(100, np.float32)
tinyfn.jit(lambda x: x + 1)(x)
for pages in (1, 2, 3):
    far = reserve(64 << 30)
    while reserve(mmap.PAGESIZE) > far:
        pass
    for k in range(1, 16):
        libc.munmap(ctypes.c_void_p(far + (k << 32)), pages * mmap.PAGESIZE)
    found = tinyfn.jit(lambda x: tinyfn.numpy.arctan2(x * 1.5, pages))(x)
    assert np.allclose(found, np.arctan2(1.5, pages))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on how Linux places mappings")
def test_code_loads_when_free_pages_lie_gigabytes_apart():
    done = subprocess.run([sys.executable, "-c", FRAGMENTED], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
