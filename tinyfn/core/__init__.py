"""Arrays, tracing, and the driver that compiles and runs bodies."""

from tinyfn.core.trace import Tracer

__all__ = ["Tracer"]
