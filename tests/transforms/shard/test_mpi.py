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


# Devices look for a deadlock at once, so that a false alarm would show and a true one takes no time.
IMPATIENT = """
from mpi4py import MPI
from tinyfn.backends import bulletins, mpi
from tinyfn.core.devices import process

mpi._LOOK_SECONDS = mpi._STUCK_SECONDS = 0

def error_of(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, KeyboardInterrupt, MemoryError, ZeroDivisionError) as error:
        return repr(error)
    sys.exit("it returned")

def own(x):
    return np.concatenate([np.ravel(shard.data) for shard in x.addressable_shards]).tolist()

def after_the_other_is_stuck():
    while 1 - me not in process.job._board._stuck:
        process.job._board.read()
"""


def impatient_job(source, devices):
    done = job(IMPATIENT + textwrap.dedent(source) + "print('done', end='')", devices)
    assert (done.returncode, done.stdout) == (0, "donedone"), done.stderr[-2000:]


def test_a_circle_of_waits_through_two_processes_raises_and_the_next_call_is_right():
    impatient_job(
        """
        mesh, spec = fn.make_mesh((2, 2), ("process", "device")), P("process", "device")

        def sums(*axes):
            return lambda x: lax.psum(lax.psum(x, axes[0]), axes[1])

        @fn.jit
        @fn.shard_map(mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        def f(x):
            return lax.cond(x[0, 0] > 0, sums("process", "device"), sums("device", "process"), x)

        for step in range(1, 4):
            errors = MPI.COMM_WORLD.allgather(error_of(f, np.eye(2)))
            assert all("OutOfStep" in x for x in errors) and any("in a circle" in x for x in errors), errors
            assert own(f(np.full((2, 2), float(step)))) == [4 * step] * 2

        # One process leaves out a collective of the second devices, and goes on to wait for the other's first.
        g = fn.shard_map(
            lambda x: lax.cond(x[0, 0] > 0, lambda x: lax.psum(x, "process"), abs, x),
            mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False,
        )
        error = error_of(lambda: (fn.jit(g)(np.array([[0, 1], [0, 0]])), process.job.everyones(me)))
        assert any("in a circle" in x for x in MPI.COMM_WORLD.allgather(error))
        """,
        devices=2,
    )


def test_a_circle_raises_in_a_process_that_reads_of_it_only_after_the_other_has_given_up():
    impatient_job(
        """
        mesh, spec = fn.make_mesh((2, 2), ("process", "device")), P("process", "device")
        g = fn.shard_map(
            lambda x: lax.cond(x[0, 0] > 0, lambda x: lax.psum(x, "process"), abs, x),
            mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False,
        )
        board = process.job._board
        read = board.read

        def read_late():
            if me in board._stuck:
                board.read = read
                MPI.COMM_WORLD.Barrier()
            read()

        if me:
            board.read = read_late
        else:  # It is stuck only after the other has stopped reading.
            look = mpi.Job._look_for_deadlock
            mpi.Job._look_for_deadlock = lambda *args: 1 in board._stuck and look(*args)
        error = error_of(lambda: (fn.jit(g)(np.array([[0, 1], [0, 0]])), process.job.everyones(me)))
        if not me:
            MPI.COMM_WORLD.Barrier()
        assert all("in a circle" in x for x in MPI.COMM_WORLD.allgather(error))
        """,
        devices=2,
    )


def test_a_process_with_no_room_for_its_results_tells_the_other_and_keeps_its_donated_argument():
    impatient_job(
        """
        from unittest import mock
        from tinyfn.backends.cpu.executable import Native

        total = fn.pmap(lambda x: lax.psum(x, "i"), "i", donate_argnums=0)
        x = total(np.ones(1))
        if me:
            with mock.patch.object(Native, "new_arena", side_effect=MemoryError("no room")):
                assert "MemoryError" in error_of(total, x) and own(x) == [2]
        else:
            assert "process 1 failed in this call, with MemoryError" in error_of(total, x)
        assert own(total(np.full(1, 3.0))) == [6]
        """,
        devices=1,
    )


def test_a_slow_process_or_device_is_not_taken_for_a_deadlock():
    impatient_job(
        """
        mesh, spec = fn.make_mesh((2, 2), ("process", "device")), P("process", "device")

        def dawdle(x):
            if x[0, 0] < 0:
                after_the_other_is_stuck()
                for _ in range(300):  # Its neighbour looks many times meanwhile.
                    os.sched_yield()
                    process.job._board.read()
            return x

        @fn.jit
        @fn.shard_map(mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        def f(x):
            x = fn.pure_callback(dawdle, fn.typeof(x), x)
            return lax.psum(lax.psum(x, "process"), "device")

        for slow in list(range(4)) * 3:  # Each leaves bulletins behind, which are out of date in the next.
            assert own(f(np.where(np.arange(4) == slow, -1, 2).reshape(2, 2))) == [5, 5]
        """,
        devices=2,
    )


def test_after_an_interrupt_or_an_error_the_next_call_takes_no_bytes_of_the_last():
    impatient_job(
        """
        def checked(x):
            return x if x[0] else 1 // 0

        f = fn.pmap(lambda x: lax.pshuffle(fn.pure_callback(checked, fn.typeof(x), x), "i", [1, 0]), "i")
        full = lambda value: np.full((1, 300_000), value, np.int32)  # Too long for MPI to send unasked.
        assert set(own(f(full(1 + me)))) == {2 - me}

        def interrupted():  # The first process gives up waiting, before the second has come.
            if me:
                MPI.COMM_WORLD.Barrier()
                assert "ended without joining" in error_of(f, full(3))
            else:
                look = mpi.Job._look_for_deadlock
                def interrupt(*_):
                    mpi.Job._look_for_deadlock = look
                    os.kill(os.getpid(), signal.SIGINT)
                mpi.Job._look_for_deadlock = interrupt
                assert "KeyboardInterrupt" in error_of(f, full(4))
                MPI.COMM_WORLD.Barrier()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted()
        assert set(own(f(full(5 + me)))) == {6 - me}
        assert "ZeroDivisionError" in error_of(f, full(me))
        assert set(own(f(full(7 + me)))) == {8 - me}
        interrupted()  # The job ends well with bytes that nobody has taken.
        """,
        devices=1,
    )


HOST_EXCHANGES = """
    from tinyfn.experimental import multihost_utils as hosts

    count = fn.process_count()
    everyones = [np.arange(6, dtype=np.float32).reshape(2, 3) + 10 * k for k in range(count)]
    own = everyones[me]
    found = hosts.process_allgather({"rows": own, "number": me})
    assert np.array_equal(found["rows"], everyones) and found["number"].tolist() == [*range(count)]
    assert np.array_equal(hosts.process_allgather(own, tiled=True), np.vstack(everyones))
    assert np.array_equal(hosts.broadcast_one_to_all(own), everyones[0])
    assert hosts.broadcast_one_to_all(me, is_source=me == count - 1) == count - 1
    assert hosts.broadcast_one_to_all(fn.random.key(me)) == fn.random.key(0)
    hosts.sync_global_devices("here")
    hosts.assert_equal([1, np.nan])

    mesh = fn.make_mesh((count, 2), ("i", "j"))
    x = hosts.host_local_array_to_global_array(own, mesh, P(("i", "j")))
    assert np.array_equal(hosts.process_allgather(x, tiled=True), np.vstack(everyones))
    assert np.array_equal(hosts.global_array_to_host_local_array(x * 2, mesh, P("i")), own * 2)
    assert [shard.data is not None for shard in x.global_shards] == [k // 2 == me for k in range(2 * count)]

    mistakes = [
        (AssertionError, lambda: hosts.sync_global_devices(str(me))),
        (AssertionError, lambda: hosts.assert_equal(own)),
        (ValueError, lambda: hosts.process_allgather(np.ones(me + 1))),
        (ValueError, lambda: hosts.broadcast_one_to_all(own, is_source=True)),
    ]
    for error, mistake in mistakes if count > 1 else ():
        try:
            mistake()
        except error:
            continue
        sys.exit("a mistake passed")
    if count > 1:
        across = fn.pmap(lambda x: lax.psum(x, "i", axis_index_groups=[[0, 3], [2, 1]]), "i")
        assert across(np.array([[1, 10], [100, 1000]])[me]).tolist() == [[1001, 110], [110, 1001]][me]
    print("done", end="")
"""


def test_processes_exchange_host_values():
    done = job(HOST_EXCHANGES, devices=2)
    assert (done.returncode, done.stdout) == (0, "donedone"), done.stderr[-2000:]


def test_one_process_exchanges_host_values_with_itself(capsys):
    exec("import numpy as np, tinyfn as fn\nP, me = fn.P, 0" + textwrap.dedent(HOST_EXCHANGES), {})
    assert capsys.readouterr().out == "done"
