"""What backends/gpu/driver.py promises, of each vendor's driver."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from emulator.by_hand import compiled, dispatch, get, load, put
from tinyfn.backends.gpu.streams import STAGING_BLOCKS, STAGING_BYTES

STEP = "x[THREAD_ID] = x[THREAD_ID] * 2 + 1;"


def test_memory_is_aligned(driver):
    assert [driver.allocate(nbytes).address % 128 for nbytes in (0, 1, 300)] == [0, 0, 0]


def test_too_large_an_allocation_raises_and_does_no_harm(driver):
    with pytest.raises(MemoryError):
        driver.allocate(1 << 45)
    assert get(driver, put(driver, np.arange(3)), np.int64).tolist() == [0, 1, 2]


def test_the_host_may_change_data_once_upload_returns(driver):
    data, memory = np.zeros(1, np.int32), driver.allocate(400)
    for k in range(100):
        data[0] = k
        driver.upload(memory, 4 * k, data)
    assert_array_equal(get(driver, memory, np.int32), np.arange(100))


def test_an_upload_longer_than_the_staging_ring_arrives_whole(driver):
    data = np.arange((STAGING_BLOCKS + 2) * STAGING_BYTES // 4 + 3, dtype=np.int32)
    assert (get(driver, put(driver, data), np.int32) == data).all()


@pytest.mark.parametrize(("offset", "start", "nbytes"), [(0, 0, 600), (8, 4, 400), (1, 2, 301), (4, 4, 1)])
def test_a_copy_moves_only_its_bytes(driver, offset, start, nbytes):
    source, expected = np.arange(600).astype(np.uint8), np.full(600, 7, np.uint8)
    memory = put(driver, expected)
    driver.copy(memory, offset, driver, put(driver, source), start, nbytes)
    expected[offset : offset + nbytes] = source[start : start + nbytes]
    assert_array_equal(get(driver, memory, np.uint8), expected)


def test_an_upload_waits_for_the_kernels_before_it(driver):
    x, out = put(driver, np.int32([1])), put(driver, np.int32([0]))
    driver.submit([dispatch(load(driver, "*out = *x;", x="int", out="int"), 1, 1, x, out)], [x, out])
    driver.upload(x, 0, np.int32([2]))
    assert (get(driver, out, np.int32), get(driver, x, np.int32)) == (1, 2)


def test_a_recording_runs_only_when_submitted_and_in_order(driver):
    x = put(driver, np.int32([0]))
    step, negate = (dispatch(load(driver, body, x="int"), 1, 1, x) for body in (STEP, "*x = -*x;"))
    recording = driver.record([step, step, negate])
    assert get(driver, x, np.int32) == 0
    driver.submit([recording, step, recording], [x])
    assert get(driver, x, np.int32) == 17


def test_code_outlives_its_last_reference_while_it_has_work(driver):
    x = put(driver, np.int32([0]))
    recording = driver.record([dispatch(load(driver, STEP, x="int"), 1, 1, x)] * 2)
    gc.collect()
    driver.synchronize()
    driver.submit([recording], [x])
    del recording
    gc.collect()
    assert get(driver, x, np.int32) == 3


def test_a_compiler_error_carries_the_log(driver):
    with pytest.raises(RuntimeError, match="no_such_name"):
        load(driver, "*x = no_such_name;", x="int")


def test_a_missing_kernel_is_an_error(driver):
    with pytest.raises(RuntimeError, match=r"NOT_FOUND|NotFound|INVALID_KERNEL_NAME|no kernel called absent"):
        driver.load(compiled(driver, ""), ["absent"])


def test_any_thread_may_call(driver):
    function = load(driver, STEP, x="int")

    def work(start):
        x = put(driver, np.int32([start]))
        step = dispatch(function, 1, 1, x)
        driver.submit([step, driver.record([step, step])], [x])
        return get(driver, x, np.int32).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [8 * start + 7 for start in range(40)]


def test_a_copy_between_gpus_is_ordered_with_the_work_of_both(peers):
    giver, taker = peers
    x, y = put(giver, np.int32([5])), put(taker, np.int32([0]))
    on_x, on_y = (dispatch(load(gpu, STEP, x="int"), 1, 1, memory) for gpu, memory in zip(peers, (x, y)))
    giver.submit([on_x], [x])
    taker.submit([on_y], [y])
    taker.copy(y, 0, giver, x, 0, 4)
    giver.submit([on_x, on_x], [x])
    taker.submit([on_y], [y])
    assert (get(giver, x, np.int32), get(taker, y, np.int32)) == (47, 23)


def test_a_copy_between_gpus_waits_even_if_nobody_else_does(peers):
    giver, taker = peers
    x, y = put(giver, np.int32([5])), taker.allocate(4)
    taker.copy(y, 0, giver, x, 0, 4)
    assert get(taker, y, np.int32) == 5
