"""`device_put` and sharding constraints: moves pytrees of arrays between the host, devices and meshes."""

from __future__ import annotations

import copy
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, overload

import numpy as np

from tinyfn.core.apply import apply
from tinyfn.core.array import Array, ShapedArray
from tinyfn.core.convert import ArrayLike, as_array, aval_of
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
from tinyfn.core.pytree import Tree, broadcast_prefix, flatten, flatten_sorted, leaf_names, map_leaves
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


@overload
def device_put(
    x: ArrayLike, device: Any = None, *, src: Any = None, donate: bool = False, may_alias: bool | None = None
) -> Array: ...
@overload
def device_put(
    x: object, device: Any = None, *, src: Any = None, donate: bool = False, may_alias: bool | None = None
) -> Any: ...
def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: bool = False, may_alias: bool | None = None
) -> Any:
    """Puts the leaves of `x` on a device, or lays them out over several.

    Args:
        x: A pytree of arrays, NumPy arrays and scalars.
        device: A `Device` or a `Sharding`, or a pytree with one for each part of `x`. The result is committed to it:
            operations on the result run there. With None, a committed array stays where it is, and any other goes to
            the default device.
        src: Where `x` is. It has no effect, as an array knows that itself.
        donate: Permits freeing `x`. Unlike in JAX, `x` always stays usable.
        may_alias: If False, deleting or donating the result leaves `x` alone, even if nothing had to move.

    Examples:
        >>> tinyfn.device_put(np.arange(3), tinyfn.devices()[0])
        Array([0, 1, 2], dtype=int32)
    """
    put = _put if may_alias is not False else lambda *arguments: copy.copy(_put(*arguments))
    return _each_leaf("device_put", x, device, put)


def reshard(xs: Tree, out_shardings: Any) -> Tree:
    """The leaves of `xs`, moved into another layout.

    `out_shardings` is a `Sharding`, a `PartitionSpec` over the current mesh, or a pytree with one for each part.
    """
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


def with_sharding_constraint(x: Tree, shardings: Any) -> Tree:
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


@overload
def device_get(x: Array) -> np.ndarray[Any, Any]: ...
@overload
def device_get(x: object) -> Any: ...
def device_get(x: Any) -> Any:
    """The pytree `x`, with its arrays as NumPy arrays. Traced values, random keys and other leaves stay as they are.

    Examples:
        >>> tinyfn.device_get({"x": fnp.arange(3), "name": "run"})
        {'name': 'run', 'x': array([0, 1, 2], dtype=int32)}
    """

    def is_fetched(leaf: Any) -> bool:
        return isinstance(leaf, Array) and not isinstance(leaf, Tracer) and leaf._aval.dtype is not dtypes.key

    return map_leaves(lambda leaf: np.asarray(leaf) if is_fetched(leaf) else leaf, x)


def block_until_ready(x: Tree) -> Tree:
    """Waits until every array in the pytree `x` is computed, and returns `x`. Use it to time work on a GPU.

    Unlike in JAX, a call on the CPU returns only when its result is ready, so there is nothing to wait for.
    """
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
