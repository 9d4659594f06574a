"""Questions about dtypes, including those that NumPy does not have."""

from ml_dtypes import bfloat16

from tinyfn.core.errors import TypePromotionError
from tinyfn.core.promotion import float0
from tinyfn.ir.dtypes import extended, prng_key
from tinyfn.numpy import finfo, iinfo
from tinyfn.numpy.datatypes import (
    canonicalize_dtype,
    issubdtype,
    itemsize_bits,
    result_type,
    scalar_type_of,
)

__all__ = [
    "TypePromotionError",
    "bfloat16",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "result_type",
    "scalar_type_of",
]
