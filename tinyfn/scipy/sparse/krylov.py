"""The Krylov methods themselves, for a system that is scaled to about one.

Each takes the products with the matrix and the preconditioner, `unfinished(count, residual)` and a right
side. It starts from zero, and returns the solution and its residual.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tinyfn.numpy as fnp
from tinyfn import lax, tree
from tinyfn.core.array import Array
from tinyfn.flatten_util import ravel_pytree
from tinyfn.ir.sizes import maximum, minimum

Product = Callable[[Any], Any]
Unfinished = Callable[[Array, Any], Array]
Method = Callable[[Product, Product, Unfinished, Any], tuple[Any, Any]]


def _dot(x: Any, y: Any) -> Array:
    return _scalars(x, functools.reduce(fnp.add, tree.leaves(tree.map(fnp.vdot, x, y))))


def _scalars(vector: Any, products: Array) -> Array:
    """Inner products of trees like `vector`. A tree with a real leaf can be scaled only by real numbers."""
    return products if all(map(fnp.iscomplexobj, tree.leaves(vector))) else products.real


def squared_length(x: Any) -> Array:
    return _dot(x, x).real


def moved(x: Any, step: Any, direction: Any) -> Any:
    """`x + step * direction`, in the dtypes of `x`."""
    return tree.map(lambda x, d: (x + step * d).astype(x.dtype), x, direction)


def precision(x: Any) -> Any:
    """The `finfo` of inner products of such vectors."""
    return fnp.finfo(fnp.result_type("float32", *tree.leaves(x)))


def conjugate_gradients(
    product: Product, precondition: Product, unfinished: Unfinished, b: Any
) -> tuple[Any, Any]:
    """Hestenes and Stiefel (1952)."""

    def step(state: Any) -> Any:
        count, residual, x, direction, size = state
        image = product(direction)
        length = size / _dot(direction, image).real
        x, residual = moved(x, length, direction), moved(residual, -length, image)
        descent = precondition(residual)
        new_size = _dot(residual, descent).real
        return count + 1, residual, x, moved(descent, new_size / size, direction), new_size

    descent = precondition(b)
    initial = 0, b, tree.map(fnp.zeros_like, b), descent, _dot(b, descent).real
    _, residual, x, _, _ = lax.while_loop(lambda state: unfinished(*state[:2]), step, initial)
    return x, residual


def stabilised_biconjugate_gradients(
    product: Product, precondition: Product, unfinished: Unfinished, b: Any
) -> tuple[Any, Any]:
    """Van der Vorst (1992).

    It divides by inner products with a fixed shadow vector, which can vanish for any matrix. Then it starts
    again from where it is, with another shadow.
    """
    eps = float(precision(b).eps)

    def step(shadow: Any, state: Any) -> Any:
        count, residual, x, direction, size, _ = state
        first = precondition(direction)
        first_image = product(first)
        overlap = _dot(shadow, first_image)
        sound = abs(overlap) > eps * fnp.sqrt(squared_length(first_image))
        length = fnp.where(sound, size / overlap, 0)
        halfway = moved(residual, -length, first_image)
        second = precondition(halfway)
        second_image = product(second)
        smoothing = _smoothing(halfway, second_image, eps)
        x, residual = (
            moved(moved(x, length, first), smoothing, second),
            moved(halfway, -smoothing, second_image),
        )
        new_size = _dot(shadow, residual)
        sound &= (smoothing != 0) & (abs(new_size) > eps * fnp.sqrt(squared_length(residual)))
        kept = new_size / size * (length / smoothing)
        direction = moved(residual, kept, moved(direction, -smoothing, first_image))
        return count + 1, residual, x, direction, new_size, sound

    def until_breakdown(state: Any) -> Any:
        count, residual, x = state
        shadow = _shadow(residual, count)
        initial = count, residual, x, residual, _dot(shadow, residual), True
        return lax.while_loop(
            lambda state: unfinished(*state[:2]) & state[5], functools.partial(step, shadow), initial
        )[:3]

    initial = fnp.zeros((), "int32"), b, tree.map(fnp.zeros_like, b)
    _, residual, x = lax.while_loop(lambda state: unfinished(*state[:2]), until_breakdown, initial)
    return x, residual


def _shadow(residual: Any, count: Array) -> Any:
    """A unit vector: along the residual at first, and later turned from it in a way that no matrix expects."""
    flat, unravel = ravel_pytree(residual)
    places = fnp.arange(1, flat.size + 1, dtype=flat.real.dtype)
    scatter = fnp.where(count > 0, fnp.sin(places * (places + count)), 0) / maximum(flat.size, 1) ** 0.5
    shadow = flat / fnp.linalg.norm(flat) + scatter
    return unravel(shadow / fnp.linalg.norm(shadow))


def _smoothing(residual: Any, image: Any, eps: float) -> Array:
    """The multiple of `image` that takes most from `residual`.

    If they are orthogonal, as for every skew-symmetric matrix, that is zero and the method cannot go on.
    Any other multiple will do (Sleijpen and van der Vorst, 1995).
    """
    square = squared_length(image)
    best, level = _dot(image, residual) / square, fnp.sqrt(squared_length(residual) / square)
    return fnp.where(square == 0, 0, fnp.where(abs(best) < eps**0.5 * level, 0.7 * level, best))


def _least_squares(hessenberg: Array, length: Array) -> Array:
    """The weights of its columns that come nearest to `length` times the first unit vector.

    Pivoting finds the columns that depend on the others, as some do if the system is singular. They get no weight.
    """
    count = hessenberg.shape[1]
    q, r, order = lax.linalg.qr(hessenberg, pivoting=True, full_matrices=False)
    sizes = abs(fnp.diagonal(r))
    is_spent = (sizes <= float(fnp.finfo(r.dtype).eps) * (count + 1) * sizes[0])[:, None]
    triangle, target = fnp.where(is_spent, fnp.eye(count, dtype=r.dtype), r), length * q[:1].conj().T
    weights = lax.linalg.triangular_solve(triangle, fnp.where(is_spent, 0, target), left_side=True)
    return fnp.zeros(count, r.dtype).at[order].set(weights[:, 0], unique_indices=True)


def minimal_residuals(
    restart: int, product: Product, precondition: Product, unfinished: Unfinished, b: Any
) -> tuple[Any, Any]:
    """Saad and Schultz (1986), in rounds of `restart` directions."""
    flat, unravel = ravel_pytree(b)
    count, eps = minimum(restart, flat.size), float(fnp.finfo(flat.dtype).eps)

    def normalised(v: Array, noise: Any) -> tuple[Array, Array]:
        length = fnp.linalg.norm(v)
        return fnp.where(length <= noise, 0, v / length), fnp.where(length <= noise, 0, length)

    def extend(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Arnoldi's step. Row k of `images` is the image of basis vector k, in that basis."""
        basis, images = state
        v = ravel_pytree(precondition(product(unravel(basis[k]))))[0]
        noise, overlaps = eps * fnp.linalg.norm(v), images[k]
        for _ in range(2):  # The second pass removes what rounding left.
            overlap = _scalars(b, basis.conj() @ v)
            v, overlaps = v - overlap @ basis, overlaps + overlap
        v, length = normalised(v, noise)
        return basis.at[k + 1].set(v), images.at[k].set(overlaps.at[k + 1].set(length))

    def step(state: Any) -> Any:
        rounds, residual, x = state
        first, length = normalised(ravel_pytree(precondition(residual))[0], 0)
        empty = fnp.pad(first[None], [(0, count), (0, 0)]), fnp.zeros((count, count + 1), flat.dtype)
        basis, images = lax.fori_loop(0, count, extend, empty)
        change = unravel(_least_squares(images.T, length) @ basis[:-1])
        return rounds + 1, moved(residual, -1, product(change)), moved(x, 1, change)

    _, residual, x = lax.while_loop(
        lambda state: unfinished(*state[:2]), step, (0, b, tree.map(fnp.zeros_like, b))
    )
    return x, residual
