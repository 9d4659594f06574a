"""Ragged and block-scaled products, raw random bits, tokens, and warped images."""

import numpy as np
from library.rows import f32, floats, i32, positive, row

STATE = np.array([1, 0x80000002, 0xFFFFFFFE, 7], np.uint32)
ROWS_BY_ROWS = ((2,), (2,)), ((0,), (0,))


def ragged(lib, a, b, sizes, *numbers):
    return lib.lax.ragged_dot_general(a, b, sizes, lib.lax.RaggedDotDimensionNumbers(*numbers))


def bits(lib, state, shape, dtype, algorithm):
    return lib.lax.rng_bit_generator(state, shape, dtype, lib.lax.RandomAlgorithm(algorithm))


def ordered(lib, x):
    """JAX's barrier takes no token."""
    token = lib.lax.after_all(lib.lax.create_token(), lib.lax.create_token())
    return lib.lax.optimization_barrier((x * 2, None if lib.__name__ == "jax" else token))[0]


def from_second(lib, x):
    """JAX's fails under vmap, so indexing stands in."""
    if lib.__name__ == "jax":
        return x[1:2].repeat(len(x), 0)
    return lib.vmap(lambda y: lib.lax.pbroadcast(y, "i", 1), axis_name="i")(x)


def scaled_matmul(lib, a, b, a_scales, b_scales):
    """JAX's needs a GPU, so its formula stands in."""
    if lib.__name__ == "jax":
        return (a * a_scales.repeat(2, -1)) @ (b * b_scales.repeat(4, -1)).mT
    return lib.nn.scaled_matmul(a, b, a_scales, b_scales)


def swap_first_rows(lib, x):
    """JAX's needs a GPU. Between two members, row k of each goes to member k, as in a transpose."""
    if lib.__name__ == "jax":
        return x.swapaxes(0, 1)

    def member(x):
        ones, own = lib.numpy.ones(2, int), lib.lax.axis_index("i")
        return lib.lax.ragged_all_to_all(x, 0 * x, lib.numpy.arange(2), ones, own * ones, ones, axis_name="i")

    return lib.vmap(member, axis_name="i")(x)


def format_of(lib, mode):
    config = lib.nn.get_scaled_dot_general_config(mode)
    return config.block_size, np.dtype(config.data_type).name, np.dtype(config.scale_type).name


ROWS = [
    [
        row("lax.ragged_dot_general", lambda lib, *args: ragged(lib, *args), *args)
        for args in [
            (
                floats(2, 5, 3),
                floats(2, 2, 3, 4),
                i32([2, 3], [4, 0]),
                (((2,), (2,)), ((0,), (1,))),
                [1],
                [0],
            ),
            (floats(3, 6), floats(6, 2), i32(1, 0, 4), (((1,), (0,)), ((), ())), [1], []),
            (floats(3, 2, 4), floats(3, 2, 4), i32(1, 2), ROWS_BY_ROWS, [0], []),
        ]
    ],
    [
        row("lax.rng_bit_generator", lambda lib, *args: bits(lib, *args), STATE, *args).but(
            x64=args[1] is np.uint64, vmap=False
        )
        for args in [
            ((3, 3), np.uint32, 0),
            ((3,), np.uint64, 2),
            ((3, 5), np.uint32, 1),
            ((3,), np.uint64, 1),
        ]
    ],
    row("lax.create_token", lambda lib, x: ordered(lib, x), floats(3)),
    row("lax.after_all", lambda lib, x: ordered(lib, x), i32(1, 2)),
    row("lax.dce_sink", lambda lib, x: (lib.lax.dce_sink(x * 2), x), floats(3)),
    row("lax.stage", 1.5),
    row(
        "lax.composite", lambda lib, x: lib.lax.composite(lambda y, *, n: y**n, "my.power")(x, n=2), floats(3)
    ),
    [
        row(
            "lax.conv_transpose_shape_tuple",
            (1, 5, 6, 2),
            (3, 2, 2, 4),
            (2, 3),
            pads,
            ("NHWC", "HWIO", "NCHW"),
        ).but(jit=False)
        for pads in ("SAME", "VALID", [(1, 0), (2, 2)])
    ],
    row(
        "lax.pbroadcast",
        lambda lib, x: from_second(lib, x),
        floats(3, 2),
    ),
    row("lax.ragged_all_to_all", lambda lib, x: swap_first_rows(lib, x), floats(2, 2, 3)),
    row("lax.scaled_dot", floats(2, 4), floats(4, 3), lhs_scale=positive(2, 2), rhs_scale=positive(2, 3)).but(
        tol=0.1, grad=False
    ),
    row(
        "nn.scaled_matmul",
        lambda lib, *args: scaled_matmul(lib, *args),
        *(floats(2, 3, 4), floats(2, 5, 4), positive(2, 3, 2), positive(2, 5, 1)),
    ),
    row("nn.scaled_dot_general", floats(2, 3, 4), floats(2, 5, 4), ROWS_BY_ROWS),
    [
        row("nn.get_scaled_dot_general_config", lambda lib, mode: format_of(lib, mode), mode).but(jit=False)
        for mode in ("mxfp8", "nvfp4")
    ],
    [
        row("image.scale_and_translate", floats(2, 9), (2, 8), (1,), f32(0.71), f32(0.97), *how)
        for how in [("linear",), ("cubic", False), ("lanczos3",), ("cubic-pytorch", False), ("area",)]
    ],
]
