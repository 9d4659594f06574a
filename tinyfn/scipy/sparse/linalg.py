"""Krylov solvers. Vectors are pytrees, and a matrix may be a function that multiplies by it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax, tree
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.flatten_util import ravel_pytree
from tinyfn.numpy.operands import as_inexact
from tinyfn.transforms import eval_shape

__all__ = ["bicgstab", "cg", "gmres"]

Product = Callable[[Any], Any]
_STEPS_PER_UNKNOWN = 10  # The default limit. Exact arithmetic would need one.


def _dot(x: Any, y: Any) -> Array:
    return functools.reduce(fnp.add, tree.leaves(tree.map(fnp.vdot, x, y)))


def _moved(x: Any, step: Any, direction: Any) -> Any:
    """`x + step * direction`, in the dtypes of `x`."""
    return tree.map(lambda x, d: (x + step * d).astype(x.dtype), x, direction)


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
    iterate: Callable[..., Any],
    A: Any,
    b: Any,
    x0: Any,
    tol: Any,
    atol: Any,
    maxiter: Any,
    M: Any,
) -> tuple[Any, None]:
    b = tree.map(lambda x: as_array(x, caller), b)
    product = _as_product(A, caller, "A")
    if x0 is not None and tree.map(fnp.shape, x0) != tree.map(fnp.shape, b):
        raise ValueError(
            f"{caller}: x0 has shapes {tree.map(fnp.shape, x0)}, but b has {tree.map(fnp.shape, b)}."
        )
    b = tree.map(
        lambda x, image: as_inexact(caller, x, fnp.zeros((), image.dtype))[0], b, eval_shape(product, b)
    )
    start = (
        tree.map(fnp.zeros_like, b) if x0 is None else tree.map(lambda x, y: fnp.asarray(x, y.dtype), x0, b)
    )
    limit = _STEPS_PER_UNKNOWN * sum(x.size for x in tree.leaves(b)) if maxiter is None else maxiter
    precondition = (lambda x: x) if M is None else _as_product(M, caller, "M")

    def solver(product: Product, b: Any) -> Any:
        enough = fnp.maximum(tol**2 * _dot(b, b).real, atol**2)

        def unfinished(count: Array, residual: Any) -> Array:
            return (_dot(residual, residual).real > enough) & (count < limit)

        return iterate(product, precondition, unfinished, start, _moved(b, -1, product(start)))

    symmetric = caller == "cg" and not any(map(fnp.iscomplexobj, tree.leaves(b)))
    return lax.custom_linear_solve(product, b, solver, solver, symmetric), None


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solves `A @ x = b` by conjugate gradients, for a Hermitian positive definite `A`. Returns `(x, None)`.

    It stops when the residual's norm is at most `max(tol * norm(b), atol)`, or after `maxiter` steps. `M`
    approximates the inverse of `A`. A derivative is another solve, so it is right only if both converge.
    """
    return _solve("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


def _conjugate_gradients(
    product: Product, precondition: Product, unfinished: Any, x: Any, residual: Any
) -> Any:
    def step(state: Any) -> Any:
        count, residual, x, direction, size = state
        image = product(direction)
        length = size / _dot(direction, image).real
        x, residual = _moved(x, length, direction), _moved(residual, -length, image)
        descent = precondition(residual)
        new_size = _dot(residual, descent).real
        return count + 1, residual, x, _moved(descent, new_size / size, direction), new_size

    descent = precondition(residual)
    initial = 0, residual, x, descent, _dot(residual, descent).real
    return lax.while_loop(lambda state: unfinished(*state[:2]), step, initial)[2]


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """As `cg`, but for any nonsingular `A`, by stabilised biconjugate gradients."""
    return _solve("bicgstab", _stabilised_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M)


def _stabilised_biconjugate_gradients(
    product: Product, precondition: Product, unfinished: Any, x: Any, shadow: Any
) -> Any:
    def ratio(a: Array, b: Array) -> Array:
        """Zero where the method breaks down or has already converged."""
        return fnp.where(b == 0, 0, a / b)

    def step(state: Any) -> Any:
        count, residual, x, direction, size = state
        first = precondition(direction)
        first_image = product(first)
        length = ratio(size, _dot(shadow, first_image))
        halfway = _moved(residual, -length, first_image)
        second = precondition(halfway)
        second_image = product(second)
        smoothing = ratio(_dot(second_image, halfway), _dot(second_image, second_image))
        x, residual = (
            _moved(_moved(x, length, first), smoothing, second),
            _moved(halfway, -smoothing, second_image),
        )
        new_size = _dot(shadow, residual)
        kept = ratio(new_size, size) * ratio(length, smoothing)
        return (
            count + 1,
            residual,
            x,
            _moved(residual, kept, _moved(direction, -smoothing, first_image)),
            new_size,
        )

    initial = 0, shadow, x, shadow, _dot(shadow, shadow)
    return lax.while_loop(lambda state: unfinished(*state[:2]) & (state[4] != 0), step, initial)[2]


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """As `cg`, but for any nonsingular `A`. Returns `x`, and -1 if it holds a NaN or else 0.

    Each of up to `maxiter` rounds minimises the residual over `restart` directions. Either `solve_method`
    completes a round before it tests for convergence.
    """
    if solve_method not in ("batched", "incremental"):
        raise ValueError(f"gmres: solve_method must be 'batched' or 'incremental', but got {solve_method!r}.")
    if restart < 1:
        raise ValueError(f"gmres: restart must be positive, but got {restart}.")
    x, _ = _solve("gmres", functools.partial(_minimal_residuals, restart), A, b, x0, tol, atol, maxiter, M)
    return x, fnp.where(fnp.isnan(_dot(x, x)), -1, 0)


def _minimal_residuals(
    restart: int, product: Product, precondition: Product, unfinished: Any, x: Any, residual: Any
) -> Any:
    flat, unravel = ravel_pytree(x)
    count, eps = min(restart, flat.size), float(fnp.finfo(flat.dtype).eps)

    def normalised(v: Array, noise: Any) -> tuple[Array, Array]:
        length = fnp.linalg.norm(v)
        return fnp.where(length <= noise, 0, v / length), fnp.where(length <= noise, 0, length)

    def extend(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Arnoldi's step. Row k of `images` is the image of basis vector k, in that basis."""
        basis, images = state
        v = ravel_pytree(precondition(product(unravel(basis[k]))))[0]
        noise, overlaps = eps * fnp.linalg.norm(v), images[k]
        for _ in range(2):  # The second pass removes what rounding left.
            overlap = basis.conj() @ v
            v, overlaps = v - overlap @ basis, overlaps + overlap
        v, length = normalised(v, noise)
        return basis.at[k + 1].set(v), images.at[k].set(overlaps.at[k + 1].set(length))

    def step(state: Any) -> Any:
        rounds, residual, x = state
        first, length = normalised(ravel_pytree(precondition(residual))[0], 0)
        empty = fnp.pad(first[None], [(0, count), (0, 0)]), fnp.zeros((count, count + 1), flat.dtype)
        basis, images = lax.fori_loop(0, count, extend, empty)
        weights = fnp.linalg.lstsq(images.T, fnp.pad(length[None], (0, count)))[0]
        change = unravel(weights @ basis[:-1])
        return rounds + 1, _moved(residual, -1, product(change)), _moved(x, 1, change)

    return lax.while_loop(lambda state: unfinished(*state[:2]), step, (0, residual, x))[2]
