"""What custom rules need besides `custom_jvp` and `custom_vjp`."""

from tinyfn.transforms.custom.calls import SymbolicZero
from tinyfn.transforms.custom.closures import closure_convert, custom_gradient
from tinyfn.transforms.custom.functions import custom_jvp, custom_vjp

__all__ = ["SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp", "custom_vjp"]
