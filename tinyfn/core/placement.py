"""`device_put` and sharding constraints: moves pytrees of arrays between the host, devices and meshes."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.convert import as_array, aval_of
from tinyfn.core.devices import current_device, process
from tinyfn.core.devices.mesh import get_mesh
from tinyfn.core.devices.shardings import (
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    is_unspecified,
    sharding_of,
    to_sharding,
)
from tinyfn.core.devices.storage import Placed, moved, wait_for
from tinyfn.core.pytree import broadcast_prefix, flatten, flatten_sorted, leaf_names
from tinyfn.core.sharding import PartitionSpec
from tinyfn.core.trace import Tracer
from tinyfn.ir import collectives, dtypes

P = ParamSpec("P")


def constrained(x: Array, sharding: Sharding, what: str) -> Array:
    """`x` under a sharding constraint: a program on the sharding's devices moves its blocks."""
    return apply(collectives.shard, x, sharding._constraint(x.shape, what), weak=x._aval.weak)


def placed(x: Array, place: Any, what: str) -> Array:
    """`x` on a device or under a sharding. A tracer stays on its program's devices, so only a mesh affects it."""
    sharding = to_sharding(place, what)
    sharding._constraint(x.shape, what)
    if isinstance(x, Tracer):
        return x if sharding.mesh.empty else constrained(x, sharding, what)
    storage = x._stored()
    if isinstance(storage, Placed) and storage.sharding.mesh == sharding.mesh:
        if storage.sharding._layout(x.shape) != sharding._layout(x.shape):
            x = constrained(x, sharding, what)
            if isinstance(x, Tracer):
                return x
    return Array(x._aval, moved(x._stored(), sharding))


def _each_leaf(caller: str, tree: Any, places: Any, put: Callable[[Array, Any, str], Array]) -> Any:
    leaves, structure = flatten_sorted(tree)
    names = [f"{caller}: {name}" for name in leaf_names(structure, "x")]
    wanted = broadcast_prefix(places, structure, f"{caller}: the placement")
    return structure.unflatten(map(put, [as_array(leaf, caller) for leaf in leaves], wanted, names))


def _put(x: Array, place: Any, what: str) -> Array:
    if not is_unspecified(place):
        return placed(x, place, what)
    if isinstance(x, Tracer) or x.committed or (x.device.backend == "cpu" and x.device == current_device()):
        return x
    return Array(x._aval, moved(x._stored(), SingleDeviceSharding(current_device()), committed=False))


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: bool = False, may_alias: bool | None = None
) -> Any:
    """The leaves of `x` as arrays committed to `device`: a device or a sharding, or a prefix of the tree of them.

    With `may_alias=False`, deleting or donating the result leaves `x` alone, even if nothing had to move.
    `donate` only permits freeing `x`, which stays usable. `src` says where `x` is, which an array knows itself.
    """
    put = _put if may_alias is not False else lambda *arguments: copy.copy(_put(*arguments))
    return _each_leaf("device_put", x, device, put)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """The leaves of `xs`, laid out by shardings or by PartitionSpecs over the current mesh."""
    return _each_leaf("reshard", xs, out_shardings, placed)


def _where_divisible(x: Array, place: Any, what: str) -> Array:
    if is_unspecified(place):
        return x
    sharding = to_sharding(place, what)
    if isinstance(x, Tracer) and isinstance(sharding, NamedSharding):
        spec = list(sharding.spec)
        for number, (extent, names) in enumerate(zip(x.shape, sharding.spec._names())):
            if extent % math.prod(sharding.mesh.shape[name] for name in names or ()):
                spec[number] = PartitionSpec.UNCONSTRAINED
        sharding = sharding.update(spec=spec)
    return placed(x, sharding, what)


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """Constrains the layout of `x` at this point, and that of its cotangent. None leaves a subtree to the compiler.

    While tracing, an axis that does not divide evenly between its devices is left to the compiler too.
    """
    return _each_leaf("with_sharding_constraint", x, shardings, _where_divisible)


def placed_like(x: Array, model: Any) -> Array:
    """`x` under the sharding of `model`, if that is committed and of its shape. So Adam's state follows its weights."""
    follows = isinstance(model, Array) and model.committed and model.shape == x.shape
    return placed(x, model.sharding, "the array") if follows and not isinstance(x, Tracer) else x


def placing(function: Callable[P, Array]) -> Callable[P, Array]:
    """Puts a library function's result where its argument `device`, `sharding` or `out_sharding` says."""
    code = function.__code__
    names = [name for name in ("out_sharding", "sharding", "device") if name in function.__annotations__]
    positional = code.co_varnames[: code.co_argcount]
    first = min([positional.index(name) for name in names if name in positional], default=sys.maxsize)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Array:
        result = function(*args, **kwargs)
        if kwargs or len(args) > first:
            given = dict(zip(positional, args)) | kwargs
            for name in (name for name in names if given.get(name) is not None):
                result = _each_leaf(f"{function.__name__}'s {name}", result, given[name], placed)
        return result

    return wrapper


def device_get(x: Any) -> Any:
    """`x` with its arrays as NumPy arrays. Traced values, random keys and other leaves stay as they are."""
    leaves, structure = flatten_sorted(x)

    def is_fetched(leaf: Any) -> bool:
        return isinstance(leaf, Array) and not isinstance(leaf, Tracer) and leaf._aval.dtype is not dtypes.key

    return structure.unflatten([np.asarray(leaf) if is_fetched(leaf) else leaf for leaf in leaves])


def block_until_ready(x: Any) -> Any:
    """Waits until every array in `x` is computed, and returns `x`. On the CPU they always are."""
    for leaf in flatten(x)[0] if process.has_gpus else ():
        if isinstance(leaf, Array) and type(leaf._buffer) is Placed:
            wait_for(leaf._buffer)
    return x


def typeof(x: Any) -> ShapedArray:
    """The shape, dtype, weakness and sharding of an array or a scalar. An uncommitted one is on the current mesh."""
    found = ShapedArray._of(aval_of(x, "typeof"))
    if isinstance(x, Array) and x.committed:
        found._sharding = sharding_of(x.sharding.mesh, x.sharding._layout(x.shape))
    elif not get_mesh().empty and not isinstance(x, Tracer):
        found._sharding = sharding_of(get_mesh(), ())
    return found
