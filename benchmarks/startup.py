"""Times an import and a first jitted call in a new process, for tinyfn and for JAX in turn.

Every process has an empty compile cache. Starting Python itself is not counted; importing NumPy is.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

PROGRAM = """
import time
start = time.perf_counter()
import {library} as fn, {library}.numpy as fnp
imported = time.perf_counter()
fn.jit(lambda x: fnp.tanh(x * 2 + 1).sum())(fnp.ones(100)).block_until_ready()
print(imported - start, time.perf_counter() - imported)
"""


def measure(library):
    """The seconds of the import, of the first call, and of both."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", PROGRAM.format(library=library)]
        environment = {**os.environ, "TINYFN_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        parts = [float(word) for word in subprocess.check_output(command, env=environment).split()]
    return *parts, sum(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    count, libraries = parser.parse_args().rounds, ["tinyfn", "jax"]
    _warm_up, *rounds = [[measure(library) for library in libraries] for _ in range(count + 1)]
    print(f"{'':8}{'import s':>10}{'first call s':>14}{'total s':>9}")
    totals = []
    for library, runs in zip(libraries, zip(*rounds)):
        importing, calling, total = map(statistics.median, zip(*runs))
        totals.append(total)
        print(f"{library:8}{importing:10.3f}{calling:14.3f}{total:9.3f}")
    print(f"tinyfn takes {totals[0] / totals[1]:.2f} of JAX's time")


if __name__ == "__main__":
    main()
