"""make_ir, lower and compile, the profiler, and the log of retracing."""

import inspect
import json

import numpy as np
import pytest
from checks import close, rand, wide

import tinyfn as fn
import tinyfn.numpy as fnp


def layer(w, x):
    product = x @ w
    return fnp.tanh(product)


W, X = rand(0, 64, 32), rand(1, 48, 64)


def test_make_ir_shows_the_operations_and_takes_static_arguments():
    graph, shape = fn.make_jaxpr(lambda x, n: fnp.tanh(x)[:n], static_argnums=1, return_shape=True)(X, 5)
    assert "tanh(p0)" in str(graph) and shape.shape == (5, 64) and graph.in_avals[0].shape == X.shape


def test_every_stage_has_a_text():
    lowered = fn.jit(layer).lower(fn.ShapeDtypeStruct(W.shape, W.dtype), X)
    texts = {stage: lowered.as_text(stage) for stage in lowered.stages}
    assert "contract" in texts["trace"] and "product" in texts["specialise"] and "kernel0" in texts["plan"]
    assert lowered.out_info.shape == (48, 32)
    with pytest.raises(ValueError, match="specialise"):
        lowered.as_text("hlo")


@pytest.mark.parametrize(
    ("backend", "sign"),
    [("cpu", "@tinyfn_main"), ("nv", "__shfl_xor_sync"), ("amd", "__global__"), ("metal", "threadgroup")],
)
def test_source_for_any_backend_needs_no_gpu_and_holds_none_of_the_users_text(backend, sign):
    def f(w, x):
        with fn.named_scope("</script><b>"):
            return layer(w, x)

    f.__name__ = "</script><b>"
    source = fn.jit(f).lower(W, X).as_text("source", backend=backend)
    assert sign in source and "script" not in source


def test_a_compiled_function_runs_and_reports_its_costs():
    compiled = (
        fn.jit(lambda w, scale, x: layer(w, x) @ w.T * scale, static_argnums=1).lower(W, 2, X).compile()
    )
    close(compiled(W, X), np.tanh(wide(X) @ W) @ W.T * 2)
    costs, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert 1 <= costs["flops"] / (4 * 48 * 64 * 32) < 1.05 and costs["transcendentals"] == 48 * 32
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (W.nbytes + X.nbytes, X.nbytes)
    assert 48 * 32 * 4 <= memory.temp_size_in_bytes <= costs["bytes accessed"]
    with pytest.raises(TypeError, match="compiled for"):
        compiled(W, X[:5])


def test_a_donated_argument_is_an_alias():
    assert (
        fn.jit(lambda x: x + 1, donate_argnums=0).lower(X).compile().memory_analysis().alias_size_in_bytes
        == X.nbytes
    )


def test_the_profiler_counts_each_kernel_and_names_its_line(tmp_path):
    f = fn.jit(lambda w, xs: fn.lax.map(lambda x: layer(w, x), xs))
    xs = rand(2, 7, 48, 64)
    f(W, xs)
    with fn.profiler.trace(tmp_path / "new") as profile, fn.profiler.TraceAnnotation("both"):
        results = [f(W, xs) for _ in range(2)]
    close(results[1], np.tanh(wide(xs) @ W))
    (row,) = [row for row in profile.rows if "product" in row.name]
    assert row.runs == 14 and f"test_inspection.py:{inspect.getsourcelines(layer)[1] + 1} " in row.lines[0]
    assert row.gflops * row.seconds * 1e9 / 14 == pytest.approx(2 * 48 * 64 * 32, rel=0.05)
    events = [event for event in json.loads(profile.path.read_text())["traceEvents"] if event["ph"] == "X"]
    assert {"trace", "compile", "kernel", "annotation"} <= {event["cat"] for event in events}
    (whole,) = [event for event in events if event["name"] == "both"]
    assert all(whole["ts"] <= event["ts"] <= whole["ts"] + whole["dur"] for event in events)
    assert row.name in profile.path.with_suffix(".txt").read_text()


def test_the_profiler_leaves_no_timer_in_code_when_it_is_off():
    assert "tinyfn_mark" not in fn.jit(layer).lower(W, X).as_text("source", backend="cpu")


def test_the_profiler_shows_collectives_by_device(tmp_path):
    f = fn.pmap(lambda x: fn.lax.psum(x * x, "d"), "d", backend="cpu")
    with fn.profiler.trace(tmp_path) as profile:
        f(X[:2])
    events = json.loads(profile.path.read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert {tracks[event["tid"]] for event in events if event.get("cat") == "collective"} == {
        "cpu:0",
        "cpu:1",
    }


def test_each_new_trace_is_explained(caplog):
    f = fn.jit(lambda params, n: params["w"] * n, static_argnames="n")
    with fn.explain_cache_misses():
        for params, n in [
            ({"w": W}, 2),
            ({"w": W}, 2),
            ({"w": X}, 2),
            ({"w": X}, 2.5),
            ({"w": X, "b": 1}, 2.5),
        ]:
            f(params, n=n)
    shape, static, structure = caplog.messages
    assert "params['w'] was float32[64,32], and is now float32[48,64]" in shape
    assert "static argument n was 2, and is now 2.5" in static and structure.endswith(": params['b'] is new.")


def test_a_new_function_object_a_new_container_and_a_new_device_are_explained(caplog):
    f = fn.jit(lambda xs, n: xs[0] * n, static_argnums=1)
    f([W], 2)
    with fn.explain_cache_misses():
        for _ in range(2):
            fn.jit(fn.grad(lambda x: x * x))(1.0)
        f([W], 3)
        f((W,), 3)
        f([fn.device_put(W, fn.devices("cpu")[1])], 3)
    remade, static, container, device = caplog.messages
    assert "new function object" in remade and "static argument n was 2" in static
    assert "structure" in container and "xs[0] was uncommitted" in device


def test_a_compiled_function_follows_the_profiler_checked_mode_and_autotuning(tmp_path, capsys):
    compiled = fn.jit(layer).lower(W, X).compile()
    with fn.profiler.trace(tmp_path) as profile:
        compiled(W, X)
    assert any("(layer)" in line for row in profile.rows for line in row.lines)
    logarithm = fn.jit(lambda x: fnp.log(x)).lower(1.0).compile()
    with fn.checked(), pytest.raises(FloatingPointError, match="log"):
        logarithm(-1.0)
    assert np.isnan(logarithm(-1.0))
    fn.jit(lambda x: x + 1, autotune=0.01).lower(np.ones(5000)).compile()
    assert "1/1 kernels" in capsys.readouterr().err


def test_a_compiled_function_refuses_tracers_and_a_text_an_unknown_backend():
    lowered = fn.jit(layer).lower(W, X)
    with pytest.raises(TypeError, match="cannot be transformed"):
        fn.jit(lowered.compile())(W, X)
    with pytest.raises(ValueError, match="cuda"):
        lowered.as_text(backend="cuda")


def test_a_library_functions_derivative_has_the_line_and_scope_of_its_call(tmp_path):
    @fn.named_scope("block")
    def model(w):
        with fn.named_scope("inner"):
            return sum(fn.nn.gelu(fn.nn.softmax(x @ w)).sum() for x in (X, 2 * X))

    with fn.profiler.trace(tmp_path) as profile:
        fn.jit(fn.grad(model))(W)
    lines = {line for row in profile.rows for line in row.lines[:1]}
    assert lines and all("(model, in block/inner)" in line for line in lines)


def test_the_profiler_shows_annotations_and_copies_between_host_and_gpu(tmp_path):
    with fn.profiler.trace(tmp_path) as profile, fn.profiler.TraceAnnotation("train", step=3):
        np.asarray(fn.jit(layer)(W, X))
    names = {event["name"] for event in json.loads(profile.path.read_text())["traceEvents"]}
    assert "train step=3" in names
    assert ({f"upload {W.nbytes} bytes", "download 6144 bytes"} <= names) == (fn.default_backend() != "cpu")
