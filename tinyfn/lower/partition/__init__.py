"""Splits a function over the devices of a mesh."""
