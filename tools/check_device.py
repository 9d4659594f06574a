#!/usr/bin/env python3
"""Runs the backend tests and the comparison with JAX on a real GPU, and ends with a short report.

    python tools/check_device.py nv|amd|metal TEST_PATH...

The speed-ups mean something only if JAX has the same GPU. The report says which device it used.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BENCHMARKS = ("workloads", "kernels", "gpu")
DEVICE = "import {0}; device = {0}.devices()[0]; print(device.device_kind, f'({{device.platform}})')"


def run(*arguments: str) -> tuple[bool, str]:
    """Whether Python succeeded with those arguments, and the last line that it printed."""
    last = "no output"
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            last = line.strip() or last
    return process.returncode == 0, last


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("platform", choices=("nv", "amd", "metal"))
    parser.add_argument("tests", nargs="+")
    options = parser.parse_args()
    os.environ["TINYFN_PLATFORMS"] = options.platform
    # By default JAX takes most of the GPU's memory, and rounds the operands of float32 products.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")

    report = {"tinyfn's device": run("-c", DEVICE.format("tinyfn"))}
    if not report["tinyfn's device"][0]:
        return 1
    report["JAX's device"] = run("-c", DEVICE.format("jax"))
    report["drivers and preludes"] = run("-m", "pytest", "-q", "tests/emulator")
    report["backend tests"] = run("-m", "pytest", "-q", *options.tests)
    for folder in BENCHMARKS:
        report[f"benchmarks/{folder}"] = run("benchmarks/compare.py", f"benchmarks/{folder}")

    print("\nReport")
    for name, (passed, summary) in report.items():
        print(f"  {name:22}{'ok' if passed else 'FAILED':8}{summary}")
    return 0 if all(passed for passed, _ in report.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
