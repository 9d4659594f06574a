"""Every setting's name, its default, and the values that it takes. docs/settings.md says what each does."""

from __future__ import annotations

import os
from typing import Any, NamedTuple


class Option(NamedTuple):
    default: Any
    kind: type
    choices: tuple[Any, ...] = ()  # If there are none, any value of its kind is valid.
    instead: str = ""  # If there is such advice, only the default is supported.


def _one_of(default: Any, *others: Any) -> Option:
    return Option(default, str, (default, *others))


def _each(names: str, option: Option) -> dict[str, Option]:
    return dict.fromkeys(names.split(), option)


_OFF, _ON, _TEXT = Option(False, bool), Option(True, bool), Option(None, str)
_GUARD = _one_of(None, "allow", "log", "disallow", "log_explicit", "disallow_explicit")

HONOURED = {
    **_each("enable_x64 disable_jit log_compiles explain_cache_misses checked debug_nans profiling", _OFF),
    "default_device": Option(None, object),
    # All but "off" hide tinyfn's frames.
    "traceback_filtering": _one_of("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames"),
    "numpy_dtype_promotion": _one_of("standard", "strict"),
    "numpy_rank_promotion": _one_of("allow", "warn", "raise"),
    **_each("platforms platform_name compilation_cache_dir", _TEXT),
    **_each("num_cpu_devices compilation_cache_max_size", Option(-1, int)),
    "enable_compilation_cache": _ON,
}

# These are remembered, and do nothing. They tune XLA, or turn on a check that can only raise or log.
ACCEPTED = {
    # Each value allows a product to be less accurate, and none demands it.
    "default_matmul_precision": _one_of(
        None,
        "default",
        "high",
        "highest",
        "bfloat16",
        "bfloat16_3x",
        "tensorfloat32",
        "float32",
        "F32_F32_F32",
    ),
    **_each(
        "check_tracer_leaks enable_checks debug_key_reuse thread_guard check_static_indices softmax_custom_jvp "
        "disable_most_optimizations enable_pgle raise_persistent_cache_errors log_checkpoint_residuals "
        "compilation_cache_include_metadata_in_key threefry_gpu_kernel_lowering distributed_debug "
        "remove_size_one_mesh_axis_from_type share_binary_between_hosts bcoo_cusparse_lowering",
        _OFF,
    ),
    **_each(
        "allow_f16_reductions auto_pcast use_shardy_partitioner use_direct_linearize cpu_enable_async_dispatch "
        "compiler_enable_remat_pass include_full_tracebacks_in_locations pprint_use_color",
        _ON,
    ),
    **_each(
        "transfer_guard transfer_guard_host_to_device transfer_guard_device_to_device "
        "transfer_guard_device_to_host",
        _GUARD,
    ),
    "array_garbage_collection_guard": _one_of(None, "allow", "log", "fatal"),
    "legacy_prng_key": _one_of("allow", "warn", "error"),
    **_each(
        "persistent_cache_enable_xla_caches logging_level debug_log_modules optimization_level "
        "memory_fitting_level cpu_collectives_implementation xla_backend backend_target use_magma",
        _TEXT,
    ),
    **_each("exec_time_optimization_effort memory_fitting_effort", Option(0.0, float)),
    "persistent_cache_min_compile_time_secs": Option(1.0, float),
    "persistent_cache_min_entry_size_bytes": Option(0, int),
    "captured_constants_warn_bytes": Option(2_000_000_000, int),
    "captured_constants_report_frames": Option(0, int),
    "traceback_in_locations_limit": Option(100, int),
    "tracer_error_num_traceback_frames": Option(5, int),
    "pgle_profiling_runs": Option(3, int),
}

_SAME_NUMBERS = "tinyfn draws the numbers that JAX draws by default, and no others."
REFUSED = {
    "threefry_partitionable": _ON._replace(instead=_SAME_NUMBERS),
    "default_prng_impl": Option("threefry2x32", str, instead=_SAME_NUMBERS),
    "high_dynamic_range_gumbel": _OFF._replace(instead="Pass mode='high' to random.gumbel."),
    "random_seed_offset": Option(0, int, instead="Add the offset to the seed."),
    "enable_custom_prng": _OFF._replace(instead="For typed keys, call random.key in place of PRNGKey."),
    "explicit_x64_dtypes": Option("warn", str, instead="For 64-bit dtypes, use enable_x64."),
    "debug_infs": _OFF._replace(instead="debug_nans finds where an infinity first turns into a NaN."),
    "no_tracing": _OFF._replace(instead="explain_cache_misses reports each function that is traced again."),
    "no_execution": _OFF._replace(instead="To trace a function without running it, use eval_shape."),
    "cuda_visible_devices": Option("all", str, instead="Set the variable CUDA_VISIBLE_DEVICES."),
    "rocm_visible_devices": Option("all", str, instead="Set the variable ROCR_VISIBLE_DEVICES."),
}

OPTIONS = HONOURED | ACCEPTED | REFUSED
_WORDS = dict.fromkeys("1 true t yes y on".split(), True) | dict.fromkeys("0 false f no n off".split(), False)


def validated(name: str, value: Any) -> Any:
    """`value` as the setting holds it. It raises if the value is wrong, or asks for what tinyfn does not do."""
    default, kind, choices, instead = OPTIONS[name]
    value = bool(value) if kind is bool else os.fspath(value) if isinstance(value, os.PathLike) else value
    if instead and value != default:
        raise NotImplementedError(f"the setting {name}={value!r} is not supported. {instead}")
    if choices:
        is_valid, wanted = value in choices, f"one of {choices}"
    elif name == "default_device":
        is_valid = value is None or isinstance(value, str) or hasattr(value, "platform")
        wanted = "one of tinyfn.devices(), a backend's name or None"
    else:
        is_valid = value is default or isinstance(value, (int, float) if kind is float else kind)
        wanted = f"of type {kind.__name__}"
    if not is_valid:
        raise ValueError(f"{name} must be {wanted}, but is {value!r}.")
    return value


def from_text(name: str, text: str, source: str) -> Any:
    """The value that an environment variable or a flag, named by `source`, gives a setting."""
    _, kind, choices, _ = OPTIONS[name]
    word = text.strip().lower()
    try:
        value = _WORDS[word] if kind is bool else kind(word) if kind in (int, float) else text
    except (KeyError, ValueError):
        raise ValueError(f"{source} must be of type {kind.__name__}, but is {text!r}.") from None
    try:
        return validated(name, word if word in choices else value)
    except (ValueError, NotImplementedError) as error:
        raise type(error)(f"{source}: {error}") from None
