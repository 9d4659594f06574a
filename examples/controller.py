"""Trains a controller that swings a pendulum up, exports it, and runs it from a C program that has no Python.

The motor is too weak to lift the pendulum, so the controller has to learn to rock it. Training differentiates through
a simulation. controller.c has a simulation of its own, and is built with the C compiler `cc`, or that in $CC.
"""

import argparse
import itertools
import os
import shlex
import subprocess
from pathlib import Path

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, optim, random

Params = list[tuple[Array, Array]]
SIZES, BATCH = [3, 32, 32, 1], 64
GRAVITY, MOST_TORQUE = (
    9.81,
    5.0,
)  # Both as angular accelerations. The angle is 0 when the pendulum is upright.
STEP_SECONDS, HORIZON = 0.05, 100

optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adam(1e-2))


def initial_params(key: Array) -> Params:
    layers = zip(random.split(key, len(SIZES) - 1), itertools.pairwise(SIZES))
    return [(random.normal(key, (m, n)) / m**0.5, fnp.zeros(n)) for key, (m, n) in layers]


def torque(params: Params, angle: Array, speed: Array) -> Array:
    x = fnp.stack([fnp.cos(angle), fnp.sin(angle), speed / 4])
    for w, b in params:
        x = fnp.tanh(x @ w + b)
    return MOST_TORQUE * x[0]


def cost(params: Params, angle: Array, speed: Array) -> Array:
    """How far the pendulum is from standing still at the top, on average over one run."""

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        angle, speed = state
        speed += STEP_SECONDS * (GRAVITY * fnp.sin(angle) + torque(params, angle, speed))
        angle += STEP_SECONDS * speed
        lacking_energy = 1 - fnp.cos(angle) - speed**2 / (2 * GRAVITY)
        return (angle, speed), 1 - fnp.cos(angle) + lacking_energy**2 + 0.02 * speed**2

    return lax.scan(step, (angle, speed), length=HORIZON)[1].mean()


@fn.jit
def train_step(params: Params, state: optim.OptState, key: Array) -> tuple[Params, optim.OptState, Array]:
    angles, speeds = random.uniform(key, (2, BATCH), minval=-fnp.pi, maxval=fnp.pi)
    loss, slopes = fn.value_and_grad(lambda p: fn.vmap(cost, (None, 0, 0))(p, angles, speeds).mean())(params)
    updates, state = optimizer.update(slopes, state, params)
    return optim.apply_updates(params, updates), state, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400, help="of training")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/controller"), help="for the files that it makes"
    )
    options = parser.parse_args()

    params = initial_params(random.key(0))
    state = optimizer.init(params)
    for step in range(options.steps):
        params, state, loss = train_step(params, state, random.key(1 + step))
        if step % 100 == 0:
            print(f"step {step}: cost {loss:.3f}", flush=True)

    def policy(angle: Array, speed: Array) -> Array:
        return torque(params, angle, speed)

    exported = fn.export.to_c(policy, 0.0, 0.0, path=options.folder, name="policy")
    print(f"Wrote {exported.header} and {exported.object_file}", flush=True)
    compiler, program = shlex.split(os.environ.get("CC", "cc")), options.folder.resolve() / "controller"
    sources = Path(__file__).with_suffix(".c"), exported.object_file
    subprocess.run([*compiler, "-I", options.folder, *sources, "-lm", "-o", program], check=True)
    raise SystemExit(subprocess.run([program]).returncode)


if __name__ == "__main__":
    main()
