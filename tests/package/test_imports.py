"""No module imports itself by way of others, and a first call imports little.

import-linter's contracts compare siblings. They see neither a circle through a package's own `__init__`, nor
a module that is imported by its name. An import inside a function or under TYPE_CHECKING counts in both places.
"""

import graphlib
import importlib
import re
from pathlib import Path

import grimp
import pytest
from checks import fresh_python

import tinyfn

ROOT = Path(tinyfn.__file__).parent.parent


def imported_by_name(module, modules):
    """What `module` may load with importlib."""
    path = ROOT / module.replace(".", "/")
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    found = set()
    for name in re.findall(r'import_module\(\s*f?"(tinyfn\.\w[^"]*)"', source):
        pattern = re.sub(r"\{.*?\}", r"\\w+", name)
        found |= {other for other in modules if re.fullmatch(pattern, other)}
    if path.is_dir() and "def __getattr__" in source:  # It loads its public submodules on first use.
        found |= modules & {f"{module}.{name}" for name in importlib.import_module(module).__all__}
    return found


def test_there_is_no_circle_among_modules():
    graph = grimp.build_graph("tinyfn", cache_dir=None)
    modules = graph.modules
    imports = {m: graph.find_modules_directly_imported_by(m) | imported_by_name(m, modules) for m in modules}
    assert "tinyfn.scipy.stats" in imports["tinyfn.scipy"]
    assert "tinyfn.backends.nv.driver" in imports["tinyfn.core.devices"]
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_a_first_training_step_imports_nothing_more_of_tinyfn():
    source = """
        import sys
        before = set(sys.modules)
        w = fn.nn.initializers.he_normal()(fn.random.key(0), (4, 4))
        fn.jit(fn.grad(lambda w: fn.nn.logsumexp(fn.nn.relu(w @ w))))(w)
        print(*[name for name in set(sys.modules) - before if name.startswith("tinyfn")])
    """
    assert fresh_python(source) == []
