"""Runs random programs on the default device, in workers that may crash or hang, and shrinks those that fail."""

import argparse
import faulthandler
import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
import traceback
from typing import NamedTuple

import conftest  # noqa: F401  (It has every stage verified.)
from fuzz import decisions, dynamic, exports, growth, interruptions, routines
from fuzz.cases import Case, shrunk
from native import ON_GPU

ONE_WITH_JAX_IN = 500  # Each takes as long as fifty others.
PATIENCE = 120  # Seconds, after which a case counts as a hang.
MOST_SHRUNK = 20
SPAWN = multiprocessing.get_context("spawn")
# Programs written on the public API. Each kind has one seed in every ONE_OF_EACH_IN, and is not shrunk.
KINDS = {
    "decisions": decisions,
    "growth": growth,
    "interruptions": interruptions,
    "routines": routines,
    "dynamic": dynamic,
    "exports": exports,
}
ONE_OF_EACH_IN = 20


class Seeded(NamedTuple):
    kind: str
    seed: int

    def check(self):
        KINDS[self.kind].check(self.seed)

    def simpler(self):
        return ()


def case_of(seed, kind):
    if kind == "graphs":
        return Case.of(seed)
    if kind or seed % ONE_OF_EACH_IN < len(KINDS):
        return Seeded(kind or list(KINDS)[seed % ONE_OF_EACH_IN], seed)
    if (seed + 1) % ONE_WITH_JAX_IN:
        return Case.of(seed)
    return importlib.import_module("fuzz.against_jax").LibraryCase.of(seed)


def work(current, stop, step, deadline, kind):
    """Ends at the first failure, which leaves its seed in `current`."""
    faulthandler.enable()
    while current.value < stop and time.time() < deadline:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        case_of(current.value, kind).check()
        current.value += step


def raises(case):
    try:
        case.check()
    except Exception:
        return True
    return False


def fails_in_a_fork(case):
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        os._exit(raises(case))
    return os.waitpid(child, 0)[1] != 0


def report(seed, kind):
    """Neither a GPU's driver nor JAX survives a fork, so with those a crash is not shrunk."""
    case = case_of(seed, kind)
    can_fork = hasattr(os, "fork") and isinstance(case, Case) and not ON_GPU
    case = shrunk(case, fails_in_a_fork if can_fork else raises)
    print(f"Seed {seed} shrinks to\n{case}", flush=True)
    try:
        case.check()
    except Exception:
        traceback.print_exc(-3, sys.stdout)


def fuzz(first, count, seconds, jobs, kind):
    """The number of programs that ran, and the seeds of those that failed."""
    deadline, failed, workers = time.time() + seconds, [], {}
    positions = [SPAWN.Value("q", first + k, lock=False) for k in range(jobs)]

    def start(current):
        worker = SPAWN.Process(target=work, args=(current, first + count, jobs, deadline, kind), daemon=True)
        worker.start()
        workers[worker.sentinel] = worker, current

    for current in positions:
        start(current)
    while workers:
        worker, current = workers.pop(multiprocessing.connection.wait(list(workers))[0])
        worker.join()
        if worker.exitcode:
            print(f"Seed {current.value} FAILED with status {worker.exitcode}", flush=True)
            failed.append(current.value)
            if len(failed) <= MOST_SHRUNK:
                reporter = SPAWN.Process(target=report, args=(current.value, kind), daemon=True)
                reporter.start()
                reporter.join()
            current.value += jobs
            start(current)
    return sum((current.value - first) // jobs for current in positions), failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=int(time.time()) * 1000, help="of the first program")
    parser.add_argument("--count", type=int, help="how many programs to run")
    parser.add_argument("--seconds", type=float, help="how long to run; with no count, 60 by default")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--kind", choices=["graphs", *KINDS], help="run programs of this kind alone")
    options, start = parser.parse_args(), time.time()
    seconds = options.seconds or (float("inf") if options.count else 60)
    with tempfile.TemporaryDirectory(prefix="tinyfn-fuzz-") as os.environ["TINYFN_CACHE_DIR"]:
        ran, failed = fuzz(options.seed, options.count or 1 << 40, seconds, options.jobs, options.kind)
    print(
        f"{ran} programs from seed {options.seed} in {time.time() - start:.0f} s. Failed: {failed or 'none'}"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
