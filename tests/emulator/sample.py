"""A pytest plugin that keeps a fixed sample of the tests, and another on each backend: -p emulator.sample --one-in 4"""

import hashlib
import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="all, if TINYFN_TEST_ALL is set")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A test's own name decides, so adding one changes nothing for the others."""
    period = 1 if os.environ.get("TINYFN_TEST_ALL") else config.getoption("one_in")
    backend = os.environ.get("TINYFN_PLATFORMS")

    def is_kept(item: pytest.Item) -> bool:
        return not int.from_bytes(hashlib.sha256(f"{backend} {item.nodeid}".encode()).digest()) % period

    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)
