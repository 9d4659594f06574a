"""A small transformer, and the ways to lay out its training on a mesh."""

import numpy as np
from meshes import mesh_of, on

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import nn, optim

WIDTH, HEADS, VOCAB, BATCH, LENGTH, STEPS = (
    16,
    4,
    32,
    8,
    7,
    20,
)  # Only activations have a size with a factor of 7.
SHAPES = {
    "embed": (VOCAB, WIDTH),
    "gain": (WIDTH,),
    "qkv": (WIDTH, 3, HEADS, WIDTH // HEADS),
    "out": (HEADS, WIDTH // HEADS, WIDTH),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
}
BY_TENSOR = {"qkv": (None, None, "model"), "out": ("model",), "up": (None, "model"), "down": ("model",)}
# The sizes of the mesh, and the spec of each weight.
LAYOUTS = {
    "data-parallel": ({"data": 4}, {}),
    "data by tensor": ({"data": 2, "model": 2}, BY_TENSOR),
    "fully sharded": ({"data": 4}, dict.fromkeys(SHAPES, ("data",))),
}
optimizer = optim.adamw(1e-2)


def loss(params, tokens):
    x = params["embed"][tokens[:, :-1]]
    q, k, v = fnp.einsum("btd,dkhe->kbthe", nn.standardize(x) * params["gain"], params["qkv"])
    scores = fnp.where(fnp.tri(LENGTH, dtype=bool), fnp.einsum("bqhe,bkhe->bhqk", q, k) / 2, -fnp.inf)
    x += fnp.einsum("bqhe,hed->bqd", fnp.einsum("bhqk,bkhe->bqhe", nn.softmax(scores), v), params["out"])
    x += nn.gelu(nn.standardize(x) @ params["up"]) @ params["down"]
    return -fnp.take_along_axis(nn.log_softmax(x @ params["embed"].T), tokens[:, 1:, None], -1).mean()


def step(params, state, tokens):
    value, gradients = fn.value_and_grad(loss)(params, tokens)
    updates, state = optimizer.update(gradients, state, params)
    return optim.apply_updates(params, updates), state, value


def train(layout=None, steps=STEPS):
    """The losses, and the last weights and optimiser state. Only where the arrays start depends on `layout`."""
    rng, losses = np.random.default_rng(0), []
    params = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    rows = None
    if layout:
        sizes, specs = LAYOUTS[layout]
        mesh = mesh_of(**sizes)
        params = fn.device_put(params, {name: on(mesh, *specs.get(name, ())) for name in SHAPES})
        rows = on(mesh, "data")
    state, jitted = optimizer.init(params), fn.jit(step, donate_argnums=(0, 1))
    for _ in range(steps):
        tokens = (rng.integers(VOCAB, size=(BATCH, 1)) + np.arange(LENGTH + 1)) % VOCAB
        params, state, value = jitted(params, state, fn.device_put(tokens, rows))
        losses.append(float(value))
    return losses, params, state
