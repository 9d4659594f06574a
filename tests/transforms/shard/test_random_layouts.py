"""Random graphs on random meshes, with random layouts. Every device's block equals NumPy's on one device."""

import random

import numpy as np
import pytest
from fuzz import graphs
from meshes import mesh_of, on
from native import EVERYTHING

import tinyfn as fn
from tinyfn.core.array import Array, Aval
from tinyfn.core.compile import driver
from tinyfn.ir import dtypes
from tinyfn.ir.args import RangeKind
from tinyfn.ir.body import Body
from tinyfn.ir.collectives import shard
from tinyfn.ir.eval.evaluate import evaluate
from tinyfn.ir.nested import Map, Role, multi_result
from tinyfn.ir.ops import Op
from tinyfn.lower.pipeline import Options

MESHES = [{"a": 4}, {"a": 2}, {"a": 3}, {"a": 2, "b": 1, "c": 2}] + [{"a": 2, "b": 2}] * 4
EXTENTS = [1, 2, 2, 3, 4, 4, 4, 6, 8, 8, 12, 12, 16]


def random_sharding(rng, mesh, shape):
    spec, left = [()] * len(shape), list(shape)
    for name, size in rng.sample(list(mesh.shape.items()), len(mesh.shape)):
        if (fitting := [d for d, n in enumerate(left) if not n % size]) and rng.random() < 0.85:
            d = rng.choice(fitting)
            spec[d], left[d] = (*spec[d], name), left[d] // size
    return on(mesh, *spec)


def random_body(seed, mesh, constrain):
    """The same function whether or not it has constraints."""

    class Graph(graphs.Graph):
        def permute(self, x):
            sharding = random_sharding(self.rng, mesh, x.shape)
            return super().permute(shard(x, sharding._constraint(x.shape)) if constrain else x)

        def reshape(self, x):
            return (
                self.mapped(x)
                if x.ndim and self.depth < 2 and self.rng.random() < 0.4
                else super().reshape(x)
            )

        def mapped(self, x):
            shared, roles = self.pick(), (Role.SLICE, Role.WHOLE)
            types = [x.type._replace(shape=x.shape[1:]), shared.type]
            body = Body.of(lambda *xs: self.inner(xs, types), types)
            how = {"kind": RangeKind.OUTER, "block": self.rng.choice([None, None, 2])}
            rows, total = multi_result(Map((body,), roles, roles, x.shape[0], **how), [x, shared])
            self.values.append(self.small(total))
            return rows

        def reduce(self, x):
            """Sums that stay open, and linear operations on them."""
            if self.rng.random() < 0.5:
                return super().reduce(x)
            axes = self.some(x.ndim)
            a, b = (graphs.build.reduce(each, Op.ADD, axes) for each in (x, self.like(x.shape)))
            views = [super().reshape, self.permute, self.expand, self.flip, self.shrink]
            return self.small(self.rng.choice(views)(self.rng.choice([a - b, -a, a + self.like(a.shape)])))

        def inner(self, inputs, types):
            graph = Graph(self.rng, self.dtype, inputs, self.depth + 1).grown(self.rng.randrange(5))
            return [graph.like(x.shape) for x in types]

    rng = random.Random(seed)
    graph = Graph(rng, rng.choice([dtypes.float32] * 4 + [dtypes.int32, dtypes.int8]))
    graph.values.append(graph.like(graph.shape()))
    graph.grown(rng.randint(1, 12))
    return Body(graph.params, [graph.values[-1], *rng.choices(graph.values, k=rng.randrange(4))])


def check(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    mesh = mesh_of(**rng.choice(MESHES))
    body = random_body(seed, mesh, constrain=True)
    arguments = [np.asarray(data.integers(-3, 4, x.shape), x.dtype.storage) for x in body.params]
    operands = [fn.device_put(x, random_sharding(rng, mesh, x.shape)) for x in arguments]
    donated = tuple([k for k in range(len(operands)) if rng.random() < 0.3])
    with graphs.keeping_calls(rng):
        results = driver.compile_body(body, driver.placement_of(operands), Options(donated))(operands)
    expected = evaluate(random_body(seed, mesh, constrain=False), arguments)
    for node, storage, whole in zip(body.results, results, expected, strict=True):
        for block in Array(Aval(*node.type), storage).addressable_shards:
            np.testing.assert_array_equal(np.asarray(block.data), whole[block.index], strict=True)


@pytest.mark.parametrize("seed", range(2000 if EVERYTHING else 50))
def test_every_device_holds_its_block_of_the_result(seed, monkeypatch):
    monkeypatch.setattr(graphs, "EXTENTS", EXTENTS)
    check(seed)
