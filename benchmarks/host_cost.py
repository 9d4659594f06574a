"""What a call costs the host on a GPU, beside the whole of the same call on the CPU. The GPU's driver does nothing."""

import itertools
import os
import subprocess
import sys
import timeit
import types

OPERATIONS = ["a + a", "a * 2", "m @ m", "m.sum(0)", "one(a)", "many(tree)", "tree = donating(tree)"]
CALLS, ROUNDS = 300, 30


class Idle:
    """Both the driver and the compiler."""

    name = prelude = toolchain = "idle"

    def __init__(self):
        from tinyfn.backends.gpu.driver import Memory
        from tinyfn.backends.nv.compiler import Compiler

        addresses = itertools.count(1 << 20, 1 << 20)
        self.compiler, self.target = self, Compiler("sm_90").target
        self.allocate = lambda nbytes: Memory(next(addresses), nbytes)

    def compile(self, source):
        return b""

    def load(self, code, names):
        return names

    def nothing(self, *arguments):
        pass

    free = upload = download = copy = record = submit = synchronize = nothing


def measure():
    """Prints the best time of an operation for each line of input."""
    stand_in = types.ModuleType("tinyfn.backends.opencl.driver")
    stand_in.drivers = lambda: [Idle()]
    sys.modules[stand_in.__name__] = stand_in
    import tinyfn
    import tinyfn.numpy as fnp

    def step(tree):
        return tinyfn.tree.map(lambda x: x * 0.5, tree)

    names = {"a": fnp.ones(8), "m": fnp.ones((8, 8)), "tree": {k: fnp.ones(8) + k for k in range(50)}}
    names |= {
        "one": tinyfn.jit(step),
        "many": tinyfn.jit(step),
        "donating": tinyfn.jit(step, donate_argnums=0),
    }
    for line in sys.stdin:
        print(timeit.timeit(line, "global tree", number=CALLS, globals=names) / CALLS, flush=True)


def main():
    command, pipes = (
        [sys.executable, __file__, "measure"],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    settings = [{"TINYFN_PLATFORMS": name, "TINYFN_CACHE_MEGABYTES": "0"} for name in ("cpu", "opencl")]
    children = [subprocess.Popen(command, env=os.environ | each, text=True, **pipes) for each in settings]

    def ask(child, operation):
        print(operation, file=child.stdin, flush=True)
        return float(child.stdout.readline())

    print(f"{'us':24}{'CPU':>8}{'GPU':>8}")
    for operation in OPERATIONS:
        cpu, gpu = map(min, zip(*([ask(child, operation) for child in children] for _ in range(ROUNDS))))
        print(f"{operation:24}{cpu * 1e6:8.1f}{gpu * 1e6:8.1f}{gpu / cpu:8.2f}x")
    for child in children:
        child.communicate()


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()
