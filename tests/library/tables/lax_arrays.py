"""tinyfn.lax on whole arrays: movement, slices, gather and scatter, reductions, sorting and products."""

import numpy as np
from library.rows import (
    EMPTY,
    FLOAT_EDGES,
    INT_EDGES,
    bfloat16,
    bools,
    each,
    f32,
    floats,
    i32,
    int_edges,
    ints,
    over,
    row,
)

INF, NAN = np.inf, np.nan
X, MATRIX = floats(2, 3, 4), floats(5, 6)
TIES = f32(1, 3, 3, 0, 1, 3, 0)
BIG = 2**31 - 1


def at(value, dtype=np.int32):
    return np.array(value, dtype)


def gather(x, starts, numbers, sizes, **options):
    return row(
        "lax.gather",
        lambda lib, x, i: lib.lax.gather(x, i, lib.lax.GatherDimensionNumbers(*numbers), sizes, **options),
        x,
        starts,
    )


def scatter(name, x, starts, updates, numbers, **options):
    return row(
        f"lax.{name}",
        lambda lib, x, i, u: getattr(lib.lax, name)(
            x, i, u, lib.lax.ScatterDimensionNumbers(*numbers), **options
        ),
        x,
        starts,
        updates,
    )


def fold(name, x, start, computation, *args, **kwargs):
    """`reduce` or `reduce_window`, by the function of lax that is called `computation`."""
    return row(
        f"lax.{name}",
        lambda lib, x: getattr(lib.lax, name)(x, start, getattr(lib.lax, computation), *args, **kwargs),
        x,
    )


def largest_and_its_position(lib):
    def choose(a, b):
        first = (a[0] > b[0]) | (a[0] == b[0]) & (a[1] < b[1])
        return lib.lax.select(first, a[0], b[0]), lib.lax.select(first, a[1], b[1])

    return choose


ROWS_AT = ((1,), (0,), (0,))
BLOCKS_AT = ((1, 2), (), (0, 1))
STARTS = at([[0], [4], [2], [4], [7], [-1]])
CORNERS = at([[0, 0], [3, 3], [1, 1], [4, 0], [-1, 2], [BIG, 0]])
SCATTERS = ["scatter_add", "scatter_sub", "scatter_mul", "scatter_min", "scatter_max"]

ROWS = [
    # Creation.
    over(
        "lax.full", [((2, 3), 1.5), ((2,), 1, np.float16), ((0,), True), ((3,), floats()), ((2,), 1.0, float)]
    ),
    over("lax.full_like", [(X, 2), (1.0, 2), (ints(2), 2.7), (X, 1, np.int8, (2,)), (ints(3), floats())]),
    row("lax.empty", lambda lib: lib.lax.full_like(lib.lax.empty((2, 3), np.int8), 1)),
    over("lax.iota", [(np.int32, 5), (np.float16, 4), (np.uint8, 300), (np.complex64, 3), (np.int32, 0)]),
    row("lax.broadcasted_iota", np.float32, (2, 3, 4), 1),
    over("lax.shape_as_value", [((2, 3),), ((),)]),
    # Movement.
    over("lax.reshape", [(X, (4, 6)), (X, (24,), (2, 0, 1)), (EMPTY, (3, 0, 2)), (1.5, (1, 1))]),
    row("lax.transpose", X, (2, 0, 1)),
    over("lax.rev", [(X, (0, 2)), (X, ()), (EMPTY, (1,))]),
    row("lax.squeeze", floats(1, 3, 1), (0, -1)),
    row("lax.expand_dims", MATRIX, (0, -1, 2)),
    over("lax.collapse", [(X, 1), (X, 0, 2), (X, -2, None), (X, 1, 1)]),
    over("lax.broadcast_shapes", [((2, 1), (3,), ()), ((0, 1), (1, 4))]),
    over(
        "lax.broadcast_in_dim",
        [(floats(3, 1), (3, 2, 4), (0, 2)), (2.0, (2, 2), ()), (floats(1), (0,), (0,))],
    ),
    row("lax.broadcast", floats(3), (2, 1)),
    row("lax.broadcast_like", floats(3, 1), X),
    row("lax.broadcast_to_rank", floats(3), 3),
    over("lax.tile", [(X, (2, 1, 3)), (MATRIX, (0, 2))]),
    row("lax.pad", MATRIX, floats(), [(1, 2, 0), (0, 1, 2)]),
    row("lax.pad", MATRIX, 0.0, [(-1, -2, 1), (-7, 3, 0)]),
    row("lax.pad", EMPTY, 1.0, [(1, 1, 3), (0, 0, 0)]),
    over("lax.concatenate", [([X, floats(2, 1, 4), floats(2, 0, 4)], 1), ([ints(2)], 0)]),
    over("lax.stack", [([MATRIX, -MATRIX], -1), ([1.0, 2.0],)]),
    over("lax.split", [(X, (1, 0, 3), 2), (MATRIX, (5,))]),
    row("lax.unstack", X, 1),
    # Slices.
    over("lax.slice", [(MATRIX, (1, 0), (4, 6), (2, 4)), (MATRIX, (5, 2), (5, 3))]),
    over("lax.slice_in_dim", [(MATRIX, None, -1, 2, 1), (MATRIX, -3, None), (X, 1, 3, 1, -1)]),
    over("lax.index_in_dim", [(X, -1, 1), (X, 2, 2, False)]),
    [row("lax.dynamic_slice", MATRIX, (at(i), at(j)), (2, 3)) for i, j in [(1, 2), (9, -2), (-9, BIG)]],
    over(
        "lax.dynamic_slice",
        [(MATRIX, at([1, 5]), (2, 2)), (MATRIX, (-1, at(1)), (2, 6)), (MATRIX, (7, 1), (2, 0))],
    ),
    row("lax.dynamic_slice", MATRIX, (at(-1), 2), (2, 3), allow_negative_indices=False),
    row("lax.dynamic_slice", floats(7), (at(9, np.uint32),), (2,)),
    [
        row("lax.dynamic_update_slice", MATRIX, floats(2, 3), s)
        for s in [(at(1), at(2)), (at(9), -2), (-9, 1)]
    ],
    over("lax.dynamic_update_slice", [(MATRIX, -MATRIX, (at(1), 1)), (MATRIX, floats(0, 2), (at(1), 1))]),
    row("lax.dynamic_slice_in_dim", X, at(-3), 2, 2),
    over("lax.dynamic_index_in_dim", [(X, at(5), 1), (X, at(-1), 2, False)]),
    row("lax.dynamic_update_slice_in_dim", X, floats(2, 2, 4), at(2), 1),
    over("lax.dynamic_update_index_in_dim", [(X, floats(2, 4), at(-1), 1), (X, floats(1, 3, 4), 1, 0)]),
    # Gather and scatter.
    [gather(MATRIX, STARTS, ROWS_AT, (1, 6), mode=mode) for mode in ("clip", "fill")],
    [gather(MATRIX, CORNERS, BLOCKS_AT, (2, 3), mode=mode) for mode in ("clip", "fill")],
    [
        gather(x, STARTS, ROWS_AT, (1, 2), mode="fill")
        for x in (ints(5, 6), ints(5, 6, dtype=np.uint8), bools(5, 6))
    ],
    gather(MATRIX, STARTS, ROWS_AT, (1, 4), mode="fill", fill_value=-7),
    gather(MATRIX, STARTS, ROWS_AT, (1, 4)).but(grad=False),
    gather(X, ints(3, 2, 2, low=0, high=2), ((0, 2), (1,), (2, 1)), (2, 1, 2)),
    gather(X, ints(5, 2, 1, low=0, high=3), ((1,), (1,), (1,), (0,), (1,)), (1, 1, 4)),
    gather(MATRIX, np.zeros((0, 1), np.int32), ROWS_AT, (1, 6)),
    gather(MATRIX, at([3], np.uint8), ((0,), (1,), (1,)), (5, 1)),
    row("lax.index_take", X, (i32(0, 1, 3), i32(2, 0, 5)), (0, 2)),
    [scatter(name, MATRIX, STARTS, floats(6, 6), ROWS_AT) for name in SCATTERS],
    [scatter(name, ints(5, 6), CORNERS, ints(6, 2, 3), BLOCKS_AT, mode="clip") for name in SCATTERS],
    [scatter(name, bools(5, 6), STARTS, bools(6, 6), ROWS_AT) for name in ("scatter_min", "scatter_max")],
    scatter("scatter", MATRIX, at([[3], [0], [9]]), floats(3, 4), ROWS_AT),
    scatter("scatter", MATRIX, CORNERS[:2], floats(2, 2, 3), BLOCKS_AT, unique_indices=True),
    scatter("scatter_mul", MATRIX, at([[3], [0]]), floats(2, 6), ROWS_AT, unique_indices=True),
    scatter("scatter_add", MATRIX, CORNERS, floats(2, 6, 3), ((0, 2), (), (0, 1))),
    scatter("scatter_add", X, ints(5, 2, 1, low=0, high=3), floats(5, 4, 2), ((1,), (1,), (1,), (0,), (1,))),
    scatter("scatter_add", MATRIX, np.zeros((0, 1), np.int32), floats(0, 6), ROWS_AT),
    row(
        "lax.scatter_apply",
        lambda lib, x, i: lib.lax.scatter_apply(
            x, i, lib.lax.sin, lib.lax.ScatterDimensionNumbers(*ROWS_AT), update_shape=(6, 6)
        ),
        MATRIX,
        STARTS,
    ),
    # Reductions.
    over("lax.reduce_sum reduce_prod reduce_max reduce_min", [(X, (0, 2)), (int_edges(np.int8), (0,))]),
    each("lax.reduce_sum reduce_prod", EMPTY, (0,)),
    over("lax.reduce_max reduce_min", [(TIES, (0,)), (bools(3, 2), (1,))]),
    each("lax.reduce_max reduce_min", FLOAT_EDGES, (0,)).but(grad=False),
    over("lax.reduce_sum", [(X, ()), (2.0, ())]),
    over("lax.reduce_and reduce_or reduce_xor", [(ints(3, 4), (1,)), (bools(3, 4), (0,))]),
    over(
        "lax.argmax argmin",
        [(X, 1, np.int32), (TIES, 0, np.uint8), (FLOAT_EDGES, 0, np.int32), (bools(5), 0, np.int32)],
    ),
    over("lax.cumsum cumprod cummax cummin cumlogsumexp", [(X, 2), (MATRIX, 0, True), (EMPTY,)]),
    each("lax.cumsum cumprod cummax cummin", INT_EDGES),
    each("lax.cumsum cummax cummin", f32(1, INF, 2, -INF, NAN, 3)).but(grad=False),
    row("lax.cumprod", f32(2, 0, 3, 0, 5)),
    over("lax.cumlogsumexp", [f32(-INF, -INF, 1, 1, 200, -200, INF, INF), f32(1, NAN, 2)]).but(grad=False),
    fold("reduce", X, 0.0, "add", (0, 2)),
    fold("reduce", X, 0.5, "max", (1,)),
    fold("reduce", ints(3, 4), 0, "bitwise_or", (0, 1)),
    row("lax.reduce", lambda lib, x: lib.lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0, 2)), X / 4),
    row("lax.reduce", lambda lib, x: lib.lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0,)), EMPTY),
    row(
        "lax.reduce",
        lambda lib, x, i: lib.lax.reduce((x, i), (-INF, 0), largest_and_its_position(lib), (0,)),
        TIES,
        np.arange(7, dtype=np.int32),
    ),
    [
        fold("reduce_window", MATRIX, start, computation, *geometry)
        for start, computation in [(0.0, "add"), (-INF, "max"), (INF, "min")]
        for geometry in [
            ((2, 2), (2, 2), "VALID"),
            ((3, 2), (2, 1), "SAME"),
            ((1, 3), (1, 1), [(0, 0), (2, 1)]),
        ]
    ],
    fold("reduce_window", MATRIX, 0.0, "add", (2, 2), (1, 2), [(1, 1), (0, 2)], (2, 1), (1, 2)),
    fold("reduce_window", MATRIX, -INF, "max", (2, 2), (1, 1), "SAME", window_dilation=(2, 3)),
    fold("reduce_window", MATRIX, 0.0, "add", (7, 1), (1, 1), "VALID"),
    fold("reduce_window", MATRIX, 1.0, "mul", (2, 2), (1, 1), "SAME"),
    fold("reduce_window", TIES, -INF, "max", (3,), (1,), "SAME_LOWER"),
    fold("reduce_window", ints(7), -BIG - 1, "max", (3,), (2,), "SAME"),
    row(
        "lax.reduce_window",
        lambda lib, x, i: lib.lax.reduce_window(
            (x, i), (-INF, 0), largest_and_its_position(lib), (3,), (2,), "SAME"
        ),
        TIES,
        np.arange(7, dtype=np.int32),
    ),
    [row("lax.padtype_to_pads", (5, 6), (2, 3), (1, 2), kind) for kind in ("SAME", "SAME_LOWER", "VALID")],
    row("lax.reduce_window_shape_tuple", (5, 6), (2, 3), (1, 2), [(1, 0), (2, 2)], (2, 1), (1, 2)),
    # Sorting.
    over("lax.sort", [X, (X, 0), TIES, FLOAT_EDGES, INT_EDGES, int_edges(np.uint8), bools(7), EMPTY]),
    over("lax.sort", [floats(9, dtype=bfloat16), floats(9, dtype=np.complex64), f32(-NAN, 1, NAN, -INF)]),
    row("lax.sort", (FLOAT_EDGES, np.arange(15, dtype=np.int32))),
    row(
        "lax.sort",
        (ints(3, 20, low=0, high=2), ints(3, 20, low=-1, high=2, dtype=np.int8), floats(3, 20)),
        num_keys=2,
    ),
    row("lax.sort", (ints(30, low=0, high=2), floats(30).round(), ints(30), floats(30)), num_keys=3),
    over(
        "lax.sort", [floats(9, dtype=np.float64), ([int_edges(np.int64), floats(11, dtype=np.float64)],)]
    ).but(x64=True),
    row("lax.sort_key_val", ints(4, 5, low=0, high=3), floats(4, 5), 0),
    over(
        "lax.top_k", [(X, 2), (TIES, 4), (FLOAT_EDGES, 15), (INT_EDGES, 3), (X, 0), (EMPTY, 2), (bools(6), 3)]
    ),
    row("lax.top_k", X, 2, axis=1),
    each("lax.approx_max_k approx_min_k", MATRIX, 2),
    # Products.
    row("lax.dot_general", X, floats(4, 2, 5), (((2,), (0,)), ((0,), (1,)))),
    row("lax.dot_general", X, floats(4, 3), (((1, 2), (1, 0)), ((), ())), precision="highest"),
    row("lax.dot_general", floats(3), floats(2), (((), ()), ((), ()))),
    row("lax.dot_general", floats(3, 2), floats(2, 3), (((), ()), ((1, 0), (0, 1)))),
    over(
        "lax.dot",
        [(MATRIX, floats(6, 2)), (floats(5), MATRIX), (floats(5), floats(5)), (floats(2, 0), EMPTY)],
    ),
    [row("lax.dot", make(3, 4), make(4, 2)) for make in (ints, bools)],
    [row("lax.dot", floats(3, 4, dtype=d), floats(4, dtype=d)) for d in (bfloat16, np.complex64)],
    row(
        "lax.dot", floats(3, 4, dtype=bfloat16), floats(4, dtype=bfloat16), preferred_element_type=np.float32
    ),
    row("lax.dot", ints(4, dtype=np.int8) * 12, ints(4, dtype=np.int8), preferred_element_type=np.int32),
    row("lax.batch_matmul", X, floats(2, 4, 2)),
    row("lax.ragged_dot", floats(7, 3), floats(3, 3, 2), i32(2, 0, 4)),
    # Loops and branches.
    row("lax.scan", lambda lib, c, xs: lib.lax.scan(lambda c, x: (c * x + 1, c), c, xs), floats(6), MATRIX),
    row("lax.map", lambda lib, xs: lib.lax.map(lib.lax.cumsum, xs, batch_size=2), MATRIX),
    row("lax.associative_scan", lambda lib, x: lib.lax.associative_scan(lib.lax.mul, x, True, 1), MATRIX),
    row("lax.fori_loop", lambda lib, x: lib.lax.fori_loop(1, 4, lambda n, y: y * x + n, x), floats(3)),
    row("lax.while_loop", lambda lib, x: lib.lax.while_loop(lambda y: y < 9, lambda y: y * x, x), at(2)),
    row("lax.cond", lambda lib, x: lib.lax.cond(x[0] > 0, lib.lax.sin, lib.lax.exp, x), floats(3)),
    row("lax.switch", lambda lib, n, x: lib.lax.switch(n, [lib.lax.sin, lib.lax.exp], x), at(5), floats(3)),
    # Directives.
    row("lax.stop_gradient", lambda lib, x: x * lib.lax.stop_gradient({"a": x})["a"], X),
    row("lax.optimization_barrier", (X, {"n": ints(2)})),
    row(
        "lax.platform_dependent",
        lambda lib, x: lib.lax.platform_dependent(x, cpu=lib.lax.sin, default=lib.lax.cos),
        X,
    ),
    row(
        "lax.platform_dependent",
        lambda lib, x: lib.lax.platform_dependent(x, tpu=lib.lax.sin, default=lib.lax.cos),
        X,
    ),
]
