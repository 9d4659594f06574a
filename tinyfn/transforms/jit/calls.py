"""The arguments and the result of one call of a jitted function, as every ahead-of-time stage describes them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tinyfn.core.array import Aval, ShapedArray, ShapeDtypeStruct
from tinyfn.core.devices import Device
from tinyfn.core.devices.shardings import Sharding
from tinyfn.core.pytree import TreeDef, flatten_sorted
from tinyfn.core.treedef import PyTreeDef
from tinyfn.transforms.staging import Staged


class Call(NamedTuple):
    """What `jit`'s options come to for one call."""

    function_name: str
    description: str  # Of the jitted function, for logs.
    argument_names: Sequence[str]  # Of each leaf, for errors.
    static: Collection[int]  # The positions of the static arguments. None stands in each.
    donated: tuple[int, ...]  # The numbers of leaves.
    tuning: float
    device: Device | None  # Where it has to run.
    places: Sequence[
        Sharding
    ] = ()  # Where the first operands are moved. The leaves come before captured arrays.


@dataclass(frozen=True)
class ArgInfo:
    """The type of one leaf among a call's arguments, and whether it is donated."""

    _aval: ShapedArray
    donated: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self._aval.shape

    @property
    def dtype(self) -> Any:
        return self._aval.dtype


class Stage:
    """The base class of Traced, Lowered and Compiled. Arguments are `(args, kwargs)`, without the static ones."""

    def __init__(self, call: Call, structure: TreeDef, avals: Sequence[Aval], staged: Staged) -> None:
        self._call, self._structure, self._avals, self._staged = call, structure, avals, staged

    def _as_arguments(self, leaves: Iterable[Any]) -> Any:
        given: Any = self._structure.unflatten(leaves)
        return tuple([x for n, x in enumerate(given[0]) if n not in self._call.static]), given[1]

    @property
    def args_info(self) -> Any:
        """The arguments, with an ArgInfo for each leaf."""
        donated = set(self._call.donated)
        return self._as_arguments(
            ArgInfo(ShapedArray._of(x), n in donated) for n, x in enumerate(self._avals)
        )

    @property
    def in_avals(self) -> Any:
        """The arguments, with its type for each leaf."""
        return self._as_arguments(map(ShapedArray._of, self._avals))

    @property
    def in_tree(self) -> PyTreeDef:
        return PyTreeDef(flatten_sorted(self.in_avals)[1])

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """The numbers of the leaves that are donated."""
        return self._call.donated

    @property
    def out_tree(self) -> PyTreeDef:
        return PyTreeDef(self._staged.structure)

    @property
    def out_info(self) -> Any:
        """The shapes and dtypes of the result."""
        return self._staged.structure.unflatten(map(ShapeDtypeStruct._of, self._staged.avals))
