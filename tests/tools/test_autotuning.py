"""The search, driven by a made-up clock so that no test depends on speed."""

from dataclasses import replace

import numpy as np
import pytest
from checks import close, rand, wide
from native import PROCESSOR, run_native

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.core.compile import autotuning
from tinyfn.ir import build, dtypes
from tinyfn.ir.args import Type
from tinyfn.ir.body import Body
from tinyfn.ir.ops import Op
from tinyfn.lower.kernel.schedule import kernel_of
from tinyfn.lower.target import Knobs, neighbours

ROW_SUMS = Body.of(lambda x: [build.reduce(x * x, Op.ADD, [1])], [Type((96, 200), dtypes.float32)])
BAD = Knobs(parts=-1, vector=-1, sharing=1)
TARGET = PROCESSOR.backend.target


def kernel(knobs):
    found = kernel_of(ROW_SUMS, replace(TARGET, knobs=knobs))
    return found.root, found.parts


@pytest.fixture
def only_the_bad_schedule_is_slow(monkeypatch):
    monkeypatch.setattr(autotuning._Bench, "sample", lambda self, knobs: 1 + (kernel(knobs) == kernel(BAD)))


def test_the_search_leaves_a_bad_schedule(only_the_bad_schedule_is_slow):
    assert kernel(autotuning.search(ROW_SUMS, replace(TARGET, knobs=BAD), PROCESSOR, np.inf)) != kernel(BAD)


def test_a_winner_with_a_wrong_result_is_refused(only_the_bad_schedule_is_slow, monkeypatch):
    wrong = Body(ROW_SUMS.params, [ROW_SUMS.results[0] + 1])
    monkeypatch.setattr(
        autotuning,
        "kernel_of",
        lambda body, target: kernel_of(body if target.knobs == BAD else wrong, target),
    )
    assert autotuning.search(ROW_SUMS, replace(TARGET, knobs=BAD), PROCESSOR, np.inf) == BAD


@pytest.mark.parametrize(
    "knobs", dict.fromkeys(neighbours(Knobs(), TARGET)), ids=lambda knobs: str(tuple(knobs))
)
def test_every_setting_of_a_knob_gives_the_right_answer(knobs):
    def f(a, b):
        product = build.contract(a, b, (0, 1), (1, 2), (0, 2))
        return [product * 2, build.reduce(a, Op.ADD, [1]), build.reduce(b, Op.MAX, [0])]

    a, b = (
        np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
        for shape in [(70, 300), (300, 150)]
    )
    found = run_native(Body.of(f, [Type(x.shape, dtypes.float32) for x in (a, b)]), [a, b], knobs=knobs)
    for x, y in zip(found, [a @ b * 2, a.sum(1), b.max(0)], strict=True):
        np.testing.assert_array_equal(x, y)


def test_a_tuned_function_is_right_and_is_searched_once(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TINYFN_CACHE_DIR", str(tmp_path))
    x = rand(0, 80, 80)
    close(fn.jit(lambda x: fnp.tanh(x @ x), autotune=2)(x), np.tanh(wide(x) @ x))
    assert "1/1 kernels" in capsys.readouterr().err
    monkeypatch.setattr(autotuning, "search", None)
    close(fn.jit(lambda x: fnp.tanh(x @ x), autotune=2)(x), np.tanh(wide(x) @ x))
