"""Exports a function, and calls it from a C program whose buffers lie against guard pages."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tinyfn as fn
from tinyfn.backends.cpu.host import HOST

ARM_COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
HAS_ARM = all(map(shutil.which, [ARM_COMPILER, QEMU]))
_LEVELS = {"x86-64": "+sse2", "x86-64-v2": "+sse4.2", "x86-64-v3": "+avx2", "x86-64-v4": "+avx512bw"}
# The targets whose code this machine can run.
TARGETS = [None, *(level for level, feature in _LEVELS.items() if feature in HOST.features.split(","))]


def run(*command, cwd, given=b""):
    done = subprocess.run(list(map(str, command)), cwd=cwd, input=given, capture_output=True, timeout=120)
    assert done.returncode == 0, (done.returncode, done.stderr.decode())
    return done.stdout


def _data(x):
    """A leaf as C holds it."""
    x = fn.numpy.asarray(x)
    if fn.dtypes.issubdtype(x.dtype, fn.dtypes.prng_key):
        words = np.asarray(fn.random.key_data(x), np.uint64)
        return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])
    return np.asarray(x)


def leaves_in_c(tree):
    return [_data(x) for x in fn.tree.leaves(tree)]


def called_from_c(f, *arguments, like, target=None, threads=1, guard_start=False):
    """The results' leaves, which have the types of the arrays in `like`. Only libc and libm are linked."""
    inputs = leaves_in_c(arguments)
    buffers = [f"input({x.nbytes}, {guard_start:d})" for x in inputs]
    buffers += [
        f"guarded({size}, {guard_start:d})" for size in [*(x.nbytes for x in like), "F_WORKSPACE_BYTES"]
    ]
    lines = [f"Guarded b{k} = {text};" for k, text in enumerate(buffers)]
    lines.append(f"f({', '.join(f'(void *)b{k}.data' for k in range(len(buffers)))});")
    lines += [f"print(b{len(inputs) + k});" for k in range(len(like))] + [
        f"check_beside(b{len(buffers) - 1});"
    ]
    is_arm = target == "aarch64" and HOST.triple.startswith("x86")
    compiler, start = ([ARM_COMPILER, "-static"], [QEMU]) if is_arm else (["cc", "-nodefaultlibs"], [])
    with tempfile.TemporaryDirectory() as folder:
        fn.export.to_c(f, *arguments, path=folder, name="f", target=target, threads=threads)
        main = f'#include "from_c.h"\n#include "f.h"\nint main(void) {{ {" ".join(lines)} }}\n'
        Path(folder, "main.c").write_text(main)
        run(*compiler, "-I", Path(__file__).parent, "main.c", "f.o", "-lm", "-lc", cwd=folder)
        printed = run(*start, "./a.out", cwd=folder, given=b"".join(x.tobytes() for x in inputs))
    ends = np.cumsum([0, *(x.nbytes for x in like)])
    assert ends[-1] == len(printed)
    return [np.frombuffer(printed[a:b], x.dtype).reshape(x.shape) for x, a, b in zip(like, ends, ends[1:])]
