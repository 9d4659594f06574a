"""What `help` and an editor show of the public functions: docstrings, their examples, and the types of results."""

import ast
import doctest
import importlib
import inspect
import typing
from pathlib import Path

import numpy as np
import pytest

import tinyfn

PACKAGE = Path(tinyfn.__file__).parent
NAMES = dict(tinyfn=tinyfn, fnp=tinyfn.numpy, lax=tinyfn.lax, nn=tinyfn.nn, random=tinyfn.random, np=np)

# Public modules that no `__all__` lists, since they have to be imported by name.
UNLISTED = """
    example_libraries.optimizers example_libraries.stax experimental.checkify experimental.mesh_utils
    experimental.multihost_utils experimental.ode experimental.sparse experimental.sparse.linalg
""".split()

TRANSFORMS = """
    jit vmap pmap shard_map smap checkpoint grad value_and_grad jvp vjp linearize linear_transpose jacfwd jacrev
    hessian fwd_and_bwd custom_jvp custom_vjp custom_gradient closure_convert eval_shape make_ir make_jaxpr named_call
    custom_batching.custom_vmap custom_batching.sequential_vmap kernels.kernel
    lax.scan lax.while_loop lax.fori_loop lax.cond lax.switch lax.map lax.associative_scan
""".split()

# The functions whose results no annotation can describe, by the reason.
ANY_RESULT = {
    "A file decides.": "load numpy.load",
    "A structure that is known only at run time decides.": """
        tree.unflatten tree.transpose tree.broadcast pure_callback experimental.io_callback
    """,
    "A tree like another, with leaves of a different type.": """
        eval_shape tree.map_with_path custom_derivatives.zero_from_primal
        custom_derivatives.custom_vjp_primal_tree_values export.symbolic_args_specs
        example_libraries.optimizers.unpack_optimizer_state
    """,
    "It returns an optional argument as it is.": "debug.breakpoint",
    "It stands for a field's value, as `dataclasses.field` does.": "tree.static",
}


def exported(module):
    """What `__all__` lists, or else what the module defines."""
    own = [
        k
        for k, x in vars(module).items()
        if k[0] != "_" and getattr(x, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in getattr(module, "__all__", own)}


def public_modules():
    modules = [tinyfn, *(importlib.import_module(f"tinyfn.{name}") for name in UNLISTED)]
    for module in modules:  # The list grows as it is read.
        below = [x for x in exported(module).values() if inspect.ismodule(x)]
        modules += [x for x in below if x.__name__.startswith("tinyfn.") and x not in modules]
    return modules


MODULES = public_modules()
CALLABLES = {
    f"{module.__name__}.{name}".removeprefix("tinyfn."): x
    for module in MODULES
    for name, x in exported(module).items()
    if callable(x) and getattr(x, "__module__", "").startswith("tinyfn")
}
FUNCTIONS = {name: x for name, x in CALLABLES.items() if not inspect.isclass(x)}


def docstrings():
    """Those in the source, which need no import, and then those that users see, some of which a factory makes."""
    for path in sorted(PACKAGE.rglob("*.py")):
        source = path.read_text("utf-8")
        for node in ast.walk(ast.parse(source)) if ">>>" in source else ():
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                place = path.relative_to(PACKAGE).as_posix()
                yield f"{place}:{getattr(node, 'name', '')}", ast.get_docstring(node) or ""
    for name, x in CALLABLES.items():
        yield name, inspect.cleandoc(x.__doc__ or "")


def examples_in(docstring):
    return tuple((x.source, x.want) for x in doctest.DocTestParser().get_examples(docstring or ""))


def with_distinct_examples():
    """A function with several names, or with a wrapper, is tried once."""
    found = {}
    for name, docstring in docstrings():
        if examples := examples_in(docstring):
            found.setdefault(examples, pytest.param(docstring, id=name))
    return list(found.values())


def failures_in(docstring):
    test = doctest.DocTestParser().get_doctest(
        docstring, {**NAMES, "__name__": "__main__"}, "example", None, 0
    )
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    report = []
    runner.run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("docstring", with_distinct_examples())
def test_an_example_prints_what_it_shows(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if report := failures_in(docstring):
        pytest.fail(report, pytrace=False)


def test_a_wrong_example_is_noticed():
    assert "Got:\n    (2,)" in failures_in(">>> fnp.ones(2).shape\n(3,)")


def test_every_public_function_has_a_docstring():
    """An object that acts as a function needs one of its own, and not that of its class."""
    assert [name for name, x in FUNCTIONS.items() if x.__doc__ in (None, "", type(x).__doc__)] == []


def test_every_transform_has_an_example():
    assert [name for name in TRANSFORMS if not examples_in(CALLABLES[name].__doc__)] == []


def test_the_functions_that_are_called_most_have_examples():
    assert len({examples_in(x.__doc__) for x in FUNCTIONS.values()} - {()}) >= 150


def returns_any(function):
    """Whether no overload says more. An alias of `Any` counts as `Any`, and so does a missing annotation."""

    def is_any(variant):
        result = variant.__annotations__.get("return", typing.Any)
        return (variant.__globals__.get(result, result) if isinstance(result, str) else result) is typing.Any

    function = inspect.unwrap(function)
    return inspect.isfunction(function) and all(map(is_any, typing.get_overloads(function) or [function]))


def test_only_the_listed_functions_return_any():
    listed = {
        inspect.unwrap(FUNCTIONS[name]): name for names in ANY_RESULT.values() for name in names.split()
    }
    found = {inspect.unwrap(x): name for name, x in FUNCTIONS.items() if returns_any(x)}
    assert sorted(name for x, name in found.items() if x not in listed) == []
    assert sorted(name for x, name in listed.items() if x not in found) == []


def statements_for_checkers(body, only_for_checkers=False):
    """The statements of a module that a type checker reads, each with whether Python skips it."""
    for node in body:
        test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        if test.endswith("TYPE_CHECKING"):
            chosen = node.orelse if test.startswith("not ") else node.body
            yield from statements_for_checkers(chosen, only_for_checkers=not node.orelse)
        elif isinstance(node, ast.With):
            yield from statements_for_checkers(node.body, only_for_checkers)
        else:
            yield node, only_for_checkers


def names_bound_by(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {x.asname or x.name for x in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}


@pytest.mark.parametrize("module", [x for x in MODULES if hasattr(x, "__all__")], ids=lambda x: x.__name__)
def test_a_type_checker_sees_the_names_that_a_module_exports(module):
    statements = list(statements_for_checkers(ast.parse(inspect.getsource(module)).body))
    bound = {name: node for node, _ in statements for name in names_bound_by(node)}
    assert "__getattr__" not in bound, "a type checker would accept any name"
    assert ast.literal_eval(bound["__all__"].value) == module.__all__
    assert set(module.__all__) - set(bound) == set()

    # What is imported for checkers alone must be what the module gives when that name is first used.
    for node in (node for node, is_skipped in statements if is_skipped and isinstance(node, ast.ImportFrom)):
        for alias in (x for x in node.names if (x.asname or x.name) in module.__all__):
            given = getattr(module, alias.asname or alias.name)
            assert inspect.unwrap(given) is inspect.unwrap(
                getattr(importlib.import_module(node.module), alias.name)
            )
