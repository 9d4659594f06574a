"""Clustering."""

from tinyfn.scipy.cluster import vq

__all__ = ["vq"]
