"""An Aiyagari economy's supply of capital at 4 interest rates: endogenous grid points, 7 incomes by 200 assets."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3

INCOMES, POINTS, DISCOUNT, CAPITAL_SHARE, DEPRECIATION = 7, 200, 0.94, 0.36, 0.08


def fixed_point(update, start, distance, tolerance):
    def unfinished(state):
        old, new, count = state
        return (distance(old, new) > tolerance) & (count < 1000)

    def iterate(state):
        _, new, count = state
        return new, update(new), count + 1

    return fn.lax.while_loop(unfinished, iterate, (start, update(start), 0))[1]


def stationary_economy(rate, aversion, assets, productivity, transition):
    intensity = (CAPITAL_SHARE / (rate + DEPRECIATION)) ** (1 / (1 - CAPITAL_SHARE))
    wage = (1 - CAPITAL_SHARE) * intensity**CAPITAL_SHARE
    cash = (1 + rate) * assets + wage * productivity[:, None]

    def euler(consumption):
        today = (DISCOUNT * (1 + rate) * transition @ consumption**-aversion) ** (-1 / aversion)
        return cash - fn.vmap(fnp.interp, (0, 0, None))(cash, today + assets, assets)

    consumption = fixed_point(euler, 0.1 * cash, lambda a, b: fnp.abs(b / a - 1).max(), 1e-5)

    # Savings between two grid points are split between them so as to keep the mean.
    savings = fnp.clip(cash - consumption, assets[0], assets[-1])
    below = fnp.clip(fnp.searchsorted(assets, savings) - 1, 0, POINTS - 2)
    share = (savings - assets[below]) / (assets[below + 1] - assets[below])
    rows = fnp.arange(INCOMES)[:, None]

    def forward(mass):
        moved = fnp.zeros_like(mass).at[rows, below].add((1 - share) * mass)
        return transition.T @ moved.at[rows, below + 1].add(share * mass)

    uniform = fnp.full(cash.shape, 1 / cash.size)
    mass = fixed_point(forward, uniform, lambda a, b: fnp.abs(a - b).sum(), 1e-5)
    households = mass.sum(0)
    capital = households @ assets
    lorenz = fnp.cumsum(households * assets) / capital
    gini = 1 - households @ (lorenz + fnp.pad(lorenz[:-1], (1, 0)))
    return {"consumption": consumption, "mass": mass, "capital": capital, "gini": gini}


def build(rng):
    log_income = np.linspace(-1, 1, INCOMES)
    transition = np.exp(-0.5 * ((log_income - rng.uniform(0.85, 0.9) * log_income[:, None]) / 0.22) ** 2)
    args = (
        np.linspace(0.01, 0.04, 4),
        rng.uniform(1.8, 2.2),
        np.geomspace(0.25, 60.25, POINTS) - 0.25,
        np.exp(log_income),
        transition / transition.sum(1, keepdims=True),
    )
    step = fn.vmap(stationary_economy, (0, None, None, None, None))
    return step, tuple(np.asarray(arg, np.float32) for arg in args)
