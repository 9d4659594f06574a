"""Arithmetic, elementary functions, comparisons, bit operations and ufunc methods."""

import numpy as np
from library.numpy_rows import every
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

X, Y = floats(3, 4), floats(4, seed=1)
Z, W = floats(5, dtype=np.complex64), floats(5, dtype=np.complex64, seed=1)
HALF = floats(5, dtype=bfloat16)
MIXED = np.concatenate([floats(8), FLOAT_EDGES])
MODERATE = f32(0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 7, -7, np.inf, -np.inf, np.nan)
BOOL_PAIRS = pairs(np.array([False, True]))
BYTE_PAIRS = pairs(int_edges(np.uint8))
NONZERO = i32(1, 2, 3, 7, -2, -3, -7)
TIES = f32(0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, 8388609)
SPECIAL_COMPLEX = np.array(
    [1, 1j, complex(np.inf, 0), complex(0, np.nan), complex(np.nan, -np.inf)], np.complex64
)

ELEMENTARY = (
    "sqrt exp exp2 expm1 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh"
)
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
ROUNDINGS = "floor ceil trunc rint round"

ARITHMETIC = [
    every("deg2rad rad2deg sinc log2 log10", 0.5),
    every("hypot logaddexp2 heaviside", (0.5, 2)),
    every("gcd lcm", (4, 6)),
    every("add subtract multiply", (X, Y), (Z, W), (HALF, 1.5), (2, ints(4)), (ints(4), 0.5), (EMPTY, 1)),
    every(
        "add subtract multiply",
        pairs(FLOAT_EDGES),
        pairs(INT_EDGES),
        BYTE_PAIRS,
        grad=False,
        signed_zero=True,
    ),
    every("add multiply maximum minimum", BOOL_PAIRS, (bools(4), 2), (ints(4, dtype=np.int8), Y)),
    every(
        "maximum minimum fmax fmin", (X, Y), (f32(1, 2), f32(1, 3)), (HALF, 0), pairs(INT_EDGES), BYTE_PAIRS
    ),
    every("maximum minimum fmax fmin", pairs(FLOAT_EDGES), (Z, W), grad=False),
    every("divide true_divide", (X, Y), (Z, W), (ints(4), 2), (1, HALF), BYTE_PAIRS, BOOL_PAIRS),
    every("divide", pairs(FLOAT_EDGES), grad=False, signed_zero=True, atol=1e-37),
    every(
        "floor_divide remainder mod fmod divmod", (X, Y), (X, 0.75), pairs(INT_EDGES, NONZERO), (INT_EDGES, 4)
    ),
    every(
        "floor_divide remainder fmod", (int_edges(np.uint8), 3), (INT_EDGES, -4), (HALF, 2), (bools(4), True)
    ),
    every("remainder fmod", pairs(MODERATE), pairs(INT_EDGES), BYTE_PAIRS, grad=False),
    every("floor_divide", pairs(MODERATE), pairs(INT_EDGES), BYTE_PAIRS, grad=False),
    every(
        "power pow",
        (positive(3, 4), Y),
        (X, 3),
        (X, -2),
        (2, Y),
        (positive(4), 0.5),
        (Z, W),
        (Z, 2),
        (HALF, 2),
    ),
    every("power", (ints(4), 3), (2, ints(4, low=0, high=40)), pairs(ints(5), ints(4, low=0)), (bools(4), 2)),
    every(
        "power",
        (X, ints(4, low=-3, high=4)),
        (f32(0, 1, -2), 0),
        (f32(0, 1, -2), 2.0),
        (f32(0, 2), f32(0, 0)),
    ),
    every("power", (f32(0, -1, 2), i32(0, 0, 0)), (f32(0, 0), f32(1, 2)), (ints(4, low=1), 0.5)),
    every("power float_power", pairs(MODERATE), grad=False),
    every("float_power", (positive(3, 4), Y), (ints(4), 2)),
    every("square negative positive absolute abs", MIXED, INT_EDGES, int_edges(np.uint8), Z, HALF, EMPTY),
    every("sign", MIXED, INT_EDGES, int_edges(np.uint8), HALF, EMPTY),
    every(
        "sign", Z, grad=False
    ),  # JAX's derivative is zero, though the direction of a complex number varies.
    every("negative absolute sign fabs", FLOAT_EDGES, signed_zero=True),
    every("square positive absolute fabs reciprocal", bools(4), ints(4), X),
    every("reciprocal", FLOAT_EDGES, Z),
    every("real imag conj conjugate angle", Z, X, ints(4), bools(4)),
    row("numpy.angle", Z, deg=True),
    every(ROUNDINGS, MIXED, TIES, HALF, signed_zero=True),
    every(ROUNDINGS, ints(4), int_edges(np.uint8)),
    every("floor ceil trunc rint", bools(4)),
    every("round around", (X, 1), (X * 100, -1), (Z, 1), (floats(5, dtype=np.float16), 2), (ints(4), 2)),
    every("modf", MIXED[~np.isinf(MIXED)], ints(4)),  # JAX gives an infinity the fraction NaN, and not 0.
    every(
        "clip", (X, -1, 1), (X, Y), (X, None, 0.5), (ints(4), -0.5, 2), (X, 1, -1), (FLOAT_EDGES, -1, 1), X
    ),
    every(
        "gcd lcm",
        pairs(ints(6, low=-40, high=40)),
        (i32(0, 0, 12), i32(0, 5, 0)),
        (ints(4, dtype=np.uint8), 6),
    ),
]

FUNCTIONS = [
    every(ELEMENTARY, MIXED, unit(4), unit(4, dtype=bfloat16), ints(4, low=0, high=4), bools(3), 0.5),
    every("arccosh", 1 + positive(4), 2),
    every("arccosh", MIXED, Z, grad=False),  # JAX's derivative has the wrong sign left of the imaginary axis.
    every(ELEMENTARY, Z, tol=1e-4),
    every("asin acos atan asinh acosh atanh", unit(4), 1 + unit(4)),
    every("cbrt deg2rad radians rad2deg degrees", MIXED, ints(4), HALF),
    every("sinc i0", X, f32(0, 1e-3, 0.16, 10), ints(4), HALF),
    every("sinc", Z),
    every(
        "exp log2 log10 exp2 sinc cbrt",
        positive(6, dtype=np.float64),
        ints(3, low=1, dtype=np.int64),
        x64=True,
    ),
    every(
        "arctan2 atan2 hypot logaddexp logaddexp2",
        (X, Y),
        (ints(4), 2),
        (HALF, 1.0),
        (f32(1, -2), f32(1, -2)),
    ),
    every("arctan2 hypot logaddexp logaddexp2", pairs(FLOAT_EDGES), grad=False),
    every("logaddexp logaddexp2", (Z * 3, W)),
]

FLOATS = [
    every("signbit", FLOAT_EDGES[:-1], INT_EDGES, int_edges(np.uint8), HALF, bools(3)),
    every("copysign", (X, Y), pairs(FLOAT_EDGES, FLOAT_EDGES[:-1]), (ints(4), -1), signed_zero=True),
    every("nextafter", pairs(FLOAT_EDGES[2:]), (HALF, 0), (ints(4, low=1), 0), tol=0),
    every("spacing", FLOAT_EDGES[2:], HALF, ints(4, low=1), tol=0),
    every("ldexp", (X, ints(4)), (ints(4), 2)),
    every("ldexp", (f32(1e-30, 1e30, 1, 0, np.inf), i32(200, -200, 500, 500, -9)), atol=0, grad=False),
    every("frexp", MIXED, HALF, ints(4), tol=0),
    every("ldexp", (floats(4, dtype=np.float64), ints(4, low=-900, high=900)), x64=True, atol=0),
    every("heaviside", (MIXED, 0.5), (ints(6, low=-1, high=2), ints(6))),
    every(
        "nan_to_num",
        MIXED,
        (FLOAT_EDGES, True, 1.0, 2.0, 3.0),
        SPECIAL_COMPLEX,
        ints(3),
        FLOAT_EDGES.astype(bfloat16),
    ),
]

LOGIC = [
    every(COMPARISONS, pairs(FLOAT_EDGES), pairs(INT_EDGES), BYTE_PAIRS, BOOL_PAIRS, (Y, 0.5), (HALF, 0)),
    every(COMPARISONS, pairs(np.array([1, 1 + 1j, 1 - 1j, 2j], np.complex64))),
    every("logical_and logical_or logical_xor", BOOL_PAIRS, pairs(FLOAT_EDGES), (ints(5), Z), (bools(3), 2)),
    every("logical_not", bools(4), FLOAT_EDGES, INT_EDGES, Z),
    every("bitwise_and bitwise_or bitwise_xor", BOOL_PAIRS, pairs(INT_EDGES), (int_edges(np.uint8), 5)),
    every(
        "left_shift right_shift bitwise_left_shift bitwise_right_shift",
        pairs(INT_EDGES, i32(0, 1, 31, 32, 40)),
        (int_edges(np.uint8), 3),
        (int_edges(np.int8), 1),
        BOOL_PAIRS,
    ),
    every("invert bitwise_not bitwise_invert bitwise_count", INT_EDGES, int_edges(np.uint8), bools(4)),
    every("isnan isinf isfinite iscomplex isreal", FLOAT_EDGES, SPECIAL_COMPLEX, ints(3), HALF),
    every("isposinf isneginf", FLOAT_EDGES, ints(3), FLOAT_EDGES.astype(bfloat16), bools(2)),
    every(
        "isclose allclose",
        pairs(FLOAT_EDGES),
        (FLOAT_EDGES, FLOAT_EDGES, 1e-5, 1e-8, True),
        (X, X + 1e-3, 0, 2e-3),
        (X, X * 1.01, 0.02, 0),
        (ints(4), ints(4)),
        (Z, Z * 1.000001),
    ),
    every(
        "array_equal array_equiv",
        (X, X),
        (Y, np.stack([Y, Y])),
        (FLOAT_EDGES, FLOAT_EDGES),
        (EMPTY, EMPTY),
    ),
    row("numpy.array_equal", X, X.T),
    row("numpy.array_equal", FLOAT_EDGES, FLOAT_EDGES, equal_nan=True),
]


def methods(name, x, starts=(0, 2, 1)):
    def call(lib, x):
        f, at = getattr(lib.numpy, name), lib.numpy.array(starts)
        return [
            f.reduce(x),
            f.reduce(x, 1, keepdims=True),
            f.accumulate(x, 1),
            f.outer(x[0], x[1]),
            f.reduceat(x, at, 1),
            f.at(x[0], lib.numpy.array([0, 2, 0]), x[1, :3], inplace=False),
        ]

    return row(f"numpy.{name}", lambda lib, x: call(lib, x), x).but(weak=False)


UFUNCS = [
    [methods(name, X) for name in ("add", "subtract", "multiply", "maximum", "minimum", "logaddexp")],
    [methods(name, ints(3, 4)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")],
    [methods(name, bools(3, 4)) for name in ("logical_and", "logical_or", "logical_xor")],
    row("numpy.add", lambda lib, x, m: lib.numpy.add.reduce(x, None, initial=2, where=m), X, bools(3, 4)),
    row("numpy.subtract", lambda lib, x, m: lib.numpy.subtract.reduce(x, initial=2, where=m), X, bools(3, 4)),
    row("numpy.negative", lambda lib, x: lib.numpy.negative.at(x, 1, inplace=False), Y),
    row("numpy.frompyfunc", lambda lib, x, y: lib.numpy.frompyfunc(lambda a, b: a * a + b, 2, 1)(x, y), X, Y),
    row("numpy.ufunc", lambda lib, x: lib.numpy.frompyfunc(lambda a, b: a / 2 + b, 2, 1).reduce(x, 1), X),
]

OPERATORS = [
    row(
        "Array.__add__",
        lambda lib, x, y: [x + y, x - y, x * y, x / y, x // y, x % y, abs(x) ** y, x @ y],
        X,
        Y,
    ),
    row("Array.__radd__", lambda lib, x: [1 + x, 1 - x, 2 * x, 1 / x, 3 // x, 3 % x, 2**x, *divmod(3, x)], X),
    row(
        "Array.__and__",
        lambda lib, i: [i & 3, i | 3, i ^ 3, i << 1, i >> 1, ~i, -i, +i, *divmod(i, 3)],
        ints(5),
    ),
    row("Array.__rand__", lambda lib, i: [3 & i, 3 | i, 3 ^ i, 1 << i, 99 >> i], ints(5, low=0)),
    row("Array.__lt__", lambda lib, x, y: [x < y, x <= y, x > 0, 0 >= x, x == y, x != y], X, Y),
    row("Array.__round__", lambda lib, x: [round(x), round(x, 1)], X),
    row("Array.__mul__", lambda lib, x: [np.float16(2) * x, np.ones(4) - x, x * np.int64(2), True + x], X),
    over("numpy.add numpy.divide", [(floats(4, dtype=np.float64), ints(4, dtype=np.int64)), (1, 2.0)]).but(
        x64=True
    ),
    each("numpy.multiply numpy.less", ints(4, dtype=np.uint32), ints(4, dtype=np.int8)),
]

ROWS = [*ARITHMETIC, *FUNCTIONS, *FLOATS, *LOGIC, *UFUNCS, *OPERATORS]
