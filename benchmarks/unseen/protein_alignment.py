"""Smooth Smith-Waterman scores of 16 proteins against a query of 120 residues, and their gradient in the scoring."""

import numpy as np

import tinyfn as fn
import tinyfn.numpy as fnp

TOLERANCE = 1e-3

TARGETS, QUERY_LENGTH, MAX_LENGTH, IMPOSSIBLE = 16, 120, 150, -1e9


def soft_maximum(*options):
    return fn.nn.logsumexp(fnp.stack(options), axis=0)


def shift(row):
    return fnp.pad(row[:-1], (1, 0), constant_values=IMPOSSIBLE)


def align(scoring, query, target, length):
    """The log-partition function over local alignments with affine gaps, swept by anti-diagonals."""
    similarity = scoring["substitution"][query[:, None], target]
    similarity = fnp.where(fnp.arange(len(target)) < length, similarity, IMPOSSIBLE)
    i, j = fnp.indices(similarity.shape)
    diagonals = fnp.full((len(query) + len(target) - 1, len(query)), IMPOSSIBLE).at[i + j, i].set(similarity)
    opening, extension = scoring["open"], scoring["extend"]

    def sweep(state, scores):
        older, (match, insert, delete) = state
        current = (
            scores + soft_maximum(fnp.zeros_like(scores), *map(shift, older)),
            soft_maximum(match - opening, insert - extension),
            shift(soft_maximum(match - opening, insert - opening, delete - extension)),
        )
        return (state[1], current), current[0]

    empty = (fnp.full(len(query), IMPOSSIBLE),) * 3
    return fn.nn.logsumexp(fn.lax.scan(sweep, (empty, empty), diagonals)[1])


def loss(scoring, query, targets, lengths, homologous):
    scores = fn.vmap(align, (None, None, 0, 0))(scoring, query, targets, lengths)
    logits = (scores - 30) / 20
    return -fnp.mean(fn.nn.log_sigmoid(fnp.where(homologous, logits, -logits))), scores


def build(rng):
    query = rng.integers(20, size=QUERY_LENGTH, dtype=np.int32)
    targets = rng.integers(20, size=(TARGETS, MAX_LENGTH), dtype=np.int32)
    homologous = np.arange(TARGETS) % 2 == 0
    for row in np.flatnonzero(homologous):
        kept = query[rng.random(QUERY_LENGTH) > 0.05]
        conserved = np.flatnonzero(rng.random(len(kept)) < 0.5)
        targets[row, conserved + rng.integers(20)] = kept[conserved]
    noise = 0.2 * rng.standard_normal((20, 20), np.float32)
    scoring = {
        "substitution": 2.8 * np.eye(20, dtype=np.float32) - 0.7 + noise + noise.T,
        "open": np.float32(4),
        "extend": np.float32(0.6),
    }
    lengths = rng.integers(110, MAX_LENGTH + 1, TARGETS, dtype=np.int32)
    return fn.value_and_grad(loss, has_aux=True), (scoring, query, targets, lengths, homologous)
