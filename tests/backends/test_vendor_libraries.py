"""Products and decompositions that a GPU leaves to cuBLASLt and cuSOLVER, against float64 NumPy."""

import dataclasses

import numpy as np
import pytest
from checks import fresh_python
from native import ON_GPU, PROCESSOR

import tinyfn as fn
import tinyfn.numpy as fnp
from tinyfn import lax
from tinyfn.core.compile import executable
from tinyfn.ir import dtypes
from tinyfn.ir.args import Routine, Type
from tinyfn.lower.graph.simt.libraries import is_for_library

pytestmark = pytest.mark.skipif(
    not ON_GPU or not PROCESSOR.backend.target.simt.routines,
    reason="this needs an NVIDIA GPU and nvmath-python",
)


@pytest.fixture(autouse=True)
def called(monkeypatch):
    """The routines that run. With a target of one core, small products count as large."""
    target, real, routines = PROCESSOR.backend.target, PROCESSOR.driver.run_routine, []
    few = dataclasses.replace(target, threads=1024, simt=target.simt._replace(cores=1))
    monkeypatch.setattr(PROCESSOR.backend, "target", few)
    monkeypatch.setattr(PROCESSOR.driver, "run_routine", lambda *xs: (routines.append(xs[0]), real(*xs)))
    executable.clear_cache()
    with fn.enable_x64():
        yield routines


def normal(seed, *shape, dtype="float32"):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(fnp.dtype(dtype))


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(
        np.asarray(found, expected.dtype), expected, atol=tolerance * abs(expected).max()
    )


@pytest.mark.parametrize("spec", ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "ki,jk->ji", "bik,bjk->bij"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14), ("bfloat16", 5e-3), ("float16", 1e-3)]
)
def test_a_large_plain_product(spec, dtype, tolerance, called):
    extents = {"b": 2, "i": 256, "j": 320, "k": 272}
    a, b = (
        normal(k, *map(extents.get, x), dtype=dtype) for k, x in enumerate(spec.split("->")[0].split(","))
    )
    found = fn.jit(lambda a, b: fnp.einsum(spec, a, b))(a, b)
    assert_close(found, np.einsum(spec, np.float64(a), np.float64(b), optimize=True), tolerance)
    assert [(x.name, str(x.results[0].dtype)) for x in called] == [("gemm", dtype)]


def test_only_a_product_that_asks_for_less_is_coarse(called):
    a = normal(0, 256, 256)
    exact, coarse = fn.jit(lambda a: (a @ a, fnp.dot(a, a.T, precision="high")))(a)
    assert_close(exact, np.float64(a) @ a, 2e-6)
    assert_close(coarse, np.float64(a) @ a.T, 2e-3)
    assert sorted(x.flags[2] for x in called) == [" ", "C"]


def test_products_in_a_loop_follow_its_rows_and_carries(called):
    h, weights = normal(0, 256, 256), normal(1, 5, 256, 256) / 16
    f = fn.jit(lambda h, ws: lax.scan(lambda h, w: (h @ w, w @ h), h, ws, reverse=True))
    for _ in range(3):
        last, rows = f(h, weights)
    expected = np.float64(h)
    for k in reversed(range(5)):
        assert_close(rows[k], weights[k] @ expected, 1e-5)
        expected = expected @ weights[k]
    assert_close(last, expected, 1e-5)
    assert len(called) == 30


@pytest.mark.parametrize("count", [65535, 65536])
def test_a_product_of_too_long_a_stack_is_generated(count):
    x = fn.ShapeDtypeStruct((count, 128, 128), "float32")
    assert ("gemm" in fn.jit(fnp.matmul).lower(x, x).as_text("fuse")) == (count == 65535)


def test_a_product_with_unaligned_rows_is_generated(called):
    a = normal(0, 257, 257)
    assert_close(fn.jit(lambda a: a @ a)(a), np.float64(a) @ a, 2e-6)
    assert not called


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_decompositions(dtype, called):
    a, tall, b = (
        normal(0, 2, 40, 40, dtype=dtype),
        normal(1, 2, 50, 36, dtype=dtype),
        normal(2, 2, 40, 3, dtype=dtype),
    )
    positive, tolerance = a @ a.conj().mT + np.eye(40, dtype=dtype), 2000 * np.finfo(dtype).eps

    def f(m, positive, tall, b):
        (q, r), (w, v) = m.linalg.qr(tall), m.linalg.eigh(positive)
        (u, s, vh), (full, wide, right) = m.linalg.svd(tall, full_matrices=False), m.linalg.svd(tall.mT)
        return (
            (m.linalg.cholesky(positive), m.linalg.solve(positive, b), q @ r, abs(r)),
            (w, (v * w[:, None]) @ v.conj().mT, m.linalg.eigvalsh(positive)),
            (
                (u * s[:, None]) @ vh,
                (full * wide[:, None]) @ right[:, :36],
                m.linalg.svd(tall.mT, compute_uv=False),
            ),
        )

    found = fn.jit(lambda *xs: f(fnp, *xs))(positive, tall, b)
    expected = f(np, *(x.astype(np.result_type(x, np.float64)) for x in (positive, tall, b)))
    for pair in zip(fn.tree.leaves(found), fn.tree.leaves(expected), strict=True):
        assert_close(*pair, tolerance)
    assert {x.name for x in called} == {"potrf", "getrf", "trsm", "geqrf", "orgqr", "syevd", "gesdd"}


@pytest.mark.parametrize(
    ("name", "flags", "fitting", "too_large"),
    [
        ("gesdd", "S", (16383, 16383), (16384, 16384)),
        ("gesdd", "A", (46340, 10), (46341, 10)),
        ("syevd", "VL", (26754, 26754), (26755, 26755)),
        ("potrf", "U", (46340, 46340), (46341, 46341)),
        ("geqrf", "", (2**25 - 1, 64), (2**25, 64)),
    ],
)
def test_cusolver_gets_nothing_that_it_cannot_count(name, flags, fitting, too_large):
    fits, overflows = (
        Routine(name, flags, dtypes.float32, m, n, 0, (Type((n, m), dtypes.float32),))
        for m, n in (fitting, too_large)
    )
    assert is_for_library(fits, PROCESSOR.backend.target)
    assert not is_for_library(overflows, PROCESSOR.backend.target)


def test_a_failed_cholesky_is_nan_and_waits_for_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PROCESSOR.driver, "download", None)
        found = fn.jit(fnp.linalg.cholesky)(np.stack([np.eye(40), -np.eye(40)]))
    assert np.array_equal(found[0], np.eye(40)) and np.isnan(np.diag(found[1])).all()


def test_generated_code_serves_without_the_bindings():
    said = fresh_python(
        """
        import sys
        sys.modules["nvmath"] = None
        print(np.allclose(fn.numpy.linalg.cholesky(4 * np.eye(40, dtype="f4")), 2 * np.eye(40)))
        """
    )
    assert said == ["True"]
