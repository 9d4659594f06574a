"""The exceptions for misuse of traced values. Their names and base classes are JAX's."""


class ConcretizationTypeError(TypeError):
    """A traced value was used where its contents must be known."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value was used as the condition of an `if` or a `while`."""


class TracerArrayConversionError(TypeError):
    """A traced value was passed to NumPy."""


class TracerIntegerConversionError(TypeError):
    """A traced value was used as a Python index or size."""


class NonConcreteBooleanIndexError(IndexError):
    """A traced mask was used as an index, so the result's shape is not known."""


class UnexpectedTracerError(TypeError):
    """A traced value was used after the transform that made it had returned."""


class TypePromotionError(ValueError):
    """Two dtypes have no common type."""
