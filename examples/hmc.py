"""Hamiltonian Monte Carlo on a banana-shaped density: many chains, their warm-up and all, in one program."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import Array, lax, random

CHAINS, LEAPS, WARM_UP, TARGET_ACCEPTANCE = 16, 24, 500, 0.9
EXACT_DEVIATIONS = (2, 3**0.5)


def log_density(position: Array) -> Array:
    """x is normal with deviation 2, and y is normal about x^2 / 4 - 1 with deviation 1. Both means are 0."""
    x, y = position
    return -(x**2) / 8 - (y - x**2 / 4 + 1) ** 2 / 2


def transition(position: Array, key: Array, size: Array) -> tuple[Array, Array]:
    """The chain's next position, and the probability with which the proposal was accepted."""
    for_momentum, for_size, for_choice = random.split(key, 3)
    size *= random.uniform(for_size, minval=0.5, maxval=1.5)  # A fixed length could resonate with an orbit.

    def leap(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        q, p = state
        q += size / 2 * p
        p += size * fn.grad(log_density)(q)
        return q + size / 2 * p, p

    def energy(q: Array, p: Array) -> Array:
        return p @ p / 2 - log_density(q)

    start = position, random.normal(for_momentum, position.shape)
    end = lax.fori_loop(0, LEAPS, leap, start)
    acceptance = fnp.nan_to_num(fnp.minimum(1, fnp.exp(energy(*start) - energy(*end))))
    return fnp.where(random.uniform(for_choice) < acceptance, end[0], position), acceptance


@fn.jit(static_argnames="count")
def sample(key: Array, count: int) -> tuple[Array, Array]:
    """Positions as (draw, chain, 2), and acceptances. The chains share a step size, tuned during warm-up."""

    def draw(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        positions, size = carry
        keys = random.split(random.fold_in(key, number), CHAINS)
        positions, acceptances = fn.vmap(transition, (0, 0, None))(positions, keys, size)
        size *= fnp.exp(fnp.where(number < WARM_UP, 0.2, 0) * (acceptances.mean() - TARGET_ACCEPTANCE))
        return (positions, size), (positions, acceptances)

    _, (positions, acceptances) = lax.scan(draw, (fnp.zeros((CHAINS, 2)), 0.1), fnp.arange(WARM_UP + count))
    return positions[WARM_UP:], acceptances[WARM_UP:]


def plot(points: np.ndarray, path: str) -> None:
    figure, (joint, marginal) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    x, y = np.linspace(-8, 8, 200), np.linspace(-5, 13, 200)
    joint.plot(*points[:: 1 + len(points) // 5000].T, ".", markersize=2, alpha=0.4)
    joint.contour(
        x, y, log_density(fnp.array(np.meshgrid(x, y))), [-4.5, -2, -0.5], colors="k", linestyles="-"
    )
    joint.set(xlabel="x", ylabel="y", title="Samples, and contours of the exact density")
    marginal.hist(points[:, 0], bins=60, density=True, label="samples")
    marginal.plot(x, np.exp(-(x**2) / 8) / np.sqrt(8 * np.pi), "k", label="exact")
    marginal.set(xlabel="x", ylabel="density", title="The marginal of x")
    marginal.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4000, help="for each chain")
    parser.add_argument("--plot", default="hmc.png")
    args = parser.parse_args()
    positions, acceptances = sample(random.key(0), args.draws)
    points = np.asarray(positions).reshape(-1, 2)
    print(f"{len(points)} samples, {acceptances.mean():.0%} accepted")
    for name, values, exact in zip("xy", points.T, EXACT_DEVIATIONS):
        print(f"{name}: mean {values.mean():.3f} (exact 0), deviation {values.std():.3f} (exact {exact:.3f})")
    plot(points, args.plot)
    print(f"saved {args.plot}")


if __name__ == "__main__":
    main()
