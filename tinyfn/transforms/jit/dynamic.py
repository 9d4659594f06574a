"""`jit`'s `dynamic_shapes`: one trace in named sizes, and from it a static program for each of a few bounds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyfn.core.array import Array, Aval
from tinyfn.core.pytree import TreeDef, broadcast_prefix, flatten
from tinyfn.core.resizing import trimmed
from tinyfn.core.shape_specs import Equation, parsed, solved
from tinyfn.core.trace import stack
from tinyfn.ir import dtypes, origins
from tinyfn.ir.body import Body, all_bodies, params
from tinyfn.ir.nested import Sized, multi_result
from tinyfn.ir.sizes import Scope, evaluated, is_dynamic, largest, symbols_in
from tinyfn.transforms.jit.entries import Entry
from tinyfn.transforms.staging import argument_names, positional_names

# Below this many elements in its largest value, a program takes about as long as calling it does.
_FREE_ELEMENTS = 1 << 12
_COUNT = Aval((), dtypes.int64)


def bound_for(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. On average, a sixth of it is padding."""
    step = 1 << max((size - 1).bit_length() - 2, 0)
    return max(-(-size // step) * step, 1)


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


class DynamicShapes:
    """The option as the user gave it."""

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

    def matched(self, structure: TreeDef, avals: Sequence[Aval]) -> tuple[Pattern, dict[str, int]]:
        """The pattern for a call, and the value of each name."""
        shapes = [aval.shape for aval in avals]
        pattern = self._pattern(structure, tuple(map(len, shapes)))
        try:
            return pattern, solved(pattern.equations, shapes, functools.partial(self._name, structure))
        except ValueError as error:
            raise ValueError(f"jit: the arguments do not fit dynamic_shapes: {error}") from None


class Symbolic:
    """A function that was traced in named sizes. It serves every call whose sizes pass the guards of `scope`."""

    def __init__(self, entry: Entry, scope: Scope) -> None:
        self.entry, self.scope = entry, scope
        if stack.top is None:
            _ = entry.runnable  # Batching rules may add guards too.
        scope.hints = None
        nodes = (x for body in all_bodies(entry.staged.body) for x in (*body.params, *body.nodes))
        self._sizes = {x.size for x in nodes if is_dynamic(x.size)}
        self._counted = sorted(
            symbols_in(*self._sizes).difference(scope.symbols.values()), key=lambda x: x.key
        )
        self._by_bounds: dict[tuple[int, ...], Entry] = {}

    def serves(self, sizes: Mapping[str, int]) -> bool:
        is_usable = all(x._trace.is_open for x in self.entry.tracers)
        return (
            is_usable
            and self.entry.suits(stack.top.derivatives if stack.top else ())
            and self.scope.admits(sizes)
        )

    def is_singled_out(self, sizes: Mapping[str, int]) -> bool:
        """Whether the function tests for equality with one of these sizes. No other trace would be told the truth."""
        values = self.scope.values(sizes)
        return not all(evaluated(x, values) for x in self.scope.not_zero)

    def _most_elements(self, bounds: Sequence[int]) -> int:
        known = dict(zip(self.scope.symbols.values(), bounds))
        for symbol in self._counted:
            known[symbol] = largest(symbol.bound, known)
        return max([largest(size, known) for size in self._sizes], default=0)

    def padded(self, sizes: Mapping[str, int]) -> Entry:
        """A function in static shapes. It takes the padded leaves and `counts`, and returns a list of padded leaves."""
        least = tuple([bound_for(sizes[name]) for name in self.scope.symbols])
        if least not in self._by_bounds:
            # While padding costs next to nothing, sizes share the next power of 8.
            coarse = tuple([1 << -(-max((n - 1).bit_length(), 1) // 3) * 3 for n in least])
            bounds = coarse if self._most_elements(coarse) <= _FREE_ELEMENTS else least
            self._by_bounds[least] = self._by_bounds[bounds] = self._by_bounds.get(bounds) or self._at(bounds)
        return self._by_bounds[least]

    def _at(self, bounds: tuple[int, ...]) -> Entry:
        staged, count = self.entry.staged, len(bounds)
        with origins.recording(staged.origins):
            inner = Body.of(
                lambda *xs: staged.body(*xs[count:]), [*[_COUNT.type] * count, *staged.body.params]
            )
        arg = Sized.of(inner, tuple(self.scope.symbols.values()), bounds)
        types = list(map(arg.outer_type, staged.body.params, arg.inputs))
        leaves = len(types) - len(staged.captured)
        given = params([*types[:leaves], *[_COUNT.type] * count, *types[leaves:]])
        results = multi_result(
            arg, [*given[leaves : leaves + count], *given[:leaves], *given[leaves + count :]]
        )
        avals = [aval._replace(shape=x.shape) for aval, x in zip(staged.avals, results)]
        return Entry(
            staged._replace(body=Body(given, results), structure=flatten([0] * len(avals))[1], avals=avals)
        )

    def counts(self, sizes: Mapping[str, int]) -> list[Array]:
        return [Array(_COUNT, np.array(sizes[name], np.int64)) for name in self.scope.symbols]

    def result(self, padded: Sequence[Array], sizes: Mapping[str, int]) -> Any:
        staged, values = self.entry.staged, self.scope.values(sizes)
        shapes = [tuple([evaluated(n, values) for n in aval.shape]) for aval in staged.avals]
        return staged.structure.unflatten(map(trimmed, padded, shapes))
