"""Compiled programs on disk, found by their traced body. So a warm start only traces, hashes and loads."""

from __future__ import annotations

import hashlib
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from tinyfn.backends import cache
from tinyfn.lower.pipeline import Compilation, Compiled


def _compiler_digest() -> str:
    """A hash of all that turns a traced body into code. NumPy counts, since it folds constants."""
    root = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {ml_dtypes.__version__}".encode())
    for path in sorted(x for folder in ("ir", "lower", "backends") for x in (root / folder).rglob("*.*")):
        if path.suffix in (".py", ".ll", ".h"):
            digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()


# Taken on import, so that it describes the code that is running even if the files are changed later.
_COMPILER = _compiler_digest()


def built(compilation: Compilation) -> Compiled:
    """The compiled program, from the disk if it is there.

    Unpickling adds no risk: an entry holds code that is run anyway, so only the user's own files are read.
    """
    if compilation.options.timed or compilation.options.tune:  # These need the steps and kernels themselves.
        return compilation.build()
    if stored := cache.read(key := f"{_COMPILER} {compilation.key}"):
        return pickle.loads(stored)
    cache.write(key, pickle.dumps(compiled := compilation.build()))
    return compiled
