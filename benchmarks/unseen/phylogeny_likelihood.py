"""The gradient of a tree's log-likelihood by Felsenstein pruning: 48 taxa, 1,200 sites, GTR with 4 rates."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

TAXA, SITES = 48, 1200


def rate_matrix(exchange, frequencies):
    upper = fnp.zeros((4, 4)).at[fnp.triu_indices(4, 1)].set(exchange)
    q = (upper + upper.T) * frequencies
    q -= fnp.diag(q.sum(1))
    return q / -(frequencies @ fnp.diag(q))


def log_likelihood(params, children, alignment):
    frequencies = fn.nn.softmax(params["frequencies"])
    q = rate_matrix(fnp.exp(params["exchange"]), frequencies)
    rates = 4 * fn.nn.softmax(params["rates"])
    times = fnp.exp(params["branches"])[:, None] * rates
    transitions = fn.vmap(fn.vmap(lambda t: fn.scipy.linalg.expm(q * t)))(times)

    # State 4 is a gap, which is compatible with every base.
    tips = fnp.concatenate([fnp.eye(4), fnp.ones((1, 4))])[alignment]
    partials = fnp.zeros((2 * TAXA - 1, len(rates), SITES, 4)).at[:TAXA].set(tips[:, None])

    def prune(partials, node):
        parent, pair = node
        left, right = fnp.einsum("crij,crsj->crsi", transitions[pair], partials[pair])
        joint = left * right
        scale = fn.lax.stop_gradient(joint.max(axis=(0, 2)))
        return partials.at[parent].set(joint / scale[:, None]), fnp.log(scale)

    partials, log_scales = fn.lax.scan(prune, partials, (fnp.arange(TAXA, 2 * TAXA - 1), children))
    return fnp.sum(fnp.log((partials[-1] @ frequencies).mean(0)) + log_scales.sum(0))


def build(rng):
    roots, children = list(range(TAXA)), []
    for parent in range(TAXA, 2 * TAXA - 1):
        children.append([roots.pop(rng.integers(len(roots))) for _ in range(2)])
        roots.append(parent)
    sequences = np.zeros((2 * TAXA - 1, SITES), np.int32)
    sequences[-1] = rng.integers(4, size=SITES)
    for parent, pair in reversed(list(enumerate(children, TAXA))):
        mutated = rng.random((2, SITES)) < 0.08
        sequences[pair] = np.where(mutated, rng.integers(4, size=(2, SITES)), sequences[parent])
    alignment = np.where(rng.random((TAXA, SITES)) < 0.03, 4, sequences[:TAXA])
    params = {
        "branches": -2.3 + 0.4 * rng.standard_normal(2 * TAXA - 2, np.float32),
        "exchange": 0.4 * rng.standard_normal(6, np.float32),
        "frequencies": 0.2 * rng.standard_normal(4, np.float32),
        "rates": np.array([-1.5, -0.5, 0.2, 1.0], np.float32),
    }
    return fn.value_and_grad(log_likelihood), (params, np.array(children, np.int32), alignment)
