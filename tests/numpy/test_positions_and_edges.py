"""Indexing, searching and reshaping at their edges: small integers, 16-bit floats, NaN, no elements, many axes."""

import collections

import ml_dtypes
import numpy as np
import pytest
from checks import INF, NAN, close, eager_and_jitted, f32, i32, same

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax, ops

WIDE = np.arange(300, dtype=np.float32)
MANY_AXES = np.arange(6, dtype=np.int32).reshape((1,) * 38 + (2, 3))
LARGEST = 2**32 - 1


def typed(dtype):
    return lambda *values: np.array(values, dtype)


i8, u8, u32, f16, bf16 = map(typed, ["int8", "uint8", "uint32", "float16", ml_dtypes.bfloat16])

# Each is a function of a library and an array, and that array. NumPy gives the expected values.
AS_NUMPY = {
    "unravel_index of uint8": (lambda xp, i: xp.unravel_index(i, (300, 300)), u8(100, 255)),
    "unravel_index with a size of 256": (lambda xp, i: xp.unravel_index(i, (2, 256)), u8(255)),
    "unravel_index of int8": (lambda xp, i: xp.unravel_index(i, (3, 200)), i8(127)),
    "ravel_multi_index of int8": (lambda xp, i: xp.ravel_multi_index((i, i), (200, 200), "wrap"), i8(-1, 99)),
    "ravel_multi_index of uint32": (lambda xp, i: xp.ravel_multi_index((i,), (5,), "clip"), u32(LARGEST)),
    "choose by uint8": (lambda xp, i: xp.choose(i, list(WIDE[:60]), mode="wrap"), u8(255, 3)),
    "choose by booleans": (lambda xp, i: xp.choose(i, [1, 2], mode="clip"), np.array([True, False])),
    "take wraps 64 bits": (lambda xp, x: xp.take(x, np.array([2**32 + 1]), mode="wrap"), np.arange(99_999)),
    "take of no indices": (lambda xp, x: xp.take(x, []), WIDE),
    "repeat by int8": (lambda xp, x: xp.repeat(x, i8(100, 100)), f32(1, 2)),
    "repeat by booleans": (lambda xp, x: xp.repeat(x, np.array([True, False])), f32(1, 2)),
    "searchsorted beyond int8": (lambda xp, x: [xp.searchsorted(x, v) for v in (300, -300)], i8(0, 50, 99)),
    "searchsorted below uint8": (lambda xp, x: xp.searchsorted(x, -1), u8(0, 50)),
    "searchsorted of uint32 in int32": (lambda xp, v: xp.searchsorted(i32(-1, 5), v), u32(0, LARGEST)),
    "searchsorted of 2**32 - 1": (lambda xp, x: xp.searchsorted(x, LARGEST), u32(0, 2**31)),
    "searchsorted of integers in float16": (lambda xp, x: xp.searchsorted(x, i32(2049)), f16(2048, 2050)),
    "digitize of uint8": (lambda xp, x: xp.digitize(x, i32(-1, 256)), u8(0, 255)),
    "digitize with a NaN edge": (lambda xp, x: xp.digitize(x, f32(0, 2, NAN)), f32(-1, 1, 3)),
    "isin of uint8": (lambda xp, x: [xp.isin(x, -1), xp.isin(x, 256)], u8(0, 255)),
    "isin of uint32": (lambda xp, x: xp.isin(x, np.arange(-99, 1, dtype="int32")), u32(*[LARGEST, 0] * 40)),
    "isin of float16": (lambda xp, x: xp.isin(x, i32(2049, 70_000)), f16(2048, INF)),
    "an empty mask": (lambda xp, x: x[np.zeros((0, 5), bool)], np.ones((2, 5))),
    "an empty mask on a later axis": (lambda xp, x: x[:, np.zeros((3, 0), bool)], np.ones((2, 3, 4))),
    "empty nested lists": (lambda xp, x: x[[[]], :], np.ones((2, 5))),
    "a mask of a subclass": (lambda xp, x: x[(WIDE > 297).view(np.memmap)], WIDE),
    "tile of many axes": (lambda xp, x: xp.tile(x, (2, 1, 2)), MANY_AXES),
    "take_along_axis of many axes": (lambda xp, x: xp.take_along_axis(x, x % 2, -1), MANY_AXES),
    "pad with 2**32 - 1": (lambda xp, x: xp.pad(x, 1, constant_values=LARGEST), u32(1)),
    "pad by many reflections": (lambda xp, x: xp.pad(x, (9, 100_000), "reflect"), f32(1, 2, 3)),
    "pad with the median of large integers": (lambda xp, x: xp.pad(x, 1, "median"), i32(0, 2**24 + 1, 2**25)),
}


@eager_and_jitted
@pytest.mark.parametrize("name", AS_NUMPY)
def test_as_numpy(run, name):
    function, x = AS_NUMPY[name]
    same(run(lambda x: function(fnp, x), x), function(np, x))


FAR = np.array([2**32])  # It is 0 in 32 bits.
# Each is a function, its argument, and the result.
WORKED_OUT = {
    "unravel_index from the end": (lambda i: fnp.unravel_index(i, (300, 300)), i8(-1), [[299], [299]]),
    "index_take by int8": (lambda i: lax.index_take(WIDE, [i], [0]), i8(-1, 127), [299, 127]),
    "index_take by uint8": (lambda i: lax.index_take(WIDE[:200], [i], [0]), u8(199, 201), [199, 1]),
    "bincount with uint8 weights": (lambda w: fnp.bincount(i32(0, 0), w, length=1), u8(200, 200), [400]),
    "bincount of a far integer": (lambda w: fnp.bincount(FAR, w, length=1), f32(1), [0]),
    "a far segment": (lambda x: ops.segment_sum(x, FAR, 1), f32(1), [0]),
    "a far slice": (lambda x: lax.dynamic_slice(x, FAR, (1,)), WIDE, [299]),
    "float16 buckets": (
        lambda x: ops.segment_sum(x, u8(0, 0, 0, 0), 1, bucket_size=2),
        f16(6e4, 6e4, -6e4, -6e4),
        [0],
    ),
    "boolean buckets": (
        lambda x: ops.segment_max(x, i32(0, 0, 1), 2, bucket_size=1),
        np.array([True, False, False]),
        [True, False],
    ),
    "odd reflection in float16": (
        lambda x: fnp.pad(x, (0, 1), "reflect", reflect_type="odd"),
        f16(49152, 40960),
        [49152, 40960, 32768],
    ),
    "fills of 2**32 - 1": (
        lambda x: [
            x.at[i32(9)].get(mode="fill", fill_value=LARGEST),
            fnp.unique(x, size=2, fill_value=LARGEST)[1:],
            fnp.extract(x == 0, x, size=1, fill_value=LARGEST),
        ],
        u32(1),
        [[LARGEST]] * 3,
    ),
    "no values for a diagonal": (lambda x: fnp.fill_diagonal(x, x[:0], inplace=False), np.eye(2), np.eye(2)),
    "put_along_axis of many axes": (
        lambda x: fnp.put_along_axis(x, 2 - x % 3, x, -1, inplace=False),
        MANY_AXES,
        MANY_AXES[..., ::-1],
    ),
    "delete of traced positions": (
        lambda i: fnp.delete(WIDE, i, assume_unique_indices=True),
        i8(*range(-1, 120, 3)),
        np.delete(WIDE, range(-1, 120, 3)),
    ),
    "top_k with NaN of either sign": (lambda x: lax.top_k(x, 3)[1], f32(1, -NAN, NAN, INF), [1, 2, 3]),
    "approx_min_k with NaN": (lambda x: lax.approx_min_k(x, 2)[1], f32(1, -NAN, NAN, INF), [0, 3]),
    "setxor1d with NaN": (lambda x: fnp.setxor1d(x, x[1:], size=3), f32(1, NAN), [1, NAN, NAN]),
    "integers divided by a fraction": (lambda x: x.at[i32(0, 0)].divide(0.5), i32(3, 3), [12, 3]),
    "int8 divided twice": (lambda x: x.at[i32(0, 0)].divide(16), i8(64, 3), [0.25, 3]),
    "float16 divided twice": (lambda x: x.at[i32(0, 0)].divide(512), f16(32768, 3), [0.125, 3]),
    "a power beside infinity": (lambda x: x.at[0].power(0)[1], np.complex64([2, INF]), INF),
    "a list of arrays saturates": (lambda x: fnp.array([x], "int8"), f32(NAN, 300), [[0, 127]]),
    "intersect1d of uint32 and int32": (
        lambda x: fnp.intersect1d(x, i32(-1, 5), size=1),
        u32(5, LARGEST),
        [5],
    ),
    "intersect1d of bfloat16": (lambda x: fnp.intersect1d(x, i32(257), size=1, fill_value=0), bf16(256), [0]),
    "a grid with NumPy's imaginary step": (
        lambda x: fnp.mgrid[0 : x[0] : np.complex64(3j)],
        f32(1),
        [0, 0.5, 1],
    ),
    "a list to subtract": (lambda x: x.at[:].subtract([1, 2]), f32(3, 3), [2, 1]),
}


@eager_and_jitted
@pytest.mark.parametrize("name", WORKED_OUT)
def test_worked_out(run, name):
    function, x, expected = WORKED_OUT[name]
    same(run(function, x), expected)


@eager_and_jitted
@pytest.mark.parametrize(("index", "slope"), [(1, 1 / 4), (i32(1, 1), 1 / 4 / np.log(4))], ids=str)
def test_apply_takes_no_derivative_of_the_other_elements(run, index, slope):
    close(run(fn.grad(lambda x: x.at[index].apply(fnp.log).sum()), f32(0, 4)), [1, slope])


def test_the_exponents_derivative_ignores_negative_elements_that_are_not_selected():
    slopes = fn.jvp(lambda p: fnp.array([-1.0, 2]).at[1].power(p), (3.0,), (1.0,))[1]
    close(slopes, [0, 8 * np.log(2)])


def test_python_integers_are_compared_exactly_with_64_bits():
    x = np.array([0, 2**64 - 2, 2**64 - 1], np.uint64)
    with fn.enable_x64():
        same([fnp.searchsorted(x, v) for v in (-1, 2**63 - 1, 2**64 - 1)], [0, 1, 2])
        same(fnp.searchsorted(i8(1, 2), 2**40), 2)


def test_an_interrupt_while_a_list_is_read_stays_one(monkeypatch):
    def interrupted(*args, **kwargs):
        raise KeyboardInterrupt

    for name in ("__float__", "__array__"):
        monkeypatch.setattr(fn.Array, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        fnp.array([fnp.ones(()), fnp.ones(())])


def test_coordinates_keep_a_dtype_that_holds_them():
    assert [x.dtype for x in fnp.unravel_index(u8(255), (2, 256))] == [np.uint8] * 2


def test_choose_checks_small_indices_against_many_choices():
    same(fnp.choose(i8(127), list(WIDE[:200])), [127])


@pytest.mark.parametrize("ids", [i32(), u8(), i32(-3)], ids=str)
def test_no_segments(ids):
    same(ops.segment_sum(np.ones((len(ids), 2)), ids), np.zeros((0, 2)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: fnp.argsort(WIDE, dtype="int8"),
        lambda: fnp.argsort(WIDE, dtype="bfloat16"),
        lambda: fnp.ravel_multi_index((2**19, 1), (2**20, 2**20)),
        lambda: fn.eval_shape(lambda x: lax.top_k(x, 1), fn.ShapeDtypeStruct((2**31 + 1,), "int8")),
    ],
)
def test_positions_that_their_dtype_cannot_hold_raise(call):
    with pytest.raises(ValueError, match="hold"):
        call()


MASKED = np.ma.array(f32(1, 2), mask=[True, False])


@pytest.mark.parametrize(
    "call",
    [
        lambda: fnp.array([MASKED]),
        lambda: fnp.array(([MASKED.data, MASKED],), "int32"),
        lambda: fnp.array([1.0, np.ma.masked]),
        lambda: fnp.asarray(collections.deque([MASKED])),
        lambda: fnp.stack([MASKED]),
        lambda: fnp.ones(2)[MASKED > 0],
        lambda: fnp.ones(2)[MASKED.astype(int)],
        lambda: fnp.ones(2).at[:].set([MASKED]),
    ],
)
def test_a_mask_is_never_lost(call):
    with pytest.raises(ValueError, match="masked"):
        call()


class Wrapped:
    def __init__(self, x):
        self.x = x

    def __jax_array__(self):
        return self.x


@eager_and_jitted
def test_an_object_with_jax_array_has_its_shape(run):
    def results(xp, x):
        along = [xp.repeat(x, 2, -1), xp.diff(x, append=x), xp.array([x, x])[0], xp.arange(9)[x]]
        return xp.concatenate(along, 1)

    x = i32(1, 0, 3, 2).reshape(2, 2)
    same(run(lambda x: results(fnp, Wrapped(x)), x), results(np, x))


@eager_and_jitted
def test_float0_can_be_rearranged(run):
    nothing = run(lambda x: fnp.tile(fnp.array([x, x]), 2)[i8(0)], np.zeros(3, fn.float0))
    assert (nothing.shape, nothing.dtype) == ((1, 6), fn.float0)
