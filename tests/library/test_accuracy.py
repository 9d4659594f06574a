"""The elementary functions stay within a few ULPs, measured as docs/accuracy.md describes."""

import runpy
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tinyfn

tool = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / "measure_accuracy.py")))

LIMIT = 6
SAMPLES = 20_000
WIDE_REFERENCE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant


@pytest.mark.parametrize("dtype", [np.float32, np.float64] if WIDE_REFERENCE else [np.float32])
@pytest.mark.parametrize("function", tool.ELEMENTARY, ids=attrgetter("name"))
def test_error_is_a_few_ulps(function, dtype):
    ours = attrgetter(function.name)(tinyfn)
    with tinyfn.enable_x64(dtype is np.float64):
        assert tool.worst_error(function, ours, dtype, SAMPLES) <= LIMIT
        assert tool.worst_error(function, tinyfn.jit(ours), dtype, SAMPLES) <= LIMIT


def test_a_known_error_is_measured():
    root = tool.ELEMENTARY[0]
    assert 0.49 < tool.worst_error(root, np.sqrt, np.float32, SAMPLES) <= 0.5
    assert 1.49 < tool.worst_error(root, lambda x: np.nextafter(np.sqrt(x), 0), np.float32, SAMPLES) <= 1.5
    assert tool.worst_error(root, lambda x: x * np.nan, np.float32, SAMPLES) == np.inf
