"""The types of a jitted function on its way from `trace` through `lower` to `compile`."""

from tinyfn.transforms.jit.calls import ArgInfo
from tinyfn.transforms.jit.jit import Jitted as Wrapped
from tinyfn.transforms.jit.lowered import Compiled, Lowered, Traced

CompilerOptions = dict[str, str | bool]

__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced", "Wrapped"]
