"""Finds where the time goes: a trace that Perfetto opens, and a table of kernels with the user's lines."""

from tinyfn.tools.profiler import Profile, Row, TraceAnnotation, start_trace, stop_trace, trace

__all__ = ["Profile", "Row", "TraceAnnotation", "start_trace", "stop_trace", "trace"]
