"""Runs the tests that Optax ships, on JAX or through `tinyfn.compat`, and counts those that pass.

    pip install -e '.[optax]'
    python tools/run_optax_tests.py jax
    python tools/run_optax_tests.py tinyfn [losses/_regression_test.py ...]

Each file gets its own process. A test with a failing subtest counts as failed. Outcomes and pytest's
output are kept under build/optax, so the totals take in the files of earlier runs.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
from pathlib import Path

import pytest

from tinyfn import compat

FOLDERS = ["_src", "losses", "schedules", "transforms", "tree_utils"]
OPTAX = Path(importlib.util.find_spec("optax").origin).parent
RESULTS = Path(__file__).resolve().parents[1] / "build" / "optax"


class Outcomes(dict):
    """A pytest plugin that maps each test's name to "passed", "failed" or "skipped"."""

    __hash__ = object.__hash__

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.partition("::")[2]
        if (report.when == "call" or not report.passed) and self.get(name) != "failed":
            self[name] = report.outcome


def record(library, file):
    return RESULTS / library / Path(file).with_suffix(".json")


def run_file(library, file):
    if library == "tinyfn":
        os.environ["TINYFN_NUM_CPU_DEVICES"] = "8"  # What Optax's tests of sharding ask of XLA.
        compat.install()
    outcomes, path = Outcomes(), record(library, file)
    options = ["-c", os.devnull, "--rootdir", str(OPTAX), "-p", "no:cacheprovider", "--tb=short"]
    with path.with_suffix(".log").open("w") as log, contextlib.redirect_stdout(log):
        pytest.main([*options, str(OPTAX / file)], [outcomes])
    path.write_text(json.dumps(outcomes, indent=1))


def passed(library, files):
    paths = {file: path for file in files if (path := record(library, file)).exists()}
    outcomes = {file: json.loads(path.read_text()) for file, path in paths.items()}
    return {(file, name) for file, each in outcomes.items() for name in each if each[name] == "passed"}


def summary(files):
    theirs = passed("jax", files)
    both = passed("tinyfn", files) & theirs
    if not theirs:
        return "There are no results from JAX to compare with yet."
    return f"{len(theirs)} pass on JAX, and {len(both)} of those on tinyfn ({len(both) / len(theirs):.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", choices=["tinyfn", "jax"])
    parser.add_argument("files", nargs="*", help="relative to Optax's package; by default, all")
    options = parser.parse_args()
    every = [
        f"{folder}/{path.name}" for folder in FOLDERS for path in sorted((OPTAX / folder).glob("*_test.py"))
    ]
    if unknown := set(options.files) - set(every):
        parser.error(f"not among Optax's test files: {', '.join(sorted(unknown))}")
    for file in options.files or every:
        record(options.library, file).parent.mkdir(parents=True, exist_ok=True)
        record(options.library, file).unlink(missing_ok=True)
        process = multiprocessing.get_context("spawn").Process(target=run_file, args=(options.library, file))
        process.start()
        process.join()
        crash = f", but the process ended with status {process.exitcode}" if process.exitcode else ""
        print(f"{file:40}{len(passed(options.library, [file])):5} passed{crash}", flush=True)
    print(summary(every))


if __name__ == "__main__":
    main()
