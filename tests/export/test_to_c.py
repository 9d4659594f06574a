"""Exported functions, called from C and C++ programs that have no Python."""

import collections
import ctypes
import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import rand
from from_c import HAS_ARM, TARGETS, called_from_c, leaves_in_c, run
from fuzz import exports
from native import EVERYTHING
from toolchains import missing

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.backends.cpu import steps
from tinyfn.export import to_c

W = rand(0, 70, 33)


def assert_as_eager(f, *arguments, **options):
    """Without `jit`, NumPy computes most of the expected values."""
    expected = leaves_in_c(f(*(fn.tree.map(fnp.asarray, arguments))))
    for found, wanted in zip(called_from_c(f, *arguments, like=expected, **options), expected, strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-4 * np.abs(wanted).max(initial=0))
        else:
            np.testing.assert_array_equal(found, wanted)


def everything(key, x):
    """A gradient, a loop of each kind, a branch, random numbers, an FFT, a sort and decompositions."""
    key, other = fn.random.split(key)
    step = lambda h, row: (fnp.tanh(h + row @ W), None)
    slope = fn.grad(lambda x: lax.scan(step, fnp.zeros(33), x)[0].sum())(x)
    square = x[:5, :5] @ x[:5, :5].T + fnp.eye(5)
    halvings = lax.while_loop(lambda s: s[0] > 1e-3, lambda s: (s[0] / 2, s[1] + 1), (abs(x).sum(), 0))[1]
    return (
        other,
        slope + fn.random.normal(key, x.shape),
        lax.cond(halvings > 3, fnp.fft.rfft, lambda x: 0 * fnp.fft.rfft(x), x),
        fnp.argsort(x[0]),
        fnp.linalg.eigvalsh(square),
        fnp.linalg.cholesky(square),
        fnp.sin(1e9 * x[0, :3].round()) ** 2.5 > 0.5,
    )


def test_loops_gradients_random_numbers_and_routines():
    assert_as_eager(everything, fn.random.key(3), rand(1, 9, 70))


def test_aarch64_under_qemu():
    if not HAS_ARM:
        missing("needs qemu-user and gcc-aarch64-linux-gnu")
    assert_as_eager(everything, fn.random.key(3), rand(1, 9, 70), target="aarch64", threads=2)


@pytest.mark.parametrize("target", TARGETS)
def test_each_level_of_x86_needs_only_the_c_library(target):
    f = lambda x: (fnp.round(x @ W), fnp.floor(x).astype(fnp.float16), x % 0.3)
    assert_as_eager(f, 4 * rand(1, 3, 70).round(1) + 0.05, target=target)


@pytest.mark.parametrize("seed", range(60 if EVERYTHING else 4))
def test_random_programs(seed):
    exports.check(seed)


def test_results_that_take_no_computing_and_empty_arrays():
    def f(x, unused, empty):
        y = x + 1
        return x, y, y, fnp.asarray(W), fnp.asarray(W[0, :2]), 3, empty * 2, None

    assert_as_eager(f, rand(1, 5), 1.0, np.zeros((0, 3), np.float32))
    assert_as_eager(lambda: fnp.arange(4))
    assert_as_eager(lambda x: (), 1.0)


def test_leaves_come_in_the_order_of_tree_leaves(tmp_path):
    Pair = collections.namedtuple("Pair", "second first")
    f = lambda p, q: {"z": p["b"] - p["a"], "y": q.first / q.second}
    arguments = {"b": rand(1, 2), "a": np.asfortranarray(rand(2, 3, 2))}, Pair(2.0, np.float64(3))
    assert_as_eager(f, *arguments)
    text = to_c(f, *arguments, path=tmp_path / "new" / "folder", name="g").header.read_text()
    assert re.findall(r"/\* (.*: .*) \*/", text) == [
        "p['a']: float32[3, 2]",
        "p['b']: float32[2]",
        "q.second: float32[]",
        "q.first: float32[]",
        "result['y']: float32[]",
        "result['z']: float32[3, 2]",
    ]


def test_a_loop_that_is_too_long_to_optimise(monkeypatch):
    monkeypatch.setattr(steps, "_LONG_LOOP", 0)
    assert_as_eager(
        lambda x: lax.fori_loop(0, 3, lambda k, h: fnp.where(h > 0, h @ W @ W.T / 40, k), x), rand(1, 70)
    )


def test_several_exports_share_a_library_and_many_threads_call_them(tmp_path):
    x = rand(1, 300, 70)
    functions = {"one": (lambda x: fnp.tanh(x @ W), 1), "work": (lambda x: fnp.cos(2 * x) @ W, 3)}
    done = {name: to_c(f, x, path=tmp_path, name=name, threads=n) for name, (f, n) in functions.items()}
    for name in done:
        symbols = [line.split() for line in run("nm", f"{name}.o", cwd=tmp_path).decode().splitlines()]
        assert [each[-1] for each in symbols if each[-2].isupper() and each[-2] != "U"] == [name]
        assert not [each for each in symbols if each[-2] == "b" or "alloc" in each[-1]]
    run("cc", "-shared", "-Wl,-z,defs,-z,text", "one.o", "work.o", "-lm", "-o", "both.so", cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "both.so"))

    def call(number):
        name, given, result = (
            list(done)[number % 2],
            x * np.float32(number / 20),
            np.empty((300, 33), np.float32),
        )
        workspace = np.empty(done[name].workspace_bytes + 64, np.uint8)
        addresses = given.ctypes.data, result.ctypes.data, workspace.ctypes.data + -workspace.ctypes.data % 64
        library[name](*map(ctypes.c_void_p, addresses))
        expected = np.tanh(given @ W) if name == "one" else np.cos(2 * given) @ W
        np.testing.assert_allclose(result, expected, atol=1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(200)))


def test_any_text_stays_a_comment_in_c_and_cpp(tmp_path):
    keys = ["*/ #error", "/*", "a\n#error\\", "??/", "\u202e\xe9", "a b", "a_b", "class", "*\\\n/", "", "/*/"]
    dtypes = [
        bool,
        "int8",
        "uint16",
        "bfloat16",
        "float16",
        "float8_e5m2",
        "complex64",
        "int32",
        "f4",
        "f4",
        "f4",
    ]
    tree = {key: fnp.zeros(2, dtype) for key, dtype in zip(keys, dtypes)}
    to_c(lambda workspace: workspace, tree, path=tmp_path, name="f")
    (tmp_path / "main.c").write_text(
        '#include "f.h"\n#include "f.h"\nint main(void) { return !(size_t)&f; }\n'
    )
    for compiler in (["cc", "-std=c99"], ["c++", "-std=c++11", "-x", "c++"]):
        strict = "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wno-address", "-include", "stddef.h"
        run(*compiler, *strict, "main.c", "-x", "none", "f.o", cwd=tmp_path)


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("aarch64-macos", b"\xcf\xfa\xed\xfe\x0c\0\0\x01"),
        ("x86-64-v3-macos", b"\xcf\xfa\xed\xfe\x07\0\0\x01"),
        ("x86_64-windows", b"\x64\x86"),
    ],
)
def test_other_systems_get_their_own_format(target, start, tmp_path):
    code = to_c(lambda x: fnp.sin(x @ W), W.T, path=tmp_path, name="f", target=target, threads=2).object_file
    assert code.read_bytes().startswith(start) and W.tobytes() in code.read_bytes()


def on_mesh(f):
    mesh = fn.make_mesh((2,), ("data",), devices=fn.devices("cpu")[:2])
    return fn.shard_map(f, mesh=mesh, in_specs=fn.P("data"), out_specs=fn.P())


REFUSED = {
    "a callback,": lambda x: fn.pure_callback(np.sin, x, x),
    "callback": lambda x: lax.scan(lambda c, row: (fn.debug.print("{}", row), c), None, x),
    "LAPACK geev": lambda x: fnp.linalg.eigvals(x),
    "LAPACK getrf on a 40 by 40": lambda x: fn.vmap(fnp.linalg.inv)(fnp.stack([x, x])),
    "collective over the mesh axis 'data', for psum": lambda x: on_mesh(lambda x: lax.psum(x, "data"))(x),
    "callback that raises": lambda x: x[x > 0].max(),
}  # fmt: skip


@pytest.mark.parametrize("what", REFUSED)
def test_what_needs_python_is_refused_by_name_and_line(what, tmp_path):
    line = inspect.getsourcelines(REFUSED[what])[1]
    with pytest.raises(ValueError, match=rf"{what}.*test_to_c.py:{line} "):
        to_c(REFUSED[what], fnp.eye(40), path=tmp_path / "out", name="f")
    assert not list(tmp_path.iterdir())


def test_an_unused_callback_and_a_sum_over_a_vmap_are_no_obstacle():
    def f(x):
        fn.pure_callback(np.sin, x, x)
        return fn.vmap(lambda row: row - lax.pmean(row, "rows"), axis_name="rows")(x), x[x > 0].sum()

    assert_as_eager(f, rand(1, 4, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": x}, "not a C identifier") for x in ["", "1f", "a-b", "../f", "f\n", "\xe9", None]),
        *(
            ({"name": x}, "reserves")
            for x in ["int", "class", "main", "sinf", "exp", "free", "memcpy", "__f", "uint8_t"]
        ),
        ({"target": "riscv"}, "x86-64-v3"),
        *(({"threads": x}, "threads must") for x in [0, 1.5, True, 10**6]),
    ],
)
def test_wrong_options_are_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        to_c(fnp.sin, 1.0, path=tmp_path, **{"name": "f", **options})
    assert not list(tmp_path.iterdir())


def test_sizes_must_be_fixed_and_closed_over_arrays_known(tmp_path):
    export = lambda f, x: to_c(f, x, path=tmp_path, name="f")
    with pytest.raises(ValueError, match="depends on the data"):
        export(lambda x: x[x > 0], W)
    with pytest.raises(ValueError, match="symbolic size"):
        export(fnp.sin, fn.ShapeDtypeStruct(fn.export.symbolic_shape("n"), "float32"))
    with pytest.raises(TypeError, match=r"to_c's example x\['mode'\] needs an array"):
        export(lambda x: 1, {"w": W, "mode": "fast"})
    with pytest.raises(ValueError, match="traced value"):
        fn.jit(lambda w: export(lambda x: x * w, 1.0))(W)
    assert not list(tmp_path.iterdir())
