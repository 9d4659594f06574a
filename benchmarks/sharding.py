"""Times a data-parallel transformer step: on two CPU devices against JAX's, and in two MPI processes against one.

The model is that of workloads/transformer_train.py. Every run has the same global batch and its own processes,
and the runs take turns, round by round. An MPI process has one thread.
"""

import argparse
import importlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from alias import alias

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
ONE_THREAD = {"TINYFN_NUM_THREADS": "1", "TINYFN_NUM_CPU_DEVICES": "1"}
# For each: the library, what launches it, and its environment.
RUNS = {
    "JAX, 2 devices": ("jax", [], {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}),
    "tinyfn, 2 devices": ("tinyfn", [], {"TINYFN_NUM_CPU_DEVICES": "2"}),
    "tinyfn, 1 process": ("tinyfn", [MPIEXEC, "-n", "1"], ONE_THREAD),
    "tinyfn, 2 processes": ("tinyfn", [MPIEXEC, "-n", "2"], ONE_THREAD),
}


def measure(library, batch, steps):
    """Prints the loss, and the median seconds of a step."""
    if library != "tinyfn":
        alias("tinyfn", library)
    fn, model = importlib.import_module("tinyfn"), importlib.import_module("workloads.transformer_train")
    if library == "tinyfn":
        fn.distributed.initialize()
    model.BATCH = batch
    step, args = model.build(np.random.default_rng(0))
    mesh = fn.sharding.Mesh(np.array(fn.devices()), ("data",))
    *state, count = fn.device_put(args[:-1], fn.NamedSharding(mesh, fn.P()))
    tokens = fn.device_put(args[-1], fn.NamedSharding(mesh, fn.P("data")))
    jitted, seconds, losses = fn.jit(step, donate_argnums=(0, 1, 2)), [], []
    for _ in range(2 + steps):
        start = time.perf_counter()
        loss, *state = fn.block_until_ready(jitted(*state, count, tokens))
        seconds.append(time.perf_counter() - start)
        losses.append(float(loss))
    if fn.process_index() == 0:
        print(json.dumps([losses[2], statistics.median(seconds[2:])]))


def launch(name, cache):
    library, launcher, settings = RUNS[name]
    environment = os.environ | settings | {"TINYFN_PLATFORMS": "cpu", "TINYFN_CACHE_DIR": cache}
    command = [*launcher, sys.executable, __file__, *sys.argv[1:], "--measure", library]
    return json.loads(subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16, help="sequences in a step, over all devices")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.batch, options.steps)
    with tempfile.TemporaryDirectory() as cache:
        losses, seconds = np.transpose(
            [[launch(name, cache) for name in RUNS] for _ in range(options.rounds)]
        )
    if not np.allclose(losses, losses[0, 0], rtol=1e-3):
        raise RuntimeError(f"the runs' losses differ: {losses}")
    print(f"{'':22}{'ms a step':>10}{'fastest':>10}{'slowest':>10}")
    for name, each in zip(RUNS, 1000 * seconds):
        print(f"{name:22}{np.median(each):10.1f}{each.min():10.1f}{each.max():10.1f}")
    theirs, ours, one, two = np.median(seconds, axis=1)
    print(
        f"two devices: {theirs / ours:.2f}x JAX's speed. Two processes: {one / two:.2f}x the throughput of one."
    )


if __name__ == "__main__":
    main()
