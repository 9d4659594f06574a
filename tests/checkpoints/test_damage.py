"""A damaged file raises, or loads as it was saved."""

import json
import zlib

import ml_dtypes
import numpy as np
import pytest
import safetensors

import tinyfn as fn
import tinyfn.numpy as fnp


def contents(tree):
    leaves, structure = fn.tree.flatten(tree)
    described = [(type(x), getattr(x, "weak_type", None), np.asarray(x)) for x in leaves]
    return structure, [(*kind, x.dtype, x.shape, x.tobytes()) for *kind, x in described]


@pytest.mark.parametrize(
    "tree",
    [
        {"a": fnp.array([123.456]), "c": np.int32([7]), "e": np.zeros((0, 2), np.int8), "step": 1234},
        np.array([1, 2], ml_dtypes.float8_e5m2),
    ],
    ids=["tree", "float8"],
)
def test_no_flipped_bit_changes_what_is_loaded(tmp_path, tree):
    path = tmp_path / "run"
    fn.save(path, tree)
    whole, expected = path.read_bytes(), contents(tree)
    with path.open("r+b", buffering=0) as file:
        for bit in range(8 * len(whole)):
            damaged = bytearray(whole)
            damaged[bit // 8] ^= 1 << bit % 8
            file.seek(0)
            file.write(damaged)
            try:
                loaded = fn.load(path)
            except ValueError:
                continue
            assert contents(loaded) == expected, damaged


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (np.float32(123.456).tobytes(), bytes(4), "the leaf 'w' is damaged.*crc32"),
        (b'"shape":[2,1]', b'"shape":[1,2]', r"the leaf 'w' is damaged.*shape is \[1, 2\], but was \[2, 1\]"),
        (b'"F32"', b'"I32"', "the leaf 'w' is int32, but its metadata says float32"),
        (b"1234", b"1235", "metadata is damaged: it does not match its checksum"),
        (b'version\\":2', b'version\\":1', "metadata is damaged: it does not match its checksum"),
        (b'"tinyfn"', b'"tinyfo"', "metadata is damaged.*'tinyfo'"),
    ],
)
@pytest.mark.parametrize("with_like", [False, True])
def test_damage_is_named(tmp_path, old, new, message, with_like):
    path, tree = tmp_path / "run", {"w": fnp.array([[123.456], [1]]), "step": 1234}
    fn.save(path, tree)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=f"run: .*{message}"):
        fn.load(path, tree if with_like else None)


def test_a_tensors_checksum_is_that_of_its_bytes_in_the_file(tmp_path):
    x = np.arange(4.0).reshape(2, 2)
    fn.save(
        tmp_path / "run", [x.T, x.astype(">f4"), x + 1j, x.astype(ml_dtypes.float4_e2m1fn), fn.random.key(1)]
    )
    with safetensors.safe_open(tmp_path / "run", "numpy") as file:
        entries = json.loads(file.metadata()["tinyfn"])["leaves"]
    stored = safetensors.deserialize((tmp_path / "run").read_bytes())
    assert {name: int(entry["crc32"], 16) for name, entry in entries.items()} == {
        name: zlib.crc32(tensor["data"]) for name, tensor in stored
    }


def empty_tensor(shape, dtype="F32"):
    return json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, 0]}})


def with_layout(text):
    return json.dumps({"__metadata__": {"tinyfn": text}})


def version_1(tree, **leaves):
    return with_layout(json.dumps({"version": 1, "tree": tree, "leaves": leaves}))


LEAF = {"type": "leaf", "name": "x"}
ABSURD = {
    "deep header": ("[" * 200_000, "not a safetensors file"),
    "deep entry": ('{"w":' + "[" * 200_000, "not a safetensors file"),
    "no object": ("3", "not a safetensors file"),
    "negative size": (empty_tensor([-1]), "not a safetensors file"),
    "size that overflows": (empty_tensor([2**62, 4]), "not a safetensors file"),
    "huge and empty": (empty_tensor([0, 2**62, 2**62]), "'w' has the shape"),
    "beyond 63 bits": (empty_tensor([0, 2**64 - 1]), "'w' has the shape"),
    "many axes": (empty_tensor([0] * 65, "F8_E5M2"), "'w' has the shape"),
    "deep layout": (with_layout("[" * 200_000), "metadata is damaged"),
    "layout of another kind": (with_layout("[1]"), "metadata is damaged"),
    "version as text": (with_layout('{"version": "1"}'), "version '1'"),
    "unknown boolean": (version_1(LEAF, x={"type": "bool", "text": "Trud"}), "metadata is damaged"),
    "lost leaf": (version_1({"type": "none"}, x={"type": "int", "text": "1"}), "each leaf once"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_header_raises_value_error(tmp_path, name):
    header, message = ABSURD[name]
    (tmp_path / "run").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    with pytest.raises(ValueError, match=f"run: .*{message}"):
        fn.load(tmp_path / "run")
