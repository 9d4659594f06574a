"""`load` gives each leaf to its own place, with its own value, or raises."""

import enum
import itertools
import math
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
from checks import same

import tinyfn as fn
import tinyfn.numpy as fnp


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


@pytest.mark.parametrize(
    "items",
    [
        [("a.b", 1), ("a", {"b": 2}), ("a.b_", 3)],
        [(1, 1), ("1", 2), ("1_", 3)],
        [("", 1), ("_", 2), ("__", 3)],
        [("__metadata__", 1), ("__metadata___", 2)],
        [(None, 1), ("None", 2)],
        [("a", [1]), ("a.0", 2)],
    ],
    ids=str,
)
def test_leaves_that_spell_one_name_keep_their_keys(path, items):
    for saved, wanted in itertools.product(itertools.permutations(items), repeat=2):
        fn.save(path, OrderedDict(saved))
        for kind in (dict, OrderedDict):
            assert fn.load(path, fn.tree.map(lambda _: 0, kind(wanted))) == dict(items)


def test_other_containers_match_if_they_spell_the_names(path):
    fn.save(path, {"a.b": 1, "a.b_": 2, "c": {"0": 3}})
    assert fn.load(path, {"a": {"b": 0, "b_": 0}, "c": [0]}) == {"a": {"b": 1, "b_": 2}, "c": [3]}


def test_a_name_that_could_mean_either_leaf_raises(path):
    fn.save(path, {"a.b.c": 1, "a": {"b.c": 2}})
    with pytest.raises(ValueError, match=r"'a\.b\.c' stands for 2"):
        fn.load(path, {"a.b": {"c": 0}, "a": {"b": {"c": 0}}})
    safetensors.numpy.save_file({"a.b": np.ones(1), "a.b_": np.zeros(1)}, path)
    with pytest.raises(ValueError, match=r"'a\.b' stands for 1 of the file's leaves and 2"):
        fn.load(path, {"a.b": np.ones(1), "a": {"b": np.ones(1)}})


def test_keys_that_print_alike_lose_no_leaf(path):
    red = enum.Enum("Colour", "RED").RED
    tree = {red: 1, "Colour.RED": 2}
    fn.save(path, tree)
    assert fn.load(path, {"Colour.RED": 0, red: 0}) == tree
    with pytest.raises(ValueError, match=r"not all different.*like="):
        fn.load(path)
    with pytest.raises(ValueError, match="same type and str"):
        fn.save(path, {red: 1, enum.Enum("Colour", "RED").RED: 2})


@fn.tree_util.register_pytree_node_class
class Fields:
    def __init__(self, **fields):
        self.fields = fields

    def tree_flatten(self):
        return tuple(self.fields.values()), tuple(self.fields)

    @classmethod
    def tree_unflatten(cls, names, values):
        return cls(**dict(zip(names, values)))


def test_a_class_that_names_its_children_in_its_static_data(path):
    fn.save(path, [Fields(mean=1, variance=2)])
    assert fn.load(path, [Fields(mean=0, variance=0)])[0].fields == {"mean": 1, "variance": 2}
    with pytest.raises(ValueError, match="Fields has the order 'mean', 'variance' in the file"):
        fn.load(path, [Fields(variance=0, mean=0)])


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (200, "int8"), (-1, "uint8"), (-1, "uint32"), (2**31, "int32"), (10**400, "int32"),
        (1e300, "float32"), (1e-60, "float32"), (2.0**24 + 1, "float32"), (1.7e9 + 0.5, "float32"),
        (70_000.0, "float16"), (257.0, "bfloat16"), (0.1, "bfloat16"), (math.inf, "float8_e4m3fn"),
        (1e300j, "complex64"),
    ],
    ids=lambda x: str(x)[:20],
)  # fmt: skip
def test_a_number_that_its_model_cannot_hold_raises(path, number, dtype):
    fn.save(path, {"x": number})
    for model in (fnp.zeros((), dtype), fn.ShapeDtypeStruct((), dtype)):
        with pytest.raises(ValueError, match=f"'x' is .* which {dtype} in `like` cannot hold"):
            fn.load(path, {"x": model})
    assert fn.load(path, {"x": type(number)()}) == {"x": number}


@pytest.mark.parametrize(
    ("number", "dtype"), [(math.pi, "float32"), (1e-3 * 0.9**7, "float32"), (1j / 3, "complex64")]
)
def test_a_fraction_is_rounded_to_single_precision_with_a_warning(path, number, dtype):
    fn.save(path, {"x": number})
    with pytest.warns(UserWarning, match="'x' is .* rounded"):
        same(fn.load(path, {"x": fnp.zeros((), dtype)})["x"], np.array(number, dtype), dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_moments_widen_into_an_optimisers_state_and_do_not_narrow(path, dtype):
    params = fnp.array([0.1, -3], dtype)
    narrow, wide = fn.optim.adam(0.1, mu_dtype=dtype), fn.optim.adam(0.1)
    state = narrow.update(params, narrow.init(params))[1]
    fn.save(path, state)
    same(fn.load(path, wide.init(params))[0].mu, np.asarray(state[0].mu, np.float32), np.float32)
    fn.save(path, wide.init(params))
    with pytest.raises(ValueError, match=f"float32.* in the file, but {dtype}"):
        fn.load(path, state)


def test_a_number_that_its_model_holds_takes_its_dtype(path):
    numbers = [-128, 2**32 - 1, True, 0.1, 3e-4, float(np.float32(math.pi)), -math.inf, math.nan, 0.1 + 2j]
    dtypes = ["int8", "uint32", "bool", "float32", "float32", "float32", "float16", "bfloat16", "complex64"]
    fn.save(path, numbers)
    for x, number, dtype in zip(fn.load(path, [fnp.zeros((), d) for d in dtypes]), numbers, dtypes):
        assert x.dtype == dtype and x.tobytes() == np.array(number, dtype).tobytes()


@pytest.mark.parametrize("x", [np.array([2**40 + 1]), np.array([1 + 2.0**-40]), np.float64(1e300)], ids=str)
def test_64_bits_are_kept_or_refused_without_x64(path, x):
    for save in (fn.save, lambda path, tree: safetensors.numpy.save_file({"x": np.asarray(tree["x"])}, path)):
        save(path, {"x": x})
        for like in (None, {"x": x}, {"x": fn.ShapeDtypeStruct(x.shape, x.dtype)}):
            same(fn.load(path, like)["x"], x, x.dtype)
        with pytest.raises(ValueError, match=r"64\[.*32\["):
            fn.load(path, {"x": fnp.zeros_like(x)})


def test_a_tree_is_its_own_model_in_any_byte_order_and_with_float0(path):
    tree = [np.ones(2, ">f4"), fn.grad(lambda n: 1.0 * n.sum(), allow_int=True)(fnp.arange(3))]
    fn.save(path, tree)
    for swapped, nothing in (fn.load(path), fn.load(path, tree)):
        same(swapped, [1, 1], np.float32)
        assert (nothing.shape, nothing.dtype) == ((3,), fn.float0)
    fn.save(path, fnp.asarray(tree[1]))
    assert fn.load(path, fnp.asarray(tree[1])).dtype == fn.float0
