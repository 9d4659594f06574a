"""The modules of JAX that are not simply tinyfn's module of the same name, and where each of their names comes from.

A public module of tinyfn, such as `numpy`, needs no entry. One that has an entry still supplies the names that the
entry does not list. An empty entry gives a module its declined names, or submodules that tinyfn's own lacks.
"""

from __future__ import annotations

_Names = dict[str, str]  # From a name to "module:attribute", where the module's name follows "tinyfn.".


def _from(module: str, names: str) -> _Names:
    """`names` are separated by spaces. "theirs=ours" gives one another name."""
    pairs = [(name.partition("=")[0], name.rpartition("=")[2]) for name in names.split()]
    return {theirs: f"{module}:{ours}" for theirs, ours in pairs}


_CORE = (
    _from("core.array", "AbstractValue ShapedArray")
    | _from("core.placement", "get_aval=typeof typeof shaped_abstractify=typeof")
    | _from("core.trace", "Tracer ensure_compile_time_eval eval_context=ensure_compile_time_eval")
    | _from("transforms.jaxprs", "ClosedJaxpr Jaxpr JaxprEqn Literal Var eval_jaxpr")
    | _from("ir.sizes", "max_dim=maximum min_dim=minimum")
    | _from("errors", "InconclusiveDimensionOperation")
    | _from("compat.primitives", "Primitive")
    | _from("compat.declined", "Effect")
    | _from("compat.tracing", "Atom OpaqueTraceState find_top_trace get_opaque_trace_state trace_state_clean")
    | _from(
        "compat.tracing", "concrete_or_error is_concrete jaxpr_as_fun mapped_aval unmapped_aval valid_jaxtype"
    )
)
_ZEROS = _from(
    "compat.primitives", "Zero add_tangents instantiate_zeros instantiate=instantiate_zeros zeros_like_aval"
)
_AD = _ZEROS | _from(
    "compat.primitives",
    "UndefinedPrimal defjvp defjvp2 deflinear deflinear2 is_undefined_primal primitive_jvps primitive_transposes",
)
_BATCHING = _from(
    "compat.primitives",
    "AxisData axis_primitive_batchers bdim_at_front defvectorized fancy_primitive_batchers not_mapped "
    "primitive_batchers register_vmappable",
)
_LINEAR_UTIL = _from(
    "compat.linear_util",
    "Store WrappedFun transformation transformation2 transformation_with_aux transformation_with_aux2 wrap_init",
)
_API_UTIL = _from("compat.linear_util", "debug_info flatten_fun flatten_fun_nokwargs")
_VERSION = _from("compat.runtime", "__version__ __version_info__")

PROVIDED: dict[str, _Names] = {
    "jax": _VERSION,
    "jax.api_util": _API_UTIL | _from("core.placement", "shaped_abstractify=typeof"),
    "jax.core": _CORE,
    "jax.custom_derivatives": {},
    "jax.errors": _from("compat.runtime", "JaxRuntimeError"),
    "jax.experimental": {},
    "jax.experimental.hijax": _from(
        "compat.hijax",
        "HiPrimitive MutableHiType aval_method aval_property control_flow_allowed_effects register_hitype",
    ),
    "jax.experimental.pjit": _from("compat.deprecated", "pjit"),
    "jax.experimental.shard_map": _from("compat.deprecated", "shard_map"),
    "jax.export": {},
    "jax.extend": {},
    "jax.extend.backend": _from("compat.clients", "backends get_backend")
    | _from("core.devices", "get_default_device=current_device"),
    "jax.extend.core": _CORE,
    "jax.extend.core.primitives": _from("transforms.jaxprs", "jit_p"),
    "jax.extend.linear_util": _LINEAR_UTIL,
    "jax.extend.source_info_util": _from("compat.runtime", "register_exclusion"),
    "jax.interpreters": {},
    "jax.interpreters.ad": _AD | _from("compat.tracing", "JVPTracer"),
    "jax.interpreters.batching": _BATCHING
    | _from("numpy", "moveaxis")
    | _from("compat.tracing", "BatchTracer"),
    "jax.interpreters.mlir": _from("compat.primitives", "lower_fun register_lowering"),
    "jax.interpreters.partial_eval": _from(
        "compat.partial_eval", "PartialVal trace_to_jaxpr_dynamic trace_to_jaxpr_nounits"
    ),
    "jax.lax": {},
    "jax.lax.linalg": {},
    "jax.lib": _VERSION,
    "jax.monitoring": _from(
        "compat.runtime", "record_event record_event_duration_secs=record_event record_scalar=record_event"
    ),
    "jax.version": _VERSION,
    "jax._src": {},
    "jax._src.ad_util": _ZEROS,
    "jax._src.api_util": _API_UTIL,
    "jax._src.core": _CORE,
    "jax._src.dispatch": _from("transforms.callbacks", "wait_for_tokens=effects_barrier"),
    "jax._src.distributed": _from("compat.clients", "global_state"),
    "jax._src.dtypes": _from("compat.declined", "DType ExtendedDType"),
    "jax._src.interpreters": {},
    "jax._src.interpreters.ad": _AD,
    "jax._src.interpreters.batching": _BATCHING,
    "jax._src.traceback_util": _from(
        "compat.runtime", "api_boundary include_frame register_exclusion _exclude_paths=excluded_paths"
    ),
    "jax._src.tree_util": _from("compat.runtime", "_registry=registered_tree_types"),
    "jax._src.xla_bridge": _from("compat.clients", "backends get_backend")
    | _from("core.devices", "_backends=_found"),
}

# Modules that also have the names of a public module of tinyfn, which is called something else.
RENAMED = {
    "jax._src.checkify": "experimental.checkify",
    "jax._src.dtypes": "dtypes",
    "jax._src.flatten_util": "flatten_util",
    "jax._src.tree_util": "tree_util",
    "jax._src.typing": "typing",
}

_KERNELS = "Write the kernel with tinyfn.kernels, or as plain array code, which the compiler fuses."
_XLA = "tinyfn does not compile through XLA. To read its own code, use jit(f).lower(...).as_text()."
_TRACES = "Traces cannot be extended. To read or interpret a function's graph, use make_jaxpr."
_OWN_OPS = (
    "A jaxpr holds tinyfn's own ops, and not JAX's primitives. Write the transform as a function of arrays."
)
_REFERENCES = (
    "Arrays cannot be changed in place. Return the new value, and use donate_argnums to reuse its memory."
)

# What is declined, each with the nearest thing that tinyfn has. A library can import these, and all that lies below
# them, but a call raises. In a pattern, `*` stands for any text.
DECLINED = {
    "jax.experimental.pallas": _KERNELS,
    "jax.experimental.mosaic": _KERNELS,
    "jax.experimental.colocated_python": "Every process runs the same script: see distributed.initialize.",
    "jax.experimental.array_serialization": "Store arrays with tinyfn.save.",
    "jax.experimental.rnn": "Write the recurrence with lax.scan.",
    "jax._src.cudnn": "Use nn.dot_product_attention.",
    "jax.experimental.jax2tf": "To hand over the weights, use tinyfn.save, which writes safetensors.",
    "jax.export.*": "To run a function without Python, use tinyfn.export.to_c.",
    "jax.ffi": "To call foreign code, use pure_callback.",
    "jax.extend.ifrt_programs": _XLA,
    "jax.extend.mlir": _XLA,
    "jax.interpreters.mlir.*": f"A primitive can be lowered only by mlir.lower_fun. {_XLA}",
    "jax.interpreters.pxla": _XLA,
    "jax.interpreters.xla": _XLA,
    "jax.lib": _XLA,
    "jax._src.compiler": _XLA,
    "jax._src.interpreters.pxla": _XLA,
    "jax._src.lib": _XLA,
    "jax.*core.Trace": _TRACES,
    "jax.*core.TraceTag": _TRACES,
    "jax.*core.DropVar": _TRACES,
    "jax.*core.*_current_trace": _TRACES,
    "jax._src.tree_util.prefix_errors": "tree.broadcast raises an error that names the mismatch.",
    "jax.lax.rng_uniform": "Use random.uniform with a key.",
    "jax.lax.psend": "Use lax.ppermute.",
    "jax.lax.precv": "Use lax.ppermute.",
    "jax.*_p": _OWN_OPS,
    "jax.experimental.hijax": "Register the type as a pytree.",
    "jax.Ref": _REFERENCES,
    "jax.*_ref": _REFERENCES,
    "jax.ref": _REFERENCES,
    "jax.freeze": _REFERENCES,
    "jax._src.state": _REFERENCES,
}
