"""Names that JAX has deprecated, but that libraries still import."""

from __future__ import annotations

from collections.abc import Hashable, Set
from typing import Any

import tinyfn
from tinyfn.transforms.staging import AnyFunction


def shard_map(
    f: AnyFunction,
    mesh: Any,
    in_specs: Any,
    out_specs: Any,
    check_rep: bool = True,
    auto: Set[Hashable] = frozenset(),
) -> Any:
    """`shard_map` with its earlier parameters. `auto` has the mesh axes that it does not map over."""
    names = set(mesh.axis_names) - set(auto) if auto else set()
    return tinyfn.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, axis_names=names, check_vma=check_rep
    )


def pjit(fun: AnyFunction, in_shardings: Any = None, out_shardings: Any = None, **options: Any) -> Any:
    """`jit`, with the shardings as positional parameters."""
    return tinyfn.jit(fun, in_shardings=in_shardings, out_shardings=out_shardings, **options)
