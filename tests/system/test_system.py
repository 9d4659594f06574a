"""What each operating system has to provide."""

import inspect
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from native import ON_GPU

import tinyfn as fn
from tinyfn import system
from tinyfn.backends import timeline
from tinyfn.checkpoints import drafts


def test_the_systems_define_the_same_names():
    def defined(name, pattern):
        return set(
            re.findall(pattern, Path(inspect.getfile(system)).with_name(name).read_text(), re.MULTILINE)
        )

    for pattern, names in [
        (r"^(?:def )?([a-zA-Z]\w+)(?:\(.*\) ->.*:$|: .* = )", ("posix.py", "windows.py")),
        (r"^define (.*) \{", ("posix.ll", "windows.ll")),
    ]:
        assert defined(names[0], pattern) == defined(names[1], pattern) != set()


@pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default")
def test_native_code_reads_the_clock_that_python_does(tmp_path):
    with fn.profiler.trace(tmp_path):
        (recorded,) = timeline.recording
        start = system.now()
        fn.jit(lambda x: x @ x)(np.ones((300, 300)))
        end = system.now()
    steps = [x for x in recorded.events if x.track.startswith("cpu")]
    assert steps and all(start <= x.start <= x.end <= end for x in steps)


def test_a_lock_is_held_until_its_process_is_killed(tmp_path):
    holding = f"""if True:
        import os, sys
        from tinyfn import system
        system.lock(system.open_file({str(tmp_path / "lock")!r}, os.O_RDWR | os.O_CREAT))
        print(flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen(
        [sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        descriptor = system.open_file(tmp_path / "lock", os.O_RDWR)
        with pytest.raises(BlockingIOError):
            system.lock(descriptor)
        holder.kill()
    time.sleep(0.1)  # Windows releases a dead process's locks a little later.
    system.lock(descriptor)
    os.close(descriptor)


def test_a_draft_replaces_its_file_whole_and_an_abandoned_one_is_removed(tmp_path):
    target = tmp_path / "\xe9 saved"
    target.write_text("old")
    with drafts.replacing(target) as draft:
        draft.write_text("new")
        abandoned = draft.parent.with_name(draft.parent.name[:-16] + "0" * 16)
        abandoned.mkdir()
        (abandoned / draft.name).write_text("half")
        drafts.remove_abandoned(target)
        assert target.read_text() == "old" and draft.exists() and not abandoned.exists()
    assert target.read_text() == "new" and list(tmp_path.iterdir()) == [target]


def test_there_is_room_for_a_megabyte_and_not_for_an_exabyte():
    assert system.has_room(1 << 20, to_write=True) and not system.has_room(1 << 60, to_write=True)
