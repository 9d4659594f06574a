"""Geometry in space."""

from tinyfn.scipy.spatial import transform

__all__ = ["transform"]
