"""Symbolic shapes, for `eval_shape`. To run a function at many sizes, see `jit`'s `dynamic_shapes`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from tinyfn.core.array import ShapeDtypeStruct
from tinyfn.core.pytree import broadcast_prefix, flatten_sorted
from tinyfn.core.shape_specs import parsed, size_of, syntax_of
from tinyfn.ir.sizes import Scope, is_dynamic
from tinyfn.transforms.staging import abstract


class SymbolicScope(Scope):
    """Names that mean the same sizes in several shapes. Each is at least 1.

    `constraints` say what else is known of them, such as "a >= 16", "a <= b" or "mod(a, 2) == 0".
    """

    def __init__(self, constraints: Sequence[str] = ()) -> None:
        super().__init__(least=1)
        if isinstance(constraints, str):
            raise ValueError(f"constraints must be a sequence of strings, such as ({constraints!r},).")
        for text in constraints:
            match syntax_of(text):
                case ast.Compare(
                    left=left, ops=[ast.GtE() | ast.LtE() | ast.Eq() as op], comparators=[right]
                ):
                    excess = size_of(left, self) - size_of(right, self)
                case _:
                    raise ValueError(f"the constraint {text!r} must compare two sizes with >=, <= or ==.")
            for fact in {ast.GtE: [excess], ast.LtE: [-excess], ast.Eq: [excess, -excess]}[type(op)]:
                if is_dynamic(fact):
                    self.not_negative[fact] = None
                elif fact < 0:
                    raise ValueError(f"the constraint {text!r} can never hold.")


def _scope(constraints: Sequence[str], scope: SymbolicScope | None) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError("give constraints or a scope, not both. A SymbolicScope takes its own constraints.")
    return scope or SymbolicScope(constraints)


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Any, ...]:
    """The shape that a text such as "batch, 2*n + 1, 3" describes.

    `_` stands for the size that the shape `like` has on that axis, and a last `...` for all its other sizes.
    """
    if not isinstance(shape_spec, str | None):
        raise ValueError(f"symbolic_shape needs a string or None, but got {shape_spec!r}.")
    rank = None if like is None else len(like)
    sizes = parsed("..." if shape_spec is None else shape_spec, _scope(constraints, scope), rank)
    for axis, (size, given) in enumerate(zip(sizes, like or [None] * len(sizes))):
        if size is None and given is None:
            raise ValueError(
                f"the shape {shape_spec!r} leaves axis {axis} open, and `like` does not give it."
            )
        if type(size) is int and (size < 0 or (type(given) is int and size != given)):
            raise ValueError(
                f"the shape {shape_spec!r} cannot have size {size} on axis {axis}, with like={like}."
            )
        sizes[axis] = given if size is None else size
    return tuple(sizes)


def symbolic_args_specs(
    args: Any, shapes_specs: Any, constraints: Sequence[str] = (), scope: SymbolicScope | None = None
) -> Any:
    """A ShapeDtypeStruct for each leaf of `args`. `shapes_specs` is a prefix of that tree, with texts or None."""
    leaves, structure = flatten_sorted(args)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)
    texts, scope = broadcast_prefix(shapes_specs, structure, "shapes_specs"), _scope(constraints, scope)
    avals = [abstract(x, "symbolic_args_specs") for x in leaves]
    shapes = [symbolic_shape(text, scope=scope, like=aval.shape) for text, aval in zip(texts, avals)]
    return structure.unflatten([ShapeDtypeStruct(shape, aval.dtype) for shape, aval in zip(shapes, avals)])


def is_symbolic_dim(p: Any) -> bool:
    """Whether a size is not a number, but one that has a name or is counted at run time."""
    return is_dynamic(p)
