"""`jax.experimental.hijax` is declined, but a library defines its types and primitives while it is imported.

These let it do so. Binding such a primitive, which is the first thing that any use does, raises.
"""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from tinyfn.compat.declined import decline


class HiPrimitive:
    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *args: Any, **params: Any) -> NoReturn:
        decline(f"The jax.experimental.hijax primitive {self.name!r}", "Register the type as a pytree.")


class MutableHiType:
    """A base class."""


class aval_method(NamedTuple):
    fun: Any


class aval_property(NamedTuple):
    fget: Any


def register_hitype(kind: type, typeof: Any) -> None:
    """Transforms go on refusing a value of this type, as they do any that is not an array or a pytree."""


class _EffectTypes:
    def add_type(self, kind: type) -> None:
        """Control flow does not check the types of effects, so there is nothing to allow."""


control_flow_allowed_effects: _EffectTypes = _EffectTypes()
