"""What is saved comes back: containers, leaves, dtypes and shardings."""

import collections
import dataclasses
import enum
import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from checks import same
from meshes import block_shapes, mesh_of, on, place

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import optim, random
from tinyfn.ir import dtypes

FIXTURES = Path(__file__).parent / "fixtures"
Colour = enum.Enum("Colour", "RED")


@fn.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état 1.safetensors"


def through(path, tree, like=None):
    fn.save(path, tree)
    return fn.load(path, like)


def random_bits(dtype, shape=(3, 4)):
    raw = np.random.default_rng(0).integers(2 if dtype == np.bool_ else 256, size=(*shape, dtype.itemsize))
    return raw.astype(np.uint8).view(dtype)[..., 0]


@pytest.mark.parametrize("dtype", dtypes.NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (70, 130)], ids=str)
def test_every_dtype_keeps_its_bits(path, dtype, shape):
    data = random_bits(dtype.storage, shape)
    with fn.enable_x64():
        array, plain = through(path, [fnp.asarray(data), data])
    assert isinstance(array, fn.Array) and type(plain) is np.ndarray
    for x in (array, plain):
        assert (x.dtype, x.shape, x.tobytes()) == (data.dtype, shape, data.tobytes())


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn"])
def test_dtypes_that_only_numpy_holds(path, name):
    data = np.array([[0.5, 1, 2, 4], [4, 1, 1, 0.5]], getattr(ml_dtypes, name))
    same(through(path, data.T), data.T, data.dtype)


def test_wide_arrays_lose_nothing_without_x64(path):
    with fn.enable_x64():
        fn.save(path, fnp.array([2**40 + 1]))
    same(fn.load(path), [2**40 + 1], np.int64)


def test_numpy_leaves_of_any_layout(path):
    x = np.arange(24.0).reshape(4, 6)
    views = [x.T, x[::-2, 1::3], np.broadcast_to(x[0], (2, 6)), x.astype(">f4"), (x + 1j).T, np.int8(3)]
    for back, view in zip(through(path, views), views, strict=True):
        same(back, view)
        assert type(back) is type(view)


def test_python_values_are_exact(path):
    values = [True, False, 10**40, 0.1, -0.0, float("nan"), -float("inf"), 1 - 2j, "naïve\n", b"\0\xff"]
    values += [Path("a/b"), "", None]
    assert repr(through(path, values)) == repr(values)


def test_keys_and_weak_types(path):
    keys = random.split(random.key(7), (2, 3))
    one, many, weak, strong = through(path, (random.key(1), keys, fnp.asarray(2.0), fnp.float32(2)))
    same(random.normal(one, (3,)), random.normal(random.key(1), (3,)))
    same(random.key_data(many), random.key_data(keys))
    assert many.dtype == keys.dtype and weak.weak_type and not strong.weak_type
    assert through(path, keys, like=fn.eval_shape(lambda: keys)).shape == (2, 3)


@pytest.mark.parametrize(
    "tree",
    [
        None,
        3,
        {},
        [(), [], {}, None],
        {1: 1, "1": 2, (1, ("a", None)): 3, 2.5: 4, None: 5, b"x": 6},
        {"a.b": 1, "a": {"b": 2, "b_": 3}, "": 4, "__metadata__": 5, "\udc80": 6},
        collections.OrderedDict(z=1, a=collections.deque([2, 3], maxlen=5)),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("with_like", [False, True])
def test_containers(path, tree, with_like):
    arrays = fn.tree.map(fnp.asarray, tree)
    back = through(path, arrays, arrays if with_like else None)
    assert fn.tree.structure(back) == fn.tree.structure(tree) and fn.tree.map(int, back) == tree


def test_an_optimisers_state_keeps_its_classes(path):
    state = optim.adam(0.1).init({"w": fnp.ones(2)})
    assert fn.tree.structure(through(path, state)) == fn.tree.structure(state)


def test_a_named_tuple_of_a_module_that_is_not_imported_does_not_import_it(path):
    point = collections.namedtuple("Point", "x y", module="this")(1, 2)
    back = through(path, point)
    assert (type(back).__name__, back.x, back.y) == ("Point", 1, 2) and "this" not in sys.modules


def test_other_classes_need_like(path):
    tree = {Colour.RED: Layer(1.5, "first")}
    assert through(path, tree, like={Colour.RED: Layer(0.0, "first")}) == tree
    with pytest.warns(
        UserWarning, match="Colour key became a str and each Layer became a dict.*like="
    ) as seen:
        assert fn.load(path) == {"Colour.RED": {"weight": 1.5}}
    assert seen[0].filename == __file__


def test_the_state_before_training_is_a_model_for_the_state_after(path):
    start = {"step": 0, "w": np.zeros(3), "loss": fnp.inf, "best": fnp.zeros((), fnp.bfloat16)}
    later = fn.jit(lambda state: fn.tree.map(lambda x: x + 1, state))(start) | {"best": 0.5}
    back = through(path, later, like=start)
    same(back["w"], [1, 1, 1], np.float32)
    same(back["best"], 0.5, fnp.bfloat16)
    assert back["step"] == 1


def test_like_gives_the_shardings(path):
    mesh, data = mesh_of(a=2, b=2), np.arange(32, dtype=np.float32).reshape(4, 8)
    x, keys = place(data, mesh, "a", "b"), place(random.split(random.key(0), 4), mesh, "b")
    back, keys_back = through(path, (x, keys), like=(x, keys))
    assert back.sharding == x.sharding and keys_back.sharding == keys.sharding
    other = fn.load(path, (fn.ShapeDtypeStruct((4, 8), np.float32, sharding=on(mesh_of(c=4), "c")), keys))[0]
    assert block_shapes(other) == {(1, 8)} and not fn.load(path)[0].committed
    for each in (back, other, fn.load(path)[0]):
        same(each, data)
    same(random.key_data(keys_back), random.key_data(keys))


def test_a_loaded_array_can_be_donated_and_outlives_its_file(path):
    x = through(path, fnp.ones(5000))
    fn.save(path, fnp.zeros(5000))
    same(fn.jit(lambda x: x + 1, donate_argnums=0)(x), np.full(5000, 2))
    same(fn.load(path), np.zeros(5000))


@pytest.mark.parametrize(
    "leaf", [len, np.array(["a"]), np.ma.array([1]), np.zeros(3, ml_dtypes.float4_e2m1fn)], ids=repr
)
def test_a_leaf_that_cannot_be_saved_is_named(path, leaf):
    with pytest.raises(TypeError, match=r"état 1.safetensors, the leaf 'a.1' is"):
        fn.save(path, {"a": [0, leaf]})
    assert not path.exists()


def test_traced_and_donated_leaves_are_named(path):
    with pytest.raises(TypeError, match="'w' is being traced"):
        fn.jit(lambda x: fn.save(path, {"w": x}))(1.0)
    x = fnp.ones(3)
    x.delete()
    with pytest.raises(RuntimeError, match="'w' was deleted"):
        fn.save(path, {"w": x})


@pytest.mark.parametrize("version", [1, 2])
def test_the_checkpoint_of_each_version_opens(version):
    """The fixtures are never written again: they stand for the files that users have."""
    fixture = FIXTURES / f"version_{version}.safetensors"
    tree = fn.load(fixture)
    same(tree["params"][0]["w"], [[0, 1, 2], [3, 4, 5]], np.float32)
    same(tree["params"][1], [1.5, -2], fnp.bfloat16)
    same(tree["small"], [0.5, 448], fnp.float8_e4m3fn)
    same(tree["numpy"][0], [1 + 2j], np.complex128)
    same(random.key_data(tree["key"]), [0, 42], np.uint32)
    assert type(tree["numpy"][1]) is np.int16 and tree["weak"].weak_type and tree["weak"] == 0.25
    assert tree["state"]._fields == ("count", "mu", "nu") and tree["state"].count == 3
    assert tree["values"] == [True, 7, 0.1, 2j, "text", b"\1", Path("data"), None]
    assert tree["keys"] == collections.OrderedDict({(1, "a"): collections.deque([1], 2), None: ()})
    assert fn.load(fixture, like=tree)["values"][1] == 7


def test_version_2_is_written_as_its_fixture_was(path):
    fixture = FIXTURES / "version_2.safetensors"
    tree = fn.load(fixture)
    assert tree["nothing"].dtype == fn.float0 and tree["nothing"].shape == (3,)
    assert tree["twins"] == {"a.b": 1, "a": {"b": 2}}
    fn.save(path, tree)
    entries = []
    for each in (path, fixture):
        with safetensors.safe_open(each, "numpy") as file:
            layout = json.loads(file.metadata()["tinyfn"])
        entries.append((layout["version"], layout["leaves"]))
    assert entries[0] == entries[1]


def test_equal_trees_give_equal_files(path):
    written = set()
    for _ in range(10):
        fn.save(path, {"w": fnp.ones(2), "b": np.zeros(3, np.int8), "step": 1})
        written.add(path.read_bytes())
    assert len(written) == 1


def test_arrays_pickled_by_the_first_version_open():
    matrix, weak, key = pickle.loads((FIXTURES / "arrays.pickle").read_bytes())
    same(matrix, [[0, 1, 2], [3, 4, 5]], fnp.bfloat16)
    same(random.key_data(key), [0, 42], np.uint32)
    assert isinstance(matrix, fn.Array) and weak.weak_type and weak == 0.25
