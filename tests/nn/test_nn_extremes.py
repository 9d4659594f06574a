"""Activations and normalisers at infinities, under masks and in 16 bits, against float64 formulas."""

import numpy as np
import pytest
from checks import INF, NAN, close, eager_and_jitted, f32, rand, same, wide
from scipy import special

import tinyfn
import tinyfn.numpy as fnp
from tinyfn import nn, random

HALVES = pytest.mark.parametrize("dtype", [fnp.float16, fnp.bfloat16])
RAMPS = [nn.silu, nn.gelu, lambda x: nn.gelu(x, False), nn.mish, nn.hard_silu, nn.softplus, nn.sparse_plus]
RAMPS += [nn.squareplus, nn.relu]


def value_and_slopes(function, x):
    forward = tinyfn.jvp(function, (x,), (fnp.ones_like(x),))
    return *forward, tinyfn.grad(lambda x: function(x).sum())(x)


@eager_and_jitted
@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 1e30), (np.float16, 6e4)])
def test_smooth_ramps_become_relu_far_out(run, dtype, large):
    x = np.array([-INF, -large, large, INF], dtype)
    for value, forward, reverse in run(lambda x: [value_and_slopes(f, x) for f in RAMPS], x):
        close(value, np.maximum(x, 0), atol=1e-4)
        close([forward, reverse], [[0, 0, 1, 1]] * 2)
    assert all(np.isnan(f(NAN)) for f in RAMPS)


@eager_and_jitted
def test_bounded_activations_have_their_limits(run):
    functions = [nn.soft_sign, nn.sigmoid, nn.hard_sigmoid, nn.sparse_sigmoid, nn.hard_tanh, nn.relu6]
    functions += [nn.elu, nn.celu, nn.log_sigmoid, nn.leaky_relu]
    limits = [[-1, 1], [0, 1], [0, 1], [0, 1], [-1, 1], [0, 6], [-1, INF], [-1, INF], [-INF, 0], [-INF, INF]]
    close(run(lambda x: [f(x) for f in functions], f32(-INF, INF)), limits)
    assert all(np.isnan(f(NAN)) for f in functions)


def test_small_results_and_slopes_keep_their_digits():
    x = f32(1e2, 1e4, 1e8)
    close(nn.squareplus(-x), 2 / (wide(x) + np.sqrt(wide(x) ** 2 + 4)), atol=0)
    close(value_and_slopes(nn.soft_sign, x)[2], (1 + wide(x)) ** -2, atol=0)


@eager_and_jitted
@HALVES
def test_normalisers_of_many_16_bit_numbers_are_rounded_once(run, dtype):
    x, eps = (300 + 4 * rand(0, 100_000)).astype(dtype), float(fnp.finfo(dtype).eps)
    exact = wide(x)
    got = run(lambda x: [nn.logsumexp(x * 0), nn.logmeanexp(x * 0), nn.log_softmax(x), nn.standardize(x)], x)
    want = [np.log(x.size), 0, special.log_softmax(exact), (exact - exact.mean()) / exact.std()]
    for result, expected in zip(got, want):
        assert result.dtype == dtype
        close(result, expected, eps, 1e-3)


@eager_and_jitted
def test_standardize_with_a_mean_far_above_the_spread(run):
    for x in f32(1e6, 1e6 + 1, 1e6 + 2), np.int32([100_000, 100_001, 100_002]):
        close(run(nn.standardize, x), np.array([-1, 0, 1]) * 1.5**0.5, 1e-4)


@eager_and_jitted
def test_standardize_of_numbers_whose_squares_overflow(run):
    x = f32([1e20, 2e20, 3e20], [-1e37, 0, 1e37], [1e13, 2e13, 3e13], [1, 2, 3], [2**100] * 3)
    close(run(nn.standardize, x), np.outer([1, 1, 1, 1, 0], [-1, 0, 1]) * 1.5**0.5, 1e-4)
    gradient = run(tinyfn.grad(lambda x: nn.standardize(x)[:, 1].sum()), x)
    close(gradient[:4] * f32(1e20, 1e37, 1e13, 1)[:, None], [np.array([-1, 2, -1]) / 6**0.5] * 4, 1e-4)


@eager_and_jitted
def test_infinite_terms_share_the_gradient_of_logsumexp(run):
    value, gradient = run(tinyfn.value_and_grad(nn.logsumexp), f32(INF, 1, INF, -INF))
    same(value, INF)
    same(gradient, [0.5, 0, 0.5, 0])


def test_small_and_wide_integers_do_not_wrap():
    same(nn.hard_tanh(np.uint8([0, 1, 5])), [0, 1, 1])
    same(nn.one_hot(np.array([2**32 + 1, 1]), 2), [[0, 0], [0, 1]])


@eager_and_jitted
def test_masked_elements_and_rows_do_not_reach_the_gradient_of_standardize(run):
    x, mask = f32([1, 9, 2, 4], [5, 0, 0, 0]), np.array([[True, False, True, True], [False] * 4])
    gradient = run(tinyfn.grad(lambda x: nn.standardize(x, where=mask)[0, 0]), x)
    a, b, c = tinyfn.grad(lambda x: nn.standardize(x)[0])(f32(1, 2, 4))
    close(gradient, [[a, 0, b, c], [0] * 4])


@eager_and_jitted
def test_impossible_paths_give_logsumexp_no_nan_gradient(run):
    def total(x):
        impossible = [nn.logsumexp(x + f32(-INF, -INF)), nn.logsumexp(x, where=False), nn.logsumexp(x, b=0.0)]
        return nn.logsumexp(fnp.stack([*impossible, nn.logsumexp(x - INF, return_sign=True)[0], x]))

    close(run(lambda x: value_and_slopes(total, x), np.float32(1)), [1, 1, 1])


@eager_and_jitted
def test_a_zero_weight_has_a_gradient_and_hides_its_term(run):
    function = tinyfn.value_and_grad(lambda a, b: nn.logsumexp(a, b=b), (0, 1))
    value, (in_a, in_b) = run(function, f32(1, 2, 1e4, NAN), f32(1, 0, 0, 0))
    close(value, 1)
    close(in_a, [1, 0, 0, 0])
    close(in_b[:2], [1, np.e])


@HALVES
def test_one_hot_of_a_16_bit_float_marks_one_class(dtype):
    assert np.flatnonzero(nn.one_hot(dtype(4096), 5000)).tolist() == [4096]


@eager_and_jitted
@pytest.mark.parametrize("way", ["mask", "bias"])
def test_a_query_that_sees_no_key_gives_zeros(run, way):
    q, visible = rand(0, 3, 1, 2), np.array([[1, 1, 0], [0, 0, 0], [0, 0, 1]], bool)
    option = {way: visible if way == "mask" else np.where(visible, 0, -INF)}
    attend = lambda q: nn.dot_product_attention(q, q, q, **option)
    result, gradient = run(lambda q: (attend(q), tinyfn.grad(lambda q: attend(q)[1:].sum())(q)), q)
    close(result[1:], [0 * q[1], q[2]])
    close(gradient[:, 0], [[0, 0], [0, 0], [1, 1]])


def test_float16_attention_over_many_keys_is_their_mean():
    keys = fnp.ones((1_000_000, 1, 1), fnp.float16)
    same(nn.dot_product_attention(keys[:1], keys, keys), [[[1]]], np.float16)


@pytest.mark.parametrize("distribution", ["uniform", "normal", "truncated_normal"])
def test_16_bit_initializers_have_the_mean_and_variance_asked_for(distribution):
    dtype = fnp.bfloat16
    weights = nn.initializers.variance_scaling(500, "fan_in", distribution)(random.key(0), (500, 1000), dtype)
    assert weights.dtype == dtype
    assert abs(wide(weights).mean()) < 0.005 and abs(wide(weights).var() - 1) < 0.007


@HALVES
def test_orthogonal_weights_in_16_bits(dtype):
    q = nn.initializers.orthogonal()(random.key(0), (5, 3), dtype)
    assert q.dtype == dtype
    close(wide(q).T @ wide(q), np.eye(3), atol=0.02)
