"""Fills the padding of dynamic shapes with the worst values, so that code which reads it gives a wrong result."""

import contextlib
from unittest import mock

import numpy as np

from tinyfn.core import resizing
from tinyfn.ir import dtypes
from tinyfn.ir.uop import const
from tinyfn.lower.padding import extents


def _worst(storage, high):
    if storage.kind in "iu":
        return np.iinfo(storage).max if high else np.iinfo(storage).min
    return True if storage.kind == "b" else np.nan


@contextlib.contextmanager
def poisoned_padding(high=True):
    """Floats get NaN, booleans True, and integers their highest or their lowest value."""
    on_host = resizing._on_host

    def padded(data, shape):
        result = np.full(shape, _worst(data.dtype, high), data.dtype)
        corner = tuple(map(slice, map(min, data.shape, shape)))
        result[corner] = on_host(data, result[corner].shape)
        return result

    def filler(dtype):
        return const(_worst(dtype.storage, high) if dtype in dtypes.NUMERIC else 0, dtype)

    with mock.patch.object(resizing, "_on_host", padded), mock.patch.object(extents, "filler", filler):
        yield
