"""Arrays, tracing, and the driver that compiles and runs bodies."""

from tinyfn.core.array import Tracer

__all__ = ["Tracer"]
