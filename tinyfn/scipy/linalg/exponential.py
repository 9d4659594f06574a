"""The matrix exponential: halve the matrix until a Pade approximant is accurate, then square that back.

A squaring doubles the rounding error of an eigenvalue near one, so a large norm costs digits. Two things
limit that. A diagonal entry near one is held as its distance from one, which keeps a slow decay exact beside
a fast one. And a single-precision matrix that needs many squarings is done in double precision, and
on the host if the device has none.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, overload

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array
from tinyfn.core.config import enable_x64
from tinyfn.core.convert import ArrayLike
from tinyfn.core.devices import current_device, processor_of
from tinyfn.ir.args import Callback
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.ir.sizes import is_dynamic
from tinyfn.lax.linalg import direct
from tinyfn.lax.linalg.lengths import power_below
from tinyfn.lax.linalg.matrices import as_matrices
from tinyfn.lax.operands import is_empty
from tinyfn.numpy.operands import as_inexact
from tinyfn.transforms.autodiff.derivatives import jvp
from tinyfn.transforms.custom.functions import custom_jvp, linear_call
from tinyfn.transforms.jit.jit import jit

# By a real's size in bytes: the degree of a Pade approximant, and the 1-norm up to which it is accurate.
_APPROXIMANTS = {4: (7, 3.925724783138660), 8: (13, 5.371920351148152)}
_SINGLE_SQUARINGS = 8  # After this many, a single-precision result has about four digits left.


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None) -> Array:
    """The exponential of a square matrix, `I + A + A @ A / 2 + ...`, or of each in a stack.

    The matrix is halved until it is small, and its exponential is squared back as often. If `max_squarings` is
    given, the result is NaN for a norm that needs more. Unlike in JAX, there is no limit by default.
    `upper_triangular` promises that `A` is, which saves work.

    Examples:
        >>> from tinyfn.scipy import linalg
        >>> print(linalg.expm(fnp.array([[1.0, 1.0], [1.0, 1.0]])).round(2))
        [[4.19 3.19]
         [3.19 4.19]]
    """
    a = as_matrices(as_inexact("expm", A)[0], "expm", square=True)
    one = functools.partial(_exponential, triangular=upper_triangular, max_squarings=max_squarings)
    return fnp.vectorize(one, signature="(n,n)->(n,n)")(a) if not is_empty(a) else a


@overload
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: Literal[True] = True
) -> tuple[Array, Array]: ...
@overload
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: Literal[False]
) -> Array: ...
@overload
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Array | tuple[Array, Array]: ...
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Array | tuple[Array, Array]:
    """`expm(A)` and its derivative in the direction `E`; only the derivative without `compute_expm`.

    Either `method`, "SPS" or "blockEnlarge", gives `jvp` of `expm`.
    """
    a, direction = as_inexact("expm_frechet", A, E)
    if method not in (None, "SPS", "blockEnlarge"):  # Both name the same derivative.
        raise ValueError(f"expm_frechet: method must be 'SPS' or 'blockEnlarge', but got {method!r}.")
    if a.shape != direction.shape:
        raise ValueError(f"expm_frechet needs A and E of one shape, but got {a.shape} and {direction.shape}.")
    value, derivative = jvp(expm, (a,), (direction,))
    return (value, derivative) if compute_expm else derivative


@functools.partial(jit, static_argnames=("triangular", "max_squarings"))
def _exponential(a: Array, triangular: bool, max_squarings: int | None) -> Array:
    needed = _halvings(fnp, lax.stop_gradient(a))
    squarings = fnp.where(fnp.isfinite(needed), fnp.ceil(needed), 0).astype("int32")
    solve: Any = functools.partial(direct.triangular_solve, left_side=True) if triangular else direct.solve

    def squared_back(most: int | Array) -> Array:
        def step(k: Array, state: Any) -> Any:
            return lax.cond(k < squarings, lambda: _squared(fnp, *state), lambda: state)

        start = _approximant(fnp, solve, a * fnp.ldexp(fnp.ones_like(needed), -squarings))
        rest, ones = lax.fori_loop(0, most, step, start)
        return rest + fnp.diag(ones)

    if needed.itemsize == 8:
        result = squared_back(squarings)
    else:
        result = lax.cond(
            squarings > _SINGLE_SQUARINGS, lambda: _in_double(a), lambda: squared_back(_SINGLE_SQUARINGS)
        )
    allowed = needed < (math.inf if max_squarings is None else max_squarings + 1)
    return result * fnp.where(allowed, 1, math.nan)  # So the derivative is NaN too.


# The steps, for one matrix. `xp` is tinyfn.numpy, or on the host NumPy. A pair `(rest, ones)` stands for the
# matrix `rest + diag(ones)`, where `ones` holds ones and zeros.


def _halvings(xp: Any, a: Any) -> Any:
    """How often `a` must be halved to come within the approximant's reach, as a real number."""
    sizes, n = abs(a), a.shape[0]
    reach = _APPROXIMANTS[sizes.itemsize][1]
    means = (sizes / n).sum(0)  # The sum itself may overflow.
    if is_dynamic(n):
        return xp.maximum(xp.log2(means.max(initial=0)) + xp.log2(n / reach), 0)
    return xp.maximum(xp.log2(means.max()) + math.log2(n / reach), 0)


def _approximant(xp: Any, solve: Any, a: Any) -> tuple[Any, Any]:
    degree = _APPROXIMANTS[a.real.itemsize][0]
    terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    identity = xp.eye(a.shape[0], dtype=a.dtype)
    powers = [identity, a @ a]
    while len(powers) <= degree // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(map(xp.multiply, terms[parity::2], powers)) for parity in (0, 1))
    odd = a @ odd
    # Each column is solved for either as it is or less its one, whichever is likely to be smaller.
    ones = (xp.diagonal(a).real > -math.log(2)).astype(a.dtype)
    return solve(even - odd, (1 - ones) * even + (1 + ones) * odd), ones


def _squared(xp: Any, rest: Any, ones: Any) -> tuple[Any, Any]:
    rest = rest @ rest + (ones[:, None] + ones) * rest
    nearest = ((xp.diagonal(rest) + ones).real > 0.5).astype(ones.dtype)
    return rest + xp.diag(ones - nearest), nearest


# In double precision


def _on_host(stack: NDArray) -> list[NDArray]:
    results = np.full_like(stack, np.nan)
    with np.errstate(all="ignore"):
        for index in (x for x in np.ndindex(stack.shape[:-2]) if np.isfinite(stack[x]).all()):
            a = stack[index].astype(np.result_type(stack, np.float64))
            squarings = math.ceil(_halvings(np, a))
            rest, ones = _approximant(np, np.linalg.solve, a * 2.0**-squarings)
            for _ in range(squarings):
                rest, ones = _squared(np, rest, ones)
            results[index] = rest + np.diag(ones)
    return [results]


@custom_jvp
def _in_double(a: Array) -> Array:
    if processor_of(current_device()).backend.target.has_float64:
        with enable_x64():
            wide = a.astype("complex128" if a.dtype.kind == "c" else "float64")
            return _exponential(wide, False, None).astype(a.dtype)
    return apply_multi_result(Callback(_on_host, (a._aval.type,), batched=True), [a])[0]


@_in_double.defjvp
def _in_double_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _in_double(*primals), linear_call(
        _frechet, lambda a, back: _frechet(a.T, back), *primals, *tangents
    )


def _frechet(a: Array, direction: Array) -> Array:
    """The derivative is a corner of the exponential of a matrix of twice the size."""
    # A large direction would only add squarings.
    unit = power_below(abs(direction).max(initial=0 if is_dynamic(a.size) else None))
    return (
        _in_double(fnp.block([[a, direction / unit], [fnp.zeros_like(a), a]]))[: a.shape[0], a.shape[0] :]
        * unit
    )
