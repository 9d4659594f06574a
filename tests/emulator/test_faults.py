"""Planted mistakes, each of which the emulator has to catch."""

import re
from pathlib import Path

import numpy as np
import pytest

from emulator.by_hand import dispatch, get, load, put, run
from emulator.settings import Settings
from tinyfn.backends.gpu.driver import Dispatch

SETTINGS = Settings.current()
TILE = "SHARED_ARRAY(int, tile, 128); tile[THREAD_ID] = 1;"
FAULTS = {
    "read after write": (f"{TILE} x[THREAD_ID] = tile[THREAD_ID ^ 64];", "a race"),
    "within a warp": (f"{TILE} x[THREAD_ID] = tile[THREAD_ID ^ 1];", "a race"),
    "write after read": (f"{TILE} SYNC(); x[THREAD_ID] = tile[0]; tile[THREAD_ID] = 2;", "a race"),
    "write after write": (f"{TILE} SYNC(); tile[0] = THREAD_ID;", "a race"),
    "barrier for some": ("if (THREAD_ID < 64) SYNC();", "same barrier"),
    "two barriers": ("if (THREAD_ID < 64) SYNC();\nelse SYNC();", "same barrier"),
    "shuffle for some": ("if (THREAD_ID % 2) x[0] = shuffle_xor(1, 1);", "part of a warp"),
    "shuffle too far": ("x[0] = shuffle_xor(1, 64);", "leaves the warp"),
    "write past the end": ("x[THREAD_ID + 1] = 0;", "write of 4 bytes .* out of bounds"),
    "read before the start": ("x[THREAD_ID] = x[(int)THREAD_ID - 1];", "read of 4 bytes .* out of bounds"),
    "shared index": (f"{TILE} SYNC(); x[THREAD_ID] = tile[THREAD_ID + 1];", "index 128 is out of bounds"),
    "shared pointer": (
        f"{TILE} SYNC(); *x = ((SHARED Bytes16*)tile)[32].x[THREAD_ID % 4];",
        "out of bounds",
    ),
    "private index": ("PRIVATE_ARRAY(int, own, 4); own[THREAD_ID % 5] = 0;", "index 4 is out of bounds"),
    "misaligned vector": ("*(GLOBAL Bytes16*)x = *(GLOBAL Bytes16*)(x + 6);", "16 bytes .* misaligned"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_the_work_and_is_explained(driver, capfd, name):
    body, explanation = FAULTS[name]
    with pytest.raises(RuntimeError, match="failed"):
        run(driver, body, 1, 128, x=np.zeros(128, np.int32))
    assert re.search(f"by_hand: group 0, thread .*{explanation}", capfd.readouterr().err)
    assert run(driver, "*x = 3;", 1, 1, x=np.int32([0])) == 3


def test_a_bad_access_is_traced_to_its_line(driver, capfd):
    with pytest.raises(RuntimeError):
        run(driver, "x[0] = 1;\nx[64] = 2;\nx[0] = 3;", 1, 1, x=np.int32([0]))
    path, line = re.search(r", in (.*):(\d+)", capfd.readouterr().err).groups()
    assert Path(path).read_text().splitlines()[int(line) - 1] == "x[64] = 2;"


def test_a_missing_barrier_in_device_memory_changes_the_answer(driver):
    body = "x[THREAD_ID] = 1; out[THREAD_ID] = x[0];"
    found = [
        run(driver, body, 1, 128, x=np.zeros(128, np.int32), out=np.zeros(128, np.int32)) for _ in range(2)
    ]
    assert sorted(x.sum() for x in found) == [1, 128]


def test_what_was_never_written_is_nan(driver):
    body = "SHARED_ARRAY(float, tile, 1); x[GROUP_ID] = tile[0]; tile[0] = 1;"
    assert np.isnan(run(driver, body, 2, 1, x=np.zeros(2, np.float32))).all()
    assert np.isnan(get(driver, driver.allocate(8), np.float32)).all()


def test_another_devices_memory_is_out_of_reach(peers, capfd):
    here, there = peers
    x = there.allocate(4)
    here.submit([dispatch(load(here, "*x = 1;", x="int"), 1, 1, x)], [])
    with pytest.raises(RuntimeError):
        here.synchronize()
    assert "not resident" in capfd.readouterr().err


def test_shared_memory_ends_where_the_target_says(driver):
    most, body = (
        driver.compiler.target.simt.shared_bytes,
        "SHARED_ARRAY(u8, tile, {}); tile[0] = 7; *x = tile[0];",
    )
    assert run(driver, body.format(most), 1, 1, x=np.int32([0])) == 7
    with pytest.raises(RuntimeError, match=f"{most + 1} bytes of shared memory"):
        load(driver, body.format(most + 1), x="int")


def test_a_group_has_at_most_1024_threads(driver):
    with pytest.raises(RuntimeError, match="1025 threads"):
        load(driver, "", 1025, x="int")


def test_arguments_end_at_4096_bytes(driver):
    with pytest.raises(RuntimeError, match="4104 bytes of arguments"):
        load(driver, "", **{f"x{k}": "int" for k in range(513)})


@pytest.mark.parametrize(("groups", "threads"), [(0, 64), (1, 65), (1 << 31, 64)])
def test_a_launch_beyond_the_limits_is_refused(driver, groups, threads):
    with pytest.raises((RuntimeError, AssertionError), match=r"Launch.* failed|a grid has|needs 65 threads"):
        driver.submit([Dispatch(load(driver, "", 64, x="int"), groups, threads, bytes(8))], [])


def test_a_copy_beyond_an_allocation_is_refused(driver):
    with pytest.raises((RuntimeError, AssertionError), match=r"Memcpy.* failed|in bounds"):
        driver.upload(driver.allocate(256), 4, np.zeros(256, np.uint8))


@pytest.mark.skipif(SETTINGS.memory > 1 << 30, reason="it fills the device, so --memory has to be small")
def test_freed_memory_can_be_had_again(drivers):
    driver, taken = drivers[-1], []
    with pytest.raises(MemoryError):
        for _ in range(4):
            taken.append(driver.allocate(SETTINGS.memory // 3))
    driver.free(taken.pop())
    taken.append(driver.allocate(SETTINGS.memory // 3))
    for memory in taken:
        driver.free(memory)


if SETTINGS.gpu.vendor == "metal":

    def test_a_buffer_that_is_not_declared_is_not_resident(driver):
        x, function = put(driver, np.int32([0])), load(driver, "*x = 1;", x="int")
        driver.submit([dispatch(function, 1, 1, x)], [x])
        driver.submit([dispatch(function, 1, 1, x)], [])
        with pytest.raises(RuntimeError, match="not resident"):
            driver.synchronize()

    def test_metal_has_no_double(driver):
        with pytest.raises(RuntimeError, match='poisoned "double"'):
            load(driver, "*x = (double)*x / 3;", x="float")
