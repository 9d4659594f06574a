"""Bessel functions, Fresnel integrals, Owen's T and spherical harmonics against SciPy, and their derivatives."""

import numpy as np
import pytest
import scipy.special
from checks import INF, NAN, close, f32, wide

import tinyfn
from tinyfn.scipy import special

X = f32(0, 1e-10, -0.3, 0.99, 1, 2.4048256, -7, 24.9, 25.1, 39, 41, 1234.567, NAN)


def difference(f, x, step=1e-6):
    return (np.asarray(f(wide(x) + step)) - np.asarray(f(wide(x) - step))) / (2 * step)


def slope(f, x):
    return tinyfn.jvp(f, (x,), (np.ones_like(x),))[1]


def test_bessel_functions_of_every_order():
    def expected(x):
        return scipy.special.jv(np.arange(41)[:, None], x)

    got = special.bessel_jn(X, v=40)
    close(got, expected(wide(X)), atol=3e-7)
    close(got[:, :5], expected(wide(X[:5])), atol=1e-37)
    close(slope(lambda x: special.bessel_jn(x, v=40), X), difference(expected, X), atol=3e-7)


def test_fresnel_integrals_keep_their_phase():
    x = np.append(X, f32(1e30, -INF))
    close(special.fresnel(x), scipy.special.fresnel(np.clip(wide(x), -1e30, 1e30)), rtol=1e-6, atol=0)
    close(slope(special.fresnel, x)[0][:12], difference(scipy.special.fresnel, X[:12])[0], atol=1e-4)


def test_owens_t_in_its_tails_and_at_its_limits():
    h, a = np.meshgrid(f32(0, 1e-3, -1, 4, 11, INF, NAN), f32(0, 1e-8, -0.5, 1, 3, 1e4, -INF, NAN))
    close(special.owens_t(h, a), scipy.special.owens_t(wide(h), wide(a)), rtol=2e-5, atol=0)
    close(
        slope(lambda h: special.owens_t(h, a), h)[:5],
        difference(lambda h: scipy.special.owens_t(h, wide(a)), h)[:5],
    )
    close(
        slope(lambda a: special.owens_t(h, a), a)[:5],
        difference(lambda a: scipy.special.owens_t(wide(h), a), a)[:5],
    )


def test_harmonics_of_high_degree_and_near_the_poles():
    n, m = np.int32([[0, 0], [1, 1], [3, -3], [4, -2], [2, 3], [5, 0], [300, 0], [500, 200]]).T[..., None]
    theta = f32(1e-3, 0.5, np.pi / 2, 2, 3.14, 4)
    ours, theirs = (
        lambda theta, lib=lib: lib.sph_harm_y(n, m, theta, 0.25) for lib in (special, scipy.special)
    )
    close(tinyfn.jit(special.sph_harm_y)(n, m, theta, 0.25), theirs(wide(theta)), atol=5e-5)
    close(slope(ours, theta)[:6], difference(theirs, theta)[:6])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "v >= 0", lambda: special.bessel_jn(1.0, v=-1)),
        (ValueError, "real numbers", lambda: special.fresnel(1j)),
        (TypeError, "integers", lambda: special.sph_harm_y(1.5, 0, 1, 1)),
        (NotImplementedError, "diff_n", lambda: special.sph_harm_y(1, 0, 1, 1, diff_n=1)),
    ],
)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
