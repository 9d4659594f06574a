"""Keras on its JAX backend. It infers shapes with symbolic sizes, here through layers that change the length."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np
from keras import layers, ops


class Differences(layers.Layer):
    """It has no `compute_output_shape`, so Keras traces it."""

    def call(self, x):
        return ops.concatenate([x[:, 1:] - x[:, :-1], x[:, :-1]], axis=-1)


keras.utils.set_random_seed(0)
series = keras.Input((None, 1))
steps = Differences()(series)
assert steps.shape == (None, None, 2), steps.shape
hidden = layers.GlobalAveragePooling1D()(layers.Conv1D(8, 3, activation="tanh")(steps))
model = keras.Model(series, layers.Dense(1)(hidden))

rng = np.random.default_rng(0)
slopes = rng.uniform(-1, 1, (128, 1)).astype(np.float32)
lines = (slopes * np.arange(8, dtype=np.float32) / 4)[..., None]
model.compile(keras.optimizers.Adam(3e-2), "mse")
losses = model.fit(lines, slopes, batch_size=32, epochs=30, verbose=0).history["loss"]
assert losses[-1] < 0.01, losses
assert model.predict(lines[:5, :6], verbose=0).shape == (5, 1)
