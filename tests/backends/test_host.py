"""What tinyfn reads about the machine."""

import pytest

from tinyfn.backends.cpu.host import second_level_cache


@pytest.mark.parametrize(
    ("size", "sharing", "siblings", "kibibytes"),
    [
        ("1024K", "00000000,00000003", "3", 1024),  # Two threads of one core.
        ("2048K", "f0", "10", 512),  # Four small cores.
        ("4096K", "1", "1", 2048),  # What QEMU reports, whatever the machine.
        ("", "1", "1", 512),
    ],
)
def test_a_cores_share_of_the_cache(tmp_path, size, sharing, siblings, kibibytes):
    files = {
        "cache/index2/size": size,
        "cache/index2/shared_cpu_map": sharing,
        "topology/thread_siblings": siblings,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert second_level_cache(tmp_path) == kibibytes << 10
