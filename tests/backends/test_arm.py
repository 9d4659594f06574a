"""Code for AArch64 gives the evaluator's answers."""

import pytest
from fuzz import arm
from fuzz.cases import Case
from native import EVERYTHING, ON_GPU

pytestmark = [
    pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu"),
    pytest.mark.skipif(
        bool(arm.MISSING), reason=f"needs {arm.MISSING}: on Debian, qemu-user and gcc-aarch64-linux-gnu"
    ),
]


@pytest.mark.parametrize("seed", range(1000 if EVERYTHING else 24))
def test_a_random_program_is_right_under_qemu(seed):
    arm.check(Case.of(seed))
