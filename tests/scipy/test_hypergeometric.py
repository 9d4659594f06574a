"""1F1 and 2F1 against SciPy and exact rational sums, in each of the regions that their methods divide."""

import math
from fractions import Fraction

import numpy as np
import scipy.special
from checks import INF, NAN, close, wide

import tinyfn
from tinyfn.scipy import special

# Arrays of one shape share a compiled function.
SIZE = 200


def columns(points):
    return [np.resize(column, SIZE) for column in np.float32(points).T]


def agree(name, points):
    args = columns(points)
    close(
        getattr(special, name)(*args), getattr(scipy.special, name)(*map(wide, args)), rtol=1e-6, atol=1e-37
    )


def test_hyp1f1_is_scipys():
    rng = np.random.default_rng(0)
    agree("hyp1f1", rng.uniform([-20, -5, -60], [20, 20, 40], (SIZE, 3)))
    far = [(0.5, 1.5, -1e30), (3, 1, -800), (0.5, 100, -1e4), (1, 1e4, 1e4), (1e6, 2, 1e-4), (1, 2, 1e3)]
    agree("hyp1f1", [*far, (-1000, 1, 5), (-1, 1, 1), (-2, -3, 4), (1, -2, 1), (2, 3, 0), (NAN, 1, 0)])


def test_hyp2f1_is_scipys():
    rng = np.random.default_rng(0)
    agree("hyp2f1", rng.uniform([-5, -5, -2, -4], [5, 5, 8, 1], (SIZE, 4)))
    logarithmic = [(1, 1, 2, -1e6), (0.5, 0.5, 1, 1 - 2**-24), (2, 3, 7, 0.999), (1, 2, 2.5, -50)]
    at_one = [(1, 1, 2, 1), (1, 1, 3, 1), (-3, 2, 4, 1), (-3, 5, 4, 1), (-3, 9, 4, 1), (0.5, 2, 40, 1)]
    agree("hyp2f1", [*logarithmic, *at_one, (-2, 2, 3, 5), (2, 1, 1, 3), (1, 1, -1, 0.5)])


def test_hyp2f1_at_extremes_where_scipy_fails():
    got = special.hyp2f1(*columns([(1, 1, 2, -1e30), (1, 1, 1e4, 0.999)]))[:2]
    close(got, [math.log(1e30) / 1e30, 1 + 0.999e-4 + 2e-8], rtol=1e-6, atol=0)


def test_what_is_not_real_is_nan_and_an_infinity_has_its_sign():
    close(special.hyp2f1(*columns([(1, 2, 3.5, 2), (-0.5, 2, 1, 1)]))[:2], [NAN, -INF])


def test_a_sum_that_cancels_is_right_or_nan():
    def exact(n, b, c, x):
        term = total = Fraction(1)
        for k in range(-n):
            term *= Fraction(x) * (n + k) * (b + k) / ((c + k) * (k + 1))
            total += term
        return float(total)

    points = [
        (n, b, c, x) for n in (-20, -90) for b in (3, 70) for c in (2, 30) for x in (0.25, 0.875, 1.125)
    ]
    got = np.asarray(special.hyp2f1(*columns(points)))[: len(points)]
    known, expected = ~np.isnan(got), np.float32([min(max(exact(*p), -3e38), 3e38) for p in points])
    close(np.clip(got[known], -3e38, 3e38), expected[known], rtol=2e-6, atol=0)
    assert math.ceil(len(points) / 2) <= known.sum() < len(points)


def test_derivatives_match_differences_also_where_the_series_ends():
    a, b, x = columns([(0, 1.5, 3), (-2, 1, -4), (2, 2, -9), (-20.5, 2, 30), (0.5, 1.5, -1e4)])
    in_a, in_x = tinyfn.grad(lambda a, x: special.hyp1f1(a, b, x).sum(), (0, 1))(a, x)
    (a, b, x), f, h = map(wide, (a, b, x)), scipy.special.hyp1f1, 1e-5
    close(in_a, (f(a + h, b, x) - f(a - h, b, x)) / (2 * h), atol=0)
    close(in_x, (f(a, b, x + h) - f(a, b, x - h)) / (2 * h), atol=0)
