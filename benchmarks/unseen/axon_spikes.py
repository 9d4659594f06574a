"""An action potential along 32 Hodgkin-Huxley axons of 64 compartments: 320 implicit steps of the cable equation."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 2e-3

AXONS, COMPARTMENTS, STEPS, DT = 32, 64, 320, 0.025
REVERSAL = {"sodium": 50.0, "potassium": -77.0, "leak": -54.4}


def exprel(x):
    """x / (exp(x) - 1), continued through zero."""
    small = fnp.abs(x) < 1e-4
    return fnp.where(small, 1 - x / 2, x / fnp.expm1(fnp.where(small, 1, x)))


def gate_rates(v):
    return {
        "m": (exprel(-(v + 40) / 10), 4 * fnp.exp(-(v + 65) / 18)),
        "h": (0.07 * fnp.exp(-(v + 65) / 20), fn.nn.sigmoid((v + 35) / 10)),
        "n": (0.1 * exprel(-(v + 55) / 10), 0.125 * fnp.exp(-(v + 65) / 80)),
    }


def relax(gate, opening, closing):
    steady = opening / (opening + closing)
    return steady + (gate - steady) * fnp.exp(-DT * (opening + closing))


def simulate(densities, coupling, stimulus, electrodes):
    lower, upper = fnp.pad(coupling, (1, 0)), fnp.pad(coupling, (0, 1))

    def advance(state, time):
        v, gates = state
        gates = {name: relax(gates[name], *rates) for name, rates in gate_rates(v).items()}
        g = {
            "sodium": densities["sodium"] * gates["m"] ** 3 * gates["h"],
            "potassium": densities["potassium"] * gates["n"] ** 4,
            "leak": densities["leak"],
        }
        drive = v / DT + sum(g[name] * REVERSAL[name] for name in g)
        drive = drive.at[0].add(fnp.where(time < 0.51, stimulus, 0))
        diagonal = 1 / DT + sum(g.values()) + lower + upper
        v = fn.lax.linalg.tridiagonal_solve(-lower, diagonal, -upper, drive[:, None])[:, 0]
        membrane_current = fnp.diff(fnp.pad(coupling * fnp.diff(v), 1))
        return (v, gates), (v[::16], electrodes @ membrane_current)

    rest = fnp.full(COMPARTMENTS, -65.0)
    gates = {name: a / (a + b) for name, (a, b) in gate_rates(rest).items()}
    return fn.lax.scan(advance, (rest, gates), DT * fnp.arange(STEPS))[1]


def step(densities, coupling, stimulus, depth):
    along = fnp.arange(COMPARTMENTS) - fnp.linspace(8, 56, 4)[:, None]
    electrodes = 1 / fnp.hypot(along, depth[:, None, None])
    traces, potentials = fn.vmap(simulate)(densities, coupling, stimulus, electrodes)
    return traces, potentials.sum(0)


def build(rng):
    def around(value, *shape):
        return (value * rng.uniform(0.85, 1.15, (AXONS, *shape))).astype(np.float32)

    typical = {"sodium": 120, "potassium": 36, "leak": 0.3}
    densities = {name: around(value, COMPARTMENTS) for name, value in typical.items()}
    return step, (densities, around(25, COMPARTMENTS - 1), around(500), around(4))
