"""The exponential and the square root of a matrix."""

from __future__ import annotations

import functools
import math
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.linalg import direct, spectral
from tinyfn.lax.linalg.matrices import as_matrices, identity_like
from tinyfn.numpy.operands import as_inexact
from tinyfn.scipy.linalg.solving import solve_sylvester
from tinyfn.transforms import custom_jvp, jvp

# By a real's size in bytes: the degree of a Pade approximant, and the 1-norm up to which it is accurate.
_APPROXIMANTS = {4: (7, 3.925724783138660), 8: (13, 5.371920351148152)}


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential, by scaling and squaring; NaN if the norm needs more than `max_squarings`."""
    a = as_matrices(as_inexact("expm", A)[0], "expm", square=True)
    one = functools.partial(_exponential, triangular=upper_triangular, max_squarings=max_squarings)
    return fnp.vectorize(one, signature="(n,n)->(n,n)")(a) if a.size else a


def _exponential(a: Array, triangular: bool, max_squarings: int) -> Array:
    norm = abs(lax.stop_gradient(a)).sum(0).max()
    degree, reach = _APPROXIMANTS[norm.itemsize]
    needed = fnp.log2(norm / reach)
    squarings = fnp.clip(fnp.ceil(needed), 0, max_squarings)
    a = a * fnp.ldexp(fnp.ones_like(norm), -squarings.astype("int32"))
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity_like(a), a @ a]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (functools.reduce(fnp.add, map(fnp.multiply, terms[parity::2], powers)) for parity in (0, 1))
    odd = a @ odd
    solve: Any = functools.partial(direct.triangular_solve, left_side=True) if triangular else direct.solve

    def square(k: Array, x: Array) -> Array:
        return lax.cond(k < squarings, lambda x: x @ x, lambda x: x, x)

    result = lax.fori_loop(0, max_squarings, square, solve(even - odd, even + odd))
    return result * fnp.where(needed < max_squarings + 1, 1, math.nan)  # So the derivative is NaN too.


def expm_frechet(A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """`expm(A)` and its derivative in the direction `E`; only the derivative without `compute_expm`."""
    a, direction = as_inexact("expm_frechet", A, E)
    if method not in (None, "SPS", "blockEnlarge"):  # Both name the same derivative.
        raise ValueError(f"expm_frechet: method must be 'SPS' or 'blockEnlarge', but got {method!r}.")
    if a.shape != direction.shape:
        raise ValueError(f"expm_frechet needs A and E of one shape, but got {a.shape} and {direction.shape}.")
    value, derivative = jvp(expm, (a,), (direction,))
    return (value, derivative) if compute_expm else derivative


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix, always complex."""
    if blocksize != 1:
        raise NotImplementedError(f"sqrtm does not support blocksize={blocksize}. Leave it out.")
    return _square_root(as_matrices(as_inexact("sqrtm", A)[0], "sqrtm", square=True))


@custom_jvp
def _square_root(a: Array) -> Array:
    return spectral.principal_root(a)


@_square_root.defjvp
def _square_root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = _square_root(*primals)
    return root, solve_sylvester(root, root, tangents[0], tol=0)
