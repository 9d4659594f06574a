"""NumPy's functions on immutable arrays, with JAX's promotion and out-of-bounds rules."""

# One name to a line, these lists would run to a thousand lines.
# fmt: off
# isort: off
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:  # Those of ml_dtypes extend NumPy's to more dtypes, but have no annotations.
    from numpy import finfo, iinfo
else:
    from ml_dtypes import finfo, iinfo
from numpy import (
    array_repr, array_str, can_cast, character, complexfloating, dtype, e, euler_gamma, flexible, floating,
    generic, get_printoptions, index_exp, inexact, inf, integer, iterable, nan, newaxis, number, object_, pi,
    printoptions, s_, save, savez, set_printoptions, signedinteger, unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.core.array import Array as ndarray
from tinyfn.numpy import fft, linalg
from tinyfn.numpy.arithmetic import (
    abs, absolute, add, around, ceil, clip, conj, conjugate, divide, divmod, fabs, float_power, floor,
    floor_divide, fmod, gcd, imag, lcm, maximum, minimum, mod, modf, multiply, negative, positive, pow, power,
    real, reciprocal, remainder, rint, round, sign, square, subtract, true_divide, trunc,
)
from tinyfn.numpy.array_api import __array_api_version__, __array_namespace_info__
from tinyfn.numpy.bit_packing import packbits, unpackbits
from tinyfn.numpy.contraction import einsum, einsum_path
from tinyfn.numpy.conversion import (
    array, asarray, astype, copy, from_dlpack, frombuffer, fromfile, fromiter, fromstring, load,
)
from tinyfn.numpy.creation import (
    arange, empty, empty_like, eye, fromfunction, full, full_like, identity, indices, meshgrid, ones, ones_like,
    tri, zeros, zeros_like,
)
from tinyfn.numpy.datatypes import (
    bfloat16, bool_, cdouble, complex64, complex128, complex_, csingle, double, float8_e4m3fn, float8_e5m2,
    float16, float32, float64, float_, int8, int16, int32, int64, int_, iscomplexobj, isdtype, isrealobj,
    isscalar, issubdtype, promote_types, result_type, single, uint, uint8, uint16, uint32, uint64,
    float4_e2m1fn, float6_e2m3fn, float6_e3m2fn, float8_e3m4, float8_e4m3, float8_e4m3b11fnuz,
    float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu, int2, int4, uint2, uint4,
    bool_ as bool,
)
from tinyfn.numpy.diagonals import diag, diagflat, diagonal, fill_diagonal, trace, tril, triu, vander
from tinyfn.numpy.editing import delete, diff, ediff1d, insert, trim_zeros
from tinyfn.numpy.elementary import (
    acos, acosh, angle, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, asin, asinh, atan, atan2,
    atanh, cbrt, cos, cosh, deg2rad, degrees, exp, exp2, expm1, hypot, i0, log, log1p, log2, log10, logaddexp,
    logaddexp2, rad2deg, radians, sin, sinc, sinh, sqrt, tan, tanh,
)
from tinyfn.numpy.flat_indices import ravel_multi_index, unravel_index
from tinyfn.numpy.floats import (
    copysign, fmax, fmin, frexp, heaviside, ldexp, nan_to_num, nextafter, signbit, spacing,
)
from tinyfn.numpy.functional import apply_along_axis, apply_over_axes, vectorize
from tinyfn.numpy.histograms import histogram, histogram2d, histogram_bin_edges, histogramdd
from tinyfn.numpy.index_tricks import (
    c_, diag_indices, diag_indices_from, ix_, mask_indices, mgrid, ogrid, r_, tril_indices, tril_indices_from,
    triu_indices, triu_indices_from,
)
from tinyfn.numpy.joining import (
    append, array_split, block, column_stack, concat, concatenate, dsplit, dstack, hsplit, hstack, split,
    stack, unstack, vsplit, vstack,
)
from tinyfn.numpy.logic import (
    allclose, array_equal, array_equiv, bitwise_and, bitwise_count, bitwise_invert, bitwise_left_shift,
    bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, equal, greater, greater_equal, invert, isclose,
    iscomplex, isfinite, isinf, isnan, isneginf, isposinf, isreal, left_shift, less, less_equal, logical_and,
    logical_not, logical_or, logical_xor, not_equal, right_shift,
)
from tinyfn.numpy.manipulation import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_shapes, broadcast_to, expand_dims, flip,
    fliplr, flipud, matrix_transpose, moveaxis, ndim, permute_dims, ravel, reshape, resize, roll, rollaxis,
    rot90, shape, size, squeeze, swapaxes, tile, transpose,
)
from tinyfn.numpy.methods import install as _install_methods
from tinyfn.numpy.moments import average, std, var
from tinyfn.numpy.nan_reductions import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar,
)
from tinyfn.numpy.padding import pad
from tinyfn.numpy.polynomials import (
    poly, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, polyval, roots,
)
from tinyfn.numpy.products import (
    cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat,
)
from tinyfn.numpy.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from tinyfn.numpy.reductions import (
    all, amax, amin, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum,
    max, mean, min, prod, ptp, sum,
)
from tinyfn.numpy.scales import geomspace, linspace, logspace
from tinyfn.numpy.searching import (
    argwhere, bincount, compress, digitize, extract, flatnonzero, nonzero, searchsorted,
)
from tinyfn.numpy.selection import (
    choose, piecewise, place, put, put_along_axis, repeat, select, take, take_along_axis, where,
)
from tinyfn.numpy.sets import (
    intersect1d, isin, setdiff1d, setxor1d, union1d, unique, unique_all, unique_counts, unique_inverse,
    unique_values,
)
from tinyfn.numpy.signals import convolve, correlate, gradient, interp, trapezoid, unwrap
from tinyfn.numpy.sorting import argpartition, argsort, lexsort, partition, sort, sort_complex
from tinyfn.numpy.statistics import corrcoef, cov
from tinyfn.numpy.ufuncs import frompyfunc, ufunc
from tinyfn.numpy.windows import bartlett, blackman, hamming, hanning, kaiser

__all__ = [
    "finfo", "iinfo",
    "array_repr", "array_str", "can_cast", "character", "complexfloating", "dtype", "e", "euler_gamma",
    "flexible", "floating", "generic", "get_printoptions", "inexact", "inf", "integer", "iterable", "nan",
    "newaxis", "number", "object_", "pi", "printoptions", "save", "savez", "set_printoptions",
    "signedinteger", "unsignedinteger",
    "ComplexWarning",
    "ndarray",
    "fft", "linalg",
    "abs", "absolute", "add", "around", "ceil", "clip", "conj", "conjugate", "divide", "divmod", "fabs",
    "float_power", "floor", "floor_divide", "fmod", "gcd", "imag", "lcm", "maximum", "minimum", "mod", "modf",
    "multiply", "negative", "positive", "pow", "power", "real", "reciprocal", "remainder", "rint", "round",
    "sign", "square", "subtract", "true_divide", "trunc",
    "__array_api_version__", "__array_namespace_info__",
    "packbits", "unpackbits",
    "einsum", "einsum_path",
    "array", "asarray", "astype", "copy", "from_dlpack", "frombuffer", "fromfile", "fromiter", "fromstring",
    "load",
    "arange", "empty", "empty_like", "eye", "fromfunction", "full", "full_like", "geomspace", "identity",
    "indices", "linspace", "logspace", "meshgrid", "ones", "ones_like", "tri", "zeros", "zeros_like",
    "bfloat16", "bool_", "cdouble", "complex64", "complex128", "complex_", "csingle", "double",
    "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64", "float_", "int8", "int16", "int32",
    "int64", "int_", "iscomplexobj", "isdtype", "isrealobj", "isscalar", "issubdtype", "promote_types",
    "result_type", "single", "uint", "uint8", "uint16", "uint32", "uint64", "bool",
    "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz",
    "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "int2", "int4", "uint2", "uint4",
    "diag", "diagflat", "diagonal", "fill_diagonal", "trace", "tril", "triu", "vander",
    "delete", "diff", "ediff1d", "insert", "trim_zeros",
    "acos", "acosh", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "deg2rad", "degrees", "exp", "exp2",
    "expm1", "hypot", "i0", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "rad2deg", "radians",
    "sin", "sinc", "sinh", "sqrt", "tan", "tanh",
    "copysign", "fmax", "fmin", "frexp", "heaviside", "ldexp", "nan_to_num", "nextafter", "signbit",
    "spacing",
    "apply_along_axis", "apply_over_axes", "vectorize",
    "c_", "diag_indices", "diag_indices_from", "index_exp", "ix_", "mask_indices", "mgrid", "ogrid", "r_",
    "ravel_multi_index", "s_", "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from",
    "unravel_index",
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "dsplit", "dstack", "hsplit",
    "hstack", "split", "stack", "unstack", "vsplit", "vstack",
    "allclose", "array_equal", "array_equiv", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "equal",
    "greater", "greater_equal", "invert", "isclose", "iscomplex", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "isreal", "left_shift", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "logical_xor", "not_equal", "right_shift",
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis", "ndim", "permute_dims",
    "ravel", "reshape", "resize", "roll", "rollaxis", "rot90", "shape", "size", "squeeze", "swapaxes", "tile",
    "transpose",
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd",
    "nansum", "nanvar",
    "pad",
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots",
    "cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat",
    "median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile",
    "all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "max", "mean", "min", "prod", "ptp", "std", "sum", "var",
    "argwhere", "bincount", "compress", "digitize", "extract", "flatnonzero", "nonzero", "searchsorted",
    "choose", "piecewise", "place", "put", "put_along_axis", "repeat", "select", "take", "take_along_axis",
    "where",
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
    "bartlett", "blackman", "convolve", "correlate", "gradient", "hamming", "hanning", "interp", "kaiser",
    "trapezoid", "unwrap",
    "argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex",
    "corrcoef", "cov", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
    "frompyfunc", "ufunc",
]
_publish(globals())
_install_methods(_sys.modules[__name__])
