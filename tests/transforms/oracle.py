"""References for the transforms: JAX, and a Python loop."""

import jax
import numpy as np
from checks import close

import tinyfn as fn


def trees_close(actual, expected, tolerance=1e-5):
    """Equal structure, shapes and dtypes, and close values."""
    (ours, structure), (theirs, expected_structure) = jax.tree.flatten(actual), jax.tree.flatten(expected)
    assert structure == expected_structure
    for a, b in zip(ours, theirs):
        assert a.dtype == b.dtype
        close(a, b, tolerance, tolerance)


def agrees_with_jax(program, *args, tolerance=1e-5):
    """`program(library)` is a function of `args`. On tinyfn, eager and jitted, it gives JAX's result."""
    expected = jax.jit(program(jax))(*args)
    trees_close(program(fn)(*fn.device_put(args)), expected, tolerance)
    trees_close(fn.jit(program(fn))(*args), expected, tolerance)


def looped(f):
    """What `vmap(f)` must equal."""

    def over_members(*stacks):
        results = [f(*member) for member in zip(*stacks, strict=True)]
        return fn.tree.map(lambda *leaves: np.stack(leaves), *results)

    return over_members
