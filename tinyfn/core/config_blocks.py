"""The `with` blocks of the settings that tinyfn accepts or refuses, and settings of a user's own."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from tinyfn.core.config import Tools, overriding, settings
from tinyfn.core.config_table import OPTIONS, Option
from tinyfn.ir.assigning import Assignment, Override


class _Switch(Protocol):
    def __call__(self, new_val: bool = True) -> Override: ...


class _Choice(Protocol):
    def __call__(self, new_val: str | None) -> Override: ...


# Those that `tinyfn` exports. `__getattr__` makes each when it is first used.
allow_f16_reductions: _Switch
array_garbage_collection_guard: _Choice
auto_pcast: _Switch
check_tracer_leaks: _Switch
debug_infs: _Switch
debug_key_reuse: _Switch
default_matmul_precision: _Choice
default_prng_impl: _Choice
enable_checks: _Switch
enable_custom_prng: _Switch
legacy_prng_key: _Choice
no_execution: _Switch
no_tracing: _Switch
remove_size_one_mesh_axis_from_type: _Switch
softmax_custom_jvp: _Switch
thread_guard: _Switch
threefry_partitionable: _Switch
transfer_guard: _Choice
transfer_guard_device_to_device: _Choice
transfer_guard_device_to_host: _Choice
transfer_guard_host_to_device: _Choice


def _block(name: str, option: Option) -> Callable[..., Override]:
    def switch(new_val: bool = True) -> Override:
        return overriding(name, new_val)

    def choice(new_val: str | None) -> Override:
        return overriding(name, new_val)

    function: Any = switch if option.kind is bool else choice
    function.__name__, function.__qualname__, function.__module__ = name, name, "tinyfn"
    function.__doc__ = f"Sets `{name}` inside the block. " + (
        f"Only {option.default!r} is supported. {option.instead}" if option.instead else "It has no effect."
    )
    return function


def checking_leaks() -> Override:
    """`check_tracer_leaks(True)`, which has no effect: a traced value that has escaped raises when it is used."""
    return overriding("check_tracer_leaks", True)


class UserContext:
    """A setting of the user's own. `with context(value):` sets it for a block, and `context.value` reads it."""

    def __init__(self, default_value: Hashable) -> None:
        self._default = default_value

    @property
    def value(self) -> Any:
        return dict(settings.user_contexts).get(self, self._default)

    def __call__(self, new_value: Hashable) -> Override:
        def assignment() -> Assignment:
            Tools.used = True
            others = {pair for pair in settings.user_contexts if pair[0] is not self}
            own = [] if new_value == self._default else [(self, new_value)]
            return settings, "user_contexts", frozenset([*others, *own])

        return Override(assignment)


def make_user_context(default_value: Hashable = None) -> UserContext:
    """A setting that jitted functions may read: they are traced again for each of its values."""
    return UserContext(default_value)


def __getattr__(name: str) -> Callable[..., Override]:
    if name not in OPTIONS:
        raise AttributeError(f"there is no setting {name!r}.")
    return globals().setdefault(name, _block(name, OPTIONS[name]))
