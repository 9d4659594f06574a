"""tinyfn: JAX's programming model on a compiler small enough to read.

Write pure functions on the arrays of `tinyfn.numpy`, and transform them: `jit` compiles, `grad` differentiates, and
`vmap` maps over a batch. `tinyfn.lax` has loops and branches, `tinyfn.random` random numbers, and `tinyfn.optim`
optimisers. The manual starts at docs/tutorial.md, and `python -m tinyfn` describes this installation.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tinyfn.ir.assigning import collecting_rarely as _collecting_rarely

# Importing makes many objects and no garbage, so the time that the collector would take is wasted.
with _collecting_rarely():
    from tinyfn import core, lax, nn, numpy, random, tree, tree_util
    from tinyfn.core.array import Array, ShapeDtypeStruct, Shard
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
        process_indices,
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
    from tinyfn.transforms.autodiff.derivatives import (
        grad,
        jvp,
        linear_transpose,
        linearize,
        value_and_grad,
        vjp,
    )
    from tinyfn.transforms.autodiff.jacobians import hessian, jacfwd, jacobian, jacrev
    from tinyfn.transforms.callbacks import effects_barrier, pure_callback
    from tinyfn.transforms.checkpoint import checkpoint
    from tinyfn.transforms.custom.closures import closure_convert, custom_gradient
    from tinyfn.transforms.custom.functions import custom_jvp, custom_vjp
    from tinyfn.transforms.jaxprs import make_jaxpr
    from tinyfn.transforms.jit.jit import clear_caches, jit
    from tinyfn.transforms.shard.shard_map import shard_map
    from tinyfn.transforms.staging import eval_shape
    from tinyfn.transforms.vmap import vmap

if TYPE_CHECKING:  # These are imported when they are first used, by `__getattr__`.
    from tinyfn import (
        ad_checkpoint,
        checkpoint_policies,
        custom_batching,
        custom_derivatives,
        debug,
        distributed,
        dtypes,
        errors,
        example_libraries,
        experimental,
        export,
        flatten_util,
        image,
        kernels,
        onnx,
        ops,
        optim,
        profiler,
        scipy,
        sharding,
        stages,
        test_util,
        typing,
    )
    from tinyfn.checkpoints import load, save
    from tinyfn.core.config_blocks import (
        allow_f16_reductions,
        array_garbage_collection_guard,
        auto_pcast,
        check_tracer_leaks,
        checking_leaks,
        debug_infs,
        debug_key_reuse,
        default_matmul_precision,
        default_prng_impl,
        enable_checks,
        enable_custom_prng,
        legacy_prng_key,
        make_user_context,
        no_execution,
        no_tracing,
        remove_size_one_mesh_axis_from_type,
        softmax_custom_jvp,
        thread_guard,
        threefry_partitionable,
        transfer_guard,
        transfer_guard_device_to_device,
        transfer_guard_device_to_host,
        transfer_guard_host_to_device,
    )
    from tinyfn.core.residency import copy_to_host_async, live_arrays
    from tinyfn.numpy.dynamic_slices import ds
    from tinyfn.tools.environment import print_environment_info
    from tinyfn.tools.viewer import viz
    from tinyfn.transforms.shard.pmap import pmap
    from tinyfn.transforms.shard.smap import smap
    from tinyfn.transforms.two_passes import fwd_and_bwd

__version__ = "0.1.0"
remat = checkpoint
host_id = process_index
host_ids = process_indices
host_count = process_count

# Functions that are imported when they are first used, by the module that has them. So is any other name in `__all__`
# that is not defined yet, which is a submodule. What most programs use is imported above, to keep first calls short.
_LATE = {
    "checkpoints": ["load", "save"],
    "core.config_blocks": [
        "allow_f16_reductions", "array_garbage_collection_guard", "auto_pcast", "check_tracer_leaks",
        "checking_leaks", "debug_infs", "debug_key_reuse", "default_matmul_precision", "default_prng_impl",
        "enable_checks", "enable_custom_prng", "legacy_prng_key", "make_user_context", "no_execution",
        "no_tracing", "remove_size_one_mesh_axis_from_type", "softmax_custom_jvp", "thread_guard",
        "threefry_partitionable", "transfer_guard", "transfer_guard_device_to_device",
        "transfer_guard_device_to_host", "transfer_guard_host_to_device",
    ],
    "core.residency": ["copy_to_host_async", "live_arrays"],
    "numpy.dynamic_slices": ["ds"],
    "tools.environment": ["print_environment_info"],
    "tools.viewer": ["viz"],
    "transforms.two_passes": ["fwd_and_bwd"],
    "transforms.shard.pmap": ["pmap"],
    "transforms.shard.smap": ["smap"],
}  # fmt: skip
_HOMES = {name: f"tinyfn.{module}" for module, names in _LATE.items() for name in names}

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
    "checked", "debug_nans", "explain_cache_misses", "named_call", "named_scope", "make_ir", "make_jaxpr",
    "numpy_dtype_promotion", "numpy_rank_promotion", "Shard", "process_indices", "host_id", "host_ids", "host_count",
    "core", "lax", "nn", "numpy", "random", "tree", "tree_util",
    "ad_checkpoint", "checkpoint_policies", "custom_batching", "custom_derivatives", "debug", "distributed",
    "dtypes", "errors", "example_libraries", "experimental", "export", "flatten_util", "image", "kernels", "onnx",
    "ops", "optim", "profiler", "scipy", "sharding", "stages", "test_util", "typing",
    "allow_f16_reductions", "array_garbage_collection_guard", "auto_pcast", "check_tracer_leaks", "checking_leaks",
    "debug_infs", "debug_key_reuse", "default_matmul_precision", "default_prng_impl", "enable_checks",
    "enable_custom_prng", "legacy_prng_key", "make_user_context", "no_execution", "no_tracing",
    "remove_size_one_mesh_axis_from_type", "softmax_custom_jvp", "thread_guard", "threefry_partitionable",
    "transfer_guard", "transfer_guard_device_to_device", "transfer_guard_device_to_host",
    "transfer_guard_host_to_device", "copy_to_host_async", "live_arrays", "ds", "print_environment_info", "viz",
    "fwd_and_bwd", "smap",
]  # fmt: skip
_publish(globals())


def _import_late(name: str) -> Any:
    if name in _HOMES:
        found = {
            "__name__": __name__,
            "__all__": [name],
            name: getattr(importlib.import_module(_HOMES[name]), name),
        }
        _publish(found)
        return globals().setdefault(name, found[name])
    if name not in __all__:
        raise AttributeError(f"module 'tinyfn' has no attribute {name!r}")
    return importlib.import_module(f"tinyfn.{name}")


if not TYPE_CHECKING:  # A type checker that saw it would accept any name, however it is spelt.
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return __all__
