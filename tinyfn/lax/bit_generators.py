"""Raw bits from a counter and a key, by the ciphers of Salmon et al., "Parallel random numbers" (2011).

The state is two 64-bit words: the key, and then a counter that each block of output advances.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array
from tinyfn.core.convert import ArrayLike, as_array
from tinyfn.core.placement import with_sharding_constraint
from tinyfn.core.promotion import to_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.sizes import are_equal
from tinyfn.ir.uop import UOp
from tinyfn.lax.annotations import ShardingLike
from tinyfn.lax.operands import as_shape

_LOW = 2**32 - 1
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


class RandomAlgorithm(enum.IntEnum):
    """The cipher behind `rng_bit_generator`. The default is Philox."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2


def _words(state: UOp) -> list[UOp]:
    """The key and the counter. In a state of four uint32, the low half of each comes first."""
    wide = build.cast(state, dtypes.uint64)
    parts = [build.reshape(build.shrink_axis(wide, 0, k, 1), ()) for k in range(state.size)]
    return parts if len(parts) == 2 else [parts[0] | parts[1] << 32, parts[2] | parts[3] << 32]


def _interleaved(parts: Sequence[UOp], axis: int) -> UOp:
    """Stacked along a new `axis`."""
    shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
    which, spread = build.iota(dtypes.int32, shape, axis), [build.unreduce(x, shape, (axis,)) for x in parts]
    result = spread[0]
    for k in range(1, len(parts)):
        result = build.where(which.eq(k), spread[k], result)
    return result


def _split_axis(shape: Shape) -> int:
    """Along this axis, neighbours share a block of Threefry: the first of even size, or else the longest."""
    if len(shape) == 1:
        return 0
    even = next((axis for axis, size in enumerate(shape) if are_equal(size % 2, 0)), None)
    return shape.index(max(shape)) if even is None else even


def _block_shape(shape: Shape, dtype: DType, is_philox: bool) -> Shape:
    if is_philox:
        per_block = 2 if dtype.bits == 64 else 4
        return ((math.prod(shape) + per_block - 1) // per_block,)
    if dtype.bits == 64:
        return shape
    axis = _split_axis(shape)
    return (*shape[:axis], (shape[axis] + 1) // 2, *shape[axis + 1 :])


def _philox(key: UOp, first: UOp, counters: UOp) -> list[UOp]:
    """Philox-4x32 with ten rounds, on words held in uint64. The key is also the high half of the counter."""
    high = key + build.cast(counters < first, dtypes.uint64)
    a, b, c, d = counters & _LOW, counters >> 32, high & _LOW, high >> 32
    for k in range(10):
        keys = [(half + k * step) & _LOW for half, step in zip((key, key >> 32), _PHILOX_KEY_STEPS)]
        left, right = a * _PHILOX_MULTIPLIERS[0], c * _PHILOX_MULTIPLIERS[1]
        a, b, c, d = (right >> 32) ^ b ^ keys[0], right & _LOW, (left >> 32) ^ d ^ keys[1], left & _LOW
    return [a, b, c, d]


def _swapped_halves(x: UOp) -> UOp:
    return x << 32 | x >> 32


def _bits(state: UOp, shape: Shape, dtype: DType, is_philox: bool) -> UOp:
    blocks = _block_shape(shape, dtype, is_philox)
    key, first = (build.broadcast(x, blocks) for x in _words(state))
    counters = first + build.reshape(build.iota(dtypes.uint64, (math.prod(blocks),), 0), blocks)
    if is_philox:
        a, b, c, d = _philox(key, first, counters)
        words = _interleaved([a | b << 32, c | d << 32] if dtype.bits == 64 else [a, b, c, d], 1)
        flat = build.shrink_axis(build.reshape(words, (words.size,)), 0, 0, math.prod(shape))
        return build.cast(build.reshape(flat, shape), dtype)
    # The op keeps its first word in the high half.
    block = _swapped_halves(build.elementwise(Op.THREEFRY, _swapped_halves(key), _swapped_halves(counters)))
    if dtype.bits == 64:
        return block
    axis = _split_axis(shape)
    words = _interleaved([block, block >> 32], axis + 1)
    words = build.reshape(words, (*shape[:axis], 2 * blocks[axis], *shape[axis + 1 :]))
    return build.cast(build.shrink_axis(words, axis, 0, shape[axis]), dtype)


def _advanced(state: UOp, count: int) -> UOp:
    key, first = _words(state)
    counter = first + count
    parts = [key, counter] if state.size == 2 else [key, key >> 32, counter, counter >> 32]
    return build.cast(_interleaved(parts, 0), state.dtype)


def rng_bit_generator(
    key: ArrayLike,
    shape: ShapeLike,
    dtype: DTypeLike = np.uint32,
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: ShardingLike | None = None,
) -> tuple[Array, Array]:
    """The next state, and uniform bits of an unsigned `dtype`. The state `key` is four uint32 or two uint64.

    Most programs want `tinyfn.random` instead.

    `algorithm` picks the cipher. Pass the returned state as the next call's `key`.
    """
    name = "rng_bit_generator"
    state, sizes, result = as_array(key, name), as_shape(name, shape), to_dtype(dtype)
    if (state.shape, state._aval.dtype) not in (((4,), dtypes.uint32), ((2,), dtypes.uint64)):
        raise TypeError(f"{name}: the key must be uint32[4] or uint64[2], but got {state._aval}.")
    if result not in dtypes.UNSIGNED.values():
        raise TypeError(f"{name}: dtype must be an unsigned integer, but got {result}.")
    is_philox = RandomAlgorithm(algorithm) is not RandomAlgorithm.RNG_THREE_FRY
    bits = apply(_bits, state, sizes or (1,), result, is_philox).reshape(sizes)
    state = apply(_advanced, state, math.prod(_block_shape(sizes or (1,), result, is_philox)))
    return state, bits if out_sharding is None else with_sharding_constraint(bits, out_sharding)
