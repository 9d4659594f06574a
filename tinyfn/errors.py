"""The exceptions that tinyfn defines."""

from tinyfn.core.errors import (
    ConcretizationTypeError,
    NonConcreteBooleanIndexError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    TracerIntegerConversionError,
    UnexpectedTracerError,
)
from tinyfn.ir.askers import InconclusiveDimensionOperation

__all__ = [
    "ConcretizationTypeError",
    "InconclusiveDimensionOperation",
    "NonConcreteBooleanIndexError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "UnexpectedTracerError",
]
