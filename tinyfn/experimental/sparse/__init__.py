"""Sparse arrays, with the interface of `jax.experimental.sparse`."""

from tinyfn.experimental.sparse.bcoo import BCOO

__all__ = ["BCOO"]
