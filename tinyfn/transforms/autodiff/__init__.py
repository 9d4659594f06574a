"""Derivatives. Reverse mode is three rewrites: add tangents, separate the linear part, and transpose it."""
