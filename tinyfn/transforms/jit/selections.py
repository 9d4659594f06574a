"""Which of a function's arguments an option such as `static_argnums` or `donate_argnames` names."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from typing import Any

Numbers = int | Sequence[int] | None
Names = str | Iterable[str] | None


class Selection:
    """Some of a function's arguments, whether they are given by position or by name.

    `option` is "static" or "donate". If only numbers or only names are given, the signature supplies the others.
    """

    def __init__(self, option: str, function: Callable[..., Any], numbers: Numbers, names: Names) -> None:
        given: Any = () if numbers is None else numbers
        self.numbers: set[int] = set(map(operator.index, given if isinstance(given, Iterable) else [given]))
        self.names: set[str] = {names} if isinstance(names, str) else set(names or ())
        if not all(isinstance(name, str) for name in self.names):
            raise TypeError(f"jit: {option}_argnames must hold strings, but is {names!r}.")
        self.is_empty: bool = not self.numbers and not self.names
        if self.is_empty:
            return
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # A builtin need not have one.
            return
        self._check(option, signature)
        if numbers is None or names is None:
            for number, parameter in enumerate(signature.parameters.values()):
                is_named = number in self.numbers or parameter.name in self.names
                if is_named and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
                    self.numbers.add(number)
                    self.names.add(parameter.name)

    def _check(self, option: str, signature: inspect.Signature) -> None:
        def of_kind(*kinds: Any) -> set[str]:
            return {name for name, parameter in signature.parameters.items() if parameter.kind in kinds}

        shown = f"({', '.join(signature.parameters)})"
        count = len(of_kind(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD))
        if not of_kind(Parameter.VAR_POSITIONAL) and not all(-count <= n < count for n in self.numbers):
            raise ValueError(
                f"jit: {option}_argnums has {sorted(self.numbers)}, but of the function's parameters {shown} "
                f"only {count} can be given by position."
            )
        if of_kind(Parameter.VAR_KEYWORD):
            unknown = self.names & of_kind(Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)
        else:
            unknown = self.names - of_kind(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if unknown:
            raise ValueError(
                f"jit: {option}_argnames has {sorted(unknown)}, which the function does not take by name. "
                f"Its parameters are {shown}."
            )

    def within(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[int, Any], dict[str, Any]]:
        """Those of a call's arguments that are selected."""
        chosen = {n: x for n, x in enumerate(args) if n in self.numbers or n - len(args) in self.numbers}
        return chosen, {name: kwargs[name] for name in sorted(kwargs) if name in self.names}
