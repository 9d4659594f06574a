"""Saves pytrees in safetensors files, and loads them. docs/checkpoints.md defines the metadata."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tinyfn.checkpoints import files, leaves, structure
from tinyfn.core.array import Array
from tinyfn.core.devices import process
from tinyfn.core.pytree import flatten_sorted

__all__ = ["load", "save"]

_VERSION = 1
_MOST_NAMES = 5  # In a message.


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Writes a pytree to a safetensors file. If that fails or is interrupted, the previous file stays whole.

        save("run.safetensors", {"params": params, "key": key, "step": 100})

    If an array in the tree spans processes, every process calls this, and the first one writes.
    """
    path = Path(path).expanduser()
    outline, named = structure.describe(tree)
    is_shared = any(isinstance(x, Array) and not x.is_fully_addressable for x in named.values())
    job = process.job if is_shared else None
    is_writer = job is None or job.index == 0
    entries, tensors = {}, {}
    for name, leaf in named.items():
        entries[name], tensor = leaves.encode(leaf, f"save: for {path}, the leaf {name!r}")
        if is_writer and tensor is not None:
            tensors[name] = tensor
    text = json.dumps({"version": _VERSION, "tree": outline, "leaves": entries}, separators=(",", ":"))
    failure = None
    try:
        if is_writer:
            files.write(path, tensors, {"tinyfn": text})
    except OSError as error:
        failure = error
    if failure := job.everyones(failure)[0] if job else failure:
        raise failure


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """The pytree in a safetensors file. One from another tool gives a flat dict. No code in it is run.

        weights = load("model.safetensors")
        state = load("run.safetensors", like=state)

    `like` is a tree of arrays or ShapeDtypeStructs. The result has its containers and shardings, and the
    file must have the same leaves, with the same shapes and dtypes.
    """
    path = Path(path).expanduser()
    try:
        return _load(path, like)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"load: cannot use {path}: {str(error).rstrip('.')}.") from None


def _load(path: Path, like: Any) -> Any:
    tensors, metadata = files.read(path)
    if "tinyfn" not in metadata:
        found = {name: leaves.foreign(x) for name, x in tensors.items()}
        return {name: leaves.settled(x) for name, x in found.items()} if like is None else _fill(like, found)
    try:
        layout = json.loads(metadata["tinyfn"])
        if layout["version"] != _VERSION:
            raise ValueError(
                f"its layout has version {layout['version']}, and this tinyfn reads {_VERSION}. Upgrade tinyfn"
            )
        found = {
            name: leaves.decode(x, tensors.pop(name, None), name) for name, x in layout["leaves"].items()
        }
        if tensors:
            raise ValueError(f"its metadata does not list {_listed(list(tensors))}")
        if like is None:
            settled = {name: leaves.settled(x) for name, x in found.items()}
            return structure.rebuild(layout["tree"], settled, path)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its metadata is damaged ({error!r})") from None
    return _fill(like, found)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more


def _fill(like: Any, found: dict[str, Any]) -> Any:
    models = structure.describe(like)[1]
    lacking = {
        "the file": [name for name in models if name not in found],
        "`like`": [name for name in found if name not in models],
    }
    if faults := [f"{side} has no leaf {_listed(names)}" for side, names in lacking.items() if names]:
        raise ValueError(", and ".join(faults))
    filled = [leaves.matched(found.pop(name), model, name) for name, model in models.items()]
    return flatten_sorted(like)[1].unflatten(filled)
