"""Files of other tools, files that do not fit, and saves that go wrong."""

import concurrent.futures
import errno
import fcntl
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.flax
import safetensors.numpy
from checks import fresh_python, same

import tinyfn as fn
import tinyfn.numpy as fnp

TREE = {"layers": [{"w": np.arange(6, dtype=np.float32).reshape(2, 3)}], "z": np.ones(50, np.float32)}


@pytest.fixture
def path(tmp_path):
    fn.save(tmp_path / "run.safetensors", TREE)
    return tmp_path / "run.safetensors"


def test_other_tools_read_our_files(path):
    found = safetensors.numpy.load_file(path)
    assert sorted(found) == ["layers.0.w", "z"]
    same(found["layers.0.w"], TREE["layers"][0]["w"], np.float32)


def test_a_file_of_another_tool_is_a_flat_dict_or_fills_like(path):
    theirs = {"h.0.w": jnp.arange(3, dtype=jnp.bfloat16), "a/b": jnp.array(True)}
    safetensors.flax.save_file(theirs, path, {"format": "flax"})
    flat = fn.load(str(path))
    assert flat.keys() == theirs.keys() and all(isinstance(x, fn.Array) for x in flat.values())
    nested = fn.load(path, like={"h": [{"w": fnp.zeros(3, fnp.bfloat16)}], "a/b": False})
    for x in (flat["h.0.w"], nested["h"][0]["w"]):
        same(x, [0, 1, 2], fnp.bfloat16)


def test_the_dtypes_of_pytorch(path):
    torch = pytest.importorskip("torch", reason="it needs the `reference` extra")
    from safetensors.torch import load_file, save_file

    names = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu complex64 int64 uint16".split()
    save_file({name: torch.tensor([1.0, 2, 8]).to(getattr(torch, name)) for name in names}, path)
    ours = fn.load(path)
    for name in names:
        same(ours[name], [1, 2, 8], np.dtype(name))
    fn.save(path, ours)
    assert {name: x.dtype for name, x in load_file(path).items()} == {n: getattr(torch, n) for n in names}


def write_by_hand(path, dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def test_floats_of_four_bits_are_unpacked_and_those_of_six_are_refused(path):
    write_by_hand(path, "F4", [4], bytes([0x21, 0xF7]))
    same(fn.load(path)["w"].astype(float), [0.5, 1, 6, -6])
    write_by_hand(path, "F6_E2M3", [4], bytes(3))
    with pytest.raises(ValueError, match="'w' has dtype F6_E2M3"):
        fn.load(path)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"z": TREE["z"]}, r"`like` has no leaf 'layers.0.w'"),
        (TREE | {"more": [0] * 7}, r"the file has no leaf 'more.0', .* and 2 more"),
        (TREE | {"z": fnp.ones(5)}, r"'z' is float32\[50\] in the file, but float32\[5\] in `like`"),
        (TREE | {"z": fnp.ones(50, int)}, r"'z' is float32\[50\] in the file, but int32\[50\]"),
        (TREE | {"z": 1.0}, r"'z' is float32\[50\] in the file, but of type float"),
        (TREE | {"z": "text"}, r"'z' is float32\[50\] in the file, but of type str"),
    ],
)
def test_a_mismatch_names_the_file_and_the_leaf(path, like, message):
    with pytest.raises(ValueError, match=f"run.safetensors: .*{message}"):
        fn.load(path, like)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        missing = len(whole) - size
        where = "leaf 'z'" if missing <= 200 else "leaf 'layers.0.w'" if missing <= 224 else "header"
        with pytest.raises(ValueError, match=f"run.safetensors: it is truncated.*{where}"):
            fn.load(path)


def test_a_pickle_is_refused_and_not_run(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path.write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(ValueError, match=r"run\.safetensors: .* not a safetensors file"):
        fn.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors, layout: layout.update(version=3), "version 3.*Upgrade"),
        (lambda tensors, layout: layout.update(version=2), "does not begin with its checksum"),
        (lambda tensors, layout: layout["tree"]["children"][1].update(name="layers.0.w"), "each leaf once"),
        (lambda tensors, layout: layout.pop("tree"), "metadata is damaged"),
        (lambda tensors, layout: layout.update(tree={"type": "eval", "text": "1"}), "metadata is damaged"),
        (lambda tensors, layout: tensors.pop("z"), "no tensor for the leaf 'z'"),
        (lambda tensors, layout: tensors.update(y=np.ones(1)), "does not list 'y'"),
        (lambda tensors, layout: tensors.update(z=np.ones(50, np.float16)), "'z' is float16"),
    ],
)
def test_metadata_that_does_not_fit(path, edit, message):
    """As version 1, whose metadata no checksum guards."""
    with safetensors.safe_open(path, "numpy") as file:
        tensors, saved = file.get_tensors(), json.loads(file.metadata()["tinyfn"])
    layout = {"version": 1, "tree": saved["tree"], "leaves": saved["leaves"]}
    edit(tensors, layout)
    safetensors.numpy.save_file(tensors, path, {"tinyfn": json.dumps(layout)})
    with pytest.raises(ValueError, match=f"run.safetensors: .*{message}"):
        fn.load(path)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        fn.load(tmp_path / "absent")
    (tmp_path / "folder").mkdir()
    for use in (fn.load, lambda path: fn.save(path, 1)):
        with pytest.raises(IsADirectoryError, match="folder"):
            use(tmp_path / "folder")


def test_save_makes_folders_follows_links_and_keeps_permissions(path, tmp_path):
    fn.save(tmp_path / "a/b/new", 1)
    (tmp_path / "plain").touch()
    assert (tmp_path / "a/b/new").stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    (tmp_path / "latest").symlink_to(path)
    fn.save(tmp_path / "latest", 2)
    assert fn.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_a_process_killed_during_save_leaves_the_old_checkpoint(path, tmp_path):
    source = f"""
import numpy as np, tinyfn
while True:
    tinyfn.save({str(path)!r}, np.ones(1 << 26, np.uint8))
"""
    while True:
        with subprocess.Popen([sys.executable, "-c", source]) as writer:
            while writer.poll() is None and not any(
                name != "lock"
                for root, _, names in os.walk(tmp_path)
                if root != str(tmp_path)
                for name in names
            ):
                pass
            writer.kill()
        assert writer.returncode == -9
        if path.stat().st_size < 1 << 26:
            break
        assert fn.load(path).all()  # The save won the race, so try again.
        shutil.rmtree(tmp_path)
        fn.save(path, TREE)
    assert list(tmp_path.glob(".tinyfn-save-*/*"))
    same(fn.load(path)["z"], TREE["z"])
    fn.save(path, 5)
    assert fn.load(path) == 5 and list(tmp_path.iterdir()) == [path]


def during_a_save(monkeypatch, path, action):
    """Saves 1, and runs `action` when that save has written its draft."""
    fsync = os.fsync

    def first(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        action()

    monkeypatch.setattr(os, "fsync", first)
    fn.save(path, 1)


def test_a_save_leaves_the_folder_of_one_that_is_running(path, tmp_path, monkeypatch):
    during_a_save(monkeypatch, path, lambda: fn.save(path, 2))
    assert fn.load(path) == 1 and list(tmp_path.iterdir()) == [path]


def test_a_save_removes_only_what_saves_of_its_file_left(path, tmp_path, monkeypatch):
    seen = []
    during_a_save(monkeypatch, path, lambda: seen.extend(tmp_path.glob(".tinyfn-save-*")))
    during_a_save(monkeypatch, tmp_path / "other", lambda: seen.extend(tmp_path.glob(".tinyfn-save-*")))
    stem, of_another_file = seen[0].name[:-1], seen[1].name
    kept = [f"{stem}0/notes", f"{stem}0/draft", f"{stem}1", f"{stem}2-copy/draft", "mine/draft"]
    kept += [f"{of_another_file}/draft", ".tinyfn-save-mine/draft"]
    for name in [*kept, f"{stem}3/draft", f"{stem}3/lock", f"{stem}4/.tmpAb3dE9"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / f"{stem}5").mkdir()
    (tmp_path / f"{stem}6").symlink_to(tmp_path / "mine")
    fn.save(path, 2)
    assert all((tmp_path / name).exists() for name in kept)
    assert [(tmp_path / f"{stem}{n}").exists() for n in (3, 4, 5, 6)] == [False, False, False, True]


def test_threads_can_save_one_file_at_once(path, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: fn.save(path, n), range(100)))
    assert fn.load(path) in range(100) and list(tmp_path.iterdir()) == [path]


def test_a_file_system_without_locks_saves_and_removes_no_other_folder(path, tmp_path, monkeypatch):
    def unsupported(descriptor, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    during_a_save(monkeypatch, path, lambda: fn.save(path, 2))
    assert fn.load(path) == 1 and list(tmp_path.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_checkpoint_and_nothing_else(path, tmp_path):
    """A limit on the size of files fails a write as a full disk does, and needs no privileges."""
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        try:
            fn.save({str(path)!r}, np.ones(1 << 20))
        except OSError as error:
            print(error)
    """
    assert str(path) in fresh_python(source)
    same(fn.load(path)["z"], TREE["z"])
    assert list(tmp_path.iterdir()) == [path]


def test_a_disk_that_fills_when_it_is_flushed(path, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left.*run\.safetensors"):
        fn.save(path, 1)
    assert fn.load(path).keys() == TREE.keys() and list(tmp_path.iterdir()) == [path]


def test_the_library_is_not_imported_until_it_is_used():
    assert fresh_python("import sys; print('safetensors' in sys.modules)") == ["False"]


IN_TWO_PROCESSES = """
import os, sys, numpy as np, pytest, tinyfn as fn
fn.distributed.initialize()
rank, folder = fn.process_index(), sys.argv[1]
data = np.arange(32, dtype=np.float32).reshape(8, 4)
sharding = fn.NamedSharding(fn.sharding.Mesh(np.array(fn.devices()), ("a",)), fn.P("a"))
tree = {"x": fn.make_array_from_callback(data.shape, sharding, lambda index: data[index]), "rank": rank}
assert not tree["x"].is_fully_addressable
fn.save(f"{folder}/shared", tree)
back = fn.load(f"{folder}/shared", like=tree)
assert back["rank"] == 0 and back["x"].sharding == sharding
assert all((np.asarray(shard.data) == data[shard.index]).all() for shard in back["x"].addressable_shards)
with pytest.raises(IsADirectoryError):
    fn.save(folder + "/taken", tree)
if rank == 1:
    fn.save(f"{folder}/own", rank)
"""


def test_processes_save_one_file_together_and_each_loads_its_blocks(tmp_path):
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if mpiexec is None:
        pytest.skip("it needs mpiexec")
    (tmp_path / "taken").mkdir()
    command = [mpiexec, "-n", "2", sys.executable, "-c", IN_TWO_PROCESSES, tmp_path]
    environment = os.environ | {"TINYFN_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=180)
    assert done.returncode == 0, done.stderr[-2000:]
    same(fn.load(tmp_path / "shared")["x"], np.arange(32).reshape(8, 4))
    assert fn.load(tmp_path / "own") == 1
