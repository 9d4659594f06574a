"""Real jobs of two local processes under mpiexec."""

import re
import textwrap

import pytest
from checks import close, fresh_python
from meshes import mpiexec
from transformer import train

PRELUDE = """
import os, signal, sys
import numpy as np
import tinyfn as fn
from tinyfn import P, lax

fn.distributed.initialize()
me = fn.process_index()
"""


def job(source, devices=1):
    return mpiexec("-c", PRELUDE + textwrap.dedent(source), devices=devices)


def test_two_processes_train_as_one_device_does():
    done = job(
        """
        from transformer import train

        losses = train("data by tensor")[0]
        if me:
            print(*losses)
        """,
        devices=2,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    close([*map(float, done.stdout.split())], train()[0], 1e-4)


def test_each_process_brings_and_reads_its_own_part():
    done = job(
        """
        assert (fn.process_count(), fn.device_count(), fn.local_device_count()) == (2, 4, 2)
        mesh, whole = fn.make_mesh((2, 2), ("i", "j")), np.arange(24, dtype=np.float32).reshape(4, 6)
        for spec, own in [(P("i", "j"), np.vsplit(whole, 2)[me]), (P("j", "i"), np.hsplit(whole, 2)[me])]:
            x = fn.make_array_from_process_local_data(fn.NamedSharding(mesh, spec), own)
            assert x.shape == (4, 6) and not x.is_fully_addressable
            assert all((shard.data == whole[shard.index]).all() for shard in x.addressable_shards)
            assert (np.asarray(fn.device_put(x, fn.NamedSharding(mesh, P()))) == whole).all()
        try:
            np.asarray(x)
        except RuntimeError as error:
            assert "other processes" in str(error)
        else:
            sys.exit("read what it does not hold")

        total = x.sum()
        if me:  # A program with no exchange may run in one process alone.
            assert total + 1 == 277

        def member(v):
            ring = [(k, (k + 1) % 4) for k in range(4)]
            return lax.psum(v, "i"), lax.ppermute(v, "i", ring), lax.all_to_all(v, "i", 0, 0)

        rows = np.arange(16 * 20_000, dtype=np.int32).reshape(4, 4, -1)
        expected = np.stack([rows.sum(0)] * 4), np.roll(rows, 1, 0), rows.swapaxes(0, 1)
        for found, everyones in zip(fn.pmap(member, "i")(np.split(rows, 2)[me]), expected):
            assert np.array_equal(found, np.split(everyones, 2)[me])
        print("done", end="")
        """,
        devices=2,
    )
    assert (done.returncode, done.stdout) == (0, "donedone"), done.stderr[-2000:]


def test_mpi_is_needed_only_under_a_launcher():
    printed = fresh_python("""
        import os, sys

        sys.modules["mpi4py"] = None
        fn.distributed.initialize()
        print(fn.process_count())
        os.environ["PMI_RANK"] = "0"
        try:
            fn.distributed.initialize()
        except RuntimeError as error:
            print("tinyfn[mpi]" in str(error))
    """)
    assert printed == ["1", "True"]


FAILURES = {
    "exception": ("1 / 0", "ZeroDivisionError"),
    "exit": ("sys.exit(0)", "process 1 ended without joining a collective"),
    "kill": ("os.kill(os.getpid(), signal.SIGKILL)", "(?i)killed|signal 9"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_in_one_process_ends_the_job_with_its_cause(failure):
    statement, cause = FAILURES[failure]
    done = job(f"""
        total = fn.pmap(lambda x: lax.psum(x, "i"), "i")
        total(np.ones(1))
        if me:
            {statement}
        total(np.ones(1))
    """)
    assert done.returncode != 0
    assert re.search(cause, done.stdout + done.stderr)


def test_a_process_that_skips_a_collective_is_not_paired_with_its_next_call():
    done = job("""
        f = fn.pmap(lambda x: lax.cond(x > 0, lambda x: lax.psum(x, "i"), abs, x), "i")
        f(np.array([me]))
        print("wrong sum", f(np.array([5])))
    """)
    assert done.returncode != 0 and "wrong sum" not in done.stdout
    assert "came to another collective" in done.stderr


def test_a_failing_device_stops_its_neighbour_that_waits_for_another_process():
    done = job(
        """
        def fail(x):
            return x if x else 1 // int(x)

        def member(x):
            x = lax.pshuffle(fn.pure_callback(fail, fn.typeof(x), x), "i", [2, 3, 0, 1])
            return lax.pshuffle(x, "i", [3, 2, 1, 0])

        fn.pmap(member, "i")(np.arange(2) + 2 * me)
        """,
        devices=2,
    )
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr
