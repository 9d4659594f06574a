"""Times eight kernels on tinyfn, JAX, and PyTorch both eager and compiled. It needs the `reference` extra.

Each has its own process, and they are timed in turn, round by round. Answers are checked against tinyfn's.
"""

import argparse
import importlib
import math
import multiprocessing
import statistics
import time

import numpy as np

ROUNDS, ROUND_SECONDS, SETTLE_SECONDS = 7, 0.15, 0.25  # OpenMP's threads spin for 0.2 s after their work.
SHAPES = {
    "matmul": [(1024, 1024), (1024, 1024)],
    "conv, channels last": [(16, 32, 32, 64), (3, 3, 64, 64)],
    "conv, channels first": [(16, 64, 32, 32), (64, 64, 3, 3)],
    "causal attention": [(8, 512, 64)] * 3,
    "softmax": [(2048, 1024)],
    "elementwise chain": [(2**22,)] * 2,
    "row sums": [(4096, 2048)],
    "MLP gradient": [(784, 512), (512, 256), (256, 10), (128, 784)],
}


def like_jax(library, name, data):
    lib = importlib.import_module(library)
    xp, conv = lib.numpy, lib.lax.conv_general_dilated

    def attention(q, k, v):
        return (
            lib.nn.softmax(xp.where(xp.tri(q.shape[1], dtype=bool), q @ k.mT * q.shape[2] ** -0.5, -xp.inf))
            @ v
        )

    def loss(a, b, c, x):
        return (xp.tanh(xp.tanh(x @ a / 28) @ b / 22) @ c).mean()

    function = {
        "matmul": xp.matmul,
        "conv, channels last": lambda x, w: conv(
            x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        "conv, channels first": lambda x, w: conv(x, w, (1, 1), "SAME"),
        "causal attention": attention,
        "softmax": lib.nn.softmax,
        "elementwise chain": lambda x, y: xp.tanh(x) * xp.exp(-0.5 * y * y) + xp.log(1 + x * x),
        "row sums": lambda x: x.sum(1),
        "MLP gradient": lib.grad(loss, (0, 1, 2)),
    }[name]
    function, args = lib.jit(function), lib.device_put(data)
    return lambda: lib.block_until_ready(function(*args))


def like_torch(library, name, data):
    import torch
    from torch.nn import functional

    args = list(map(torch.from_numpy, data))
    if name == "conv, channels last":
        args[1] = args[1].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    function = {
        "matmul": torch.matmul,
        "conv, channels last": lambda x, w: functional.conv2d(x.permute(0, 3, 1, 2), w, padding=1).permute(
            0, 2, 3, 1
        ),
        "conv, channels first": lambda x, w: functional.conv2d(x, w, padding=1),
        "causal attention": lambda *qkv: functional.scaled_dot_product_attention(
            *(x[None] for x in qkv), is_causal=True
        )[0],
        "softmax": lambda x: x.softmax(-1),
        "elementwise chain": lambda x, y: x.tanh() * (-0.5 * y * y).exp() + (1 + x * x).log(),
        "row sums": lambda x: x.sum(1),
        "MLP gradient": lambda a, b, c, x: (((x @ a / 28).tanh() @ b / 22).tanh() @ c).mean(),
    }[name]
    function = torch.compile(function) if library == "torch compiled" else function
    if name != "MLP gradient":
        return lambda: function(*args)
    weights = [x.requires_grad_() for x in args[:3]]
    return lambda: torch.autograd.grad(function(*args), weights)


def serve(library, pipe):
    while name := pipe.recv():
        rng = np.random.default_rng(0)
        data = [rng.standard_normal(shape, np.float32) for shape in SHAPES[name]]
        call = (like_torch if library.startswith("torch") else like_jax)(library, name, data)
        result = call()
        pipe.send(np.asarray(result[0] if isinstance(result, tuple) else result))
        for _ in range(ROUNDS):
            pipe.recv()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                call()
                calls += 1
            pipe.send(elapsed / calls)


def ask(pipe, message):
    time.sleep(SETTLE_SECONDS)
    pipe.send(message)
    return pipe.recv()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SHAPES)
    names, context, pipes = parser.parse_args().names, multiprocessing.get_context("spawn"), {}
    for library in ("tinyfn", "jax", "torch eager", "torch compiled"):
        pipes[library], theirs = context.Pipe()
        context.Process(target=serve, args=(library, theirs)).start()
        theirs.close()
    print(f"{'ms':22}{''.join(f'{library:>16}' for library in pipes)}{'best peer / tinyfn':>20}")
    ratios = []
    for name in names:
        ours, *others = (ask(pipe, name) for pipe in pipes.values())
        for other in others:
            assert np.linalg.norm(ours - other) < 1e-4 * np.linalg.norm(other), name
        rounds = [[ask(pipe, True) for pipe in pipes.values()] for _ in range(ROUNDS)]
        medians = list(map(statistics.median, zip(*rounds)))
        ratios.append(min(medians[1:]) / medians[0])
        print(f"{name:22}{''.join(f'{1e3 * x:16.2f}' for x in medians)}{ratios[-1]:19.2f}x", flush=True)
    for pipe in pipes.values():
        pipe.send(None)
    print(f"geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}x")


if __name__ == "__main__":
    main()
