"""Answers `import jax...`: with tinyfn's own module, or with one that is put together from `table.py`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import pkgutil
import sys
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tinyfn
from tinyfn.compat.declined import DeclinedError, stand_in
from tinyfn.compat.table import DECLINED, PROVIDED, RENAMED


class _DeclinedImport(DeclinedError, ModuleNotFoundError):
    """A library that can do without the module catches this."""


def _own_module(name: str) -> str | None:
    """The public module of tinyfn that has the names of JAX's module `name`."""
    if name in RENAMED:
        return f"tinyfn.{RENAMED[name]}"
    parts = ["tinyfn", *name.split(".")[1:]]
    if len(parts) > 1 and (parts[1] not in tinyfn.__all__ or parts[1] == "core"):
        return None
    try:
        return ".".join(parts) if importlib.util.find_spec(".".join(parts)) else None
    except ModuleNotFoundError:  # What comes before the last dot is no package.
        return None


def _advice(name: str) -> str | None:
    """What to use instead, if `name` is declined."""
    return next(
        (x for key, x in DECLINED.items() if fnmatchcase(name, key) or name.startswith(f"{key}.")), None
    )


def _is_module(name: str) -> bool:
    return name in PROVIDED or name in RENAMED or _own_module(name) is not None


def _names(module: str) -> list[str]:
    own = _own_module(module)
    inherited = getattr(importlib.import_module(own), "__all__", []) if own else []
    return sorted({*inherited, *PROVIDED.get(module, ())})


def _find(module: ModuleType, attribute: str) -> Any:
    """The `__getattr__` of a module that is put together. It finds each name when that is first asked for."""
    name, own = f"{module.__name__}.{attribute}", _own_module(module.__name__)
    value: Any
    if source := PROVIDED.get(module.__name__, {}).get(attribute):
        value = pkgutil.resolve_name(f"tinyfn.{source}")
    elif attribute == "__all__":
        value = [x for x in _names(module.__name__) if not x.startswith("_")]
    elif attribute.startswith("__"):
        raise AttributeError(attribute)
    elif _is_module(name):
        value = importlib.import_module(name)
    elif own and hasattr(importlib.import_module(own), attribute):
        value = getattr(sys.modules[own], attribute)
    elif advice := _advice(name):
        value = stand_in(name, advice)
    else:
        raise AttributeError(f"module {module.__name__!r} has no attribute {attribute!r} on tinyfn")
    setattr(module, attribute, value)
    return value


class Finder:
    """Comes first on `sys.meta_path`, and lets no import of `jax` or `jaxlib` past it, in case JAX is installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package == "jaxlib":
            raise _DeclinedImport(
                f"{name} is not available on tinyfn, which has its own compiler and runtime."
            )
        if package != "jax":
            return None
        if not _is_module(name) and not _advice(name):
            raise ModuleNotFoundError(f"No module named {name!r} on tinyfn", name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """Not of a subclass, which cloudpickle and dill would not take for a module."""
        module = ModuleType(spec.name)
        find, names = functools.partial(_find, module), functools.partial(_names, spec.name)
        vars(module).update(__file__=tinyfn.__file__, __getattr__=find, __dir__=names)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module with nothing to add is tinyfn's very own, so that nothing is defined twice."""
        name = module.__name__
        if name not in PROVIDED and (own := _own_module(name)):
            sys.modules[name] = importlib.import_module(own)
