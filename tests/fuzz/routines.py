"""Random FFTs and decompositions, of any size and layout, inside maps, loops and branches, and their gradients.

Each is one function of a real array, written once for NumPy and tinyfn. What it returns does not depend on the signs
or the order that a decomposition is free to choose. NumPy in double precision is the oracle.
"""

import math
import random

import numpy as np
from native import HAS_FLOAT64

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax

LENGTHS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 30, 49, 64, 97, 128, 131, 200, 256, 514, 1024, 2310]
SIDES = [1, 2, 3, 3, 4, 5, 8, 13, 16, 17, 32, 33, 64, 65, 80]
LARGEST = 60_000
_STEP = 1e-6


def _real(z):
    return z.real + 0.5 * z.imag


def _transform(rng):
    shape = [rng.choice([1, 2, 3, 7, 16, 20, 100]) for _ in range(rng.randint(1, 3))]
    axes = rng.sample(range(len(shape)), rng.randint(1, min(len(shape), 2)))
    shape[axes[-1]] = rng.choice(LENGTHS)
    kind, norm = rng.choice(["fftn", "ifftn", "rfftn", "irfftn"]), rng.choice([None, "ortho", "forward"])
    sizes = [shape[axis] if rng.random() < 0.7 else rng.choice(LENGTHS[:12]) for axis in axes]
    is_complex = kind != "rfftn" and rng.random() < 0.7

    def function(xp, x):
        return _real(getattr(xp.fft, kind)(x + 1j * xp.flip(x, 0) if is_complex else x, sizes, axes, norm))

    return (function, shape) if math.prod(shape) <= LARGEST else _transform(rng)


def _adjoint(a):
    return a.conj().swapaxes(-1, -2)


def _gram(xp, a):
    """Positive definite. Equal entries on the added diagonal would be tied eigenvalues if `a` is tall."""
    return a @ _adjoint(a) + xp.diag(xp.linspace(1, 2, a.shape[-2]))


def _qr(xp, a):
    q, r = xp.linalg.qr(a)
    return abs(q) ** 2 @ abs(r) ** 2


def _eigh(xp, a):
    values, vectors = xp.linalg.eigh(_gram(xp, a))
    return (vectors * xp.sqrt(values)[..., None, :]) @ _adjoint(vectors)


def _svd(xp, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return (u * s[..., None, :] ** 2) @ vh


DECOMPOSITIONS = [
    _qr,
    _eigh,
    _svd,
    lambda xp, a: xp.linalg.cholesky(_gram(xp, a)),
    lambda xp, a: xp.linalg.solve(_gram(xp, a), a),
    lambda xp, a: xp.linalg.solve(_gram(xp, a), a[..., :1]),
    lambda xp, a: xp.linalg.slogdet(_gram(xp, a))[1],
    lambda xp, a: xp.linalg.eigvalsh(_gram(xp, a)),
    lambda xp, a: xp.linalg.svd(a, compute_uv=False),
    lambda xp, a: (xp.linalg.eigvals(_gram(xp, a)) ** 2).sum(-1),
]


def _decomposition(rng):
    m, n, stack = rng.choice(SIDES), rng.choice(SIDES), rng.choice([(), (), (2,), (20,), (3, 2)])
    decompose, is_complex = rng.choice(DECOMPOSITIONS), rng.random() < 0.25
    # A rising diagonal keeps the matrix well conditioned, and its spectrum free of near ties.
    diagonal = np.eye(m, n) * np.linspace(1, 4, n)

    def function(xp, x):
        noise = (x + 1j * xp.flip(x, -1) if is_complex else x) * (0.3 / math.sqrt(max(m, n)))
        return _real(decompose(xp, noise + xp.asarray(diagonal, x.dtype)))

    return function, (*stack, m, n)


def _wrapped(rng, function, shape):
    """The function in one more construct, and the shape of its argument."""
    kind, count = rng.choice(["vmap", "vmap", "scan", "cond"]), rng.choice([1, 2, 5, 18])
    if kind == "cond" or count * math.prod(shape) > LARGEST:

        def branching(xp, x):
            if xp is np:
                return function(np, x) if x.ravel()[0] > 0 else 2 * function(np, -x)
            return lax.cond(x.ravel()[0] > 0, lambda: function(fnp, x), lambda: 2 * function(fnp, -x))

        return branching, shape
    axis = rng.randint(0, len(shape)) if kind == "vmap" else 0

    def mapped(xp, x):
        if xp is np:
            return np.stack([function(np, row) for row in np.moveaxis(x, axis, 0)])
        if kind == "vmap":
            return fn.vmap(lambda row: function(fnp, row), axis)(x)
        return lax.scan(lambda _, row: (None, function(fnp, row)), None, x)[1]

    return mapped, (*shape[:axis], count, *shape[axis:])


def check(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    function, shape = rng.choice([_transform, _decomposition])(rng)
    for _ in range(rng.choice([0, 1, 1, 2])):
        function, shape = _wrapped(rng, function, shape)
    is_double = rng.random() < 0.5 and HAS_FLOAT64
    x = numbers.standard_normal(shape).astype(np.float64 if is_double else np.float32)
    x[abs(x) < 0.01] = 0.5  # Or a finite difference could change a branch.
    exact, direction = x.astype(np.float64), numbers.standard_normal(shape)
    expected = function(np, exact)
    with fn.enable_x64(is_double):
        found = np.asarray(fn.jit(lambda x: function(fnp, x))(x))
        assert (found.shape, found.dtype) == (np.shape(expected), x.dtype)
        assert np.linalg.norm(found - expected) <= 100 * np.finfo(x.dtype).eps * (
            1 + np.linalg.norm(expected)
        )
        if is_double:
            weights = numbers.standard_normal(found.shape)
            gradient = np.asarray(fn.jit(fn.grad(lambda x: (function(fnp, x) * weights).sum()))(x))
            slope = (function(np, x + _STEP * direction) - function(np, x - _STEP * direction)) / (2 * _STEP)
            scale = np.linalg.norm(slope) + np.linalg.norm(expected) + 1
            assert abs(np.vdot(gradient, direction) - np.vdot(weights, slope)) <= 1e-6 * scale
