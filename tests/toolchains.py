"""What happens to a test that needs a compiler or a binding which this machine lacks."""

import os

import pytest


def missing(reason):
    """CI installs them all, and sets TINYFN_REQUIRE_TOOLCHAINS so that none is skipped unnoticed."""
    (pytest.fail if os.environ.get("TINYFN_REQUIRE_TOOLCHAINS") else pytest.skip)(reason)
