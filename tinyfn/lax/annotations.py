"""The types in the signatures of lax's functions, above all of the pytrees that they take and return.

Every leaf comes back as an `Array`, whatever it went in as. So an argument is written `Tree | HostValue`, and for a
bare Python or NumPy value `Tree` takes its default. No type can say the same of the leaves of a container, so
functions that pass one to a callback have a looser overload for it.
"""

from typing import Any

import numpy as np
from typing_extensions import TypeVar

from tinyfn.core.array import Array
from tinyfn.core.devices import Device
from tinyfn.core.devices.shardings import Sharding
from tinyfn.core.sharding import PartitionSpec

HostValue = np.ndarray | np.generic | bool | int | float | complex
Container = tuple[Any, ...] | list[Any] | dict[Any, Any]
ShardingLike = Sharding | PartitionSpec | Device

Tree = TypeVar("Tree", default=Array)
Carry = TypeVar("Carry", default=Array)
Row = TypeVar("Row", default=Array)
