"""Integrals of sampled functions."""

from tinyfn.numpy import trapezoid

__all__ = ["trapezoid"]
