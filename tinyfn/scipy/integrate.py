"""Integrals of sampled functions."""

from tinyfn.core.tracebacks import publish as _publish
from tinyfn.numpy import trapezoid

__all__ = ["trapezoid"]


_publish(globals())
