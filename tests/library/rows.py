"""The rows that the tables are made of, and the arguments that they share.

A table is a module in `tables/` with a list `ROWS`, whose items are rows or lists of rows:

    ROWS = [
        row("numpy.sum", floats(3, 4), axis=0),
        row("numpy.sum", lambda lib, x: x.sum(dtype=lib.numpy.float16), floats(3)).but(tol=1e-2),
        each("numpy.sin numpy.cos", FLOAT_EDGES),
        over("numpy.abs", NUMERIC_INPUTS),
    ]

NumPy arrays and `Key`s among the arguments and keywords, also inside lists, tuples and dicts, become
arrays of the library and are traced. Anything else is passed as it is.
"""

import dataclasses
import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

bfloat16 = ml_dtypes.bfloat16


@dataclasses.dataclass(frozen=True)
class Row:
    name: str  # Dotted, from the top of the library.
    function: Callable | None  # Takes the library, then the arguments. None calls `name`.
    args: tuple
    kwargs: dict
    tol: float | None = None  # Relative, and absolute unless `atol` is given. None goes by the dtype.
    atol: float | None = None
    grad_tol: float | None = None  # None is ten times `tol`.
    jit: bool = True  # These three are skipped anyway where JAX cannot trace or differentiate the call.
    grad: bool = True
    vmap: bool = True
    weak: bool = True  # Whether weak types are compared.
    signed_zero: bool = False  # Whether 0.0 and -0.0 differ.
    x64: bool = False

    def but(self, **options):
        """The same row with other options."""
        return dataclasses.replace(self, **options)


class Rows(list):
    def but(self, **options):
        return Rows(each.but(**options) for each in self)


@dataclasses.dataclass(frozen=True)
class Key:
    """Stands for `random.key(seed)`."""

    seed: int = 0


def row(name, /, *args, **kwargs):
    """One call. A lambda as the first argument is called in the function's place, with the library first."""
    if args and getattr(args[0], "__name__", None) == "<lambda>":
        return Row(name, args[0], args[1:], kwargs)
    return Row(name, None, args, kwargs)


def each(names, /, *args, **kwargs):
    """A row for each of the space-separated `names`. One without a dot is in the module of the one before."""
    rows, module = Rows(), ""
    for name in names.split():
        if "." in name:
            module, name = name.rsplit(".", 1)
        rows.append(row(f"{module}.{name}".lstrip("."), *args, **kwargs))
    return rows


def over(names, inputs, /, **kwargs):
    """`each`, for every item of `inputs`: one argument, or a tuple of them."""
    return Rows(r for x in inputs for r in each(names, *(x if isinstance(x, tuple) else (x,)), **kwargs))


def all_rows():
    """Every table's rows, by an id made of the table, the function and a count."""
    found = {}
    for table in pkgutil.iter_modules([str(Path(__file__).parent / "tables")]):
        counts = Counter()
        for item in importlib.import_module(f"library.tables.{table.name}").ROWS:
            for one in item if isinstance(item, list) else [item]:
                found[f"{table.name}-{one.name}-{counts[one.name]}"] = one
                counts[one.name] += 1
    return found


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    """Uniform numbers, the same on every run. A complex dtype gets both parts."""
    real, imag = np.random.default_rng([seed, *shape]).uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(*shape, dtype=np.float32, seed=0):
    return floats(*shape, low=0.2, high=4.0, dtype=dtype, seed=seed)


def unit(*shape, dtype=np.float32, seed=0):
    """Well inside (0, 1)."""
    return floats(*shape, low=0.05, high=0.95, dtype=dtype, seed=seed)


def ints(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    low = max(low, np.iinfo(dtype).min)
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return np.asarray(floats(*shape, seed=seed) > 0)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def int_edges(dtype=np.int32):
    info = np.iinfo(dtype)
    small = [0, 1, 2, 7] + ([-1, -2, -7] if info.min else [])
    return np.array([*small, info.min, info.min + 1, info.max - 1, info.max], dtype)


def pairs(x, y=None):
    """Two arguments that broadcast to every pair of elements."""
    return x[:, None], (x if y is None else y)[None, :]


FLOAT_EDGES = f32(0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 1e-20, -1e-20, 1e20, -1e20, np.inf, -np.inf, np.nan)
INT_EDGES = int_edges()
EMPTY = np.zeros((0, 3), np.float32)

FLOAT_INPUTS = [floats(3, 4), FLOAT_EDGES, floats(5, dtype=np.float16), floats(5, dtype=bfloat16), EMPTY]
INT_INPUTS = [INT_EDGES, int_edges(np.int8), int_edges(np.uint8), int_edges(np.uint32)]
REAL_INPUTS = [*FLOAT_INPUTS, *INT_INPUTS]
NUMERIC_INPUTS = [*REAL_INPUTS, floats(5, dtype=np.complex64)]
FLOAT_PAIRS = [(floats(3, 4), floats(4)), pairs(FLOAT_EDGES), (floats(5, dtype=bfloat16), 1.5)]
INT_PAIRS = [pairs(INT_EDGES), pairs(int_edges(np.uint8))]
