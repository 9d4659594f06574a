"""tinyfn.lax, element by element. tests/lax/test_special_functions.py measures errors against SciPy."""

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
    pairs,
    positive,
    row,
    unit,
)

INF, NAN = np.inf, np.nan
EDGES = np.concatenate([FLOAT_EDGES, floats(9)])
COMPLEX = floats(8, dtype=np.complex64)
HALVES = floats(6, dtype=bfloat16)
DOUBLES = floats(9, dtype=np.float64)
CUTS = np.array([complex(a, b) for a in (-3, -0.5, 0.5, 3) for b in (1e-3, -1e-3)], np.complex64)
GRID = pairs(f32(0.1, 1, 2.5, 12, 80), f32(0, 0.3, 1, 4, 20, 90))
BYTES = int_edges(np.uint8)

SINGLE_NODES = "lax.sqrt rsqrt exp expm1 log log1p sin cos tan tanh logistic"
COMPOSED = "lax.exp2 sinh cosh asinh atanh asin acos atan"
COMPARISONS = "lax.eq ne lt le gt ge"

ROWS = [
    each("lax.neg abs sign floor ceil round square reciprocal cbrt", EDGES).but(signed_zero=True),
    each("lax.neg abs sign square", INT_EDGES),
    each("lax.neg sign", BYTES),
    each("lax.neg abs square reciprocal real imag conj", COMPLEX),
    row("lax.sign", np.append(COMPLEX, np.complex64(0))).but(grad=False),  # JAX's derivative is wrongly zero.
    each("lax.neg abs sign exp sinh erf", 0.5),
    row("lax.conj", floats(3)),
    row("lax.complex", floats(3, 1), floats(1, 4)),
    row("lax.round", f32(0.49999997, -0.49999997, 1.5, 8388609, -0.2)).but(signed_zero=True),
    row("lax.round", lambda lib, x: lib.lax.round(x, lib.lax.RoundingMethod.TO_NEAREST_EVEN), EDGES),
    over("lax.is_finite", [EDGES, HALVES]),
    over(SINGLE_NODES, [np.where(abs(EDGES) == np.float32(1e20), np.float32(30), EDGES), COMPLEX]),
    each(COMPOSED, EDGES).but(signed_zero=True),
    each(COMPOSED, np.concatenate([COMPLEX, CUTS])),
    each("lax.cbrt sinh cosh asinh atanh asin acos atan", DOUBLES).but(x64=True),
    over("lax.acosh", [positive(9) + 1, COMPLEX[COMPLEX.real > 0]]),
    over("lax.acosh", [EDGES, CUTS]).but(grad=False),  # Left of zero, JAX's derivative has the wrong sign.
    each("lax.exp sinh asin erf cbrt", HALVES),
    each("lax.sinh cosh", f32(-89, -50, 1e-6, 79, 81, 89, 90)).but(atol=0),
    each("lax.exp sinh erf", EMPTY),
    # Two operands.
    each("lax.add sub mul div max min atan2", *pairs(FLOAT_EDGES)).but(grad=False),
    each("lax.rem pow", *pairs(f32(0.0, -0.0, 1, -1, 0.5, 2, -2.5, 3, INF, -INF, NAN))).but(grad=False),
    each("lax.add sub mul div rem max min atan2", floats(3, 4), floats(1, 4)),
    each("lax.add sub mul div rem max min", *pairs(INT_EDGES)),
    each("lax.div rem max", *pairs(BYTES)),
    each("lax.add mul div pow max min", COMPLEX, COMPLEX[::-1].copy()),
    each("lax.max min", f32(1, 2, 3), f32(1, 0, 5)),
    each("lax.max min", bools(4), bools(4, seed=1)),
    over("lax.add", [(floats(3), 2.0), (1.0, 2.0), (ints(3), 2)]),
    row("lax.mul", ints(4, dtype=np.int8) * 12, ints(4, dtype=np.int8), out_dtype=np.int32),
    over(
        "lax.pow", [(positive(3, 4), floats(3, 4)), (floats(4), ints(4, low=-2, high=4)), (positive(3), 2.5)]
    ),
    [row("lax.integer_pow", EDGES[12:], n) for n in (-3, 0, 1, 2, 7)],
    row("lax.integer_pow", INT_EDGES, 3),
    each(COMPARISONS, *pairs(FLOAT_EDGES)),
    each("lax.eq ne", *pairs(np.array([1 + 2j, 1 - 2j, 3j], np.complex64))),
    over("lax.lt", [pairs(BYTES), (bools(4), bools(4, seed=1)), (ints(3), 0)]),
    row("lax.nextafter", *pairs(f32(1, -1, 2.5, 1e20, INF, -INF, NAN))).but(tol=0, grad=False),
    row("lax.nextafter", HALVES, -HALVES).but(tol=0, grad=False),
    # Selection.
    over("lax.select", [(bools(3, 4), floats(3, 4), floats(3, 4, seed=1)), (True, ints(3), ints(3, seed=1))]),
    over("lax.select", [(i32(0, 1, 1), floats(3), floats(3, seed=1)), (np.array(False), 1.0, 2.0)]),
    row("lax.select_n", ints(6, low=0, high=3), *(floats(6, seed=n) for n in range(3))),
    over("lax.select_n", [(bools(3), ints(3), ints(3, seed=1)), (np.array(0), floats(3))]),
    over(
        "lax.clamp",
        [(-1.0, EDGES, 1.0), (floats(9) - 1, floats(9, seed=1), floats(9, seed=2)), (-2, INT_EDGES, 5)],
    ),
    # Bits.
    over("lax.bitwise_not population_count clz", [INT_EDGES, BYTES]),
    row("lax.bitwise_not", bools(4)),
    over("lax.bitwise_and bitwise_or bitwise_xor", [pairs(INT_EDGES), (bools(5), bools(5, seed=1))]),
    over("lax.shift_left shift_right_arithmetic shift_right_logical mulhi", [pairs(INT_EDGES), pairs(BYTES)]),
    over("lax.mulhi", [pairs(int_edges(np.int64)), pairs(int_edges(np.uint64))]).but(x64=True),
    [
        row("lax.convert_element_type", EDGES, d)
        for d in (np.int32, np.uint8, bool, bfloat16, np.complex64, float)
    ],
    over("lax.convert_element_type", [(INT_EDGES, np.int8), (INT_EDGES, np.float32), (bools(3), np.float16)]),
    over("lax.convert_element_type", [(2.5, np.int32), (3, np.float32), (3, float), (True, np.int8)]),
    [
        row("lax.bitcast_convert_type", floats(2, 3), d).but(grad=False)
        for d in (np.int32, np.uint8, np.int16)
    ],
    row("lax.bitcast_convert_type", ints(3, 4, dtype=np.int8), np.uint32),
    [
        row("lax.reduce_precision", np.append(EDGES, f32(65504, 65520, 6e-5, 1.5, 1.00390625)), *bits).but(
            tol=0
        )
        for bits in [(5, 10), (8, 7), (4, 3), (8, 23), (3, 1)]
    ],
    row("lax.reduce_precision", HALVES, 4, 2).but(tol=0),
    over("lax.dtype", [1.5, 2, ints(2, dtype=np.int8)]),
    # Special functions.
    each("lax.erf erfc erf_inv bessel_i0e", EDGES),
    row("lax.bessel_i1e", EDGES[~np.isnan(EDGES)]),
    each("lax.erfc bessel_i0e bessel_i1e", floats(20) * 5).but(atol=1e-30),
    each("lax.lgamma digamma", f32(-3, -2.5, -0.5, 1e-3, 0.5, 1, 2, 7.5, 8.5, 300, INF, NAN)).but(tol=3e-5),
    row("lax.lgamma", f32(0)),  # There JAX's digamma is NaN, and ours is SciPy's -inf.
    each("lax.erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e", DOUBLES).but(x64=True),
    row("lax.polygamma", *pairs(f32(0, 1, 2, 5), f32(0.3, 1, 4, 30))).but(tol=1e-4),
    row("lax.zeta", *pairs(f32(0.5, 1, 1.5, 2, 7), f32(0.2, 1, 30))).but(tol=1e-4),
    each("lax.igamma igammac", *GRID).but(tol=1e-4),
    each("lax.igamma igammac", *pairs(f32(-1, 0, 1, NAN), f32(-1, 0, 1, INF, NAN))).but(grad=False),
    each("lax.igamma_grad_a random_gamma_grad", positive(6), positive(6, seed=1)).but(tol=1e-4, grad=False),
    row("lax.betainc", lambda lib, x: lib.lax.betainc(2.5, 0.7, x), unit(6)),
    row("lax.betainc", positive(8) * 5, positive(8, seed=1), np.append(unit(6), f32(0, 1))).but(tol=1e-4),
]
