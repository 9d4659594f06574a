"""What custom rules need besides `custom_jvp` and `custom_vjp`."""

from tinyfn.transforms import SymbolicZero, closure_convert, custom_gradient, custom_jvp, custom_vjp

__all__ = ["SymbolicZero", "closure_convert", "custom_gradient", "custom_jvp", "custom_vjp"]
