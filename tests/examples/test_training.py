"""The examples that train or sample get the right answer, and save their plots."""

import re

import matplotlib.image
import numpy as np
import pytest
import scipy.linalg
from checks import close
from native import EVERYTHING

import tinyfn as fn
import tinyfn.numpy as fnp


def numbers(pattern, text):
    return list(map(float, re.findall(pattern.replace("#", r"(-?\d+\.\d+)"), text)))


def is_drawn(path):
    return matplotlib.image.imread(path).std() > 0.05


def test_digits_shows_progress_and_classifies_held_out_images(run):
    done = run("digits")
    assert "training: 100%" in done.stderr
    last_line = re.fullmatch(r"test accuracy: (\d+\.\d)%", done.stdout.splitlines()[-1])
    assert float(last_line[1]) >= 97


@pytest.mark.skipif(not EVERYTHING, reason="slow: `make test-all` runs it")
def test_the_residual_network_reaches_its_target_on_both_libraries(run):
    lines = run("resnet", "--epochs", 1, "--batches", 25, "--target", 0.5).stdout.splitlines()
    found = [re.fullmatch(r"(\w+): (\d+\.\d)% in \d+\.\d s, at epoch 1", line) for line in lines]
    assert [each[1] for each in found] == ["tinyfn", "jax"]
    assert abs(float(found[0][2]) - float(found[1][2])) < 2


def test_maml_adapts_better_than_random_weights(run, tmp_path):
    output = run("maml", "--steps", 1500).stdout
    assert numbers("# with MAML", output)[0] < numbers("# from random", output)[0] / 4
    assert is_drawn(tmp_path / "maml.png")


def test_hmc_finds_the_exact_moments(run, tmp_path):
    output = run("hmc", "--plot", "banana.png").stdout
    close(numbers("mean #", output), [0, 0], atol=0.06)
    close(numbers("deviation #", output), [2, np.sqrt(1 + 2 * 2**4 / 16)], rtol=0.05)
    assert is_drawn(tmp_path / "banana.png")


def test_the_neural_ode_learns_the_pendulum(run, tmp_path):
    assert numbers("swing: #", run("neural_ode").stdout)[0] < 0.25
    assert is_drawn(tmp_path / "neural_ode.png")


def test_the_adaptive_solver_and_its_gradient_match_the_matrix_exponential(example):
    matrix, start = np.array([[-0.1, 2], [-1, -0.3]]), np.array([1.0, 0.5])

    def solution(speed):
        return example("neural_ode").solve(lambda y: speed * matrix @ y, fnp.asarray(start), 2.0)

    exact = scipy.linalg.expm(2 * matrix) @ start
    close(solution(1.0)[0], exact, atol=5e-3)
    close(fn.jacrev(solution, has_aux=True)(1.0)[0], 2 * matrix @ exact, atol=2e-2)
    assert solution(5.0)[1] > 2 * solution(1.0)[1]


def test_the_controller_balances_the_pendulum_from_c(run):
    lines = run("controller").stdout.splitlines()
    degrees = [int(line.split()[2]) for line in lines if "degrees from the top" in line]
    assert degrees[0] > 170 and abs(degrees[-1]) < 9 and lines[-1] == "The pendulum is balanced."
