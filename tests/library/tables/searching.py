"""Sorting, searching, sets and index arrays in tinyfn.numpy."""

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

TIES = ints(3, 7, low=-2, high=3)
NANS = f32(2, np.nan, 1, 2, np.nan, -np.inf, 1)
COMPLEX = (ints(8, low=0, high=2) + 1j * ints(8, low=0, high=3, seed=1)).astype(np.complex64)
LONG = np.sort(ints(37).astype(np.float32))
A, B, NONE = i32(5, 1, 3, 1, 9, 7), i32(7, 2, 1, 7, 8), i32()


def indexed(name, key):
    return row(f"numpy.{name}", lambda lib: getattr(lib.numpy, name)[key])


SORTING = [
    over(
        "numpy.sort argsort",
        [floats(3, 4), FLOAT_EDGES, INT_EDGES, bools(6), COMPLEX, EMPTY, floats(5, dtype=bfloat16)],
    ),
    each("numpy.sort argsort", TIES, 0, descending=True),
    each("numpy.sort argsort", TIES, None),
    each("numpy.sort argsort", NANS, descending=True),
    over("numpy.sort_complex", [COMPLEX, floats(2, 3), ints(4)]),
    over("numpy.lexsort", [TIES, [TIES, floats(3, 7) > 0], [NANS, TIES[0]]]),
    row("numpy.lexsort", [TIES, -TIES // 2], axis=0),
    over(
        "numpy.partition argpartition",
        [(floats(7), 2), (TIES, -2), (floats(4, 3), 3, 0), (int_edges(np.uint8), 0)],
    ),
]

SEARCHING = [
    *[
        over("numpy.searchsorted", [(LONG, ints(3, 9)), (np.sort(NANS), FLOAT_EDGES), (NONE, A)], side=side)
        for side in ("left", "right")
    ],
    row("numpy.searchsorted", np.sort(np.tile(FLOAT_EDGES, 2)), FLOAT_EDGES, "right"),
    row("numpy.searchsorted", np.sort(COMPLEX), COMPLEX),
    row("numpy.searchsorted", A, 4.5, sorter=np.argsort(A), method="compare_all"),
    over("numpy.digitize", [(ints(9), f32(-3, 0, 4)), (ints(9), f32(4, 0, -3), True), (floats(2), f32())]),
    over("numpy.nonzero flatnonzero argwhere", [TIES, NANS, EMPTY]),
    each("numpy.nonzero flatnonzero argwhere", TIES, size=4),
    each("numpy.nonzero flatnonzero argwhere", TIES, size=24, fill_value=-1),
    row("numpy.nonzero", bools(2, 3), size=7, fill_value=(2, 3)),
    row("numpy.nonzero", EMPTY, size=2),
    over("numpy.argwhere", [0, 1.5]),
    over("numpy.bincount", [A, (A, floats(6)), (A, None, 12), bools(5), NONE, A.astype(np.uint8)]),
    row("numpy.bincount", i32(-1, 0, 2, 9), length=4),
    row("numpy.bincount", A, floats(6), length=8),
    over("numpy.compress", [(bools(5), floats(2, 3)), (i32(0, 2, 1), floats(2, 3), 1)]),
    row("numpy.compress", bools(3), floats(3, 2), 0, size=3, fill_value=7),
    row("numpy.extract", TIES, floats(3, 7)),
    row("numpy.extract", bools(2, 3), ints(6), size=5),
]

SETS = [
    over(
        "numpy.unique",
        [TIES, NANS, COMPLEX, bools(4), NONE],
        return_index=True,
        return_inverse=True,
        return_counts=True,
    ),
    *[over("numpy.unique", [(A, True, True, True)], size=size) for size in (3, 7)],
    row("numpy.unique", floats(4), size=6, fill_value=0),
    row("numpy.unique", NANS, equal_nan=False),
    row("numpy.unique", NONE, size=2, fill_value=4),
    row("numpy.unique", TIES // 2, True, True, True, axis=1),
    row("numpy.unique", TIES.T // 2, axis=0, size=8, fill_value=i32(7, 8, 9)),
    each("numpy.unique_values unique_counts unique_inverse unique_all", NANS),
    each("numpy.unique_values unique_counts unique_inverse unique_all", TIES, size=7, fill_value=9),
    over(
        "numpy.isin", [(TIES, A), (NANS, NANS[:3]), (A, NONE), (ints(70, high=99), ints(80, high=60, seed=1))]
    ),
    row("numpy.isin", A, B, invert=True, method="binary_search"),
    over("numpy.union1d intersect1d setdiff1d setxor1d", [(A, B), (TIES, NANS), (NONE, B), (A, NONE)]),
    each("numpy.union1d intersect1d setdiff1d setxor1d", A, B, size=8),
    each("numpy.union1d intersect1d setdiff1d setxor1d", A, B, size=5, fill_value=-1),
    each("numpy.intersect1d setdiff1d setxor1d", A[2:], B[:3], assume_unique=True),
    row("numpy.intersect1d", A, A + 20, size=2),
    row("numpy.intersect1d", A, B, return_indices=True),
    row("numpy.intersect1d", A, B, return_indices=True, size=4, fill_value=-1),
]

INDEX_ARRAYS = [
    [
        indexed(name, key)
        for name in ("mgrid", "ogrid")
        for key in (np.s_[1:7:2], np.s_[:2, 0:1:3j], np.s_[:2, :3])
    ],
    [
        indexed("r_", key)
        for key in (np.s_[1:4, 0, 2.5], np.s_["0,2", 1:3, 4:6], np.s_["0,2,0", 1:3], np.s_["c", 0:1:3j])
    ],
    indexed("c_", np.s_[0:3, 3:6]),
    row("numpy.r_", lambda lib, x: lib.numpy.r_["-1", x, x], floats(2, 3)),
    row("numpy.c_", lambda lib, x, y: lib.numpy.c_[x, y], floats(2, 3), ints(2)),
    indexed("s_", np.s_[1:3]),
    indexed("index_exp", np.s_[1:3]),
    row("numpy.ix_", A, B, f32()),
    row("numpy.diag_indices", 3, 3),
    row("numpy.diag_indices_from", floats(2, 2)),
    over("numpy.tril_indices triu_indices", [3, (3, -1, 5), 0]),
    each("numpy.tril_indices_from triu_indices_from", floats(3, 4), 1),
    row("numpy.mask_indices", lambda lib: lib.numpy.mask_indices(3, lib.numpy.triu, 1, size=4)),
    row("numpy.ravel_multi_index", (A, 2), (10, 3)),
    [
        row("numpy.ravel_multi_index", (A, -B[:, None]), (4, 3), mode, order)
        for mode, order in [("clip", "C"), ("wrap", "F")]
    ],
    over(
        "numpy.unravel_index",
        [(ints(9, low=-20, high=20), (3, 4)), (5, (2, 2, 2)), (A, 7), (A.astype(np.uint8), (2, 4))],
    ),
    over("numpy.packbits", [bools(3, 5), (TIES, 0), (bools(2, 11), -1, "little"), NONE]),
    over(
        "numpy.unpackbits",
        [int_edges(np.uint8), (TIES.astype(np.uint8), 0, 27), (TIES.astype(np.uint8), 1, -3, "little")],
    ),
]

ROWS = [*SORTING, *SEARCHING, *SETS, *INDEX_ARRAYS]
