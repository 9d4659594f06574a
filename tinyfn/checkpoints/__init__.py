"""Saves pytrees in safetensors files, and loads them. docs/checkpoints.md defines the metadata."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tinyfn.checkpoints import files, leaves, matching, metadata, structure
from tinyfn.core.array import Array
from tinyfn.core.devices import process
from tinyfn.core.pytree import flatten_sorted
from tinyfn.ir.eval.numpy_ops import NDArray

__all__ = ["load", "save"]


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Writes a pytree to a safetensors file. If that fails or is interrupted, the previous file stays whole.

    If an array in the tree spans processes, every process calls this, and the first one writes. JAX has no such
    function.

    Examples:
        >>> tinyfn.save("run.safetensors", {"params": fnp.ones(2), "step": 100})
        >>> tinyfn.load("run.safetensors")["step"]
        100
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
            entries[name] |= files.fingerprint(tensor)
            tensors[name] = tensor
    failure = None
    try:
        if is_writer:
            files.write(path, tensors, metadata.encode(outline, entries))
    except OSError as error:
        failure = error
    if failure := job.everyones(failure)[0] if job else failure:
        raise failure


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Reads the pytree in a safetensors file. One from another tool gives a flat dict. No code in it is run.

    `like` is a tree of arrays or `ShapeDtypeStruct`s. The result has its containers and shardings, and the
    file must have the same leaves, with the same shapes and dtypes. A 16-bit float may widen to float32.

    A file that is damaged, or does not match `like`, raises a `ValueError`. JAX has no such function.

    Examples:
        >>> state = {"params": fnp.ones(2)}
        >>> tinyfn.save("run.safetensors", state)
        >>> tinyfn.load("run.safetensors", like=state)
        {'params': Array([1., 1.], dtype=float32)}
    """
    path = Path(path).expanduser()
    try:
        return _load(path, like)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"load: cannot use {path}: {str(error).rstrip('.')}.") from None


def _load(path: Path, like: Any) -> Any:
    tensors, notes = files.read(path)
    like_outline, models = structure.describe(like)
    try:
        layout = metadata.decode(notes)
        if layout is None:
            found = {name: leaves.foreign(x) for name, x in tensors.items()}
            outline = structure.flat_dict(found)
        else:
            found, outline = _decoded(layout, tensors), layout["tree"]
        if like is None:
            return structure.rebuild(outline, {name: leaves.settled(x) for name, x in found.items()}, path)
        partners = matching.partners(outline, like_outline)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its metadata is damaged ({error!r:.200})") from None
    filled = [leaves.matched(found.pop(partners[name]), model, name) for name, model in models.items()]
    return flatten_sorted(like)[1].unflatten(filled)


def _decoded(layout: structure.Json, tensors: dict[str, NDArray]) -> dict[str, Any]:
    """The leaves by name, once the tree, the list of leaves and the tensors are found to agree."""
    entries = layout["leaves"]
    if unlisted := [name for name in tensors if name not in entries or "text" in entries[name]]:
        raise ValueError(f"its metadata does not list {matching.listed(unlisted)} as a tensor")
    if sorted(matching.leaf_names(layout["tree"])) != sorted(entries):
        raise ValueError("its metadata is damaged: the tree does not hold each leaf once")
    for name, tensor in tensors.items() if layout["version"] > 1 else ():
        for field, value in files.fingerprint(tensor).items():
            if value != entries[name][field]:
                raise ValueError(
                    f"the leaf {name!r} is damaged, or was changed by another tool: its {field} is {value}, "
                    f"but was {entries[name][field]} when it was saved"
                )
    return {name: leaves.decode(entry, tensors.pop(name, None), name) for name, entry in entries.items()}
