"""The cache of compiled code on disk. Its functions are one level down, where JAX has them."""

from tinyfn.experimental.compilation_cache import compilation_cache

__all__ = ["compilation_cache"]
