"""The cost of eager operations on small arrays, in tinyfn and in JAX, timed in turn."""

import statistics
import timeit

import jax

import tinyfn

OPERATIONS = [
    "x + x", "x * 2", "xp.sin(x)", "xp.where(mask, x, 0)", "m @ m", "m.sum(0)", "m.mean()", "m[1]", "m.T",
    "m.reshape(-1)", "x.at[1].set(0)", "xp.concatenate([x, x])", "nn.relu(x)", "nn.softmax(x)",
]  # fmt: skip
CALLS, ROUNDS = 200, 15


def timer(lib, operation):
    xp = lib.numpy
    names = {"xp": xp, "nn": lib.nn, "x": xp.ones(8), "m": xp.ones((8, 8)), "mask": xp.ones(8, bool)}
    return timeit.Timer(operation, globals=names)


def main():
    print(f"{'us':26}{'tinyfn':>8}{'JAX':>8}")
    ratios = []
    for operation in OPERATIONS:
        timers = [timer(lib, operation) for lib in (tinyfn, jax)]
        ours, theirs = map(
            min, zip(*([each.timeit(CALLS) / CALLS for each in timers] for _ in range(ROUNDS)))
        )
        ratios.append(theirs / ours)
        print(f"{operation:26}{ours * 1e6:8.1f}{theirs * 1e6:8.1f}{ratios[-1]:8.2f}x")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
