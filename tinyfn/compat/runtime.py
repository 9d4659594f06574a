"""What libraries ask of JAX's runtime: its version, its errors, and hooks for tools that tinyfn does not need."""

from __future__ import annotations

import contextlib
import functools
from types import FrameType
from typing import Any

from tinyfn.core import call_sites
from tinyfn.tree_util import is_tree_node

__version_info__: tuple[int, int, int] = (0, 10, 2)  # The release whose API tinyfn follows.
__version__ = ".".join(map(str, __version_info__))


class JaxRuntimeError(RuntimeError):
    """A compiled program failed while it ran."""


@functools.lru_cache(maxsize=256)
def _also_runtime_error(kind: Any) -> type[Exception]:
    def text(self: Exception) -> str:
        return f"{kind.__name__}: {kind.__str__(self)}"

    bases = (JaxRuntimeError,) if issubclass(JaxRuntimeError, kind) else (kind, JaxRuntimeError)
    return type(kind.__name__, bases, {"__str__": text, "__module__": kind.__module__})


def as_runtime_error(error: Exception) -> Exception:
    """A callback's exception, which is then both of its own type and, as JAX's programs expect, a JaxRuntimeError.

    Libraries look for the name of the original type in its text.
    """
    if isinstance(error, JaxRuntimeError):
        return error
    original: type = type(error)
    kind = _also_runtime_error(original)
    both = kind.__new__(kind, *error.args)
    both.args = error.args
    # Built-in exceptions keep attributes such as `errno` in slots, and others keep theirs in a dict.
    for name in (*vars(error), *(x for x in dir(type(error)) if not x.startswith("__"))):
        with contextlib.suppress(AttributeError, TypeError):
            if not callable(value := getattr(error, name)) and value is not None:
                setattr(both, name, value)
    return both.with_traceback(error.__traceback__)


class _TreeTypes:
    def __contains__(self, kind: type) -> bool:
        return is_tree_node(kind)


registered_tree_types: _TreeTypes = _TreeTypes()


# The folders whose frames libraries have asked to hide in tracebacks. tinyfn hides only its own, so theirs stay.
excluded_paths: list[str] = []
register_exclusion = excluded_paths.append


def include_frame(frame: FrameType) -> bool:
    return not call_sites.is_own(frame)


def api_boundary(fun: Any, **details: Any) -> Any:
    """Marks where JAX would filter a traceback. tinyfn's own functions do that themselves."""
    return fun


def record_event(*args: Any, **details: Any) -> None:
    """`jax.monitoring` passes metrics on to listeners. There are none."""
