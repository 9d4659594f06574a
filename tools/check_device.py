#!/usr/bin/env python3
"""Tests tinyfn on a real GPU and times it beside JAX, in under ten minutes. It installs and downloads nothing.

    python tools/check_device.py nv optree-*.whl llvmlite-*.whl

Name a wheel for each package that this Python lacks. They are unpacked into a temporary folder. The tests need pytest,
and the speed-ups need JAX on the same GPU. The report is written as it goes, so it survives a crash or a hang.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The most telling come first: the hardware's instructions, then each kind of kernel, then whole programs.
TESTS = [
    *(f"emulator/test_{name}.py" for name in ("kernels", "drivers")),
    *(f"backends/test_{name}.py" for name in ("tiles", "streamed_sums", "vendor_libraries", "gpus", "links")),
    *(f"acceptance/test_{name}.py" for name in ("core", "control_flow", "autodiff")),
    "backends/test_edge_values.py",
    "fuzz/test_seeded_programs.py",
]
BENCHMARKS = ("gpu", "workloads", "kernels")
SHARE_OF_TESTS = 0.45
DEVICE = (
    "import {0}, sys; x = {0}.devices()[0]; print(x.device_kind, x.platform, {0}.__version__, sys.version)"
)
MOST_DETAILS = 12  # Lines about one failure.


def run(arguments: list[str], deadline: float) -> tuple[str, list[str]]:
    """Runs Python. Returns "ok", "FAILED" or "NO TIME", and the lines that it printed."""
    if time.monotonic() >= deadline:
        return "NO TIME", []
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments], stdout=output, stderr=output, cwd=ROOT, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(deadline - time.monotonic()) else "ok"
        except subprocess.TimeoutExpired:
            verdict = "NO TIME"
        finally:  # Its own children must not go on using the GPU.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return verdict, [line.rstrip() for line in output if line.strip()]


class Report:
    def __init__(self, path: Path) -> None:
        self.path, self.verdicts = path, list[str]()
        path.write_text("")

    def write(self, line: str) -> None:
        print(line, flush=True)
        with self.path.open("a") as file:
            print(line, file=file)

    def add(self, name: str, verdict: str, lines: list[str], summary: int = -1) -> None:
        if verdict == "NO TIME" and any(re.match(r"[.sx]*[FE][.sxFE]*( +\[.*)?$", line) for line in lines):
            verdict = "FAILED"  # As far as pytest came.
        self.verdicts.append(verdict)
        self.write(f"{verdict:8}{name:38}{lines[summary] if verdict == 'ok' and lines else ''}")
        for line in lines[-MOST_DETAILS:] if verdict != "ok" else ():
            self.write(f"        | {line[:300]}")


def check(report: Report, seconds: float, jobs: int) -> None:
    start = time.monotonic()
    end = start + seconds
    for library in ("tinyfn", "jax"):
        report.add(f"{library}'s device", *run(["-c", DEVICE.format(library)], end))
        if report.verdicts[0] != "ok":
            return
    has_jax = report.verdicts[-1] == "ok"
    halfway = start + seconds * SHARE_OF_TESTS if has_jax else end
    pytest = ["-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
    with ThreadPoolExecutor(jobs) as pool:
        runs = {pool.submit(run, [*pytest, f"tests/{name}"], halfway): name for name in TESTS}
        for finished in as_completed(runs):
            report.add(runs[finished], *finished.result())
    if has_jax:
        report.write(
            "Each row: error, first call in s, JAX's, step in ms, JAX's, and JAX's time over tinyfn's"
        )
        for path in (
            path for name in BENCHMARKS for path in sorted((ROOT / "benchmarks" / name).glob("*.py"))
        ):
            verdict, lines = run(
                ["benchmarks/compare.py", str(path)], min(end, time.monotonic() + seconds / 8)
            )
            report.add(
                f"{path.parent.name}/{path.stem}",
                verdict,
                [x.removeprefix(path.stem).strip() for x in lines],
                -2,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("platform", choices=("nv", "amd", "metal", "opencl"))
    parser.add_argument("wheels", nargs="*", type=Path)
    parser.add_argument("--report", type=Path, default=Path("device-report.txt"))
    parser.add_argument("--seconds", type=float, default=540, help="what is not done by then is left out")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="test files at once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as packages:
        for wheel in options.wheels:
            if not zipfile.is_zipfile(wheel):
                parser.error(f"{wheel} is not a wheel")
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
        paths = [str(ROOT), packages, os.environ.get("PYTHONPATH")]
        os.environ.update(TINYFN_PLATFORMS=options.platform, PYTHONPATH=os.pathsep.join(filter(None, paths)))
        # By default JAX takes most of the GPU's memory, and rounds the operands of float32 products.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
        report = Report(options.report)
        check(report, options.seconds, options.jobs)
    counts = (f"{report.verdicts.count(x)} {x.lower()}" for x in ("ok", "FAILED", "NO TIME"))
    report.write(f"In all: {', '.join(counts)}")
    return int("FAILED" in report.verdicts or report.verdicts[0] != "ok")


if __name__ == "__main__":
    sys.exit(main())
