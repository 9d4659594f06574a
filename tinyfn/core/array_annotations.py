"""The types of the arguments that Array's methods share with the functions of `tinyfn.numpy`."""

import enum
from typing import TypedDict

from tinyfn.core.devices import Device
from tinyfn.core.devices.shardings import Format, Sharding
from tinyfn.core.sharding import PartitionSpec

Placement = Device | Sharding | Format | PartitionSpec
IndexMode = str | enum.Enum | None  # The enum is `lax.GatherScatterMode`, which is defined above core.


class UpdateOptions(TypedDict, total=False):
    """The keywords of `x.at[index].set` and the other updates."""

    indices_are_sorted: bool
    unique_indices: bool
    mode: IndexMode
    wrap_negative_indices: bool
