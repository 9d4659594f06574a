"""The cache on disk: whatever is wrong with it costs a recompile, and nothing else."""

import contextlib
import os
import stat
import subprocess
import sys

import pytest
from checks import fresh_python, on_unix

from tinyfn.backends.cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def another_entry(path, monkeypatch):
    cached("other source", lambda: b"other code")
    next(x for x in path.parent.iterdir() if x != path).replace(path)


DAMAGE = {
    "emptied": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path, _: path.write_bytes(path.read_bytes().replace(b"first", b"fist!")),
    "another entry": another_entry,
    "a folder": lambda path, _: path.unlink() or path.mkdir(),
}
if sys.platform == "win32":
    DAMAGE["another user's"] = lambda _, patch: patch.setattr(
        "tinyfn.system.windows._user", lambda: "S-1-5-18"
    )
else:
    DAMAGE |= {
        "writable by others": lambda path, _: path.chmod(0o666),
        "another user's": lambda path, patch: patch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1),
        "a link": lambda path, _: path.symlink_to(path.rename(path.with_name("elsewhere"))),
        "a pipe": lambda path, _: path.unlink() or os.mkfifo(path),
    }


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_entry_that_cannot_be_trusted_is_made_again(damage, folder, monkeypatch):
    assert cached("source", lambda: b"first") == cached("source", lambda: b"unused") == b"first"
    DAMAGE[damage](next(folder.iterdir()), monkeypatch)
    assert cached("source", lambda: b"second") == b"second"


@on_unix
def test_only_the_user_can_read_or_write_it(folder):
    previous = os.umask(0)
    try:
        cached("source", lambda: b"code")
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_folder_that_cannot_be_made_is_passed_over(folder, monkeypatch):
    folder.touch()
    monkeypatch.setenv("TINYFN_CACHE_DIR", str(folder / "below a file"))
    assert cached("source", lambda: b"code") == b"code"


@on_unix
def test_a_write_that_fails_halfway_leaves_nothing(folder):
    printed = fresh_python("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with fn.default_device("cpu"):
            print(float(fn.jit(lambda x: x + 1)(1.0)))
    """)
    assert printed == ["2.0"]
    assert not list(folder.iterdir())


def test_it_stays_within_its_bound_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "1")
    cached("in use", lambda: b"kept")
    (folder / "notes.txt").write_text("not an entry")
    for number in range(600):
        cached(str(number), lambda: bytes(5000))
        assert cached("in use", lambda: b"lost") == b"kept"
    assert 1 << 18 < sum(x.stat().st_size for x in folder.iterdir()) <= 1 << 20
    assert (folder / "notes.txt").exists()


def test_a_bound_of_zero_turns_it_off_and_a_bad_one_is_named(folder, monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "0")
    assert cached("source", lambda: b"code") == b"code"
    assert not folder.exists()
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "1 GB")
    with pytest.raises(ValueError, match="TINYFN_CACHE_MEGABYTES must be a whole number"):
        cached("source", lambda: b"code")


def test_processes_may_write_read_and_trim_at_once(folder, monkeypatch):
    monkeypatch.setenv("TINYFN_CACHE_MEGABYTES", "1")
    script = """if True:
        import sys
        from tinyfn.backends.cache import cached
        print(flush=True)
        sys.stdin.read()
        for k in range(300):
            code = bytes([k % 40]) * 50_000
            assert cached(str(k % 40), lambda: code) == code
        print("done", flush=True)
    """
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", script], **pipes)) for _ in range(3)
        ]
        assert [x.stdout.readline() for x in processes] == ["\n"] * 3
        for process in processes:
            process.stdin.close()
        assert [x.stdout.read() for x in processes] == ["done\n"] * 3
