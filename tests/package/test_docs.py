"""Runs the Python examples of the README and the docs. Those of one page run in sequence, as one script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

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
