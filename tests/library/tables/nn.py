"""tinyfn.nn and its initializers."""

import numpy as np
from library.rows import (
    EMPTY,
    FLOAT_EDGES,
    Key,
    bfloat16,
    bools,
    each,
    f32,
    floats,
    i32,
    ints,
    over,
    positive,
    row,
)

CORNERS = f32(-100, -20, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 100)
ACTIVATIONS = (
    "nn.celu elu gelu hard_sigmoid hard_silu hard_tanh identity leaky_relu log_sigmoid mish relu relu6 selu "
    "sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus tanh"
)
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
IMAGES = floats(2, 5, 7, 4)
Q, K, V = floats(2, 5, 4, 3), floats(2, 6, 2, 3, seed=1), floats(2, 6, 2, 3, seed=2)


def initializer(name, shape, /, *args, dtype=None, **kwargs):
    call = lambda lib, key: getattr(lib.nn.initializers, name)(*args, **kwargs)(key, shape, dtype)
    return row(f"nn.initializers.{name}", call, Key(3))


def beyond_jax(name, in_lax, /, *args, **kwargs):
    """JAX has no such function, so its side is spelled out with lax."""

    def call(lib, *args):
        return getattr(lib.nn, name)(*args, **kwargs) if hasattr(lib.nn, name) else in_lax(lib.lax, *args)

    return row(f"nn.{name}", lambda lib, *args: call(lib, *args), *args)


def grouped_conv(lax, x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 2), "SAME", None, (2, 1), ("NHWC", "HWIO", "NHWC"), 2)


def max_pool(lax, x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME")


def avg_pool(lax, x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 2, 3, 1), (1, 2, 3, 1), "VALID") / 6


ROWS = [
    beyond_jax("conv", grouped_conv, IMAGES, floats(3, 2, 2, 6), strides=(1, 2), dilation=(2, 1), groups=2),
    beyond_jax("max_pool", max_pool, IMAGES, window_shape=(3, 2), strides=2, padding="SAME"),
    beyond_jax("avg_pool", avg_pool, IMAGES, window_shape=(2, 3)),
    each(ACTIVATIONS, CORNERS),
    # Where JAX gives 0 * inf or overflows, tests/nn/test_nn_extremes.py has the limits.
    each(ACTIVATIONS, FLOAT_EDGES[~(abs(FLOAT_EDGES) > 1e19)]).but(grad=False, vmap=False),
    over("nn.relu relu6 hard_tanh gelu softplus", [floats(5, dtype=bfloat16), ints(5), 1.5]),
    each("nn.swish hard_swish glu", floats(3, 4)),
    row("nn.glu", floats(4, 3), axis=0),
    row("nn.gelu", CORNERS, approximate=False),
    each("nn.elu celu leaky_relu squareplus", floats(3, 4), positive(4)),
    row("nn.log1mexp", f32(1e-20, 1e-3, 0.5, 0.7, 3, 50, 0, -1, np.inf)).but(atol=0),
    over(
        "nn.softmax log_softmax",
        [floats(3, 4) * 50, f32(1, -np.inf, 3), floats(2, 5, dtype=bfloat16), ints(4)],
    ),
    each("nn.softmax log_softmax standardize logsumexp logmeanexp", floats(2, 3, 4), axis=(0, 2)),
    each("nn.softmax log_softmax standardize logsumexp logmeanexp", floats(3, 4), axis=1, where=MASK),
    each("nn.softmax log_softmax", floats(3, 4), axis=None),
    each("nn.softmax log_softmax", EMPTY, axis=0),
    row("nn.logmeanexp", floats(3, 4), axis=0, keepdims=True),
    row("nn.standardize", floats(3, 8)),
    row("nn.standardize", floats(3, 8) + 100, algorithm="stable").but(tol=1e-4),
    row("nn.standardize", floats(3, 8), mean=floats(3, 1), variance=positive(3, 1), epsilon=0.1),
    row("nn.standardize", floats(3, 8), mean=floats(3, 1) / 9),
    row("nn.one_hot", i32(0, 2, -1, 3, 7), 4),
    row("nn.one_hot", ints(2, 3, low=0, high=4), 4, dtype=np.int8, axis=1),
    row("nn.one_hot", np.array([0, 200], np.uint8), 250, dtype=bool, axis=0),
    row("nn.one_hot", 2, 3),
    row("nn.dot_product_attention", Q, K, V),
    row("nn.dot_product_attention", Q[0], Q[1], Q[0], is_causal=True, scale=0.3),
    row("nn.dot_product_attention", Q, K, V, floats(4, 5, 6), bools(2, 1, 5, 6)),
    row("nn.dot_product_attention", Q, K, V, local_window_size=(2, 1), return_residual=True),
    row("nn.dot_product_attention", Q, K, V, query_seq_lengths=i32(3, 5), key_value_seq_lengths=i32(6, 2)),
    row("nn.dot_product_attention", *(x.astype(bfloat16) for x in (Q, K, V)), is_causal=True),
    each("nn.initializers.zeros ones", Key(), (2, 3)),
    initializer("constant", (2, 3), 1.5, dtype=np.float16),
    initializer("uniform", (2, 3), 0.5),
    initializer("normal", (2, 3), dtype=bfloat16),
    initializer("truncated_normal", (4, 3), 0.5, lower=-1),
    *(
        initializer(f"{family}_{distribution}", (3, 4, 5))
        for family in ("glorot", "xavier", "he", "kaiming", "lecun")
        for distribution in ("normal", "uniform")
    ),
    initializer("variance_scaling", (2, 3, 4, 5), 0.5, "fan_out", "normal", (0, 1), 2, 3),
    initializer("variance_scaling", (4, 5), 2, "fan_geo_avg", "uniform", dtype=np.complex64),
    initializer("variance_scaling", (4, 5), 2, "fan_in", "truncated_normal", dtype=np.complex64),
    initializer("orthogonal", (3, 5), 2.0),
    initializer("orthogonal", (2, 3, 4), column_axis=1),
    initializer("delta_orthogonal", (3, 2, 2, 4)),
]
