"""A transformer learns the same under every layout, and its lowered programs move and keep only what they should."""

import functools
import math

import pytest
from checks import close, rand
from meshes import block_shapes, exchanges, lowered_programs, mesh_of, place
from transformer import LAYOUTS, LENGTH, SHAPES, optimizer, train

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.ir.args import Across

WEIGHTS = sum(map(math.prod, SHAPES.values()))


@functools.cache
def trained(layout):
    """The losses, weights and optimiser state, and the programs that were lowered for the step."""
    fn.clear_caches()
    with lowered_programs() as programs:
        results = train(layout)
    return *results, [program for program in programs if len(program.external) > 3 * len(SHAPES)]


def sent(program):
    """The kind of each exchange, and how many elements a device puts in."""
    return [(step.host.collective.kind, step.buffers[0].size) for step in exchanges(program.steps)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_losses_equal_those_on_one_device_and_the_step_compiles_once(layout):
    expected, (losses, _, _, programs) = trained(None)[0], trained(layout)
    assert expected[-1] < expected[0] / 4
    close(losses, expected, 1e-4)
    assert len(programs) == 1


def test_a_data_parallel_step_exchanges_only_its_gradients_and_loss_all_at_once():
    assert sent(trained("data-parallel")[-1][0]) == [(Across.GATHER, WEIGHTS + 1)]


def test_a_tensor_parallel_step_sums_activations_twice_each_way():
    steps = list(exchanges(trained("data by tensor")[-1][0].steps))
    assert [x.host.collective.axis.name for x in steps if not x.buffers[0].size % LENGTH] == ["model"] * 4


def test_a_fully_sharded_step_keeps_a_quarter_of_the_weights_and_the_state():
    _, params, state, (program,) = trained("fully sharded")
    for x in (x for x in fn.tree.leaves((params, state)) if x.ndim):
        assert block_shapes(x) == {(x.shape[0] // 4, *x.shape[1:])}
    floats = [buffer.size for buffer in program.external if buffer.dtype.is_float and buffer.size > 1]
    assert sum(floats) == 3 * WEIGHTS // 4  # With two moments. The results take over the arguments' memory.


def test_with_a_large_batch_a_fully_sharded_step_gathers_weights_and_scatters_gradients():
    def descend(w, v, x):
        gradients = fn.grad(lambda w, v: fnp.sin(fnp.tanh(x @ w) @ v).mean(), (0, 1))(w, v)
        return w - gradients[0], v - gradients[1]

    mesh = mesh_of(data=4)
    with lowered_programs() as programs:
        fn.jit(descend)(*(place(rand(0, *shape), mesh, "data") for shape in [(8, 12), (12, 8), (256, 8)]))
    assert sent(programs[-1]) == [(Across.GATHER, 24)] * 2 + [(Across.ALL_TO_ALL, 96)] * 2


def test_state_and_updates_follow_weights_of_one_shape_and_different_layouts():
    mesh = mesh_of(i=4)
    params = [place(rand(0, 8, 8), mesh, "i"), place(rand(1, 8, 8), mesh, None, "i")]
    moments = fn.jit(optimizer.init)(params)[0]
    updated = fn.jit(lambda params: [2 * w.T + 3 * w for w in params])(params)
    for tree in (moments.mu, moments.nu, updated):
        assert [x.sharding for x in tree] == [x.sharding for x in params]


def test_a_recurrent_gradient_is_summed_after_the_loop():
    def loss(w, batch):
        def member(xs):
            return fn.lax.scan(lambda h, x: (fnp.tanh(w @ h + x), None), xs[0], xs)[0].sum()

        return fn.vmap(member)(batch).sum()

    w, batch, gradient = rand(0, 3, 3), rand(1, 8, 5, 3), fn.jit(fn.grad(loss))
    with lowered_programs() as programs:
        found = gradient(w, place(batch, mesh_of(data=4), "data"))
    close(found, gradient(w, batch))
    (exchange,) = exchanges(programs[-1].steps)
    assert exchange in programs[-1].steps
