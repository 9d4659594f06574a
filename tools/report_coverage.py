"""Writes docs/coverage.md: which of JAX's public functions tinyfn has. Run it with no arguments."""

import importlib
import inspect
import textwrap
import typing
from pathlib import Path
from types import ModuleType

import jax

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
# These modules of JAX hold their own code, so what they import is not part of their interface.
NOT_ONLY_EXPORTS = [
    *["experimental.multihost_utils", "experimental.ode", "experimental.sparse.linalg"],
    *["example_libraries.optimizers", "example_libraries.stax"],
]
MODULES = [
    "",
    *["numpy", "numpy.linalg", "numpy.fft", "lax", "lax.linalg", "nn", "nn.initializers", "random"],
    *["scipy.special", "scipy.stats", "scipy.linalg", "scipy.sparse.linalg"],
    *["ops", "image", "tree", "tree_util", "flatten_util", "dtypes", "debug", "test_util"],
    *["scipy.cluster.vq", "scipy.fft", "scipy.integrate", "scipy.ndimage", "scipy.optimize", "scipy.signal"],
    *["scipy.interpolate", "scipy.spatial.transform"],
    *["experimental.checkify", "experimental.mesh_utils", "experimental.sparse"],
    *NOT_ONLY_EXPORTS,
]

INTRODUCTION = """\
# Coverage of JAX's API

How many of the public functions of JAX {version} exist in tinyfn, and which do not.
`python tools/report_coverage.py` writes this page.

A public function is a callable in the module that is not a type and has no leading underscore.
`scipy.stats` also counts the functions of each distribution, and a module with only classes counts those.
A function that exists may still lack an argument; passing one raises an error
that names it. The tables in `tests/library/tables` compare the array functions with JAX's.
"""


class Coverage(typing.NamedTuple):
    present: list[str]
    missing: list[str]

    @property
    def share(self) -> float:
        return len(self.present) / (len(self.present) + len(self.missing))


def qualified(library: str, module: str) -> str:
    return f"{library}.{module}".rstrip(".")


def public_names(module: ModuleType) -> list[str]:
    """Most of JAX's modules only re-export. Ours export their `__all__`, or without one what they define."""
    names = dir(module)
    if module.__name__.startswith("tinyfn") or module.__name__.removeprefix("jax.") in NOT_ONLY_EXPORTS:
        defined = [n for n in names if getattr(getattr(module, n), "__module__", None) == module.__name__]
        names = getattr(module, "__all__", defined)
    return [name for name in names if not name.startswith("_")]


def public_functions(module: ModuleType) -> set[str]:
    found = set()
    for name in public_names(module):
        value = getattr(module, name)
        if callable(value) and not inspect.isclass(value) and not typing.get_origin(value):
            found.add(name)
        elif inspect.ismodule(value) and module.__name__.endswith(".stats"):
            found |= {f"{name}.{inner}" for inner in public_functions(value)}
    return found or {name for name in public_names(module) if inspect.isclass(getattr(module, name))}


def functions_of(library: str, module: str) -> set[str]:
    """The public functions of one of a library's modules. One that does not exist has none."""
    name = qualified(library, module)
    try:
        return public_functions(importlib.import_module(name))
    except ModuleNotFoundError as error:
        if library == "tinyfn" and f"{name}.".startswith(f"{error.name}."):
            return set()
        raise


def coverage(module: str) -> Coverage:
    theirs, ours = functions_of("jax", module), functions_of("tinyfn", module)
    return Coverage(sorted(theirs & ours), sorted(theirs - ours))


def page() -> str:
    found = {qualified("jax", module): coverage(module) for module in MODULES}
    lines = [INTRODUCTION.format(version=jax.__version__)]
    lines += ["| Module | In JAX | In tinyfn | Share |", "|---|--:|--:|--:|"]
    for name, (present, missing) in found.items():
        total = len(present) + len(missing)
        lines.append(f"| `{name}` | {total} | {len(present)} | {100 * len(present) // total}% |")
    lines += ["", "## What is missing"]
    for name, (_, missing) in found.items():
        if missing:
            lines += ["", f"### `{name}`", "", textwrap.fill(", ".join(f"`{f}`" for f in missing), 110)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page())
