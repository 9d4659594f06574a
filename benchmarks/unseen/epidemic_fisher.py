"""Score and Fisher information of 20 parameters of an SEIR model with 30 regions and 8 age groups, over 120 days."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

REGIONS, AGES, DAYS, KNOTS, DISPERSION = 30, 8, 120, 8, 12.0


def expected_admissions(theta, setting):
    log_beta, log_susceptibility, rest = fnp.split(theta, [KNOTS, KNOTS + AGES])
    latent_period, infectious_period, delay_shape, delay_scale = fnp.exp(rest)
    beta = fnp.exp(fnp.interp(fnp.arange(DAYS), fnp.linspace(0, DAYS - 1, KNOTS), log_beta))
    population, travel = setting["population"], setting["travel"]

    def day(state, today):
        s, e, i = state
        beta, weekend = today
        contacts = fnp.where(weekend, setting["contacts"][1], setting["contacts"][0])
        prevalence = (travel.T @ i) / (travel.T @ population)
        force = beta * fnp.exp(log_susceptibility) * fnp.einsum("rq,ab,qb->ra", travel, contacts, prevalence)
        infected = -s * fnp.expm1(-force)
        onsets = -e * fnp.expm1(-1 / latent_period)
        recovered = -i * fnp.expm1(-1 / infectious_period)
        return (s - infected, e + infected - onsets, i + onsets - recovered), onsets @ setting["severity"]

    seeds = setting["seeds"]
    _, severe = fn.lax.scan(day, (population - 2 * seeds, seeds, seeds), (beta, fnp.arange(DAYS) % 7 >= 5))
    delay = fn.scipy.stats.gamma.pdf(fnp.arange(21) + 0.5, delay_shape, scale=delay_scale)
    return 0.1 + fn.vmap(lambda series: fnp.convolve(series, delay / delay.sum())[:DAYS], 1)(severe)


def step(theta, setting, admissions):
    jacobian, mean = fn.jacfwd(lambda t: (expected_admissions(t, setting),) * 2, has_aux=True)(theta)
    variance = mean + mean**2 / DISPERSION
    log_likelihood = fn.scipy.stats.nbinom.logpmf(admissions, DISPERSION, mean / variance).sum()
    score = fnp.einsum("rtp,rt->p", jacobian, (admissions - mean) / variance)
    return log_likelihood, score, fnp.einsum("rtp,rtq,rt->pq", jacobian, jacobian, 1 / variance)


def build(rng):
    gap = np.abs(np.arange(AGES)[:, None] - np.arange(AGES))
    contacts = np.exp(-gap / 2) * rng.uniform(0.7, 1.3, (2, AGES, AGES))
    setting = {
        "population": rng.uniform(1e4, 8e4, (REGIONS, AGES)),
        "seeds": rng.uniform(5, 40, (REGIONS, AGES)),
        "travel": 0.85 * np.eye(REGIONS) + 0.15 * rng.dirichlet(np.full(REGIONS, 0.3), REGIONS),
        "contacts": contacts * np.array([1, 0.7])[:, None, None],
        "severity": np.geomspace(0.002, 0.12, AGES),
    }
    setting = {name: value.astype(np.float32) for name, value in setting.items()}
    theta = np.log([0.13] * KNOTS + [1.0] * AGES + [3, 5, 3, 2.5]) + 0.1 * rng.standard_normal(20)
    wave = 2 + 60 * np.exp(-(((np.arange(DAYS) - 85) / 25) ** 2))
    admissions = rng.poisson(wave, (REGIONS, DAYS))
    return step, (theta.astype(np.float32), setting, admissions.astype(np.float32))
