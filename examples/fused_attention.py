"""Causal attention as a custom kernel, which never stores the scores and skips the masked half of them.

The method is the online softmax of Milakov and Gimelshein (2018), applied to attention as by Dao et al. (2022).
"""

import argparse
import time

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import kernels, random

BLOCK = 64


def grid(q, *others):
    heads, length, _ = q.shape
    if length % BLOCK:
        raise ValueError(f"the length, {length}, must be a multiple of {BLOCK}")
    return heads, length // BLOCK


def rows(x, head, block):
    return kernels.load(x, head, (block * BLOCK, BLOCK))


def scores(q, k, i, j):
    """Of block i of the queries against block j of the keys."""
    visible = i * BLOCK + fnp.arange(BLOCK)[:, None] >= j * BLOCK + fnp.arange(BLOCK)
    return fnp.where(visible, q @ k.T * q.shape[-1] ** -0.5, -fnp.inf)


@kernels.kernel(grid)
def forward(point, q, k, v):
    """A block of the result, and the logarithm of each of its rows' softmax denominators."""
    head, i = point
    queries = rows(q, head, i)

    def step(j, state):
        top, total, weighted = state
        s = scores(queries, rows(k, head, j), i, j)
        new_top = fnp.maximum(top, s.max(1, keepdims=True))
        weights, rescale = fnp.exp(s - new_top), fnp.exp(top - new_top)
        return (
            new_top,
            total * rescale + weights.sum(1, keepdims=True),
            weighted * rescale + weights @ rows(v, head, j),
        )

    nothing = fnp.zeros((BLOCK, 1))
    top, total, weighted = kernels.loop(
        i + 1, step, (nothing - fnp.inf, nothing, fnp.zeros((BLOCK, v.shape[-1])))
    )
    return weighted / total, top + fnp.log(total)


@kernels.kernel(grid)
def backward(point, q, k, v, log_total, expected, cotangent):
    """The gradients for one block of the queries, and for the same block of the keys and values."""
    head, own = point

    def gradients(i, j):
        weights = fnp.exp(scores(rows(q, head, i), rows(k, head, j), i, j) - rows(log_total, head, i))
        d_weights = rows(cotangent, head, i) @ rows(v, head, j).T
        return weights, weights * (d_weights - rows(expected, head, i)) * q.shape[-1] ** -0.5

    def from_earlier_keys(j, dq):
        return dq + gradients(own, j)[1] @ rows(k, head, j)

    def from_later_queries(n, sums):
        weights, d_scores = gradients(own + n, own)
        return sums[0] + d_scores.T @ rows(q, head, own + n), sums[1] + weights.T @ rows(
            cotangent, head, own + n
        )

    dq, dk, dv = (fnp.zeros((BLOCK, x.shape[-1])) for x in (q, k, v))
    return kernels.loop(own + 1, from_earlier_keys, dq), *kernels.loop(
        q.shape[1] // BLOCK - own, from_later_queries, (dk, dv)
    )


def joined(tiles):
    return tiles.reshape(len(tiles), -1, tiles.shape[-1])


def with_residuals(q, k, v):
    results = forward(q, k, v)
    return results, (q, k, v, *map(joined, results))


def pull_back(residuals, cotangents):
    q, k, v, out, log_total = residuals
    cotangent, d_log_total = map(joined, cotangents)
    expected = (cotangent * out).sum(-1, keepdims=True) - d_log_total
    return tuple(map(joined, backward(q, k, v, log_total, expected, cotangent)))


forward.defvjp(with_residuals, pull_back)


def fused(q, k, v):
    """Each operand is (heads, length, depth)."""
    return joined(forward(q, k, v)[0])


def written_out(q, k, v):
    s = q @ k.mT * q.shape[-1] ** -0.5
    return tinyfn.nn.softmax(fnp.where(fnp.tri(q.shape[1], dtype=bool), s, -fnp.inf)) @ v


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=2048)
    operands = random.normal(random.key(0), (3, 4, parser.parse_args().length, 64))
    found = []
    for attention in (written_out, fused):
        step = tinyfn.jit(tinyfn.grad(lambda x, attention=attention: fnp.sin(attention(*x)).sum()))
        found.append(step(operands).block_until_ready())
        start = time.perf_counter()
        step(operands).block_until_ready()
        seconds, memory = time.perf_counter() - start, step.lower(operands).compile().memory_analysis()
        print(
            f"{attention.__name__:12} {seconds * 1e3:8.1f} ms {memory.temp_size_in_bytes / 1e6:8.1f} MB of temporaries"
        )
    print(f"largest difference between the gradients: {abs(found[0] - found[1]).max():.1e}")


if __name__ == "__main__":
    main()
