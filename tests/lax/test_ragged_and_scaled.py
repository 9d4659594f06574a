"""Ragged products and exchanges, and quantised products, against Python loops and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from checks import close, rand, wide
from meshes import mesh_of

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import P, lax, nn

MATMUL = ((1,), (0,)), ((), ())


def masks(sizes, length):
    """For each vector of sizes, a row for each group that marks its positions."""
    ends = np.cumsum(sizes, -1)[..., None]
    return (np.arange(length) >= ends - sizes[..., None]) & (np.arange(length) < ends)


def test_a_ragged_free_axis_may_lie_between_others():
    a, b, sizes = rand(0, 2, 5, 3, 4), rand(1, 4, 3, 2), np.int32([[1, 0, 3], [2, 2, 9]])
    numbers = lax.RaggedDotDimensionNumbers((([3], [0]), ([], [])), [1], [1])
    expected = np.einsum("xgm,xmik,kgn->xmin", masks(sizes, 5), a, b)
    close(lax.ragged_dot_general(a, b, sizes, numbers), expected)


def test_a_ragged_summed_axis_may_lie_between_others():
    a, b, sizes = (
        rand(0, 2, 3, 5, 2, 4),
        rand(1, 2, 5, 3, 2, 6),
        np.random.default_rng(0).integers(0, 3, (2, 3, 3)),
    )
    numbers = lax.RaggedDotDimensionNumbers((([1, 2, 3], [2, 1, 3]), ([0], [0])), [2], [])
    expected = np.einsum("bxgk,bxkim,bkxin->gbmn", masks(sizes, 5), a, b)
    close(fn.jit(lax.ragged_dot_general, static_argnums=3)(a, b, sizes, numbers), expected)


def test_a_ragged_free_axis_needs_a_group_axis():
    with pytest.raises(TypeError, match="one group axis"):
        lax.ragged_dot_general(
            rand(0, 4, 3), rand(0, 3, 2), np.int32([4]), lax.RaggedDotDimensionNumbers(MATMUL, [0], [])
        )


def on_two_devices(function):
    return fn.jit(fn.shard_map(function, mesh=mesh_of(x=2), in_specs=P("x"), out_specs=P("x")))


def test_ragged_all_to_all_moves_each_slice_and_keeps_the_other_rows():
    x, out = rand(0, 2, 6, 2), rand(1, 2, 8, 2)
    starts, sizes = np.int32([[0, 1, 3, 3], [4, 0, 2, 1]]), np.int32([[1, 2, 0, 3], [2, 1, 2, 1]])
    places = np.int32([[7, 0, 0, 1], [3, 5, 6, 0]])
    arriving = sizes.reshape(2, 2, 2).swapaxes(0, 1).reshape(2, 4)
    expected = out.copy()
    for sender, k in np.ndindex(2, 4):
        rows = np.arange(sizes[sender, k])
        expected[k // 2, places[sender, k] + rows] = x[sender, starts[sender, k] + rows]
    exchange = on_two_devices(lambda *args: lax.ragged_all_to_all(*args, axis_name="x"))
    close(exchange(*map(np.concatenate, (x, out, starts, sizes, places, arriving))), np.concatenate(expected))


def test_pbroadcast_copies_one_devices_tree():
    x = np.float32([np.nan, np.inf, 3, 4])
    values, flags = on_two_devices(lambda x: lax.pbroadcast((x, x > 3), "x", 1))(x)
    assert values.tolist() == [3, 4, 3, 4] and flags.tolist() == [False, True] * 2


def test_dce_sink_can_force_a_value_to_be_computed():
    seen = []

    def function(x):
        lax.dce_sink(fn.pure_callback(lambda y: seen.append(float(y)) or y, x, x), prevent_mlir_dce=True)
        return x

    fn.jit(function)(np.float32(3)).block_until_ready()
    assert seen == [3]


def test_stage_gives_a_tracer_under_jit():
    with pytest.raises(fn.errors.ConcretizationTypeError):
        fn.jit(lambda: float(lax.stage(1.0)))()


def quantized(x, mode, global_scale):
    """The rows of `x`, rounded by ml_dtypes."""
    data, size = (ml_dtypes.float8_e4m3fn, 32) if mode == "mxfp8" else (ml_dtypes.float4_e2m1fn, 16)
    blocks, largest = wide(x).reshape(len(x), -1, size), float(ml_dtypes.finfo(data).max)
    scales = abs(blocks).max(-1, keepdims=True) / largest
    if mode == "mxfp8":
        scales = 2 ** np.ceil(np.log2(scales))
    else:
        scales = wide((scales / global_scale).astype(ml_dtypes.float8_e4m3fn)) * global_scale
    return (wide((blocks / scales).clip(-largest, largest).astype(data)) * scales).reshape(x.shape)


@pytest.mark.parametrize("mode", ["mxfp8", "nvfp4"])
def test_scaled_dot_general_quantises_its_operands_and_the_cotangent(mode):
    a, b, cotangent = rand(0, 32, 64), rand(1, 64, 32), rand(2, 32, 32)

    @fn.jit
    def both_ways(a, b, global_scale):
        configs = [nn.get_scaled_dot_general_config(mode, global_scale)] * 3
        out, pull = fn.vjp(lambda a, b: nn.scaled_dot_general(a, b, MATMUL, configs=configs), a, b)
        return out, *pull(fnp.asarray(cotangent))

    for actual, (x, y) in zip(both_ways(a, b, 0.125), [(a, b.T), (cotangent, b), (a.T, cotangent.T)]):
        close(actual, quantized(x, mode, 0.125) @ quantized(y, mode, 0.125).T, 1e-4, 1e-4)


def test_a_block_of_zeros_and_a_short_block_stay_exact():
    a = np.concatenate([np.zeros((1, 32)), [[1, 2, 3]]], 1)
    for mode in ("mxfp8", "nvfp4"):
        configs = [nn.get_scaled_dot_general_config(mode)] * 3
        close(nn.scaled_dot_general(a, a.T, MATMUL, configs=configs), [[14]])
