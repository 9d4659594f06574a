"""`trace`, `lower` and `compile`, and the options of jit that say where a function runs."""

import pickle

import jax
import numpy as np
import pytest
from meshes import mesh_of, on, place
from numpy.testing import assert_array_equal

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.transforms.jaxprs import eval_jaxpr

X = np.arange(8, dtype="float32").reshape(2, 4)


def scaled(x, factor, nothing, shift):
    return {"z": x["w"] * factor + shift, "a": None}


def test_each_stage_describes_the_call_as_in_jax():
    def descriptions(library):
        jitted = library.jit(scaled, static_argnums=1, donate_argnums=0)
        traced = jitted.trace({"w": X}, 3, None, shift=np.int32(1))
        lowered = traced.lower()
        found = [traced.fun_name, traced.out_avals, traced.jaxpr.in_avals]
        for stage in (traced, lowered, lowered.compile()):
            found += [stage.in_tree, stage.out_tree, stage.in_avals, stage.donate_argnums]
            found.append(library.tree.map(lambda x: (x.shape, x.dtype, x.donated), stage.args_info))
            found.append(library.tree.map(lambda x: (x.shape, x.dtype), stage.out_info))
        return list(map(repr, found))

    assert descriptions(fn) == descriptions(jax)


def test_a_trace_can_be_differentiated_and_compiled():
    weights = fnp.asarray(X)
    traced = fn.jit(lambda x: (x * x * weights).sum()).trace(fn.ShapeDtypeStruct((), "float32"))
    closed = traced.jaxpr
    assert fn.grad(lambda x: eval_jaxpr(closed.jaxpr, closed.consts, x)[0])(3.0) == 6 * X.sum()
    assert traced.lower(lowering_platforms=(fn.default_backend(),)).compile({})(3.0) == 9 * X.sum()


def test_compiled_code_tells_the_shardings_that_it_takes_and_gives():
    mesh = mesh_of(rows=2)
    x = place(X, mesh, "rows")
    compiled = fn.jit(lambda x: (2 * x, x.sum())).lower(x).compile()
    assert compiled.input_shardings == ((on(mesh, "rows"),), {})
    assert compiled.output_shardings == tuple(y.sharding for y in compiled(x))


@pytest.mark.parametrize(
    "ask",
    [
        lambda lowered: lowered.as_text("hlo"),
        lambda lowered: lowered.as_text(dialect="stablehlo"),
        lambda lowered: lowered.compiler_ir(),
        lambda lowered: lowered.compile().runtime_executable(),
    ],
)
def test_hlo_is_declined_in_favour_of_as_text(ask):
    lowered = fn.jit(fnp.tanh).lower(1.0)
    assert "tanh" in lowered.as_text(dialect=None, debug_info=False)
    with pytest.raises(NotImplementedError, match=r"HLO .*declined.* as_text"):
        ask(lowered)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (
            lambda: fn.jit(abs, compiler_options={"xla_cpu_enable_fast_math": True}),
            "xla_cpu_enable_fast_math",
        ),
        (lambda: fn.jit(abs).lower(1.0).compile({"level": 0}), "compiler_options"),
        (lambda: fn.jit(abs).trace(1.0).lower(lowering_platforms=("tpu",)), "lowering_platforms"),
        (lambda: fn.jit(abs, device=fn.devices()[0], backend="cpu"), "only one"),
        (lambda: fn.jit(abs, device="cpu"), "device must be"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused_by_name(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def test_jit_runs_on_the_device_that_it_is_given():
    first, second = fn.devices()[:2]
    captured, jitted = fn.device_put(X, first), fn.jit(fnp.negative, device=second)
    results = [jitted(x) for x in (X, captured) for _ in range(5)]
    results += [pickle.loads(pickle.dumps(jitted))(X), jitted.lower(captured).compile()(captured)]
    results.append(fn.jit(lambda: -captured, device=second)())
    for y in results:
        assert y.device == second
        assert_array_equal(y, -X)


def test_donating_an_argument_that_jit_had_to_move_does_not_overwrite_it():
    x = fnp.asarray(X)
    y = fn.jit(lambda x: x + 1, backend="cpu", donate_argnums=0)(x)
    assert y.committed and y.device.platform == "cpu"
    assert_array_equal(y, X + 1)
    assert_array_equal(x, X)


def test_a_lowered_pmap_takes_arguments_from_anywhere():
    def member(x, power, shared):
        return {"total": lax.psum(x["w"] ** power, "i") + shared}

    mapped = fn.pmap(member, "i", in_axes=(0, None, None), static_broadcasted_argnums=1)
    compiled = mapped.lower({"w": fn.ShapeDtypeStruct(X.shape, X.dtype)}, 2, X[0]).compile()
    for x in (X, fn.device_put(X, fn.devices()[1])):
        total = compiled({"w": x}, X[0])["total"]
        assert_array_equal(total, np.tile((X**2).sum(0) + X[0], (2, 1)))
        assert len(total.devices()) == 2
