"""Gives tinyfn to a child of a program that runs on `tinyfn.compat`, if the child ever imports JAX.

Python runs this file at startup, because `install` has put its folder on PYTHONPATH. That may be any Python, so this
uses no recent syntax, and imports nothing that is not loaded already.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PARENTS_PREFIX = os.environ.get("TINYFN_COMPAT")


class _FirstImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in ("jax", "jaxlib"):
            return None
        from importlib.util import find_spec

        if find_spec("tinyfn") is None:
            if sys.prefix != _PARENTS_PREFIX:  # Another installation of Python, which is left as it is.
                return None
            # The parent found tinyfn without its being installed, as in its working folder.
            sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER))))
        from tinyfn.compat import install

        install()
        sys.meta_path.remove(self)  # type: ignore[arg-type]
        return find_spec(name)


def _run_the_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, and there may be another further along the path."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    if _PARENTS_PREFIX:
        sys.meta_path.insert(0, _FirstImport())  # type: ignore[arg-type]
    _run_the_hidden_sitecustomize()
