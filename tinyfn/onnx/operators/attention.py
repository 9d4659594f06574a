"""Attention, and rotary position embeddings."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.ir.sizes import are_equal
from tinyfn.onnx.formats import (
    dtype_of,
)
from tinyfn.onnx.operators.indexing import gather
from tinyfn.onnx.rules import Flag, Setting, rule


def _heads_first(x: Array, heads: int | None) -> Array:
    """(batch, length, heads * size) as (batch, heads, length, size)."""
    if x.ndim == 4:
        return x
    if not heads:
        raise ValueError("with inputs of three axes, it needs the number of heads.")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _heads_merged(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def _masked(scores: Array, mask: Array | None, conditions: Sequence[Array]) -> Array:
    """A mask of floats is added to the scores. One that is shorter than the keys hides the rest."""
    if mask is not None:
        is_boolean = mask.dtype == np.bool_
        mask = mask if is_boolean else mask.astype(scores.dtype)
        if not are_equal(mask.shape[-1], scores.shape[-1]):
            widths = [(0, 0)] * (mask.ndim - 1) + [(0, scores.shape[-1] - mask.shape[-1])]
            mask = fnp.pad(mask, widths, constant_values=False if is_boolean else -np.inf)
        scores, conditions = (scores, [*conditions, mask]) if is_boolean else (scores + mask, conditions)
    return fnp.where(functools.reduce(fnp.logical_and, conditions), scores, -np.inf) if conditions else scores


def _weights(scores: Array) -> Array:
    """Softmax, but a query that may see no key gets zeros, and not NaN."""
    largest = lax.stop_gradient(scores.max(-1, keepdims=True, initial=-np.inf))
    terms = fnp.exp(scores - fnp.where(largest == -np.inf, 0, largest))
    total = terms.sum(-1, keepdims=True)
    return terms / fnp.where(total == 0, 1, total)


@rule("Attention")
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    key_counts: Array | None = None,
    *,
    is_causal: Flag,
    qk_matmul_output_mode: Literal[0, 1, 2, 3],
    softcap: float,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Array, ...]:
    q, k, v = (
        _heads_first(query, q_num_heads),
        _heads_first(key, kv_num_heads),
        _heads_first(value, kv_num_heads),
    )
    (batch, heads, length, size), groups = q.shape, k.shape[1]
    offset: Any = 0  # The position of the first query among the keys.
    if past_key is not None and past_value is not None:
        offset, k, v = (
            past_key.shape[2],
            fnp.concatenate([past_key, k], 2),
            fnp.concatenate([past_value, v], 2),
        )
    elif past_key is not None or past_value is not None:
        raise ValueError("it needs both past keys and past values, or neither.")
    elif key_counts is not None:
        offset = key_counts.reshape(batch, 1, 1, 1) - length

    keys, queries = fnp.arange(k.shape[2]), fnp.arange(length)[:, None] + offset
    conditions = [keys <= queries] if is_causal else []
    if key_counts is not None:
        conditions.append(keys < key_counts.reshape(batch, 1, 1, 1))
    if left_window_size >= 0:
        conditions.append(keys >= queries - left_window_size)
    if right_window_size >= 0:
        conditions.append(keys <= queries + right_window_size)

    # Each head of keys and values serves a group of query heads.
    grouped = batch, groups, heads // groups, length
    wide = np.float64 if np.float64 in (q.dtype, dtype_of(softmax_precision)) else np.float32
    raw = fnp.einsum("bghqd,bgkd->bghqk", q.reshape(*grouped, size), k, preferred_element_type=wide)
    raw = raw.reshape(batch, heads, length, k.shape[2]) * (size**-0.5 if scale is None else scale)
    capped = softcap * fnp.tanh(raw / softcap) if softcap else raw
    scores = _masked(capped, mask, conditions)
    weights = _weights(scores)
    y = fnp.einsum("bghqk,bgkd->bghqd", weights.astype(v.dtype).reshape(*grouped, k.shape[2]), v)
    y = y.reshape(batch, heads, length, v.shape[3]).astype(q.dtype)
    shown = (raw, capped, scores, weights)[qk_matmul_output_mode].astype(q.dtype)
    return y if query.ndim == 4 else _heads_merged(y), k, v, shown


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Setting,
    sin: Setting,
    positions: Array | None = None,
    *,
    interleaved: Flag,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Array:
    """Turns pairs of features by angles that depend on the position. Pairs are neighbours, or half a head apart."""
    y = _heads_first(x, num_heads)
    size = rotary_embedding_dim or y.shape[-1]
    if positions is not None:
        cos, sin = gather(cos, positions, axis=0), gather(sin, positions, axis=0)
    cos, sin = cos[:, None, :, : size // 2], sin[:, None, :, : size // 2]
    a, b = (
        (y[..., 0:size:2], y[..., 1:size:2])
        if interleaved
        else (y[..., : size // 2], y[..., size // 2 : size])
    )
    turned = fnp.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    y = fnp.concatenate([turned.reshape(*y.shape[:-1], size), y[..., size:]], -1)
    return y if x.ndim == 4 else _heads_merged(y)
