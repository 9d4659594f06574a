"""Writes the manual's reference, as Markdown, from the signatures and docstrings of the public modules.

It reads the imported objects and not the source, so a function that a factory makes, or that is imported on first
use, appears as `help` shows it. An entry's anchor is its full name, such as `tinyfn.lax.scan`.
"""

import enum
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import tinyfn
from tinyfn.core.array_methods import ArrayMethods, Selection

# Public modules that no `__all__` lists, since they have to be imported by name.
UNLISTED = """
    compat example_libraries.optimizers example_libraries.stax experimental.checkify
    experimental.compilation_cache.compilation_cache experimental.layout experimental.mesh_utils
    experimental.multihost_utils experimental.ode experimental.sparse experimental.sparse.linalg
""".split()
SIGNATURE_WIDTH = 84  # What fits a page's column without scrolling.
SECTION = re.compile(r"^(Args|Attributes|Examples|Raises|Returns):\n((?:    .*\n|\n)+)", re.MULTILINE)
BARE_EXAMPLE = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)
FULL_NAME = re.compile(r"(?<!\[)`(tinyfn(?:\.\w+)+)`")
METHOD_OR_PROPERTY = FunctionType | classmethod | staticmethod | property | functools.cached_property


class Source(NamedTuple):
    """Text that stands in a signature as it is, without quotes."""

    text: str

    def __repr__(self) -> str:
        return self.text


def is_ours(x: Any) -> bool:
    return str(getattr(x, "__module__", "")).startswith("tinyfn")


def exported(module: ModuleType) -> dict[str, Any]:
    """What `__all__` lists, or else what the module defines, in alphabetical order."""
    own = [
        k
        for k, x in vars(module).items()
        if k[0] != "_" and getattr(x, "__module__", None) == module.__name__
    ]
    return {name: getattr(module, name) for name in sorted(getattr(module, "__all__", own), key=str.lower)}


@functools.cache
def public_modules() -> dict[str, ModuleType]:
    modules = [tinyfn, *(importlib.import_module(f"tinyfn.{name}") for name in UNLISTED)]
    for module in modules:  # The list grows as it is read.
        modules += [x for x in exported(module).values() if inspect.ismodule(x) and x not in modules]
    return {module.__name__: module for module in sorted(modules, key=lambda module: module.__name__)}


@functools.cache
def public_objects() -> dict[str, Any]:
    """Everything in those modules but other modules, by its full name."""
    return {
        f"{prefix}.{name}": x
        for prefix, module in public_modules().items()
        for name, x in exported(module).items()
        if not inspect.ismodule(x)
    }


@functools.cache
def main_names() -> dict[int, str]:
    """For each function and class, by its `id`, the name under which it is described: its own, if that is public."""
    names: dict[int, str] = {}
    for name, x in public_objects().items():
        if callable(x) and name.rpartition(".")[2] == getattr(x, "__name__", None):
            names.setdefault(id(x), name)
    return names


def link(name: str) -> str:
    """From one page of the reference to a module or an entry. Any other name is left as code."""
    if name in public_modules():
        return f"[`{name}`]({name}.md)"
    if name in public_objects():
        return f"[`{name}`]({name.rpartition('.')[0]}.md#{name})"
    return f"`{name}`"


def section(match: re.Match[str]) -> str:
    """A Google-style section of a docstring."""
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Examples":
        parts = [f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in body.split("\n\n")]
        return "\n" + "\n\n".join(parts) + "\n\n"
    if title != "Returns":
        body = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
    return f"\n**{'Arguments' if title == 'Args' else title}**\n\n{body}\n\n"


def prose(docstring: str | None) -> str:
    text = FULL_NAME.sub(lambda match: link(match[1]), inspect.cleandoc(docstring or ""))
    text = BARE_EXAMPLE.sub(r"```pycon\n\g<0>\n```", text)
    return SECTION.sub(section, text + "\n").strip()


def spelt_type(annotation: Any) -> Any:
    """An annotation without quotes, and without the modules that its names come from."""
    if annotation is inspect.Parameter.empty:
        return annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"\b(tinyfn|collections|typing)(\.[a-z_0-9]+)*\.|~", "", text)
    return Source(re.sub(r"ForwardRef\('(.*?)'\)", r"\1", text))


def spelt_value(value: Any) -> Any:
    """A default, by its name if it has one, and never by its address."""
    if value is inspect.Parameter.empty:
        return value
    if isinstance(value, enum.Enum):
        return Source(f"{type(value).__name__}.{value.name}")
    text = getattr(value, "__name__", None) or repr(value)
    return Source("..." if "<" in text else text)


def signature(name: str, function: Any, *, is_method: bool = False) -> str:
    """A block of code, or nothing for a callable that has no signature, such as an exception's class."""
    if isinstance(getattr(function, "__signature__", None), property):  # It describes the class's instances.
        function, is_method = function.__init__, True
    try:
        found = inspect.signature(function)
    except ValueError:
        return ""
    parameters = [
        p.replace(annotation=spelt_type(p.annotation), default=spelt_value(p.default))
        for p in list(found.parameters.values())[1 if is_method else 0 :]
    ]
    has_result = found.return_annotation is not found.empty and not inspect.isclass(function)
    result = f" -> {spelt_type(found.return_annotation)}" if has_result else ""
    text = f"{name}{inspect.Signature(parameters)}{result}"
    if len(text) > SIGNATURE_WIDTH:
        rest = str(inspect.Signature(parameters))[1:-1]
        lines = []
        for p in parameters:  # What lies between two parameters is `/` or `*`.
            before, _, rest = rest.partition(str(p))
            lines += [*before.replace(",", " ").split(), str(p)]
        lines += rest.replace(",", " ").split()
        text = f"{name}(\n" + "".join(f"    {line},\n" for line in lines) + f"){result}"
    if getattr(function, "__module__", None) == ArrayMethods.__module__:
        text = re.sub(r"\bA\b", "Array", text)
    return f"```python\n{text}\n```"


def heading(level: int, title: str, anchor: str) -> str:
    line, label = f"{'#' * level} `{title}`", title.rpartition(".")[2]
    if "__" in anchor:  # In a list of attributes, Markdown would make `__name__` bold.
        return f'<a id="{anchor}"></a>\n\n{line}'
    return f"{line} {{#{anchor} data-toc-label='{label}'}}"


def members(cls: type) -> dict[str, Any]:
    """The public attributes that tinyfn gives a class, as they are declared."""
    # Array's methods are NumPy's functions. `ArrayMethods` has their signatures as methods.
    bases = [*reversed(cls.__mro__), *([ArrayMethods] if cls is tinyfn.Array else [])]
    found = {name: x for base in bases if is_ours(base) for name, x in vars(base).items() if name[0] != "_"}
    return dict(sorted(found.items(), key=lambda item: item[0].lower()))


def member_entries(title: str, anchor: str, cls: type) -> Iterator[str]:
    if issubclass(cls, enum.Enum):
        yield "Members: " + ", ".join(f"`{name}`" for name in cls.__members__)
        return
    found = {name: x for name, x in members(cls).items() if isinstance(x, METHOD_OR_PROPERTY)}
    if fields := [name for name in members(cls) if name not in found]:
        yield "Attributes: " + ", ".join(f"`{name}`" for name in fields)
    for name, member in found.items():
        yield heading(3, f"{title}.{name}", f"{anchor}.{name}")
        if inspect.isfunction(member):
            yield signature(name, member, is_method=True)
        elif isinstance(member, classmethod | staticmethod):
            yield signature(f"{title}.{name}", getattr(cls, name))
        yield prose(member.__doc__)
        if cls is tinyfn.Array and name == "at":
            for update, method in members(Selection).items():
                yield heading(4, f"Array.at[].{update}", f"{anchor}.at.{update}")
                yield signature(f"x.at[index].{update}", method, is_method=True)
                yield prose(method.__doc__)


def value_entry(name: str, x: Any) -> Iterator[str]:
    """A constant, a type's alias, or an object such as `tinyfn.config`."""
    if is_ours(type(x)):
        yield prose(x.__doc__)
    elif type(x).__module__.startswith("numpy.lib"):
        yield f"The same as `numpy.{name}`."
    elif isinstance(x, TypeVar):
        yield "A type variable."
    elif type(x).__module__ in ("types", "typing", "collections.abc"):
        yield f"A type: `{spelt_type(x)}`"
    elif isinstance(x, frozenset):
        yield "The set of " + ", ".join(sorted(f"`{spelt_value(item)}`" for item in x)) + "."
    elif isinstance(x, tuple) and all(map(callable, x)):
        yield "A layer: a pair of `init` and `apply`."
    else:
        yield f"`{x!r}`"


def entry(full_name: str, x: Any) -> Iterator[str]:
    name = full_name.rpartition(".")[2]
    yield heading(2, full_name.removeprefix("tinyfn."), full_name)
    if main_names().get(id(x), full_name) != full_name:
        yield f"Another name for {link(main_names()[id(x)])}."
    elif isinstance(x, functools.partial):
        yield from (signature(name, x), prose(x.func.__doc__))
    elif not callable(x) or hasattr(x, "__origin__"):
        yield from value_entry(name, x)
    elif not is_ours(x):
        yield f"The same as `{x.__module__.partition('._')[0]}.{x.__name__}`."
    elif inspect.isclass(x):
        is_called = x is not tinyfn.Array and not issubclass(x, enum.Enum)
        yield from (signature(f"class {name}", x) if is_called else "", prose(x.__doc__))
        yield from member_entries(name, full_name, x)
    else:
        yield from (signature(name, x), prose(x.__doc__))


def summary(module: ModuleType) -> str:
    return " ".join(inspect.cleandoc(module.__doc__ or "").split("\n\n")[0].split())


def page(name: str) -> str:
    """The reference of one public module."""
    module = public_modules()[name]
    parts = [f"# {name}", prose(module.__doc__)]
    if below := [link(other) for other in public_modules() if other.rpartition(".")[0] == name]:
        parts.append("Modules: " + ", ".join(below))
    for short_name, x in exported(module).items():
        if not inspect.ismodule(x):
            parts += entry(f"{name}.{short_name}", x)
    return "\n\n".join(filter(None, parts)) + "\n"
