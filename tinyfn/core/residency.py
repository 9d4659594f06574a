"""Which arrays are in memory, and hints about where they will be needed."""

from __future__ import annotations

import gc

from tinyfn.core.array import Array
from tinyfn.core.devices import devices
from tinyfn.core.pytree import Tree, flatten
from tinyfn.core.trace import Tracer


def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays that hold memory on the devices of `platform`, or of the default one. It searches the whole heap."""
    wanted = set(devices(platform))
    arrays = [x for x in gc.get_objects() if type(x) is Array]
    return [x for x in arrays if not x.is_deleted() and x.devices() & wanted]


def copy_to_host_async(x: Tree) -> Tree:
    """Hints that the host will read the arrays in the tree `x`, and returns `x`."""
    for leaf in flatten(x)[0]:
        if isinstance(leaf, Array) and not isinstance(leaf, Tracer):
            leaf.copy_to_host_async()
    return x
