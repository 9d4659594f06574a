"""Indexing, `.at[]` updates and their modes, and selection by conditions and positions."""

import numpy as np
from library.numpy_rows import every
from library.rows import EMPTY, FLOAT_EDGES, Key, bfloat16, bools, f32, floats, i32, ints, positive, row

X, V, T, S = floats(3, 4), floats(4, seed=1), floats(3, 4, 5), floats()
DISTINCT, REPEATED, OUTSIDE = i32(2, -3), i32(0, 2, 0, -1), i32(1, 3, -4, -1, 2**30)
COLUMN = i32([0], [2])
COPY = {"inplace": False}
s = np.s_

BASIC = [
    1,
    -1,
    s[1:],
    s[::-1],
    s[..., 1],
    s[None, 1:3, None],
    s[2, ::2, 4:0:-3],
    s[5:9],
    (),
    s[1, 2, 3],
    s[:, -9:2],
]
ADVANCED = [
    DISTINCT,
    s[:, DISTINCT],
    s[COLUMN, DISTINCT],
    s[COLUMN, ::-2, DISTINCT],
    s[1, :, DISTINCT],
    s[1:, None, 0, DISTINCT],
    s[..., ints(low=1, high=3)],
    s[ints(0)],
    s[np.array([2, 0], np.uint8), 1:4:2],
]


def updates(method, x, indices, values, **options):
    """`indices` is a list, and the update is made at each."""
    return row(
        f"Array.at.{method}",
        lambda lib, x, indices, values: [getattr(x.at[i], method)(values, **options) for i in indices],
        x,
        indices,
        values,
    )


def reads(x, indices, **options):
    return row("Array.at.get", lambda lib, x, indices: [x.at[i].get(**options) for i in indices], x, indices)


COMBINING = ["add", "subtract", "multiply", "min", "max"]
MODES = [None, "clip", "drop", "fill"]

INDEXING = [
    *[
        row("Array.__getitem__", lambda lib, x, indices: [x[i] for i in indices], T, each)
        for each in (BASIC, ADVANCED)
    ],
    # JAX drops the gradient of a clamped read.
    row("Array.__getitem__", lambda lib, x, i: [x[i], x[7], x[-7], x[:, i]], X, OUTSIDE).but(grad=False),
    row("Array.__getitem__", lambda lib, x, i: [x[i], x[i, i]], X, REPEATED),
    row("Array.__getitem__", lambda lib, x, m: [x[m], x[m[:, 0]], x[1:, m[0]], x[m, 1]], T, bools(3, 4)),
    row(
        "Array.__getitem__",
        lambda lib, x: [x[True], x[False], x[np.array([True, False, True]), 1], x[:, [0, 2]]],
        X,
    ),
    row("Array.__getitem__", lambda lib, x, i: x[i], floats(100), np.array([-100, -1, 99], np.int8)),
    row("Array.__getitem__", lambda lib, k, i: lib.random.split(k, 4)[i], Key(0), DISTINCT),
    *[reads(X, [OUTSIDE, s[1:, OUTSIDE], s[OUTSIDE, OUTSIDE[::-1]]], mode=mode) for mode in MODES[1:]],
    *[
        reads(x, [OUTSIDE], mode="fill")
        for x in (ints(3), ints(3, dtype=np.uint8), bools(3), V.astype(np.complex64))
    ],
    reads(X, [OUTSIDE, 7, -1], mode="fill", fill_value=-1),
    reads(X, [OUTSIDE], fill_value=-1).but(grad=False),
    reads(X, [REPEATED], mode="promise_in_bounds"),
    *[reads(X, [OUTSIDE, -1], mode=mode, wrap_negative_indices=False) for mode in ("clip", "fill")],
    *[updates(method, T, each, S) for method in ("set", "add") for each in (BASIC, ADVANCED)],
    *[updates(method, X, [REPEATED, 1, s[::2], s[...]], V) for method in COMBINING],
    *[updates(method, ints(3, 4), [REPEATED, s[:, OUTSIDE]], 3) for method in COMBINING],
    *[updates(method, bools(3, 4), [REPEATED], bools(4)) for method in ("set", "min", "max")],
    *[updates(method, positive(3, 4), [REPEATED, 1], positive(4)) for method in ("divide", "power", "mul")],
    updates("multiply", X, [DISTINCT], V, unique_indices=True),
    *[updates("add", X, [OUTSIDE, 7, s[OUTSIDE[:4], OUTSIDE[1:]]], V, mode=mode) for mode in MODES],
    *[updates("set", X, [i32(1, 7), -9], V, mode=mode) for mode in MODES],
    *[
        updates("add", X, [OUTSIDE, -1], V, mode=mode, wrap_negative_indices=False)
        for mode in ("clip", "drop")
    ],
    updates("set", T, [s[COLUMN, ::-2, DISTINCT], s[::2, 1:3, 3:0:-2]], floats(2, 2, 2)),
    updates("set", X, [s[:2]], V[None]),
    updates("set", X, [bools(3, 4), s[:, bools(4)]], 0),
    updates("set", floats(4, dtype=bfloat16), [0, DISTINCT], 1.5),
    updates("add", X.astype(np.complex64), [REPEATED], V),
    updates("max", FLOAT_EDGES, [np.arange(15, dtype=np.int32) // 2], FLOAT_EDGES[::-1].copy()).but(
        grad=False
    ),
    updates("set", EMPTY, [s[:, 1]], S),
    row("Array.at.apply", lambda lib, x, i: [x.at[i].apply(lib.numpy.sin), x.at[1:].apply(abs)], V, REPEATED),
    row("Array.at.set", lambda lib, k: lib.random.split(k, 3).at[1].set(k), Key(0)),
    row("Array.at.set", lambda lib, x: lib.numpy.full(3, 1.0).at[0].set(x), S),
]

SELECTION = [
    every(
        "where",
        (bools(3, 4), X, V),
        (bools(4), 1, 2.0),
        (V, X, 0),
        (True, ints(4), V),
        (bools(3, 1), True, False),
    ),
    every("where", (bools(3, 4), {"size": 9, "fill_value": -1})),
    every("select", ([X > 1, X > 0], [X, V]), ([bools(4), bools(4, seed=1)], [1, 2], 0.5)),
    row("numpy.piecewise", lambda lib, x: lib.numpy.piecewise(x, [x < 0, x > 1], [lib.numpy.sin, 3, abs]), X),
    row(
        "numpy.piecewise",
        lambda lib, x: lib.numpy.piecewise(x, [x < 0, x < 1], [lambda v, k: k * v, 3], 2),
        X,
    ),
    every(
        "take", (X, REPEATED), (X, COLUMN, 1), (X, 1, 0), (X, OUTSIDE, 0), (ints(3), OUTSIDE), (X, ints(0), 1)
    ),
    every(
        "take",
        *[(X, OUTSIDE, 0, {"mode": m}) for m in ("clip", "wrap", "fill")],
        (V, OUTSIDE, {"fill_value": 7}),
    ),
    every(
        "take_along_axis",
        (X, ints(3, 2, low=-4, high=4), 1),
        (X, ints(2, 1, low=0, high=3), 0),
        (X, REPEATED, None),
    ),
    every("take_along_axis", (X[:1], ints(3, 2, low=0, high=4)), *[(V, OUTSIDE, 0, mode) for mode in MODES]),
    every("put_along_axis", (X, i32([0], [3], [1]), S, 1, COPY), (X, i32([2, 0, 1, -1]), V, 0, COPY)),
    every("put_along_axis", (X, DISTINCT, V[:2], None, COPY)),
    every(
        "put",
        (X, DISTINCT, S, COPY),
        *[(V, i32(1, 7, -2), f32(7, 8), m, COPY) for m in (None, "clip", "wrap")],
    ),
    every("place", (X, bools(3, 4), V[:2], COPY), (ints(4), bools(4), 7, COPY)),
    every("choose", *[(i32(0, 5, -1, 1), [V, X, 2], {"mode": mode}) for mode in ("clip", "wrap")]),
    every("choose", (i32(0, 2, 1, 1), X)),
    row(
        "Array.take",
        lambda lib, x, i: [x.take(i, 1), i.choose(x, mode="clip"), *i.nonzero(size=4)],
        X,
        REPEATED,
    ),
    row("Array.compress", lambda lib, x, m: [x.compress(m, 1), x[0].argpartition(1)[1]], X, bools(4)),
]

ROWS = [*INDEXING, *SELECTION]
