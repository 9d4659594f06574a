"""Compiles bodies, caches their code, and runs it on arrays."""
