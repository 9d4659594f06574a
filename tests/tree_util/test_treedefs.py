"""PyTreeDef and Partial against JAX's."""

import collections
import copy
import dataclasses
import functools
import inspect
import pickle
from typing import Any

import jax
import numpy as np
import optree
import pytest

import tinyfn
from tinyfn import tree, tree_util
from tinyfn.tree_util import Partial, PyTreeDef

Point = collections.namedtuple("Point", "y x")


class Pixel(Point):
    pass


@dataclasses.dataclass
class Tagged:
    children: Any
    tag: Any = None


for module in (jax.tree_util, tree_util):
    module.register_pytree_node(Tagged, lambda x: (x.children, x.tag), lambda tag, xs: Tagged(xs, tag))

TREES = [
    1,
    None,
    (),
    (1,),
    [1, None, [], {}],
    {"b": 1, "a": (2, {2: 3, 1: 4})},
    collections.OrderedDict(b=1, a={"z": 2, "y": 3}),
    collections.defaultdict(list, b=1, a=2),
    Point(1, [2, 3]),
    Pixel(1, 2),
    Tagged([{"b": 1, "a": 2}, Tagged([])], "name"),
    Tagged([1], ["unhashable"]),
]


@pytest.mark.parametrize("x", TREES, ids=repr)
def test_a_structure_describes_itself_as_in_jax(x):
    def answers(structure):
        numbers = range(structure.num_leaves)
        folded = structure.walk(lambda children, data: (data, *children), str, numbers)
        nested = structure.walk(lambda children, data: iter(children), int, numbers)
        rebuilt = structure.from_iterable_tree(nested)
        return (
            structure,
            structure.node_data(),
            structure.children(),
            structure.compose(structure),
            folded,
            rebuilt,
        )

    assert repr(answers(tree.structure(x))) == repr(answers(jax.tree.structure(x)))


@pytest.mark.parametrize("x", TREES, ids=repr)
def test_a_structure_survives_being_taken_apart_copied_and_pickled(x):
    leaves, structure = tree.flatten(x)
    parts = structure.node_data(), structure.children()
    rebuilt = PyTreeDef.from_node_data_and_children(tree_util.default_registry, *parts)
    for each in (rebuilt, copy.deepcopy(structure), pickle.loads(pickle.dumps(structure))):
        assert isinstance(each, PyTreeDef) and each == structure and hash(each) == hash(structure)
        assert repr(each.unflatten(leaves)) == repr(jax.tree.map(lambda leaf: leaf, x))


def test_structures_are_equal_where_jax_s_are():
    def table(library):
        structures = list(
            map(library.structure, [*TREES, {"a": 1, "b": 2}, {"b": 1, "a": 2}, Tagged([1], [])])
        )
        return [[a == b for a in structures] for b in structures], all(structures), structures[0] == 1

    assert table(tree) == table(jax.tree)


def test_changing_the_keys_that_a_structure_gave_leaves_it_alone():
    structure = tree.structure({"a": 1, "b": 2})
    structure.node_data()[1].reverse()
    assert structure.unflatten([1, 2]) == {"a": 1, "b": 2}


def test_a_stored_structure_of_optree_s_serves_as_one_of_ours():
    stored = pickle.loads(pickle.dumps(optree.tree_structure({"a": 1})))
    assert tree.unflatten(stored, [5]) == {"a": 5}
    assert {stored: "found"}[tree.structure({"a": 1})] == "found"
    assert tree_util.treedef_tuple([stored]) == tree.structure(({"a": 1},))


def test_a_node_keeps_its_own_data_even_if_an_equal_one_came_before():
    tags = [tree.map(abs, Tagged([{"b": 1, "a": 2}], tag)).tag for tag in (1, 1.0, True, np.arange(2))]
    assert list(map(type, tags)) == [int, float, bool, np.ndarray]


def test_unhashable_data_tells_jit_s_traces_apart():
    scaled = tinyfn.jit(lambda x: x.children[0] * x.tag[0])
    assert [scaled(Tagged([2], [k])) for k in (3, 4, 3)] == [6, 8, 6]


@pytest.mark.parametrize("kind", [Tagged, collections.deque])
def test_a_container_cannot_be_registered_again(kind):
    with pytest.raises(ValueError, match="already"):
        tree_util.register_pytree_node(kind, lambda x: ((), None), lambda *_: None)


@pytest.mark.parametrize("inner", [functools.partial, Partial])
def test_only_the_outermost_arguments_of_a_partial_are_leaves(inner):
    f = Partial(inner(max, 5), 1, key=None)
    assert isinstance(f, functools.partial) and tree.leaves(f) == [1]
    for each in (f, copy.deepcopy(f), pickle.loads(pickle.dumps(f)), tree.map(lambda x: x, f)):
        assert (type(each), each.args, each(2), each(7)) == (Partial, (1,), 5, 7)


def test_a_partial_has_the_signature_of_the_remaining_arguments():
    assert str(inspect.signature(Partial(lambda a, b: 0, 1))) == "(b)"
