"""The graph viewer: one HTML page that follows a function from its trace to its kernels."""

from __future__ import annotations

import html
import json
import os
import string
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from tinyfn.tools.viewer.document import document
from tinyfn.transforms.jit.jit import Jitted, jit
from tinyfn.transforms.staging import argument_names

_DAGRE = ("dagre/dagre.min.js.LEGAL.txt", "dagre/dagre.min.js")
_SCRIPTS = (
    *_DAGRE,
    "cells.js",
    "layout.js",
    "search.js",
    "panel.js",
    "draw.js",
    "view.js",
    "page.js",
    "input.js",
)


class Page(NamedTuple):
    """What `viz` returns. A notebook shows it inline.

    Attributes:
        html: The whole page.
        path: Where it was saved, or None.
    """

    html: str
    path: Path | None

    def __repr__(self) -> str:
        return (
            f"<graph viewer at {self.path}>" if self.path else "<graph viewer: give viz a path= to save it>"
        )

    def _repr_html_(self) -> str:
        return (
            '<iframe title="tinyfn graph viewer" sandbox="allow-scripts" '
            f'style="width: 100%; height: 640px; border: 0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def viz(
    fun: Callable[..., Any],
    /,
    *args: Any,
    path: str | os.PathLike[str] | None = None,
    backend: str | None = None,
    **kwargs: Any,
) -> Page:
    """Shows what the compiler makes of `fun(*args, **kwargs)`, from its trace to its kernels. Nothing is run.

    The page is one HTML file that needs no network. It quotes the lines of your code that it names. JAX has no
    such function.

    Args:
        fun: The function. For static or donated arguments, pass a jitted one.
        *args: Its arguments. Any array may be a `ShapeDtypeStruct`.
        path: A file to write the page to.
        backend: Whose kernels to show: `"cpu"`, `"nv"`, `"amd"`, `"metal"` or `"opencl"`. Its GPU need not be
            present. By default, that of the arguments' device.
        **kwargs: The function's keyword arguments.

    Returns:
        The page, which a notebook shows inline.

    Examples:
        >>> x = tinyfn.ShapeDtypeStruct((64, 64), "float32")
        >>> page = tinyfn.viz(lambda x: fnp.tanh(x @ x), x)  # Add path="graph.html" to save it.
        >>> "tanh" in page.html
        True
    """
    jitted = fun if isinstance(fun, Jitted) else jit(fun)
    lowered = jitted.lower(*args, **kwargs)
    names = argument_names(fun, *jitted._without_static(args, kwargs)[2:])
    data = document(lowered, str(getattr(fun, "__name__", type(fun).__name__)), names, backend)
    text = string.Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        scripts="\n".join(map(_asset, _SCRIPTS)),
        # With no "<" in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    if path is None:
        return Page(text, None)
    Path(path).write_text(text, "utf-8")
    return Page(text, Path(path))
