"""Code that LLVM does not optimise gives the bits of code that it does, so a recomputed value has one result."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from fuzz import arm
from native import MACHINES, ON_GPU, run_native

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.cpu import compiler, modules
from tinyfn.core.pytree import flatten
from tinyfn.lower.target import Knobs
from tinyfn.transforms.staging import abstract, stage

pytestmark = pytest.mark.skipif(ON_GPU, reason="the CPU has to be the default: set TINYFN_PLATFORMS=cpu")
needs_qemu = pytest.mark.skipif(bool(arm.MISSING), reason=f"needs {arm.MISSING}")


@pytest.mark.parametrize("machine", [*MACHINES, pytest.param("aarch64", marks=needs_qemu)])
@pytest.mark.parametrize("vector", [0, -1], ids=["vector", "scalar"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cold_code_rounds_as_optimised_code_does(dtype, vector, machine):
    def function(x, y):
        unary = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan", "sqrt"]
        results = [getattr(fnp, name)(x) for name in unary] + [fn.nn.sigmoid(x), lax.rsqrt(x)]
        results += [fnp.power(x, y), fnp.arctan2(x, y), x / y, x * y + x, x * x - y * y]
        return [*results, x @ y, x @ y[0], fnp.einsum("ij,ij->i", x, y), x.sum(0), x.astype(fnp.bfloat16)]

    arguments = list((np.random.default_rng(0).normal(size=(2, 37, 37)) * 3).astype(dtype))
    with fn.enable_x64():
        body = stage(
            "a test", function, flatten(tuple(arguments))[1], [abstract(x, "a test") for x in arguments]
        ).body
    found = []
    for cold in (False, True):
        with (
            arm.emulating(arm.MACHINES[0]) if machine == "aarch64" else contextlib.nullcontext(),
            mock.patch.object(modules, "_COLD_SHARE", 0),
            mock.patch.object(compiler, "_generate", wraps=compiler._generate) as spy,
        ):
            chosen = MACHINES.get(machine) or arm.MACHINES[0]
            found.append(run_native(body, arguments, chosen, knobs=Knobs(vector=vector), cold=cold))
        assert {call.args[0].optimised for call in spy.call_args_list if "fmuladd" in call.args[0].text} == {
            not cold
        }
    for optimised, cold in zip(*found, strict=True):
        np.testing.assert_array_equal(cold.astype(float), optimised.astype(float))
