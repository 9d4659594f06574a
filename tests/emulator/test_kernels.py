"""Each word of a prelude's vocabulary, against NumPy."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emulator.by_hand import run
from emulator.settings import VARIABLE

rng = np.random.default_rng(0)


def test_every_thread_of_every_group_runs_once(driver):
    body = "out[GROUP_ID * 70 + THREAD_ID] += GROUP_ID * 1000 + THREAD_ID;"
    found = run(driver, body, 5, 70, out=np.zeros((5, 70), np.int32))
    assert_array_equal(found, np.arange(5)[:, None] * 1000 + np.arange(70))


@pytest.mark.parametrize("threads", [2, 64, 1024])
def test_barriers_order_a_tree_of_sums_in_shared_memory(driver, threads):
    x = rng.integers(100, size=(3, threads), dtype=np.int32)
    body = f"""SHARED_ARRAY(int, sums, {threads});
    sums[THREAD_ID] = x[GROUP_ID * {threads} + THREAD_ID];
    for (u32 step = {threads // 2}; step; step /= 2) {{
      SYNC();
      if (THREAD_ID < step) sums[THREAD_ID] += sums[THREAD_ID + step];
    }}
    if (THREAD_ID == 0) out[GROUP_ID] = sums[0];"""
    assert_array_equal(run(driver, body, 3, threads, x=x, out=np.zeros(3, np.int32)), x.sum(1))


def test_shuffles_sum_each_warp(driver):
    if not driver.compiler.target.simt.shuffles:
        pytest.skip(f"{driver.name} has no shuffles")
    warp, x = driver.compiler.target.simt.warp, rng.integers(100, size=256, dtype=np.uint32)
    body = f"for (int bits = 1; bits < {warp}; bits *= 2) x[THREAD_ID] += shuffle_xor(x[THREAD_ID], bits);"
    assert_array_equal(run(driver, body, 1, 256, x=x), x.reshape(-1, warp).sum(1).repeat(warp))


@pytest.mark.parametrize("dtype", [np.uint32, np.float32])
def test_atomic_additions_make_a_histogram(driver, dtype):
    x, one = rng.integers(7, size=512, dtype=np.int32), "1u" if dtype is np.uint32 else "1.0f"
    body = (
        f"atomic_add_{'float' if dtype is np.float32 else 'u32'}(out + x[GROUP_ID * 128 + THREAD_ID], {one});"
    )
    assert_array_equal(run(driver, body, 4, 128, x=x, out=np.zeros(7, dtype)), np.bincount(x))


def test_compare_and_swap_finds_a_maximum(driver):
    for nbytes in {4, driver.compiler.target.simt.atomic_bytes}:
        x, word = rng.integers(1 << 8 * nbytes - 1, size=64, dtype=f"u{nbytes}"), f"u{8 * nbytes}"
        body = f"""for ({word} expected = 0; expected < x[THREAD_ID];)
          expected = compare_and_swap_{word}(out, expected, x[THREAD_ID]);"""
        assert run(driver, body, 1, 64, x=x, out=np.zeros(1, x.dtype)) == x.max()


def test_bits_are_counted(driver):
    values = [0, 1, 0xFF00, 1 << 31, 1 << 32, (1 << 64) - 1]
    body = "x[THREAD_ID] = count_ones(x[THREAD_ID]) * 100 + leading_zeros(x[THREAD_ID]);"
    found = run(driver, body, 1, len(values), x=np.array(values, np.uint64))
    assert found.tolist() == [x.bit_count() * 100 + 64 - x.bit_length() for x in values]


def test_the_maths_library_agrees_with_numpy(driver):
    unary = {name: name for name in "floor ceil rint fabs sqrt exp log sin cos tan".split()}
    binary = {"pow": "power", "atan2": "arctan2", "fmod": "fmod"}
    for bits in (32, 64)[: 1 + driver.compiler.target.has_float64]:
        x = np.array([2.5, 0.75], f"float{bits}")
        calls = [f"({name})(x[0])" for name in unary] + [f"({name})(x[0], x[1])" for name in binary]
        body = "".join(
            f"out[{k}] = MATH{bits}{call};" for k, call in enumerate([*calls, "(fma)(x[0], x[1], x[0])"])
        )
        expected = [getattr(np, name)(x[0]) for name in unary] + [getattr(np, f)(*x) for f in binary.values()]
        found = run(driver, body, 1, 1, x=x, out=np.zeros(len(calls) + 1, x.dtype))
        assert_allclose(found, [*expected, 4.375], rtol=16 * np.finfo(x.dtype).eps)


def test_a_product_is_rounded_before_it_is_added(driver):
    x = np.array([1 + 2**-12, -(1 + 2**-11)], np.float32)
    assert run(driver, "x[0] = x[0] * x[0] + x[1];", 1, 1, x=x)[0] == 0


def test_sixteen_bytes_move_through_every_address_space(driver):
    x = np.arange(256, dtype=np.float32).reshape(64, 4)
    body = """SHARED_ARRAY(float, tile, 256); PRIVATE_ARRAY(float, own, 4);
    *(PRIVATE Bytes16*)own = ((GLOBAL Bytes16*)x)[THREAD_ID];
    ((SHARED Bytes16*)tile)[63 - THREAD_ID] = *(PRIVATE Bytes16*)own;
    SYNC();
    ((GLOBAL Bytes16*)x)[THREAD_ID] = ((SHARED Bytes16*)tile)[THREAD_ID];"""
    assert_array_equal(run(driver, body, 1, 64, x=x), x[::-1])


def _twice_the_product(driver, unit, a, b, a_by_rows, b_by_rows):
    """Each of two warps has its own operands."""
    warp, (_, rows, columns, depth) = driver.compiler.target.simt.warp, unit
    steps = (*((depth, 1) if a_by_rows else (1, rows)), *((1, columns) if b_by_rows else (depth, 1)))
    type, area = {4: "float", 2: "u16", 1: "u8"}[unit.dtype.itemsize], rows * columns
    total = "float32" if unit.dtype.is_float else "int32"
    body = f"""SHARED_ARRAY({type}, left, {a.size}); SHARED_ARRAY({type}, top, {b.size});
    SHARED_ARRAY({total[:-2]}, slab, {2 * area});
    const int which = THREAD_ID / {warp}, lane = THREAD_ID % {warp};
    for (int k = THREAD_ID; k < {a.size}; k += {2 * warp}) left[k] = a[k];
    for (int k = THREAD_ID; k < {b.size}; k += {2 * warp}) top[k] = b[k];
    SYNC();
    Sums<of_{total}> sums; Left<of_{unit.dtype}> x; Right<of_{unit.dtype}> y;
    clear(sums);
    fetch<{steps[0]}, {steps[1]}>(x, left + which * {a[0].size}, lane);
    fetch<{steps[2]}, {steps[3]}>(y, top + which * {b[0].size}, lane);
    for (int k = 0; k < 2; k++) multiply(sums, x, y);
    unload(sums, slab + which * {area}, lane);
    SYNC();
    for (int k = THREAD_ID; k < {2 * area}; k += {2 * warp}) out[k] = slab[k];"""
    a, b = (x if by_rows else x.transpose(0, 2, 1).copy() for x, by_rows in ((a, a_by_rows), (b, b_by_rows)))
    return run(driver, body, 1, 2 * warp, a=a, b=b, out=np.zeros((2, rows, columns), total))


@pytest.mark.parametrize("a_by_rows", [True, False])
@pytest.mark.parametrize("b_by_rows", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_matrix_units_multiply_in_every_layout(driver, dtype, a_by_rows, b_by_rows):
    unit = next((x for x in driver.compiler.target.simt.matrix_units if str(x.dtype) == dtype), None)
    if unit is None:
        pytest.skip(f"{driver.name} has no matrix unit for {dtype}")
    a = rng.integers(-64, 64, (2, unit.rows, unit.depth)) / 8
    b = rng.integers(-64, 64, (2, unit.depth, unit.columns)) / 8
    operands = (x.astype(unit.dtype.storage) for x in (a, b))
    assert_array_equal(_twice_the_product(driver, unit, *operands, a_by_rows, b_by_rows), 2 * a @ b)


def test_a_matrix_unit_multiplies_bytes(driver):
    unit = next((x for x in driver.compiler.target.simt.matrix_units if not x.dtype.is_float), None)
    if unit is None:
        pytest.skip(f"{driver.name} has no matrix unit for int8")
    a = rng.integers(-128, 128, (2, unit.rows, unit.depth))
    b = rng.integers(-128, 128, (2, unit.depth, unit.columns))
    assert_array_equal(_twice_the_product(driver, unit, np.int8(a), np.int8(b), True, False), 2 * a @ b)


@pytest.mark.parametrize("waits", [True, False])
def test_a_copy_in_the_background_has_arrived_only_after_the_wait(driver, waits):
    if not driver.compiler.target.simt.copies_in_background:
        pytest.skip(f"{driver.name} has no such copies")
    if not waits and VARIABLE not in os.environ:
        pytest.skip("on hardware it may arrive sooner")
    x = np.arange(128, dtype=np.float32)
    body = f"""SHARED_ARRAY(float, tile, 128);
    start_copy<16>(tile + 4 * THREAD_ID, x + 4 * THREAD_ID);
    {"finish_copies();" * waits} SYNC();
    out[THREAD_ID] = tile[127 - THREAD_ID];"""
    found = run(driver, body, 1, 32, x=x, out=np.zeros(32, np.float32))
    assert_array_equal(found, x[:-33:-1] if waits else np.nan)


def test_tf32_rounds_its_operands_to_nearest(driver):
    unit = next((x for x in driver.compiler.target.simt.matrix_units if x.dtype.itemsize == 4), None)
    if unit is None:
        pytest.skip(f"{driver.name} has no matrix unit for float32")
    a = rng.uniform(1, 2, (2, unit.rows, unit.depth)).astype(np.float32)
    identity = np.stack([np.eye(unit.depth, dtype=np.float32)] * 2)
    found = _twice_the_product(driver, unit, a, identity, True, True)
    assert_array_equal(found, 2 * np.floor(a.astype(np.float64) * 1024 + 0.5) / 1024)
