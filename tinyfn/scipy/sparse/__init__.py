"""Solvers for linear systems that are given only by their products with a vector."""

from tinyfn.scipy.sparse import linalg

__all__ = ["linalg"]
