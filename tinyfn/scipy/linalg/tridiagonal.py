"""Eigenvalues of a Hermitian tridiagonal matrix."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, overload

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.ir.sizes import are_equal, is_dynamic, maximum
from tinyfn.lax.linalg import spectral
from tinyfn.lax.linalg.lengths import power_below
from tinyfn.lax.linalg.matrices import resized
from tinyfn.numpy.operands import as_inexact, widened
from tinyfn.transforms.autodiff.derivatives import jvp
from tinyfn.transforms.custom.functions import custom_jvp

_DENSE = 256  # Up to this size the whole matrix fits in cache, and LAPACK needs no compiling.


@overload
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: Literal[False] = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> tuple[Array, Array]: ...
@overload
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: Literal[True],
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> Array: ...
@overload
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> Array | tuple[Array, Array]: ...
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> Array | tuple[Array, Array]:
    """The ascending eigenvalues of a Hermitian tridiagonal matrix, and unless `eigvals_only` its eigenvectors.

    `d` is the diagonal, and `e` the subdiagonal. `select="a"` keeps all eigenvalues, and "i" those whose ranks lie
    in `select_range`, from 0 and with both ends included. The result meets any `tol`, and needs no `key`.
    """
    d, e = as_inexact("eigh_tridiagonal", d, e)
    if d.ndim != 1 or e.ndim != 1 or not are_equal(e.size, maximum(d.size - 1, 0)):
        raise ValueError(f"eigh_tridiagonal needs shapes (n,) and (n - 1,), but got {d.shape} and {e.shape}.")
    if select not in ("a", "i"):
        raise NotImplementedError(f"eigh_tridiagonal does not support select={select!r}. Use 'a' or 'i'.")
    first, last = (0, d.size - 1) if select == "a" else select_range or (0, -1)
    if select == "i" and not 0 <= first <= last < d.size:
        raise ValueError(
            f"eigh_tridiagonal: select_range={select_range} is not a range among {d.size} ranks."
        )
    if eigvals_only and not is_dynamic(d.size, e.size) and d.size > _DENSE:
        return _by_bisection(range(first, last + 1), widened(d), widened(e)).astype(d.real.dtype)
    if eigvals_only:
        return spectral.eigvalsh(_dense(d, e))[first : last + 1]
    vectors, values = spectral.eigh(_dense(d, e))
    return values[first : last + 1], vectors[:, first : last + 1]


def _dense(d: Array, e: Array) -> Array:
    below = resized(fnp.diag(e, -1), d.size, d.size)
    return fnp.diag(d) + below + below.T.conj()


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _by_bisection(ranks: range, d: Array, e: Array) -> Array:
    """In memory linear in the size. As many eigenvalues lie below a shift as the shifted matrix has negative
    pivots, so each round halves an interval around every wanted one."""
    info, largest = fnp.finfo(d.dtype), fnp.maximum(abs(d).max(), abs(e).max())
    unit, least = power_below(largest), float(info.tiny / info.eps)
    rows = d.real / unit, fnp.pad((abs(e) / unit) ** 2, (1, 0))
    wanted = fnp.arange(ranks.start, ranks.stop)

    def halve(_: Any, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        shift = (low + high) / 2

        def eliminate(state: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
            pivot = row[0] - shift - row[1] / state[0]
            pivot = fnp.where(abs(pivot) < least, -least, pivot)
            return (pivot, state[1] + (pivot < 0)), None

        (_, below), _ = lax.scan(eliminate, (fnp.ones_like(shift), fnp.zeros_like(wanted)), rows)
        return fnp.where(below > wanted, low, shift), fnp.where(below > wanted, shift, high)

    reach = fnp.full(len(ranks), 4 * (largest / unit))  # No row's sizes add up to more.
    high = lax.fori_loop(0, 2 * info.nmant, halve, (-reach, reach))[1]
    return fnp.where(fnp.isfinite(largest), high * unit, math.nan)


@_by_bisection.defjvp
def _bisection_jvp(ranks: range, primals: Any, tangents: Any) -> tuple[Array, Array]:
    slopes = jvp(lambda d, e: spectral.eigvalsh(_dense(d, e)), primals, tangents)[1]
    return _by_bisection(ranks, *primals), slopes[ranks.start : ranks.stop]
