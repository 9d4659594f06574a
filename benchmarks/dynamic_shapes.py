"""Trains a small GPT on 200 batches whose lengths vary from 16 to 512, from a cold start.

tinyfn traces it once, with `dynamic_shapes`. JAX either compiles each length, or pads every batch to 512 and masks the
loss. Then tinyfn's steps are timed beside steps that were compiled for their exact lengths.
"""

import argparse
import importlib
import statistics
import time

import numpy as np
from isolation import isolated

LAYERS, WIDTH, HEADS, VOCAB, BATCH = 4, 128, 4, 512, 4
BATCHES, SHORTEST, LONGEST = 200, 16, 512
SHAPES = None, "_, time", "_, time", "_, time"
ROUNDS = 5


def training_step(fn):
    fnp = fn.numpy

    def layer_norm(x):
        return (x - x.mean(-1, keepdims=True)) * fn.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def attention(layer, x):
        batch, length, _ = x.shape
        q, k, v = (part.reshape(batch, length, HEADS, -1) for part in fnp.split(x @ layer["qkv"], 3, axis=-1))
        scores = fnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1], dtype=np.float32)
        weights = fn.nn.softmax(fnp.where(fnp.tri(length, dtype=bool), scores, -fnp.inf))
        return fnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["out"]

    def loss(params, tokens, targets, weights):
        x = params["embed"][tokens] + params["position"][: tokens.shape[1]]
        for layer in params["layers"]:
            x += attention(layer, layer_norm(x))
            x += fn.nn.gelu(layer_norm(x) @ layer["up"]) @ layer["down"]
        log_probs = fn.nn.log_softmax(layer_norm(x) @ params["embed"].T)
        picked = fnp.take_along_axis(log_probs, targets[..., None], axis=-1)[..., 0]
        return -(picked * weights).sum() / weights.sum()

    def step(state, *batch):
        params, mean, variance = state
        value, grads = fn.value_and_grad(loss)(params, *batch)
        mean = fn.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        variance = fn.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, grads)
        params = fn.tree.map(lambda p, m, v: p - 3e-4 * m / (fnp.sqrt(v) + 1e-6), params, mean, variance)
        return (params, mean, variance), value

    return step


def first_state(fn):
    rng = np.random.default_rng(0)

    def normal(rows, columns, scale):
        return fn.numpy.asarray(scale * rng.standard_normal((rows, columns), np.float32))

    def layer():
        shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        return {name: normal(m * WIDTH, n * WIDTH, (m * WIDTH) ** -0.5) for name, (m, n) in shapes.items()}

    params = {"embed": normal(VOCAB, WIDTH, 0.1), "position": normal(LONGEST, WIDTH, 0.1)}
    params["layers"] = [layer() for _ in range(LAYERS)]
    return params, *[fn.tree.map(fn.numpy.zeros_like, params)] * 2


def batches():
    """Each sequence counts up in steps of 1 to 3, which a model can learn."""
    rng = np.random.default_rng(1)
    for length in rng.integers(SHORTEST, LONGEST + 1, BATCHES):
        text = (
            rng.integers(VOCAB, size=(BATCH, 1)) + rng.integers(1, 4, (BATCH, 1)) * np.arange(length + 1)
        ) % VOCAB
        yield (
            text[:, :-1].astype(np.int32),
            text[:, 1:].astype(np.int32),
            np.ones((BATCH, length), np.float32),
        )


def train(library, padded=False, **options):
    """The seconds from the first step to the end of the last, and the last loss."""
    fn = importlib.import_module(library)
    step, state, data = fn.jit(training_step(fn), **options), first_state(fn), list(batches())
    start = time.perf_counter()
    for batch in data:
        if padded:
            batch = [np.pad(x, ((0, 0), (0, LONGEST - x.shape[1]))) for x in batch]
        state, value = step(state, *batch)
    value = float(value)
    return time.perf_counter() - start, value


def train_dynamically():
    return train("tinyfn", dynamic_shapes=SHAPES)


def step_times(every):
    """For every so many of the sorted lengths: the length, a dynamic step's seconds, and an exact step's."""
    import tinyfn

    state, rows = first_state(tinyfn), []
    dynamic = tinyfn.jit(training_step(tinyfn), dynamic_shapes=SHAPES)

    def seconds(step, batch):
        start = time.perf_counter()
        tinyfn.block_until_ready(step(state, *batch))
        return time.perf_counter() - start

    for batch in sorted(batches(), key=lambda batch: batch[0].shape)[every // 2 :: every]:
        steps = dynamic, tinyfn.jit(training_step(tinyfn))
        _warm_up, *rounds = [[seconds(step, batch) for step in steps] for _ in range(ROUNDS + 1)]
        rows.append((batch[0].shape[1], *map(statistics.median, zip(*rounds))))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=4, help="time the steps of one length in so many")
    parser.add_argument("--steps-only", action="store_true", help="leave out the training runs")
    options = parser.parse_args()
    if not options.steps_only:
        own, last = isolated(train_dynamically)
        print(f"{'tinyfn, dynamic_shapes':28}{own:7.1f} s{'':8}  last loss {last:.4f}", flush=True)
        for name, padded in [("JAX, padded to 512", True), ("JAX, compiling each length", False)]:
            seconds, value = isolated(train, "jax", padded)
            print(f"{name:28}{seconds:7.1f} s{seconds / own:7.1f}x  last loss {value:.4f}", flush=True)
            if not np.isclose(value, last, rtol=0.02):
                raise SystemExit("The two libraries did not train the same model.")
    lengths, dynamic, exact = np.array(isolated(step_times, options.every)).T
    ratios = dynamic / exact
    print(" ".join(f"{int(n)}:{ratio:.2f}" for n, ratio in zip(lengths, ratios)))
    print(
        f"A dynamic step over an exact one, at {len(ratios)} lengths: mean {ratios.mean():.2f}x, "
        f"worst {ratios.max():.2f}x, in total {dynamic.sum() / exact.sum():.2f}x"
    )


if __name__ == "__main__":
    main()
