"""What makes two calls of a jitted function the same, and how to say why they are not."""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from tinyfn.core import call_sites
from tinyfn.core.array import Aval
from tinyfn.core.compile.log import logger
from tinyfn.core.config import TRACED
from tinyfn.core.pytree import TreeDef
from tinyfn.transforms.staging import argument_names, positional_names

_MODES = (*TRACED, "recording every line")
_MOST_CHANGES = 6  # In one message.
_last_with_code: dict[Any, weakref.ref[Any]] = {}  # The function that was last traced with each code object.


class Signature(NamedTuple):
    structure: TreeDef  # Of `(args, kwargs)`.
    avals: tuple[Aval, ...]
    static: Any  # A pair for each static argument: its position or name, and its `typed` value.
    modes: tuple[Any, ...]  # One for each of `_MODES`.
    scope: Any  # The mesh and the named axes.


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
    args, kwargs = cast(Any, signature.structure.unflatten(range(len(signature.avals))))
    return dict(zip(argument_names(function, args, kwargs), signature.avals))


def _changes(function: Callable[..., Any], old: Signature, new: Signature) -> list[str]:
    before, after = _leaves(function, old), _leaves(function, new)
    found = [f"{k} was {before[k]}, and is now {x}" for k, x in after.items() if before.get(k, x) != x]
    found += [f"{name} is new" for name in after if name not in before]
    found += [f"{name} is gone" for name in before if name not in after]
    if old.structure != new.structure and before.keys() == after.keys() and old.static == new.static:
        found.append(f"the arguments had the structure {old.structure}, and now have {new.structure}")
    before, after = dict(old.static), dict(new.static)
    names: dict[Any, str] = dict(enumerate(positional_names(function)))
    for name in (name for name in before | after if before.get(name) != after.get(name)):
        a, b = (repr(_untyped(each[name])) if name in each else "left out" for each in (before, after))
        found.append(f"the static argument {names.get(name, name)} was {a}, and is now {b}")
    found += [f"{name} is now {b}" for name, a, b in zip(_MODES, old.modes, new.modes) if a != b]
    return found if old.scope == new.scope else [*found, "the mesh or the named axes in scope differ"]


def _report(action: str, function: Callable[..., Any], changes: list[str]) -> None:
    if len(changes) > _MOST_CHANGES:
        changes = [*changes[:_MOST_CHANGES], f"and {len(changes) - _MOST_CHANGES} more"]
    name = getattr(function, "__name__", function)
    logger.warning("%s %s again at %s: %s.", action, name, call_sites.caller(), "; ".join(changes))


def explain_tracing(function: Callable[..., Any], earlier: Sequence[Signature], new: Signature) -> None:
    """Logs how `new` differs from the closest of `earlier`, or that an equal function has been traced before."""
    if earlier:
        closest = min((_changes(function, old, new) for old in reversed(earlier)), key=len)
        return _report("Tracing", function, closest)
    code = getattr(function, "__code__", None), getattr(inspect.unwrap(function), "__code__", None)
    if all(code) and code in _last_with_code and _last_with_code[code]() is not function:
        reason = "it is a new function object. Make it and jit it once, outside any loop"
        _report("Tracing", function, [reason])
    with contextlib.suppress(TypeError):
        _last_with_code[code] = weakref.ref(function)


def explain_compiling(function: Callable[..., Any], old: Any, new: Any, names: Sequence[str]) -> None:
    """Logs why a trace is compiled again. `old` and `new` hold a `Placement`, the donated leaves and the tuning."""
    before, after = (where[0] if where else [None] * len(names) for where, _, _ in (old, new))
    moved = [(name, a or "uncommitted", b or "uncommitted") for name, a, b in zip(names, before, after)]
    changes = [f"{name} was {a}, and is now {b}" for name, a, b in moved if a != b]
    changes += [f"{x} differs" for x, a, b in zip(("donation", "autotuning"), old[1:], new[1:]) if a != b]
    _report("Compiling", function, changes or ["an argument's device, or the default device, differs"])
