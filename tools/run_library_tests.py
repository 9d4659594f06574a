"""Runs the test suites of JAX's libraries on tinyfn and on JAX, and compares the outcomes.

    pip install -e '.[libraries]' beartype cloudpickle dill dm-tree funsor graphviz scikit-learn
    python tools/run_library_tests.py haiku chex --sample 200 --seed 1 --trust-passes
    python tools/run_library_tests.py haiku --failed
    python tools/run_library_tests.py haiku --report -k conv --tracebacks 3
    python tools/run_library_tests.py equinox --checkout equinox=../equinox

JAX lists a suite's tests once and runs each at most once: both are kept for later runs. A suite's tests
share a process. If one crashes it or takes too long, that test fails and a new process takes the rest.
"""

import argparse
import hashlib
import importlib.metadata
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import types
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

BUILD = Path(__file__).resolve().parents[1] / "build" / "libraries"


@dataclass(frozen=True)
class Suite:
    distribution: str
    source: str  # "wheel", "sdist" or "checkout"
    files: str  # A glob.
    left_out: str = "^$"  # A regex for benchmarks, and files that need TensorFlow or the network.
    devices: int = 1
    alone: str = "^$"  # A regex for tests. Those that match the same text get a process of their own.


SUITES = {
    "linen": Suite("flax", "sdist", "tests/**/*_test.py", "/nnx/|/(io|tensorboard|flaxlib)_test", devices=4),
    "nnx": Suite("flax", "sdist", "tests/nnx/**/*test*.py", devices=4),
    "haiku": Suite("dm-haiku", "wheel", "haiku/**/*_test.py", "jax2tf|/reshape_test"),
    "chex": Suite("chex", "wheel", "chex/**/*_test.py", alone="set_n_cpu_devices|test_uninspected_checks"),
    "optax": Suite("optax", "wheel", "optax/**/*_test.py", devices=8),
    "blackjax": Suite("blackjax", "sdist", "tests/**/test_*.py", "test_benchmarks", devices=2),
    "numpyro": Suite("numpyro", "sdist", "test/**/test_*.py", "test_example"),
    "equinox": Suite("equinox", "checkout", "tests/test_*.py", "test_onnx", devices=2),
    "diffrax": Suite("diffrax", "checkout", "test/test_*.py"),
}
# These files import a module for one test's sake. An empty one lets the others run.
BLANK_IMPORTS = {"haiku/_src/transform_test.py": "tensorflow"}


def file_of(test):
    return test.partition("::")[0]


def failure(error, traceback=""):
    return {"outcome": "failed", "error": error, "traceback": traceback}


def outcome_of(report):
    if not report.failed:
        return {"outcome": report.outcome}
    crash, text = getattr(report.longrepr, "reprcrash", None), report.longreprtext
    message = crash.message if crash else "\n".join(re.findall(r"(?m)^E +(.*)", text)[-1:]) or text
    return failure(" ".join(line.strip() for line in message.strip().splitlines()[:3])[:200], text[-8000:])


class Reporter:
    """A pytest plugin that keeps the tests that are wanted, and sends `(test or file, outcome)` down a pipe.

    The outcome is None at a test's start. If `wanted` is None, the tests are listed and not run.
    """

    def __init__(self, pipe, wanted):
        self.pipe, self.wanted, self.names, self.outcome = pipe, wanted, {}, None
        self.functions = {test.partition("[")[0] for test in wanted or ()}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        self.pipe.send((file_of(collector.nodeid), None))
        if blank := BLANK_IMPORTS.get(collector.nodeid):
            sys.modules[blank] = types.ModuleType(blank)
        report = yield
        sys.modules.pop(blank, None)
        if not report.passed:
            self.pipe.send((collector.nodeid, outcome_of(report)))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector, name, obj):
        """Does not expand the parameters of a function that is not wanted: some have thousands."""
        is_test = isinstance(obj, types.FunctionType) and name.startswith("test")
        return [] if is_test and self.wanted and f"{collector.nodeid}::{name}" not in self.functions else None

    def pytest_collection_modifyitems(self, items):
        seen = Counter()
        for item in items:
            name = re.sub(r"0x[0-9a-f]{6,}", "0x", item.nodeid)  # Addresses differ from run to run.
            self.names[item] = f"{name}#{seen[name]}" if seen[name] else name
            seen[name] += 1
            if self.wanted is None:
                self.pipe.send((self.names[item], {"outcome": "listed"}))
        items[:] = [item for item in items if self.names[item] in (self.wanted or ())]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.pipe.send((self.names[item], None))
        self.outcome = {"outcome": "passed"}
        np.random.seed(0)  # NumPyro relies on a conftest.py for this, which its sdist lacks.
        result = yield
        self.pipe.send((self.names[item], self.outcome))
        return result

    def pytest_runtest_logreport(self, report):
        """A failure in the setup, the teardown or a subtest fails the test."""
        if not report.passed and self.outcome["outcome"] != "failed":
            self.outcome = outcome_of(report)


def refuse_network(event, arguments):
    sends = event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)
    if sends or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        raise OSError("the libraries' tests may not use the network")


def work(side, suite, root, files, wanted, scratch, limit, pipe):
    """The process that runs pytest. Nothing has imported `jax` before it starts."""
    log = os.open(scratch / "log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(scratch)
    sys.addaudithook(refuse_network)
    sys.argv[1:] = []  # Tests parse it with absl.
    os.environ.update(JAX_PLATFORMS="cpu", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", TEST_TMPDIR=str(scratch))
    if suite.devices > 1:
        os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={suite.devices}"
        os.environ["JAX_NUM_CPU_DEVICES"] = os.environ["TINYFN_NUM_CPU_DEVICES"] = str(suite.devices)
    if side == "tinyfn":
        importlib.import_module("tinyfn.compat").install()
    importlib.import_module("absl.flags").FLAGS.mark_as_parsed()
    options = ["-qq", "--tb=short", "--color=no", "--no-summary", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "--rootdir", str(root), "-o", f"faulthandler_timeout={0.9 * limit}"]
    if suite.source == "wheel":
        options += ["-c", os.devnull, "--confcutdir", str(root), "--import-mode=importlib"]
    if suite.source == "checkout":
        options += ["-p", "jaxtyping"]
    status = pytest.main([*options, *(str(root / file) for file in files)], [Reporter(pipe, wanted)])
    if status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR):
        sys.exit(status)
    pipe.send((None, None))


def run_process(side, suite, root, files, wanted, limit):
    """Yields `(test or file, outcome)`. If the process dies, what it was busy with fails: "" if nothing."""
    context, busy = multiprocessing.get_context("spawn"), ""
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        arguments = (side, suite, root, files, wanted, scratch, limit, sender)
        process = context.Process(target=work, args=arguments)
        process.start()
        sender.close()
        try:
            error = f"no result after {limit:g} s"
            while receiver.poll(limit if "::" in busy else max(limit, 600)):  # Imports get longer.
                name, outcome = receiver.recv()
                if name is None:
                    if busy:
                        return
                    raise EOFError  # Nothing was collected: a conftest.py did not load, say.
                busy = name or busy
                if outcome:
                    yield name, outcome
        except EOFError:
            process.join(10)
            error = f"the process ended with status {process.exitcode}"
        finally:
            process.kill()
            process.join()
        log = (scratch / "log").read_text(errors="replace")[-8000:].strip()
        yield (busy, failure(error, log)) if busy else ("", failure(log.rpartition("\n")[2] or error, log))


def run_tests(side, suite, root, tests, limit, path):
    """Runs `tests`, and appends each outcome to the file `path` as soon as it is known."""
    groups = defaultdict(set)
    for test in tests:
        groups[found.group() if (found := re.search(suite.alone, test)) else ""].add(test)
    for pending in groups.values():
        while pending:
            before, files = len(pending), sorted({*map(file_of, pending)})
            for name, outcome in run_process(side, suite, root, files, pending, limit):
                inside = (test for test in pending if not name or test.startswith((f"{name}::", f"{name}/")))
                pending -= record(path, {name} if name in pending else set(inside), outcome)
            if len(pending) == before:
                pending -= record(path, set(pending), failure("no test of this name was collected"))


def record(path, tests, outcome):
    with path.open("a") as file:
        file.write("".join(json.dumps([test, outcome]) + "\n" for test in tests))
    print(outcome["outcome"][0].replace("p", ".") * min(len(tests), 1), end="", file=sys.stderr, flush=True)
    return tests


def read(path):
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}


def exceeded_limit(outcome):
    """The time limit that a test ran into, or infinity if it ended by itself."""
    found = re.fullmatch(r"no result after (\S+) s", outcome.get("error", ""))
    return float(found[1] if found else "inf")


def find_root(suite, options):
    """The folder that the names of the suite's tests start from. Downloads the sdist if need be."""
    name, installed = suite.distribution, importlib.metadata.distribution(suite.distribution)
    if suite.source == "wheel":
        return Path(installed.locate_file("")).resolve()
    checkouts = dict(entry.partition("=")[::2] for entry in options.checkout)
    root = Path(checkouts.get(name, options.suites / f"{name}-{installed.version}")).resolve()
    if not root.exists():
        if suite.source == "checkout" or name in checkouts:
            sys.exit(f"No {root}. Clone {name} {installed.version}, and pass --checkout {name}=FOLDER.")
        with tempfile.TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
            subprocess.run([*download, "--no-binary", name, f"{name}=={installed.version}"], check=True)
            with tarfile.open(next(Path(folder).iterdir())) as archive:
                archive.extractall(options.suites, filter="data")
    return root


def list_tests(suite, root, path, limit):
    """The names of the tests that JAX collects."""
    if not path.exists():
        files = sorted(file.relative_to(root).as_posix() for file in root.glob(suite.files))
        files = [file for file in files if not re.search(suite.left_out, file)]
        found = dict(run_process("jax", suite, root, files, None, limit)) if files else {}
        if not any(x["outcome"] == "listed" for x in found.values()):
            sys.exit(f"JAX collects no tests in {root / suite.files}: {found}")
        path.write_text("".join(json.dumps(entry) + "\n" for entry in found.items()))
    found = read(path)
    for name, outcome in found.items():
        if outcome["outcome"] == "failed":
            print(f"Left out, since JAX cannot collect it: {name}: {outcome['error']}")
    return [name for name, outcome in found.items() if outcome["outcome"] == "listed"]


def select(tests, options):
    if options.sample is not None:
        tests = sorted(tests, key=lambda test: hashlib.sha256(f"{options.seed} {test}".encode()).digest())
        tests = tests[: options.sample]
    tests = [test for test in tests if re.search(options.k, test)]
    return sorted(test for test in tests if file_of(test).endswith(tuple(options.files)))


def report(title, tests, ours, theirs, options):
    tests = [test for test in tests if test in ours]
    passed = {test for test in tests if ours[test]["outcome"] == "passed"}
    on_jax = {test for test in tests if theirs.get(test, {}).get("outcome") == "passed"}
    trusted = passed if options.trust_passes else passed - theirs.keys()
    counted, groups = on_jax | trusted, defaultdict(list)
    share = f"{len(passed & counted) / len(counted):.1%}" if counted else "no share"
    print(f"\n{title}: {len(passed & counted)} of {len(counted)} that pass on JAX pass on tinyfn ({share})")
    mode = f"{len(trusted)} passes on tinyfn count as passes on JAX" if trusted else "JAX decides which count"
    undecided = [x for x in {*tests} - passed if x not in theirs or exceeded_limit(theirs[x]) < float("inf")]
    print(f"{len(tests)} ran on tinyfn; {mode}; JAX has not run, or not finished, {len(undecided)} others.")
    for test in sorted(counted - passed):
        error = ours[test].get("error", "skipped")
        groups[re.sub(r"0x[0-9a-f]+|(?<!\w)\d[\d.e+-]*", "N", error)].append(test)
    for group in sorted(groups.values(), key=len, reverse=True):
        print(f"{len(group):5}  {ours[group[0]].get('error', 'skipped on tinyfn')}")
        for test in group[: options.tracebacks or 3]:
            print(f"         {test}")
            if options.tracebacks:
                print(ours[test].get("traceback", ""))


def compare(name, options):
    suite = SUITES[name]
    root, title = find_root(suite, options), f"{name}-{importlib.metadata.version(suite.distribution)}"
    listing, theirs = (options.suites / f"{title}.{kind}.jsonl" for kind in ("tests", "jax"))
    ours = options.results / f"{title}.tinyfn.jsonl"
    every = list_tests(suite, root, listing, options.timeout)
    tests = chosen = select(every, options)
    # A test for which JAX ran out of time is tried again if it now has more.
    known = {test: x for test, x in read(theirs).items() if exceeded_limit(x) >= options.timeout}
    if options.failed:
        last = read(ours)
        chosen = [test for test in tests if test in last and last[test]["outcome"] != "passed"]
        chosen = [test for test in chosen if test not in known or known[test]["outcome"] == "passed"]
    if not options.report:
        if not options.jax_only:
            run_tests("tinyfn", suite, root, chosen, options.timeout, ours)
        passed = {test for test, x in read(ours).items() if x["outcome"] == "passed"}
        trusted = passed if options.trust_passes else set()
        run_tests("jax", suite, root, {*chosen} - trusted - known.keys(), options.timeout, theirs)
    title, known = f"{title} ({len(tests)} of {len(every)} tests)", read(theirs)
    if options.jax_only:
        print(f"\n{title} on JAX:", dict(Counter(known[x]["outcome"] for x in tests if x in known)))
    else:
        report(title, tests, read(ours), known, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="+", choices=SUITES, metavar="suite", help=", ".join(SUITES))
    add("--sample", type=int, metavar="N", help="N tests of each suite, chosen by a hash of their names")
    add("--seed", type=int, default=0, help="chooses another sample")
    add("-k", default="", metavar="REGEX", help="only the tests whose full name matches")
    add("--files", nargs="+", default=[""], metavar="FILE", help="only the files whose path ends so")
    add("--failed", action="store_true", help="run only the tests that failed on tinyfn when they last ran")
    add("--report", action="store_true", help="run nothing, and report the last outcomes")
    add("--trust-passes", action="store_true", help="run on JAX only the tests that do not pass on tinyfn")
    add("--jax-only", action="store_true", help="run nothing on tinyfn")
    add("--tracebacks", type=int, default=0, metavar="N", help="print N tracebacks for each error")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each test")
    add("--checkout", action="append", default=[], metavar="LIBRARY=FOLDER", help="where its tests are")
    add("--suites", type=Path, default=BUILD, metavar="FOLDER", help="for sources and JAX's outcomes")
    add("--results", type=Path, default=BUILD, metavar="FOLDER", help="for tinyfn's outcomes")
    options = parser.parse_args()
    os.environ["PYTHONHASHSEED"] = "0"  # Some tests are numbered in the order of a set.
    for folder in (options.suites, options.results):
        folder.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        compare(name, options)


if __name__ == "__main__":
    main()
