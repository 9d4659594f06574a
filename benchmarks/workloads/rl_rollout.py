"""128 steps of 128 self-resetting cart-poles under a Gaussian policy, and the discounted returns."""

from typing import NamedTuple

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

ENVS, STEPS, TIME_LIMIT, DT = 128, 128, 40, 0.02


class State(NamedTuple):
    physics: fn.Array  # cart position, pole angle, and their rates
    age: fn.Array


def reset(key):
    return State(fn.random.uniform(key, (4,), minval=-0.05, maxval=0.05), fnp.int32(0))


def advance(key, state, action):
    _, angle, speed, spin = state.physics
    sin, cos = fnp.sin(angle), fnp.cos(angle)
    push = (10 * fnp.clip(action, -1, 1) + 0.05 * spin**2 * sin) / 1.1
    torque = (9.8 * sin - cos * push) / (2 / 3 - cos**2 / 22)
    state = State(
        state.physics + DT * fnp.stack([speed, spin, push - torque * cos / 22, torque]), state.age + 1
    )
    done = (fnp.abs(state.physics[1]) > 0.2) | (state.age >= TIME_LIMIT)
    return fn.lax.cond(done, lambda: reset(key), lambda: state), cos - 0.1 * action**2, done


def policy(params, x):
    for w, b in params[:-1]:
        x = fnp.tanh(x @ w + b)
    w, b = params[-1]
    return (x @ w + b)[0]


def rollout(params, key):
    def act(state, key):
        action_key, reset_key = fn.random.split(key)
        action = policy(params, state.physics) + 0.5 * fn.random.normal(action_key)
        new_state, reward, done = advance(reset_key, state, action)
        return new_state, (state.physics, action, reward, done)

    def discount(future, outcome):
        reward, done = outcome
        total = reward + 0.99 * fnp.where(done, 0.0, future)
        return total, total

    keys = fn.random.split(key, STEPS + 1)
    _, (observations, actions, rewards, dones) = fn.lax.scan(act, reset(keys[0]), keys[1:])
    return observations, actions, fn.lax.scan(discount, 0.0, (rewards, dones), reverse=True)[1]


def step(params, seed):
    return fn.vmap(rollout, in_axes=(None, 0))(params, fn.random.split(fn.random.key(seed), ENVS))


def build(rng):
    def normal(*shape, scale):
        return (scale * rng.standard_normal(shape)).astype(np.float32)

    params = [
        (normal(m, n, scale=0.7 * m**-0.5), normal(n, scale=0.05)) for m, n in [(4, 32), (32, 32), (32, 1)]
    ]
    return step, (params, np.array(rng.integers(2**32), np.uint32))
