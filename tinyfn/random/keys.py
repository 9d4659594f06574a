"""Keys, and the Threefry blocks that they yield.

A typed key is 64 opaque bits, and a raw key is the same bits as two uint32 words. Block i of a key is
the cipher applied to the counter i. Splitting, folding in and drawing bits all come down to blocks.
"""

from __future__ import annotations

import math
from typing import Any

from tinyfn.core.annotations import DTypeLike, ShapeLike
from tinyfn.core.apply import apply
from tinyfn.core.array import Array, Literal
from tinyfn.core.config import settings
from tinyfn.core.convert import ArrayLike, as_array, convert
from tinyfn.core.promotion import default_dtype
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Shape
from tinyfn.ir.dtypes import DType
from tinyfn.ir.ops import Op
from tinyfn.ir.uop import UOp
from tinyfn.random.arguments import to_shape

GENERATOR = "threefry2x32"


def _packed(keys: UOp) -> UOp:
    """Typed or raw keys as uint64."""
    if keys.dtype is dtypes.key:
        return build.bitcast(keys, dtypes.uint64)
    high, low = (build.reshape(build.shrink_axis(keys, keys.ndim - 1, n, 1), keys.shape[:-1]) for n in (0, 1))
    return build.cast(high, dtypes.uint64) << 32 | build.cast(low, dtypes.uint64)


def _unpacked(packed: UOp, dtype: DType) -> UOp:
    """uint64 as typed keys, or as raw ones if `dtype` is uint32."""
    if dtype is dtypes.key:
        return build.bitcast(packed, dtype)
    shape = (*packed.shape, 2)
    shifts = 32 - 32 * build.iota(dtypes.uint64, shape, packed.ndim)
    return build.cast(build.unreduce(packed, shape, (packed.ndim,)) >> shifts, dtype)


def _recoded(keys: UOp, dtype: DType) -> UOp:
    return _unpacked(_packed(keys), dtype)


def _seeded(seed: UOp, dtype: DType) -> UOp:
    word = seed if seed.dtype.itemsize == 8 else build.cast(seed, dtypes.uint32)
    return _unpacked(build.cast(word, dtypes.uint64), dtype)


def blocks(key: UOp, shape: Shape) -> UOp:
    """The first blocks of `key`, as uint64."""
    counters = build.reshape(build.iota(dtypes.uint64, (math.prod(shape),), 0), shape)
    return build.elementwise(Op.THREEFRY, _packed(key), counters)


def _split(key: UOp, shape: Shape) -> UOp:
    return _unpacked(blocks(key, shape), key.dtype)


def _folded(key: UOp, data: UOp) -> UOp:
    counter = build.cast(build.cast(data, dtypes.uint32), dtypes.uint64)
    return _unpacked(_packed(key).apply(Op.THREEFRY, counter), key.dtype)


def subkey(key: UOp, number: int) -> UOp:
    """The node for `split(key, n)[number]`, which is the same for every n."""
    return _unpacked(_packed(key).apply(Op.THREEFRY, number), dtypes.key)


def random_bits(key: UOp, shape: Shape, dtype: DType) -> UOp:
    """Uniform bits of an unsigned `dtype`. Each element uses one block, folded in half below 64 bits."""
    drawn = blocks(key, shape)
    if dtype is dtypes.uint64:
        return drawn
    return build.cast(build.cast(drawn >> 32, dtypes.uint32) ^ build.cast(drawn, dtypes.uint32), dtype)


def _keys(keys: Any, caller: str) -> Array:
    if isinstance(keys, int):
        raise TypeError(f"{caller} needs a key, but got the number {keys}. Make one with random.key({keys}).")
    keys = as_array(keys, caller)
    shape, dtype, _ = keys._aval
    if dtype is not dtypes.key and (dtype is not dtypes.uint32 or shape[-1:] != (2,)):
        raise TypeError(
            f"{caller} needs a key from random.key, or uint32 words with a last axis of 2, "
            f"but got {keys._aval}."
        )
    return keys


def single_key(key: Any, caller: str) -> Array:
    """`key` as an array, if it is one typed or raw key."""
    key = _keys(key, caller)
    if key.ndim != (key._aval.dtype is not dtypes.key):
        raise ValueError(f"{caller} takes a single key, but got {key._aval}. To use several, apply vmap.")
    return key


def _check_generator(caller: str, impl: Any, dtype: Any = None) -> None:
    if impl is not dtypes.key and impl not in (None, GENERATOR):
        raise ValueError(f"{caller}: impl={impl!r} is not supported. The only generator is {GENERATOR!r}.")
    if dtype is not None and dtype is not dtypes.key and dtype != GENERATOR:
        raise ValueError(f"{caller}: dtype={dtype!r} is not supported. Keys have the dtype {dtypes.key}.")


def _from_seed(seed: Any, dtype: DType, caller: str) -> Array:
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**63:
            raise OverflowError(f"{caller}: the seed {seed} does not fit in 64 bits.")
        seed = Literal(seed, default_dtype(int), False)
    seed = as_array(seed, caller)
    if seed.ndim or not seed._aval.dtype.is_integer:
        raise TypeError(
            f"{caller} needs one integer as its seed, but got {seed._aval}. For several, apply vmap."
        )
    return apply(_seeded, seed if settings.enable_x64 else convert(seed, dtypes.uint32), dtype)


def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None) -> Array:
    """A typed key made from the integer `seed`: a scalar array, from which samplers draw.

    A sampler is a pure function, so one key always gives the same numbers, and they are JAX's. For fresh ones,
    derive new keys with `split` or `fold_in`. Without `enable_x64`, only the seed's low 32 bits count. `impl` and
    `dtype` name the generator, and unlike in JAX the only one is `"threefry2x32"`.

    Examples:
        >>> key = random.key(42)
        >>> bool(random.normal(key) == random.normal(key))
        True
    """
    _check_generator("random.key", impl, dtype)
    return _from_seed(seed, dtypes.key, "random.key")


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:
    """Like `key`, but the result is a raw key: two uint32 words. Every function here takes either kind.

    Examples:
        >>> random.PRNGKey(42)
        Array([ 0, 42], dtype=uint32)
    """
    _check_generator("random.PRNGKey", impl)
    return _from_seed(seed, dtypes.uint32, "random.PRNGKey")


def split(key: ArrayLike, num: ShapeLike = 2) -> Array:
    """Independent new keys, typed or raw as `key` is. `num` is how many, or their shape.

    Use each key once: after splitting `key`, draw from the new keys and not from it.

    Examples:
        >>> key, subkey = random.split(random.key(0))
        >>> bool(random.uniform(key) == random.uniform(subkey))
        False
        >>> random.split(key, 5).shape
        (5,)
    """
    return apply(_split, single_key(key, "random.split"), to_shape(num, "random.split"))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key that depends on `key` and on the 32-bit integer `data`, such as a step number, which may be traced.

    Examples:
        >>> key = random.key(0)
        >>> [int(random.randint(random.fold_in(key, step), (), 0, 100)) for step in range(3)]
        [91, 22, 59]
    """
    key = single_key(key, "random.fold_in")
    if isinstance(data, int):
        if not 0 <= data < 2**32:
            raise OverflowError(f"random.fold_in: {data} does not fit uint32. Pass data % 2**32.")
        data = Literal(data, dtypes.uint32, False)
    data = as_array(data, "random.fold_in")
    if data.ndim:
        raise TypeError(f"random.fold_in takes a scalar, but got {data._aval}. For several, apply vmap.")
    return apply(_folded, key, data)


def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis. Raw keys are returned as they are.

    Examples:
        >>> random.key_data(random.key(7))
        Array([0, 7], dtype=uint32)
    """
    keys = _keys(keys, "random.key_data")
    return apply(_recoded, keys, dtypes.uint32) if keys._aval.dtype is dtypes.key else keys


def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Typed keys from uint32 words with a last axis of 2: the inverse of `key_data`. The options are as for `key`."""
    _check_generator("random.wrap_key_data", impl, dtype)
    words = _keys(key_bits_array, "random.wrap_key_data")
    if words._aval.dtype is dtypes.key:
        raise TypeError(
            f"random.wrap_key_data needs uint32 words, but got {words._aval}, which is typed already."
        )
    return apply(_recoded, words, dtypes.key)


def clone(key: ArrayLike) -> Array:
    """The same key. The call tells a reader that it is used twice on purpose."""
    key = _keys(key, "random.clone")
    return convert(key, key._aval.dtype)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind `keys`, which is always `"threefry2x32"`."""
    _keys(keys, "random.key_impl")
    return GENERATOR


def key_dtype(impl_spec: str | None = None) -> DType:
    """The dtype of typed keys. `impl_spec` names the generator, and the only one is `"threefry2x32"`."""
    _check_generator("random.key_dtype", impl_spec)
    return dtypes.key
