"""Transforms of functions, for the library's use. Users reach them through `tinyfn`."""

from tinyfn.transforms.autodiff import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from tinyfn.transforms.closures import closure_convert, custom_gradient
from tinyfn.transforms.compiling import clear_caches, jit
from tinyfn.transforms.custom import custom_jvp, custom_vjp, linear_call
from tinyfn.transforms.custom_calls import SymbolicZero
from tinyfn.transforms.jacobians import hessian, jacfwd, jacobian, jacrev
from tinyfn.transforms.mapping import vmap
from tinyfn.transforms.recomputation import checkpoint, checkpoint_name
from tinyfn.transforms.staging import eval_shape

__all__ = [
    "SymbolicZero", "checkpoint", "checkpoint_name", "clear_caches", "closure_convert", "custom_gradient",
    "custom_jvp", "custom_vjp", "eval_shape", "grad", "hessian", "jacfwd", "jacobian", "jacrev", "jit", "jvp",
    "linear_call", "linear_transpose", "linearize", "value_and_grad", "vjp", "vmap",
]  # fmt: skip
