"""`python -m tinyfn.compat`: runs a script or a module with `import jax` giving tinyfn."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType

from tinyfn.compat import install

_USAGE = """\
usage: python -m tinyfn.compat script.py [argument ...]
       python -m tinyfn.compat -m module [argument ...]
       python -m tinyfn.compat -c code [argument ...]

Runs the script, the module or the code with `import jax` giving tinyfn."""


def _main(arguments: Sequence[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *rest]:
            install()
            sys.argv[:] = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            install()
            sys.argv[:] = ["-c", *rest]
            if not sys.flags.safe_path:
                sys.path[0] = ""
            main = sys.modules["__main__"] = ModuleType("__main__")
            exec(compile(code, "<string>", "exec", dont_inherit=True), vars(main))
        case [script, *rest] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"tinyfn.compat: there is no file {script!r}. To run a module, put -m before it.")
            install()
            sys.argv[:] = [script, *rest]
            if not sys.flags.safe_path:  # As `python script.py` does, so that its neighbours can be imported.
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    _main(sys.argv[1:])
