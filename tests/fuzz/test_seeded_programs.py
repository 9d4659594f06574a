"""The first seeds of the fuzzers that write programs on the public API. `make fuzz` runs more."""

import pytest
from native import EVERYTHING, ON_GPU

from fuzz import decisions, dynamic, growth, routines

SEEDS = range(6 if ON_GPU else 60 if EVERYTHING else 20)  # An emulated GPU compiles each kernel with g++.


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_follow_the_decisions_of_a_python_loop(seed):
    decisions.check(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_cost_grows_no_faster_than_the_job(seed):
    growth.check(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_transforms_and_decompositions_agree_with_numpy(seed):
    routines.check(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_dynamic_sizes_give_what_static_ones_do(seed):
    dynamic.check(seed)
