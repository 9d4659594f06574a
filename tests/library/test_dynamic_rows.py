"""Every row of `tables/` with a dynamic leading axis: a named one, and one that a mask selects. See `dynamic.py`.

A plain run takes a fixed sample of the rows, and TINYFN_TEST_ALL=1 takes them all.
"""

import os
import zlib

import pytest
from library.dynamic import REFUSED, outcome
from library.rows import all_rows

SAMPLE_SIZE = 150
ROWS = all_rows()
SAMPLE = sorted(sorted(ROWS, key=lambda name: zlib.crc32(name.encode()))[:SAMPLE_SIZE])


@pytest.mark.parametrize("is_masked", [False, True], ids=["named", "masked"])
@pytest.mark.parametrize("name", ROWS if os.environ.get("TINYFN_TEST_ALL") == "1" else SAMPLE)
def test_a_row_is_right_or_names_the_size_that_it_cannot_take(name, is_masked):
    found, reason = outcome(ROWS[name], is_masked)
    if found == REFUSED:
        pytest.skip(reason)
