"""Compares the library with JAX, one row of `tables/` at a time. `rows.py` says how to write a row.

A plain run takes a fixed sample of the rows. With TINYFN_TEST_ALL=1 every row runs, and so does every
row that `-k` selects, by its table or its function: `-k nn-`, `-k numpy.sum`.
"""

import os
import zlib

from library.harness import check
from library.rows import all_rows

SAMPLE_SIZE = 200  # About a minute on one core.


def pytest_generate_tests(metafunc):
    rows = all_rows()
    ids = list(rows)
    if os.environ.get("TINYFN_TEST_ALL") != "1" and not metafunc.config.getoption("keyword"):
        ids = sorted(sorted(ids, key=lambda name: zlib.crc32(name.encode()))[:SAMPLE_SIZE])
    metafunc.parametrize("row", [rows[name] for name in ids], ids=ids)


def test_matches(row):
    check(row)
