"""`shard_map` over one axis of the current mesh, with axes given as `vmap` takes them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from tinyfn.core.convert import aval_of, normalize_axis
from tinyfn.core.pytree import broadcast_prefix, flatten, flatten_sorted
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.tracebacks import hiding_frames
from tinyfn.transforms.shard.shard_map import shard_map
from tinyfn.transforms.staging import F, wraps


def _spec(axis_name: str, axis: int | None) -> PartitionSpec:
    if axis is not None and (not isinstance(axis, int) or axis < 0):
        raise ValueError(f"smap: out_axes holds None and axes counted from the start, but has {axis!r}.")
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, axis_name)


@overload
def smap(f: F, /, *, in_axes: Any = ..., out_axes: Any, axis_name: str) -> F: ...
@overload
def smap(f: None = None, /, *, in_axes: Any = ..., out_axes: Any, axis_name: str) -> Callable[[F], F]: ...
def smap(f: Callable[..., Any] | None = None, /, *, in_axes: Any = ..., out_axes: Any, axis_name: str) -> Any:
    """Applies `f` to each device's blocks along the mesh axis `axis_name`. With no `f`, a decorator.

    `in_axes` says which axis of each argument is split, and `out_axes` along which the results are joined. None is
    for a value that is the same on every device. Without `in_axes`, each argument keeps its own layout.

    Examples:
        >>> @tinyfn.smap(in_axes=0, out_axes=None, axis_name="data")
        ... def total(block):
        ...     return lax.psum(block.sum(), "data")
        >>> with tinyfn.set_mesh(tinyfn.make_mesh((1,), ("data",))):
        ...     print(total(fnp.arange(8)))
        28
    """
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)
    joined, outline = flatten(out_axes, lambda x: x is None)
    out_specs = outline.unflatten([_spec(axis_name, axis) for axis in joined])

    def input_spec(x: Any, axis: int | None) -> PartitionSpec:
        return _spec(axis_name, axis if axis is None else normalize_axis(axis, len(aval_of(x).shape), "smap"))

    @hiding_frames
    @wraps(f)
    def mapped(*args: Any) -> Any:
        in_specs = in_axes
        if in_axes is not ...:
            leaves, structure = flatten_sorted(args)
            prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
            axes = broadcast_prefix(prefix, structure, "smap: in_axes")
            in_specs = structure.unflatten([*map(input_spec, leaves, axes)])
        return shard_map(f, in_specs=in_specs, out_specs=out_specs, axis_names={axis_name})(*args)

    return mapped
