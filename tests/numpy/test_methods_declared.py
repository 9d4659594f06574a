"""Array's methods are defined in tinyfn.numpy and declared in core, for type checkers. The two must agree."""

import ast
import inspect

import tinyfn as fn


def test_the_methods_that_array_declares_are_those_that_it_is_given():
    (array,) = ast.parse(inspect.getsource(fn.Array)).body
    (block,) = [statement for statement in array.body if isinstance(statement, ast.If)]
    declared = {node.name for node in block.body if isinstance(node, ast.FunctionDef)}
    declared |= {n.id for n in ast.walk(block) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    functions = {name: getattr(member, "fget", member) for name, member in vars(fn.Array).items()}
    given = {name for name, f in functions.items() if "tinyfn.numpy" in getattr(f, "__module__", "")}
    # `x[i] = y` only raises, so a type checker should refuse it.
    assert declared - {"_operator", "_method"} == given - {"__setitem__"}
