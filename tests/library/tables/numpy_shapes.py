"""Creation, conversion, dtypes, rearranging, joining and padding."""

import io

import numpy as np
from library.numpy_rows import every
from library.rows import EMPTY, FLOAT_EDGES, INT_EDGES, bfloat16, bools, each, f32, floats, i32, ints, row

X, V, T, S = floats(3, 4), floats(4, seed=1), floats(2, 3, 4), floats()
Z = floats(4, dtype=np.complex64)
SQUARE = floats(3, 3)
DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "float16", bfloat16, "float32", "complex64"]

CREATION = [
    every("zeros ones empty", 3, ((2, 3),), ([2, 0], int), ((), bool), (np.int64(2), bfloat16)),
    every("full", (3, 1.5), ((2, 4), V), (2, 7), ((), True), (2, 1.9, int)),
    # JAX rounds the sum of the cotangents to float16 on its way back to a wider value, and tinyfn does not.
    every("full", ((2,), S, "float16")).but(grad_tol=2**-11),
    every("zeros_like ones_like empty_like", X, 1.0, ints(2), (X, int), (X, None, (2,)), EMPTY, bools(2)),
    every("full_like", (X, 2), (X, V), (ints(2), 2.5), (1.0, S), (X, 1, bool, 2)),
    every("arange", 5, 0, (2, 9, 3), (5, 0, -2), (3, 1), 2.5, (0, 1, 0.1), (1.5, 4), (4, {"dtype": float})),
    every(
        "arange", (0, 5, 0.5, int), (250, 256, {"dtype": "uint8"}), np.int8(3), (5, {"step": 2}), (-1, 2.5, 1)
    ),
    every("arange", 4, 4.0, (2**40, 2**40 + 3), x64=True),
    every(
        "linspace",
        (0, 1, 5),
        (S, 3, 4, False),
        (V, X, 3, {"axis": -1}),
        (0, 1, 4, {"retstep": True}),
        (0, 1, 1, {"retstep": True}),
        (0, 1, 1, False, True),
        (0, 1, 0),
        (-7, 7, 5, {"dtype": int}),
        (0, 10, 11, {"dtype": int}),
        (0, 1j, 3),
        (0, 1, 9, {"dtype": bfloat16}),
    ),
    every(
        "logspace", (0, 2, 5), (S, V, 3, False, 2.0), (0, V, 3, {"axis": 1}), (0, 3, 4, True, 2.0, "float16")
    ),
    every("geomspace", (1, 1000, 4), (-1, -8, 3, False), (abs(V), 5, 3, {"axis": 1}), tol=1e-4),
    every("eye", 3, (2, 4, 1), (3, None, -1, int), (2, 2, 5), 0, (3, {"k": ints(low=1, high=2)})),
    every("identity", 3, (2, bool)),
    every("tri", 3, (2, 4, 1), (3, 2, -1, int)),
    every("meshgrid", V, (V, ints(2)), (V, ints(2), floats(3), {"indexing": "ij"}), (V, ints(2), floats(3))),
    every("meshgrid", (V, ints(2), floats(3), {"sparse": True})),
    every("indices", ((2, 3),), ((2, 3), float, True), ((4,), "int8"), ((),)),
    row("numpy.fromfunction", lambda lib, x: lib.numpy.fromfunction(lambda i, j: x * i + j, (2, 3)), S),
    row("numpy.fromfunction", lambda lib: lib.numpy.fromfunction(lambda i, j: i < j, (2, 3), dtype=int)),
]

CONVERSION = [
    every(
        "array asarray",
        1,
        1.0,
        True,
        1j,
        X,
        [[1, 2], [3, 4.5]],
        [],
        [V, V],
        [S, 1],
        [[S, 2], [3, S]],
        (X, int),
    ),
    every(
        "array asarray", [True, 2], [np.float16(1), 2.0], ([1.5, 2], "int8"), range(3), (1, float), [[], []]
    ),
    every("array", (V, {"ndmin": 3}), (1, {"ndmin": 1}), [ints(2, dtype=np.int8), [1, 2]]),
    every("array", 1, [1.0], np.float64(1), x64=True),
    every("copy", X, 1.0),
    every(
        "astype",
        *[(x, dtype) for x in (abs(V) * 9, ints(4), bools(4)) for dtype in DTYPES],
        (Z, bool),
        (1, None),
    ),
    every(
        "astype", (FLOAT_EDGES, "int32"), (FLOAT_EDGES, "uint8"), (INT_EDGES, "int8"), (INT_EDGES, "float16")
    ),
    every("bool bool_ int8 int16 int32 uint8 uint16 uint32", 3, abs(V)),
    every("float8_e4m3fn float8_e5m2 bfloat16 float16 float32 single complex64 csingle", 3, V, grad=False),
    every("int64 int_ uint64 uint float64 float_ double complex128 complex_ cdouble", 3, abs(V), x64=True),
    row("Array.view", lambda lib, x: [x.view(t) for t in ("int32", "uint8", "int16", "complex64")], X).but(
        grad=False
    ),
    row(
        "Array.view",
        lambda lib, x: [x.view(t) for t in ("int32", "int8", "uint16")],
        ints(2, 4, dtype=np.uint8),
    ),
    row("Array.view", lambda lib, z, b: [z.view("float32"), b.view("uint8"), b.view("int32")], Z, bools(4)),
    row("numpy.frombuffer", b"\x01\x02\x03\x04", "uint8", 2, 1),
    row("numpy.fromstring", "1, 2.5", sep=","),
    row("numpy.from_dlpack", lambda lib: lib.numpy.from_dlpack(np.arange(3, dtype=np.int32))).but(jit=False),
]

KINDS = [
    "bool",
    "signed integer",
    "unsigned integer",
    "integral",
    "real floating",
    "complex floating",
    "numeric",
]
CLASSES = [
    np.number,
    np.integer,
    np.signedinteger,
    np.inexact,
    np.floating,
    np.complexfloating,
    np.generic,
    "float32",
]
TYPES = [*DTYPES, int, float, complex, bool, "int64", "uint64", "float64"]

DTYPE_QUERIES = [
    every("result_type promote_types", *[(a, b) for a in TYPES for b in TYPES]),
    every("result_type", (1, 2.0), (X, 1j), (ints(2, dtype=np.int8), 1), 1, (np.float16(1), 2.0, "int8")),
    every("issubdtype", *[(a, b) for a in TYPES for b in [*CLASSES, bfloat16, int, float]]),
    every(
        "isdtype",
        *[(np.dtype(a), kind) for a in DTYPES for kind in [*KINDS, np.float32, ("bool", "integral")]],
    ),
    every("can_cast", ("int8", "int32"), ("float32", "int32"), ("float32", "float16", "same_kind")),
    every("iscomplexobj isrealobj isscalar", X, Z, 1, 1j, S, np.float32(1)),
    every("shape ndim size", X, 1.0, EMPTY, [[1, 2]]),
    every("size", (T, 1), (T, (0, -1))),
    every("iterable", X, S, 1),
    every("array_str", X, jit=False),
    row(
        "numpy.finfo",
        lambda lib: [lib.numpy.finfo(t).eps for t in (bfloat16, lib.numpy.float32, "complex64")],
    ),
    row("numpy.iinfo", lambda lib: [lib.numpy.iinfo(t).max for t in (lib.numpy.uint8, "int32")]),
    row("dtypes.canonicalize_dtype", lambda lib: [lib.dtypes.canonicalize_dtype(t) for t in TYPES]),
    row(
        "dtypes.scalar_type_of",
        lambda lib, xs: [lib.dtypes.scalar_type_of(x) for x in xs],
        [X, Z, 1, bools(1)],
    ),
    row("dtypes.itemsize_bits", lambda lib: [lib.dtypes.itemsize_bits(np.dtype(t)) for t in DTYPES]),
    row("dtypes.result_type", lambda lib: lib.dtypes.result_type(1, 2.0, return_weak_type_flag=True)),
    row("dtypes.issubdtype", lambda lib: lib.dtypes.issubdtype(lib.random.key(0).dtype, lib.dtypes.prng_key)),
]

REARRANGING = [
    every(
        "reshape",
        (T, -1),
        (T, (4, -1)),
        (T, [6, 4], "F"),
        (S, (1, 1)),
        (EMPTY, (3, 0)),
        (EMPTY, (-1, 3)),
        (1.0, 1),
    ),
    every("ravel", T, (T, "F"), S, EMPTY),
    every("squeeze", floats(1, 3, 1), (floats(1, 3, 1), -1), (floats(1, 3, 1), (0, 2)), S),
    every("expand_dims", (X, 1), (X, (0, -1)), (1.0, 0), (X, [3, 1])),
    every("atleast_1d atleast_2d atleast_3d", S, V, X, T, (1, V)),
    every("transpose", T, (T, (1, -1, 0)), S),
    every("permute_dims", (T, (2, 0, 1))),
    every("matrix_transpose", T, X),
    every("swapaxes", (T, 0, -1), (T, 1, 1)),
    every("moveaxis", (T, 0, -1), (T, (0, 1), (2, 0)), (T, [], [])),
    every("rollaxis", (T, 2), (T, 0, 3), (T, 0, -1), (T, -1, 1)),
    every("broadcast_shapes", ((3, 1), (4,)), ((), (0, 1), (5,)), (2, (1, 1))),
    every("broadcast_to", (V, (2, 4)), (1.0, 3), (floats(3, 1), (2, 3, 0))),
    every("broadcast_arrays", (V, floats(3, 1), 1), X),
    every("flip", T, (T, 1), (T, (0, -1)), EMPTY),
    every("fliplr flipud", T),
    every("rot90", X, (T, 2), (T, -1, (2, 0)), (T, 4), (T, 1, (1, 2))),
    every(
        "roll",
        (X, 1),
        (X, -5, 1),
        (T, (1, 2), (0, 2)),
        (T, 1, (1, 2)),
        (X, (1, 2), 1),
        (EMPTY, 1, 0),
        (X, 4, 1),
    ),
    every("roll", (X, ints()), (X, i32(-5, 9), (0, 1)), (X, ints(dtype=np.uint8), 1)),
    every("tile", (X, 2), (V, (2, 3)), (T, (2, 1)), (S, 3), (X, 0)),
    every("resize", (X, (5, 3)), (X, 5), (EMPTY, 2), (X, (0, 2))),
    every("repeat", (X, 2), (X, 2, 0), (S, 3), (S, 3, 0), (X, 0, 1), (X, i32(1, 0, 2), 0), jit=False),
    every(
        "repeat",
        (X, 3, -1),
        (EMPTY, 2, 0),
        *[(X, i32(1, 0, 2), 0, {"total_repeat_length": n}) for n in (2, 3, 6)],
    ),
    every("tril triu", X, (T, 1), (X, -1), (ints(3, 3), 9), bools(2, 2), EMPTY),
    every("diagonal trace", X, (X, 1), (X, -2), (X, 7), (T, 1, 2, 0), ints(3, 3, dtype=np.int8), bools(2, 2)),
    every("trace", (X, ints(low=1, high=2)), (X, {"dtype": "float16"})),
    every("diag diagflat", V, (V, 1), (V, -2), (X, 1), bools(2), floats(0)),
    every(
        "fill_diagonal",
        *[(*x, {"inplace": False}) for x in [(X, 0), (X, V[:2]), (X.T, V), (floats(2, 2, 2), S)]],
    ),
    every("vander", V, (V, 3, True), (ints(3), 1), (V, 0)),
    row("Array.reshape", lambda lib, x: [x.reshape(2, 6), x.reshape((-1,)), x.flatten(), x.ravel("F")], X),
    row(
        "Array.transpose",
        lambda lib, x: [x.T, x.mT, x.transpose(1, 0, 2), x.transpose(), x.swapaxes(0, 1)],
        T,
    ),
    row(
        "Array.squeeze",
        lambda lib, x: [x[None].squeeze(), x.repeat(2, 1), x.copy(), x.diagonal(1), x.trace()],
        X,
    ),
    row("Array.real", lambda lib, z: [z.real, z.imag, z.conj(), z.conjugate(), z.real.astype("float16")], Z),
    row("Array.__iter__", lambda lib, x: [*x, *reversed(x)], X),
]

JOINING = [
    every(
        "concatenate concat",
        [X, X],
        ([X, floats(3, 1)], {"axis": -1}),
        ([X, V], {"axis": None}),
        [ints(2), V],
    ),
    every("concatenate", T, (T, 1), [EMPTY, SQUARE], ([V, V], 0, "float16"), [EMPTY, EMPTY], [X]),
    every("stack", [X, X], ([X, X], -1), [1, 2.0], (T, 1), ([V, ints(4)], 0, None, "float16"), [S, 1]),
    every("vstack hstack dstack column_stack", [V, V], [X, X], [T, T], [S, 1], T),
    every("append", (X, V), (X, X, 1), (V, 1)),
    every("block", [[X, floats(3, 1)], [V, 1]], [V, 1], [[V], [V]], X, [[[S]], [[S]]]),
    every("unstack", X, (T, {"axis": -1})),
    every("split array_split", (X, 3), (X, 2, -1), (X, [1, 3], 1), (X, [0, 3]), (EMPTY, 2)),
    every("array_split", (X, 3, 1), (V, 6)),
    every("vsplit hsplit dsplit", (floats(2, 4, 2), 2), (T, [1])),
    every("hsplit", (V, 2)),
    every(
        "diff", X, (X, 2, 0), (X, 0), (X, 1, -1, 0, floats(3, 2)), bools(5), ints(4, dtype=np.uint8), (V, 5)
    ),
    every("ediff1d", X, (V, 1, V), (ints(4), {"to_begin": 7})),
    every(
        "delete",
        (X, 1),
        (X, -1, 0),
        (X, slice(0, 4, 2), 1),
        (X, i32(3, 0), 1, {"assume_unique_indices": True}),
    ),
    every("delete", (X, i32(0, 0, -1), 1), (X, bools(3), 0), jit=False),
    every(
        "insert", (X, 1, 9), (X, 1, V, 0), (V, i32(3, 0, 3), f32(7, 8, 9)), (V, slice(0, 3, 2), S), (V, -1, V)
    ),
    every("insert", (X, i32(1), floats(3, 2), 1), (X, 4, floats(3), 1), (floats(0), 0, V)),
    every(
        "trim_zeros", f32(0, 1, 0, 2, 0), (f32(0, 1, 0), "f"), (f32(0, 1, 0), "b"), f32(0, 0), np.pad(X, 1)
    ),
]

MODES = "constant edge wrap reflect symmetric linear_ramp maximum minimum mean median empty"


def reloaded(lib, save, x):
    file = io.BytesIO()
    save(file, x)
    file.seek(0)
    return lib.numpy.load(file)


def printed(lib, x):
    before = lib.numpy.get_printoptions()["precision"]
    with lib.numpy.printoptions(precision=5):
        lib.numpy.set_printoptions(precision=2)
        return before, str(x), lib.numpy.array_repr(x).partition("(")[2]  # The class's name differs.


FILES_AND_PRINTING = [
    each("numpy.save load", lambda lib, x: reloaded(lib, lib.numpy.save, x), X).but(jit=False),
    row("numpy.savez", lambda lib, x: reloaded(lib, lib.numpy.savez, x)["arr_0"], X).but(jit=False),
    each(
        "numpy.array_repr get_printoptions printoptions set_printoptions", lambda lib, x: printed(lib, x), V
    ).but(jit=False),
]

PADDING = [
    *[
        every("pad", (X, ((1, 2), (5, 0)), mode), (ints(3), 7, mode), (V[:1], 2, mode))
        for mode in MODES.split()
    ],
    every("pad", (X, 1), (X, (1, 2)), (X, [(0, 1)]), (EMPTY, 1), (bools(2), 1), (S, 1)),
    every("pad", *[(X, 1, {"constant_values": c}) for c in (S, (1, 2), ((1, 2), (3, 4)), floats(2, 2))]),
    every("pad", *[(V, (2, 9), mode, {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")]),
    every(
        "pad",
        (X, 2, "linear_ramp", {"end_values": (1, -1)}),
        (X, 1, "mean", {"stat_length": ((1, 2), (3, 9))}),
    ),
    row(
        "numpy.pad", lambda lib, x: lib.numpy.pad(x, 1, lambda line, w, axis, kw: line.at[0].set(axis + 5)), X
    ),
]

ROWS = [*FILES_AND_PRINTING, *CREATION, *CONVERSION, *DTYPE_QUERIES, *REARRANGING, *JOINING, *PADDING]
