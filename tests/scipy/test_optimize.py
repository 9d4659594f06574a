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
