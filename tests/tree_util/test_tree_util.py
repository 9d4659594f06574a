"""Pytrees against JAX's, and tree arithmetic against NumPy on flat vectors."""

import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import tree, tree_util
from tinyfn.flatten_util import ravel_pytree


class Point(NamedTuple):
    y: Any
    x: Any


@dataclasses.dataclass
class Layer:
    weight: Any
    bias: Any
    name: str = tree.static(default="dense")


@dataclasses.dataclass
class Pair:
    first: Any
    second: Any

    def tree_flatten(self):
        return (self.second, self.first), None

    @classmethod
    def tree_unflatten(cls, data, children):
        return cls(children[1], children[0])


@dataclasses.dataclass
class Box:
    content: Any

    def tree_flatten_with_keys(self):
        return [("inside", self.content)], None

    @classmethod
    def tree_unflatten(cls, data, children):
        return cls(*children)


@dataclasses.dataclass(frozen=True)
class Options:
    factor: int


for module in (jax.tree_util, tree_util):
    module.register_dataclass(Layer)
    module.register_pytree_node_class(Pair)
    module.register_pytree_with_keys_class(Box)
    module.register_static(Options)

TREES = [
    1,
    None,
    [(), {}, None],
    {"w": [1, (2, None)], "b": {"z": 3, "a": 4}},
    {3: 1, 1: 2},
    Point(1, {"b": 2, "a": 3}),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, b=1, a=2),
    {"z": Layer({"b": 1, "a": 2}, 3, "first"), "a": Pair(4, [5]), "m": Box(6), "o": Options(7)},
]


def is_list(x):
    return isinstance(x, list)


def in_order(pairs):
    return [(repr(path), leaf) for path, leaf in pairs]


CALLS = {
    "leaves": lambda t, x: t.leaves(x),
    "leaves with is_leaf": lambda t, x: t.leaves(x, is_leaf=is_list),
    "None as a leaf": lambda t, x: t.map(lambda y: y is None, x, is_leaf=lambda y: y is None),
    "round trip": lambda t, x: t.unflatten(*reversed(t.flatten(x))),
    "counts": lambda t, x: (t.structure(x).num_leaves, t.structure(x).num_nodes),
    "map": lambda t, x: t.map(lambda a, b: a + 10 * b, x, x),
    "map over a prefix": lambda t, x: t.map(lambda a, b: b, x, t.map(lambda a: [a, a], x)),
    "paths": lambda t, x: in_order(t.leaves_with_path(x)),
    "map_with_path": lambda t, x: t.map_with_path(lambda path, a, b: len(path), x, x, is_leaf=is_list),
    "is_leaf with paths": lambda t, x: t.map_with_path(
        lambda path, a: len(path), x, is_leaf=lambda path, a: len(path) == 1, is_leaf_takes_path=True
    ),
    "reduce": lambda t, x: t.reduce(lambda a, b: (a, b), x, 0),
    "reduce_associative": lambda t, x: t.reduce_associative(lambda a, b: a + b, t.map(str, x), identity=""),
    "all": lambda t, x: t.all(t.map(lambda a: a < 3, x)),
    "broadcast": lambda t, x: t.broadcast((1, 2), (x, [x])),
    "transpose": lambda t, x: t.transpose(t.structure([0, 0]), None, [x, t.map(lambda a: -a, x)]),
}


@pytest.mark.parametrize("call", CALLS)
def test_results_and_their_order_are_those_of_jax(call):
    for x in TREES:
        assert repr(CALLS[call](tree, x)) == repr(CALLS[call](jax.tree, x))


def test_questions_about_one_level_have_the_answers_of_jax():
    def answers(util, x):
        structure = util.tree_structure(x)
        paths = [path for path, _ in util.tree_leaves_with_path(x)]
        return [
            util.is_tree_node(type(x)) and list(util.flatten_one_level(x)[0]),
            util.is_tree_node(type(x)) and in_order(util.flatten_one_level_with_keys(x)[0])[:1],
            util.all_leaves([x, 1]),
            util.treedef_is_leaf(structure),
            [child.num_leaves for child in util.treedef_children(structure)],
            util.treedef_tuple([structure, structure]) == util.tree_structure((x, x)),
            [(util.keystr(path), util.keystr(path, simple=True, separator="/")) for path in paths],
        ]

    for x in TREES:
        assert answers(tree_util, x) == answers(jax.tree_util, x)


@pytest.mark.parametrize("other", [[1], (1, 2), {"a": 1}, 3, [1, 2, 3]])
def test_mapping_over_different_structures_shows_both(other):
    with pytest.raises(ValueError, match=r"tree\.map.*\[\*, \*\]"):
        tree.map(lambda a, b: a, [1, 2], other)


def test_a_dataclass_field_that_is_not_listed_is_refused():
    with pytest.raises(ValueError, match="drop_fields"):
        tree_util.register_dataclass(dataclasses.make_dataclass("Two", ["a", "b"]), ["a"], [])


def test_registered_containers_pass_through_jit_and_grad():
    def loss(layer, options, shifted):
        return shifted(layer.weight * options.factor) * layer.bias

    shifted = tree_util.Partial(fnp.add, 1.0)
    gradient = tinyfn.jit(tinyfn.grad(loss))(Layer(2.0, 5.0, "last"), Options(3), shifted)
    assert gradient == Layer(15, 7, "last")


A = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": (2.0, None)}
B = {"w": np.full((2, 3), -0.5, np.float32), "b": (np.float32(3), None)}


def flat(x):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)])


@pytest.mark.parametrize("transform", [lambda f: f, tinyfn.jit], ids=["eager", "jit"])
def test_arithmetic_treats_a_tree_as_a_vector(transform):
    np.testing.assert_allclose(flat(transform(tree.add)(A, B, B)), flat(A) + 2 * flat(B))
    np.testing.assert_allclose(flat(transform(tree.scale)(-3, A)), -3 * flat(A))
    np.testing.assert_allclose(transform(tree.dot)(A, B), flat(A) @ flat(B))
    np.testing.assert_allclose(transform(tree.norm)(A), np.linalg.norm(flat(A)), rtol=1e-6)


def test_the_gradient_of_the_norm_is_the_unit_vector():
    np.testing.assert_allclose(flat(tinyfn.grad(tree.norm)(A)), flat(A) / np.linalg.norm(flat(A)), rtol=1e-6)


def test_dot_conjugates_its_first_argument():
    a, b = np.array([1 + 2j, 3j]), np.array([2 - 1j, 1])
    assert tree.dot([a], [b]) == np.vdot(a, b)
    np.testing.assert_allclose(tree.norm([a, 1.0]), np.sqrt(15), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_norms_of_narrow_leaves_do_not_overflow(dtype):
    assert tree.norm([fnp.full(100, 100, dtype)]) == 1000


def test_an_empty_tree_has_length_zero():
    assert tree.norm({}) == 0


def test_dot_does_not_broadcast():
    with pytest.raises(ValueError, match=r"\(3,\) and \(3, 1\)"):
        tree.dot([np.ones(3)], [np.ones((3, 1))])


def test_unravel_checks_its_vector():
    _, unravel = ravel_pytree([np.ones(2, np.float32), np.ones(1, np.int32)])
    with pytest.raises(ValueError, match="3 elements"):
        unravel(fnp.ones(4))
    with pytest.raises(TypeError, match="needs float32"):
        unravel(fnp.ones(3, "int32"))


def test_equal_layouts_give_equal_unravel_functions():
    assert len({ravel_pytree(x)[1] for x in (A, B, [A])}) == 2


def unsorted(x):
    return {"z": x, "m": collections.defaultdict(int, b=x, a=x), "a": x}


def with_custom_rule(lib, f, x):
    function = lib.custom_vjp(f)
    function.defvjp(lambda x: (f(x), unsorted(x["a"])), lambda saved, ct: (f(saved),))
    return lib.vjp(function, x)[1](x)[0]


TRANSFORMS = {
    "jit": lambda lib, f, x: lib.jit(f)(x),
    "jit by keyword": lambda lib, f, x: lib.jit(lambda **x: f(x))(**x),
    "vmap": lambda lib, f, x: lib.vmap(f)(x),
    "grad": lambda lib, f, x: lib.grad(lambda x: f(x)["z"].sum())(x),
    "aux": lambda lib, f, x: lib.grad(lambda x: (x["z"].sum(), f(x)), has_aux=True)(x)[1],
    "jvp": lambda lib, f, x: lib.jvp(f, (x,), (x,))[1],
    "jacfwd": lambda lib, f, x: lib.jacfwd(f)(x)["z"],
    "jacrev": lambda lib, f, x: lib.jacrev(f)(x),
    "linear_transpose": lambda lib, f, x: lib.linear_transpose(f, x)(x)[0],
    "eval_shape": lambda lib, f, x: lib.eval_shape(f, x),
    "checkpoint": lambda lib, f, x: lib.checkpoint(f)(x),
    "custom_vjp": with_custom_rule,
    "scan": lambda lib, f, x: lib.lax.scan(lambda carry, row: (f(carry), f(row)), x, x)[1],
    "while_loop": lambda lib, f, x: lib.lax.while_loop(lambda x: x["z"][0] < 0, f, x),
    "fori_loop": lambda lib, f, x: lib.lax.fori_loop(0, 2, lambda i, x: f(x), x),
    "cond": lambda lib, f, x: lib.lax.cond(True, f, f, x),
    "device_put": lambda lib, f, x: lib.device_put(f(lib.device_get(x))),
    "pure_callback": lambda lib, f, x: lib.pure_callback(f, x, x),
}


@pytest.mark.parametrize("lib", [tinyfn, jax], ids=["tinyfn", "jax"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_pass_and_return_dicts_with_sorted_keys(transform, lib):
    seen = []

    def f(x):
        seen.append(x)
        return unsorted(x["a"])

    result = TRANSFORMS[transform](lib, f, unsorted(lib.numpy.ones(2)))
    assert seen
    for x in [*seen, result]:
        assert (list(x), list(x["m"])) == (["a", "m", "z"], ["a", "b"])
