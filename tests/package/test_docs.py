"""Runs the Python examples of the README and the docs. Those of one page run in sequence, as one script.

It also checks the Markdown of the reference. `make docs` checks the links and anchors of the whole site.
"""

import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from package.test_docstrings import MODULES, exported

import tinyfn

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLE = re.compile(r"^```py(?:thon)?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(text):
    """The examples, each on the lines that it has in the page, so that a traceback points there."""
    script = ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


def test_examples_keep_their_lines_and_other_blocks_are_left_out():
    page = "# Title\n```python\na = 1\n```\n```sh\nmake\n```\n```python\nb = a\n```\n"
    assert script_of(page).split("\n") == ["", "", "a = 1", "", "", "", "", "", "b = a", ""]


@pytest.mark.parametrize("name", [name for name in PAGES if EXAMPLE.search(PAGES[name].read_text("utf-8"))])
def test_the_examples_run(name, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(script_of(PAGES[name].read_text("utf-8")), "utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-2000:].replace(os.fspath(script), name)


@pytest.mark.parametrize("name", PAGES)
def test_links_to_files_resolve(name):
    targets = re.findall(r"\]\((?!\w+:)([\w./-]+)[#)]", EXAMPLE.sub("", PAGES[name].read_text("utf-8")))
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


@pytest.fixture(scope="module")
def reference():
    """Each public module's page."""
    writer = runpy.run_path(os.fspath(ROOT / "tools" / "docs_reference.py"))
    return {name: writer["page"](name) for name in writer["public_modules"]()}


@pytest.fixture(scope="module")
def described(reference):
    return {*reference, *re.findall(r'(?:\{#|<a id=")([\w.]+)', "".join(reference.values()))}


def test_the_reference_has_every_exported_name(described):
    assert {
        f"{module.__name__}.{name}" for module in MODULES for name in exported(module)
    } - described == set()


def test_the_reference_has_every_function_that_jax_has_too(reference, described):
    missing = []
    for name in reference:
        try:
            theirs = importlib.import_module(name.replace("tinyfn", "jax"))
        except ImportError:
            continue
        for key, x in vars(theirs).items():
            ours = getattr(sys.modules[name], key, None)
            is_shared = key[0] != "_" and inspect.isroutine(ours) and ours is not x
            if is_shared and f"{name}.{key}" not in described:
                missing.append(f"{name}.{key}")
    # Both libraries import these two there, for their own use.
    assert set(missing) <= {"tinyfn.experimental.ode.ravel_pytree", "tinyfn.experimental.ode.tree_map"}


def test_the_reference_has_the_methods_of_arrays_and_of_at(described):
    names = [name for name in dir(tinyfn.Array) if name[0] != "_"]
    methods = inspect.getmembers(tinyfn.numpy.zeros(1).at[0], callable)
    names += [f"at.{name}" for name, _ in methods if name[0] != "_"]
    assert {f"tinyfn.Array.{name}" for name in names} - described == set()


def test_the_reference_is_spelt_as_a_user_writes(reference):
    assert "sin(x: ArrayLike, /) -> Array" in reference["tinyfn.numpy"]
    assert "jit(\n    fun: Callable[..., Any] | None = None,\n    /,\n    *,\n" in reference["tinyfn"]
    assert "Another name for [`tinyfn.checkpoint`]" in reference["tinyfn"]
    unreadable = r" at 0x\w+|<class |<function |^(?:Args|Examples):"
    assert re.findall(unreadable, "".join(reference.values()), re.MULTILINE) == []
