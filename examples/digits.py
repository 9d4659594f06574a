"""Trains a small network on scikit-learn's handwritten digits, and tests it on images it has not seen."""

import itertools

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import nn, optim, random

SIZES = [64, 256, 128, 10]
STEPS, BATCH, HELD_OUT = 1500, 64, 450
NOISE = 0.2  # With so few images, the network would otherwise learn them by heart.

optimizer = optim.adamw(optim.cosine_decay_schedule(3e-3, STEPS))


def load():
    """The training set and the test set, each as (images, labels)."""
    pixels, labels = load_digits(return_X_y=True)
    images = pixels / 16
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [HELD_OUT])
    return fn.device_put([(images[rows], labels[rows]) for rows in (train, test)])


def initial_params(key):
    layers = zip(random.split(key, len(SIZES) - 1), itertools.pairwise(SIZES))
    return [(nn.initializers.he_normal()(key, shape), fnp.zeros(shape[1])) for key, shape in layers]


def predict(params, image):
    """The logits of one image. `vmap` makes it work on a batch."""
    x = image
    for w, b in params[:-1]:
        x = nn.relu(x @ w + b)
    w, b = params[-1]
    return x @ w + b


def loss(params, images, labels):
    def of_one(image, label):
        return -nn.log_softmax(predict(params, image))[label]

    return fn.vmap(of_one)(images, labels).mean()


@fn.jit
def train_step(params, state, key, images, labels):
    key, for_rows, for_noise = random.split(key, 3)
    rows = random.randint(for_rows, (BATCH,), 0, len(labels))
    batch = images[rows] + NOISE * random.normal(for_noise, (BATCH, SIZES[0]))
    value, gradients = fn.value_and_grad(loss)(params, batch, labels[rows])
    updates, state = optimizer.update(gradients, state, params)
    return optim.apply_updates(params, updates), state, key, value


@fn.jit
def accuracy(params, images, labels):
    logits = fn.vmap(predict, in_axes=(None, 0))(params, images)
    return (logits.argmax(-1) == labels).mean()


def main():
    train, test = load()
    key, for_params = random.split(random.key(0))
    params = initial_params(for_params)
    state = optimizer.init(params)
    with trange(STEPS, desc="training", unit="step") as progress:
        for _ in progress:
            params, state, key, value = train_step(params, state, key, *train)
            progress.set_postfix_str(f"loss {value:.3f}", refresh=False)
    print(f"test accuracy: {accuracy(params, *test):.1%}")


if __name__ == "__main__":
    main()
