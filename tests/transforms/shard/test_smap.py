"""smap."""

import numpy as np
import pytest

import tinyfn


@pytest.mark.skipif(tinyfn.device_count() < 2, reason="it needs two devices")
def test_each_device_gets_its_block_of_the_mapped_axis():
    x, shift = np.arange(12.0, dtype="float32").reshape(3, 4), np.ones((3, 1), "float32")

    @tinyfn.smap(in_axes=(-1, None), out_axes=(1, None), axis_name="i")
    def running(block, shift):
        return block.cumsum(1) + shift, tinyfn.lax.psum(block.sum(), "i")

    with tinyfn.set_mesh(tinyfn.make_mesh((2,), ("i",), devices=tinyfn.devices()[:2])):
        sums, total = running(x, shift)
    np.testing.assert_array_equal(sums, np.hstack([half.cumsum(1) + 1 for half in np.hsplit(x, 2)]))
    assert total == x.sum()
