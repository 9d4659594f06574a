"""Reductions, running reductions and products."""

import numpy as np
from library.numpy_rows import every
from library.rows import EMPTY, INT_EDGES, bfloat16, bools, f32, floats, int_edges, ints, positive, row

X, V, T, S = floats(3, 4), floats(4, seed=1), floats(2, 3, 4), floats()
Z = floats(3, 4, dtype=np.complex64)
HALF = floats(3, 4, dtype=bfloat16)
SMALL = ints(3, 4, dtype=np.int8)
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 1]], bool)
GAPS = np.where(MASK, X, np.nan).astype(np.float32)
TIED = f32([1, 3, 3, 0], [0, 0, 2, 2], [-np.inf, np.inf, 1, 1])
AXES = [T, (T, 1), (T, (0, -1), {"keepdims": True}), (T, ()), S]
DTYPES = [HALF, SMALL, int_edges(np.uint8), bools(3, 4), 2.0]

REDUCTIONS = [
    every("sum prod max min amax amin ptp mean var std all any count_nonzero", *AXES),
    every("sum prod max min mean var std all any count_nonzero", *DTYPES),
    every("sum prod max min mean var std all any count_nonzero", (GAPS, 1), grad=False),
    every("sum prod mean var std all any", Z, (EMPTY, 0), (EMPTY, 1)),
    every(
        "sum prod max min",
        (X, 1, {"where": MASK, "initial": 0.5}),
        (EMPTY, 0, {"initial": 2}),
        (X, {"initial": S}),
    ),
    every("sum prod mean var std all any", (X, 0, {"where": MASK}), (X, {"where": MASK[0]})),
    every("sum prod mean var", (SMALL, 0, float), (X, None, "float16"), (SMALL, 1, "int32"), grad_tol=1e-2),
    every("sum prod", (SMALL, {"promote_integers": False}), (X * 3, None, int), (SMALL, 0, bool), INT_EDGES),
    every("max min prod", (TIED[:2], 1), f32(0, 2, 0)),
    every("max min", Z, (TIED, 1), grad=False),
    every(
        "var std", (X, 1, {"ddof": 1}), (X, {"correction": 1.5}), (V, {"ddof": 4}), (X, 0, {"mean": V[None]})
    ),
    every("sum mean var cumsum", ints(4), floats(4, dtype=np.float64), bools(4), x64=True),
    every(
        "average",
        X,
        (X, 0, None, True),
        (X, 1, positive(4)),
        (X, None, positive(3, 4), True),
        (T, (2, 0), positive(4, 2), True, True),
        (SMALL, 1, ints(4, low=1)),
    ),
    every(
        "argmax argmin",
        T,
        (T, 1),
        (T, -1, {"keepdims": True}),
        (T, {"keepdims": True}),
        (TIED, 1),
        (GAPS, 0),
        S,
    ),
    every("argmax argmin", *DTYPES, INT_EDGES),
    every(
        "cumsum cumprod", T, (T, 1), (EMPTY, 0), S, (Z, -1), (SMALL, 0, float), (f32(2, 0, 3), 0), *DTYPES[1:]
    ),
    every("cumulative_sum cumulative_prod", V, (X, {"axis": 1, "include_initial": True}), SMALL[0], bools(4)),
    every(
        "nansum nanprod nanmax nanmin nanmean nanvar nanstd",
        GAPS,
        (GAPS, 1),
        (GAPS, 0, {"keepdims": True}),
        SMALL,
    ),
    every("nansum nanprod nanmax nanmin", (GAPS, 1, {"where": bools(3, 4), "initial": 0.5}), HALF),
    every("nanmean nanvar nanstd", (GAPS, 0, {"where": bools(3, 4)}), HALF, Z),
    every("nanvar nanstd", (GAPS, 0, {"ddof": 1}), (GAPS, 1, {"ddof": 3})),
    every("nanargmax nanargmin nancumsum nancumprod", GAPS, (GAPS, 1), (SMALL, 0)),
    row("Array.sum", lambda lib, x: [x.sum(0), x.prod(), x.mean(1), x.var(), x.std(ddof=1), x.ptp()], X),
    row("Array.max", lambda lib, x: [x.max(0), x.min(), x.argmax(1), x.argmin(), x.all(), x.any(0)], X),
    row("Array.cumsum", lambda lib, x: [x.cumsum(0), x.cumprod(), x.clip(0), x.clip(max=1), x.round(1)], X),
    row("Array.dot", lambda lib, x, v: [x.dot(v), x.sort(0), x.argsort(), v.sort().searchsorted(x)], X, V),
]

M, B = floats(4, 2), floats(2, 4, 3)
WIDE = {"preferred_element_type": np.float32}

PRODUCTS = [
    every(
        "matmul dot", (V, V), (X, V), (V, M), (X, M), (T, M), (T, V), (V, B), (T, B), (X, B), (EMPTY.T, EMPTY)
    ),
    every(
        "matmul dot",
        (Z, M),
        (SMALL, SMALL.T),
        (bools(3, 4), bools(4, 2)),
        (HALF, HALF.T),
        (HALF, HALF.T, WIDE),
    ),
    every(
        "matmul",
        (floats(5, 1, 3, 4), B),
        (floats(1, 3, 4), B),
        (SMALL, SMALL.T, {"preferred_element_type": "int32"}),
    ),
    every("matmul", (X, M, {"precision": "highest"})),
    every("dot inner", (S, X), (X, 2), (2, 3.0)),
    every("inner", (V, V), (T, X), (Z, Z)),
    every("vdot", (X, X.T), (Z, Z), (ints(4), V)),
    every(
        "tensordot", (T, X), (X, M, 1), (V, V, 0), (T, B, ([0, 1], [0, 2])), (T, B, (2, 1)), (X, X, [[], []])
    ),
    every("vecdot", (X, V), (Z, Z), (X, X, {"axis": 0}), (T, floats(3, 1), {"axis": -2})),
    every("matvec", (X, V), (T, floats(2, 4)), (Z, Z[0])),
    every("vecmat", (V, M), (floats(2, 4), B), (Z[0], Z.T)),
    every("outer kron", (V, V), (X, M), (S, V), (ints(2), T), (bools(2), V)),
    every(
        "cross",
        (floats(3), floats(4, 3)),
        (X, X[::-1], {"axis": 0}),
        (floats(4, 3), X, -1, 0, 0),
        (ints(3), V[:3]),
    ),
    every(
        "einsum", ("ij,jk->ik", X, M), ("ij,jk", X, M), ("ji", X), ("ij->", X), ("i,j", V, V), (",i", S, V)
    ),
    every(
        "einsum",
        ("ii", floats(3, 3)),
        ("iji->ji", floats(2, 3, 2)),
        ("iii->i", floats(2, 2, 2)),
        ("ij,ij->j", X, X),
    ),
    every(
        "einsum", ("...j,jk", T, M), ("b...,b...->...", T, T), ("...ij,...jk->...ik", floats(5, 1, 3, 4), B)
    ),
    every(
        "einsum",
        ("ij,ij->ij", X, floats(3, 1)),
        ("ij,jk->k", X, M),
        ("ij,kl->li", X, M),
        ("ij,j->i", X, V[:1]),
    ),
    every(
        "einsum", *[("ij,jk,kl,l->i", X, M, M.T, V, {"optimize": o}) for o in ("auto", "greedy", True, False)]
    ),
    every("einsum", ("i,i,i->", V, V, V), ("ij,jk,kl", X, M, M.T, {"optimize": [(1, 2), (0, 1)]})),
    every("einsum", (X, [0, 1], M, [1, 2]), (T, [..., 0], V, [0], [...]), (X, [30, 1])),
    every(
        "einsum",
        ("ij,kj", HALF, HALF, WIDE),
        ("ij,kj", SMALL, X),
        ("ij,ij", Z, Z),
        ("ij->i", SMALL),
        ("i,i", MASK[0], MASK[2]),
    ),
    row("numpy.einsum_path", lambda lib, *xs: lib.numpy.einsum_path("ij,jk,k", *xs)[0], X, M, floats(2)),
]

ROWS = [*REDUCTIONS, *PRODUCTS]
