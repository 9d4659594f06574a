"""lax's composed functions against SciPy in float64, over ranges where JAX is a weaker oracle."""

import numpy as np
import pytest
from scipy import special

import tinyfn
from tinyfn import lax

RNG = np.random.default_rng(0)
WIDE = np.geomspace(1e-18, 1e18, 300)
BOTH = np.concatenate([-WIDE, WIDE, np.linspace(-9, 9, 400)])
INSIDE = np.concatenate([BOTH[abs(BOTH) < 1], 1 - np.geomspace(1e-7, 0.5, 100)])
POSITIVE = np.concatenate([WIDE, np.linspace(0.01, 12, 400)])
SHAPES = np.exp(RNG.uniform(-4, 7, 300))
OTHERS = np.exp(RNG.uniform(-3, 5, 300))
SAMPLES = RNG.gamma(SHAPES).clip(1e-20)
FRACTIONS = RNG.beta(SHAPES, OTHERS).clip(1e-20, 0.999)

# The reference, the arguments, and the largest relative error in units of the dtype's epsilon.
CASES = {
    "exp2": (np.exp2, [np.linspace(-100, 100, 401)], 2),
    "cbrt": (np.cbrt, [BOTH], 2),
    "sinh": (np.sinh, [BOTH[abs(BOTH) < 89]], 4),
    "cosh": (np.cosh, [BOTH[abs(BOTH) < 89]], 4),
    "asinh": (np.arcsinh, [BOTH], 4),
    "acosh": (np.arccosh, [1 + POSITIVE], 4),
    "atanh": (np.arctanh, [INSIDE], 4),
    "asin": (np.arcsin, [INSIDE], 4),
    "acos": (np.arccos, [INSIDE], 4),
    "atan": (np.arctan, [BOTH], 4),
    "erf": (special.erf, [BOTH], 6),
    "erfc": (special.erfc, [BOTH[BOTH < 9]], 32),
    "erf_inv": (special.erfinv, [INSIDE[abs(INSIDE) < 0.99]], 8),
    "lgamma": (special.gammaln, [POSITIVE], 32),
    "digamma": (special.digamma, [POSITIVE], 16),
    "bessel_i0e": (special.i0e, [BOTH], 16),
    "bessel_i1e": (special.i1e, [BOTH], 16),
    "zeta": (special.zeta, [1 + OTHERS / 30, SHAPES], 32),
    "polygamma": (special.polygamma, [RNG.integers(1, 6, 300), SHAPES], 32),
    "igamma": (special.gammainc, [SHAPES, SAMPLES], 200),
    "igammac": (special.gammaincc, [SHAPES, SAMPLES], 1000),
    "betainc": (special.betainc, [SHAPES, OTHERS, FRACTIONS], 4000),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_relative_errors_are_small(name, dtype):
    reference, arguments, epsilons = CASES[name]
    arguments = [x.astype(dtype) for x in arguments]
    with tinyfn.enable_x64():
        got = tinyfn.jit(getattr(lax, name))(*arguments)
    assert got.dtype == dtype
    want = reference(*[x.astype(np.float64) for x in arguments])
    reference_error = 1e-15 if name == "lgamma" else 0  # SciPy's, near the roots at 1 and 2.
    np.testing.assert_allclose(got, want, rtol=epsilons * np.finfo(dtype).eps, atol=reference_error)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("igamma", (3.0, 5.0)),
        ("igammac", (0.4, 0.7)),
        ("betainc", (2.0, 3.0, 0.3)),
        ("betainc", (0.5, 4.0, 0.8)),
        ("zeta", (2.5, 0.7)),
    ],
)
def test_derivatives_in_every_argument_match_differences(name, point):
    reference, steps = CASES[name][0], 1e-6 * np.eye(len(point))
    want = [(reference(*(point + step)) - reference(*(point - step))) / 2e-6 for step in steps]
    with tinyfn.enable_x64():
        got = tinyfn.grad(getattr(lax, name), tuple(range(len(point))))(*point)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("z", [-2 + 0.5j, -0.3 - 1j, 2 + 0.1j])
def test_the_derivative_of_complex_acosh_matches_differences(z):
    want = (np.arccosh(z + 1e-6) - np.arccosh(z - 1e-6)) / 2e-6
    np.testing.assert_allclose(tinyfn.jvp(lax.acosh, (z,), (1 + 0j,))[1], want, rtol=1e-5)


def test_higher_derivatives_of_lgamma_are_polygammas():
    function, x = lax.lgamma, np.float32([-2.3, 0.2, 1, 30])
    for order in range(4):
        function = tinyfn.grad(function)
        np.testing.assert_allclose(
            tinyfn.vmap(function)(x), special.polygamma(order, x.astype(float)), rtol=1e-4
        )
