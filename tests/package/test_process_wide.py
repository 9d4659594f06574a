"""The top-level functions that describe the process: its arrays, its devices and its installation."""

import numpy as np

import tinyfn
import tinyfn.numpy as fnp


def test_an_array_is_live_until_it_is_deleted():
    x = fnp.arange(5.0)
    assert any(each is x for each in tinyfn.live_arrays())
    x.delete()
    assert not any(each is x for each in tinyfn.live_arrays())


def test_a_hint_to_copy_returns_the_tree():
    tree = {"x": fnp.ones(2), "name": "a"}
    assert tinyfn.copy_to_host_async(tree) is tree


def test_a_device_has_the_memory_that_its_arrays_name():
    x = fnp.ones(2)
    (memory,) = x.device.addressable_memories()
    assert memory == x.device.default_memory() == x.device.memory(x.sharding.memory_kind)
    assert memory.addressable_by_devices() == [x.device]
    assert tinyfn.process_indices() == [x.device.host_id] == [0]


def test_the_report_has_versions_and_variables(monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "7")
    lines = tinyfn.print_environment_info(return_string=True).splitlines()
    assert {f"numpy: {np.__version__}", "TINYFN_CACHE_MEGABYTES=7"} <= set(lines)
