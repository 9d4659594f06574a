"""Trains a vision transformer on scikit-learn's handwritten digits, fully sharded.

    python examples/fsdp.py
    TINYFN_NUM_CPU_DEVICES=4 python examples/fsdp.py
    mpiexec -n 2 python examples/fsdp.py

Each device keeps its share of every weight and of the optimiser's state, from their creation on. A layer's
weights are gathered where they are used, and its gradients are summed straight into the shares.
"""

import numpy as np
from sklearn.datasets import load_digits

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax, nn, optim, random

STEPS, BATCH, HELD_OUT, WIDTH = 300, 64, 448, 32  # The number of devices must divide 8.
LAYERS, HEADS, ROWS = 2, 4, 8  # Each of an image's rows is a token.
BLOCK = {"qkv": (1, 3), "out": (1, 1), "up": (1, 2), "down": (2, 1)}
SPECS = {"embed": P("data"), "position": P("data"), "blocks": P(None, "data"), "classify": P("data")}

optimizer = optim.adamw(optim.cosine_decay_schedule(1e-2, STEPS))


@fn.jit(out_shardings=SPECS)
def initial_params(key):
    keys = iter(random.split(key, 3 + len(BLOCK)))

    def normal(*shape):
        return random.normal(next(keys), shape) / shape[-2] ** 0.5

    blocks = {name: normal(LAYERS, m * WIDTH, n * WIDTH) / 2 for name, (m, n) in BLOCK.items()}
    ends = {"embed": normal(8, WIDTH), "position": normal(ROWS, WIDTH), "classify": normal(WIDTH, 10)}
    return ends | {"blocks": blocks}


@fn.checkpoint  # The backward pass gathers the weights again, so only one layer's are ever whole.
def block(x, shares):
    w = lax.with_sharding_constraint(shares, P())
    q, k, v = fnp.split((nn.standardize(x) @ w["qkv"]).reshape(len(x), ROWS, 3 * HEADS, -1), 3, axis=2)
    x += nn.dot_product_attention(q, k, v).reshape(x.shape) @ w["out"]
    return x + nn.gelu(nn.standardize(x) @ w["up"]) @ w["down"], None


def predict(params, images):
    x, _ = lax.scan(block, images @ params["embed"] + params["position"], params["blocks"])
    return nn.standardize(x.mean(1)) @ params["classify"]


def loss(params, images, labels):
    return -fnp.take_along_axis(nn.log_softmax(predict(params, images)), labels[:, None], 1).mean()


@fn.jit(donate_argnums=(0, 1))
def train_step(params, state, images, labels):
    value, gradients = fn.value_and_grad(loss)(params, images, labels)
    updates, state = optimizer.update(gradients, state, params)
    return optim.apply_updates(params, updates), state, value


@fn.jit
def accuracy(params, images, labels):
    return (predict(params, images).argmax(-1) == labels).mean()


def report(text):
    if fn.process_index() == 0:
        print(text, flush=True)


def main():
    fn.distributed.initialize()
    fn.set_mesh(fn.make_mesh((fn.device_count(),), ("data",)))
    report(f"devices: {fn.device_count()}, processes: {fn.process_count()}")
    pixels, labels = load_digits(return_X_y=True)
    images = pixels.reshape(-1, ROWS, 8) / 8 - 1

    def batch(rows):
        return fn.device_put((images[rows], labels[rows]), P("data"))

    rng = np.random.default_rng(0)  # Every process draws the same rows.
    test, train = np.split(rng.permutation(len(labels)), [HELD_OUT])
    params = initial_params(random.key(0))
    state = optimizer.init(params)
    for step in range(STEPS):
        params, state, value = train_step(params, state, *batch(rng.choice(train, BATCH)))
        if step % 50 == 0:
            report(f"step {step:3}: loss {value:.4f}")
    arrays = fn.tree.leaves((params, state))
    held = sum(x.addressable_data(0).nbytes for x in arrays) / sum(x.nbytes for x in arrays)
    report(f"each device holds {held:.0%} of the weights and optimiser state")
    report(f"test accuracy: {accuracy(params, *batch(test)):.1%}")


if __name__ == "__main__":
    main()
