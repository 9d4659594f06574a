"""Run-time checks whose failures are returned as values, so that they work under every transform."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.experimental.checkify.checks import Out, check, check_error, checkify, debug_check
from tinyfn.experimental.checkify.errors import (
    BatchedError,
    DivisionByZeroError,
    Error,
    ErrorCategory,
    FailedCheckError,
    JaxException,
    JaxRuntimeError,
    NaNError,
    OOBError,
    all_checks,
    automatic_checks,
    div_checks,
    float_checks,
    index_checks,
    init_error,
    nan_checks,
    user_checks,
)

__all__ = [
    "BatchedError", "DivisionByZeroError", "Error", "ErrorCategory", "FailedCheckError", "JaxException",
    "JaxRuntimeError", "NaNError", "OOBError", "Out", "all_checks", "automatic_checks", "check", "check_error",
    "checkify", "debug_check", "div_checks", "float_checks", "index_checks", "init_error", "nan_checks",
    "user_checks",
]  # fmt: skip
_publish(globals())
