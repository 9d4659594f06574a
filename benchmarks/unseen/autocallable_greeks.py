"""Price and Greeks of a worst-of autocallable note on 4 assets with stochastic volatility: 4,096 paths of 48 steps."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

PATHS, STEPS, ASSETS = 4096, 48, 4
DT, STEPS_PER_COUPON, COUPON = 1 / 24, 6, 0.02


def simulate(market, key):
    """One path of prices, with log-volatility an Ornstein-Uhlenbeck process."""
    spot_noise, own_noise = fn.random.normal(key, (2, STEPS, ASSETS))
    spot_noise = spot_noise @ fnp.linalg.cholesky(market["correlation"]).T
    vol_noise = market["leverage"] * spot_noise + fnp.sqrt(1 - market["leverage"] ** 2) * own_noise
    level = fnp.log(market["volatility"])

    def advance(state, noise):
        log_spot, log_vol = state
        vol = fnp.exp(log_vol)
        log_spot += (market["rate"] - 0.5 * vol**2) * DT + vol * DT**0.5 * noise[0]
        log_vol += market["reversion"] * (level - log_vol) * DT + market["vol_of_vol"] * DT**0.5 * noise[1]
        return (log_spot, log_vol), fnp.exp(log_spot)

    return fn.lax.scan(advance, (fnp.log(market["spot"]), level), (spot_noise, vol_noise))[1]


def above(value, barrier):
    """A barrier smoothed so that pathwise derivatives exist."""
    return fn.nn.sigmoid((value - barrier) / 0.02)


def payoff(path, rate):
    worst = -fn.nn.logsumexp(-100 * path, axis=1) / 100
    fixings = worst[STEPS_PER_COUPON - 1 :: STEPS_PER_COUPON]
    discount = fnp.exp(-rate * DT * STEPS_PER_COUPON * fnp.arange(1, len(fixings) + 1))
    called = above(fixings, 1.0)
    survival = fnp.cumprod(1 - called)
    alive = fnp.concatenate([fnp.ones(1), survival[:-1]])
    flows = alive * (called + COUPON * above(fixings, 0.8))
    knocked_in = 1 - fnp.prod(above(worst, 0.65))
    redemption = 1 - knocked_in * fn.nn.relu(1 - worst[-1])
    return discount @ flows + discount[-1] * survival[-1] * redemption


def price(market, seed):
    keys = fn.random.split(fn.random.key(seed), PATHS)
    values = fn.vmap(lambda key: payoff(simulate(market, key), market["rate"]))(keys)
    return values.mean(), values.std() / PATHS**0.5


def build(rng):
    market = {
        "spot": rng.uniform(0.92, 1.05, ASSETS),
        "volatility": rng.uniform(0.18, 0.32, ASSETS),
        "vol_of_vol": rng.uniform(0.4, 0.8, ASSETS),
        "reversion": rng.uniform(1, 3, ASSETS),
        "leverage": rng.uniform(-0.7, -0.4, ASSETS),
        "correlation": 0.55 + 0.45 * np.eye(ASSETS),
        "rate": 0.03,
    }
    market = {name: np.asarray(value, np.float32) for name, value in market.items()}
    return fn.value_and_grad(price, has_aux=True), (market, np.uint32(rng.integers(2**31)))
