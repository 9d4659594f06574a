"""What makes two calls of a jitted function the same, and how to say why they are not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# The tree of the arguments, the static ones, the settings, the mesh and named axes, and then each leaf's type.
Signature = tuple[Any, ...]
_SETTINGS = ("enable_x64", "checked", "debug_nans", "profiling")


def typed(value: Any) -> tuple[Any, ...]:
    """Tells apart values that are equal but trace differently: 1, 1.0 and True, or 0.0 and -0.0."""
    if type(value) is tuple:
        return tuple(map(typed, value))
    return type(value), value.hex() if type(value) is float else value


def _untyped(key: tuple[Any, ...]) -> Any:
    if not key or type(key[0]) is tuple:
        return tuple(map(_untyped, key))
    return float.fromhex(key[1]) if key[0] is float else key[1]


def _changes(old: Signature, new: Signature, names: Sequence[str]) -> list[str]:
    found = []
    if old[0] != new[0]:
        found.append(f"the arguments had the structure {old[0]}, and now have {new[0]}")
    else:
        found += [f"{name} was {a}, and is now {b}" for name, a, b in zip(names, old[4:], new[4:]) if a != b]
    before, after = dict(old[1] or ()), dict(new[1] or ())
    for name in (name for name in before | after if before.get(name) != after.get(name)):
        a, b = (repr(_untyped(each[name])) if name in each else "left out" for each in (before, after))
        found.append(f"the static argument {name} was {a}, and is now {b}")
    found += [f"{name} is now {b}" for name, a, b in zip(_SETTINGS, old[2], new[2]) if a != b]
    return found + ["the mesh or the named axes in scope differ"] * (old[3] != new[3])


def changes_between(earlier: Sequence[Signature], new: Signature, names: Sequence[str]) -> list[str]:
    """How `new` differs from the closest of `earlier`. `names` are those of its leaves."""
    return min((_changes(old, new, names) for old in reversed(earlier)), key=len)
