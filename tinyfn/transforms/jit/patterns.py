"""Matches the arguments of a call with `jit`'s `dynamic_shapes`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tinyfn.core.array import Aval
from tinyfn.core.pytree import TreeDef, broadcast_prefix, flatten
from tinyfn.core.shape_specs import Equation, parsed, solved
from tinyfn.ir.sizes import Scope, evaluated, is_dynamic
from tinyfn.transforms.staging import argument_names, positional_names


class Pattern(NamedTuple):
    """What `dynamic_shapes` says about the leaves of one structure of arguments."""

    scope: Scope
    equations: Sequence[Equation]

    def avals(self, avals: Sequence[Aval], scope: Scope | None = None) -> tuple[Aval, ...]:
        """The arguments' types in the names of `scope`. Without one, a dynamic size is its text, which suits a key."""
        names = scope and {symbol: scope.size(name) for name, symbol in self.scope.symbols.items()}
        changed = list(avals)
        for size, leaf, axis in self.equations:
            if is_dynamic(size):
                shape, dtype, weak = changed[leaf]
                own: Any = evaluated(size, names) if names else str(size)
                changed[leaf] = Aval((*shape[:axis], own, *shape[axis + 1 :]), dtype, weak)
        return tuple(changed)


class Match(NamedTuple):
    pattern: Pattern
    sizes: dict[str, int]  # The value of each name.
    avals: tuple[Aval, ...]  # For the key of the function's traces.


class DynamicShapes:
    """The option as the user gave it."""

    function: Callable[..., Any]
    prefix: Any
    match: Callable[..., Match]

    def __init__(self, function: Callable[..., Any], prefix: Any) -> None:
        self.function, self.prefix = function, tuple(prefix) if isinstance(prefix, list) else prefix
        texts = flatten(prefix)[0]
        if not isinstance(self.prefix, str | tuple) or not all(isinstance(text, str) for text in texts):
            raise TypeError(
                "jit: dynamic_shapes must be a tuple with an entry for each positional argument, made of None and of "
                f"shapes such as 'batch, _', but is {prefix!r}."
            )
        for text in texts:
            parsed(text, Scope(least=0), None)
        self._pattern = functools.lru_cache(maxsize=64)(self._new_pattern)
        self.match = functools.lru_cache(maxsize=1024)(self._match)

    def __reduce__(self) -> tuple[Any, ...]:
        return DynamicShapes, (self.function, self.prefix)

    def _texts(self, structure: TreeDef) -> list[str | None]:
        """For each leaf of `(args, kwargs)`. An argument that is given by its name has the entry of its position."""
        positional, named = structure.children()
        count, names = positional.num_children, positional_names(self.function)
        if isinstance(self.prefix, str):
            return [self.prefix] * structure.num_leaves
        if not count <= len(self.prefix) <= max(count, len(names)):
            raise ValueError(
                f"jit: dynamic_shapes needs an entry for each positional argument, but has {len(self.prefix)} "
                f"for {count}. For an argument with static shapes, give None."
            )
        by_name = dict(zip(names, self.prefix))
        prefix = self.prefix[:count], {name: by_name.get(name) for name in named.entries()}
        return broadcast_prefix(prefix, structure, "jit: dynamic_shapes")

    def _name(self, structure: TreeDef, leaf: int) -> str:
        arguments: Any = structure.unflatten(range(structure.num_leaves))
        return argument_names(self.function, *arguments)[leaf]

    def _new_pattern(self, structure: TreeDef, ranks: tuple[int, ...]) -> Pattern:
        scope, equations = Scope(least=0), []
        for leaf, (text, rank) in enumerate(zip(self._texts(structure), ranks)):
            try:
                sizes = [] if text is None else parsed(text, scope, rank)
            except ValueError as error:
                raise ValueError(
                    f"jit: dynamic_shapes does not fit {self._name(structure, leaf)}: {error}"
                ) from None
            equations += [Equation(size, leaf, axis) for axis, size in enumerate(sizes) if size is not None]
        return Pattern(scope, equations)

    def _match(self, structure: TreeDef, avals: Sequence[Aval]) -> Match:
        shapes = [aval.shape for aval in avals]
        pattern = self._pattern(structure, tuple(map(len, shapes)))
        try:
            sizes = solved(pattern.equations, shapes, functools.partial(self._name, structure))
        except ValueError as error:
            raise ValueError(f"jit: the arguments do not fit dynamic_shapes: {error}") from None
        return Match(pattern, sizes, pattern.avals(avals))
