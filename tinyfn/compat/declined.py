"""Stand-ins for the parts of JAX that tinyfn declines. A library may import one, but using it raises."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tinyfn.transforms.jaxprs import Operation, jit_p

DType = np.dtype


class DeclinedError(NotImplementedError):
    """A program used a part of JAX that tinyfn does not have, and will not."""


def decline(name: str, advice: str) -> NoReturn:
    raise DeclinedError(f"{name} is not available on tinyfn. {advice}")


class ExtendedDType:
    """The base class of a library's own dtypes. It makes these while it is imported, but no array can hold one."""

    @property
    def dtype(self) -> NoReturn:
        decline(f"The dtype {type(self).__name__}", "Arrays hold the built-in dtypes only.")


class Effect:
    """The base class of a library's own effects, which it also makes while it is imported."""


class _StandIn(type):
    """A stand-in is a class, so that it also serves in annotations, in `isinstance` and as a base class."""

    _name: str
    _advice: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        decline(cls._name, cls._advice)

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_") or "_name" not in vars(cls):  # The second is a library's own subclass.
            raise AttributeError(name)
        setattr(cls, name, member := stand_in(f"{cls._name}.{name}", cls._advice))
        return member

    def __getitem__(cls, parameters: Any) -> type:
        return cls


class PrimitiveStandIn(_StandIn):
    """One of the primitives of `jax.lax`. An interpreter that looked for it in a jaxpr would silently never find it."""

    def __eq__(cls, other: object) -> bool:
        if isinstance(other, Operation):
            decline(f"Looking for {cls._name} in a jaxpr", cls._advice)
        return cls is other

    def __hash__(cls) -> int:
        return hash(jit_p)


def stand_in(name: str, advice: str) -> type:
    module, _, last = name.rpartition(".")
    kind = PrimitiveStandIn if module == "jax.lax" and last.endswith("_p") else _StandIn
    return kind(last, (), {"__module__": module, "_name": name, "_advice": advice})
