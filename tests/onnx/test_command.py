"""`python -m tinyfn.onnx`."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

from tinyfn.onnx.__main__ import main

TEXT = """g (int64[n] tokens, double[?] bias) => (float[n, 3] rows, double[?] doubled) {
    rows = Gather(w, tokens)  doubled = Add(bias, bias) }"""
WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3)


def test_it_describes_a_model(model, capsys):
    main([str(model(TEXT, w=WEIGHT).path)])
    shown = capsys.readouterr().out
    assert all(
        line in shown
        for line in ["tokens: int64[n]", "doubled: float64[?]", "w: float32[4, 3]", "12 numbers"]
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a linker")
def test_c_arguments_have_the_declared_types_and_order(model, tmp_path):
    main(
        [
            str(model(TEXT, w=WEIGHT).path),
            "--to-c",
            str(tmp_path),
            "--name=f",
            "--size=n=2",
            "--size=bias:0=1",
        ]
    )
    header = (tmp_path / "f.h").read_text()
    assert re.findall(r"(int64_t|float|double) \*", header) == ["int64_t", "double", "float", "double"]
    subprocess.run(["cc", "-shared", "f.o", "-o", "f.so", "-lm"], cwd=tmp_path, check=True)
    arrays = [np.array([3, -4]), np.array([0.1]), np.zeros((2, 3), np.float32), np.zeros(1)]
    workspace = np.zeros(int(re.search(r"F_WORKSPACE_BYTES +(\d+)", header)[1]) + 64, np.uint8)
    pointers = [*(x.ctypes.data for x in arrays), workspace.ctypes.data + -workspace.ctypes.data % 64]
    ctypes.CDLL(str(tmp_path / "f.so")).f(*map(ctypes.c_void_p, pointers))
    assert (arrays[2] == WEIGHT[[3, 0]]).all() and arrays[3] == 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--size n=N --size bias:0=N"),
        (["--size=n=2", "--size=bias:0=1", "--size=m=3"], "no size 'm'"),
        (["--size=n=2", "--size=bias:0=1", "--name=no name"], "not a C identifier"),
    ],
)
def test_an_error_is_one_line(model, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        main([str(model(TEXT, w=WEIGHT).path), "--to-c", str(tmp_path / "out"), *arguments])
    assert not (tmp_path / "out").exists()
