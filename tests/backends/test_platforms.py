"""How the default backend is chosen, and what is said when one cannot start."""

import pytest
from checks import fresh_python
from native import ON_GPU

pytestmark = pytest.mark.skipif(ON_GPU, reason="these start processes that must find no GPU")
# An import of a module that is None fails, as if it were not installed.
NO_EXTRAS = "import sys; sys.modules.update(dict.fromkeys(['cuda.bindings', 'hip', 'Metal', 'pyopencl']))\n"
FIRST_USE = """
try:
    print(fnp.ones(3).sum())
except RuntimeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("chosen", "advice"),
    [
        ("nv", "pip install 'tinyfn[nv]'"),
        ("rocm", "pip install 'tinyfn[amd]'"),
        ("metal", "pip install 'tinyfn[metal]'"),
        ("opencl", "pip install 'tinyfn[opencl]'"),
        ("tpu", "TINYFN_PLATFORMS is 'tpu', but there are only cpu, nv, amd, metal, opencl."),
        ("CPU,nv", "3.0"),
    ],
)
def test_a_chosen_backend_starts_or_says_what_to_do(chosen, advice, monkeypatch):
    monkeypatch.setenv("TINYFN_PLATFORMS", chosen)
    assert " ".join(fresh_python(NO_EXTRAS + FIRST_USE)).endswith(advice)


def test_a_gpu_that_cannot_be_used_is_passed_over_with_a_warning(monkeypatch, tmp_path):
    monkeypatch.delenv("TINYFN_PLATFORMS", raising=False)
    program = f"""
import warnings
warnings.showwarning = lambda message, *_: print(message)
fn.system.GPU_SIGNS = {{"nv": ["/nowhere", {str(tmp_path)!r}], "opencl": ["/"]}}
"""
    said = " ".join(fresh_python(NO_EXTRAS + program + FIRST_USE))
    assert said.startswith("using the CPU") and "tinyfn[nv]" in said and said.endswith("3.0")
    assert "opencl" not in said
