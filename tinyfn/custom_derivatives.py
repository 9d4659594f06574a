"""What custom rules need besides `custom_jvp` and `custom_vjp`."""

from typing import Any

from tinyfn.core.convert import aval_of
from tinyfn.transforms.autodiff.derivatives import zero_tangent
from tinyfn.transforms.custom.calls import CustomVJPPrimal, SymbolicZero
from tinyfn.transforms.custom.closures import closure_convert, custom_gradient
from tinyfn.transforms.custom.functions import custom_jvp, custom_vjp, linear_call
from tinyfn.tree_util import tree_map

__all__ = [
    "CustomVJPPrimal", "SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp", "custom_vjp",
    "custom_vjp_primal_tree_values", "linear_call", "zero_from_primal",
]  # fmt: skip


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A zero tangent for each leaf of `val`: an array, which is `float0` for an integer, or a `SymbolicZero`."""
    zero = SymbolicZero._for if symbolic_zeros else zero_tangent
    return tree_map(lambda x: zero(aval_of(x, "zero_from_primal")), val)


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The plain arguments, from the tree of `CustomVJPPrimal` that a rule with symbolic zeros gets."""
    return tree_map(lambda leaf: leaf.value, tree)
