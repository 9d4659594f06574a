"""odeint, against SciPy, closed forms and finite differences."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import tinyfn
from tinyfn import grad, jit, vmap
from tinyfn import numpy as jnp
from tinyfn.experimental.ode import odeint

TIMES = np.float32([0, 0.5, 2, 3])


def decay(y, t, rate):
    return -rate * y


def pendulum(y, t, drag, xp=jnp):
    return [y[1], -drag * y[1] - xp.sin(y[0]) + xp.cos(2 * t)]


def _scipy(y0, ts, drag):
    solved = solve_ivp(
        lambda t, y: pendulum(y, t, drag, np), ts[[0, -1]], y0, "DOP853", ts, rtol=1e-12, atol=1e-12
    )
    return solved.y.T


def test_a_driven_pendulum_agrees_with_scipy():
    y0, ts = np.array([2.0, 0.0]), np.linspace(1, 11, 200)
    with tinyfn.enable_x64():
        np.testing.assert_allclose(odeint(pendulum, y0, ts, 0.3), _scipy(y0, ts, 0.3), atol=5e-7)
        np.testing.assert_allclose(odeint(pendulum, y0, -ts, -0.3), _scipy(y0, -ts, -0.3), atol=5e-7)


@pytest.mark.parametrize("mode", [tinyfn.jacrev, tinyfn.jacfwd])
def test_derivatives_agree_with_finite_differences(mode):
    def loss(solve, x):
        return (solve(x[:2], x[2:5], x[5]) ** 2).sum()

    x = np.array([2.0, 0.5, 3.0, 1.5, 0.25, 0.3])
    expected = [(loss(_scipy, x + d) - loss(_scipy, x - d)) / 2e-5 for d in 1e-5 * np.eye(6)]
    with tinyfn.enable_x64():
        found = jit(mode(lambda x: loss(lambda *args: odeint(pendulum, *args), x)))(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_gradients_hold_at_an_equilibrium_and_under_fast_decay():
    def last(y0, rate):
        return odeint(lambda y, t: -rate * (y + y**3), y0, jnp.array([0.0, 3.0]), atol=1e-30)[-1]

    y0, rates = np.float32([0, 1, 1]), np.float32([2, 0.5, 12])
    of_y0, of_rate = jit(vmap(grad(last, (0, 1))))(y0, rates)
    # y / sqrt(1 + y**2) decays exponentially.
    factor = np.exp(-3.0 * rates)
    u = factor * y0 / np.sqrt(1 + y0**2)
    np.testing.assert_allclose(of_y0, factor * ((1 + y0**2) * (1 - u**2)) ** -1.5, rtol=1e-4)
    np.testing.assert_allclose(of_rate, -3 * u * (1 - u**2) ** -1.5, rtol=1e-4)


def test_second_derivatives():
    def last(x):
        return odeint(decay, 1.0, jnp.stack([0, x[1]]), x[0])[-1]

    found = jit(tinyfn.hessian(last))(np.float32([0.5, 3]))
    np.testing.assert_allclose(found, np.exp(-1.5) * np.array([[9, 0.5], [0.5, 0.25]]), rtol=1e-3)


def test_pytrees_complex_states_and_integer_arguments():
    def last(speed):
        def field(y, t, args):
            return {"turn": 1j * args["speed"] * y["turn"], "count": args["by"] * jnp.ones((2, 1))}

        ys = odeint(
            field, {"turn": 1 + 0j, "count": np.zeros((2, 1), int)}, [0, 1, 2], {"speed": speed, "by": 3}
        )
        return ys["turn"][-1].real, ys

    slope, ys = grad(last, has_aux=True)(0.7)
    np.testing.assert_allclose(ys["turn"], np.exp(0.7j * np.arange(3)), atol=1e-5)
    np.testing.assert_allclose(ys["count"][:, 1, 0], [0, 3, 6], rtol=1e-5)
    np.testing.assert_allclose(slope, -2 * np.sin(1.4), rtol=1e-4)


def test_members_fail_alone():
    found = vmap(lambda y0: odeint(lambda y, t: y * y, y0, TIMES))(np.float32([-1, 1, np.nan]))
    expected = [-1 / (1 + TIMES), [1, 2, np.nan, np.nan], [np.nan] * 4]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_field_that_turns_nan_gives_nan_from_there():
    found = odeint(lambda y, t: jnp.sqrt(1 - t), 0.0, TIMES)
    np.testing.assert_allclose(found, [0, 2 / 3 * (1 - 0.5**1.5), np.nan, np.nan], rtol=1e-5)


def test_running_out_of_steps_gives_nan():
    found = odeint(decay, 1.0, np.float32([0, 0.1, 1000, 1001]), 1.0, mxstep=20)
    np.testing.assert_allclose(found, [1, np.exp(-0.1), np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.5])
def test_a_time_that_is_not_finite_or_out_of_order_gives_nan(bad):
    found = odeint(decay, 1.0, np.float32([0, 1, bad, 2]), 1.0)
    np.testing.assert_allclose(found, [1, np.exp(-1), np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize("ts", [[0, 0, 1, 1], [1e6, 1e6 + 1, 1e6 + 2, 1e6 + 3], [2, 2, 2, 2], [2]])
def test_times_may_repeat_or_be_large(ts):
    ts = np.float32(ts)
    np.testing.assert_allclose(odeint(decay, 1.0, ts, 1.0), np.exp(ts[0] - ts), rtol=1e-5)


def test_hmax_finds_a_short_pulse():
    found = odeint(lambda y, t: jnp.where(abs(t - 50) < 0.25, 10.0, 0.0), 0.0, [0.0, 100.0], hmax=0.4)
    np.testing.assert_allclose(found, [0, 5], rtol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: odeint(decay, 1.0, 2.0, 1.0), "vector"),
        (lambda: odeint(decay, 1.0, TIMES, np.ones(2)), "a slope for each element"),
        (lambda: odeint(decay, 1.0, TIMES, 1j), "complex64"),
        (lambda: odeint(decay, 1.0, TIMES, "fast"), r"args\[0\]"),
        (lambda: odeint(decay, 1.0, TIMES, 1.0, hmax=0), "hmax"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
