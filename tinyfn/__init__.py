"""tinyfn: JAX's programming model on a compiler small enough to read."""

import importlib
from typing import Any

from tinyfn import core, lax, nn, numpy, random, tree, tree_util
from tinyfn.checkpoints import load, save
from tinyfn.core.array import Array, ShapeDtypeStruct
from tinyfn.core.assembly import (
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from tinyfn.core.call_sites import named_scope
from tinyfn.core.config import (
    checked,
    config,
    debug_nans,
    default_device,
    disable_jit,
    enable_x64,
    explain_cache_misses,
    log_compiles,
    numpy_dtype_promotion,
    numpy_rank_promotion,
)
from tinyfn.core.devices import (
    Device,
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
)
from tinyfn.core.devices.mesh import make_mesh, set_mesh
from tinyfn.core.devices.shardings import NamedSharding
from tinyfn.core.placement import block_until_ready, device_get, device_put, reshard, typeof
from tinyfn.core.promotion import float0
from tinyfn.core.sharding import PartitionSpec as P
from tinyfn.core.trace import ensure_compile_time_eval
from tinyfn.core.tracebacks import publish as _publish
from tinyfn.naming import named_call
from tinyfn.tools.inspection import make_ir
from tinyfn.transforms.autodiff.derivatives import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from tinyfn.transforms.autodiff.jacobians import hessian, jacfwd, jacobian, jacrev
from tinyfn.transforms.callbacks import effects_barrier, pure_callback
from tinyfn.transforms.checkpoint import checkpoint
from tinyfn.transforms.custom.closures import closure_convert, custom_gradient
from tinyfn.transforms.custom.functions import custom_jvp, custom_vjp
from tinyfn.transforms.jaxprs import make_jaxpr
from tinyfn.transforms.jit.jit import clear_caches, jit
from tinyfn.transforms.shard.pmap import pmap
from tinyfn.transforms.shard.shard_map import shard_map
from tinyfn.transforms.staging import eval_shape
from tinyfn.transforms.vmap import vmap

__version__ = "0.1.0"
remat = checkpoint

# Imported when they are first used. Those that most programs use are not among them, to keep first calls short.
_SUBMODULES = [
    "ad_checkpoint", "checkpoint_policies", "custom_batching", "custom_derivatives", "debug", "distributed",
    "dtypes", "errors", "example_libraries", "experimental",
    "flatten_util", "image", "kernels", "ops", "optim", "profiler", "scipy", "sharding", "stages",
    "test_util", "typing",
]  # fmt: skip

__all__ = [
    "Array", "Device", "ShapeDtypeStruct", "float0", "typeof", "config", "disable_jit", "enable_x64",
    "log_compiles", "default_backend", "device_count", "devices", "local_device_count", "local_devices",
    "block_until_ready", "device_get", "device_put", "effects_barrier", "pure_callback",
    "jit", "clear_caches", "eval_shape", "ensure_compile_time_eval", "vmap", "checkpoint", "remat",
    "grad", "value_and_grad", "jvp", "vjp", "linearize", "linear_transpose", "jacfwd", "jacrev", "jacobian",
    "hessian", "custom_jvp", "custom_vjp", "custom_gradient", "closure_convert",
    "default_device", "process_count", "process_index", "pmap", "shard_map", "make_mesh", "set_mesh", "reshard",
    "NamedSharding", "P", "make_array_from_callback", "make_array_from_process_local_data",
    "make_array_from_single_device_arrays", "save", "load",
    "checked", "debug_nans", "explain_cache_misses", "named_call", "named_scope", "make_ir", "make_jaxpr", "viz",
    "numpy_dtype_promotion", "numpy_rank_promotion",
    "core", "lax", "nn", "numpy", "random", "tree", "tree_util",
]  # fmt: skip
__all__ += _SUBMODULES
_publish(globals())


def __getattr__(name: str) -> Any:
    if name == "viz":
        return importlib.import_module("tinyfn.tools.viewer").viz
    if name not in _SUBMODULES:
        raise AttributeError(f"module 'tinyfn' has no attribute {name!r}")
    return importlib.import_module(f"tinyfn.{name}")


def __dir__() -> list[str]:
    return __all__
