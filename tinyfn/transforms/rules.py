"""What a FUNCTION node may carry to change how it is differentiated or batched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tinyfn.core.array import Array
from tinyfn.ir.nested import BatchingRule
from tinyfn.ir.uop import UOp

Tangents = Sequence[UOp | None]  # None stands for zero.
Peek = Callable[[UOp], Array | None]  # Finds a node's value, for a rule that branches on it in Python.
Differentiated = tuple[list[UOp], list[UOp | None]]  # Results and their tangents.
# A rule is for a node's first `covered` sources, the function's arguments. The rest are what it closed over.
# From a node's sources and the covered ones' tangents, to its results and their tangents.
TangentRule = Callable[[Sequence[UOp], Tangents, Peek | None], Differentiated]
# From a node's sources and its results' cotangents, to the covered sources' cotangents.
TransposeRule = Callable[[Sequence[UOp], Tangents, Peek | None], list[UOp | None]]


@dataclass(frozen=True, eq=False)
class Custom:
    """The rules of `custom_jvp` and `custom_vjp`. Other sources than those covered use the body's derivative."""

    covered: int
    forward: TangentRule | None
    reverse: TangentRule | None
    from_user: bool  # The rules hold the user's Python, which may read variables and refer to any object.


@dataclass(frozen=True, eq=False)
class Linear:
    """The function is linear in its first `covered` sources, and has its own transpose."""

    covered: int
    transposed: TransposeRule
    from_user: bool


@dataclass(frozen=True, eq=False)
class Primitive:
    """The function has its own rule for every transform. Its body only computes its value."""

    covered: int
    forward: TangentRule
    # Like a TransposeRule. The flags say in which of the covered sources this use of the function is linear.
    transposed: Callable[[Sequence[UOp], Sequence[bool], Tangents, Peek | None], list[UOp | None]]
    batched: BatchingRule | None
    # For a library's primitive: that object and the options of this call, which a jaxpr shows.
    bound: tuple[Any, dict[str, Any]] | None = None
    from_user = True


@dataclass(frozen=True)
class Checkpoint:
    """Reverse mode recomputes the body, apart from the nodes that `saves` accepts."""

    saves: Callable[[UOp], bool] | None = None
    fits_any_shape = True  # So the rule still holds once a vmap has been pushed through the body.

    @property
    def from_user(self) -> bool:
        return self.saves is not None and not getattr(self.saves, "__module__", "").startswith("tinyfn.")


@dataclass(frozen=True)
class Named:
    """An identity function that gives a value a name, for a checkpoint's policy."""

    name: str
