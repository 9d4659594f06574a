"""Collectives with `axis_index_groups`, against the same collective on each group's members alone."""

import numpy as np
import pytest
from checks import close, rand
from meshes import mesh_of
from transforms.shard.test_collectives import MAPS

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax

REDUCTIONS = [lax.psum, lax.pmean, lax.pmax, lax.pmin]
MOVEMENTS = [
    lambda x, a, **groups: lax.all_gather(x, a, axis=1, **groups),
    lambda x, a, **groups: lax.psum_scatter(x, a, scatter_dimension=1, tiled=True, **groups),
    lambda x, a, **groups: lax.all_to_all(x, a, 1, 0, tiled=True, **groups),
]


def weighted(stack):
    """A loss in which every element of every member counts differently."""
    return (stack * np.cos(np.arange(stack.size)).reshape(stack.shape)).sum()


def group_by_group(collective, groups, stack):
    parts = [fn.vmap(lambda x: collective(x, "i"), axis_name="i")(stack[np.array(group)]) for group in groups]
    return fnp.concatenate(parts)[np.argsort(np.concatenate(groups))]


def values_and_gradient(f, stack):
    def loss(stack):
        results = f(stack)
        return sum(map(weighted, results)), results

    gradient, results = fn.jit(fn.grad(loss, has_aux=True))(stack)
    return [*results, gradient]


@pytest.mark.parametrize("groups", [[[3, 0], [1, 2]], [[2, 0, 3, 1]], [[3, 0, 1], [2]]], ids=str)
@pytest.mark.parametrize("transform", ["vmap", "pmap", "shard_map", "two mesh axes, reversed and unchecked"])
def test_each_group_acts_as_an_axis_of_its_own(transform, groups):
    collectives = REDUCTIONS + MOVEMENTS * (len({*map(len, groups)}) == 1)
    stack = rand(0, 4, 3, 8)
    found = values_and_gradient(
        MAPS[transform](lambda x, a: [f(x, a, axis_index_groups=groups) for f in collectives]), stack
    )
    expected = values_and_gradient(lambda s: [group_by_group(f, groups, s) for f in collectives], stack)
    for a, b in zip(found, expected, strict=True):
        close(a, b, 1e-5)


def test_numbers_and_booleans_are_counted_within_groups():
    def counts(flag):
        assert lax.psum(1, "i", axis_index_groups=np.arange(4).reshape(2, 2)) == 2
        return lax.psum((1, flag), "i", axis_index_groups=[[0, 1, 3], [2]])

    sizes, flags = fn.vmap(counts, axis_name="i")(np.array([True, False, True, True]))
    assert (sizes.tolist(), flags.tolist()) == ([3, 3, 1, 3], [2, 2, 1, 2])


def test_the_gradient_of_a_replicated_value_counts_every_group():
    @fn.shard_map(mesh=mesh_of(i=4), in_specs=(P(), P("i")), out_specs=P())
    def gradient(w, x):
        def loss(w):
            even = lax.psum(w, "i", axis_index_groups=[[0, 2], [1, 3]])
            uneven = lax.psum(w, "i", axis_index_groups=[[0, 2, 1], [3]])
            return lax.psum(((even + uneven) * x).sum(), "i")

        return fn.grad(loss)(w)

    assert gradient(1.0, np.float32([1, 10, 100, 1000])) == 5 * 111 + 3 * 1000


def test_groups_must_be_lists():
    with pytest.raises(TypeError, match="list of lists"):
        fn.vmap(lambda x: lax.pmax(x, "i", axis_index_groups=[0, 1]), axis_name="i")(np.ones(2))


def test_a_sum_within_groups_is_not_taken_as_equal_on_all_devices():
    def pairs(x):
        return lax.psum(x, "i", axis_index_groups=[[0, 1], [2, 3]])

    with pytest.raises(ValueError, match="may differ"):
        fn.shard_map(pairs, mesh=mesh_of(i=4), in_specs=P("i"), out_specs=P())(np.ones(4))
