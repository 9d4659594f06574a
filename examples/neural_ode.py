"""Learns a damped pendulum's equation from noisy observations, by differentiating an adaptive solver.

The solver is a `while_loop` whose number of steps depends on the weights. `grad` goes straight through it.
"""

import argparse
import functools
import itertools
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, nn, optim, random

Params = list[tuple[Array, Array]]
SIZES, TOLERANCE, MOST_STEPS = [2, 32, 32, 2], 1e-4, 1000
BATCH, INTERVAL, NOISE = 32, 1.0, 0.02


def solve(field: Callable[[Array], Array], y: Array, duration: Any) -> tuple[Array, Array]:
    """The state after `duration`, and the steps tried, by Bogacki and Shampine's pair of orders 3 and 2."""

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        left, size, y, k1, count = carry
        h = fnp.minimum(size, left)
        k2 = field(y + h / 2 * k1)
        k3 = field(y + 3 * h / 4 * k2)
        proposal = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = field(proposal)
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72
        # The choice of steps is not part of the model, so it gets no gradient.
        excess = lax.stop_gradient(abs(error / (TOLERANCE * (1 + abs(y)))).max())
        size = h * fnp.clip(0.9 * excess ** (-1 / 3), 0.2, 5)
        left, y, k1 = (fnp.where(excess <= 1, *pair) for pair in [(left - h, left), (proposal, y), (k4, k1)])
        return left, size, y, k1, count + 1

    start = duration, 0.1, y, field(y), 0
    left, _, y, _, count = lax.while_loop(
        lambda carry: (carry[0] > 0) & (carry[-1] < MOST_STEPS), attempt, start
    )
    return fnp.where(left > 0, fnp.nan, y), count


def pendulum(y: Array) -> Array:
    angle, speed = y
    return fnp.stack([speed, -fnp.sin(angle) - 0.2 * speed])


def network(params: Params, y: Array) -> Array:
    for w, b in params[:-1]:
        y = fnp.tanh(y @ w + b)
    return y @ params[-1][0] + params[-1][1]


def loss(params: Params, key: Array) -> tuple[Array, Array]:
    for_starts, for_noise = random.split(key)
    starts = random.uniform(for_starts, (BATCH, 2), minval=-3, maxval=3)
    observed = fn.vmap(lambda y: solve(pendulum, y, INTERVAL)[0])(starts)
    observed += NOISE * random.normal(for_noise, starts.shape)
    predicted, counts = fn.vmap(lambda y: solve(functools.partial(network, params), y, INTERVAL))(starts)
    return ((predicted - observed) ** 2).mean(), counts.mean()


def train(steps: int) -> tuple[Params, np.ndarray]:
    """The weights, and for each step the loss and the solver's mean number of steps."""
    optimizer = optim.adam(optim.cosine_decay_schedule(2e-2, steps))

    @fn.jit
    def train_step(params: Params, state: Any, step: int) -> tuple[Params, Any, Any]:
        record, gradients = fn.value_and_grad(loss, has_aux=True)(params, random.fold_in(random.key(1), step))
        updates, state = optimizer.update(gradients, state, params)
        return optim.apply_updates(params, updates), state, record

    layers = zip(random.split(random.key(0), len(SIZES) - 1), itertools.pairwise(SIZES))
    params = [(nn.initializers.glorot_normal()(key, shape), fnp.zeros(shape[1])) for key, shape in layers]
    state, history = optimizer.init(params), []
    for step in trange(steps, desc="training", unit="step"):
        params, state, record = train_step(params, state, step)
        history.append(record)
    return params, np.array(history)


def plot(true: Array, learned: Array, history: np.ndarray, path: str) -> None:
    figure, (phase, losses, counts) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    phase.plot(*true.T, color="0.75", linewidth=4, label="pendulum")
    phase.plot(*learned.T, "--", label="learned")
    phase.set(xlabel="angle", ylabel="angular speed", title="A swing 20 times as long as any in training")
    phase.legend()
    losses.semilogy(history[:, 0])
    losses.axhline(NOISE**2, color="k", linestyle=":", label="the noise's variance")
    losses.set(xlabel="training step", title="Squared error")
    losses.legend()
    counts.plot(history[:, 1])
    counts.set(xlabel="training step", title="The solver's steps for each solve")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--plot", default="neural_ode.png")
    args = parser.parse_args()
    params, history = train(args.steps)
    start, times = fnp.array([2.5, 0]), fnp.linspace(0, 20 * INTERVAL, 200)
    true, learned = (
        fn.vmap(functools.partial(solve, field, start))(times)[0]
        for field in (pendulum, functools.partial(network, params))
    )
    print(f"largest error over a long swing: {abs(true - learned).max():.3f}")
    plot(true, learned, history, args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
