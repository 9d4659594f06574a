"""Lets a public module import its rarely used functions on first use, which keeps `import tinyfn` fast."""

from __future__ import annotations

import importlib
from typing import Any

from tinyfn.core.tracebacks import publish


def load_on_first_use(namespace: dict[str, Any], **submodules: str) -> None:
    """Gives a package a `__getattr__`. Each keyword is a submodule, with its names separated by spaces."""
    package = namespace["__name__"]
    homes = {name: submodule for submodule, names in submodules.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        published = {"__name__": package, "__all__": [name], name: value}
        publish(published)
        return namespace.setdefault(name, published[name])

    namespace["__getattr__"] = load
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})
