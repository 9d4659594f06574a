"""Kernel density estimates against SciPy's, and under the transforms."""

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import tinyfn
from tinyfn.scipy.stats import gaussian_kde
from tinyfn.test_util import check_grads

DATA = np.float32(np.random.default_rng(0).normal(size=(2, 20)).cumsum(0))
WEIGHTS = np.arange(1, 21, dtype=np.float32)
POINTS = np.float32([[0, 1, -2, 40], [0.5, 1, 3, 0]])


@pytest.mark.parametrize(
    ("bandwidth", "weights", "shift"),
    [(None, None, 0), ("silverman", WEIGHTS, 0), (0.3, WEIGHTS, 1e4), (lambda kde: 4 / kde.n, None, 0)],
)
def test_densities_and_integrals_are_scipys(bandwidth, weights, shift):
    data, points = DATA + np.float32(shift), POINTS + np.float32(shift)
    ours = gaussian_kde(data, bandwidth, weights)
    theirs = scipy.stats.gaussian_kde(np.float64(data), bandwidth, weights)
    assert_allclose(ours.inv_cov, theirs.inv_cov, rtol=1e-4)
    assert_allclose(ours.logpdf(points), theirs.logpdf(points), rtol=1e-4)
    assert_allclose(ours(points[:, 0]), theirs(points[:, 0]), rtol=1e-4)
    assert_allclose(ours.integrate_kde(ours), theirs.integrate_kde(theirs), rtol=1e-4)
    bell = points[:, 1], np.eye(2)
    assert_allclose(ours.integrate_gaussian(*bell), theirs.integrate_gaussian(*bell), rtol=1e-4)
    assert ours.pdf([np.inf, 0]) == 0


def test_an_interval_is_accurate_in_both_tails():
    ours = gaussian_kde(DATA[0].tolist())
    ours.set_bandwidth(0.5)
    theirs, mirrored = (scipy.stats.gaussian_kde(np.float64(x), 0.5) for x in (DATA[0], -DATA[0]))
    assert_allclose(ours.integrate_box([-np.inf], [0.3]), theirs.integrate_box_1d(-np.inf, 0.3), rtol=1e-5)
    assert_allclose(ours.integrate_box_1d(5, 6), mirrored.integrate_box_1d(-6, -5), rtol=1e-4)


def test_draws_are_jaxs():
    expected = jax.jit(lambda: jax.scipy.stats.gaussian_kde(DATA).resample(jax.random.key(1), (5,)))()
    kde, key = gaussian_kde(DATA), tinyfn.random.key(1)
    assert_allclose(kde.resample(key, (5,)), expected, atol=1e-5)
    assert kde.resample(key, (3, 4)).shape == (2, 3, 4)


def test_an_estimate_passes_through_transforms():
    estimates = tinyfn.vmap(gaussian_kde)(DATA)
    got = tinyfn.jit(tinyfn.vmap(lambda kde: kde(POINTS[1])))(estimates)
    assert_allclose(got, [scipy.stats.gaussian_kde(x)(POINTS[1]) for x in DATA], rtol=1e-4)

    def both(data, bandwidth, weights):
        kde = gaussian_kde(data, bandwidth, weights)
        return kde.logpdf(0.5), kde.integrate_box_1d(0, np.inf)

    with tinyfn.enable_x64():
        check_grads(both, (np.float64(DATA[0]), 0.4, np.float64(WEIGHTS)), 1, modes=["rev"])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("transpose", lambda: gaussian_kde(DATA.T)),
        ("weights", lambda: gaussian_kde(DATA, weights=[1, 2])),
        ("bw_method", lambda: gaussian_kde(DATA, "wide")),
        ("real numbers", lambda: gaussian_kde(DATA * 1j)),
        ("points", lambda: gaussian_kde(DATA)(np.ones(3))),
        ("one dimension", lambda: gaussian_kde(DATA).integrate_box_1d(0, 1)),
    ],
)
def test_misuse_is_named(message, call):
    with pytest.raises(ValueError, match=message):
        call()
