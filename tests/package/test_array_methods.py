"""What type checkers are told of Array's methods agrees with the code that `tinyfn.numpy` attaches."""

import inspect
from types import FunctionType

import pytest

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.core.array_methods import ArrayMethods, Selection


def members(cls):
    return {name for name, member in vars(cls).items() if isinstance(member, FunctionType | property)}


def public_methods(cls):
    return sorted(name for name, x in vars(cls).items() if isinstance(x, FunctionType) and name[0] != "_")


def parameters(function, skip=1):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()][skip:]


def test_every_attached_member_is_declared_except_assignment():
    defined = inspect.getsource(tinyfn.Array)
    attached = {name for name in members(tinyfn.Array) if f"def {name}(" not in defined}
    assert attached == members(ArrayMethods) | {"__setitem__"}


@pytest.mark.parametrize("name", public_methods(ArrayMethods))
def test_a_method_is_declared_with_its_parameters(name):
    if name == "compress":  # The array is the function's second argument.
        expected = [p for p in parameters(fnp.compress, skip=0) if p[0] != "a"]
    else:
        expected = parameters(getattr(tinyfn.Array, name))
    assert parameters(getattr(ArrayMethods, name)) == expected


def test_indexed_updates_are_declared_with_their_parameters():
    actual = type(fnp.zeros(1).at[0])
    assert public_methods(Selection) == public_methods(actual)
    for name in public_methods(actual):
        assert parameters(getattr(Selection, name)) == parameters(getattr(actual, name))
