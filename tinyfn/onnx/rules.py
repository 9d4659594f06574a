"""The table of operators, and how a rule says what it takes.

A rule is a function on arrays. It takes the node's inputs in order, with None for one that is left out, and its
attributes by name, with the defaults of the model's opset filled in. So an attribute that a later opset made an input
is one parameter. It may also ask for `opset`, for its first input's `input_dtype`, and for `outputs`, which says of
each result whether the node has it.

Annotations say the rest. `Literal[...]` lists the values of an attribute that are supported, and `load` refuses others.
An input is an array unless it has one of the annotations below.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from tinyfn.core.array import Array
from tinyfn.onnx.values import Value


class Role(enum.Enum):
    ARRAY, DATA, SETTING, STATIC, NUMBER, CONTROL, MEASURED, RAW = range(8)


# Its elements are moved, and never computed with. So the rule also serves for tensors of dynamic sizes.
Data = Annotated[Array, Role.DATA]
# It configures the operator, as a quantisation scale does. An initializer that is used so is not a parameter.
Setting = Annotated[Array, Role.SETTING]
# It decides a shape, so it must be known while tracing. The rule gets a flat list of numbers, or one number.
Static = Annotated[Sequence[Any], Role.STATIC]
Number = Annotated[Any, Role.NUMBER]
# These are passed as they are: a condition or a count, which is better known than traced; a value whose elements are
# not read; and one that is handed on to a subgraph.
Control = Annotated[Value, Role.CONTROL]
Measured = Annotated[Value, Role.MEASURED]
Raw = Annotated[Value, Role.RAW]

Flag = Literal[0, 1]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Any]
    grows: bool = False  # Small operands can give a huge result, which is better computed than stored.

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """The annotation of each parameter, or None."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {name: hints.get(name) for name in inspect.signature(self.function).parameters}

    @functools.cached_property
    def _roles(self) -> list[Role]:
        inputs = inspect.signature(self.function).parameters.values()
        return [_role(self.parameters[x.name]) for x in inputs if x.kind < x.KEYWORD_ONLY]

    @functools.cached_property
    def _takes_any_attribute(self) -> bool:
        return inspect.getfullargspec(self.function).varkw is not None

    def role(self, position: int) -> Role:
        """The last parameter may stand for any number of inputs."""
        return self._roles[min(position, len(self._roles) - 1)]

    def accepts(self, attribute: str, value: Any) -> bool:
        hint = self.parameters.get(attribute)
        is_listed = typing.get_origin(hint) is not Literal or value in typing.get_args(hint)
        return is_listed and (attribute in self.parameters or self._takes_any_attribute)


def _role(hint: Any) -> Role:
    """It looks inside `... | None`."""
    found = [x for option in (hint, *typing.get_args(hint)) for x in getattr(option, "__metadata__", ())]
    return found[0] if found else Role.ARRAY


RULES: dict[str, Rule] = {}


def rule(*names: str, grows: bool = False) -> Callable[[_Function], _Function]:
    """Enters a function in the table, as the rule of these operators."""

    def enter(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(names, Rule(function, grows)))
        return function

    return enter


def rules(**functions: Callable[..., Any]) -> None:
    """Enters several, by their operators' names."""
    RULES.update({name: Rule(function) for name, function in functions.items()})
