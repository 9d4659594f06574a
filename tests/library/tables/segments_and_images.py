"""tinyfn.ops, tinyfn.image and tinyfn.flatten_util."""

import importlib

import numpy as np
from library.rows import EMPTY, bfloat16, bools, each, floats, i32, ints, over, row

SEGMENTS = "ops.segment_sum segment_prod segment_max segment_min"
IDS = i32(0, 3, 3, 1, -1, 0, 9)
IMAGE = floats(2, 5, 8, 3)
METHODS = ["nearest", "bilinear", "bicubic", "bicubic-pytorch", "lanczos3", "lanczos5", "area"]


def round_trip(lib, tree):
    vector, unravel = importlib.import_module(f"{lib.__name__}.flatten_util").ravel_pytree(tree)
    return vector, unravel(vector + vector)


ROWS = [
    over(SEGMENTS, [(floats(7, 2), IDS, 5), (ints(7), IDS, 5)]),
    each(SEGMENTS, floats(7, 2), IDS, 5, bucket_size=3),
    row("ops.segment_sum", floats(7), IDS),
    row("ops.segment_sum", floats(), IDS, 5),
    row("ops.segment_sum", floats(7), IDS, 4, mode="clip"),
    row("ops.segment_prod", floats(3), i32(0, 2, 3), 4, indices_are_sorted=True, unique_indices=True),
    over("ops.segment_sum", [(EMPTY, i32(), 2), (floats(7), IDS, 0)]),
    row("ops.segment_sum", floats(7, dtype=np.complex64), IDS.astype(np.uint8), 300),
    each("ops.segment_max segment_min", bools(7), IDS, 5),
    [row("image.resize", IMAGE, (2, 12, 3, 3), m, antialias) for m in METHODS for antialias in (True, False)],
    [row("image.resize", ints(4, 6, dtype=np.uint8), (8, 5), m) for m in ("nearest", "linear")],
    over("image.resize", [(floats(4, dtype=d), (7,), "cubic") for d in (bfloat16, np.complex64)]),
    over(
        "image.resize",
        [(ints(4), (4,), "linear"), (floats(1), (3,), "lanczos3"), (floats(3, 2), (0, 4), "linear")],
    ),
    row("image.resize", floats(5, dtype=np.float64), (9,), "lanczos3").but(x64=True),
    [
        row("flatten_util.ravel_pytree", lambda lib, tree: round_trip(lib, tree), tree)
        for tree in [
            {"w": floats(2, 3), "b": (floats(), EMPTY)},
            [floats(2, dtype=bfloat16), ints(3), floats(2)],
            [],
        ]
    ],
]
