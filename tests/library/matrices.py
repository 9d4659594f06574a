"""Well-conditioned matrices for the tests of linear algebra, the same on every run."""

import numpy as np
from library.rows import floats


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def general(*shape, dtype=np.float32, seed=0):
    """Singular values evenly spaced from 1 to 3, and no structure that would spare a solver its pivoting."""
    wide = np.result_type(dtype, np.float64)
    u, s, vh = np.linalg.svd(floats(*shape, dtype=wide, seed=seed), full_matrices=False)
    return (u * np.linspace(1, 3, s.shape[-1]) @ vh).astype(dtype)


def definite(*shape, dtype=np.float32, seed=0):
    """Hermitian, with distinct positive eigenvalues."""
    root = general(*shape, dtype=dtype, seed=seed)
    return (root @ adjoint(root) + adjoint(root @ adjoint(root))) / 2


def dominant(*shape, dtype=np.float32, seed=0):
    """Either triangle is well conditioned, with or without the diagonal."""
    n = shape[-1]
    return (floats(*shape, dtype=dtype, seed=seed) / n + np.diag(np.linspace(2, 3, n))).astype(dtype)
