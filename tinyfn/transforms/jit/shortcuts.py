"""jit's fast path on one device: generated Python that checks a call's arguments against one signature, and launches.

Having no loops or lookups, such a *shortcut* is several times quicker than the general path.
Only numbered names enter the text. Keys and types are bound to those names, so nothing of the user's becomes code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinyfn.core.array import Array, Aval
from tinyfn.core.compile.driver import OnHost
from tinyfn.core.compile.on_devices import OnOneDevice
from tinyfn.core.devices.storage import Placed
from tinyfn.core.pytree import TreeDef
from tinyfn.transforms.staging import Staged

MISSED = object()  # The arguments have another signature, or are not where the code expects them.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_MOST_NODES = 2000  # Of the pytrees. With more, writing the code would take longer than a thousand calls.


def missing(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return MISSED


class _Writer:
    """For plain NumPy buffers on the host."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = dict(Array=Array, ndarray=np.ndarray, MISSED=MISSED, new=object.__new__)
        self.lines: list[str] = []

    def bound(self, value: Any) -> str:
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def assigned(self, expression: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISSED")

    def buffer_in(self, storage: str) -> str:
        """Writes the code that checks where the next argument is. Returns an expression for its buffer."""
        self.miss_if(f"type({storage}) is not ndarray")
        return storage

    def constant(self, x: Array) -> str:
        return self.bound(x._buffer)

    def storage_of(self, buffer: str, aval: Aval) -> str:
        return buffer

    def take_apart(self, variable: str, structure: TreeDef, avals: Iterator[Aval]) -> list[str]:
        """Writes the code that checks and flattens the tree in `variable`. Returns the names of its leaves' buffers."""
        if structure.is_leaf():
            self.miss_if(f"type({variable}) is not Array or {variable}._aval != {self.bound(next(avals))}")
            return [self.buffer_in(self.assigned(f"{variable}._buffer"))]
        kind, children = structure.type, structure.children()
        if kind not in (dict, list, type(None)) and structure.kind.name not in ("TUPLE", "NAMEDTUPLE"):
            raise NotImplementedError("a registered class takes itself apart")
        self.miss_if(f"type({variable}) is not {self.bound(kind)}")
        if kind is not type(None):
            self.miss_if(f"len({variable}) != {len(children)}")
        buffers = []
        for number, (key, child) in enumerate(zip(structure.entries(), children)):
            part = f"{variable}.get({self.bound(key)}, MISSED)" if kind is dict else f"{variable}[{number}]"
            buffers += self.take_apart(self.assigned(part), child, avals)
        return buffers

    def put_together(self, structure: TreeDef, leaves: Iterator[str]) -> str:
        """Writes the code that builds a tree from the variables `leaves`. Returns the tree's variable."""
        if structure.is_leaf():
            return next(leaves)
        if structure.type not in (dict, list, tuple):
            taken = "".join(f"{next(leaves)}, " for _ in range(structure.num_leaves))
            return self.assigned(f"{self.bound(structure.unflatten)}(({taken}))")
        parts = [self.put_together(child, leaves) for child in structure.children()]
        if structure.type is dict:
            items = ", ".join(f"{self.bound(key)}: {x}" for key, x in zip(structure.entries(), parts))
            return self.assigned("{" + items + "}")
        listed = "".join(f"{x}, " for x in parts)
        return self.assigned(f"[{listed}]" if structure.type is list else f"({listed})")


class _DeviceWriter(_Writer):
    """For blocks in the memory of one device."""

    def __init__(self, compiled: OnOneDevice) -> None:
        super().__init__()
        self.compiled, self.commitments = compiled, iter(compiled.commitments)
        self.names.update(Placed=Placed, here=compiled.sharding)

    def buffer_in(self, storage: str) -> str:
        self.miss_if(f"type({storage}) is not Placed")
        is_elsewhere = f"{storage}.sharding is not here and {storage}.sharding != here"
        self.miss_if(f"{'not ' * next(self.commitments)}{storage}.committed or {is_elsewhere}")
        return self.assigned(f"{storage}.blocks[0]")

    def constant(self, x: Array) -> str:
        return self.bound(self.compiled.block(x))

    def storage_of(self, buffer: str, aval: Aval) -> str:
        x, shape = self.assigned("new(Placed)"), self.bound(aval.shape)
        self.lines.append(f"{x}.sharding = here; {x}.shape = {shape}; {x}.blocks = ({buffer},)")
        self.lines.append(f"{x}.committed = {self.compiled.committed}")
        return x


def shortcut(
    structure: TreeDef, avals: Sequence[Aval], staged: Staged, compiled: OnHost | OnOneDevice
) -> Shortcut:
    """`structure` is that of `(args, kwargs)`, and nothing is donated."""
    if structure.num_nodes + staged.structure.num_nodes > _MOST_NODES:
        return missing
    out = _Writer() if isinstance(compiled, OnHost) else _DeviceWriter(compiled)
    code, remaining = compiled.native, iter(avals)
    try:
        buffers = out.take_apart("args", structure.child(0), remaining)
        buffers += out.take_apart("kwargs", structure.child(1), remaining)
        buffers += map(out.constant, staged.captured)
        buffers += [out.assigned(f"{out.bound(allocate)}()") for allocate in code.allocators]
        out.lines.append(f"{out.bound(code.launch)}([{', '.join(buffers)}], None)")
        results = [out.assigned("new(Array)") for _ in staged.avals]
        for x, aval, place in zip(results, staged.avals, code.places):
            out.lines.append(
                f"{x}._aval = {out.bound(aval)}; {x}._buffer = {out.storage_of(buffers[place], aval)}"
            )
        out.lines.append(f"return {out.put_together(staged.structure, iter(results))}")
    except (NotImplementedError, RecursionError):
        return missing
    exec(compile("\n ".join(["def call(args, kwargs):", *out.lines]), __file__, "exec"), out.names)
    return out.names.pop("call")
