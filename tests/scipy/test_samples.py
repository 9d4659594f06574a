"""Statistics of samples, and vector quantization, against SciPy's."""

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.stats
from checks import INF, NAN, close, f32, rand, same, wide

import tinyfn
from tinyfn.scipy import stats
from tinyfn.scipy.cluster.vq import vq

SAMPLE = f32([3, 1, 3, 1, 2, 7], [NAN, 2, NAN, 5, NAN, 5], [0.0, -0.0, INF, INF, -1, 4])


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
@pytest.mark.parametrize("axis", [0, -1, None])
def test_ties_and_nans_are_treated_as_in_scipy(axis, nan_policy):
    options = {"axis": axis, "nan_policy": nan_policy}
    for method in ("average", "min", "max", "dense", "ordinal"):
        same(stats.rankdata(SAMPLE, method, **options), scipy.stats.rankdata(SAMPLE, method, **options))
    for keepdims in (False, True):
        same(*(lib.mode(SAMPLE, keepdims=keepdims, **options) for lib in (stats, scipy.stats)))
    close(*(lib.sem(SAMPLE[[0, 1, 0]], ddof=0, **options) for lib in (stats, scipy.stats)))


def test_nothing_has_no_mode():
    same(stats.mode([]), [NAN, 0])
    same(stats.mode([NAN, NAN], nan_policy="omit"), [NAN, 0])
    same(stats.rankdata([]), [])


def test_nan_can_be_refused():
    with pytest.raises(ValueError, match="holds NaN"):
        stats.sem(SAMPLE, nan_policy="raise")
    with pytest.raises(NotImplementedError, match="nan_policy"):
        tinyfn.jit(lambda x: stats.mode(x, nan_policy="raise"))(SAMPLE)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_poisson_entropy_is_the_sum_over_counts(dtype, tolerance):
    mu = np.array([1e-20, 1e-3, 1, 11.9, 12, 25, 39.9, 40, 100], dtype)
    log_p = scipy.stats.poisson.logpmf(np.arange(400)[:, None], wide(mu))
    with tinyfn.enable_x64(dtype is np.float64):
        close(stats.poisson.entropy(mu), -(np.exp(log_p) * log_p).sum(0), rtol=tolerance, atol=0)
    same(stats.poisson.entropy(f32(0, -1, INF, NAN)), [0, NAN, INF, NAN])


def test_vq_finds_the_nearest_code_far_from_the_origin():
    points, codes = rand(0, 30, 3) + np.float32(1e4), rand(1, 5, 3) + np.float32(1e4)
    close(vq(points, codes), scipy.cluster.vq.vq(wide(points), wide(codes)))
    same(vq([1, 9], [0, 10, 9]), [[0, 2], [1, 0]])
    with pytest.raises(ValueError, match="equally long rows"):
        vq(points, codes[:, :2])
