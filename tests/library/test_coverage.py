"""How much of JAX's API exists, and that the tables and the docs keep up with it."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from library.harness import resolve
from library.rows import all_rows

import tinyfn

tool = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / "report_coverage.py")))

TARGETS = {
    "numpy": 0.95,
    "numpy.linalg": 0.9,
    "numpy.fft": 0.9,
    "nn": 0.9,
    "random": 0.8,
    "scipy.special": 0.7,
    "lax": 0.65,
}
ARRAY_MODULES = [
    *TARGETS,
    *["lax.linalg", "nn.initializers", "scipy.stats", "scipy.linalg", "scipy.sparse.linalg", "ops", "image"],
    *["scipy.fft", "scipy.integrate", "scipy.ndimage", "scipy.optimize", "scipy.signal"],
]
# JAX has these only to raise, so tests/numpy/test_interchange.py compares them with NumPy.
NOT_IN_JAX = {"numpy.fromfile", "numpy.fromiter"}
# These need a mesh or a named axis, so tests/transforms/shard compares them.
ACROSS_DEVICES = ("tinyfn.lax.collectives", "tinyfn.core.placement")


@pytest.mark.parametrize("module", TARGETS)
def test_enough_of_the_module_exists(module):
    found = tool.coverage(module)
    assert found.share >= TARGETS[module], f"missing: {' '.join(found.missing)}"


@pytest.mark.parametrize("module", ARRAY_MODULES)
def test_every_public_function_has_a_row(module):
    names = {f"{module}.{name}" for name in tool.functions_of("tinyfn", module)}
    assert names
    names = {name for name in names if inspect.unwrap(resolve(tinyfn, name)).__module__ not in ACROSS_DEVICES}
    untested = names - NOT_IN_JAX - {row.name for row in all_rows().values()}
    assert not untested, f"no row in tests/library/tables for: {' '.join(sorted(untested))}"


@pytest.mark.parametrize("module", ARRAY_MODULES)
def test_every_public_function_has_a_docstring(module):
    names = [f"{module}.{name}" for name in tool.functions_of("tinyfn", module)]
    assert not sorted(name for name in names if not resolve(tinyfn, name).__doc__)


def test_the_page_is_current():
    assert tool.PAGE.read_text() == tool.page(), "run: python tools/report_coverage.py"
