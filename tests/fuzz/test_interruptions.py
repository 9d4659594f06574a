"""The first seeds of the programs that are interrupted, or fail to allocate. `make fuzz` runs many more."""

import pytest
from native import ON_GPU

from fuzz import interruptions


@pytest.mark.parametrize("seed", range(4 if ON_GPU else 40))
def test_a_disturbed_call_raises_and_the_next_is_right(seed):
    interruptions.check(seed)
