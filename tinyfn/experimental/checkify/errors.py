"""Errors as values: a code that says which check failed, and the arrays that its message shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinyfn import lax
from tinyfn.core.apply import apply_multi_result
from tinyfn.core.array import Array, Aval
from tinyfn.core.convert import as_array
from tinyfn.core.devices.storage import to_host
from tinyfn.core.pytree import TreeDef
from tinyfn.core.trace import TOKEN, stack
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.ir import dtypes
from tinyfn.ir.args import Callback, Type
from tinyfn.ir.eval.numpy_ops import NDArray
from tinyfn.tree_util import register_pytree_node


class JaxRuntimeError(ValueError):
    """What a failed check raises. Its `__cause__` is the `JaxException` that says of which kind it was."""


class JaxException(Exception):
    """A failed check. Each subclass is a category that `checkify` can be asked to look for."""


class FailedCheckError(JaxException):
    """The predicate of a `check` was false."""


class NaNError(JaxException):
    """Arithmetic gave a NaN."""


class OOBError(JaxException):
    """An index was out of bounds."""


class DivisionByZeroError(JaxException):
    """A divisor was zero."""


class BatchedError(JaxException):
    """The failures of a mapped `Error`. `error_mapping` has each under the index of its member."""

    def __init__(self, error_mapping: dict[tuple[int, ...], JaxException]) -> None:
        super().__init__(error_mapping)
        self.error_mapping: dict[tuple[int, ...], JaxException] = error_mapping

    def __str__(self) -> str:
        each = self.error_mapping.items()
        return "\n".join(f"at mapped index {', '.join(map(str, index))}: {error}" for index, error in each)


ErrorCategory = type[JaxException]

user_checks: frozenset[ErrorCategory] = frozenset([FailedCheckError])
"""Finds a `check` or `debug_check` that fails, and a failure that is given to `check_error`."""
nan_checks: frozenset[ErrorCategory] = frozenset([NaNError])
"""Finds a NaN in the result of arithmetic."""
index_checks: frozenset[ErrorCategory] = frozenset([OOBError])
"""Finds an index out of bounds, unless a `mode=` says what it should do."""
div_checks: frozenset[ErrorCategory] = frozenset([DivisionByZeroError])
"""Finds a divisor of zero, integer or float."""
float_checks: frozenset[ErrorCategory] = nan_checks | div_checks
"""Finds NaNs and division by zero."""
automatic_checks: frozenset[ErrorCategory] = float_checks | index_checks
"""Finds all that needs no `check`: NaNs, division by zero and indices out of bounds."""
all_checks: frozenset[ErrorCategory] = automatic_checks | user_checks
"""Finds every kind of failure."""

# A place for one array of a message: its type, and how many of the message's arrays before it have that type.
# Only one failure is kept, so all checks share the slots, and an error does not grow with the number of checks.
Slot = tuple[Type, int]


def slots_for(types: Iterable[Type]) -> tuple[Slot, ...]:
    seen, slots = Counter[Type](), []
    for type in types:
        slots.append((type, seen[type]))
        seen[type] += 1
    return tuple(slots)


class Site(NamedTuple):
    """All that is known of a check before it runs."""

    category: ErrorCategory
    template: str  # For `str.format`.
    arguments: TreeDef  # The structure of the template's `(args, kwargs)`,
    slots: tuple[Slot, ...]  # and where each of their leaves is.
    line: str = ""  # The user's line, for an automatic check.

    def exception(self, payload: Mapping[Slot, Array]) -> JaxException:
        given: Any = self.arguments.unflatten([payload[slot] for slot in self.slots])
        error = self.category(self.template.format(*given[0], **given[1]))
        if self.line:
            error.add_note(f"The operation is at {self.line}.")
        return error


@dataclass(frozen=True, eq=False)
class Error:
    """The first failure of a checkified function, if it had one. It is a pytree, so transforms can return it."""

    _sites: tuple[Site, ...] = ()
    _slots: tuple[Slot, ...] = ()
    # 0 if all is well, and otherwise the site's number, from 1. `vmap` adds leading axes to it and to the payload.
    _code: Any = None
    _payload: tuple[Any, ...] = ()  # An array for each slot.

    @hiding_frames
    def get_exception(self) -> JaxException | None:
        """The failure as an exception, which is not raised, or None."""
        if not self._sites or not (codes := np.asarray(self._code)).any():
            return None
        payload: list[Any] = [to_host(x._stored()) if isinstance(x, Array) else x for x in self._payload]
        found = {}
        for index in map(tuple, np.argwhere(codes).tolist()):
            own = {slot: Array(Aval(*slot[0]), np.array(x[index])) for slot, x in zip(self._slots, payload)}
            found[index] = self._sites[codes[index] - 1].exception(own)
        return BatchedError(found) if codes.ndim else found[()]

    def get(self) -> str | None:
        """The failure's message, or None."""
        error = self.get_exception()
        return None if error is None else str(error)

    @hiding_frames
    def throw(self) -> None:
        """Raises `JaxRuntimeError` if there was a failure. Like `check_error`, it can be traced and checkified."""
        if self._sites:
            emit(self)

    def __str__(self) -> str:
        return f"Error({self.get()})"


register_pytree_node(
    Error,
    lambda error: ((error._code, error._payload), (error._sites, error._slots)),
    lambda static, children: Error(*static, *children),
)
init_error: Error = Error()
"""The error that holds no failure."""


@dataclass(frozen=True)
class Report:
    """The function of the CALL that stands for a check in a graph. It runs only if no `checkify` replaces it.

    The CALL's operands are an error's code, its payload, and the token that orders effects.
    """

    sites: tuple[Site, ...]
    slots: tuple[Slot, ...]
    is_debug: bool  # It does nothing without `checkify`.
    is_differentiated: bool  # It was traced under a derivative.

    def __call__(self, code: NDArray, *others: NDArray) -> list[NDArray]:
        if not self.is_debug:
            _raise_if_failed(Error(self.sites, self.slots, code, others[:-1]))
        return [np.zeros((), np.uint8)]


def _raise_if_failed(error: Error) -> None:
    if (failure := error.get_exception()) is not None:
        raise JaxRuntimeError(str(failure)) from failure


def emit(error: Error, is_debug: bool = False) -> None:
    """Raises the error's failure, now or as an effect of the function that is being traced."""
    if stack.top is None:
        return None if is_debug else _raise_if_failed(error)
    report = Report(error._sites, error._slots, is_debug, bool(stack.top.derivatives))
    operands = [lax.stop_gradient(as_array(x)) for x in (error._code, *error._payload)]
    apply_multi_result(Callback(report, (Type((), dtypes.token),)), [*operands, TOKEN])
