"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
import operator
from typing import Literal, overload

import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.ir.sizes import Dim, are_equal, is_dynamic
from tinyfn.nn.normalization import softmax
from tinyfn.numerics.exponentials import logsumexp

_CALLER = "nn.dot_product_attention"


def _four_axes(x: ArrayLike, name: str) -> Array:
    x = as_array(x, _CALLER)
    if x.ndim > 4:
        raise ValueError(f"{_CALLER}: {name} has at most four axes, but got the shape {x.shape}.")
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def _check(query: Array, key: Array, value: Array) -> None:
    batch, _, heads, width = query.shape
    if (
        value.shape != key.shape
        or (key.shape[0], key.shape[3]) != (batch, width)
        or not are_equal(heads % key.shape[2], 0)
    ):
        raise ValueError(
            f"{_CALLER} needs a query of shape (B, T, N, H), and a key and a value of shape (B, S, K, H) "
            f"where K divides N, but got {query.shape}, {key.shape} and {value.shape}."
        )
    if not query.dtype == key.dtype == value.dtype:
        raise TypeError(
            f"{_CALLER} needs query, key and value of one dtype, but got {query.dtype}, {key.dtype} and "
            f"{value.dtype}. Convert them with astype."
        )


def _by_group(x: ArrayLike, name: str, scores: Array) -> Array:
    """A bias or a mask, with its axis of heads split as that of the scores is."""
    x = _four_axes(x, name)
    batch, groups, members, targets, sources = scores.shape
    full = (batch, groups * members, targets, sources)
    if any(size not in (1, wanted) for size, wanted in zip(x.shape, full)):
        raise ValueError(f"{_CALLER}: {name} of shape {x.shape} does not broadcast to (B, N, T, S) = {full}.")
    split = (1, 1) if x.shape[1] == 1 else (groups, members)
    return x.reshape(x.shape[0], *split, *x.shape[2:])


def _lengths(lengths: ArrayLike, name: str, batch: int) -> Array:
    lengths = as_array(lengths, _CALLER)
    if lengths.shape != (batch,) or not lengths._aval.dtype.is_integer:
        raise ValueError(
            f"{_CALLER}: {name} needs {batch} integers, one per sequence, but is {lengths._aval}."
        )
    return lengths.reshape(batch, 1, 1, 1, 1)


@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: Literal[False] = False,
) -> Array: ...
@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: Literal[True],
) -> tuple[Array, Array]: ...
@overload
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool,
) -> Array | tuple[Array, Array]: ...
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Array | tuple[Array, Array]:
    """`softmax(query @ key.T * scale + bias) @ value` for each head. The result has the shape of `query`.

    Below, B is the batch, which may be left out, T and S count the queries and the keys, N and K count their heads,
    and H is the width of a head. A query sees a key only if every option allows it, and its bias is not `-inf`.
    Unlike in JAX, a query that sees no key gives zeros.

    Args:
        query: Of shape `(B, T, N, H)`.
        key: Of shape `(B, S, K, H)`, where K divides N. Each run of `N // K` query heads shares one key head.
        value: Of the shape and dtype of `key`.
        bias: Is added to the scores, and broadcasts to `(B, N, T, S)`.
        mask: Booleans that broadcast to `(B, N, T, S)`, and are true where a query may see a key.
        scale: By default `1 / sqrt(H)`.
        is_causal: Whether query t sees only the keys up to t.
        query_seq_lengths: For each of the B sequences, how many queries are not padding.
        key_value_seq_lengths: The same for the keys.
        local_window_size: `(left, right)`, or one number for both. Query t sees the keys from `t - left` to
            `t + right`.
        implementation: None or `"xla"`, which are the same. JAX's `"cudnn"` raises.
        return_residual: Whether to also return the `logsumexp` of each query's scores, of shape `(B, T, N)`. It has
            no derivative.

    Examples:
        >>> alike = fnp.zeros((3, 1, 1))  # Equal scores, so each query averages what it sees.
        >>> value = fnp.array([2.0, 4.0, 9.0]).reshape(3, 1, 1)
        >>> nn.dot_product_attention(alike, alike, value, is_causal=True).ravel().round(3)
        Array([2., 3., 5.], dtype=float32)
    """
    if implementation not in (None, "xla"):
        raise ValueError(f"{_CALLER}: implementation={implementation!r} is not supported. Leave it out.")
    shape = as_array(query, _CALLER).shape
    query, key, value = _four_axes(query, "query"), _four_axes(key, "key"), _four_axes(value, "value")
    _check(query, key, value)
    (batch, targets, heads, width), (_, sources, groups, _) = query.shape, key.shape

    wide = fnp.promote_types(query.dtype, fnp.float32)
    query = query.reshape(batch, targets, groups, heads // groups, width)
    scores = fnp.einsum("btkgh,bskh->bkgts", query, key, preferred_element_type=wide)
    if scale is None and is_dynamic(width):
        scores = scores * lax.rsqrt(fnp.maximum(fnp.asarray(width, scores.dtype), 1))
    else:
        scores = scores * (1 / math.sqrt(width or 1) if scale is None else scale)

    target, source = fnp.arange(targets)[:, None], fnp.arange(sources)
    allowed = [source <= target] if is_causal else []
    if bias is not None:
        bias = _by_group(bias, "bias", scores).astype(wide)
        scores = scores + bias
        allowed.append(bias != -math.inf)
    if mask is not None:
        allowed.append(_by_group(mask, "mask", scores))
        if allowed[-1].dtype != bool:
            raise TypeError(
                f"{_CALLER}: mask must be boolean, but is {allowed[-1].dtype}. Pass numbers as bias."
            )
    if local_window_size is not None:
        left, right = (
            (local_window_size,) * 2 if isinstance(local_window_size, int | Dim) else local_window_size
        )
        allowed += [source >= target - left, source <= target + right]
    if key_value_seq_lengths is not None:
        allowed.append(source < _lengths(key_value_seq_lengths, "key_value_seq_lengths", batch))
    if query_seq_lengths is not None:
        allowed.append(target < _lengths(query_seq_lengths, "query_seq_lengths", batch))
    if allowed:
        visible = functools.reduce(operator.and_, allowed)
        # Finite, so that a query which sees nothing gives no NaN.
        scores = fnp.where(visible, scores, -0.7 * float(fnp.finfo(wide).max))

    # The weights of many keys would underflow in a dtype with fewer exponents than float32.
    has_range = fnp.issubdtype(value.dtype, fnp.inexact) and fnp.finfo(value.dtype).minexp <= -126
    weights = softmax(scores).astype(value.dtype if has_range else wide)
    result = fnp.einsum("bkgts,bskh->btkgh", weights, value.astype(weights.dtype)).astype(value.dtype)
    if len(allowed) > is_causal:  # A causal mask alone leaves every query the first key.
        sees = fnp.broadcast_to(fnp.any(visible, -1), scores.shape[:-1])
        result = fnp.where(fnp.moveaxis(sees, -1, 1)[..., None], result, 0)
    result = result.reshape(shape)
    if not return_residual:
        return result
    residual = fnp.moveaxis(logsumexp(lax.stop_gradient(scores), -1), -1, 1)
    return result, residual.reshape(shape[:-1]).astype(value.dtype)
