"""Runs kernels that are written by hand, in the preludes' vocabulary, straight through a driver."""

import struct

import numpy as np

from tinyfn.backends.gpu.driver import Dispatch
from tinyfn.backends.gpu.expressions import TYPES


def compiled(driver, kernels):
    """As in rendered source, the matrix instructions are left out unless they are used."""
    prelude = driver.compiler.prelude
    needed = prelude if "Sums<" in kernels else prelude.partition("// Matrix instructions")[0]
    return driver.compiler.compile(needed + TYPES + kernels)


def load(driver, body, threads=1, **pointers):
    """`pointers` gives the name and the element type of each argument."""
    fields = "".join(f"GLOBAL {type}* {name}; " for name, type in pointers.items())
    names = "".join(f"GLOBAL {type}* {name} = arguments.{name}; " for name, type in pointers.items())
    kernel = (
        f"struct Arguments {{ {fields}}};\nKERNEL(by_hand, {threads}, Arguments) {{\n{names}\n{body}\n}}\n"
    )
    return driver.load(compiled(driver, kernel), ["by_hand"])[0]


def dispatch(function, groups, threads, *memories):
    return Dispatch(
        function, groups, threads, struct.pack(f"{len(memories)}Q", *(x.address for x in memories))
    )


def put(driver, array):
    memory = driver.allocate(array.nbytes)
    driver.upload(memory, 0, array)
    return memory


def get(driver, memory, dtype):
    array = np.empty(memory.nbytes, np.uint8).view(dtype)
    driver.download(memory, 0, array)
    return array


def _c_type(dtype):
    return {"float32": "float", "float64": "double", "int32": "int"}.get(dtype.name, f"u{8 * dtype.itemsize}")


def run(driver, body, groups, threads, **arrays):
    """What the last array holds afterwards."""
    function = load(driver, body, threads, **{name: _c_type(x.dtype) for name, x in arrays.items()})
    memories, (*_, last) = [put(driver, x) for x in arrays.values()], arrays.values()
    driver.submit([dispatch(function, groups, threads, *memories)], memories)
    return get(driver, memories[-1], last.dtype).reshape(last.shape)
