"""What makes two calls of a jitted function the same, and how to say why they are not."""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tinyfn.core import call_sites
from tinyfn.core.compile.log import logger
from tinyfn.transforms.staging import argument_names, positional_names

# The tree of the arguments, the static ones, the settings, the mesh and named axes, and then each leaf's type.
Signature = tuple[Any, ...]
_SETTINGS = ("enable_x64", "checked", "debug_nans", "profiling", "recording every line")
_MOST_CHANGES = 6  # In one message.
_last_with_code: dict[Any, weakref.ref[Any]] = {}


def typed(value: Any) -> tuple[Any, ...]:
    """Tells apart values that are equal but trace differently: 1, 1.0 and True, or 0.0 and -0.0.

    An object that equals only itself, such as a method's `self`, is held weakly, so that its traces can go with it.
    """
    if type(value) is tuple:
        return tuple(map(typed, value))
    if type(value).__eq__ is object.__eq__ and type(value).__weakrefoffset__:
        return weakref.ref, weakref.ref(value)
    return type(value), value.hex() if type(value) is float else value


def weakly_held(key: Any) -> list[Any]:
    """The objects that a nest of `typed` values refers to weakly."""
    if type(key) is not tuple:
        return []
    return [key[1]()] if key and key[0] is weakref.ref else [x for part in key for x in weakly_held(part)]


def _untyped(key: tuple[Any, ...]) -> Any:
    if not key or type(key[0]) is tuple:
        return tuple(map(_untyped, key))
    if key[0] is weakref.ref:
        return key[1]()
    return float.fromhex(key[1]) if key[0] is float else key[1]


def _leaves(function: Callable[..., Any], signature: Signature) -> dict[str, Any]:
    return dict(
        zip(argument_names(function, *signature[0].unflatten(range(len(signature[4:])))), signature[4:])
    )


def _changes(function: Callable[..., Any], old: Signature, new: Signature) -> list[str]:
    before, after = _leaves(function, old), _leaves(function, new)
    found = [
        f"{name} was {before[name]}, and is now {x}" for name, x in after.items() if before.get(name, x) != x
    ]
    found += [f"{name} is new" for name in after if name not in before]
    found += [f"{name} is gone" for name in before if name not in after]
    if old[0] != new[0] and before.keys() == after.keys() and old[1] == new[1]:
        found.append(f"the arguments had the structure {old[0]}, and now have {new[0]}")
    before, after = dict(old[1] or ()), dict(new[1] or ())
    names: dict[Any, str] = dict(enumerate(positional_names(function)))
    for name in (name for name in before | after if before.get(name) != after.get(name)):
        a, b = (repr(_untyped(each[name])) if name in each else "left out" for each in (before, after))
        found.append(f"the static argument {names.get(name, name)} was {a}, and is now {b}")
    found += [f"{name} is now {b}" for name, a, b in zip(_SETTINGS, old[2], new[2]) if a != b]
    return found + ["the mesh or the named axes in scope differ"] * (old[3] != new[3])


def _report(action: str, function: Callable[..., Any], changes: list[str]) -> None:
    if len(changes) > _MOST_CHANGES:
        changes = [*changes[:_MOST_CHANGES], f"and {len(changes) - _MOST_CHANGES} more"]
    name = getattr(function, "__name__", function)
    logger.warning("%s %s again at %s: %s.", action, name, call_sites.caller(), "; ".join(changes))


def explain_tracing(function: Callable[..., Any], earlier: Sequence[Signature], new: Signature) -> None:
    """Logs how `new` differs from the closest of `earlier`, or that an equal function has been traced before."""
    if earlier:
        _report(
            "Tracing", function, min((_changes(function, old, new) for old in reversed(earlier)), key=len)
        )
        return
    code = getattr(function, "__code__", None), getattr(inspect.unwrap(function), "__code__", None)
    if all(code) and code in _last_with_code and _last_with_code[code]() is not function:
        _report(
            "Tracing", function, ["it is a new function object. Make it and jit it once, outside any loop"]
        )
    with contextlib.suppress(TypeError):
        _last_with_code[code] = weakref.ref(function)


def explain_compiling(function: Callable[..., Any], old: Any, new: Any, names: Sequence[str]) -> None:
    """One trace needs other code. `old` and `new` hold the placement, the donated leaves and the tuning."""
    before, after = (
        [x or "uncommitted" for x in key[0][0]] if key[0] else ["uncommitted"] * len(names)
        for key in (old, new)
    )
    changes = [f"{name} was {a}, and is now {b}" for name, a, b in zip(names, before, after) if a != b]
    changes += [
        f"{what} differs" for what, a, b in zip(("donation", "autotuning"), old[1:], new[1:]) if a != b
    ]
    _report("Compiling", function, changes or ["an argument's device, or the default device, differs"])
