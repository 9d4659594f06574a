"""BFGS on problems whose minimum is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinyfn
import tinyfn.numpy as fnp
from tinyfn.scipy.optimize import minimize


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_each_member_of_a_map_reaches_the_end_of_rosenbrocks_valley():
    with tinyfn.enable_x64():
        starts = fnp.array([[-1.2, 1, 1], [0, 0, 0], [3, -2, 5]])
        found = tinyfn.jit(tinyfn.vmap(lambda x: minimize(rosenbrock, x, method="BFGS", tol=1e-9)))(starts)
        assert found.success.all() and found.nit.max() < 100
        assert_allclose(found.x, 1, atol=1e-8)


def test_a_gradient_converges_after_float32_values_stop_changing():
    matrix = np.float32([[3, 1], [1, 2]])
    found = minimize(lambda x: 1000 + x @ matrix @ x / 2 - x[0], fnp.array([4.0, -7]), method="BFGS")
    assert found.success
    assert_allclose(found.x, [0.4, -0.2], atol=1e-5)
    assert_allclose(found.hess_inv, np.linalg.inv(matrix), atol=0.05)


def test_a_step_into_nan_is_shortened():
    found = minimize(lambda x: (50 * x - fnp.log(x)).sum(), fnp.ones(1), method="BFGS", tol=1e-3)
    assert_allclose(found.x, 0.02, rtol=1e-4)


def test_the_status_says_why_it_stopped():
    short = minimize(rosenbrock, fnp.zeros(2), method="BFGS", options={"maxiter": 2})
    unbounded = minimize(fnp.sum, fnp.zeros(2), method="BFGS")
    assert (short.success, short.status, short.nit) == (False, 1, 2)
    assert (unbounded.success, unbounded.status) == (False, 3)


def test_an_error_names_the_argument():
    with pytest.raises(ValueError, match="method='CG'"):
        minimize(rosenbrock, fnp.zeros(2), method="CG")
    with pytest.raises(TypeError, match="disp"):
        minimize(rosenbrock, fnp.zeros(2), method="BFGS", options={"disp": True})


def test_a_value_that_is_not_finite_is_no_minimum():
    assert not minimize(lambda x: (x * x).sum() + np.nan, fnp.zeros(2), method="BFGS").success


def test_very_steep_and_very_flat_bowls():
    @tinyfn.jit
    def search(scale):
        return minimize(
            lambda x: scale * fnp.cosh(x - 1).sum(), fnp.array([0.0, 3]), method="BFGS", tol=scale * 1e-4
        )

    for scale in (1e-25, 1e25):
        assert_allclose(search(scale).x, 1, atol=1e-3)


def test_16_bit_unknowns_stay_16_bit():
    found = minimize(lambda x: ((x - 2) ** 2).sum(), fnp.array([0, 100], "float16"), method="BFGS")
    assert found.x.dtype == "float16" and found.x.tolist() == [2, 2]


def test_the_derivative_of_a_minimum_does_not_depend_on_the_start():
    def results(c, start):
        found = minimize(lambda x: (fnp.exp(x) - c * x).sum(), start, method="BFGS")
        return fnp.stack([found.x[0], found.fun])

    for jacobian in (tinyfn.jacfwd, tinyfn.jacrev):
        slopes = tinyfn.jit(jacobian(results))
        for start in (0, np.log(2)):
            assert_allclose(slopes(2.0, np.float32([start])), [0.5, -np.log(2)], rtol=1e-4)


def test_a_search_that_is_cut_short_has_the_derivative_of_its_steps():
    def one_step(start):
        return minimize(lambda x: x @ x / 4, start, method="BFGS", options={"maxiter": 1}).x[0]

    assert_allclose(tinyfn.grad(one_step)(fnp.ones(1)), [0.5])
