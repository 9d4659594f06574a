"""Products in the block-scaled formats MXFP8 and NVFP4.

Values are rounded as those formats round them, and then multiplied in float32. So these functions show what
quantisation does to a model on any device, and are no faster than a plain product.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.annotations import DTypeLike
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike
from tinyfn.lax.block_scaled import rescaled
from tinyfn.lax.linalg.lengths import power_below
from tinyfn.lax.operands import FLOAT, checked, distinct_axes
from tinyfn.transforms.custom.functions import custom_vjp

_ROWS_BY_ROWS = ((2,), (2,)), ((0,), (0,))


@dataclasses.dataclass
class BlockScaleConfig:
    """A format: elements of `data_type`, with a scale of `scale_type` for each `block_size` of them."""

    mode: str
    block_size: int
    data_type: DTypeLike
    scale_type: DTypeLike
    global_scale: Array | None  # In NVFP4, this multiplies every block's scale.
    infer_only: bool = False


def get_scaled_dot_general_config(mode: str, global_scale: ArrayLike | None = None) -> BlockScaleConfig:
    """The format "mxfp8" or "nvfp4", for `scaled_dot_general`. Only "nvfp4" has a `global_scale`, by default one."""
    if mode == "mxfp8":
        return BlockScaleConfig(mode, 32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, None)
    if mode == "nvfp4":
        scale = fnp.ones(1, fnp.float32) if global_scale is None else fnp.asarray(global_scale)
        return BlockScaleConfig(mode, 16, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, scale)
    raise ValueError(f"get_scaled_dot_general_config: mode must be 'mxfp8' or 'nvfp4', but got {mode!r}.")


def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = np.float32,
) -> Array:
    """The products of the rows of `lhs`, `(b, m, k)`, with those of `rhs`, `(b, n, k)`, as `(b, m, n)`.

    Each row is first multiplied by its scales, of which there is one for each equal block of the last axis.
    `preferred_element_type` is the dtype of the result. Unlike JAX's, the product is emulated in float32, so it
    runs on any device and is no faster than a plain one.
    """
    a, b = rescaled("scaled_matmul", lhs, lhs_scales, (2,)), rescaled("scaled_matmul", rhs, rhs_scales, (2,))
    if a.ndim != 3 or b.ndim != 3 or a.shape[::2] != b.shape[::2]:
        raise ValueError(
            f"scaled_matmul needs shapes (b, m, k) and (b, n, k), but got {a.shape} and {b.shape}."
        )
    return lax.dot_general(a, b, _ROWS_BY_ROWS, preferred_element_type=preferred_element_type)


def _largest(dtype: Any) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def _rounded(x: Array, dtype: Any) -> Array:
    """To the nearest finite value of a format, which need not be one of tinyfn's dtypes."""
    info = ml_dtypes.finfo(dtype)
    x = x.clip(-_largest(dtype), _largest(dtype))
    spacing = power_below(fnp.maximum(abs(x), float(info.tiny))) * float(info.eps)
    return fnp.round(x / spacing) * spacing


def _quantized(x: Array, config: BlockScaleConfig, global_scale: Array) -> Array:
    """What is left of `x` in the format, with blocks along the last axis. The last block may be short."""
    *outer, size = x.shape
    count = (size + config.block_size - 1) // config.block_size
    padded = fnp.pad(x, [(0, 0), (0, 0), (0, count * config.block_size - size)])
    blocks = padded.reshape(*outer, count, config.block_size)
    scales = abs(blocks).max(-1, keepdims=True) / _largest(config.data_type)
    if config.mode == "mxfp8":
        # The scale is rounded up to a power of two, so that nothing is clipped.
        below = power_below(scales)
        scales = fnp.where(fnp.isfinite(scales), fnp.where(scales > below, 2 * below, below), math.nan)
    else:
        scales = _rounded(scales / global_scale, config.scale_type) * global_scale
    kept = _rounded(blocks / fnp.where(scales == 0, 1, scales), config.data_type) * scales
    return kept.reshape(padded.shape)[..., :size]


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def _product(configs: Sequence[BlockScaleConfig], scales: Sequence[Array], a: Array, b: Array) -> Array:
    a, b = map(_quantized, (a, b), configs, scales)
    return lax.dot_general(a, b, _ROWS_BY_ROWS)


def _product_forward(configs: Sequence[BlockScaleConfig], *operands: Any) -> tuple[Array, Any]:
    return _product(configs, *operands), operands


def _product_backward(
    configs: Sequence[BlockScaleConfig], operands: Any, cotangent: Array
) -> tuple[Any, ...]:
    """The gradient passes straight through the rounding, and its own two products are quantised too."""
    scales, a, b = operands

    def gradient(x: Array, own: int, cotangent: Array, other: Array) -> Array:
        total = _product((configs[2], configs[1 - own]), (scales[2], scales[1 - own]), cotangent, other.mT)
        if configs[own].mode == "mxfp8":
            return total
        limit = scales[own] * _largest(configs[own].data_type) * _largest(configs[own].scale_type)
        return fnp.where(abs(x) > limit, 0, total)

    return None, gradient(a, 0, cotangent, b), gradient(b, 1, cotangent.mT, a)


_product.defvjp(_product_forward, _product_backward)


def _as_rows(x: Array, summed: Sequence[int], batch: Sequence[int]) -> tuple[Array, list[list[int]]]:
    """With one batch axis, one free axis and one summed axis; and the sizes that were merged into each."""
    named = distinct_axes("scaled_dot_general", (*batch, *summed), x.ndim, TypeError)
    runs = batch, [axis for axis in range(x.ndim) if axis not in named], summed
    sizes = [[x.shape[axis] for axis in run] for run in runs]
    moved = x.astype(fnp.float32).transpose([axis for run in runs for axis in run])
    return moved.reshape([math.prod(run) for run in sizes]), sizes


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: lax.DotDimensionNumbers,
    preferred_element_type: DTypeLike = np.float32,
    configs: Sequence[BlockScaleConfig] | None = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general` of the operands, after they are quantised in blocks along the summed axes.

    `configs` holds the formats of `lhs`, of `rhs` and of the result's cotangent. With None, nothing is quantised.
    The gradient passes straight through the rounding. As in JAX, `implementation` has no effect. Unlike JAX's, the
    product is emulated in float32, so it runs on any device and is no faster than a plain one.

    Examples:
        >>> x, w = fnp.full((1, 32), 1.01), fnp.ones((32, 1))
        >>> configs = [nn.get_scaled_dot_general_config("mxfp8")] * 3
        >>> nn.scaled_dot_general(x, w, (((1,), (0,)), ((), ())), configs=configs)
        Array([[32.]], dtype=float32)
    """
    name = "scaled_dot_general"
    if configs is None:
        return lax.dot_general(lhs, rhs, dimension_numbers, preferred_element_type=preferred_element_type)
    if len(configs) != 3 or any(getattr(each, "mode", None) not in ("mxfp8", "nvfp4") for each in configs):
        raise ValueError(f"{name} needs three configs from get_scaled_dot_general_config, but got {configs}.")
    x, y = checked(name, FLOAT, lhs), checked(name, FLOAT, rhs)
    (a, left), (b, right) = map(_as_rows, (x, y), *dimension_numbers)
    if left[::2] != right[::2]:
        raise TypeError(f"{name}: the axes that {dimension_numbers} pairs differ in {x.shape} and {y.shape}.")
    scales = [
        fnp.asarray(1 if each.global_scale is None else each.global_scale, fnp.float32) for each in configs
    ]
    formats = [dataclasses.replace(each, global_scale=None) for each in configs]
    product = _product(formats, [scale.reshape(()) for scale in scales], a, b)
    return product.reshape(left[0] + left[1] + right[1]).astype(preferred_element_type)
