"""Iterative solvers. Vectors are pytrees, and a matrix may be a function that multiplies by it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

import tinyfn.numpy as fnp
from tinyfn import tree
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.lax.linalg.lengths import power_below
from tinyfn.lax.operands import is_empty
from tinyfn.lax.solves import linear_solve
from tinyfn.numpy.operands import as_inexact, strong, widened
from tinyfn.scipy.sparse import krylov
from tinyfn.scipy.sparse.krylov import Method, Product, moved, precision, squared_length
from tinyfn.transforms.staging import eval_shape

__all__ = ["bicgstab", "cg", "gmres"]

_STEPS_PER_UNKNOWN = 10  # The default limit. Exact arithmetic would need one.


class _Matrix(Protocol):
    def __matmul__(self, vector: Any, /) -> Any: ...


_Operator = _Matrix | Callable[[Any], Any]
_Tree = TypeVar("_Tree")


def _as_product(matrix: Any, caller: str, name: str) -> Product:
    if callable(matrix):
        return matrix
    if not hasattr(matrix, "__matmul__"):
        raise TypeError(f"{caller}: {name} must be a matrix or a function, but is {type(matrix).__name__}.")
    shape = getattr(matrix, "shape", (1, 1))
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{caller}: {name} must be square, but has shape {shape}.")
    return lambda x: matrix @ x


def _solve(
    caller: str,
    method: Method,
    A: Any,
    b: Any,
    x0: Any,
    tol: Any,
    atol: Any,
    maxiter: Any,
    M: Any,
) -> Any:
    b = tree.map(lambda x: as_array(x, caller), b)
    product = _as_product(A, caller, "A")
    if x0 is not None and tree.map(fnp.shape, x0) != tree.map(fnp.shape, b):
        raise ValueError(
            f"{caller}: x0 has shapes {tree.map(fnp.shape, x0)}, but b has {tree.map(fnp.shape, b)}."
        )
    given = b = tree.map(functools.partial(_promoted, caller), b, eval_shape(product, b))
    if all(map(is_empty, tree.leaves(b))):
        return b
    if not callable(A):  # A function may accept only the dtype that it was written for.
        b = tree.map(widened, b)
    start = None if x0 is None else tree.map(lambda x, y: widened(fnp.asarray(x, y.dtype)), x0, b)
    precondition = transposed = None if M is None else _as_product(M, caller, "M")
    if hasattr(M, "T") and not callable(M):
        transposed = _as_product(M.T, caller, "M")

    # A guess and an absolute tolerance belong to `b`. The right side of a derivative has any direction and size.
    relative = fnp.where(fnp.greater(atol, 0), fnp.maximum(tol, float(precision(b).eps)), tol)
    solver = functools.partial(_iterate, method, maxiter)
    forward = functools.partial(solver, precondition, None, relative, 0)
    backward = functools.partial(solver, transposed, None, relative, 0)
    plain = x0 is None and isinstance(atol, int | float) and atol == 0
    first = forward if plain else functools.partial(solver, precondition, start, tol, atol)
    symmetric = caller == "cg" and not any(map(fnp.iscomplexobj, tree.leaves(b)))
    return _like(
        linear_solve(product, b, first, forward, forward if symmetric else backward, symmetric), given
    )


def _promoted(caller: str, x: Array, image: Any) -> Array:
    """A leaf of `b` in the type of the solution."""
    dtype = as_inexact(caller, x, fnp.zeros((), image.dtype))[0]._aval.dtype
    return convert(x, dtype, x.weak_type and image.weak_type)


def _like(x: Any, model: Any) -> Any:
    return tree.map(lambda x, y: convert(x, y._aval.dtype, y.weak_type), x, model)


def _largest(x: Any) -> Array:
    """The size of the largest element. It is not finite if any of them is not."""
    return functools.reduce(
        fnp.maximum, [abs(widened(y)).max(initial=0) for y in tree.leaves(x)] or [fnp.zeros(())]
    )


def _times(factor: Array, x: Any) -> Any:
    return tree.map(lambda y: (factor * y).astype(y.dtype), x)


def _in_float32(product: Product, model: Any) -> Product:
    """A product of 16-bit vectors like `model`, for wide vectors of any size."""
    if not any(x._aval.dtype.is_narrow_float for x in tree.leaves(model)):
        return product

    def wide(x: Any) -> Any:
        unit = power_below(_largest(x))
        return _times(unit, tree.map(widened, product(_like(_times(1 / unit, x), model))))

    return wide


def _normalised(product: Product, probe: Any) -> tuple[Product, Array]:
    """`product` divided by a power of two so that it about keeps the size of `probe`, and that size before."""
    gain = _largest(product(probe))
    factor = 1 / power_below(gain)
    return lambda x: _times(factor, product(x)), gain


def _iterate(
    method: Method,
    maxiter: Any,
    precondition: Product | None,
    start: Any,
    tol: Any,
    atol: Any,
    product: Product,
    given: Any,
) -> Any:
    """Runs `method` on the system scaled to about one, where no inner product overflows or underflows.

    The scales are powers of two, so they change no digit of the result.
    """
    b, product = tree.map(lambda x: strong(widened(x)), given), _in_float32(product, given)
    info, size = precision(b), _largest(b)
    x, residual = tree.map(fnp.zeros_like, b), b
    if start is not None:
        # A guess that is far too large would leave its own rounding error in the solution.
        left = moved(b, -1, product(start))
        harmful = _largest(left) > size * float(info.eps) ** (-1 / 3)
        x, residual = tree.map(lambda cold, warm: fnp.where(harmful, cold, warm), (x, b), (start, left))
    unit = power_below(size)
    b, residual = _times(1 / unit, b), _times(1 / unit, residual)
    product, gain = _normalised(product, b)
    precondition = (
        (lambda x: x) if precondition is None else _normalised(_in_float32(precondition, given), b)[0]
    )

    enough = fnp.maximum(tol**2 * squared_length(b), (atol / unit) ** 2)
    enough = fnp.maximum(enough, float(info.tiny / info.eps))  # Beyond this, the next step would be 0 / 0.
    limit = _STEPS_PER_UNKNOWN * sum(x.size for x in tree.leaves(b)) if maxiter is None else maxiter

    def unfinished(count: Array, residual: Any) -> Array:
        return (squared_length(residual) > enough) & (count < limit)

    change, final = method(product, precondition, unfinished, residual)
    left_over = squared_length(final)
    cannot_start = (gain == 0) & (left_over > enough)  # The matrix takes `b` to zero.
    failed = ~fnp.isfinite(left_over + gain) | fnp.isnan(enough) | cannot_start
    x = moved(x, unit / power_below(gain), change)
    return _like(tree.map(lambda x: fnp.where(failed, math.nan, x), x), given)


@overload
def cg(
    A: _Operator,
    b: ArrayLike,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[Array, None]: ...
@overload
def cg(
    A: _Operator,
    b: _Tree,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[_Tree, None]: ...
def cg(
    A: _Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[Any, None]:
    """Solves `A @ x = b` by conjugate gradients, for a Hermitian positive definite `A`. Returns `(x, None)`.

    `x` is the last iterate, converged or not, and unlike in JAX it is NaN if the system is not finite. Derivatives
    are those of the exact solution. Each is another solve with this `tol` and `maxiter`, on which `x0` and `atol`
    have no effect.

    Args:
        A: A dense or sparse matrix, or a linear function that multiplies by one.
        b: A vector. If `A` is a function, it may be any pytree of arrays, and `x` is like it.
        x0: A first guess, by default zero.
        tol: The search stops when the residual's norm is at most `tol * norm(b)`.
        atol: It also stops when that norm is at most `atol`.
        maxiter: The most steps, by default ten for each unknown.
        M: A preconditioner: a matrix or a function that approximates the inverse of `A`.

    Examples:
        >>> from tinyfn.scipy.sparse.linalg import cg
        >>> x, _ = cg(lambda v: 2 * v + v.sum(), fnp.array([5.0, 7.0]))
        >>> print(x.round(3))
        [1. 2.]
    """
    return _solve("cg", krylov.conjugate_gradients, A, b, x0, tol, atol, maxiter, M), None


@overload
def bicgstab(
    A: _Operator,
    b: ArrayLike,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[Array, None]: ...
@overload
def bicgstab(
    A: _Operator,
    b: _Tree,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[_Tree, None]: ...
def bicgstab(
    A: _Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: _Operator | None = None,
) -> tuple[Any, None]:
    """Solves `A @ x = b` for any nonsingular `A`, by stabilised biconjugate gradients. Returns `(x, None)`.

    The arguments and derivatives are those of `cg`. A step takes two products with `A`.
    """
    return _solve("bicgstab", krylov.stabilised_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M), None


@overload
def gmres(
    A: _Operator,
    b: ArrayLike,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: _Operator | None = None,
    solve_method: str = "batched",
) -> tuple[Array, Array]: ...
@overload
def gmres(
    A: _Operator,
    b: _Tree,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-05,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: _Operator | None = None,
    solve_method: str = "batched",
) -> tuple[_Tree, Array]: ...
def gmres(
    A: _Operator,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: _Operator | None = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Solves `A @ x = b` for any nonsingular `A`, by GMRES. Returns `x`, and -1 if it holds a NaN or else 0.

    Each of up to `maxiter` rounds minimises the residual over `restart` directions, which are all kept in memory.
    Either `solve_method`, "batched" or "incremental", completes a round before it tests for convergence. A 0 does
    not say that it converged. The other arguments and the derivatives are those of `cg`.
    """
    if solve_method not in ("batched", "incremental"):
        raise ValueError(f"gmres: solve_method must be 'batched' or 'incremental', but got {solve_method!r}.")
    if restart < 1:
        raise ValueError(f"gmres: restart must be positive, but got {restart}.")
    x = _solve("gmres", functools.partial(krylov.minimal_residuals, restart), A, b, x0, tol, atol, maxiter, M)
    return x, fnp.where(fnp.isnan(_largest(x)), -1, 0)


_publish(globals())
