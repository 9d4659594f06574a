"""Roots and linear solves that are differentiated through their equations, never through their solvers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from tinyfn.core.array import Array
from tinyfn.core.convert import zeros
from tinyfn.core.pytree import TreeDef, flatten
from tinyfn.core.trace import TOKEN
from tinyfn.lax.annotations import Tree
from tinyfn.transforms.autodiff.derivatives import jvp, linear_transpose, linearize
from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.functions import custom_jvp, linear_call
from tinyfn.transforms.staging import Staged, flatten_arrays, stage

Leaves = list[Array]
Solver = Callable[[Callable[[Any], Any], Any], Any]
_Solver = Callable[[Callable[[Any], Any], Any], Tree]  # What it returns, with any `aux`, is the result.


class _Closed:
    """A function of some pytrees, traced once, that takes what it closed over as its first argument.

    Trees go in and come out as their leaves. A rule must see the closed-over arrays to differentiate in them.
    """

    def __init__(self, caller: str, function: Callable[..., Any], *examples: Any) -> None:
        leaves, structure = flatten(examples)
        self.staged: Staged = stage(caller, function, structure, [x._aval for x in leaves])

    @property
    def captured(self) -> Leaves:
        return [x for x in self.staged.captured if x is not TOKEN]

    def __call__(self, captured: Sequence[Array], *arguments: Sequence[Array]) -> Leaves:
        given = iter(captured)
        operands = [x if x is TOKEN else next(given) for x in self.staged.captured]
        return flatten(self.staged._replace(captured=operands).apply([x for xs in arguments for x in xs]))[0]

    def check(self, name: str, model: Any, has_aux: bool = False) -> _Closed:
        """Raises unless the result, or the first of the pair with `has_aux`, looks like `model`."""
        (leaves, expected), found = flatten(model), self.staged.structure
        if has_aux and found.num_children != 2:
            raise TypeError(f"{name} must return a pair (solution, aux) with has_aux, but returned {found}.")
        found = found.child(0) if has_aux else found
        if found != expected:
            raise TypeError(f"{name} must return the tree {expected}, but returned {found}.")
        got, wanted = self.staged.avals[: len(leaves)], [x._aval for x in leaves]
        if any(a.shape != b.shape for a, b in zip(got, wanted)):
            raise ValueError(f"{name} must return the shapes of {wanted}, but returned {got}.")
        return self

    def result_like(self, structure: TreeDef) -> Any:
        """A stand-in for the leading results."""
        return structure.unflatten([zeros(aval) for aval in self.staged.avals[: structure.num_leaves]])

    def change(self, captured: Leaves, tangents: Sequence[Any], x: Leaves) -> Leaves | None:
        """How the result at `x` changes with the closed-over arrays, or None if it does not."""
        moving = [
            n
            for n, d in enumerate(tangents)
            if not isinstance(d, SymbolicZero) and captured[n]._aval.dtype.is_inexact
        ]
        if not moving:
            return None

        def of_moving(*values: Array) -> Leaves:
            replaced = dict(zip(moving, values))
            return self([replaced.get(n, c) for n, c in enumerate(captured)], x)

        return jvp(of_moving, [captured[n] for n in moving], [tangents[n] for n in moving])[1]


def _as_arrays(tree: Any, caller: str, name: str) -> tuple[Any, TreeDef]:
    leaves, structure = flatten_arrays(tree, caller, name)
    return structure.unflatten(leaves), structure


def _no_change(results: Leaves) -> list[Any]:
    return [SymbolicZero._for(x._aval) for x in results]


# Roots


class _Equation(NamedTuple):
    """The traced parts of `custom_root`; also, in the same order, what each closed over."""

    residual: Any
    solve: Any
    tangent_solve: Any


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: object,
    solve: _Solver[Tree],
    tangent_solve: Solver,
    has_aux: bool = False,
) -> Tree:
    """Finds an `x` with `f(x) == 0` by your own solver, and differentiates it through that equation.

    The derivative is in whatever `f` closes over. The solver's steps are never differentiated, so they cost no
    memory and need have no derivative.

    Args:
        f: The function whose root is wanted. It returns the structure and the shapes that it takes.
        initial_guess: An array or a pytree, from which the solver starts.
        solve: `solve(f, initial_guess)` returns the root.
        tangent_solve: `tangent_solve(g, y)` returns the `x` with `g(x) == y`, for a linear `g`. For scalars, that
            is `y / g(1.0)`.
        has_aux: Whether `solve` returns `(x, aux)`. Then so does this function, and `aux` has no derivative.

    Examples:
        >>> def cube_root(a):
        ...     def relax(f, x):
        ...         return lax.fori_loop(0, 50, lambda _, x: x - f(x) / 16, x)
        ...     return lax.custom_root(lambda x: x**3 - a, 1.0, relax, lambda g, y: y / g(1.0))
        >>> round(float(cube_root(8.0)), 3), round(1 / float(tinyfn.grad(cube_root)(8.0)), 3)
        (2.0, 12.0)
    """
    guess, structure = _as_arrays(initial_guess, "custom_root", "initial_guess")
    solver = _Closed("custom_root", lambda x: solve(f, x), guess).check("custom_root: solve", guess, has_aux)
    root = solver.result_like(structure)
    residual = _Closed("custom_root", f, root).check("custom_root: f", root)
    linearized = _Closed(
        "custom_root",
        lambda x, y: tangent_solve(linearize(f, x)[1], y),
        root,
        residual.result_like(structure),
    ).check("custom_root: tangent_solve", root)
    parts = _Equation(residual, solver, linearized)
    results = _root(parts, _Equation(*[part.captured for part in parts]), flatten(guess)[0])
    return cast(Tree, solver.staged.structure.unflatten(results))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _root(parts: _Equation, captured: _Equation, guess: Leaves) -> Leaves:
    return parts.solve(captured.solve, guess)


@functools.partial(_root.defjvp, symbolic_zeros=True)
def _root_jvp(parts: _Equation, primals: Any, tangents: Any) -> tuple[Leaves, list[Any]]:
    (captured, guess), results = primals, _root(parts, *primals)
    x, aux = results[: len(guess)], results[len(guess) :]
    change = parts.residual.change(captured.residual, tangents[0].residual, x)
    if change is None:
        return results, _no_change(results)
    return results, [-d for d in parts.tangent_solve(captured.tangent_solve, x, change)] + _no_change(aux)


# Linear solves


class _System(NamedTuple):
    """The traced parts of `custom_linear_solve`; also, in the same order, what each closed over."""

    matvec: Any
    solve: Any
    transposed_matvec: Any
    transposed_solve: Any
    tangent_solve: Any

    def transposed(self) -> _System:
        back = self.transposed_solve
        return _System(self.transposed_matvec, back, self.matvec, self.tangent_solve, back)

    def for_tangents(self) -> _System:
        return self._replace(solve=self.tangent_solve)


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: object,
    solve: _Solver[Tree],
    transpose_solve: Solver | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Tree:
    """Finds the `x` with `matvec(x) == b` by your own solver, and differentiates it through that equation.

    The derivative is in `b` and in whatever `matvec` closes over. It takes one more solve, and the solver's steps
    are never differentiated.

    Args:
        matvec: A linear function, which returns the structure and the shapes that it takes.
        b: The right side, an array or a pytree.
        solve: `solve(matvec, b)` returns the solution.
        transpose_solve: The same for the transpose of `matvec`, which it gets as its first argument. Reverse mode
            needs it, unless `symmetric` is true.
        symmetric: Whether `matvec` is its own transpose.
        has_aux: Whether the solvers return `(x, aux)`. Then so does this function, and `aux` has no derivative.

    Examples:
        >>> def divide(b, diagonal):
        ...     solve = lambda matvec, b: b / matvec(fnp.ones_like(b))
        ...     return lax.custom_linear_solve(lambda x: diagonal * x, b, solve, symmetric=True)
        >>> divide(fnp.array([6.0, 2.0]), fnp.array([2.0, 4.0]))
        Array([3. , 0.5], dtype=float32)
    """
    return linear_solve(matvec, b, solve, solve, transpose_solve, symmetric, has_aux)


def linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Solver,
    tangent_solve: Solver,
    transpose_solve: Solver | None,
    symmetric: bool,
    has_aux: bool = False,
) -> Any:
    """`custom_linear_solve`, where `solve` serves this `b` alone and `tangent_solve` the derivatives.

    So `solve` may use what holds for no other right side, such as a guess at the solution.
    """
    caller = "custom_linear_solve"
    b, structure = _as_arrays(b, caller, "b")
    solver = _Closed(caller, lambda b: solve(matvec, b), b).check(f"{caller}: solve", b, has_aux)
    x = solver.result_like(structure)
    product = _Closed(caller, matvec, x).check(f"{caller}: matvec", b)
    again = solver if tangent_solve is solve else _Closed(caller, lambda b: tangent_solve(matvec, b), b)
    parts = _System(product, solver, product if symmetric else None, again if symmetric else None, again)
    if transpose_solve is not None and not (symmetric and transpose_solve is tangent_solve):

        def vecmat(y: Any) -> Any:
            return matvec(y) if symmetric else linear_transpose(matvec, x)(y)[0]

        back = _Closed(caller, lambda y: transpose_solve(vecmat, y), x).check(
            f"{caller}: transpose_solve", b, has_aux
        )
        parts = _System(product, solver, _Closed(caller, vecmat, product.result_like(structure)), back, again)
    captured = _System(*[[] if part is None else part.captured for part in parts])
    return solver.staged.structure.unflatten(_solution(parts, captured, flatten(b)[0]))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _solution(parts: _System, captured: _System, b: Leaves) -> Leaves:
    def transposed(captured: _System, cotangents: Leaves) -> Leaves:
        if parts.transposed_solve is None:
            raise TypeError("custom_linear_solve needs transpose_solve, or symmetric=True, for reverse mode.")
        return _solution(parts.transposed(), captured.transposed(), cotangents[: len(b)])[: len(b)]

    return linear_call(lambda captured, b: parts.solve(captured.solve, b), transposed, captured, b)


@functools.partial(_solution.defjvp, symbolic_zeros=True)
def _solution_jvp(parts: _System, primals: Any, tangents: Any) -> tuple[Leaves, list[Any]]:
    (captured, b), results = primals, _solution(parts, *primals)
    x, aux = results[: len(b)], results[len(b) :]
    change = parts.matvec.change(captured.matvec, tangents[0].matvec, x)
    pushes = [zeros(y._aval) if isinstance(d, SymbolicZero) else d for y, d in zip(b, tangents[1])]
    if change is not None:
        pushes = [db - d for db, d in zip(pushes, change)]
    return results, _solution(parts.for_tangents(), captured.for_tangents(), pushes)[: len(b)] + _no_change(
        aux
    )
