"""Plants bugs one at a time in a copy of the tree, and shows that tests which `make test` runs catch each."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
RANDOM = "tests/lower/test_random_graphs.py"
RULES = "tests/lower/test_simplify.py"
SLOPES = "tests/transforms/autodiff/test_elementwise_rules.py"


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    tests: str = RANDOM


BUGS = [
    Bug("rewrite: a float times zero is zero", "lower/graph/simplify.py",
        "None if x.dtype.is_inexact else c", "c", RULES),
    Bug("rewrite: a slice of a slice loses a step", "lower/graph/simplify.py",
        "b.start * a.step, b.size", "b.start, b.size", RULES),
    Bug("rewrite: a reduction forgets a transpose", "lower/graph/simplify.py",
        "[view.arg[position] for position in node.arg.axes]", "node.arg.axes"),
    Bug("rewrite: adding 0.0 does nothing", "lower/graph/simplify.py", "math.copysign(1, c.arg.value.real) > 0 else x",
        "False else x", RULES),
    Bug("derivative: expm1 as exp", "transforms/autodiff/jvp_rules.py", "d * x.apply(Op.EXP)", "d * out", SLOPES),
    Bug("derivative: a product's factors on one side only", "transforms/autodiff/jvp_rules.py", "d * (before * after)",
        "d * before"),
    Bug("derivative: the sign of a divisor's part", "transforms/autodiff/jvp_rules.py",
        "-(d * out) / y", "(d * out) / y", SLOPES),
    Bug("schedule: a short last block of rows is dropped", "lower/kernel/simd/tiling.py",
        "points(blocks), -(-rows // height)", "points(blocks), max(rows // height, 1)"),
    Bug("schedule: an ordered loop is vectorised", "lower/kernel/simd/schedule.py", " if x not in nest.in_order", ""),
    Bug("schedule: blocks always add their partial results", "lower/fusion/blocking.py",
        "build.reduce(y, _combiner(x), [0])", "build.reduce(y, Op.ADD, [0])"),
]  # fmt: skip


def first_failure(tree: Path, tests: str) -> str | None:
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-x", "--tb=no", *tests.split()]
    environment = os.environ | {"PYTHONPATH": str(tree), "TINYFN_PLATFORMS": "cpu", "TINYFN_TEST_ALL": ""}
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
    if done.returncode < 0:
        return f"signal {-done.returncode}"
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return re.findall(r"^FAILED (\S+)", done.stdout, re.MULTILINE)[0] if done.returncode else None


def main() -> bool:
    bugs, missed = [bug for bug in BUGS if all(word in bug.name for word in sys.argv[1:])], 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        for name in ("tinyfn", "tests"):
            shutil.copytree(ROOT / name, tree / name)
        shutil.copy(ROOT / "pyproject.toml", tree)
        if failure := first_failure(tree, " ".join({bug.tests for bug in bugs})):
            sys.exit(f"with no bug planted, {failure} fails")
        for bug in bugs:
            path = tree / "tinyfn" / bug.file
            source = path.read_text("utf-8")
            if source.count(bug.right) != 1:
                sys.exit(f"{bug.name}: {bug.file} must hold {bug.right!r} once")
            path.write_text(source.replace(bug.right, bug.wrong), "utf-8")
            failure = first_failure(tree, bug.tests)
            path.write_text(source, "utf-8")
            missed += failure is None
            print(f"{bug.name:52}{failure or 'NOT CAUGHT'}", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
