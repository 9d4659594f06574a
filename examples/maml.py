"""Model-agnostic meta-learning: finds weights from which a few gradient steps fit any sine wave.

The outer gradient passes through the inner steps, so it is of second order.
"""

import argparse
import itertools
from typing import Any

import matplotlib.pyplot as plt
from tqdm import trange

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, nn, optim, random, tree

Params = list[tuple[Array, Array]]
SIZES, TASKS, SHOTS, INNER_STEPS, INNER_RATE = [1, 40, 40, 1], 16, 10, 3, 0.01

optimizer = optim.chain(optim.clip_by_global_norm(10.0), optim.adam(3e-3))


def initial_params(key: Array) -> Params:
    layers = zip(random.split(key, len(SIZES) - 1), itertools.pairwise(SIZES))
    return [(0.1 * random.normal(key, shape), fnp.zeros(shape[1])) for key, shape in layers]


def predict(params: Params, x: Array) -> Array:
    x = x[:, None]
    for w, b in params[:-1]:
        x = nn.relu(x @ w + b)
    return (x @ params[-1][0] + params[-1][1])[:, 0]


def error(params: Params, x: Array, y: Array) -> Array:
    return ((predict(params, x) - y) ** 2).mean()


def task(key: Array, x: Array) -> tuple[tuple[Array, Array], Array]:
    """A random wave: the few points that the learner sees, and its values at `x`."""
    for_wave, for_points = random.split(key)
    amplitude, phase = random.uniform(
        for_wave, (2,), minval=fnp.array([0.1, 0]), maxval=fnp.array([5, fnp.pi])
    )
    seen = random.uniform(for_points, (SHOTS,), minval=-5, maxval=5)
    return (seen, amplitude * fnp.sin(seen + phase)), amplitude * fnp.sin(x + phase)


@fn.jit
def adapt(params: Params, x: Array, y: Array) -> Params:
    for _ in range(INNER_STEPS):
        params = tree.add(params, tree.scale(-INNER_RATE, fn.grad(error)(params, x, y)))
    return params


@fn.jit
def meta_loss(params: Params, keys: Array) -> Array:
    def after_adapting(key: Array) -> Array:
        for_task, for_points = random.split(key)
        x = random.uniform(for_points, (SHOTS,), minval=-5, maxval=5)
        seen, y = task(for_task, x)
        return error(adapt(params, *seen), x, y)

    return fn.vmap(after_adapting)(keys).mean()


@fn.jit
def train_step(params: Params, state: Any, step: int) -> tuple[Params, Any]:
    keys = random.split(random.fold_in(random.key(1), step), TASKS)
    updates, state = optimizer.update(fn.grad(meta_loss)(params, keys), state, params)
    return optim.apply_updates(params, updates), state


def plot(learned: Params, untrained: Params, path: str) -> None:
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
    x = fnp.linspace(-5, 5, 200)
    for key, axes in zip(random.split(random.key(3), 3), panels):
        seen, y = task(key, x)
        axes.plot(x, y, color="0.75", linewidth=4, label="new wave")
        axes.plot(*seen, "k^", label=f"the {SHOTS} points seen")
        axes.plot(x, predict(learned, x), "C0:", label="MAML, before adapting")
        axes.plot(x, predict(adapt(learned, *seen), x), "C0", label=f"MAML, after {INNER_STEPS} steps")
        axes.plot(
            x, predict(adapt(untrained, *seen), x), "C1--", label=f"random weights, after {INNER_STEPS} steps"
        )
        axes.set_xlabel("x")
    panels[0].set_ylabel("y")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--plot", default="maml.png")
    args = parser.parse_args()
    params = untrained = initial_params(random.key(0))
    state = optimizer.init(params)
    for step in trange(args.steps, desc="meta-training", unit="step"):
        params, state = train_step(params, state, step)
    before, after = (meta_loss(each, random.split(random.key(2), 500)) for each in (untrained, params))
    print(f"squared error on new waves: {after:.3f} with MAML, {before:.3f} from random weights")
    plot(params, untrained, args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
