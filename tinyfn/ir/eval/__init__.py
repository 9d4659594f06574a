"""Evaluates graphs with NumPy. This is the specification of every op."""
