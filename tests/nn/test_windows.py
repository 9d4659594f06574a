"""Convolution and pooling against loops over the windows."""

import numpy as np
import pytest
from library.rows import bfloat16, floats, ints

from tinyfn import nn


def windows(x, size, stride, pad, fill):
    """Of a (batch, length, channels) array, as (batch, window, position, channels)."""
    x = np.pad(x, [(0, 0), pad, (0, 0)], constant_values=fill)
    return np.stack([x[:, i : i + size] for i in range(0, x.shape[1] - size + 1, stride)], 1)


@pytest.mark.parametrize(
    ("padding", "pad"), [("VALID", (0, 0)), ("SAME", (0, 1)), (1, (1, 1)), ([(2, 0)], (2, 0))]
)
def test_padding_and_strides(padding, pad):
    x, kernel = floats(2, 8, 3) - 3, floats(3, 3, 4)
    zeros, nans = (windows(x, 3, 2, pad, fill) for fill in (0, np.nan))
    close = lambda got, want: np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
    close(nn.conv(x, kernel, 2, padding), np.einsum("bwpi,pio->bwo", zeros, kernel))
    close(nn.max_pool(x, (3,), 2, padding), np.nanmax(nans, 2))
    close(nn.avg_pool(x, (3,), 2, padding), zeros.mean(2))
    close(nn.avg_pool(x, (3,), 2, padding, count_include_pad=False), np.nanmean(nans, 2))


@pytest.mark.parametrize("batch", [(), (2, 3), (0,)])
def test_any_number_of_batch_axes(batch):
    x, kernel = floats(*batch, 4, 6, 2), floats(1, 1, 2, 5)
    np.testing.assert_allclose(nn.conv(x, kernel), x @ kernel[0, 0], atol=1e-5, strict=True)
    np.testing.assert_array_equal(nn.max_pool(x, (2, 3)), x.reshape(*batch, 2, 2, 2, 3, 2).max((-4, -2)))


def test_pooling_of_integers_and_narrow_floats():
    x = ints(4, 1, low=-128, high=-100, dtype=np.int8)
    np.testing.assert_array_equal(nn.max_pool(x, (4,)), x.max(keepdims=True), strict=True)
    np.testing.assert_allclose(nn.avg_pool(x, (4,)), x.mean(keepdims=True))
    for dtype in bfloat16, np.float16:
        mean = nn.avg_pool(np.full((32, 32, 1), 100, dtype), (32, 32))
        assert mean.dtype == dtype and mean.item() == 100


def test_sizes_may_be_numpy_integers():
    x, two = floats(6, 6, 1), np.int64(2)
    np.testing.assert_array_equal(
        nn.max_pool(x, np.array([2, 2]), two, [two, 0]), nn.max_pool(x, (2, 2), 2, [2, 0])
    )


X = np.zeros((1, 4, 4, 3), np.float32)
MISUSES = [
    (TypeError, r"window_shape=2.*\(2, 2\)", lambda: nn.max_pool(X, 2)),
    (ValueError, "window_shape", lambda: nn.avg_pool(X, (0, 2))),
    (ValueError, "strides", lambda: nn.max_pool(X, (2, 2), (1, 1, 1))),
    (ValueError, "padding", lambda: nn.max_pool(X, (2, 2), padding=[1])),
    (ValueError, r"x\[\.\.\., None\]", lambda: nn.max_pool(X[0, :, :, 0], (2, 2))),
    (ValueError, "kernel", lambda: nn.conv(X, np.zeros((3, 3)))),
    (ValueError, r"nn.conv.*3 channels", lambda: nn.conv(X, np.zeros((3, 3, 2, 8)))),
    (ValueError, "dilation", lambda: nn.conv(X, np.zeros((3, 3, 3, 8)), dilation=0)),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
