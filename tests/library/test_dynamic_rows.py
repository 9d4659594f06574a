"""Every row of `tables/` with a dynamic leading axis: a named one, and one that a mask selects. See `dynamic.py`.

A plain run takes a fixed sample of the rows. TINYFN_TEST_ALL=1 takes them all for the named axis. For the other, run
`python -m library.dynamic --masked` in `tests/`.
"""

import os
import zlib

import pytest
from library.dynamic import REFUSED, outcome
from library.rows import all_rows

SAMPLE_SIZE = 40
ROWS = all_rows()
SAMPLE = sorted(sorted(ROWS, key=lambda name: zlib.crc32(name.encode()))[:SAMPLE_SIZE])


def check(name, is_masked, record_property):
    found, reason = outcome(ROWS[name], is_masked)
    record_property("outcome", found)
    if found == REFUSED:
        pytest.skip(reason)


@pytest.mark.parametrize("name", ROWS if os.environ.get("TINYFN_TEST_ALL") == "1" else SAMPLE)
def test_a_named_size_is_right_or_refused_by_name(name, record_property):
    check(name, False, record_property)


@pytest.mark.parametrize("name", SAMPLE)
def test_a_counted_size_is_right_or_refused_by_name(name, record_property):
    check(name, True, record_property)
