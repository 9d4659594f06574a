"""The disk cache is keyed on the traced body. Whatever could change the code must miss, and nothing else."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from checks import close, f32, fresh_python, same, same_with_sign
from meshes import mesh_of

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn.backends.cpu.backend import CpuBackend
from tinyfn.backends.cpu.host import HOST
from tinyfn.core.compile.cache import built
from tinyfn.lower import pipeline

X = f32(1, -2, 3)


@pytest.fixture
def lowerings(tmp_path, monkeypatch):
    """Has an entry for each program that was lowered, with a cache that starts empty."""
    monkeypatch.setenv("TINYFN_CACHE_DIR", str(tmp_path))
    found = []
    monkeypatch.setattr(pipeline, "observers", [lambda stage, _: found.extend([stage] * (stage == "plan"))])
    return found


def afresh(f, *args, **options):
    """As in a new process: only the disk remembers."""
    fn.clear_caches()
    return fn.jit(lambda *xs: f(*xs), **options)(*args)


def test_a_warm_start_lowers_nothing(lowerings):
    for _ in range(2):
        close(afresh(fn.grad(lambda x: fn.nn.softplus(x).sum()), X), 1 / (1 + np.exp(-X)))
    assert len(lowerings) == 1


def with_slope(slope):
    f = fn.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
    return f


def scanned(**options):
    return lambda x: fn.lax.scan(lambda c, _: (c + x, c), x, **options)[1].ravel()[:3]


NAN_BITS = np.array([0x7FC00000, 0xFFC00000], np.uint32)
DIFFERENT = {
    "a constant": [(lambda x: x * 2, X * 2), (lambda x: x * 3, X * 3)],
    "a constant's last bit": [
        (lambda x: x * 0 + 1, X * 0 + 1),
        (lambda x: x * 0 + 1.0000001, X * 0 + f32(1.0000001)),
    ],
    "the sign of zero": [(lambda x: x * 0.0, X * 0.0), (lambda x: x * -0.0, X * -0.0)],
    "the sign of NaN": [
        (lambda x, c=c: fnp.copysign(x, float(c)), np.copysign(X, c)) for c in NAN_BITS.view("f4")
    ],
    "the order of operands": [(lambda x: x - 1, X - 1), (lambda x: 1 - x, 1 - X)],
    "the order of results": [
        (lambda x: (x + 1, x + 2), (X + 1, X + 2)),
        (lambda x: (x + 2, x + 1), (X + 2, X + 1)),
    ],
    "a slice": [(lambda x: x[:2] + 1, X[:2] + 1), (lambda x: x[1:] + 1, X[1:] + 1)],
    "a loop's direction": [(scanned(length=4), X), (scanned(length=4, reverse=True), 4 * X)],
    "a loop's length": [(scanned(length=n, reverse=True), n * X) for n in (4, 5)],
    "a constant in a branch": [
        (lambda x, c=c: fn.lax.cond(x[0] > 0, lambda: x * c, lambda: x), X * c) for c in (2, 3)
    ],
    "a custom rule": [(fn.grad(lambda x, s=s: with_slope(s)(x).sum()), X * 0 + s) for s in (2.0, 3.0)],
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_another_body_misses(name, lowerings):
    for f, expected in DIFFERENT[name] * 2:
        same_with_sign(afresh(f, X), np.asarray(expected, np.float32))
    assert len(lowerings) == 2


def test_another_setting_misses(lowerings):
    def third(x):
        return x / fnp.asarray(3.0, float)

    for wide in (False, True) * 2:
        with fn.enable_x64(wide):
            same(afresh(third, 1.0), np.array(1, "f8" if wide else "f4") / 3)
    assert np.isnan(np.asarray(afresh(fnp.log, X))[1])
    for _ in range(2):
        with fn.checked(), pytest.raises(FloatingPointError, match="NaN in log"):
            afresh(fnp.log, X)
    assert len(lowerings) == 4


def test_a_cached_check_names_the_new_line(lowerings):
    def first(x):
        return fnp.log(x)

    def second(x):
        return fnp.log(x)

    for f in (first, second):
        with fn.checked(), pytest.raises(FloatingPointError, match=f.__name__):
            afresh(f, X)
    assert len(lowerings) == 1


def test_donation_misses(lowerings):
    x = fnp.array(X)
    afresh(fnp.exp, fnp.array(X), donate_argnums=0)
    afresh(fnp.exp, x)
    same(x, X)
    assert len(lowerings) == 2


def test_cached_code_calls_the_new_callbacks_in_their_places(lowerings):
    for first, second in [(np.cos, np.sin), (np.sin, np.cos), (np.exp, np.exp)]:
        found = afresh(
            fn.vmap(lambda x: fn.pure_callback(first, x, x) - 2 * fn.pure_callback(second, x, x)), X
        )
        close(found, first(X) - 2 * second(X))
    assert len(lowerings) == 1


def test_axes_whose_names_print_alike_stay_apart(lowerings):
    class Name:
        def __repr__(self):
            return "name"

    x, (outer, inner) = np.arange(4.0).reshape(2, 2), (Name(), Name())
    for axis, name in [(0, outer), (1, inner)]:
        summed = fn.vmap(fn.vmap(lambda v: fn.lax.psum(v, name), axis_name=inner), axis_name=outer)
        same(afresh(summed, x), np.broadcast_to(x.sum(axis, keepdims=True), x.shape))


def test_another_layout_or_mesh_misses(lowerings):
    x = np.arange(16.0).reshape(4, 4)
    layouts = [(mesh_of(a=2), fn.P("a")), (mesh_of(a=2), fn.P(None, "a")), (mesh_of(a=4), fn.P("a"))]
    for mesh, spec in layouts * 2:
        found = afresh(lambda x: x - x.sum(0), fn.device_put(x, fn.NamedSharding(mesh, spec)))
        same(found, x - x.sum(0))
        assert found.sharding.spec == spec
    assert len(lowerings) == 3


def test_another_target_or_chip_misses(lowerings):
    body, target = fn.make_ir(fnp.exp)(X).staged.body, HOST.target(2)
    backends = [CpuBackend(HOST, x) for x in (target, HOST.target(3), replace(target, cache_bytes=4096))]
    backends += [
        CpuBackend(HOST._replace(cpu="generic"), target),
        CpuBackend(HOST._replace(features=""), target),
    ]
    for backend in backends * 2:
        built(pipeline.compile(body, backend))
    assert len(lowerings) == len(backends)


def test_another_process_hits_and_another_compiler_source_misses(tmp_path, monkeypatch):
    shutil.copytree(Path(fn.__file__).parent, tmp_path / "tinyfn")
    monkeypatch.setenv("TINYFN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    program = """
        from tinyfn.lower import pipeline
        stages = []
        pipeline.observers.append(lambda stage, _: stages.append(stage))
        step = fn.vmap(lambda x: fn.lax.scan(lambda c, _: (fn.nn.relu(c) / 4, None), x, length=2)[0])
        print(fn.jit(step)(np.float32([32]))[0], "plan" in stages)
    """
    assert [fresh_python(program) for _ in range(2)] == [["2.0", "True"], ["2.0", "False"]]
    rules = tmp_path / "tinyfn/lower/graph/simplify.py"
    rules.write_text(rules.read_text().replace("(1 / c.arg.value)", "(2 / c.arg.value)"))
    assert fresh_python(program) == ["8.0", "True"]
