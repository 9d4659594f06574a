"""Trains a convolutional network on scikit-learn's handwritten digits, with each batch split between all devices.

    python examples/data_parallel.py
    TINYFN_NUM_CPU_DEVICES=4 python examples/data_parallel.py
    mpiexec -n 2 python examples/data_parallel.py

The step is written for one device. Where its arguments are decides how it runs.
"""

import numpy as np
from sklearn.datasets import load_digits

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import NamedSharding, P, nn, optim, random

STEPS, BATCH, HELD_OUT = 300, 96, 480  # The number of devices must divide the last two.
CHANNELS = 16

optimizer = optim.adamw(optim.cosine_decay_schedule(1e-2, STEPS))


def initial_params(key):
    shapes = [(3, 3, 1, CHANNELS), (3, 3, CHANNELS, CHANNELS), (16 * CHANNELS, 10)]
    layers = zip(random.split(key, len(shapes)), shapes)
    return [(nn.initializers.he_normal()(key, shape), fnp.zeros(shape[-1])) for key, shape in layers]


def predict(params, x):
    for (w, b), stride in zip(params, (1, 2)):
        layouts = ("NHWC", "HWIO", "NHWC")
        x = nn.relu(
            fn.lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layouts) + b
        )
    w, b = params[-1]
    return x.reshape(len(x), -1) @ w + b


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
    mesh = fn.make_mesh((fn.device_count(),), ("data",))
    report(f"devices: {fn.device_count()}, processes: {fn.process_count()}")
    pixels, labels = load_digits(return_X_y=True)
    images = pixels.reshape(-1, 8, 8, 1) / 16

    def batch(rows):
        """Each process loads only the rows that its own devices take."""
        own = np.split(rows, fn.process_count())[fn.process_index()]
        return fn.make_array_from_process_local_data(
            NamedSharding(mesh, P("data")), (images[own], labels[own])
        )

    rng = np.random.default_rng(0)  # Every process draws the same rows.
    test, train = np.split(rng.permutation(len(labels)), [HELD_OUT])
    params = fn.device_put(initial_params(random.key(0)), NamedSharding(mesh, P()))
    state = optimizer.init(params)
    for step in range(STEPS):
        params, state, value = train_step(params, state, *batch(rng.choice(train, BATCH)))
        if step % 50 == 0:
            report(f"step {step:3}: loss {value:.4f}")
    report(f"test accuracy: {accuracy(params, *batch(test)):.1%}")


if __name__ == "__main__":
    main()
