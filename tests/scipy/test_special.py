"""Special functions against SciPy, over wide ranges and in both precisions. JAX is inexact in several."""

import numpy as np
import pytest
import scipy.special

import tinyfn
from tinyfn.scipy import special


def spread(low, high, count=60):
    return np.geomspace(low, high, count)


def signed(x):
    return np.concatenate([-x, [0], x])


def grid(*axes):
    return np.meshgrid(*axes, indexing="ij", sparse=True)


EDGES = np.array([-np.inf, np.inf, np.nan])
LINE = np.concatenate([signed(spread(1e-12, 1e6)), np.linspace(-9, 9, 73), EDGES])
POSITIVE = np.concatenate([[0, np.inf, np.nan], spread(1e-12, 1e6), np.linspace(0.25, 45, 180)])
OFF_POLES = np.linspace(-25.3, 30.7, 113)
PROBABILITIES = np.concatenate(
    [[-1, 0, 1, 2], spread(1e-35, 0.5), 1 - spread(1e-7, 0.5), np.linspace(0.01, 0.99)]
)
PLANE = (np.linspace(-6.1, 6.2, 15)[:, None] + 1j * np.linspace(-5.3, 5.1, 14)).ravel()
SIZES = spread(1e-3, 1e6, 14)

# The name, the arguments, and the error allowed in units of the dtype's epsilon: relative, then absolute.
CASES = [
    *[(name, [LINE], 8, 0) for name in ("erf", "expit", "i0e", "i1e")],
    *[(name, [LINE], 100, 0) for name in ("erfc", "erfcx", "ndtr", "dawsn")],
    ("log_ndtr", [LINE[~(LINE > 10)]], 100, 0),
    *[(name, [np.linspace(-88, 88, 53)], 8, 0) for name in ("i0", "i1")],
    *[(name, [PROBABILITIES], 8, 0) for name in ("ndtri", "logit", "entr")],
    *[(name, [POSITIVE], 16, 0) for name in ("exp1", "gammaln")],
    ("sici", [POSITIVE], 16, 2),
    ("digamma", [POSITIVE[POSITIVE != 0]], 16, 2),
    ("spence", [POSITIVE[POSITIVE != np.inf]], 16, 2),
    ("expi", [np.concatenate([POSITIVE, -POSITIVE])], 128, 2),
    ("expn", grid([0, 1, 2, 5, 40], POSITIVE), 32, 0),
    *[(name, [np.concatenate([OFF_POLES, spread(1e-12, 34)])], 200, 0) for name in ("gamma", "factorial")],
    ("gammasgn", [np.concatenate([OFF_POLES, [0, -0.0, -1, np.inf]])], 0, 0),
    *[(name, [PLANE], 200, 32) for name in ("gamma", "loggamma")],
    ("wofz", [PLANE], 100, 0),
    ("betaln", grid(SIZES[:7], SIZES[:7]), 16, 16),
    ("comb", grid(np.arange(-1.0, 30), np.arange(-1.0, 12)), 200, 0),
    ("poch", grid([-3, -2.5, 0, 0.5, 7, 1e5], [-2, 0, 0.25, 1, 4]), 200, 0),
    ("zeta", grid([1.1, 2, 7.5, 20], spread(0.1, 30, 9)), 32, 0),
    *[
        (name, grid(spread(0.01, 300, 12), spread(1e-3, 400, 15)), 1000, 0)
        for name in ("gammainc", "gammaincc")
    ],
    ("betainc", grid(SIZES[:9], SIZES[:9], [0, 0.01, 0.3, 0.5, 0.9, 1]), 1000, 8),
    *[(name, grid([0, 1e-9, 0.5, 3], [-1, 0, 1e-9, 0.7, 4]), 16, 1) for name in ("rel_entr", "kl_div")],
    *[(name, grid([0, 1e-9, 0.5, 3], [-2, -1e-9, 0, 0.5]), 32, 0) for name in ("boxcox", "boxcox1p")],
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "arguments", "relative", "absolute"), CASES, ids=[case[0] for case in CASES]
)
def test_against_scipy(name, arguments, relative, absolute, dtype):
    arguments = [x.astype(np.result_type(dtype, 1j if x.dtype.kind == "c" else 1)) for x in arguments]
    limits = np.finfo(dtype)
    with tinyfn.enable_x64(dtype is np.float64), np.errstate(all="ignore"):
        got = np.asarray(tinyfn.jit(getattr(special, name))(*arguments))
        exact = getattr(scipy.special, name)(*(x.astype(np.result_type(x, np.float64)) for x in arguments))
        expected = np.asarray(exact).astype(got.dtype)
    np.testing.assert_allclose(got, expected, relative * limits.eps, absolute * limits.eps + 4 * limits.tiny)


def test_betaln_keeps_its_digits_when_one_argument_is_huge():
    b = spread(1, 1e30)
    expected = np.log(2 / (b * (b + 1) * (b + 2)))
    np.testing.assert_allclose(special.betaln(3, b), expected, rtol=1e-6)
    with tinyfn.enable_x64():
        np.testing.assert_allclose(special.betaln(b, 3), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "name", ["log_ndtr", "erfcx", "dawsn", "ndtri", "logit", "spence", "exp1", "expi", "gamma"]
)
def test_derivatives_against_differences_of_scipy(name):
    x = np.array([0.03, 0.25, 0.5, 0.9]) * (1 if name in ("ndtri", "logit") else 4)
    x = np.concatenate([x, [0, -1, -20]]) if name in ("log_ndtr", "erfcx", "dawsn") else x
    reference, h = getattr(scipy.special, name), 1e-6
    with tinyfn.enable_x64():
        slopes = tinyfn.vmap(tinyfn.grad(getattr(special, name)))(x)
    np.testing.assert_allclose(slopes, (reference(x + h) - reference(x - h)) / (2 * h), rtol=1e-6)


def test_the_slope_of_log_ndtr_holds_far_into_the_tail():
    x = -spread(10, 1e15, 15).astype(np.float32)
    expected = np.sqrt(2 / np.pi) / scipy.special.erfcx(-x.astype(np.float64) / np.sqrt(2))
    np.testing.assert_allclose(tinyfn.vmap(tinyfn.grad(special.log_ndtr))(x), expected, rtol=1e-5)


MISUSES = [
    (ValueError, "real numbers", lambda: special.gammaln(1j)),
    (TypeError, "erf.*list", lambda: special.erf([1.0])),
    (NotImplementedError, "exact=True", lambda: special.factorial(3, exact=True)),
    (ValueError, "integer order", lambda: special.polygamma(1.5, 2.0)),
    (ValueError, "series_order", lambda: special.log_ndtr(1.0, -1)),
    (ValueError, "n >= 0", lambda: special.bernoulli(-1)),
]


@pytest.mark.parametrize(("error", "message", "call"), MISUSES)
def test_misuse_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
